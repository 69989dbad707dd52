load("//bazel:defs.bzl", "tf_where_library")

tf_where_library(
    name = "core",
    hdrs = glob(["*.h"]),
)
