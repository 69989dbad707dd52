"""The families of ops, and the targets that each has."""

load("@cuda//:toolkit.bzl", "CUDA_ENABLED")
load(":defs.bzl", "kernel_targets", "tf_where_library")

# A family may use //tf_ops/common, and the families that stand before it.
FAMILIES = [
    "truth",
    "select",
    "masks",
    "unique",
    "graphs",
    "reductions",
    "attention",
    "rows",
    "accelerate",
]

def family(uses = []):
    """Declares the targets of this folder's family, from the names of its files.

    Args:
      uses: The families whose headers it includes.
    """
    name = native.package_name().removeprefix("tf_ops/")
    later = FAMILIES[FAMILIES.index(name) + 1:]
    visibility = ["//:__pkg__", "//tf_ops:__pkg__", "//tests/cuda:__pkg__"] + ["//tf_ops/%s:__pkg__" % f for f in later]
    below = ["//tf_ops/" + each for each in ["common"] + uses]
    kernel_targets(native.glob(["args.h"]), below, visibility)
    tf_where_library(
        name = "op",
        srcs = native.glob(["*.cc"], exclude = ["gpu.cc", "xla*.cc"]),
        hdrs = native.glob(["*.h"], exclude = ["args.h"]),
        visibility = visibility,
        deps = [":cpu", ":cuda_headers"] + [each + ":op" for each in below],
        alwayslink = True,
    )
    tf_where_library(
        name = name,
        srcs = native.glob(["xla_handler.cc"]),
        copts = ["-O1"],
        textual_hdrs = native.glob(["xla.cc"]),
        visibility = visibility,
        deps = [":op", "//tf_ops/common:xla"],
        alwayslink = True,
    )
    native.filegroup(name = "lowering", srcs = native.glob(["xla.cc"]), visibility = ["//tf_ops:__pkg__"])
    tf_where_library(
        name = "gpu",
        srcs = native.glob(["gpu.cc"]),
        visibility = visibility,
        deps = [":op"],
        alwayslink = True,
    )

def lowerings(name):
    """Compiles each family's xla.cc as part of one file. XLA's headers take 40 s each time."""
    targets = ["//tf_ops/" + each for each in FAMILIES]
    native.genrule(
        name = name + "_source",
        srcs = [each + ":lowering" for each in ["//tf_ops/common"] + targets],
        outs = [name + ".cc"],
        cmd = "printf '#include \"%s\"\\n' $(SRCS) > $@",
    )
    tf_where_library(
        name = name,
        srcs = [name + ".cc"],
        # Lowerings run once per compilation, so build time matters more than speed.
        copts = ["-O1"],
        visibility = ["//:__subpackages__"],
        deps = targets + ["//tf_ops/common:xla"],
        alwayslink = True,
    )

def op_library(cuda, stream):
    """The file that TensorFlow loads. The arguments matter only with TF_WHERE_CUDA=1.

    Args:
      cuda: Each family's target that has its CUDA kernels: "cuda" or "simulated".
      stream: The target that defines StreamOf.
    """
    targets = ["//tf_ops/" + each for each in FAMILIES]
    on_gpu = [stream] + [each + ":" + name for each in targets for name in ("gpu", cuda)]
    native.cc_binary(
        name = "_libtf_where.so",
        additional_linker_inputs = ["//tf_ops:exports.lds"],
        linkopts = [
            "-Wl,-z,defs",
            "-Wl,--version-script=$(location //tf_ops:exports.lds)",
            "-Wl,--strip-debug",
        ],
        linkshared = True,
        deps = ["//tf_ops:library_info", "//tf_ops:lowerings"] + targets + (on_gpu if CUDA_ENABLED else []),
    )
