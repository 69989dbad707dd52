load("//bazel:defs.bzl", "tf_where_library")

tf_where_library(
    name = "ops",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//tf_ops/core",
        "@tensorflow",
    ],
    alwayslink = True,
)
