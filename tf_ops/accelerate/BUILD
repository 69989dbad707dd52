load("//bazel:defs.bzl", "tf_where_library")

tf_where_library(
    name = "accelerate",
    srcs = glob(["*.cc"]),
    deps = [
        "//tf_ops/kernels",
        "@tensorflow",
    ],
    alwayslink = True,
)
