"""What the CPU suites report: times, the machine and the chart."""

import os
import platform
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import tf_where as tw
from benchmarks.common import peers
from benchmarks.common.tables import table

OURS = "tf_where"
# Our stock form, which every export gets.
PORTABLE = "portable()"

# Milliseconds, by workload and then by rival.
Times = Mapping[str, Mapping[str, float]]


def portably(call: Callable[[], object]) -> Callable[[], Any]:
    """The same call, inside `tw.portable()`."""

    def inside() -> object:
        with tw.portable():
            return call()

    return inside


def gains(times: Times, over: str, ours: str = OURS) -> list[float]:
    """The speed-up on each workload."""
    return [row[over] / row[ours] for row in times.values()]


def gain_on_best(row: Mapping[str, float]) -> float:
    """Our speed-up over the fastest of the others."""
    others = (time for name, time in row.items() if not name.startswith((OURS, PORTABLE)))
    return min(others) / row[OURS]


def times_table(times: Times, baseline: str, ours: str = OURS) -> str:
    """Each workload's milliseconds, and our speed-up over `baseline`."""
    names = list(dict.fromkeys(name for row in times.values() for name in row))
    rows = [
        [
            workload,
            *(f"{row[name]:.3g}" if name in row else "" for name in names),
            f"{row[baseline] / row[ours]:.1f}x",
        ]
        for workload, row in times.items()
    ]
    return table(["workload", *names, f"gain on {baseline}"], rows)


def machine() -> str:
    """One sentence on where the figures come from."""
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(": ")[2] for line in cpuinfo if line.startswith("model name"))
    libraries = {"TensorFlow": tf, "NumPy": np, "PyTorch": peers.torch, "JAX": peers.jax}
    versions = ", ".join(f"{k} {v.__version__}" for k, v in libraries.items() if v is not None)
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores of {next(names, platform.machine())}, "
        f"SIMD target `{tw.build_info()['simd']}`, with {versions}."
    )


def chart(panels: Mapping[str, Mapping[str, float]], path: Path) -> None:
    """Bars of the speed-up over `tf.where`, a panel for each of `panels`."""
    workloads = list(next(iter(panels.values())))
    figure = Figure(figsize=(9, 4), layout="constrained")
    for axes, (title, gains) in zip(
        figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True
    ):
        rows = [workloads.index(name) for name in gains]
        axes.bar_label(
            axes.barh(rows, list(gains.values()), color="#2b6cb0"), fmt="%.1fx", padding=3
        )
        axes.axvline(1, color="#c05621", linewidth=1)
        axes.set_yticks(range(len(workloads)), workloads)
        axes.set_ylim(len(workloads) - 0.4, -0.6)
        axes.set(title=title, xlabel="speed-up over tf.where (the line is 1x)")
        axes.margins(x=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
