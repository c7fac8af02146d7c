"""Plots: a sweep's curves with error bands, and our figures against the paper's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from egt_dgl.files import replacing
from egt_dgl.reports.results import Group, StudyResults
from egt_dgl.reports.tables import unit

STYLE: Any = {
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
_MARKERS = "osD^vPX*"
_AXES = {"noise": "added edges ÷ original edges", "width": "hidden width"}


def save(figure: Figure, *paths: Path, dpi: int = 170) -> None:
    for path in paths:
        with replacing(path) as scratch:
            # Without dates and versions, the same results give the same bytes.
            figure.savefig(
                scratch,
                dpi=dpi,
                bbox_inches="tight",  # a legend of long names may be wider than the panels
                metadata={"CreationDate": None} if path.suffix == ".pdf" else {"Software": None},
            )


def plot_sweep(results: StudyResults) -> None:
    """Writes figure.png and figure.pdf, from runs at the study's settings if there are any."""
    swept = [group for group in results.groups if group.point]
    if not swept:
        return
    variant = min(group.variant for group in swept)
    groups = [group for group in swept if group.variant == variant]
    datasets, models = (list(dict.fromkeys(getattr(g, key) for g in groups)) for key in ("dataset", "model"))
    models.sort(key=lambda model: model != "EGT")
    keys = results.layout["sweep"]
    panels = [(dataset, key) for dataset in datasets for key in keys]
    columns = len(keys) if len(keys) > 1 else len(datasets)
    rows = len(panels) // columns
    with mpl.rc_context(STYLE):
        figure = Figure((max(3.1 * columns, 4.6), 2.6 * rows + 0.6), layout="constrained")
        grid = figure.subplots(rows, columns, squeeze=False, sharey="row" if len(keys) > 1 else False)
        for axes, (dataset, key) in zip(grid.flat, panels, strict=True):
            here = [g for g in groups if g.dataset == dataset and g.point and g.point[0] == key]
            values = {repr(c["point"][1]): c["point"][1] for c in results.cells if c["point"][0] == key}
            place = _place(axes, list(values.values()))
            for index, model in enumerate(models):
                _curve(axes, [group for group in here if group.model == model], place, index)
            axes.set(title=dataset, xlabel=_AXES.get(key, key), ylabel=f"test {unit(here[0].metric)}" if here else "")
        lines = {
            label: line for axes in grid.flat for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        if len(models) > 1:
            figure.legend(lines.values(), lines, loc="outside lower center", ncols=6 if columns > 2 else 3)
        notes = [f"Not at the study's settings: {variant}"] * bool(variant)
        notes += ["Hollow points are incomplete"] * any(not group.complete for group in groups)
        figure.suptitle(
            ". ".join(["Bands: ± one standard deviation over runs", *notes]), fontsize=8, color="#555555", wrap=True
        )
        save(figure, results.folder / "figure.png", results.folder / "figure.pdf")


def _place(axes: Axes, values: list) -> dict[str, float]:
    """Where each swept value lies on the x axis."""
    numeric = all(type(value) in (int, float) for value in values)
    xs = values if numeric else list(range(len(values)))
    if numeric and min(xs) > 0 and max(xs) / min(xs) >= 16:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(xs, [f"{value:g}" if numeric else str(value) for value in values])
    return {repr(value): x for value, x in zip(values, xs, strict=True)}


def _curve(axes: Axes, groups: list[Group], place: dict[str, float], index: int) -> None:
    if not groups:
        return
    points = [
        (place[repr(g.point[1])], g.scores["score"].mean(), g.scores["score"].std(), g.complete)
        for g in groups
        if g.point
    ]
    x, mean, spread, complete = np.nan_to_num(sorted(points)).T
    style: dict[str, Any] = {
        "color": COLOURS[index % len(COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 4,
    }
    axes.fill_between(x, mean - spread, mean + spread, color=style["color"], alpha=0.13, linewidth=0)
    axes.plot(x, mean, label=groups[0].model, linewidth=1.2 if index else 2, zorder=3 if index else 4, **style)
    axes.plot(x[complete == 0], mean[complete == 0], linestyle="", markerfacecolor="white", zorder=5, **style)


def plot_against_paper(studies: Sequence[StudyResults], path: Path) -> None:
    """A panel for each table: by how much each complete cell lies above or below the paper's."""
    with mpl.rc_context(STYLE):
        found = [
            [g for g in r.groups if g.complete and not g.variant and (g.dataset, g.model) in r.paper] for r in studies
        ]
        names = [list(dict.fromkeys(group.dataset for group in groups)) for groups in found]
        figure = Figure((8, 3.1), layout="constrained")
        widths = [len(datasets) + 0.6 for datasets in names]
        grid = figure.subplots(1, len(studies), squeeze=False, sharey=True, width_ratios=widths)[0]
        for axes, results, groups, datasets in zip(grid, studies, found, names, strict=True):
            for ours, label in ((False, "other models"), (True, "EGT")):
                some = [group for group in groups if (group.model == "EGT") == ours]
                x = [datasets.index(group.dataset) + (0.15 if ours else -0.1) for group in some]
                y = [group.scores["score"].mean() - results.paper[group.dataset, group.model] for group in some]
                axes.scatter(
                    x,
                    y,
                    26 if ours else 14,
                    COLOURS[0 if ours else 1],
                    alpha=1 if ours else 0.5,
                    label=label,
                    linewidths=0,
                )
            axes.axhline(0, color="black", linewidth=0.8)
            axes.set_xticks(range(len(datasets)), datasets, rotation=30, ha="right")
            axes.set(title=f"Table {results.layout['paper_table']}", xlim=(-0.6, len(datasets) - 0.4))
        grid[0].set_ylabel("our accuracy − the paper's, points")
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        save(figure, path)
