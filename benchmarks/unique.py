"""`unique` against its peers. Every one of them returns the inverse too."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import memory, report, rivals, tables, workers
from benchmarks.common.libraries import tf, torch, tw
from benchmarks.common.rivals import NUMPY, OURS, PORTABLE, STOCK
from benchmarks.common.timing import Builder, Builders, race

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


def _check(x: np.ndarray, outputs: Mapping[str, Any]) -> None:
    """Each output is the distinct values, and the inverse."""
    rows = x if x.ndim == 1 else x.view(f"V{x[0].nbytes}")
    distinct = len(np.unique_counts(rows).values)
    for name, (values, inverse) in outputs.items():
        if len(values) != distinct or not np.array_equal(values[inverse].astype(x.dtype), x):
            raise AssertionError(f"{name} is wrong")


def _race(builders: Builders, x: np.ndarray) -> dict[str, float]:
    return race(builders, functools.partial(_check, x), 3)


def _stock(x: Any) -> Any:
    return tf.raw_ops.UniqueV2(x=x, axis=[0])


def _time_unique(x: np.ndarray) -> dict[str, float]:
    axis, is_text = 0 if x.ndim > 1 else None, x.dtype.kind == "S"
    given = x.astype(object) if is_text else x
    builders: dict[str, Builder] = {
        OURS: rivals.eager(lambda x: tw.unique(x, axis)[0:3:2], given),
        STOCK: rivals.eager(_stock, given),
        NUMPY: rivals.in_numpy(lambda x: np.unique(x, return_inverse=True, axis=axis), x),
    }
    if not is_text:
        builders |= rivals.in_torch(lambda x: torch.unique(x, return_inverse=True, dim=axis), x)
    return _race(builders, x)


def _strings() -> np.ndarray:
    """Words of 4 to 12 letters, of which about two thirds are distinct."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (10**6, 12), np.uint8)
    letters[np.arange(12) >= rng.integers(4, 13, (10**6, 1))] = 0
    return rng.choice(letters.view("S12").ravel(), 10**6)


def _ids(vocabulary: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, vocabulary, 51_200)


def _time_ids(x: np.ndarray) -> dict[str, float]:
    ours = rivals.eager(lambda x: tw.unique(x, sorted=False)[0:3:2], x)
    return _race({OURS: ours, STOCK: rivals.eager(lambda x: tf.unique(x), x)}, x)


def _time_portable(x: np.ndarray) -> dict[str, float]:
    """In a graph, as an export runs it, and on the job that the stock op does: with no sort."""
    ours = rivals.traced(lambda x: tw.unique(x, 0, sorted=False)[0:3:2], x)
    return _race({PORTABLE: rivals.portably(ours), STOCK: rivals.traced(_stock, x)}, x)


def _ours(name: str, x: Any) -> Any:
    return tw.unique(x, 0, sorted=name != _UNSORTED)[0:3:2]


def _megabytes(name: str, multiple: int) -> float:
    """The resident memory that one call adds. A later call would reuse the memory of this one."""
    x = tf.constant(_input(name, multiple))
    _ours(name, x[:100])
    return memory.resident_growth(lambda: _ours(name, x)) / 1e6


def _scaling(name: str) -> list[float]:
    inputs = {f"{OURS}/{multiple}": _input(name, multiple) for multiple in (1, 10)}

    def check(outputs: Mapping[str, Any]) -> None:
        for label, output in outputs.items():
            _check(inputs[label], {label: output})

    builders = {k: rivals.eager(functools.partial(_ours, name), x) for k, x in inputs.items()}
    return list(race(builders, check, 3).values())


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    times = {name: _time_unique(_input(name)) for name in _WORKLOADS}
    strings = _time_unique(_strings())
    ids = {f"51,200 ids below {n:,}": _time_ids(_ids(n)) for n in (1000, 30_000, 10**9)}
    portable = {name: _time_portable(_input(name)) for name in _WORKLOADS}
    portable["51,200 ids below 30,000"] = _time_portable(_ids(30_000))
    on_best, slowdowns = (
        map(report.gain_on_best, times.values()),
        report.gains(portable, PORTABLE, STOCK),
    )
    targets = [
        tables.mean_at_least("the first four, against the fastest peer", 4, on_best),
        tables.at_least("sorted strings, against NumPy", 1, strings[NUMPY] / strings[OURS]),
        tables.mean_at_least("ids, against `tf.unique`", 2, report.gains(ids, STOCK)),
        tables.worst_at_most("time inside `portable()`, against UniqueV2", 1.2, slowdowns),
    ]
    grown = {}
    for name in _SCALED:
        sizes = [workers.run_once(functools.partial(_megabytes, name, k)) for k in (1, 10)]
        ms = _scaling(name)
        labels = "ms", "ms at 10x", "MB", "MB at 10x"
        grown[name] = dict(zip(labels, [*ms, *sizes], strict=True))
        targets.append(tables.at_most(f"{name}, ten times the rows: time", 15, ms[1] / ms[0]))
        targets.append(tables.at_most("its memory", 11, sizes[1] / sizes[0]))
    page = [
        report.section(
            "`unique`, in ms",
            times | {"10^6 short strings": strings},
            "TensorFlow's is `UniqueV2`, which does not sort. NumPy's strings have a fixed width.",
        ),
        report.section("`sorted=False` against `tf.unique`, in ms", ids),
        report.section("`sorted=False` in a graph, in ms", portable, ours=PORTABLE),
        "## Time and added memory, with ten times the rows",
        report.figures(grown),
    ]
    return report.Results("Unique", page, targets)
