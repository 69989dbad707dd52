"""The core ops at three or more sizes for each factor of ten, so that no dip can hide."""

import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_where as tw
from benchmarks.common import report, rivals, stream, tables
from benchmarks.common.peers import jax
from benchmarks.common.report import OURS, Times
from benchmarks.common.timing import race

_STOCK = "TensorFlow"
_LIMIT = "limit"
_Rows = Iterator[tuple[str, dict[str, float]]]
# A call, its result, and the bytes that it must read from each input.
_Job = tuple[Callable[[], Any], np.ndarray, list[int]]


def _sizes(least: int, most: int) -> list[int]:
    count = round(3 * math.log10(most / least)) + 1
    return [int(float(f"{size:.2g}")) for size in np.geomspace(least, most, count)]


def _with_limit(calls: dict[str, Any], read_bytes: list[int], written: int) -> dict[str, float]:
    limits = {str(flag): stream.loop(read_bytes, written, flag) for flag in (False, True)}
    times = race(calls | limits, 5)
    times[_LIMIT] = min(times.pop(name) for name in limits)
    return times


def unique(sizes: list[int]) -> _Rows:
    """Eagerly, on int64 ids that repeat much, little or never."""
    for size in sizes:
        for vocabulary in 1000, 50_000, 10**9:
            ids = tf.constant(np.random.default_rng(size).integers(0, vocabulary, size))
            calls = {
                OURS: functools.partial(tw.unique, ids, sorted=False),
                _STOCK: functools.partial(tf.unique, ids),
            }
            for own, wanted in zip(calls[OURS]()[0:3:2], calls[_STOCK](), strict=True):
                np.testing.assert_array_equal(own, wanted)
            yield f"{size:,} ids below {vocabulary:,}", race(calls, 3)


def broadcasts(megabytes: list[int]) -> _Rows:
    """Eagerly, on float32, against JAX's compiled select."""
    rng, where = np.random.default_rng(0), jax.jit(jax.numpy.where)
    for size in megabytes:
        rows = size * 250_000 // (48 * 100)
        for name, shapes in {
            "a condition for each row": [(rows, 48, 1), (rows, 48, 100), (100,)],
            "a shared condition": [(48, 100), (rows, 48, 100), ()],
            "all three broadcast": [(rows, 1, 100), (rows, 48, 1), (48, 100)],
        }.items():
            arrays: list[np.ndarray] = [rng.random(shapes[0]) < 0.5]
            arrays += [rng.standard_normal(shape, np.float32) for shape in shapes[1:]]
            tensors, placed = list(map(tf.constant, arrays)), jax.device_put(arrays)
            calls: dict[str, Callable[..., Any]] = {
                OURS: functools.partial(tw.where_v2, *tensors),
                "JAX": lambda placed=placed: where(*placed).block_until_ready(),
            }
            np.testing.assert_array_equal(calls[OURS](), calls["JAX"]())
            read = [each.nbytes for each in arrays]
            yield f"{size} MB, {name}", _with_limit(calls, read, rows * 48 * 400)


