"""This module plots a sweep's curves, our scores against the paper's, and a claim's forest plot."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from egt_dgl.reports.effects import Comparison, Estimate
from egt_dgl.reports.results import Group, StudyResults
from egt_dgl.reports.tables import unit
from egt_dgl.utils.files import replacing

STYLE: dict = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,
}
# Okabe and Ito's colours, which readers with any colour vision can tell apart. The first is EGT's.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
_MOST_COLUMNS = 5
_MARKERS = "osD^vPX*"
_AXES = {"noise": "added edges ÷ original edges", "width": "hidden width"}


def save(figure: Figure, *paths: Path, dpi: int = 170) -> None:
    """Write a figure to each path, in the format that its suffix names."""
    for path in paths:
        # Without dates and versions, the same results give the same bytes.
        metadata = {"CreationDate": None} if path.suffix == ".pdf" else {"Software": None}
        with replacing(path) as scratch:  # cut to size, as a legend of long names may be wider than the panels
            figure.savefig(scratch, dpi=dpi, bbox_inches="tight", metadata=metadata)


@contextmanager
def drawing(size: tuple[float, float], *paths: Path, dpi: int = 170) -> Iterator[Figure]:
    """Yield a figure in our style, and save it when the block ends."""
    with mpl.rc_context(STYLE):
        yield (figure := Figure(size, layout="constrained"))
        save(figure, *paths, dpi=dpi)


def plot_sweep(results: StudyResults) -> None:
    """Write figure.png and figure.pdf, from the runs at the study's own settings if there are any."""
    swept = [(group, group.point) for group in results.groups if group.point]
    variant, keys = swept[0][0].variant, results.layout.sweep
    swept = [(group, point) for group, point in swept if group.variant == variant]
    datasets = list(dict.fromkeys(group.dataset for group, _ in swept))
    models = sorted(dict.fromkeys(group.model for group, _ in swept), key=lambda model: model != "EGT")
    rows, columns = (len(datasets), len(keys)) if len(keys) > 1 else (1, len(datasets))
    size = max(3.1 * columns, 4.6), 2.6 * rows + 0.6
    with drawing(size, results.folder / "figure.png", results.folder / "figure.pdf") as figure:
        grid = figure.subplots(rows, columns, squeeze=False, sharey="row" if len(keys) > 1 else False)
        for axes, (dataset, key) in zip(grid.flat, product(datasets, keys), strict=True):
            values = {repr(x.point[1]): x.point[1] for x in results.layout.cells if x.point and x.point[0] == key}
            place = _place(axes, list(values.values()))
            here = [(place[repr(point[1])], g) for g, point in swept if g.dataset == dataset and point[0] == key]
            for index, model in enumerate(models):
                if points := [(x, group) for x, group in here if group.model == model]:
                    _curve(axes, points, index)
            score = f"test {unit(here[0][1].metric)}" if here else ""
            axes.set(title=dataset, xlabel=_AXES.get(key, key), ylabel=score)
        lines = {line.get_label(): line for axes in grid.flat for line in axes.get_legend_handles_labels()[0]}
        if len(models) > 1:
            figure.legend(lines.values(), lines, loc="outside lower center", ncols=6 if columns > 2 else 3)
        notes = ["Bands: ± one standard deviation over runs"]
        notes += [f"Not at the study's settings: {variant}"] * bool(variant)
        notes += ["Hollow points are incomplete"] * any(not group.complete for group, _ in swept)
        figure.suptitle(". ".join(notes), fontsize=8, color="#555555", wrap=True)


def _place(axes: Axes, values: list) -> dict[str, float]:
    """Set up the x axis, and return the position of each swept value on it."""
    numeric = all(type(value) in (int, float) for value in values)
    xs = values if numeric else list(range(len(values)))
    if numeric and min(xs) > 0 and max(xs) / min(xs) >= 16:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(xs, [f"{value:g}" if numeric else str(value) for value in values])
    return {repr(value): x for value, x in zip(values, xs, strict=True)}


