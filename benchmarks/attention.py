"""Masked attention against stock TensorFlow, PyTorch, JAX and a large matrix product."""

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
from benchmarks.common import memory, report, rivals, tables
from benchmarks.common.peers import jax, torch
from benchmarks.common.report import OURS
from benchmarks.common.rivals import GRAPH, XLA
from benchmarks.common.timing import race

_MASKED = "padded, short", "padded, long", "causal, short", "causal, long", "causal window of 128"
_PRODUCT = "matrix product"
_PRODUCT_SIDE = 2048


@dataclasses.dataclass
class _Workload:
    batch: int
    heads: int
    length: int
    depth: int
    is_padded: bool = False
    is_causal: bool = False
    window: int | None = None
    is_packed: bool = False
    is_decoding: bool = False
    dtype: Any = np.float32

    @functools.cached_property
    def arrays(self) -> list[np.ndarray]:
        """Query, key, value and the incoming gradient."""
        rng, queries = np.random.default_rng(0), 1 if self.is_decoding else self.length
        shapes = [
            (self.batch, n, self.heads, self.depth)
            for n in (queries, self.length, self.length, queries)
        ]
        return [rng.standard_normal(shape, np.float32).astype(self.dtype) for shape in shapes]

    @property
    def grad(self) -> np.ndarray | None:
        return None if self.is_decoding else self.arrays[3]

    def padding(self) -> np.ndarray:
        lengths = np.random.default_rng(1).permutation(self.batch) + 0.5
        return np.asarray(
            np.arange(self.length) < (lengths / self.batch * self.length)[:, None, None, None]
        )

    def segments(self) -> np.ndarray:
        """Sequences of 200 tokens on average."""
        return np.cumsum(np.random.default_rng(2).random((self.batch, self.length)) < 1 / 200, 1)

    def visible(self) -> np.ndarray:
        """In its smallest shape."""
        mask = self.padding() if self.is_padded else np.ones((1, 1, 1, 1), bool)
        if self.is_causal:
            mask = mask & np.tri(self.length, dtype=bool)
        if self.window is not None:
            mask = mask & ~np.tri(self.length, k=-self.window - 1, dtype=bool)
        if self.is_packed:
            mask = mask & (self.segments()[:, None, :, None] == self.segments()[:, None, None])
        return mask

    def useful_gflop(self) -> float:
        """Two products forward and five backward, over the visible pairs."""
        pairs = (
            self.visible().mean() * self.batch * self.heads * self.arrays[0].shape[1] * self.length
        )
        return float(pairs * self.depth * (4 if self.is_decoding else 14) / 1e9)

    def ours(self, jit: bool = False) -> rivals.Call:
        def function(
            q: tf.Tensor, k: tf.Tensor, v: tf.Tensor, padding: tf.Tensor, ids: tf.Tensor
        ) -> tf.Tensor:
            return tw.dot_product_attention(
                q,
                k,
                v,
                mask=padding if self.is_padded else None,
                is_causal=self.is_causal,
                local_window_size=self.window,
                segment_ids=ids if self.is_packed else None,
            )

        return rivals.in_tensorflow(
            function, self.arrays[:3], [self.padding(), self.segments()], self.grad, jit
        )


def _workloads() -> Iterator[tuple[str, _Workload]]:
    yield "padded, short", _Workload(16, 4, 256, 32, is_padded=True)
    yield "padded, long", _Workload(4, 8, 512, 64, is_padded=True)
    yield "causal, short", _Workload(8, 4, 512, 32, is_causal=True)
    yield "causal, long", _Workload(1, 4, 2048, 64, is_causal=True)
    yield "causal window of 128", _Workload(1, 4, 2048, 64, is_causal=True, window=128)
    yield "no mask", _Workload(4, 8, 512, 64)
    yield "causal, packed", _Workload(2, 4, 1024, 64, is_causal=True, is_packed=True)
    yield (
        "padded, long, bfloat16",
        _Workload(4, 8, 512, 64, is_padded=True, dtype=ml_dtypes.bfloat16),
    )
    yield "causal, one head", _Workload(1, 1, 2048, 64, is_causal=True)
    yield (
        "decoding, padded, forward only",
        _Workload(8, 8, 2048, 64, is_padded=True, is_decoding=True),
    )


def _in_tensorflow(q: tf.Tensor, k: tf.Tensor, v: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    scores = tf.einsum("bthd,bshd->bhts", q * q.shape[3] ** -0.5, k)
    if mask.shape.num_elements() > 1:
        scores += tf.where(mask, tf.zeros([], q.dtype), tf.constant(-math.inf, q.dtype))
    return tf.einsum("bhts,bshd->bthd", tf.nn.softmax(scores), v)


def _in_torch(w: _Workload) -> rivals.Call:
    """With its own layout, and the flag for a causal mask where that is all."""
    is_flag = w.is_causal and w.window is None and not w.is_packed

    def function(q: Any, k: Any, v: Any, mask: Any) -> Any:
        mask = None if is_flag or mask.numel() == 1 else mask
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, is_causal=is_flag)

    *inputs, grad = (np.ascontiguousarray(each.swapaxes(1, 2)) for each in w.arrays)
    call = rivals.in_torch(function, inputs, [w.visible()], None if w.is_decoding else grad)
    return lambda: [each.transpose(1, 2) for each in call()]


