"""The masked reductions and softmax, against each library's idiom and a streaming read."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import tensorflow as tf

import tf_where as tw
from benchmarks.common import memory, report, rivals, stream, tables
from benchmarks.common.peers import jax, torch
from benchmarks.common.report import OURS, PORTABLE
from benchmarks.common.rivals import GRAPH, XLA
from benchmarks.common.timing import race

_UNDER_XLA = f"{OURS}, XLA"


@dataclasses.dataclass
class _Workload:
    function: str
    x: np.ndarray
    mask: np.ndarray
    axis: int | None

    def ours(self, x: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        return getattr(tw, self.function)(x, self.axis, where=mask)

    def grad(self) -> Any:
        shape = self.x.shape if self.function == "softmax" else self.x.sum(self.axis).shape
        return np.random.default_rng(1).normal(size=shape).astype(self.x.dtype)


def _workloads() -> Iterator[tuple[str, _Workload]]:
    """Every slice selects something, so that the plain idioms are right."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    def scattered(*shape: int) -> Any:
        return (rng.random(shape) < 0.5) | (np.arange(shape[-1]) == 0)

    def padding(batch: int, length: int) -> np.ndarray:
        return np.arange(length) < rng.integers(length // 8, length + 1, (batch, 1))

    keys = _Workload("softmax", normal(8, 8, 256, 256), padding(8, 256)[:, None, None], -1)
    yield "softmax, key padding", keys
    yield (
        "softmax, causal",
        _Workload("softmax", normal(2, 8, 512, 512), np.tri(512, dtype=bool), -1),
    )
    yield (
        "softmax, legal actions",
        _Workload("softmax", normal(65536, 18), scattered(65536, 18), -1),
    )
    yield "softmax, vocabulary", _Workload("softmax", normal(64, 50257), scattered(64, 50257), -1)
    pooling = _Workload("reduce_mean", normal(64, 256, 384), padding(64, 256)[..., None], 1)
    yield "mean pooling", pooling
    yield "max pooling", dataclasses.replace(pooling, function="reduce_max")
    loss = _Workload("reduce_mean", normal(4096, 1024), scattered(4096, 1024), None)
    yield "mean of a loss", loss
    yield "logsumexp", dataclasses.replace(loss, function="reduce_logsumexp", axis=-1)
    yield (
        "softmax, key padding, bfloat16",
        dataclasses.replace(keys, x=keys.x.astype(ml_dtypes.bfloat16)),
    )
    yield "mean pooling, float16", dataclasses.replace(pooling, x=pooling.x.astype(np.float16))


def _idiom(w: _Workload) -> Callable[..., Any]:
    def function(x: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        if w.function == "reduce_mean":
            # A product is faster than a select here, though it lets a NaN in.
            wide = tf.cast(x, tf.float32)
            weights = tf.cast(mask, tf.float32)
            mean = tf.reduce_sum(wide * weights, w.axis) / tf.reduce_sum(weights, w.axis)
            return tf.cast(mean, x.dtype)
        if w.function == "softmax" and mask.shape != x.shape:
            return tf.nn.softmax(
                x + tf.where(mask, tf.zeros([], x.dtype), tf.constant(-math.inf, x.dtype))
            )
        return getattr(tf.math, w.function)(
            tf.where(mask, x, tf.constant(-math.inf, x.dtype)), w.axis
        )

    return function


def _torch_idiom(w: _Workload) -> Callable[..., Any]:
    def function(x: Any, mask: Any) -> Any:
        if w.function == "reduce_mean":
            return (x * mask).sum(w.axis) / mask.sum(w.axis)
        name = {"reduce_max": "amax", "reduce_logsumexp": "logsumexp"}.get(w.function, w.function)
        return getattr(torch, name)(torch.where(mask, x, -math.inf), w.axis)

    return function


def _jax_idiom(w: _Workload) -> Callable[..., Any]:
    def function(x: Any, mask: Any) -> Any:
        if w.function == "reduce_mean":
            total = jax.numpy.where(mask, x, 0).sum(w.axis, dtype="float32")
            return (total / mask.sum(w.axis)).astype(x.dtype)
        masked = jax.numpy.where(mask, x, -math.inf)
        if w.function == "reduce_max":
            return masked.max(w.axis)
        return getattr(jax.nn, w.function.removeprefix("reduce_"))(masked, w.axis)

    return function


def _race(w: _Workload, grad: np.ndarray | None) -> dict[str, float]:
    data = [w.x], [w.mask], grad
    calls = {
        OURS: rivals.in_tensorflow(w.ours, *data),
        _UNDER_XLA: rivals.in_tensorflow(w.ours, *data, jit=True),
        PORTABLE: report.portably(rivals.in_tensorflow(w.ours, *data)),
        GRAPH: rivals.in_tensorflow(_idiom(w), *data),
        XLA: rivals.in_tensorflow(_idiom(w), *data, jit=True),
    }
    if torch:
        calls["PyTorch"] = rivals.in_torch(_torch_idiom(w), *data)
    if jax:
        calls["JAX"] = rivals.in_jax(_jax_idiom(w), *data)
    wide_grad = None if grad is None else grad.astype(np.float64)
    exact = rivals.in_tensorflow(
        lambda x, mask: _float64_idiom(w, x, mask), [w.x.astype(np.float64)], [w.mask], wide_grad
    )
    rivals.check(calls, exact, 1e-3 if w.x.itemsize == 4 else 5e-2)
    return race(calls, 5)


def _float64_idiom(w: _Workload, x: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    if w.function != "reduce_mean":
        return _idiom(w)(x, mask)
    weights = tf.cast(mask, x.dtype)
    return tf.reduce_sum(x * weights, w.axis) / tf.reduce_sum(weights, w.axis)


def _against_streaming() -> dict[str, dict[str, float]]:
    """Forward and eagerly, on 128 MiB. Every element must be read."""
    rng = np.random.default_rng(0)
    x = tf.constant(rng.standard_normal((128, 512, 512), np.float32))
    scattered = tf.constant(rng.random(x.shape) < 0.5)
    cases = {
        "all axes": (scattered, None),
        "last axis": (scattered, -1),
        "middle axis": (scattered, 1),
        "first axis": (scattered, 0),
        "pooling, all rows selected": (tf.ones([128, 512, 1], tf.bool), 1),
    }
    times = {}
    for name, (mask, axis) in cases.items():
        calls: dict[str, Callable[[], Any]] = {
            "read": stream.read([4 * x.shape.num_elements(), mask.shape.num_elements()])
        }
        for each in "sum", "mean", "max":
            function = getattr(tw, f"reduce_{each}")
            calls[each] = functools.partial(function, x, axis, where=mask)
            want = getattr(np, each)(x.numpy(), axis, where=mask.numpy(), **_NUMPY_OPTIONS[each])
            np.testing.assert_allclose(calls[each](), want, 1e-4, 1e-4)
        times[name] = race(calls, 5)
    return times


_NUMPY_OPTIONS: dict[str, dict[str, Any]] = {
    "sum": {"dtype": np.float64},
    "mean": {"dtype": np.float64},
    "max": {"initial": -np.inf},
}


def _extra_memory() -> float:
    """The largest share of the input."""
    shares = []
    for _, w in _workloads():
        step = rivals.in_tensorflow(w.ours, [w.x], [w.mask], w.grad())
        step()
        shares.append(memory.extra_bytes(step) / w.x.nbytes)
    return max(shares)


def _small_calls() -> dict[str, dict[str, float]]:
    x, mask = tf.range(8.0), tf.range(8) % 2 > 0
    zero, lowest = tf.constant(0.0), tf.constant(-math.inf)
    idioms: dict[str, Callable[[], Any]] = {
        "reduce_sum": lambda: tf.reduce_sum(tf.where(mask, x, zero)),
        "reduce_max": lambda: tf.reduce_max(tf.where(mask, x, lowest)),
        "softmax": lambda: tf.nn.softmax(tf.where(mask, x, lowest)),
        "argmax": lambda: tf.argmax(tf.where(mask, x, lowest)),
    }
    times = {}
    for name, idiom in idioms.items():
        function = getattr(tw, name)
        calls: dict[str, Callable[[], Any]] = {
            OURS: functools.partial(function, x, where=mask),
            GRAPH: idiom,
        }
        np.testing.assert_allclose(calls[OURS](), idiom(), 1e-6)
        times[name] = race(calls)
    return times


def run(_folder: Path) -> str:
    """Returns the tables."""
    workloads = dict(_workloads())
    forward = {name: _race(w, None) for name, w in workloads.items()}
    both = {name: _race(w, w.grad()) for name, w in workloads.items()}
    streaming, small = _against_streaming(), _small_calls()
    extra = memory.in_tracking_process(_extra_memory)

    on_best = [report.gain_on_best(row) for row in both.values()]
    slowdowns = [
        t / row["read"] for row in streaming.values() for k, t in row.items() if k != "read"
    ]
    targets = [
        tables.mean_at_least(
            "forward and backward, against the stock graph", 3, report.gains(both, GRAPH)
        ),
        tables.mean_at_least("the same, against the fastest rival", 1.5, on_best),
        tables.at_least("the worst of those", 1, min(on_best)),
        tables.no_target(
            "the same under XLA, against the stock idiom under XLA",
            report.gains(both, XLA, _UNDER_XLA),
        ),
        tables.no_target(
            "forward alone, against the fastest rival", map(report.gain_on_best, forward.values())
        ),
        tables.target(
            "sum, mean and max forward, time against a streaming read",
            "within 1.3x",
            tables.spread(slowdowns, max),
            max(slowdowns) <= 1.3,
        ),
        tables.target("memory beyond inputs and results", "under 5%", f"{extra:.2%}", extra < 0.05),
        tables.at_least(
            "an eager call on 8 elements, the worst against the stock idiom",
            1,
            min(report.gains(small, GRAPH)),
        ),
    ]
    streamed = [[name, *(f"{t:.3g}" for t in row.values())] for name, row in streaming.items()]
    return "\n\n".join(
        [
            "# Reductions and softmax: results",
            report.machine(),
            tables.targets_table(targets),
            "## Forward and backward in a `tf.function`, in ms",
            report.times_table(both, GRAPH),
            "## Forward alone, in ms",
            report.times_table(forward, GRAPH),
            "## Forward on float32 of shape [128, 512, 512], eagerly, in ms",
            tables.table(["over", "streaming read", "sum", "mean", "max"], streamed),
            "## One eager call on 8 elements, in ms",
            report.times_table(small, GRAPH),
        ]
    )
