"""Times rivals against each other, in turns, on a machine whose speed drifts."""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import workers

_TURN_S = 0.04
_MIN_CALLS = 3
# A call this slow is steady enough to time once in a turn, and gains little from warm caches.
_SLOW_S = 0.2
# The fewest that give a median. A slow call gets no more.
_LEAST_ROUNDS = 3

Call = Callable[[], Any]


class Probed(NamedTuple):
    """A call to time, and the output to check in its place: a training step, and a loss."""

    call: Call
    output: Any


# Runs in the rival's process. It is named "rival", or "rival/variant" to share that process.
Builder = Callable[[], Call | Probed]
Builders = Mapping[str, Builder]
# Takes the outputs by name, as NumPy's arrays, and raises if one is wrong.
Check = Callable[[Mapping[str, Any]], None]

# In a worker, its calls in the present race.
_calls: dict[str, Call] = {}


def _to_numpy(output: Any) -> Any:
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, list | tuple):
        return [_to_numpy(each) for each in output]
    if (torch := sys.modules.get("torch")) and torch.is_tensor(output):
        output = output.float() if output.dtype == torch.bfloat16 else output
    return np.asarray(output)


def _prepare(name: str, builder: Builder) -> Any:
    built = builder()
    _calls[name] = built.call if isinstance(built, Probed) else built
    first = _calls[name]()
    return _to_numpy(built.output if isinstance(built, Probed) else first)


def seconds(call: Call) -> float:
    """The time of one call."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _turn(name: str) -> float:
    if (first := seconds(_calls[name])) > _SLOW_S:
        return first
    times: list[float] = []
    deadline = time.perf_counter() + _TURN_S
    while (len(times) < _MIN_CALLS and sum(times) < _SLOW_S) or time.perf_counter() < deadline:
        times.append(seconds(_calls[name]))
    return statistics.median(times)


def _release() -> None:
    _calls.clear()
    ctypes.CDLL(None).malloc_trim(0)


def race(
    rivals: Builders, check: Check, rounds: int = 5, limits: Builders | None = None
) -> dict[str, float]:
    """Milliseconds per call. The rivals take turns, and each gets the median of its rounds.

    `limits` take their turns too. They only move bytes, and so have no output to check.
    """
    builders = {**rivals, **(limits or {})}
    process = {name: name.partition("/")[0] for name in builders}
    outputs = {k: workers.run(process[k], _prepare, k, v) for k, v in builders.items()}
    check({name: outputs[name] for name in rivals})
    turns: dict[str, list[float]] = {name: [] for name in builders}
    for index in range(rounds):
        for name, times in turns.items():
            if index < _LEAST_ROUNDS or min(times) < _SLOW_S:
                times.append(workers.run(process[name], _turn, name))
    for each in set(process.values()):
        workers.run(each, _release)
    return {name: 1e3 * statistics.median(times) for name, times in turns.items()}
