"""`unique` against its peers. Every one of them returns the inverse too."""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_where as tw
from benchmarks.common import memory, report, tables
from benchmarks.common.peers import jax, torch
from benchmarks.common.report import OURS, PORTABLE
from benchmarks.common.timing import race

_STOCK = "UniqueV2"

_Maker = Callable[[np.random.Generator, int], np.ndarray]


def _repeating(rng: np.random.Generator, multiple: int, dtype: str) -> np.ndarray:
    parts = rng.standard_normal((2, 10**5 * multiple))
    pool = parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]
    return rng.choice(pool.astype(dtype), 10**6 * multiple)


# Each input, for a multiple of its rows.
_WORKLOADS: dict[str, _Maker] = {
    "100,000x8 of 0 to 2": lambda rng, k: rng.integers(0, 3, (100_000 * k, 8), np.int32),
    "10,000x1,000 of 0 and 1": lambda rng, k: rng.integers(0, 2, (10_000 * k, 1000), np.int32),
    "10^6 floats, 10^5 distinct": lambda rng, k: _repeating(rng, k, "float32"),
    "10^6 floats, all distinct": lambda rng, k: (
        np.float32(0.37) * rng.permutation(10**6 * k).astype(np.float32)
    ),
}
_UNSORTED = "10^6 distinct ints, `sorted=False`"
_SCALED: dict[str, _Maker] = _WORKLOADS | {
    "10^6 complex64, 10^5 distinct": lambda rng, k: _repeating(rng, k, "complex64"),
    _UNSORTED: lambda rng, k: rng.permutation(10**6 * k),
}


def _input(name: str, multiple: int = 1) -> np.ndarray:
    return _SCALED[name](np.random.default_rng(0), multiple)


def _check(calls: dict[str, Callable[[], Any]], x: np.ndarray) -> None:
    """Each call gives the distinct values, and the inverse."""
    distinct = len(np.unique(x, axis=0 if x.ndim > 1 else None))
    for name, call in calls.items():
        values, inverse = map(np.asarray, call())
        if len(values) != distinct or not np.array_equal(values[inverse].astype(x.dtype), x):
            raise AssertionError(f"{name} is wrong")


def _time_unique(x: np.ndarray) -> dict[str, float]:
    tensor, axis = tf.constant(x), 0 if x.ndim > 1 else None
    calls: dict[str, Callable[[], Any]] = {
        OURS: lambda: tw.unique(tensor, axis)[0:3:2],
        _STOCK: lambda: tf.raw_ops.UniqueV2(x=tensor, axis=[0]),
        "NumPy": lambda: np.unique(x, return_inverse=True, axis=axis),
    }
    if torch:
        calls["PyTorch"] = functools.partial(
            torch.unique, torch.tensor(x), return_inverse=True, dim=axis
        )
    _check(calls, x)
    return race(calls, rounds=3)


