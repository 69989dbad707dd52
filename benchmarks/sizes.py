"""The core ops at three or more sizes for each factor of ten, so that no dip can hide."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import checks, report, rivals, stream, tables
from benchmarks.common.libraries import jax, tf, tw
from benchmarks.common.report import Times
from benchmarks.common.rivals import JAX, OURS, STOCK
from benchmarks.common.timing import Builder, Call, race

_Rows = Iterator[tuple[str, dict[str, float]]]
# A builder, its result, and the bytes that it must read from each input.
_Job = tuple[Builder, np.ndarray, list[int]]
_REDUCTIONS = "softmax", "reduce_mean", "reduce_max", "reduce_logsumexp", "reduce_sum"


def _sizes(least: int, most: int) -> list[int]:
    count = round(3 * math.log10(most / least)) + 1
    return [int(float(f"{size:.2g}")) for size in np.geomspace(least, most, count)]


def _unique(sizes: list[int]) -> _Rows:
    """Eagerly, on int64 ids that repeat much, little or never."""
    for size in sizes:
        for vocabulary in 1000, 50_000, 10**9:
            ids = np.random.default_rng(size).integers(0, vocabulary, size)
            builders = {
                OURS: rivals.eager(lambda ids: tw.unique(ids, sorted=False)[0:3:2], ids),
                STOCK: rivals.eager(lambda ids: tf.unique(ids), ids),
            }
            yield f"{size:,} ids below {vocabulary:,}", race(builders, checks.equal(STOCK), 3)


def _broadcasts(megabytes: list[int]) -> _Rows:
    """Eagerly, on float32, against JAX's compiled select."""
    rng = np.random.default_rng(0)
    for size in megabytes:
        rows = size * 250_000 // (48 * 100)
        for name, shapes in {
            "a condition for each row": [(rows, 48, 1), (rows, 48, 100), (100,)],
            "a shared condition": [(48, 100), (rows, 48, 100), ()],
            "all three broadcast": [(rows, 1, 100), (rows, 48, 1), (48, 100)],
        }.items():
            arrays: list[np.ndarray] = [rng.random(shapes[0]) < 0.5]
            arrays += [rng.standard_normal(shape, np.float32) for shape in shapes[1:]]
            builders = {
                OURS: rivals.eager(lambda c, x, y: tw.where_v2(c, x, y), *arrays),
                **rivals.in_jax(lambda c, x, y: jax.numpy.where(c, x, y), *arrays),
            }
            moved = [each.nbytes for each in arrays], rows * 48 * 400
            yield f"{size} MB, {name}", stream.race(builders, checks.equal(JAX), *moved, 3)


def _reduction(seed: int, size: int) -> tuple[str, dict[str, float]]:
    rng, name = np.random.default_rng(seed), _REDUCTIONS[seed % len(_REDUCTIONS)]
    shares = rng.dirichlet(np.full(rng.integers(2, 5), 2))
    shape = [max(2, round(size**share)) for share in shares]
    axis = len(shape) - 1 if rng.random() < 0.5 else int(rng.integers(len(shape)))
    draws = rng.random([s if d == axis or rng.random() < 0.6 else 1 for d, s in enumerate(shape)])
    mask = draws < rng.uniform(0.2, 0.9)
    np.moveaxis(mask, axis, 0)[0] = True  # Or else the idiom would be wrong.

    def idiom(x: Any, mask: Any) -> Any:
        if name not in ("reduce_sum", "reduce_mean"):
            return getattr(tf.math, name)(tf.where(mask, x, -math.inf), axis)
        weights = tf.cast(mask, x.dtype)
        total = tf.reduce_sum(x * weights, axis)
        return total if name == "reduce_sum" else total / tf.reduce_sum(weights, axis)

    x = rng.standard_normal(shape, np.float32)
    result = shape if name == "softmax" else shape[:axis] + shape[axis + 1 :]
    data = [x], [mask], rng.standard_normal(result, np.float32)
    builders = {
        OURS: rivals.tensorflow_step(lambda x, m: getattr(tw, name)(x, axis, where=m), *data),
        STOCK: rivals.tensorflow_step(idiom, *data),
    }
    times = race(builders, checks.near(STOCK, 1e-3), 3)
    return f"{name} of {shape} along {axis}, mask {list(mask.shape)}", times


