"""`linear_cross_entropy` with its gradient, against the stock graph and against gathering first."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import checks, memory, report, rivals, tables, workers
from benchmarks.common.libraries import tf, torch, tw
from benchmarks.common.rivals import OURS, PORTABLE, STOCK
from benchmarks.common.timing import race

_GATHERED = "TensorFlow, gathered"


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


_GPT2, _LARGE = _Head(4096, 768, 50_257), _Head(2048, 768, 256_000)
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


def _race(head: _Head) -> dict[str, float]:
    arguments = head.arguments()
    functions = {OURS: _ours, PORTABLE: _portable, STOCK: _stock, _GATHERED: _gathered}
    builders = {name: rivals.tensorflow_step(each, *arguments) for name, each in functions.items()}
    return race(builders | rivals.torch_step(_in_torch, *arguments), checks.near(STOCK, 1e-4), 3)


def _megabytes() -> dict[str, dict[str, float]]:
    """For each head, the extra memory of the kernel and of the stock form."""
    found = {}
    for head in _GPT2, _LARGE:
        arguments = head.arguments()
        found[str(head)] = {
            name: memory.extra_bytes(rivals.tensorflow_step(each, *arguments)()) / 1e6
            for name, each in ((OURS, _ours), (PORTABLE, _portable))
        }
    return found


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    times = {str(head): _race(head) for head in (_GPT2, *_OTHERS)}
    first, sizes = times[str(_GPT2)], workers.run_once(_megabytes, **memory.TRACKING)
    targets = [
        tables.at_least(f"{_GPT2}, against the stock graph", 5, first[STOCK] / first[OURS]),
        tables.at_least("the same, against the faster gather", 1.1, report.gain_on_best(first)),
        *(
            tables.at_most(f"extra memory of {name} at {head}", most, row[name], " MB")
            for head, row in sizes.items()
            for name, most in ((OURS, 64), (PORTABLE, 256))
        ),
    ]
    note = (
        "A head is named by rows x depth x classes. A quarter of its rows is scored. "
        f"`{STOCK}` computes the logits of all rows; `{_GATHERED}` and PyTorch gather first."
    )
    page = [
        report.section("The sum of the losses with both gradients, in ms", times, note),
        "## Memory beyond inputs and results, in MB",
        report.figures(sizes),
    ]
    return report.Results("`linear_cross_entropy`", page, targets)
