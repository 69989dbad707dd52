load("@cuda//:toolkit.bzl", "CUDA_ENABLED")
load("@tensorflow//:version.bzl", "TENSORFLOW_VERSION")

cc_binary(
    name = "_libtf_where.so",
    additional_linker_inputs = ["//tf_ops:exports.lds"],
    linkopts = [
        "-Wl,-z,defs",
        "-Wl,--version-script=$(location //tf_ops:exports.lds)",
        "-Wl,--strip-debug",
    ],
    linkshared = True,
    deps = [
        "//tf_ops:library_info",
        "//tf_ops/accelerate",
        "//tf_ops/kernels",
        "//tf_ops/kernels:gpu_kernels",
        "//tf_ops/ops",
        "//tf_ops/xla",
    ],
)

# What the loader must know before it dares to load the library.
genrule(
    name = "manifest",
    outs = ["_libtf_where.json"],
    cmd = "echo '{}' > $@".format(json.encode({
        "tensorflow": TENSORFLOW_VERSION,
        "cuda": CUDA_ENABLED,
    })),
)