def _reductions(sizes: list[int]) -> _Rows:
    """With gradients, in a graph. Three of the functions at each size, on random shapes."""
    return (_reduction(seed, size) for seed, size in enumerate(np.repeat(sizes, 3)))


def _select(rng: np.random.Generator, size: int) -> _Job:
    masks, arrays = rng.random((3, size)) < 0.3, rng.standard_normal((3, size), np.float32)
    builder = rivals.eager(lambda *args: tw.select(*args), list(masks), list(arrays))
    return builder, np.select(list(masks), list(arrays), np.float32(0)), [size, 4 * size] * 3


def _piecewise(rng: np.random.Generator, size: int) -> _Job:
    x = rng.standard_normal(size, np.float32)
    builder = rivals.eager(
        lambda x, masks: tw.piecewise(x, masks, [tf.negative, tf.square]), x, [x < -1, x > 1]
    )
    return builder, np.where(x < -1, -x, np.where(x > 1, x * x, 0)), [size, size, 4 * size]


def _ragged_mask(rng: np.random.Generator, size: int) -> _Job:
    x = rng.standard_normal(size, np.float32)
    splits = np.sort([0, size, *rng.integers(0, size, size // 50)])

    def build() -> Call:
        rows = tf.RaggedTensor.from_row_splits(x, splits)
        mask = rows > 0
        return lambda: tw.boolean_mask(rows, mask).values

    return build, x[x > 0], [size, 4 * size]


_SCALED = {"select": _select, "piecewise": _piecewise, "ragged boolean_mask": _ragged_mask}


def _growth(sizes: list[int]) -> _Rows:
    """Eagerly, beside a loop that only moves the same bytes."""
    for name, make in _SCALED.items():
        for size in sizes:
            builder, wanted, read = make(np.random.default_rng(0), size)
            times = stream.race({OURS: builder}, checks.equal(wanted), read, wanted.nbytes, 3)
            yield f"{name}, {size:,}", times


def _growth_target(name: str, times: Times) -> list[str]:
    small, large = (times[f"{name}, {size:,}"][OURS] for size in (2_000_000, 20_000_000))
    return tables.at_most(f"`{name}`: time from 2 to 20 million elements", 13, large / small)


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    few = dict(_unique(_sizes(200, 2000)))
    between = dict(_unique([4300, 9300]))
    many = dict(_unique(sorted([*_sizes(20_000, 2_000_000), 66_000, 140_000])))
    selects = dict(_broadcasts([1, 2, 5, 10, 20, 50])) if jax else {}
    reduced = dict(_reductions(_sizes(200_000, 20_000_000)))
    grown = dict(_growth(_sizes(200_000, 20_000_000)))
    measure = "`unique(sorted=False)` against `tf.unique`"
    targets = [
        tables.worst_at_least(f"{measure}, from 20,000 ids", 1.8, report.gains(many, STOCK)),
        tables.worst_at_least(f"{measure}, 200 to 2,000 ids", 0.85, report.gains(few, STOCK)),
        tables.mean_at_least("reductions, against the graph", 3, report.gains(reduced, STOCK)),
        *(_growth_target(name, grown) for name in _SCALED),
    ]
    page = [
        report.section(f"{measure}, in ms", few | between | many),
        report.section("Reductions and softmax, forward and backward, in ms", reduced),
        report.section("Growth with the number of elements, in ms", grown),
    ]
    if selects:
        at_ten = {name: row for name, row in selects.items() if name.startswith("10 MB")}
        measure = "`where_v2` that broadcasts, against JAX, at 10 MB"
        targets.append(tables.worst_at_least(measure, 1, report.gains(at_ten, JAX)))
        page.append(report.section("`where_v2`, by the size of its result, in ms", selects))
    return report.Results("The core ops at every size", page, targets)
