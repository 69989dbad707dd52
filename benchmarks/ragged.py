"""Ragged attention and reductions with their gradients, against padding and against TensorFlow."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import checks, memory, report, rivals, tables, workers
from benchmarks.common.libraries import tf, tw
from benchmarks.common.rivals import OURS, STOCK
from benchmarks.common.timing import Builder, Call, Probed, race

_PADDED, _PADDED_BEFORE = "padded here", "padded before"
_LONGEST = 10, 50, 200, 2000
_HEADS = 4, 32

# Takes the values and a mask of the tokens, which is None if they are ragged.
_Function = Callable[..., Any]


def _attend(x: Any, mask: Any, is_causal: bool = False) -> Any:
    masks = None if mask is None else (mask[:, None, None], mask[:, None, :, None])
    return tw.dot_product_attention(x, x, x, mask=masks, is_causal=is_causal)


def _reduce(name: str, x: Any, mask: Any) -> Any:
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


def _rows(lengths: np.ndarray, token: tuple[int, ...]) -> Any:
    values = np.random.default_rng(0).standard_normal((lengths.sum(), *token), np.float32)
    return tf.RaggedTensor.from_row_lengths(values, lengths)


def _grad(shape: Any) -> np.ndarray:
    return np.asarray(np.random.default_rng(1).standard_normal(shape, np.float32))


def _on_flat(function: Callable[[Any], Any], rows: Any) -> Call:
    def flat(values: Any, splits: Any) -> Any:
        result = function(tf.RaggedTensor.from_row_splits(values, splits, validate=False))
        return getattr(result, "flat_values", result)

    grad = _grad(flat(rows.values, rows.row_splits).shape)
    return rivals.tensorflow_step(flat, [rows.values], [rows.row_splits], grad)()


def _padded_here(function: _Function, x: Any) -> Any:
    mask = tf.sequence_mask(x.row_lengths())
    result = function(x.to_tensor(), mask)
    return tw.boolean_mask(result, mask) if result.shape.rank == x.shape.rank else result


def _padded_before(function: _Function, rows: Any) -> Probed:
    padded, mask = rows.to_tensor(), tf.sequence_mask(rows.row_lengths()).numpy()
    grad = np.zeros(function(padded, tf.constant(mask)).shape, np.float32)
    valid = mask if grad.ndim == padded.ndim else ...
    grad[valid] = _grad(grad[valid].shape)
    step = rivals.tensorflow_step(function, [padded], [mask], grad)()
    result, gradient = map(np.asarray, step())
    return Probed(step, [result[valid], gradient[mask]])


def _time(name: str, longest: int) -> dict[str, float]:
    function, token, tokens = _WORKLOADS[name]
    lengths = np.random.default_rng(longest).integers(5, longest + 1, 2 * tokens // (longest + 5))
    rows = functools.partial(_rows, lengths, token)
    builders: dict[str, Builder] = {
        OURS: lambda: _on_flat(lambda x: function(x, None), rows()),
        _PADDED: lambda: _on_flat(functools.partial(_padded_here, function), rows()),
        _PADDED_BEFORE: lambda: _padded_before(function, rows()),
    }
    if name == "softmax":
        builders[STOCK] = lambda: _on_flat(tf.nn.softmax, rows())
    return race(builders, checks.near(_PADDED, 1e-4), 3)


def _extra_memory() -> float:
    """The largest share of the input, where one row has 2,000 tokens and all others 5."""
    shares: list[float] = []
    for function, token, tokens in _WORKLOADS.values():
        rows = _rows(np.array([2000] + [5] * (tokens // 5)), token)
        step = _on_flat(functools.partial(function, mask=None), rows)
        step()
        shares.append(memory.extra_bytes(step) / rows.values.numpy().nbytes)
    return max(shares)


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    times = {f"{name}, 5 to {n:,}": _time(name, n) for name in _WORKLOADS for n in _LONGEST}
    extra = workers.run_once(_extra_memory, **memory.TRACKING)
    targets = [
        tables.worst_at_least("against padding and masking", 1, report.gains(times, _PADDED)),
        tables.worst_at_least("softmax, against `tf.nn.softmax`", 3, report.gains(times, STOCK)),
        tables.at_most("extra memory with one long row, over the input", 5, extra),
    ]
    note = (
        "Attention has 8,000 tokens of 4 heads by 32, pooling 30,000 of 64, and the others 500,000 "
        f"scalars. Both padded columns run our masked ops: `{_PADDED}` pads in each call, and "
        f"`{_PADDED_BEFORE}` is given a padded batch. TensorFlow's is the ragged `tf.nn.softmax`."
    )
    title = "Forward and backward in a `tf.function`, by the lengths of the rows, in ms"
    page = [
        report.section(title, times, note),
        "With one row 400 times as long as the others, the memory beyond inputs and results is at "
        f"most {extra:.2g} times the input.",
    ]
    return report.Results("Ragged tensors", page, targets)