def _time_strings() -> dict[str, float]:
    """Words of 4 to 12 letters, of which about two thirds are distinct."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (10**6, 12), np.uint8)
    letters[np.arange(12) >= rng.integers(4, 13, (10**6, 1))] = 0
    x = rng.choice(letters.view("S12").ravel(), 10**6)
    tensor = tf.constant(x.astype(object))
    calls: dict[str, Callable[[], Any]] = {
        OURS: lambda: tw.unique(tensor)[0:3:2],
        _STOCK: lambda: tf.raw_ops.UniqueV2(x=tensor, axis=[0]),
        "NumPy": lambda: np.unique(x, return_inverse=True),
    }
    _check(calls, x)
    return race(calls, rounds=3)


def _ids(vocabulary: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, vocabulary, 51_200)


def _time_ids(x: np.ndarray) -> dict[str, float]:
    tensor = tf.constant(x)
    calls: dict[str, Callable[[], Any]] = {
        OURS: lambda: tw.unique(tensor, sorted=False)[0:3:2],
        _STOCK: lambda: tf.unique(tensor),
    }
    _check(calls, x)
    return race(calls)


def _time_portable(x: np.ndarray) -> dict[str, float]:
    """In a graph, as an export runs it, and on the job that the stock op does: with no sort."""
    tensor = tf.constant(x)
    ours = tf.function(lambda x: tw.unique(x, 0, sorted=False)[0:3:2], autograph=False)
    stock = tf.function(lambda x: tf.raw_ops.UniqueV2(x=x, axis=[0]), autograph=False)
    calls = {PORTABLE: report.portably(lambda: ours(tensor)), _STOCK: lambda: stock(tensor)}
    _check(calls, x)
    return race(calls, rounds=3)


def _call(name: str, x: tf.Tensor) -> Callable[[], object]:
    return lambda: tw.unique(x, 0, sorted=name != _UNSORTED)


def peak_bytes(name: str, multiple: int) -> int:
    """The resident memory that one call adds. Runs in a process of its own."""
    x = tf.constant(_input(name, multiple))
    tw.unique(x[:100], 0)
    return memory.resident_growth(_call(name, x))


def _scaling(name: str) -> list[str]:
    small, large = (tf.constant(_input(name, multiple)) for multiple in (1, 10))
    times = race({"1": _call(name, small), "10": _call(name, large)}, rounds=3)
    peaks = [memory.in_new_process(functools.partial(peak_bytes, name, k)) for k in (1, 10)]
    slower, larger = times["10"] / times["1"], peaks[1] / peaks[0]
    return tables.target(
        f"{name}, with ten times the rows",
        "time 15x, memory 11x",
        f"time {slower:.1f}x ({times['1']:.3g} to {times['10']:.3g} ms), memory {larger:.1f}x",
        slower <= 15 and larger <= 11,
    )


def _first_call_gain() -> list[str]:
    x = np.zeros((2, 1000), np.float32)
    tf.function(tf.abs, jit_compile=True)(x)  # Starting the compilers is not what is measured.
    jax.jit(jax.numpy.abs)(x)
    seconds = []
    for function in (
        tf.function(lambda x: tw.unique(x, 0, size=2)[0:3:2], jit_compile=True, autograph=False),
        jax.jit(lambda x: jax.numpy.unique(x, return_inverse=True, axis=0, size=2)),
    ):
        start = time.perf_counter()
        values, inverse = map(np.asarray, function(x))
        seconds.append(time.perf_counter() - start)
        np.testing.assert_array_equal(values[inverse.ravel()], x)
    measure = (
        f"one compilation, of 2x1,000 under XLA: {seconds[0]:.2f} s against JAX's "
        f"{seconds[1]:.1f} s. It says nothing of later calls"
    )
    return tables.at_least(measure, 100, seconds[1] / seconds[0])


def run(_folder: Path) -> str:
    """Returns the tables."""
    print("unique: against the peers", flush=True)
    times = {name: _time_unique(_input(name)) for name in _WORKLOADS}
    strings = _time_strings()
    ids = {f"51,200 ids below {n:,}": _time_ids(_ids(n)) for n in (1000, 30_000, 10**9)}
    portable = {name: _time_portable(_input(name)) for name in _WORKLOADS}
    portable["51,200 ids below 30,000"] = _time_portable(_ids(30_000))
    targets = [
        tables.mean_at_least(
            "the first four, against the fastest peer", 4, map(report.gain_on_best, times.values())
        ),
        tables.at_least(
            "sorted strings, against NumPy on fixed-width bytes",
            1,
            strings["NumPy"] / strings[OURS],
        ),
        tables.mean_at_least(
            "ids with `sorted=False`, against `tf.unique`", 2, report.gains(ids, _STOCK)
        ),
        tables.worst_at_most(
            "time inside `portable()`, against UniqueV2",
            1.2,
            report.gains(portable, PORTABLE, _STOCK),
        ),
    ]
    if jax:
        print("unique: one compilation", flush=True)
        targets.append(_first_call_gain())
    print("unique: ten times the rows", flush=True)
    scaling = list(map(_scaling, _SCALED))
    times |= {"10^6 short strings": strings} | ids
    return "\n\n".join(
        [
            "# Unique: results",
            report.machine(),
            tables.targets_table(targets + scaling),
            "## `unique`, in ms",
            report.times_table(times, _STOCK),
            "## `sorted=False` in a graph inside `portable()`, in ms",
            report.times_table(portable, _STOCK, PORTABLE),
        ]
    )
