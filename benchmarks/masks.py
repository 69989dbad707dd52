"""`boolean_mask` and `argwhere` against their peers."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import checks, memory, report, rivals, tables, workers
from benchmarks.common.libraries import jax, tf, tw
from benchmarks.common.rivals import NUMPY, OURS, PORTABLE, STOCK, XLA
from benchmarks.common.timing import Builders, race

_ROWS, _ROW_LENGTH = 64, 65_536


def _workloads() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    for label, shape in (("1-D", (1 << 22,)), ("2048x2048", (2048, 2048))):
        for density in (0.01, 0.5, 0.99):
            values = rng.standard_normal(shape, np.float32)
            yield f"{label}, {density:.0%} true", values, rng.random(shape) < density


def _race(builders: Builders, expected: np.ndarray) -> dict[str, float]:
    return race({**builders, PORTABLE: rivals.portably(builders[OURS])}, checks.equal(expected))


def _mask_in_torch(x: Any, mask: Any) -> Any:
    """Faster than `masked_select`, and than `x[mask]`."""
    return x.flatten().index_select(0, mask.flatten().nonzero()[:, 0])


def _time_mask(values: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    builders = {
        OURS: rivals.eager(lambda x, m: tw.boolean_mask(x, m), values, mask),
        STOCK: rivals.eager(lambda x, m: tf.boolean_mask(x, m), values, mask),
        NUMPY: rivals.in_numpy(lambda x, m: x[m], values, mask),
        **rivals.in_torch(_mask_in_torch, values, mask),
        **rivals.in_jax(lambda x, m: x[m], values, mask, jit=False),
    }
    return _race(builders, values[mask])


def _time_argwhere(mask: np.ndarray) -> dict[str, float]:
    builders = {
        OURS: rivals.eager(lambda m: tw.argwhere(m), mask),
        STOCK: rivals.eager(lambda m: tf.where(m), mask),
        NUMPY: rivals.in_numpy(np.argwhere, mask),
        **rivals.in_torch(lambda m: m.argwhere(), mask),
        **rivals.in_jax(lambda m: jax.numpy.argwhere(m), mask, jit=False),
    }
    return _race(builders, np.argwhere(mask))


def _scatter_in_tensorflow(values: Any, mask: Any) -> Any:
    slots = tf.where(mask, tf.cumsum(tf.cast(mask, tf.int32), axis=1) - 1, _ROW_LENGTH)
    rows = tf.broadcast_to(tf.range(_ROWS)[:, None], slots.shape)
    return tf.scatter_nd(tf.stack([rows, slots], -1), values, [_ROWS, _ROW_LENGTH + 1])[:, :-1]


def _scatter_in_jax(values: Any, mask: Any) -> Any:
    slots = jax.numpy.where(mask, jax.numpy.cumsum(mask) - 1, _ROW_LENGTH)
    return jax.numpy.zeros_like(values).at[slots].set(values, mode="drop")


def _time_sized() -> dict[str, float]:
    rng = np.random.default_rng(0)
    values = rng.standard_normal((_ROWS, _ROW_LENGTH), np.float32)
    mask = rng.random(values.shape) < 0.5
    expected = np.zeros_like(values)
    expected[np.sort(mask, axis=1)[:, ::-1]] = values[mask]

    def ours(values: Any, mask: Any) -> Any:
        return tw.boolean_mask(values, mask, size=_ROW_LENGTH, batch_dims=1).values

    builders = {
        OURS: rivals.traced(ours, values, mask, jit=True),
        XLA: rivals.traced(_scatter_in_tensorflow, values, mask, jit=True),
        **rivals.in_jax(lambda x, m: jax.vmap(_scatter_in_jax)(x, m), values, mask),
    }
    return _race(builders, expected)


def _memory_share() -> float:
    """The worst extra memory, against the input."""
    shares = []
    for _, values, mask in _workloads():
        x, m = tf.constant(values), tf.constant(mask)
        shares.append(memory.extra_bytes(functools.partial(tw.boolean_mask, x, m)) / values.nbytes)
        shares.append(memory.extra_bytes(functools.partial(tw.argwhere, m)) / mask.nbytes)
    return max(shares)


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    masks, places = {}, {}
    for name, values, mask in _workloads():
        masks[name], places[name] = _time_mask(values, mask), _time_argwhere(mask)
    sized, share = _time_sized(), workers.run_once(_memory_share, **memory.TRACKING)
    on_best = map(report.gain_on_best, [*masks.values(), *places.values()])
    targets = [
        tables.mean_at_least("`boolean_mask`, against TensorFlow's", 8, report.gains(masks, STOCK)),
        tables.mean_at_least("`argwhere`, against `tf.where`", 4, report.gains(places, STOCK)),
        tables.worst_at_least("either, against the fastest peer", 1, on_best),
        tables.at_least("sized filter, against the faster scatter", 10, report.gain_on_best(sized)),
        tables.at_most("extra memory, worst workload", 5, 100 * share, "%"),
        *(
            tables.worst_at_most(
                f"time of `{name}` inside `portable()`, against TensorFlow's",
                1.2,
                report.gains(times, PORTABLE, STOCK),
            )
            for name, times in (("boolean_mask", masks), ("argwhere", places))
        ),
    ]
    page = [
        report.section("`boolean_mask` on 2^22 float32, in ms", masks),
        report.section("`argwhere` on 2^22 bools, in ms", places),
        f"Beyond its result, either takes memory of at most {share:.2%} of its input.",
        report.section(
            "A sized filter under XLA, against a cumulative sum and a scatter, in ms",
            {f"{_ROWS} rows of {_ROW_LENGTH:,}, half true": sized},
        ),
    ]
    return report.Results("Coordinates and masks", page, targets)
