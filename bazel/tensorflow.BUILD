package(default_visibility = ["//visibility:public"])

# `tensorflow` and `tensorflow-cpu` divide their symbols between the two
# libraries differently, so both are linked.
cc_library(
    name = "tensorflow",
    srcs = glob(["lib/*"]),
    hdrs = glob(
        ["include/**"],
        exclude = [
            "include/**/* *",
            # Nothing includes these. They differ for each Python, and would keep builds from
            # sharing a cache.
            "include/external/pypi_*/**",
            "include/external/python_*/**",
        ],
    ),
    defines = DEFINES + ["NDEBUG"],  # NDEBUG: the wheel's classes are laid out with it.
    includes = [
        "include",
        "include/external/farmhash_archive/src",
        "include/external/highwayhash",
    ],
)

# Headers only. The project does its own dispatch and links nothing of Highway.
cc_library(
    name = "highway",
    hdrs = glob(["highway/hwy/**/*.h"]),
    includes = ["highway"],
)
