"""Ragged attention and reductions with their gradients, against padding and against TensorFlow."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_where as tw
from benchmarks.common import memory, report, rivals, tables
from benchmarks.common.report import OURS
from benchmarks.common.timing import race

_PADDED = "padded here"
_PADDED_BEFORE = "padded before"
_STOCK = "tf.nn.softmax"
_LONGEST = 10, 20, 50, 100, 200, 500, 1000, 2000
_HEADS = 4, 32

# Takes the values and a mask of the tokens, which is None if they are ragged.
_Function = Callable[..., Any]


def _attend(x: Any, mask: tf.Tensor | None, is_causal: bool = False) -> Any:
    masks = None if mask is None else (mask[:, None, None], mask[:, None, :, None])
    return tw.dot_product_attention(x, x, x, mask=masks, is_causal=is_causal)


def _reduce(name: str, x: Any, mask: tf.Tensor | None) -> Any:
    where = mask if mask is None or x.shape.rank == 2 else mask[..., None]
    return getattr(tw, name)(x, 1, where=where)


# Each function, the shape of a token, and the number of tokens.
_WORKLOADS: dict[str, tuple[_Function, tuple[int, ...], int]] = {
    "attention": (_attend, _HEADS, 8000),
    "causal attention": (functools.partial(_attend, is_causal=True), _HEADS, 8000),
    "softmax": (functools.partial(_reduce, "softmax"), (), 500_000),
    "logsumexp": (functools.partial(_reduce, "reduce_logsumexp"), (), 500_000),
    "mean pooling": (functools.partial(_reduce, "reduce_mean"), (64,), 30_000),
    "max pooling": (functools.partial(_reduce, "reduce_max"), (64,), 30_000),
}


def _rows(longest: int, token: tuple[int, ...], tokens: int) -> tf.RaggedTensor:
    rng = np.random.default_rng(longest)
    lengths = rng.integers(5, longest + 1, 2 * tokens // (longest + 5) + 1)
    values = rng.standard_normal((lengths.sum(), *token), np.float32)
    return tf.RaggedTensor.from_row_lengths(values, lengths)


def _on_flat(function: Callable[[tf.RaggedTensor], Any], rows: tf.RaggedTensor) -> rivals.Call:
    def flat(values: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
        result = function(tf.RaggedTensor.from_row_splits(values, splits, validate=False))
        return getattr(result, "flat_values", result)

    shape = flat(rows.values, rows.row_splits).shape
    grad = np.random.default_rng(1).standard_normal(shape, np.float32)
    return rivals.in_tensorflow(flat, [rows.values.numpy()], [rows.row_splits.numpy()], grad)


def _time(function: _Function, rows: tf.RaggedTensor, is_softmax: bool) -> dict[str, float]:
    def padded_here(x: tf.RaggedTensor) -> tf.Tensor:
        mask = tf.sequence_mask(x.row_lengths())
        result = function(x.to_tensor(), mask)
        return tw.boolean_mask(result, mask) if result.shape.rank == x.shape.rank else result

    calls = {
        OURS: _on_flat(lambda x: function(x, None), rows),
        _PADDED: _on_flat(padded_here, rows),
    }
    if is_softmax:
        calls[_STOCK] = _on_flat(tf.nn.softmax, rows)
    rivals.check(calls, calls[_PADDED], 1e-4)
    padded, mask = rows.to_tensor(), tf.sequence_mask(rows.row_lengths())
    grad = np.ones(function(padded, mask).shape, np.float32)
    calls[_PADDED_BEFORE] = rivals.in_tensorflow(function, [padded.numpy()], [mask.numpy()], grad)
    return race(calls, 3)


def _times() -> Iterator[tuple[str, dict[str, float]]]:
    for name, (function, token, tokens) in _WORKLOADS.items():
        print(f"ragged: {name}", flush=True)
        for longest in _LONGEST:
            rows = _rows(longest, token, tokens)
            yield f"{name}, 5 to {longest:,}", _time(function, rows, name == "softmax")


def extra_memory() -> float:
    """The largest share of the input, where one row has 2,000 tokens and all others 5."""
    shares: list[float] = []
    for function, token, tokens in _WORKLOADS.values():
        lengths = np.array([2000] + [5] * (tokens // 5))
        rows = tf.RaggedTensor.from_row_lengths(tf.random.normal([lengths.sum(), *token]), lengths)
        step = _on_flat(functools.partial(function, mask=None), rows)
        step()
        shares.append(memory.extra_bytes(step) / rows.values.numpy().nbytes)
    return max(shares)


def run(_folder: Path) -> str:
    """Returns the tables."""
    times = dict(_times())
    softmaxes = {name: row for name, row in times.items() if _STOCK in row}
    extra = memory.in_tracking_process(extra_memory)
    targets = [
        tables.worst_at_least(
            "against padding the batch and masking it", 1, report.gains(times, _PADDED)
        ),
        tables.no_target(
            "against a batch that was padded before", report.gains(times, _PADDED_BEFORE)
        ),
        tables.worst_at_least(
            "softmax, against `tf.nn.softmax` on the ragged tensor",
            3,
            report.gains(softmaxes, _STOCK),
        ),
        tables.target(
            "memory beyond inputs and results, with one row 400 times as long as the others",
            "linear in the tokens",
            f"{extra:.2g} times the input",
            extra < 5,
        ),
    ]
    return "\n\n".join(
        [
            "# Ragged tensors: results",
            report.machine(),
            tables.targets_table(targets),
            "## Forward and backward in a `tf.function`, by the lengths of the rows, in ms",
            "Attention has 8,000 tokens of 4 heads by 32, pooling 30,000 of 64, and the others "
            "500,000 scalars.",
            report.times_table(times, _PADDED),
        ]
    )
