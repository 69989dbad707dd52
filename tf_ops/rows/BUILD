load("//bazel:families.bzl", "family")

family()
