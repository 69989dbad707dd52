"""The masked reductions and softmax, against each library's idiom and a streaming read."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.common import checks, memory, report, rivals, stream, tables, workers
from benchmarks.common.libraries import jax, tf, torch, tw
from benchmarks.common.rivals import OURS, OURS_XLA, PORTABLE, STOCK, XLA, Function
from benchmarks.common.stream import LIMIT
from benchmarks.common.timing import race

_STREAMED = 128, 512, 512


@dataclasses.dataclass
class _Workload:
    function: str
    x: np.ndarray
    mask: np.ndarray
    axis: int | None

    def ours(self, x: Any, mask: Any) -> Any:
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
    def function(x: Any, mask: Any) -> Any:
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


def _float64_idiom(w: _Workload, x: Any, mask: Any) -> Any:
    if w.function != "reduce_mean":
        return _idiom(w)(x, mask)
    weights = tf.cast(mask, x.dtype)
    return tf.reduce_sum(x * weights, w.axis) / tf.reduce_sum(weights, w.axis)


def _exact(w: _Workload, grad: np.ndarray | None) -> list[np.ndarray]:
    wide = [w.x.astype(np.float64)], [w.mask], None if grad is None else grad.astype(np.float64)
    step = rivals.tensorflow_step(functools.partial(_float64_idiom, w), *wide)()
    return [np.asarray(each, np.float32) for each in step()]


def _race(w: _Workload, grad: np.ndarray | None) -> dict[str, float]:
    data = [w.x], [w.mask], grad
    builders = {
        OURS: rivals.tensorflow_step(w.ours, *data),
        OURS_XLA: rivals.tensorflow_step(w.ours, *data, jit=True),
        PORTABLE: rivals.portably(rivals.tensorflow_step(w.ours, *data)),
        STOCK: rivals.tensorflow_step(_idiom(w), *data),
        XLA: rivals.tensorflow_step(_idiom(w), *data, jit=True),
        **rivals.torch_step(_torch_idiom(w), *data),
        **rivals.jax_step(_jax_idiom(w), *data),
    }
    exact = workers.run(STOCK, _exact, w, grad)
    return race(builders, checks.near(exact, 1e-3 if w.x.itemsize == 4 else 5e-2), 3)


def _reduce(name: str, axis: int | None, x: Any, mask: Any) -> Any:
    return getattr(tw, name)(x, axis, where=mask)


def _against_streaming() -> Iterator[tuple[str, dict[str, float]]]:
    """Forward and eagerly, on 128 MiB. Every element must be read."""
    rng = np.random.default_rng(0)
    x, scattered = rng.standard_normal(_STREAMED, np.float32), rng.random(_STREAMED) < 0.5
    cases: list[tuple[str, str, int | None, np.ndarray]] = [
        ("mean", "all axes", None, scattered),
        ("sum", "the last axis", -1, scattered),
        ("max", "the last axis", -1, scattered),
        ("mean", "the middle axis", 1, scattered),
        ("sum", "the first axis", 0, scattered),
        ("max", "the first axis", 0, scattered),
        ("mean", "the middle axis, all rows selected", 1, np.ones((*_STREAMED[:2], 1), bool)),
    ]
    for name, over, axis, mask in cases:
        options = {"initial": -np.inf} if name == "max" else {"dtype": np.float64}
        check = checks.close(getattr(np, name)(x, axis, where=mask, **options), 1e-4, 1e-4)
        ours = {OURS: rivals.eager(functools.partial(_reduce, f"reduce_{name}", axis), x, mask)}
        yield f"{name} over {over}", race(ours, check, 5, stream.read([x.nbytes, mask.nbytes]))


def _extra_memory() -> float:
    """The largest share of the input."""
    shares = []
    for _, w in _workloads():
        step = rivals.tensorflow_step(w.ours, [w.x], [w.mask], w.grad())()
        step()
        shares.append(memory.extra_bytes(step) / w.x.nbytes)
    return max(shares)


def _small_call(name: str) -> dict[str, float]:
    x, mask = np.arange(8, dtype=np.float32), np.arange(8) % 2 > 0
    fill = np.float32(0 if name == "reduce_sum" else -math.inf)
    functions: dict[str, Function] = {
        OURS: lambda x, mask, _: getattr(tw, name)(x, where=mask),
        STOCK: lambda x, mask, fill: getattr(tf.math, name)(tf.where(mask, x, fill)),
    }
    builders = {rival: rivals.eager(each, x, mask, fill) for rival, each in functions.items()}
    return race(builders, checks.close(STOCK, 1e-6))


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    workloads = dict(_workloads())
    forward = {name: _race(w, None) for name, w in workloads.items()}
    both = {name: _race(w, w.grad()) for name, w in workloads.items()}
    streaming = dict(_against_streaming())
    small = {name: _small_call(name) for name in ("reduce_sum", "reduce_max", "softmax", "argmax")}
    extra = workers.run_once(_extra_memory, **memory.TRACKING)

    on_best = [report.gain_on_best(row) for row in both.values()]
    targets = [
        tables.mean_at_least("both passes, against the stock graph", 3, report.gains(both, STOCK)),
        tables.mean_at_least("the same, against the fastest rival", 1.5, on_best),
        tables.at_least("the worst of those", 1, min(on_best)),
        tables.worst_at_most("time over a read's", 1.3, report.gains(streaming, OURS, LIMIT)),
        tables.at_most("memory beyond inputs and results", 5, 100 * extra, "%"),
        tables.worst_at_least("8 elements, against the stock idiom", 1, report.gains(small, STOCK)),
    ]
    page = [
        report.section("Forward and backward in a `tf.function`, in ms", both),
        f"The memory beyond inputs and results is at most {extra:.2%} of the input.",
        report.section("Forward alone, in ms", forward),
        report.section(f"Eagerly on float32 of shape {list(_STREAMED)}, in ms", streaming),
        report.section("One eager call on 8 elements, in ms", small),
    ]
    return report.Results("Reductions and softmax", page, targets)
