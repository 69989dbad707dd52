"""Peak memory, by the count of TensorFlow's own allocator."""

import multiprocessing
import os
from collections.abc import Callable
from typing import Any, TypeVar
from unittest import mock

import tensorflow as tf

_T = TypeVar("_T")


def in_tracking_process(function: Callable[[], _T]) -> _T:
    """Runs `function` in a new process, on the CPU allocator that keeps statistics."""
    settings = {"TF_CPU_ALLOCATOR_USE_BFC": "true", "CUDA_VISIBLE_DEVICES": ""}
    with (
        mock.patch.dict(os.environ, settings),
        multiprocessing.get_context("spawn").Pool(1) as pool,
    ):
        return pool.apply(function)


def extra_bytes(call: Callable[[], Any]) -> int:
    """How far the peak during `call` lies above what its results hold."""
    tf.config.experimental.reset_memory_stats("CPU:0")
    before = tf.config.experimental.get_memory_info("CPU:0")["current"]
    results = call()
    info = tf.config.experimental.get_memory_info("CPU:0")
    if info["current"] <= before:
        raise RuntimeError("The allocator did not count the results, so it keeps no statistics.")
    del results
    return int(info["peak"] - info["current"])
