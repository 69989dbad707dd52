"""`where_v2`, forward and backward, against its peers and against the memory's limit."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_where as tw
from benchmarks.common import memory, report, stream, tables
from benchmarks.common.peers import jax, torch
from benchmarks.common.report import OURS, PORTABLE, Times
from benchmarks.common.timing import geometric_mean, race
from benchmarks.common.workloads import WORKLOADS, Workload, random_workload, sum_to_shape

Calls = dict[str, Callable[[], Any]]

_STOCK = "tf.where"
_STOCK_XLA = "tf.where, XLA"
_OURS_XLA = "tf_where, XLA"
_LIMIT = "limit"
_RANDOM_WORKLOADS = 40
# From this size of the result on, the memory and not the call sets the time.
_LARGE_BYTES = 4 << 20


def _compiled(function: Callable[..., Any], *arguments: tf.Tensor) -> Callable[[], Any]:
    return functools.partial(tf.function(function, jit_compile=True), *arguments)


def _forward_calls(operands: tuple[np.ndarray, ...]) -> Calls:
    tensors = [tf.constant(each) for each in operands]
    calls: Calls = {
        OURS: lambda: tw.where_v2(*tensors),
        PORTABLE: report.portably(lambda: tw.where_v2(*tensors)),
        _STOCK: lambda: tf.where(*tensors),
        _OURS_XLA: _compiled(tw.where_v2, *tensors),
        _STOCK_XLA: _compiled(tf.where, *tensors),
        "NumPy": lambda: np.where(operands[0], operands[1], operands[2]),
    }
    if torch:
        calls["PyTorch"] = functools.partial(torch.where, *map(torch.tensor, operands))
    if jax:
        arrays, where = jax.device_put(operands), jax.jit(jax.numpy.where)
        calls["JAX"] = lambda: where(*arrays).block_until_ready()
    return calls


def _check(calls: Calls, operands: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
    expected = np.where(*operands)
    for name, call in calls.items():
        np.testing.assert_array_equal(call(), expected, err_msg=name, strict=True)


def _time_forward(work: Workload) -> dict[str, float]:
    operands = work.operands()
    calls = _forward_calls(operands)
    _check(calls, operands)
    limits = {
        f"{_LIMIT} {non_temporal}": stream.loop(work.read_bytes, work.result_bytes, non_temporal)
        for non_temporal in (False, True)
    }
    times = race(calls | limits)
    times[_LIMIT] = min(times.pop(name) for name in limits)
    return times


def _time_random(work: Workload) -> dict[str, float]:
    operands = work.operands()
    calls = {k: v for k, v in _forward_calls(operands).items() if k in (OURS, _STOCK, "JAX")}
    _check(calls, operands)
    return race(calls, rounds=3)


def _tape_backward(where: Callable[..., Any], *tensors: tf.Tensor) -> Callable[[], Any]:
    condition, x, y, grad = tensors
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, y])
        result = where(condition, x, y)
    return lambda: tape.gradient(result, [x, y], grad)


def _backward_calls(work: Workload) -> Calls:
    arrays = (*work.operands(), work.values(work.shape, 3))
    tensors = [tf.constant(each) for each in arrays]
    calls: Calls = {
        OURS: _tape_backward(tw.where_v2, *tensors),
        PORTABLE: report.portably(lambda: _tape_backward(tw.where_v2, *tensors))(),
        _STOCK: _tape_backward(tf.where, *tensors),
        # XLA drops the forward pass, whose result is not used.
        _OURS_XLA: _compiled(lambda *args: _tape_backward(tw.where_v2, *args)(), *tensors),
        _STOCK_XLA: _compiled(lambda *args: _tape_backward(tf.where, *args)(), *tensors),
    }
    if torch:
        condition, x, y, grad = map(torch.tensor, arrays)
        result = torch.where(condition, x.requires_grad_(), y.requires_grad_())
        calls["PyTorch"] = lambda: torch.autograd.grad(result, [x, y], grad, retain_graph=True)
    if jax:
        placed = jax.device_put(arrays)
        pull = jax.jit(
            lambda c, x, y, g: jax.vjp(lambda x, y: jax.numpy.where(c, x, y), x, y)[1](g)
        )
        calls["JAX"] = lambda: jax.block_until_ready(pull(*placed))
    return calls


def _time_backward(work: Workload) -> dict[str, float]:
    calls = _backward_calls(work)
    condition, grad = work.operands()[0], work.values(work.shape, 3).astype(np.float64)
    expected = [
        sum_to_shape(np.where(condition, grad, 0), work.x),
        sum_to_shape(np.where(condition, 0, grad), work.y),
    ]
    for name, call in calls.items():
        for result, want in zip(call(), expected, strict=True):
            tolerance = 1e-4 * math.sqrt(grad.size / want.size)
            np.testing.assert_allclose(result, want, 1e-4, tolerance, err_msg=name)
    return race(calls)


def _gradient_extra_memory(work: Workload, where: Callable[..., Any]) -> float:
    """The peak beyond the results, as a share of the forward result."""
    arrays = (*work.operands(), work.values(work.shape, 3))
    backward = _tape_backward(where, *map(tf.constant, arrays))
    return memory.extra_bytes(backward) / work.result_bytes


def memory_shares() -> dict[str, float]:
    """The worst extra memory of a gradient. Runs in `memory.in_tracking_process`."""
    workloads = [work for work in WORKLOADS if work.has_gradient]
    return {
        name: max(_gradient_extra_memory(work, where) for work in workloads)
        for name, where in ((OURS, tw.where_v2), (_STOCK, tf.where))
    }


def _targets(forward: Times, random: Times, backward: Times) -> list[list[str]]:
    not_peers = (OURS, PORTABLE, _OURS_XLA, _LIMIT)
    on_best = [
        min(time for name, time in row.items() if name not in not_peers) / row[OURS]
        for row in forward.values()
    ]
    large = [forward[work.name] for work in WORKLOADS if work.result_bytes >= _LARGE_BYTES]
    to_limit = [row[OURS] / row[_LIMIT] for row in large]
    shares = memory.in_tracking_process(memory_shares)
    passes = {"forward pass": forward, "gradient": backward}
    return [
        tables.mean_at_least("forward, against `tf.where`", 3, report.gains(forward, _STOCK)),
        tables.mean_at_least(
            "forward on random shapes, against `tf.where`", 3.5, report.gains(random, _STOCK)
        ),
        tables.target(
            "forward, against the fastest peer",
            "worst 1x or more",
            tables.spread(on_best),
            min(on_best) >= 1,
        ),
        tables.target(
            "large workloads, time against the streaming limit",
            "mean 1.15x or less",
            tables.spread(to_limit, worst=max),
            geometric_mean(to_limit) <= 1.15,
        ),
        tables.mean_at_least("gradient, against `tf.where`", 2, report.gains(backward, _STOCK)),
        tables.target(
            "extra memory in a gradient, worst workload",
            "under 5%",
            f"{shares[OURS]:.1%} (`tf.where`: {shares[_STOCK]:.0%})",
            shares[OURS] < 0.05,
        ),
        *(
            tables.mean_at_least(
                f"{name} under XLA, against `tf.where`",
                0.95,
                report.gains(t, _STOCK_XLA, _OURS_XLA),
            )
            for name, t in passes.items()
        ),
        *(
            tables.worst_at_most(
                f"time of the {name} inside `portable()`, against `tf.where`",
                1.2,
                report.gains(t, PORTABLE, _STOCK),
            )
            for name, t in passes.items()
        ),
    ]


def run(folder: Path) -> str:
    """Draws the chart into `folder`, and returns the tables."""
    forward, backward = {}, {}
    for number, work in enumerate(WORKLOADS, 1):
        print(f"select [{number}/{len(WORKLOADS)}] {work.name}", flush=True)
        forward[work.name] = _time_forward(work)
        if work.has_gradient:
            backward[work.name] = _time_backward(work)
    print("select: random shapes", flush=True)
    random = {w.name: _time_random(w) for w in map(random_workload, range(_RANDOM_WORKLOADS))}
    panels = {
        title: dict(zip(times, report.gains(times, _STOCK), strict=True))
        for title, times in (("forward", forward), ("gradient", backward))
    }
    report.chart(panels, folder / "select.png")
    return "\n\n".join(
        [
            "# Select: results",
            report.machine(),
            tables.targets_table(_targets(forward, random, backward)),
            "## Forward, in ms",
            report.times_table(forward, _STOCK),
            "## Gradient for x and y, in ms",
            report.times_table(backward, _STOCK),
            "## Forward on random shapes of the condition, x and y, in ms",
            report.times_table(random, _STOCK),
        ]
    )