def _reduction(seed: int, size: int) -> tuple[str, dict[str, float]]:
    rng = np.random.default_rng(seed)
    name = ["softmax", "reduce_mean", "reduce_max", "reduce_logsumexp", "reduce_sum"][seed % 5]
    shares = rng.dirichlet(np.full(rng.integers(2, 5), 2))
    shape = [max(2, round(size**share)) for share in shares]
    axis = len(shape) - 1 if rng.random() < 0.5 else int(rng.integers(len(shape)))
    draws = rng.random([s if d == axis or rng.random() < 0.6 else 1 for d, s in enumerate(shape)])
    mask = draws < rng.uniform(0.2, 0.9)
    np.moveaxis(mask, axis, 0)[0] = True  # Or else the idiom would be wrong.

    def idiom(x: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        if name not in ("reduce_sum", "reduce_mean"):
            return getattr(tf.math, name)(tf.where(mask, x, -math.inf), axis)
        weights = tf.cast(mask, x.dtype)
        total = tf.reduce_sum(x * weights, axis)
        return total if name == "reduce_sum" else total / tf.reduce_sum(weights, axis)

    x = rng.standard_normal(shape, np.float32)
    data = [x], [mask], rng.standard_normal(idiom(x, mask).shape, np.float32)
    calls = {
        OURS: rivals.in_tensorflow(lambda x, m: getattr(tw, name)(x, axis, where=m), *data),
        _STOCK: rivals.in_tensorflow(idiom, *data),
    }
    rivals.check(calls, calls[_STOCK], 1e-3)
    return f"{name} of {shape} along {axis}, mask {list(mask.shape)}", race(calls, 3)


def reductions(sizes: list[int]) -> _Rows:
    """With gradients, in a graph. Five functions at each size, on random shapes."""
    return (_reduction(seed, size) for seed, size in enumerate(np.repeat(sizes, 5)))


def _select(rng: np.random.Generator, size: int) -> _Job:
    masks, arrays = rng.random((3, size)) < 0.3, rng.standard_normal((3, size), np.float32)
    operands = list(map(tf.constant, masks)), list(map(tf.constant, arrays))
    wanted = np.select(list(masks), list(arrays), np.float32(0))
    return lambda: tw.select(*operands), wanted, [size] * 3 + [4 * size] * 3


def _piecewise(rng: np.random.Generator, size: int) -> _Job:
    x = rng.standard_normal(size, np.float32)
    tensor, masks = tf.constant(x), [tf.constant(x < -1), tf.constant(x > 1)]
    wanted = np.where(x < -1, -x, np.where(x > 1, x * x, 0))
    return (
        lambda: tw.piecewise(tensor, masks, [tf.negative, tf.square]),
        wanted,
        [size, size, 4 * size],
    )


def _ragged_mask(rng: np.random.Generator, size: int) -> _Job:
    x = rng.standard_normal(size, np.float32)
    splits = np.sort([0, size, *rng.integers(0, size, size // 50)])
    rows = tf.RaggedTensor.from_row_splits(x, splits)
    mask = rows > 0
    return lambda: tw.boolean_mask(rows, mask).values, x[x > 0], [size, 4 * size]


_SCALED = {"select": _select, "piecewise": _piecewise, "ragged boolean_mask": _ragged_mask}


def growth(sizes: list[int]) -> _Rows:
    """Eagerly, beside a loop that only moves the same bytes."""
    for name, make in _SCALED.items():
        for size in sizes:
            call, wanted, read = make(np.random.default_rng(0), size)
            np.testing.assert_array_equal(call(), wanted)
            yield f"{name}, {size:,}", _with_limit({OURS: call}, read, wanted.nbytes)


def _growth_target(name: str, times: Times) -> list[str]:
    small, large = (times[f"{name}, {size:,}"] for size in (2_000_000, 20_000_000))
    ours, limit = (large[each] / small[each] for each in (OURS, _LIMIT))
    measure = f"`{name}`: time from 2 to 20 million elements"
    return tables.target(
        measure, "13x or less", f"{ours:.1f}x (the limit: {limit:.1f}x)", ours <= 13
    )


def run(_folder: Path) -> str:
    """Returns the tables."""
    few = dict(unique(_sizes(200, 2000)))
    between = dict(unique([4300, 9300]))
    many = dict(unique(sorted([*_sizes(20_000, 2_000_000), 66_000, 140_000])))
    selects = dict(broadcasts([1, 2, 5, 10, 20, 50])) if jax else {}
    reduced = dict(reductions(_sizes(200_000, 20_000_000)))
    grown = dict(growth(_sizes(200_000, 20_000_000)))
    measure = "`unique(sorted=False)` against `tf.unique`"
    targets = [
        tables.worst_at_least(f"{measure}, from 20,000 ids", 1.8, report.gains(many, _STOCK)),
        tables.worst_at_least(f"{measure}, 200 to 2,000 ids", 0.85, report.gains(few, _STOCK)),
        tables.mean_at_least(
            "reductions and softmax with gradients, against the stock graph",
            3,
            report.gains(reduced, _STOCK),
        ),
        *(_growth_target(name, grown) for name in _SCALED),
    ]
    sections = {
        "`unique(sorted=False)`": report.times_table(few | between | many, _STOCK),
        "Reductions and softmax, forward and backward": report.times_table(reduced, _STOCK),
        "Growth with the number of elements": report.times_table(grown, _LIMIT),
    }
    if selects:
        at_ten = {name: row for name, row in selects.items() if name.startswith("10 MB")}
        measure = "`where_v2` that broadcasts, against JAX"
        targets += [
            tables.worst_at_least(f"{measure}, at 10 MB", 1, report.gains(at_ten, "JAX")),
            tables.no_target(f"{measure}, at all sizes", report.gains(selects, "JAX")),
        ]
        sections["`where_v2`, by the size of its result"] = report.times_table(selects, "JAX")
    return "\n\n".join(
        [
            "# The core ops at every size: results",
            report.machine(),
            tables.targets_table(targets),
            *(f"## {title}, in ms\n\n{table}" for title, table in sections.items()),
        ]
    )
