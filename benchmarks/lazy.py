"""`apply_where` and `masked_map`, against what a skilled user writes with stock ops."""

import importlib
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import checks, libraries, report, rivals, tables, workers
from benchmarks.common.libraries import tf, tw
from benchmarks.common.rivals import OURS, PORTABLE, Function
from benchmarks.common.timing import Builders, race

_ALL, _GATHER, _GATHER_XLA = "compute, then select", "gather and scatter", "gather and scatter, XLA"
_ROWS, _FEATURES = 8192, 512


def _race(builders: Builders) -> dict[str, float]:
    portable = {PORTABLE: rivals.portably(builders[OURS])}
    return race({**builders, **portable}, checks.close(_GATHER, 1e-4, 1e-5))


def _gathered(fn: Function, mask: Any, x: Any) -> Any:
    """`fn` on the selected rows. Its results must have the shape of its input."""
    rows = tf.where(mask)
    return tf.scatter_nd(rows, fn(tf.gather_nd(x, rows)), x.shape)


def _time_lgamma() -> dict[str, float]:
    rng = np.random.default_rng(0)
    inputs = rng.random(1 << 22) < 0.1, rng.uniform(0.1, 10, 1 << 22).astype(np.float32)
    functions: dict[str, Function] = {
        OURS: lambda c, x: tw.apply_where(c, x, tf.math.lgamma),
        _ALL: lambda c, x: tf.where(c, tf.math.lgamma(x), 0.0),
        _GATHER: lambda c, x: _gathered(tf.math.lgamma, c, x),
    }
    return _race({name: rivals.traced(each, *inputs) for name, each in functions.items()})


def _time_dense(density: float) -> dict[str, float]:
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((_FEATURES, _FEATURES), np.float32) / _FEATURES
    inputs = rng.random(_ROWS) < density, rng.standard_normal((_ROWS, _FEATURES), np.float32)

    def layer(weights: Any) -> Function:
        return lambda rows: tf.nn.relu(rows @ weights)

    functions: dict[str, Function] = {
        OURS: lambda w, m, x: tw.masked_map(layer(w), x, m),
        _ALL: lambda w, m, x: tf.where(m[:, None], layer(w)(x), 0.0),
        _GATHER: lambda w, m, x: _gathered(layer(w), m, x),
    }
    return _race(
        {k: rivals.traced(v, weights, *inputs, jit=k != _GATHER) for k, v in functions.items()}
    )


def _example() -> Any:
    libraries.load("tf_where")
    return importlib.import_module("examples.nearest_neighbours")


def _nearest_among(points: Any, is_real: Any) -> Any:
    squared = tf.reduce_sum((points[:, None] - points) ** 2, axis=-1)
    is_other = is_real & ~tf.eye(tf.shape(points)[0], dtype=tf.bool)
    return tf.sqrt(tf.reduce_min(tf.where(is_other, squared, np.inf), axis=1))


def _neighbours_gathered(points: Any, keep: Any) -> Any:
    rows = tf.where(keep)
    distances = _nearest_among(tf.gather_nd(points, rows), tf.constant(True))
    return tf.scatter_nd(rows, distances, keep.shape)


def _neighbours_at_a_fixed_size(points: Any, keep: Any) -> Any:
    size = _example().CAPACITY
    slots = tf.where(keep, tf.cumsum(tf.cast(keep, tf.int32), exclusive=True), size)
    packed = tf.math.unsorted_segment_sum(points, slots, size + 1)[:size]
    distances = _nearest_among(packed, tf.range(size) < tf.math.count_nonzero(keep, dtype=tf.int32))
    return tf.gather(tf.pad(distances, [[0, 1]]), slots)


def _time_neighbours() -> dict[str, float]:
    inputs = workers.run(OURS, lambda: [each.numpy() for each in _example().make_inputs()])

    def ours(points: Any, keep: Any) -> Any:
        return _example().filtered_first.python_function(points, keep)[0]

    return _race(
        {
            OURS: rivals.traced(ours, *inputs, jit=True),
            _GATHER: rivals.traced(_neighbours_gathered, *inputs),
            _GATHER_XLA: rivals.traced(_neighbours_at_a_fixed_size, *inputs, jit=True),
        }
    )


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    dense = f"`masked_map` under XLA, a dense layer on {_ROWS:,} rows of {_FEATURES}"
    # The targets are against computing everything, which is the usual code.
    goals = {
        "`apply_where`, `lgamma` on 10% of 2^22": (3, _time_lgamma()),
        f"{dense}, 10% selected": (4, _time_dense(0.1)),
        f"{dense}, all selected": (round(1 / 1.3, 2), _time_dense(1)),
    }
    times = {name: row for name, (_, row) in goals.items()}
    times["the nearest-neighbour example"] = _time_neighbours()
    targets = [
        tables.at_least(f"{name}, against computing everything", goal, row[_ALL] / row[OURS])
        for name, (goal, row) in goals.items()
    ]
    return report.Results("Lazy branches", [report.section("One call, in ms", times)], targets)
