"""This module plots how a study's models train: their curves, and their attention mass against degree."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from egt_dgl.metrics import METRICS
from egt_dgl.reports.figures import COLOURS, drawing
from egt_dgl.reports.results import Group, label
from egt_dgl.reports.tables import listed

_DASHES = ("-", "--", ":", "-.")
_MOST_COLUMNS = 3


def plot_curves(groups: Sequence[Group], path: Path) -> None:
    """Plot the training loss and validation score on each data set, averaged up to the shortest run's end."""
    styles, datasets = _styles(groups), list(dict.fromkeys(group.dataset for group in groups))
    with drawing((7, 0.7 + 2.1 * len(datasets)), path, dpi=110) as figure:
        for (left, right), dataset in zip(figure.subplots(len(datasets), 2, squeeze=False), datasets, strict=True):
            here, later = [group for group in groups if group.dataset == dataset], []
            for group in here:
                _mean_curve(left, group, "loss", styles)
                scores = _mean_curve(right, group, "validation", styles)
                later += list(scores[len(scores) // 4 :])
            # The first epochs would leave no room to see the differences.
            if (room := (max(later) - min(later)) / 3) > 0:
                right.set_ylim(min(later) - room, max(later) + room)
            left.set(title=dataset, xlabel="epoch", ylabel="training loss", yscale="log")
            _plain_ticks(left.yaxis)
            right.set(title=dataset, xlabel="epoch", ylabel=f"validation {METRICS[here[0].metric].unit}")
        _finish(figure, "Means over runs, ± one standard deviation")


def _mean_curve(axes: Axes, group: Group, key: str, styles: dict[str, dict]) -> np.ndarray:
    runs = pd.DataFrame([record["curves"][key] for record in group.records]).dropna(axis=1)
    epochs, mean, spread = runs.columns + 1, runs.mean().to_numpy(), runs.std().fillna(0).to_numpy()
    style = styles[label(group.model, group.point)]
    axes.fill_between(epochs, (mean - spread).clip(runs.min()), mean + spread, color=style["color"], alpha=0.12, lw=0)
    axes.plot(epochs, mean, **style)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return mean


def plot_attention_mass(groups: Sequence[Group], path: Path) -> None:
    """Plot the attention mass against degree, if any run has recorded it."""
    styles, rows = _styles(groups), []
    for group in groups:
        for record in group.records:
            rows += [(group.dataset, label(group.model, group.point), *x) for x in record.get("attention_mass", ())]
    table = pd.DataFrame(rows, columns=["dataset", "model", "degree", "mass"])
    if not (count := table["dataset"].nunique()):
        return
    columns = min(count, _MOST_COLUMNS)
    with drawing((max(4.6, 3 * columns), 0.8 + 2.6 * math.ceil(count / columns)), path, dpi=110) as figure:
        for index, (dataset, here) in enumerate(table.groupby("dataset", sort=False)):
            axes = figure.add_subplot(math.ceil(count / columns), columns, index + 1)
            for model, points in here.groupby("model", sort=False):
                means = points.groupby(np.frexp(points["degree"].to_numpy())[1])[["degree", "mass"]].mean()
                axes.plot(means["degree"], means["mass"], marker="o", markersize=3, **styles[str(model)])
            axes.set(title=dataset, xlabel="in-degree", ylabel="Σ |weight| into a node", xscale="log")
            _plain_ticks(axes.xaxis)
            if (here["mass"] > 0).all():
                axes.set_yscale("log")
                _plain_ticks(axes.yaxis)
        absent = [name for name in styles if name not in set(table["model"])]
        notes = "At the chosen epoch; means over heads, layers and runs"
        _finish(figure, notes + (f". None recorded for {listed(absent)}" if absent else ""))


def _plain_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers, as its own labels are formulas that our style does not typeset."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 50 * low else (1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def _styles(groups: Sequence[Group]) -> dict[str, dict]:
    names = dict.fromkeys(label(group.model, group.point) for group in groups)
    return {
        name: {
            "label": name,
            "color": COLOURS[index % len(COLOURS)],
            "linestyle": _DASHES[index // len(COLOURS) % len(_DASHES)],
            "linewidth": 1.3,
        }
        for index, name in enumerate(names)
    }


def _finish(figure: Figure, note: str) -> None:
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.get_lines()}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4 if figure.get_figwidth() > 6 else 3)
    figure.suptitle(note, fontsize=8, color="#555555", wrap=True)
