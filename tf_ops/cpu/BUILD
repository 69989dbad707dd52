load("//bazel:defs.bzl", "tf_where_library")

tf_where_library(
    name = "cpu",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O3"],
    linkopts = ["-pthread"],
    # Highway includes each of these again for every target.
    textual_hdrs = glob(["*_simd.cc"]),
    deps = [
        "//tf_ops/core",
        "@tensorflow//:highway",
    ],
)
