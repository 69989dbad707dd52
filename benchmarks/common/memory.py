"""Peak memory."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.common.libraries import tf

# The environment of a process whose TensorFlow keeps the statistics that `extra_bytes` reads.
TRACKING = {"TF_CPU_ALLOCATOR_USE_BFC": "true"}


def resident_peak() -> int:
    """The most bytes that this process has held, since `resident_growth` last began."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def resident_growth(call: Callable[[], Any]) -> int:
    """How far `call` raises the peak of resident memory, for kernels that use the heap."""
    ctypes.CDLL(None).malloc_trim(0)  # Free pages that are still resident would hide growth.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_peak()
    call()
    return resident_peak() - before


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
