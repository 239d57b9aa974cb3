"""Draws latency against concurrency, in colours that show on light and dark pages alike."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from servers import Figures

INK = "#7d8590"
COLOURS = ["#2f81f7", "#a371f7", "#c98a04", "#2da44e"]
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fulmar",
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": INK,
    "axes.labelcolor": INK,
    "text.color": INK,
    "xtick.color": INK,
    "ytick.color": INK,
}


def plot_latencies(curves: dict[str, dict[int, Figures]], path: Path) -> None:
    """`curves` has each engine's figures at each number of clients."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 4.5), layout="constrained")
        axes = figure.subplots()
        for (name, curve), colour in zip(curves.items(), COLOURS, strict=True):
            p50, p99 = zip(*((at.p50_ms, at.p99_ms) for at in curve.values()), strict=True)
            axes.loglog(list(curve), p50, color=colour, linewidth=2, label=name)
            axes.loglog(list(curve), p99, color=colour, linewidth=1, linestyle="--")
            axes.set_xticks(list(curve), map(str, curve))
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.minorticks_off()
        axes.grid(axis="y", color=INK, alpha=0.25)
        axes.set_xlabel("Queries at once")
        axes.set_ylabel("Latency, ms (solid: p50, dashed: p99)")
        figure.legend(loc="outside upper center", ncols=len(curves), frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None})
