"""`select`, `boolean_update`, and `boolean_mask` on a dict, against TensorFlow's idioms."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_where as tw
from benchmarks.common import report, tables
from benchmarks.common.report import OURS
from benchmarks.common.timing import race

Calls = dict[str, Callable[[], Any]]

_STOCK = "TensorFlow"
_STOCK_XLA = f"{_STOCK}, XLA"
_OURS_XLA = f"{OURS}, XLA"
_SELECTS = {"all arrays": 0, "a scalar default": 1, "all scalars": 5}
# Where the number of rows is not known while tracing, ours must allow for a single one.
_TRACED = f"{OURS}, traced with unknown sizes"
_ELEMENTS = 1 << 22
_DENSITIES = 0.01, 0.5, 0.99
_FEATURES = [np.float32] * 4 + [np.int64] * 2 + [np.int32, np.bool_]


def _checked_race(calls: Calls, expected: Any) -> dict[str, float]:
    for call in calls.values():
        tf.nest.map_structure(np.testing.assert_array_equal, call(), expected)
    return race(calls, rounds=5)


def _nested_where(conditions: list[tf.Tensor], choices: list[tf.Tensor], rest: Any) -> tf.Tensor:
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        rest = tf.where(condition, choice, rest)
    return rest


def _time_select(scalars: int) -> dict[str, float]:
    """The last `scalars` of the four choices and the default are single values."""
    rng = np.random.default_rng(0)
    masks = list(rng.random((4, _ELEMENTS)) < 0.3)
    arrays = [
        rng.standard_normal(() if index >= 5 - scalars else _ELEMENTS).astype(np.float32)
        for index in range(5)
    ]
    operands = tf.nest.map_structure(tf.constant, (masks, arrays[:4], arrays[4]))
    calls: Calls = {
        OURS: lambda: tw.select(*operands),
        _OURS_XLA: functools.partial(tf.function(tw.select, jit_compile=True), *operands),
        _STOCK: lambda: _nested_where(*operands),
        _STOCK_XLA: functools.partial(tf.function(_nested_where, jit_compile=True), *operands),
    }
    return _checked_race(calls, np.select(masks, arrays[:4], arrays[4]))


def _update_workloads() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    for label, shape in (("1-D", (_ELEMENTS,)), ("rows of 16", (_ELEMENTS // 16, 16))):
        for density in _DENSITIES:
            tensor = rng.standard_normal(shape, np.float32)
            yield f"{label}, {density:.0%} true", tensor, rng.random(shape[0]) < density


def _time_update(tensor: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    values = -tensor[mask]
    x, m, v = map(tf.constant, (tensor, mask, values))

    def in_numpy() -> np.ndarray:
        result = tensor.copy()
        result[mask] = values
        return result

    specs = [tf.TensorSpec([None, *each.shape[1:]], each.dtype) for each in (x, m, v)]
    traced = tf.function(lambda *args: tw.boolean_update(*args), specs)
    calls: Calls = {
        OURS: lambda: tw.boolean_update(x, m, v),
        _TRACED: functools.partial(traced, x, m, v),
        _STOCK: lambda: tf.tensor_scatter_nd_update(x, tf.where(m), v),
        "NumPy": in_numpy,
    }
    return _checked_race(calls, in_numpy())


def _time_dict(density: float) -> dict[str, float]:
    rng = np.random.default_rng(0)
    mask = rng.random(_ELEMENTS) < density
    arrays: dict[str, np.ndarray] = {
        f"feature {i}": rng.integers(0, 100, _ELEMENTS).astype(dtype)
        for i, dtype in enumerate(_FEATURES)
    }
    features, m = tf.nest.map_structure(tf.constant, arrays), tf.constant(mask)

    def gathered() -> dict[str, tf.Tensor]:
        rows = tf.where(m)[:, 0]
        return {key: tf.gather(each, rows) for key, each in features.items()}

    calls: Calls = {
        OURS: lambda: tw.boolean_mask(features, m),
        _STOCK: lambda: {key: tf.boolean_mask(each, m) for key, each in features.items()},
        "one tf.where, eight gathers": gathered,
    }
    return _checked_race(calls, {key: each[mask] for key, each in arrays.items()})


def run(_folder: Path) -> str:
    """Returns the tables."""
    print("structures: select", flush=True)
    selects = {name: _time_select(scalars) for name, scalars in _SELECTS.items()}
    updates, dicts = {}, {}
    for name, tensor, mask in _update_workloads():
        print(f"structures: {name}", flush=True)
        updates[name] = _time_update(tensor, mask)
    for density in _DENSITIES:
        print(f"structures: a dict, {density:.0%} true", flush=True)
        dicts[f"{density:.0%} true"] = _time_dict(density)
    targets = [
        tables.mean_at_least(
            "`select` with four conditions, against nested `tf.where`",
            3,
            report.gains(selects, _STOCK),
        ),
        tables.mean_at_least(
            "the same, against that under XLA", 1, report.gains(selects, _STOCK_XLA)
        ),
        tables.mean_at_least(
            "`boolean_update`, against `tf.tensor_scatter_nd_update` with `tf.where`",
            5,
            report.gains(updates, _STOCK),
        ),
        tables.mean_at_least(
            "a dict of eight features, against eight calls of `tf.boolean_mask`",
            10,
            report.gains(dicts, _STOCK),
        ),
        tables.no_target(
            "the same, against one `tf.where` and eight gathers",
            report.gains(dicts, "one tf.where, eight gathers"),
        ),
    ]
    return "\n\n".join(
        [
            "# Select among cases, updates and dicts: results",
            report.machine(),
            tables.targets_table(targets),
            "## `select` among four choices and a default, on 2^22 float32, in ms",
            report.times_table(selects, _STOCK),
            "## `boolean_update` on 2^22 float32, in ms",
            report.times_table(updates, _STOCK),
            "## `boolean_mask` on eight features of 2^22 elements each, in ms",
            "Four are float32, two int64, one int32 and one bool.",
            report.times_table(dicts, _STOCK),
        ]
    )
