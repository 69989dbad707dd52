load("//bazel:defs.bzl", "tf_where_library")

tf_where_library(
    name = "core",
    hdrs = glob(["*.h"]),
)

filegroup(
    name = "headers",
    srcs = glob(["*.h"]),
    visibility = ["//tf_ops/cuda:__pkg__"],
)
