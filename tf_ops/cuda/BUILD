load("//bazel:cuda.bzl", "cuda_library")

cuda_library(
    name = "cuda",
    srcs = glob(["*.cu"]),
    hdrs = glob(["*.h"]) + ["//tf_ops/core:headers"],
)
