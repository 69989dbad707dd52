"""What one small eager call costs, for each function that TensorFlow also has."""

import functools
from pathlib import Path

import numpy as np

from benchmarks.common import checks, report, tables, workers
from benchmarks.common.libraries import tf, tw
from benchmarks.common.rivals import OURS, STOCK
from benchmarks.common.timing import Call, race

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


@functools.cache
def _pairs() -> dict[str, tuple[Call, Call]]:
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


def _call(name: str, side: int) -> Call:
    return _pairs()[name][side]


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    times = {}
    for name in workers.run(OURS, lambda: list(_pairs())):
        builders = {k: functools.partial(_call, name, i) for i, k in enumerate((OURS, STOCK))}
        times[name] = {k: 1e3 * v for k, v in race(builders, checks.identical(STOCK)).items()}
    measure = f"time of a call on {_ELEMENTS} elements, against TensorFlow's"
    return report.Results(
        "Small eager calls",
        [report.section(f"One call on {_ELEMENTS} elements, in microseconds", times)],
        [tables.worst_at_most(measure, 1.2, report.gains(times, OURS, STOCK))],
    )