def _in_jax(q: Any, k: Any, v: Any, mask: Any) -> Any:
    return jax.nn.dot_product_attention(q, k, v, mask=mask if mask.size > 1 else None)


def _product() -> Callable[[], object]:
    """The faster library's."""
    matrix = np.random.default_rng(0).standard_normal((_PRODUCT_SIDE,) * 2, np.float32)
    tensor = tf.constant(matrix)
    calls: dict[str, Callable[[], object]] = {GRAPH: lambda: tf.matmul(tensor, tensor)}
    if jax:
        placed = jax.device_put(matrix)
        calls["JAX"] = lambda: (placed @ placed).block_until_ready()
    if torch:
        calls["PyTorch"] = functools.partial(torch.mm, *[torch.tensor(matrix)] * 2)
    times = race(calls, 3)
    return calls[min(times, key=times.__getitem__)]


def _race(w: _Workload, product: Callable[[], object]) -> dict[str, float]:
    data = w.arrays[:3], [w.visible()], w.grad
    calls = {
        OURS: w.ours(),
        f"{OURS}, XLA": w.ours(jit=True),
        GRAPH: rivals.in_tensorflow(_in_tensorflow, *data),
        XLA: rivals.in_tensorflow(_in_tensorflow, *data, jit=True),
    }
    if torch:
        calls["PyTorch"] = _in_torch(w)
    if jax:
        calls["JAX"] = rivals.in_jax(_in_jax, *data)
    rivals.check(calls, calls[GRAPH], 1e-4 if w.dtype == np.float32 else 3e-2)
    return race({**calls, _PRODUCT: product}, 3)


def _windows() -> list[_Workload]:
    return [_Workload(1, 4, length, 64, is_causal=True, window=128) for length in (2048, 20480)]


def _peak_bytes() -> list[int]:
    """Of the results and all scratch."""
    peaks = []
    for w in _windows():
        step = dataclasses.replace(w, window=None).ours()
        step()
        peaks.append(memory.extra_bytes(step) + 4 * w.arrays[0].nbytes)
    return peaks


def run(_folder: Path) -> str:
    """Returns the tables."""
    product, times, speeds = _product(), {}, {}
    for name, w in _workloads():
        row = times[name] = _race(w, product)
        speeds[name] = (
            1e3 * w.useful_gflop() / row[OURS],
            2e-6 * _PRODUCT_SIDE**3 / row.pop(_PRODUCT),
        )
    short, long = race({str(w.length): w.ours() for w in _windows()}).values()
    small, large = memory.in_tracking_process(_peak_bytes)

    masked = {name: times[name] for name in _MASKED}
    share = min(speeds[name][0] / speeds[name][1] for name in ("padded, long", "causal, long"))
    targets = [
        tables.mean_at_least(
            "the five masked workloads, against the stock graph", 6, report.gains(masked, GRAPH)
        )
    ]
    if torch:
        targets += [
            tables.mean_at_least("the same, against PyTorch", 2, report.gains(masked, "PyTorch")),
            tables.at_least("no mask, against PyTorch", 0.9, report.gains(times, "PyTorch")[5]),
        ]
    others = [report.gain_on_best(row) for name, row in times.items() if name != "no mask"]
    targets += [
        tables.at_least("the worst masked workload, against its fastest rival", 1, min(others)),
        tables.target(
            "useful GFLOP/s of the two long workloads, the lower",
            "60% of the product's",
            f"{share:.0%}",
            share >= 0.6,
        ),
        tables.target(
            "a window of 128 at ten times the length, time",
            "12x or less",
            f"{long / short:.3g}x",
            long <= 12 * short,
        ),
        tables.target(
            "causal at ten times the length, memory",
            "11x or less",
            f"{large / small:.3g}x",
            large <= 11 * small,
        ),
    ]
    rates = [[name, f"{ours:.3g}", f"{limit:.3g}"] for name, (ours, limit) in speeds.items()]
    return "\n\n".join(
        [
            "# Attention: results",
            report.machine(),
            tables.targets_table(targets),
            "## Forward and backward in a `tf.function`, in ms",
            report.times_table(times, GRAPH),
            "## Useful GFLOP/s",
            tables.table(["workload", OURS, f"a float32 product of side {_PRODUCT_SIDE}"], rates),
        ]
    )
