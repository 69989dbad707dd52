load("//bazel:defs.bzl", "tf_where_library")

tf_where_library(
    name = "kernels",
    srcs = ["cpu_kernels.cc"],
    hdrs = glob(["*.h"]),
    deps = [
        "//tf_ops/cpu",
        "//tf_ops/ops",
        "@tensorflow",
    ],
    alwayslink = True,
)
