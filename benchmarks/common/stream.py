"""Builds and calls the streaming loops of stream.cc."""

import ctypes
import functools
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

_STEP_BYTES = 256
_LINE = 64


@functools.cache
def _library() -> ctypes.CDLL:
    source = Path(__file__).with_suffix(".cc")
    flags = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        built = str(Path(folder) / "stream.so")
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", built], check=True)
        return ctypes.CDLL(built)


def _aligned(size: int) -> np.ndarray:
    buffer = np.random.default_rng(0).integers(0, 256, size + 2 * _LINE, np.uint8)
    return buffer[-buffer.ctypes.data % _LINE :]


def _input(size: int) -> np.ndarray:
    """In a tensor's memory. NumPy would ask for huge pages, which a kernel's inputs lack."""
    return np.asarray(memoryview(tf.constant(_aligned(size))))


def loop(read_bytes: list[int], written_bytes: int, non_temporal: bool) -> Callable[[], object]:
    """A call that reads buffers of the given sizes, in step with writing another."""
    steps = written_bytes // _STEP_BYTES
    # An input of under a word per step stays in the cache, and costs nothing.
    sizes = [size for size in read_bytes if size >= 8 * steps]
    inputs = [_input(size) for size in sizes]
    out = _aligned(written_bytes)
    address = ctypes.c_void_p(out.ctypes.data)
    pointers = (ctypes.c_void_p * len(sizes))(*(each.ctypes.data for each in inputs))
    step_bytes = (ctypes.c_int64 * len(sizes))(*(size // steps for size in sizes))
    function = _library().StreamBytes

    def call() -> object:
        function(pointers, step_bytes, len(sizes), address, ctypes.c_int64(steps), non_temporal)
        return inputs, out  # Keeps the buffers alive.

    return call


def read(sizes: list[int]) -> Callable[[], object]:
    """A call that reads buffers of the given sizes, and writes nothing."""
    inputs = [_input(size) for size in sizes]
    pointers = (ctypes.c_void_p * len(sizes))(*(each.ctypes.data for each in inputs))
    arguments = pointers, (ctypes.c_int64 * len(sizes))(*sizes), len(sizes)
    function = _library().ReadBytes
    return lambda: (function(*arguments), inputs)  # Keeps the buffers alive.
