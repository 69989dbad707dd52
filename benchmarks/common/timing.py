"""Times rivals against each other on a machine whose speed drifts."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping

_ROUND_S = 0.04
_MIN_CALLS = 3
# A call this slow is steady enough to time once in a round.
_SLOW_S = 0.2
# One this slow gains nothing from what the call before it left in the caches.
_NEEDS_NO_WARMING_S = 1
# Thread pools spin for a while after their work, and would slow the next rival.
_SETTLE_S = 0.02


def _median_call(call: Callable[[], object], settle_s: float, is_traced: bool) -> float:
    time.sleep(settle_s)
    start = time.perf_counter()
    call()
    if (first := time.perf_counter() - start) > _NEEDS_NO_WARMING_S and is_traced:
        return first
    times: list[float] = []
    deadline = time.perf_counter() + _ROUND_S
    while (len(times) < _MIN_CALLS and sum(times) < _SLOW_S) or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(
    calls: Mapping[str, Callable[[], object]],
    rounds: int = 7,
    settle_s: float = _SETTLE_S,
    is_warm: bool = False,
) -> dict[str, float]:
    """Milliseconds per call. The rivals take turns, and each gets the median of its rounds.

    `is_warm` says that each call has been made before, and so is traced.
    """
    turns = [
        {name: _median_call(call, settle_s, is_warm or i > 0) for name, call in calls.items()}
        for i in range(rounds)
    ]
    return {name: 1e3 * statistics.median(each[name] for each in turns) for name in calls}


def geometric_mean(ratios: Iterable[float]) -> float:
    """The mean that treats a doubling and a halving alike."""
    return math.exp(statistics.fmean(map(math.log, ratios)))
