"""`select`, `boolean_update`, and `boolean_mask` on a dict, against TensorFlow's idioms."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import checks, report, rivals, tables
from benchmarks.common.libraries import tf, tw
from benchmarks.common.rivals import NUMPY, OURS, OURS_XLA, STOCK, XLA, Function
from benchmarks.common.timing import Call, race

_SELECTS = {"all arrays": 0, "a scalar default": 1, "all scalars": 5}
# Where the number of rows is not known while tracing, ours must allow for a single one.
_TRACED = f"{OURS}/traced with unknown sizes"
_GATHERS = "one tf.where, eight gathers"
_ELEMENTS = 1 << 22
_DENSITIES = 0.01, 0.5, 0.99
_FEATURES = [np.float32] * 4 + [np.int64] * 2 + [np.int32, np.bool_]


def _nested_where(conditions: Any, choices: Any, rest: Any) -> Any:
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
    operands = masks, arrays[:4], arrays[4]
    builders = {
        OURS: rivals.eager(lambda *args: tw.select(*args), *operands),
        OURS_XLA: rivals.traced(lambda *args: tw.select(*args), *operands, jit=True),
        STOCK: rivals.eager(_nested_where, *operands),
        XLA: rivals.traced(_nested_where, *operands, jit=True),
    }
    return race(builders, checks.equal(np.select(*operands)))


def _update_workloads() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    for label, shape in (("1-D", (_ELEMENTS,)), ("rows of 16", (_ELEMENTS // 16, 16))):
        for density in _DENSITIES:
            tensor = rng.standard_normal(shape, np.float32)
            yield f"{label}, {density:.0%} true", tensor, rng.random(shape[0]) < density


def _update_in_numpy(tensor: np.ndarray, mask: np.ndarray, values: np.ndarray) -> np.ndarray:
    result = tensor.copy()
    result[mask] = values
    return result


def _time_update(tensor: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    arrays = tensor, mask, -tensor[mask]

    def traced() -> Call:
        specs = [tf.TensorSpec([None, *each.shape[1:]], each.dtype) for each in arrays]
        return rivals.eager(tf.function(lambda *args: tw.boolean_update(*args), specs), *arrays)()

    builders = {
        OURS: rivals.eager(lambda *args: tw.boolean_update(*args), *arrays),
        _TRACED: traced,
        STOCK: rivals.eager(
            lambda x, m, v: tf.tensor_scatter_nd_update(x, tf.where(m), v), *arrays
        ),
        NUMPY: rivals.in_numpy(_update_in_numpy, *arrays),
    }
    return race(builders, checks.equal(NUMPY), 3)


def _gathered(features: dict[str, Any], mask: Any) -> dict[str, Any]:
    rows = tf.where(mask)[:, 0]
    return {key: tf.gather(each, rows) for key, each in features.items()}


def _time_dict(density: float) -> dict[str, float]:
    rng = np.random.default_rng(0)
    mask = rng.random(_ELEMENTS) < density
    arrays: dict[str, np.ndarray] = {
        f"feature {i}": rng.integers(0, 100, _ELEMENTS).astype(dtype)
        for i, dtype in enumerate(_FEATURES)
    }
    functions: dict[str, Function] = {
        OURS: lambda features, m: tw.boolean_mask(features, m),
        STOCK: lambda features, m: {key: tf.boolean_mask(x, m) for key, x in features.items()},
        _GATHERS: _gathered,
    }
    builders = {name: rivals.eager(each, arrays, mask) for name, each in functions.items()}
    return race(builders, checks.equal([each[mask] for each in arrays.values()]), 3)


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    selects = {name: _time_select(scalars) for name, scalars in _SELECTS.items()}
    updates = {name: _time_update(tensor, mask) for name, tensor, mask in _update_workloads()}
    dicts = {f"{density:.0%} true": _time_dict(density) for density in _DENSITIES}
    mean = tables.mean_at_least
    targets = [
        mean("`select`, against nested `tf.where`", 3, report.gains(selects, STOCK)),
        mean("the same, against that under XLA", 1, report.gains(selects, XLA)),
        mean("`boolean_update`, against TensorFlow's scatter", 5, report.gains(updates, STOCK)),
        mean("a dict, against eight calls of `tf.boolean_mask`", 10, report.gains(dicts, STOCK)),
    ]
    page = [
        report.section(
            "`select` among four choices and a default, on 2^22 float32, in ms",
            selects,
            "TensorFlow's is nested `tf.where`.",
        ),
        report.section(
            "`boolean_update` on 2^22 float32, in ms",
            updates,
            "TensorFlow's is `tf.tensor_scatter_nd_update` with `tf.where`.",
        ),
        report.section(
            "`boolean_mask` on eight features of 2^22 elements each, in ms",
            dicts,
            "Four are float32, two int64, one int32 and one bool. TensorFlow's is eight calls of "
            "`tf.boolean_mask`.",
        ),
    ]
    return report.Results("Select among cases, updates and dicts", page, targets)
