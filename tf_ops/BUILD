load("//bazel:defs.bzl", "tf_where_library")
load("//bazel:families.bzl", "lowerings")

exports_files(["exports.lds"])

tf_where_library(
    name = "library_info",
    srcs = ["library_info.cc"],
    visibility = ["//:__subpackages__"],
    deps = ["//tf_ops/common:cpu"],
    alwayslink = True,
)

lowerings(name = "lowerings")
