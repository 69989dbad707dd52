load("@cuda//:toolkit.bzl", "CUDA_ENABLED")
load("//bazel:defs.bzl", "kernel_targets", "tf_where_library")

package(default_visibility = ["//:__subpackages__"])

# These compile in one file with the lowerings of the families.
LOWERINGS = [
    "xla/assertions.cc",
    "xla/lowering.cc",
]

kernel_targets(
    below = [],
    headers = glob(["*.h"]),
    visibility = None,
)

tf_where_library(
    name = "op",
    hdrs = glob(["op/*.h"]),
    deps = [
        ":cpu",
        ":cuda_headers",
        "@tensorflow",
    ],
)

tf_where_library(
    name = "xla",
    srcs = glob(
        ["xla/*.cc"],
        exclude = LOWERINGS,
    ),
    hdrs = glob(["xla/*.h"]),
    copts = ["-O1"],
    textual_hdrs = LOWERINGS,
    deps = [":op"],
    alwayslink = True,
)

filegroup(
    name = "lowering",
    srcs = LOWERINGS,
)

tf_where_library(
    name = "gpu_stream",
    srcs = ["op/gpu_stream.cc"] if CUDA_ENABLED else [],
    deps = [":op"],
    alwayslink = True,
)
