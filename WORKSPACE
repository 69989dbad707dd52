workspace(name = "tf_where")

local_repository(
    name = "rules_cc",
    path = "bazel/offline/rules_cc",
)

load("//bazel:tensorflow.bzl", "installed_tensorflow")

installed_tensorflow(name = "tensorflow")

load("//bazel:cuda_toolkit.bzl", "cuda_toolkit")

cuda_toolkit(name = "cuda")
