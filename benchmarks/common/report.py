"""What a suite reports: a page of times and ratios, and targets for the terminal."""

import os
import platform
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.common.rivals import OURS, PORTABLE
from benchmarks.common.stream import LIMIT
from benchmarks.common.tables import table

# Times, by workload and then by rival.
Times = Mapping[str, Mapping[str, float]]


class Results(NamedTuple):
    """What a suite's `run` returns."""

    title: str
    # Paragraphs, headings and tables.
    page: Sequence[str]
    # Rows for `tables.targets_table`.
    targets: Sequence[Sequence[str]]


def figure(value: float) -> str:
    """Three digits, with no exponent.

    >>> figure(12345), figure(0.012345)
    ('12,300', '0.0123')
    """
    return f"{float(f'{value:.3g}'):,.10g}"


def gains(times: Times, over: str, ours: str = OURS) -> list[float]:
    """The speed-up on each workload that both ran."""
    return [row[over] / row[ours] for row in times.values() if over in row and ours in row]


def _is_rival(name: str) -> bool:
    return not name.startswith((OURS, PORTABLE, LIMIT))


def gain_on_best(row: Mapping[str, float], ours: str = OURS) -> float:
    """Our speed-up over the fastest rival."""
    return min(time for name, time in row.items() if _is_rival(name)) / row[ours]


def _columns(times: Times) -> list[str]:
    return list(dict.fromkeys(name for row in times.values() for name in row))


def figures(times: Times, heading: str = "workload") -> str:
    """A table of the figures alone."""
    names = _columns(times)
    rows = (
        [workload, *(figure(row[name]) if name in row else "" for name in names)]
        for workload, row in times.items()
    )
    return table([heading, *(name.replace("/", ", ") for name in names)], rows)


def ratios(by_label: Mapping[str, Sequence[float]], heading: str) -> str:
    """A table of speed-ups, each row over several workloads."""
    summaries: dict[str, Callable[[Sequence[float]], float]] = {
        "mean": statistics.geometric_mean,
        "median": statistics.median,
        "worst": min,
    }
    rows = (
        [label.replace("/", ", "), *(f"{figure(summary(each))}x" for summary in summaries.values())]
        for label, each in by_label.items()
    )
    return table([heading, *summaries], rows)


def section(
    title: str, times: Times, note: str = "", ours: str = OURS, apart: Collection[str] = ()
) -> str:
    """The times, and our speed-up over each rival. Those `apart` do not count as the fastest."""
    rivals = [name for name in _columns(times) if _is_rival(name) or name == LIMIT]
    found = {name: gains(times, name, ours) for name in rivals}
    if len([name for name in rivals if name != LIMIT and name not in apart]) > 1:
        rows = ({k: v for k, v in row.items() if k not in apart} for row in times.values())
        label = "the fastest rival" + (" in float32" if apart else "")
        found[label] = [gain_on_best(row, ours) for row in rows]
    heading = f"speed-up of {ours} over"
    if len(times) > 1:
        summary = ratios(found, heading)
    else:
        summary = table([heading, "ratio"], ([k, f"{figure(v[0])}x"] for k, v in found.items()))
    return "\n\n".join(filter(None, [f"## {title}", note, figures(times), summary]))


def page(suite: str, results: Results, simd: str, versions: Mapping[str, str]) -> str:
    """The suite's page, which begins with where its figures come from."""
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(": ")[2] for line in cpuinfo if line.startswith("model name"))
    libraries = ", ".join(f"{name} {versions[name]}" for name in sorted(versions, key=str.lower))
    origin = (
        f"Measured by `make bench ARGS={suite}` on {len(os.sched_getaffinity(0))} cores of "
        f"{next(names, platform.machine())}, SIMD target `{simd}`, with {libraries}."
    )
    method = (
        "Each rival has a process of its own. The processes take turns, and a time is the median "
        "of three to five rounds. A speed-up is the rival's time over ours, so below 1x the rival "
        "is faster. A mean is geometric. [Benchmarks](../benchmarks.md) has the whole method."
    )
    return "\n\n".join([f"# {results.title}: results", origin, method, *results.page]) + "\n"
