"""What one small eager call costs, for each function that TensorFlow also has."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_where as tw
from benchmarks.common import report, tables
from benchmarks.common.report import OURS
from benchmarks.common.timing import race

_STOCK = "TensorFlow"
_ELEMENTS = 256
_SAME_NAME = [
    "reduce_sum",
    "reduce_mean",
    "reduce_max",
    "reduce_min",
    "reduce_variance",
    "reduce_std",
    "reduce_logsumexp",
    "argmax",
    "argmin",
    "softmax",
    "log_softmax",
]


def _pairs() -> dict[str, tuple[Callable[[], Any], Callable[[], Any]]]:
    """Our call and TensorFlow's, by name."""
    rng = np.random.default_rng(0)
    x, y = (tf.constant(rng.standard_normal(_ELEMENTS, np.float32)) for _ in range(2))
    mask = tf.constant(rng.random(_ELEMENTS) < 0.5)
    ids = tf.constant(rng.integers(0, _ELEMENTS, _ELEMENTS))
    return {
        "`where_v2`": (lambda: tw.where_v2(mask, x, y), lambda: tf.where(mask, x, y)),
        "`where_v2` with a number": (
            lambda: tw.where_v2(mask, x, 0.0),
            lambda: tf.where(mask, x, 0.0),
        ),
        "`batch_select`": (
            lambda: tw.batch_select(mask, x, y),
            lambda: tf.compat.v1.where(mask, x, y),
        ),
        "`argwhere`": (lambda: tw.argwhere(mask), lambda: tf.where(mask)),
        "`boolean_mask`": (lambda: tw.boolean_mask(x, mask), lambda: tf.boolean_mask(x, mask)),
        "`unique`, against `tf.unique_with_counts`": (
            lambda: tw.unique(ids, sorted=False).values,
            lambda: tf.unique_with_counts(ids).y,
        ),
        "`unique`, against `tf.unique`": (
            lambda: tw.unique(ids, sorted=False).values,
            lambda: tf.unique(ids).y,
        ),
        **{
            f"`{name}`": (
                functools.partial(getattr(tw, name), x),
                functools.partial(getattr(tf.math, name), x),
            )
            for name in _SAME_NAME
        },
    }


def run(_folder: Path) -> str:
    """Returns the tables."""
    times = {}
    for name, (ours, stock) in _pairs().items():
        np.testing.assert_array_equal(ours(), stock(), err_msg=name, strict=True)
        times[name] = {k: 1e3 * v for k, v in race({OURS: ours, _STOCK: stock}, rounds=5).items()}
    target = tables.worst_at_most(
        f"time of a call on {_ELEMENTS} elements, against TensorFlow's",
        1.2,
        report.gains(times, OURS, _STOCK),
    )
    return "\n\n".join(
        [
            "# Small eager calls: results",
            report.machine(),
            tables.targets_table([target]),
            "## One call, in microseconds",
            report.times_table(times, _STOCK),
        ]
    )
