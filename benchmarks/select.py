"""`where_v2`, forward and backward, against its peers and against the memory's limit."""

import functools
import math
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import chart, checks, memory, report, rivals, stream, tables, workers
from benchmarks.common.libraries import jax, tf, torch, tw
from benchmarks.common.report import Times
from benchmarks.common.rivals import JAX, NUMPY, OURS, OURS_XLA, PORTABLE, STOCK, TORCH, XLA
from benchmarks.common.stream import LIMIT
from benchmarks.common.timing import Builder, Builders, Call, race
from benchmarks.common.workloads import WORKLOADS, Workload, random_workload, sum_to_shape

_RANDOM_WORKLOADS = 24
# From this size of the result on, the memory and not the call sets the time.
_LARGE_BYTES = 4 << 20


def _ours(condition: Any, x: Any, y: Any) -> Any:
    return tw.where_v2(condition, x, y)


def _stock(condition: Any, x: Any, y: Any) -> Any:
    return tf.where(condition, x, y)


def _forward(work: Workload) -> dict[str, Builder]:
    operands = work.operands()
    return {
        OURS: rivals.eager(_ours, *operands),
        PORTABLE: rivals.portably(rivals.eager(_ours, *operands)),
        STOCK: rivals.eager(_stock, *operands),
        OURS_XLA: rivals.traced(_ours, *operands, jit=True),
        XLA: rivals.traced(_stock, *operands, jit=True),
        NUMPY: rivals.in_numpy(np.where, *operands),
        **rivals.in_torch(lambda c, x, y: torch.where(c, x, y), *operands),
        **rivals.in_jax(lambda c, x, y: jax.numpy.where(c, x, y), *operands),
    }


def _time_forward(work: Workload) -> dict[str, float]:
    return stream.race(_forward(work), checks.identical(NUMPY), work.read_bytes, work.result_bytes)


def _time_random(work: Workload) -> dict[str, float]:
    builders = {k: v for k, v in _forward(work).items() if k in (OURS, STOCK, JAX)}
    return race(builders, checks.identical(STOCK), 3)


def _tape_backward(where: rivals.Function, condition: Any, x: Any, y: Any, grad: Any) -> Call:
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, y])
        result = where(condition, x, y)
    return lambda: tape.gradient(result, [x, y], grad)


def _eager_backward(where: rivals.Function, arrays: rivals.Arrays) -> Call:
    return _tape_backward(where, *map(tf.constant, arrays))


def _torch_backward(arrays: rivals.Arrays) -> Call:
    condition, x, y, grad = map(torch.tensor, arrays)
    result = torch.where(condition, x.requires_grad_(), y.requires_grad_())
    return lambda: torch.autograd.grad(result, [x, y], grad, retain_graph=True)


def _jax_backward(condition: Any, x: Any, y: Any, grad: Any) -> Any:
    return jax.vjp(lambda x, y: jax.numpy.where(condition, x, y), x, y)[1](grad)


def _time_backward(work: Workload) -> dict[str, float]:
    arrays = (*work.operands(), work.values(work.shape, 3))
    builders: Builders = {
        OURS: functools.partial(_eager_backward, _ours, arrays),
        PORTABLE: rivals.portably(functools.partial(_eager_backward, _ours, arrays)),
        STOCK: functools.partial(_eager_backward, _stock, arrays),
        # XLA drops the forward pass, whose result is not used.
        OURS_XLA: rivals.traced(lambda *args: _tape_backward(_ours, *args)(), *arrays, jit=True),
        XLA: rivals.traced(lambda *args: _tape_backward(_stock, *args)(), *arrays, jit=True),
        **({TORCH: functools.partial(_torch_backward, arrays)} if torch else {}),
        **rivals.in_jax(_jax_backward, *arrays),
    }

    def check(outputs: Mapping[str, Any]) -> None:
        condition, grad = arrays[0], arrays[3].astype(np.float64)
        for side, (chosen, shape) in enumerate([(condition, work.x), (~condition, work.y)]):
            wanted = sum_to_shape(np.where(chosen, grad, 0), shape)
            close = checks.close(wanted, 1e-4, 1e-4 * math.sqrt(grad.size / wanted.size))
            close({name: pair[side] for name, pair in outputs.items()})

    return race(builders, check, 3)


def _memory_shares() -> dict[str, float]:
    """A gradient's worst peak beyond its results, as a share of the forward result."""

    def share(where: rivals.Function, work: Workload) -> float:
        backward = _eager_backward(where, (*work.operands(), work.values(work.shape, 3)))
        return memory.extra_bytes(backward) / work.result_bytes

    return {
        name: max(share(where, work) for work in WORKLOADS if work.has_gradient)
        for name, where in ((OURS, _ours), (STOCK, _stock))
    }


def _targets(forward: Times, random: Times, backward: Times) -> list[list[str]]:
    large = [forward[work.name] for work in WORKLOADS if work.result_bytes >= _LARGE_BYTES]
    to_limit = statistics.geometric_mean(row[OURS] / row[LIMIT] for row in large)
    mean, gains, on_best = tables.mean_at_least, report.gains, report.gain_on_best
    rows = [
        mean("forward, against `tf.where`", 3, gains(forward, STOCK)),
        mean("forward on random shapes, against `tf.where`", 3.5, gains(random, STOCK)),
        tables.worst_at_least("forward, against the fastest", 1, map(on_best, forward.values())),
        tables.at_most("large workloads, mean time against the streaming limit", 1.15, to_limit),
        mean("gradient, against `tf.where`", 2, gains(backward, STOCK)),
    ]
    for name, times in ("forward", forward), ("gradient", backward):
        portable = f"{name} inside `portable()`, time against `tf.where`"
        rows.append(mean(f"{name}, both under XLA", 0.95, gains(times, XLA, OURS_XLA)))
        rows.append(tables.worst_at_most(portable, 1.2, gains(times, PORTABLE, STOCK)))
    return rows


def run(folder: Path) -> report.Results:
    """Runs the suite, and draws its chart into `folder`."""
    forward = {work.name: _time_forward(work) for work in WORKLOADS}
    backward = {work.name: _time_backward(work) for work in WORKLOADS if work.has_gradient}
    random = {w.name: _time_random(w) for w in map(random_workload, range(_RANDOM_WORKLOADS))}
    shares = workers.run_once(_memory_shares, **memory.TRACKING)
    panels = {
        title: dict(zip(times, report.gains(times, STOCK), strict=True))
        for title, times in (("forward", forward), ("gradient", backward))
    }
    chart.draw(panels, folder / "select.png")
    page = [
        report.section("Forward, in ms", forward, "TensorFlow's is `tf.where`."),
        report.section("Gradient for x and y, in ms", backward),
        f"Beyond its results, a gradient takes memory of at most {shares[OURS]:.1%} of the forward "
        f"result. That of `tf.where` takes up to {shares[STOCK]:.0%}.",
        report.section("Forward on random shapes of the condition, x and y, in ms", random),
    ]
    extra = tables.at_most("extra memory in a gradient", 5, 100 * shares[OURS], "%")
    return report.Results("Select", page, [*_targets(forward, random, backward), extra])
