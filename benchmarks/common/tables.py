"""Markdown tables."""

import statistics
from collections.abc import Callable, Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def target(measure: str, goal: str, measured: str, met: bool) -> list[str]:
    """A row for `targets_table`."""
    return [measure, goal, measured, "yes" if met else "**no**"]


def at_least(measure: str, goal: float, gain: float) -> list[str]:
    """A row for a speed-up."""
    return target(measure, f"{goal}x or more", f"{float(f'{gain:.3g}'):g}x", gain >= goal)


def at_most(measure: str, goal: float, value: float, unit: str = "x") -> list[str]:
    """A row for a cost."""
    return target(measure, f"{goal}{unit} or less", f"{value:.3g}{unit}", value <= goal)


def spread(ratios: Sequence[float], worst: Callable[[Sequence[float]], float] = min) -> str:
    """The geometric mean, with the median and the worst, since a few workloads can carry a mean."""
    figures = statistics.geometric_mean(ratios), statistics.median(ratios), worst(ratios)
    return "mean {:.3g}x, median {:.3g}x, worst {:.3g}x".format(*figures)


def mean_at_least(measure: str, goal: float, gains: Iterable[float]) -> list[str]:
    """A row for the speed-ups on several workloads, whose geometric mean has a target."""
    gains = list(gains)
    met = statistics.geometric_mean(gains) >= goal
    return target(measure, f"mean {goal}x or more", spread(gains), met)


def worst_at_least(measure: str, goal: float, gains: Iterable[float]) -> list[str]:
    """A row for speed-ups on several workloads, whose least has a target."""
    gains = list(gains)
    return target(measure, f"worst {goal}x or more", spread(gains), min(gains) >= goal)


def worst_at_most(measure: str, goal: float, ratios: Iterable[float]) -> list[str]:
    """A row for ratios of times on several workloads, whose largest has a target."""
    ratios = list(ratios)
    return target(measure, f"worst {goal}x or less", spread(ratios, max), max(ratios) <= goal)


def targets_table(rows: Iterable[Sequence[str]]) -> str:
    """Each target beside what was measured."""
    return table(["measure", "target", "measured", "met"], rows)
