"""The chart of speed over NumPy."""

from pathlib import Path

import matplotlib
from bench import DISTEXEC, PEERS
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

_STYLES = {
    PEERS["dask"].label: {"marker": "v", "color": "#999999"},
    PEERS["jax"].label: {"marker": "s", "color": "#e69f00"},
    PEERS["torch"].label: {"marker": "D", "color": "#cc79a7", "markersize": 5},
    PEERS["by_hand"].label: {"marker": "|", "color": "black", "markersize": 14, "markeredgewidth": 1.5, "zorder": 3},
    DISTEXEC.label: {"marker": "o", "color": "#0072b2", "markersize": 9},
}


def draw(gains: dict[str, dict[str, float]], path: Path) -> None:
    """`gains` is by peer, then by model, with the mean last."""
    # Text as text keeps the file small, and a fixed salt keeps its diffs so.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure(figsize=(7.5, 3.6), layout="constrained")
        axes = figure.subplots()
        for label, column in gains.items():
            axes.plot(list(column.values()), list(column), linestyle="none", label=label, **_STYLES[label])
        axes.axvline(1, color="#555555", linewidth=0.8, zorder=1)
        axes.set(xscale="log", xlabel="Speed over NumPy", ylim=(len(column) - 0.5, -0.5), axisbelow=True)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
        axes.minorticks_off()
        axes.tick_params(length=0)
        axes.grid(color="#e8e8e8")
        axes.spines[:].set_visible(False)
        axes.get_yticklabels()[-1].set_fontweight("bold")
        figure.legend(loc="outside upper center", ncols=len(gains), frameon=False, handletextpad=0.1, columnspacing=1)
        figure.savefig(path, metadata={"Date": None})
