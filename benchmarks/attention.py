"""Masked attention against stock TensorFlow, PyTorch, JAX and a large matrix product."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.common import checks, memory, report, rivals, tables, workers
from benchmarks.common.libraries import jax, tf, torch, tw
from benchmarks.common.rivals import OURS, OURS_XLA, STOCK, TORCH, XLA
from benchmarks.common.timing import Builder, Probed, race

_MASKED = "padded, short", "padded, long", "causal, short", "causal, long", "causal window of 128"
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

    def ours(self, jit: bool = False) -> rivals.Plain:
        is_padded, is_packed = self.is_padded, self.is_packed
        options: dict[str, Any] = {"is_causal": self.is_causal, "local_window_size": self.window}

        def function(q: Any, k: Any, v: Any, padding: Any, ids: Any) -> Any:
            mask, ids = padding if is_padded else None, ids if is_packed else None
            return tw.dot_product_attention(q, k, v, mask=mask, segment_ids=ids, **options)

        others = [self.padding(), self.segments()]
        return rivals.tensorflow_step(function, self.arrays[:3], others, self.grad, jit)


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


def _in_tensorflow(q: Any, k: Any, v: Any, mask: Any) -> Any:
    scores = tf.einsum("bthd,bshd->bhts", q * q.shape[3] ** -0.5, k)
    if mask.shape.num_elements() > 1:
        scores += tf.where(mask, tf.zeros([], q.dtype), tf.constant(-math.inf, q.dtype))
    return tf.einsum("bhts,bshd->bthd", tf.nn.softmax(scores), v)


def _in_torch(w: _Workload) -> dict[str, Builder]:
    """With its own layout, and the flag for a causal mask where that is all."""
    is_flag = w.is_causal and w.window is None and not w.is_packed

    def function(q: Any, k: Any, v: Any, mask: Any) -> Any:
        mask = None if is_flag or mask.numel() == 1 else mask
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, is_causal=is_flag)

    def checked_in_our_layout(builder: Any) -> Probed:
        call = builder()
        return Probed(call, [each.transpose(1, 2) for each in call()])

    *inputs, grad = (np.ascontiguousarray(each.swapaxes(1, 2)) for each in w.arrays)
    entry = rivals.torch_step(function, inputs, [w.visible()], None if w.is_decoding else grad)
    return {name: functools.partial(checked_in_our_layout, each) for name, each in entry.items()}


def _in_jax(q: Any, k: Any, v: Any, mask: Any) -> Any:
    return jax.nn.dot_product_attention(q, k, v, mask=mask if mask.size > 1 else None)


def _product_gflops() -> float:
    """The fastest library's."""
    matrix = np.random.default_rng(0).standard_normal((_PRODUCT_SIDE,) * 2, np.float32)
    makers: list[Any] = [rivals.in_torch, rivals.in_jax]
    builders = {STOCK: rivals.eager(lambda x: x @ x, matrix)}
    for make in makers:
        builders |= make(lambda x: x @ x, matrix)
    return 2e-6 * _PRODUCT_SIDE**3 / min(race(builders, checks.near(STOCK, 1e-4)).values())


def _race(w: _Workload) -> dict[str, float]:
    data = w.arrays[:3], [w.visible()], w.grad
    builders = {
        OURS: w.ours(),
        OURS_XLA: w.ours(jit=True),
        STOCK: rivals.tensorflow_step(_in_tensorflow, *data),
        XLA: rivals.tensorflow_step(_in_tensorflow, *data, jit=True),
        **_in_torch(w),
        **rivals.jax_step(_in_jax, *data),
    }
    return race(builders, checks.near(STOCK, 1e-4 if w.dtype == np.float32 else 3e-2), 3)


def _windows() -> list[_Workload]:
    return [_Workload(1, 4, length, 64, is_causal=True, window=128) for length in (2048, 20480)]


def _window_times() -> list[float]:
    """The long sequence begins with the short one, so the first results must agree."""
    short, long = _windows()
    short.arrays = [each[:, : short.length] for each in long.arrays]

    def check(outputs: Any) -> None:
        heads = {name: each[0][:, : short.length] for name, each in outputs.items()}
        checks.near(next(iter(heads)), 1e-4)(heads)

    return list(race({f"{OURS}/{w.length}": w.ours() for w in (short, long)}, check).values())


def _peak_bytes() -> list[int]:
    """Of the results and all scratch."""
    peaks = []
    for w in _windows():
        step = dataclasses.replace(w, window=None).ours()()
        peaks.append(memory.extra_bytes(step) + 4 * w.arrays[0].nbytes)
    return peaks


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    times, rates = {}, {}
    for name, w in _workloads():
        times[name] = _race(w)
        rates[name] = {OURS: 1e3 * w.useful_gflop() / times[name][OURS]}
    product, (short, long) = _product_gflops(), _window_times()
    small, large = workers.run_once(_peak_bytes, **memory.TRACKING)

    masked = {name: times[name] for name in _MASKED}
    share = min(rates[name][OURS] for name in ("padded, long", "causal, long")) / product
    others = [report.gain_on_best(row) for name, row in times.items() if name != "no mask"]
    targets = [
        tables.mean_at_least(
            "five masked, against the stock graph", 6, report.gains(masked, STOCK)
        ),
        tables.worst_at_least("all masked workloads, against the fastest rival", 1, others),
        tables.at_least("useful GFLOP/s of the two long ones, over the product's", 0.6, share),
        tables.at_most("a window of 128 at ten times the length, time", 12, long / short),
        tables.at_most("causal at ten times the length, memory", 11, large / small),
    ]
    if torch:
        unmasked = times["no mask"][TORCH] / times["no mask"][OURS]
        targets += [
            tables.mean_at_least("five masked, against PyTorch", 2, report.gains(masked, TORCH)),
            tables.at_least("no mask, against PyTorch", 0.9, unmasked),
        ]
    growth = {
        "a causal window of 128, ms": {"2,048": short, "20,480": long},
        "causal, MB of results and scratch": {"2,048": small / 1e6, "20,480": large / 1e6},
    }
    page = [
        report.section("Forward and backward in a `tf.function`, in ms", times),
        "## Useful GFLOP/s",
        f"The fastest library's float32 product of side {_PRODUCT_SIDE} reaches {product:.0f}.",
        report.figures(rates),
        "## Growth with the length",
        report.figures(growth),
    ]
    return report.Results("Attention", page, targets)
