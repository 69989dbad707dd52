"""The chart of the select's speed-ups."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure


def draw(panels: Mapping[str, Mapping[str, float]], path: Path) -> None:
    """Bars of the speed-up over `tf.where`, a panel for each of `panels`."""
    workloads = list(next(iter(panels.values())))
    figure = Figure(figsize=(9, 4), layout="constrained")
    for axes, (title, gains) in zip(
        figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True
    ):
        rows = [workloads.index(name) for name in gains]
        axes.bar_label(
            axes.barh(rows, list(gains.values()), color="#2b6cb0"), fmt="%.1fx", padding=3
        )
        axes.axvline(1, color="#c05621", linewidth=1)
        axes.set_yticks(range(len(workloads)), workloads)
        axes.set_ylim(len(workloads) - 0.4, -0.6)
        axes.set(title=title, xlabel="speed-up over tf.where (the line is 1x)")
        axes.margins(x=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
