"""A claim's forest plot: a panel for each comparison, with each data set's effect and their average."""

import math
from pathlib import Path

from matplotlib.axes import Axes

from egt_dgl.reports.effects import Claim, Comparison, Estimate
from egt_dgl.reports.figures import COLOURS, drawing

_MOST_COLUMNS = 5


def plot_forest(claim: Claim, path: Path) -> None:
    count = len(claim.comparisons)
    rows = math.ceil(count / _MOST_COLUMNS)
    columns = math.ceil(count / rows)
    lines = len(claim.comparisons[0].samples) + 1
    size = max(4.2, 0.9 + (1.8 if columns > 2 else 2.6) * columns), 0.3 + rows * (0.75 + 0.17 * lines)
    with drawing(size, path, dpi=110) as figure:
        grid = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True)
        for axes, comparison in zip(grid.flat, claim.comparisons, strict=False):
            _panel(axes, comparison)
        for axes in grid.flat[count:]:
            axes.set_visible(False)
        figure.supxlabel(f"{claim.effect}, in points", fontsize=9)


def _panel(axes: Axes, comparison: Comparison) -> None:
    names = list(comparison.samples)
    for place, sample in enumerate(comparison.samples.values()):
        _line(axes, place, sample.estimate, COLOURS[1], "o")
    if len(names) > 1:
        _line(axes, len(names), comparison.pooled, COLOURS[0], "D")
        names.append("graphs − nodes" if comparison.less else "average")
    if comparison.bound:
        axes.axvline(comparison.bound, color="black", linewidth=0.8, linestyle="--")
    else:
        axes.axvspan(-comparison.margin, comparison.margin, color="black", alpha=0.09, linewidth=0)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.set_title(f"{comparison.name}\n{comparison.verdict()}", fontsize=9)
    axes.tick_params(labelbottom=True)
    axes.grid(visible=False, axis="y")


def _line(axes: Axes, place: int, effect: Estimate | None, colour: str, marker: str) -> None:
    if effect is None:
        axes.text(0.02, place, "not run", transform=axes.get_yaxis_transform(), va="center", fontsize=7)
        return
    axes.plot(effect.interval(), [place, place], color=colour, linewidth=1.4)
    axes.plot(effect.mean, place, color=colour, marker=marker, markersize=4)
