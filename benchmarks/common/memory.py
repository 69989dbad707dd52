"""Peak memory."""

import ctypes
import multiprocessing
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import tensorflow as tf

_T = TypeVar("_T")


def in_tracking_process(function: Callable[[], _T]) -> _T:
    """Runs `function` in a new process, on the CPU allocator that keeps statistics."""
    settings = {"TF_CPU_ALLOCATOR_USE_BFC": "true", "CUDA_VISIBLE_DEVICES": ""}
    with mock.patch.dict(os.environ, settings):
        return in_new_process(function)


def in_new_process(function: Callable[[], _T]) -> _T:
    """Runs `function` where no earlier call has left free memory behind."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function)


def resident_growth(call: Callable[[], Any]) -> int:
    """How far `call` raises the peak of resident memory, for kernels that use the heap."""

    def peak() -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    ctypes.CDLL(None).malloc_trim(0)  # Free pages that are still resident would hide growth.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = peak()
    call()
    return peak() - before


def extra_bytes(call: Callable[[], Any], has_results: bool = True) -> int:
    """How far the peak during `call` lies above what its results hold."""
    tf.config.experimental.reset_memory_stats("CPU:0")
    before = tf.config.experimental.get_memory_info("CPU:0")["current"]
    results = call()
    info = tf.config.experimental.get_memory_info("CPU:0")
    if info["current" if has_results else "peak"] <= before:
        raise RuntimeError("The allocator did not count the results, so it keeps no statistics.")
    del results
    return int(info["peak"] - info["current"])
