"""`linear_cross_entropy` with its gradient, against the stock graph and against gathering first."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tf_where as tw
from benchmarks.common import memory, report, rivals, tables
from benchmarks.common.peers import torch
from benchmarks.common.report import OURS, PORTABLE
from benchmarks.common.rivals import GRAPH
from benchmarks.common.timing import race

_GATHERED, _TORCH = "TensorFlow, gathered", "PyTorch, gathered"


class _Head(NamedTuple):
    rows: int
    depth: int
    classes: int

    def __str__(self) -> str:
        return " x ".join(f"{each:,}" for each in self)

    def arguments(self) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
        """The rows and a tied table; the labels and which quarter is scored; the sum's gradient."""
        rng = np.random.default_rng(0)
        x, table = (rng.random((n, self.depth), np.float32) - 0.5 for n in self[::2])
        others = [rng.integers(0, self.classes, self.rows), rng.permutation(self.rows) % 4 == 0]
        return [x, table], others, np.ones((), np.float32)


_GPT2, _LARGE = _Head(4096, 768, 50_257), _Head(16_384, 768, 256_000)
_OTHERS = _Head(6400, 64, 20_000), _Head(512, 576, 49_152)


def _ours(x: Any, table: Any, labels: Any, scored: Any) -> Any:
    return tf.reduce_sum(
        tw.linear_cross_entropy(x, table, labels, where=scored, transpose_kernel=True)
    )


def _portable(*arguments: Any) -> Any:
    with tw.portable():
        return _ours(*arguments)


def _losses(x: Any, table: Any, labels: Any) -> Any:
    logits = tf.matmul(x, table, transpose_b=True)
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def _stock(x: Any, table: Any, labels: Any, scored: Any) -> Any:
    return tf.reduce_sum(_losses(x, table, labels) * tf.cast(scored, x.dtype))


def _gathered(x: Any, table: Any, labels: Any, scored: Any) -> Any:
    return tf.reduce_sum(_losses(x[scored], table, labels[scored]))


def _in_torch(x: Any, table: Any, labels: Any, scored: Any) -> Any:
    return torch.nn.functional.cross_entropy(x[scored] @ table.T, labels[scored], reduction="sum")


def _dense(call: rivals.Call) -> list[Any]:
    return [tf.convert_to_tensor(each) for each in call()]


def _race(head: _Head) -> dict[str, float]:
    arguments = head.arguments()
    functions = {OURS: _ours, PORTABLE: _portable, GRAPH: _stock, _GATHERED: _gathered}
    calls = {name: rivals.in_tensorflow(each, *arguments) for name, each in functions.items()}
    calls[_GATHERED] = functools.partial(_dense, calls[_GATHERED])
    if torch:
        calls[_TORCH] = rivals.in_torch(_in_torch, *arguments)
    rivals.check(calls, calls[_GATHERED], 1e-4)
    return race(calls, 3)


def _megabytes() -> dict[str, list[float]]:
    """For each head, the extra memory of the kernel and of the stock form."""
    found = {}
    for head in _GPT2, _LARGE:
        arguments = head.arguments()
        calls = (rivals.in_tensorflow(each, *arguments) for each in (_ours, _portable))
        found[str(head)] = [memory.extra_bytes(each) / 1e6 for each in calls]
    return found


def run(_folder: Path) -> str:
    """Returns the tables."""
    times = {str(head): _race(head) for head in (_GPT2, *_OTHERS)}
    first = times[str(_GPT2)]
    targets = [
        tables.at_least(f"{_GPT2}, against the stock graph", 5, first[GRAPH] / first[OURS]),
        tables.at_least("the same, against the faster gather", 1.1, report.gain_on_best(first)),
    ]
    for head, sizes in memory.in_tracking_process(_megabytes).items():
        names = f"extra memory at {head}", "the same, of the stock form"
        for name, most, size in zip(names, (64, 256), sizes, strict=True):
            targets.append(
                tables.target(name, f"{most} MB or less", f"{size:.0f} MB", size <= most)
            )
    return "\n\n".join(
        [
            "# `linear_cross_entropy`: results",
            report.machine(),
            "A head is named by rows x depth x classes. A quarter of its rows is scored.",
            tables.targets_table(targets),
            "## The sum of the losses with both gradients, in ms",
            report.times_table(times, GRAPH),
        ]
    )
