load("@cuda//:toolkit.bzl", "CUDA_ENABLED")
load("//bazel:defs.bzl", "kernel_targets", "tf_where_library")

package(default_visibility = ["//:__subpackages__"])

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
        exclude = ["xla/lowering.cc"],
    ),
    hdrs = glob(["xla/*.h"]),
    copts = ["-O1"],
    textual_hdrs = ["xla/lowering.cc"],
    deps = [":op"],
    alwayslink = True,
)

filegroup(
    name = "lowering",
    srcs = ["xla/lowering.cc"],
)

tf_where_library(
    name = "gpu_stream",
    srcs = ["op/gpu_stream.cc"] if CUDA_ENABLED else [],
    deps = [":op"],
    alwayslink = True,
)
