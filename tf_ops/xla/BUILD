load("//bazel:defs.bzl", "tf_where_library")

tf_where_library(
    name = "xla",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # Lowerings run once per compilation, so build time matters more than speed.
    copts = ["-O1"],
    deps = [
        "//tf_ops/cpu",
        "//tf_ops/ops",
        "@tensorflow",
    ],
    alwayslink = True,
)