def _curve(axes: Axes, points: list[tuple[float, Group]], index: int) -> None:
    rows = sorted((x, group.mean, group.scores["score"].std(), group.complete) for x, group in points)
    x, mean, spread, complete = np.nan_to_num(rows).T
    style: dict = {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)], "markersize": 4}
    axes.fill_between(x, mean - spread, mean + spread, color=style["color"], alpha=0.13, linewidth=0)
    axes.plot(x, mean, label=points[0][1].model, linewidth=1.2 if index else 2, zorder=3 if index else 4, **style)
    axes.plot(x[complete == 0], mean[complete == 0], linestyle="", markerfacecolor="white", zorder=5, **style)


def plot_against_paper(studies: Sequence[StudyResults], path: Path) -> None:
    """Plot how far each complete cell lies above or below the paper's, in a panel for each table."""
    gaps = [[(g.dataset, g.model, g.mean - g.paper) for g in results.complete if g.paper] for results in studies]
    names = [list(dict.fromkeys(dataset for dataset, *_ in cells)) for cells in gaps]
    with drawing((8, 3.1), path) as figure:
        widths = [len(datasets) + 0.6 for datasets in names]
        grid = figure.subplots(1, len(studies), squeeze=False, sharey=True, width_ratios=widths)[0]
        for axes, results, cells, datasets in zip(grid, studies, gaps, names, strict=True):
            for ours, label, shift, area, alpha in ((False, "other models", -0.1, 14, 0.5), (True, "EGT", 0.15, 26, 1)):
                points = [(datasets.index(name) + shift, gap) for name, model, gap in cells if (model == "EGT") == ours]
                x, y = np.reshape(points, (-1, 2)).T
                axes.scatter(x, y, area, COLOURS[0 if ours else 1], alpha=alpha, label=label, linewidths=0)
            axes.axhline(0, color="black", linewidth=0.8)
            axes.set_xticks(range(len(datasets)), datasets, rotation=30, ha="right")
            axes.set(title=f"Table {results.layout.paper_table}", xlim=(-0.6, len(datasets) - 0.4))
        grid[0].set_ylabel("our accuracy − the paper's, points")
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)


def plot_forest(comparisons: Sequence[Comparison], title: Callable[[Comparison], str], axis: str, path: Path) -> None:
    """Plot each data set's effect and their average, in a panel for each comparison."""
    count = len(comparisons)
    rows = math.ceil(count / _MOST_COLUMNS)
    columns = math.ceil(count / rows)
    lines = max(len(x.samples) for x in comparisons) + title(comparisons[0]).count("\n")
    size = max(4.2, 0.9 + (1.8 if columns > 2 else 2.6) * columns), 0.3 + rows * (0.75 + 0.17 * lines)
    same_sets = len({tuple(x.samples) for x in comparisons}) == 1
    with drawing(size, path, dpi=110) as figure:
        grid = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=same_sets)
        for axes, comparison in zip(grid.flat, comparisons, strict=False):
            _comparison(axes, comparison)
            axes.set_title(title(comparison), fontsize=9)
        for axes in grid.flat[count:]:
            axes.set_visible(False)
        figure.supxlabel(axis, fontsize=9)


def _comparison(axes: Axes, comparison: Comparison) -> None:
    names = list(comparison.samples)
    for place, sample in enumerate(comparison.samples.values()):
        _interval(axes, place, sample.estimate, COLOURS[1], "o")
    if len(names) > 1:
        _interval(axes, len(names), comparison.pooled, COLOURS[0], "D")
        names.append("graphs − nodes" if comparison.subtracted else "average")
    if comparison.bound:
        axes.axvline(comparison.bound, color="black", linewidth=0.8, linestyle="--")
    else:
        axes.axvspan(-comparison.margin, comparison.margin, color="black", alpha=0.09, linewidth=0)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(labelbottom=True)
    axes.grid(visible=False, axis="y")


def _interval(axes: Axes, place: int, effect: Estimate | None, colour: str, marker: str) -> None:
    if effect is None:
        axes.text(0.02, place, "too few runs", transform=axes.get_yaxis_transform(), va="center", fontsize=7)
        return
    axes.plot(effect.interval(), [place, place], color=colour, linewidth=1.4)
    axes.plot(effect.mean, place, color=colour, marker=marker, markersize=4)
