"""Checks and benchmarks the CUDA kernels, with neither TensorFlow nor Bazel."""
