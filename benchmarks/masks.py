"""`boolean_mask` and `argwhere` against their peers."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_where as tw
from benchmarks.common import memory, report, tables
from benchmarks.common.peers import jax, torch
from benchmarks.common.report import OURS, PORTABLE, Times
from benchmarks.common.timing import race

Calls = dict[str, Callable[[], Any]]

_STOCK = "TensorFlow"
_ROWS, _ROW_LENGTH = 64, 65_536


def _workloads() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    for label, shape in (("1-D", (1 << 22,)), ("2048x2048", (2048, 2048))):
        for density in (0.01, 0.5, 0.99):
            values = rng.standard_normal(shape, np.float32)
            yield f"{label}, {density:.0%} true", values, rng.random(shape) < density


def _checked_race(calls: Calls, expected: np.ndarray) -> dict[str, float]:
    calls[PORTABLE] = report.portably(calls[OURS])
    for name, call in calls.items():
        np.testing.assert_array_equal(call(), expected, err_msg=name)
    return race(calls)


def _time_mask(values: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    tensors = tf.constant(values), tf.constant(mask)
    calls: Calls = {
        OURS: lambda: tw.boolean_mask(tensors[0], tensors[1]),
        _STOCK: lambda: tf.boolean_mask(*tensors),
        "NumPy": lambda: values[mask],
    }
    if torch:
        calls["PyTorch"] = functools.partial(
            torch.masked_select, *map(torch.tensor, (values, mask))
        )
    if jax:
        placed = jax.device_put((values, mask))
        calls["JAX"] = lambda: placed[0][placed[1]].block_until_ready()
    return _checked_race(calls, values[mask])


def _time_argwhere(mask: np.ndarray) -> dict[str, float]:
    tensor = tf.constant(mask)
    calls: Calls = {
        OURS: lambda: tw.argwhere(tensor),
        _STOCK: lambda: tf.where(tensor),
        "NumPy": lambda: np.argwhere(mask),
    }
    if torch:
        calls["PyTorch"] = functools.partial(torch.argwhere, torch.tensor(mask))
    if jax:
        placed = jax.device_put(mask)
        calls["JAX"] = lambda: jax.numpy.argwhere(placed).block_until_ready()
    return _checked_race(calls, np.argwhere(mask))


def _scatter_in_tensorflow(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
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

    def ours(values: tf.Tensor, mask: tf.Tensor) -> Any:
        return tw.boolean_mask(values, mask, size=_ROW_LENGTH, batch_dims=1).values

    tensors = tf.constant(values), tf.constant(mask)
    calls: Calls = {
        name: functools.partial(tf.function(function, jit_compile=True), *tensors)
        for name, function in ((OURS, ours), (_STOCK, _scatter_in_tensorflow))
    }
    if jax:
        placed, compiled = jax.device_put((values, mask)), jax.jit(jax.vmap(_scatter_in_jax))
        calls["JAX"] = lambda: compiled(*placed).block_until_ready()
    return _checked_race(calls, expected)


def memory_share() -> float:
    """The worst extra memory, against the input. Runs in `memory.in_tracking_process`."""
    shares = []
    for _, values, mask in _workloads():
        x, m = tf.constant(values), tf.constant(mask)
        shares.append(memory.extra_bytes(functools.partial(tw.boolean_mask, x, m)) / values.nbytes)
        shares.append(memory.extra_bytes(functools.partial(tw.argwhere, m)) / mask.nbytes)
    return max(shares)


def _targets(masks: Times, coordinates: Times, sized: dict[str, float]) -> list[list[str]]:
    on_best = min(map(report.gain_on_best, [*masks.values(), *coordinates.values()]))
    share = memory.in_tracking_process(memory_share)
    return [
        tables.mean_at_least(
            "`boolean_mask`, against `tf.boolean_mask`", 8, report.gains(masks, _STOCK)
        ),
        tables.mean_at_least(
            "`argwhere`, against `tf.where`", 4, report.gains(coordinates, _STOCK)
        ),
        tables.at_least("either, worst workload against the fastest peer", 1, on_best),
        tables.at_least(
            "sized filter under XLA, against the faster scatter", 10, report.gain_on_best(sized)
        ),
        tables.target("extra memory, worst workload", "under 5%", f"{share:.2%}", share < 0.05),
        *(
            tables.worst_at_most(
                f"time of `{name}` inside `portable()`, against TensorFlow's",
                1.2,
                report.gains(times, PORTABLE, _STOCK),
            )
            for name, times in (("boolean_mask", masks), ("argwhere", coordinates))
        ),
    ]


def run(_folder: Path) -> str:
    """Returns the tables."""
    masks, coordinates = {}, {}
    for name, values, mask in _workloads():
        print(f"masks: {name}", flush=True)
        masks[name], coordinates[name] = _time_mask(values, mask), _time_argwhere(mask)
    sized = _time_sized()
    return "\n\n".join(
        [
            "# Coordinates and masks: results",
            report.machine(),
            tables.targets_table(_targets(masks, coordinates, sized)),
            "## `boolean_mask` on 2^22 float32, in ms",
            report.times_table(masks, _STOCK),
            "## `argwhere` on 2^22 bools, in ms",
            report.times_table(coordinates, _STOCK),
            "## A sized filter under XLA, against a cumulative sum and a scatter, in ms",
            report.times_table({f"{_ROWS} rows of {_ROW_LENGTH:,}, half true": sized}, _STOCK),
        ]
    )
