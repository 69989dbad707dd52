"""Builders of the streaming loops of stream.cc, which are the limit for a kernel."""

import ctypes
import functools
from typing import Any

import numpy as np

from benchmarks.common import native, timing
from benchmarks.common.timing import Builder, Builders, Call, Check

LIMIT = "limit"
_STEP_BYTES = 256
_LINE = 64


def _library() -> ctypes.CDLL:
    return native.build("stream.cc", ctypes.DEFAULT_MODE, "-fopenmp")


def _aligned(size: int) -> np.ndarray:
    """Written to, or else all its pages would be one page of zeros."""
    buffer = np.ones(size + 2 * _LINE, np.uint8)
    return buffer[-buffer.ctypes.data % _LINE :]


def _pointers(buffers: list[np.ndarray]) -> Any:
    return (ctypes.c_void_p * len(buffers))(*(each.ctypes.data for each in buffers))


def _call(function: Any, buffers: list[np.ndarray], *arguments: Any) -> Call:
    call = functools.partial(function, *arguments)
    vars(call)["buffers"] = buffers  # Keeps them alive.
    return call


def _loop(read_bytes: list[int], written_bytes: int, non_temporal: bool) -> Call:
    steps = written_bytes // _STEP_BYTES
    # An input of under a word per step stays in the cache, and costs nothing.
    sizes = [size for size in read_bytes if size >= 8 * steps]
    inputs, out = list(map(_aligned, sizes)), _aligned(written_bytes)
    step_bytes = (ctypes.c_int64 * len(sizes))(*(size // steps for size in sizes))
    reads = _pointers(inputs), step_bytes, len(sizes)
    writes = ctypes.c_void_p(out.ctypes.data), ctypes.c_int64(steps), non_temporal
    return _call(_library().StreamBytes, [*inputs, out], *reads, *writes)


def race(
    rivals: Builders, check: Check, read_bytes: list[int], written_bytes: int, rounds: int = 5
) -> dict[str, float]:
    """`timing.race`, beside a loop that reads buffers of these sizes while it writes another."""
    limits = {
        f"{LIMIT}/{stores}": functools.partial(_loop, read_bytes, written_bytes, non_temporal)
        for stores, non_temporal in (("cached", False), ("non-temporal", True))
    }
    times = timing.race(rivals, check, rounds, limits)
    times[LIMIT] = min(times.pop(name) for name in limits)
    return times


def read(sizes: list[int]) -> dict[str, Builder]:
    """The limit of a kernel that reads buffers of these sizes, and writes next to nothing."""

    def build() -> Call:
        inputs = list(map(_aligned, sizes))
        arguments = _pointers(inputs), (ctypes.c_int64 * len(sizes))(*sizes), len(sizes)
        return _call(_library().ReadBytes, inputs, *arguments)

    return {LIMIT: build}
