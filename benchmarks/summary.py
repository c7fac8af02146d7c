"""The ratios and the plot, from the CSV files in a folder: `python -m benchmarks.summary FOLDER`."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean

from egt_dgl.reports.figures import COLOURS, STYLE, save

EAGER = ["dgl", "pyg"]
PEERS = {"the faster of DGL and PyG": EAGER, "the compiled peer": ["compiled"]}
OP_CASE = ["graph", "heads", "width", "activation"]


def speedups(rows: pd.DataFrame, case: list[str], peers: Sequence[str], threads: int) -> pd.Series:
    """For each case, the best time of these peers on at most so many threads, over ours on that many."""
    ours = rows[(rows["method"] == "ours") & (rows["threads"] == threads)].set_index(case)["ms"]
    theirs = rows[rows["method"].isin(peers) & (rows["threads"] <= threads)]
    return theirs.groupby(case, sort=False)["ms"].min() / ours


def by(ratios: pd.Series, *levels: str) -> pd.Series:
    return ratios.groupby(list(levels), sort=False).agg(gmean)


def _line(title: str, ratios: pd.Series, *levels: str) -> str:
    parts = ", ".join(f"{key} {ratio:.1f}" for key, ratio in by(ratios, *levels).items())
    return f"{title}: {gmean(ratios):.2f}×, at least {ratios.min():.2f}×\n    {parts}"


def _op_lines(rows: pd.DataFrame, threads: int) -> Iterator[str]:
    for title, peers in PEERS.items():
        ratios = speedups(rows, OP_CASE, peers, threads)
        yield _line(f"The op over {title}, by graph", ratios, "graph")
        yield _line("  by shape", ratios, "heads", "width", "activation")
    ours = rows[(rows["method"] == "ours") & (rows["threads"] == threads) & (rows["activation"] == "sigmoid")]
    per_column = ours.assign(ms=ours["ms"] / ours["heads"] / ours["width"]).pivot(
        index=["heads", "width"], columns="graph", values="ms"
    )
    yield _line(
        "Our time for a column, over that at 4 × 16", (per_column / per_column.loc[4, 16]).stack(), "heads", "width"
    )


def _epoch_lines(rows: pd.DataFrame, threads: int) -> Iterator[str]:
    for task, part in rows.groupby("task", sort=False):
        for title, peers in PEERS.items():
            yield _line(f"EGT's epoch on {task} tasks over {title}", speedups(part, ["graph"], peers, threads), "graph")


def _baseline_lines(rows: pd.DataFrame, threads: int) -> Iterator[str]:
    yield _line("A baseline's epoch over dgl.nn", speedups(rows, ["graph", "model"], ["dgl"], threads), "model")


def _pyg_lines(rows: pd.DataFrame, threads: int) -> Iterator[str]:
    ratios = speedups(rows, ["graph", "layer", "edge_dim", "dropout"], ["pyg"], threads)
    yield _line("A drop-in's step over PyG's layer", ratios, "layer", "edge_dim")


def report(folder: Path) -> None:
    """Prints geometric means for each file that the folder has."""
    readers = {"op": _op_lines, "epoch": _epoch_lines, "baselines": _baseline_lines, "pyg": _pyg_lines}
    tables = {name: pd.read_csv(folder / f"{name}.csv") for name in readers if (folder / f"{name}.csv").exists()}
    for name, rows in tables.items():
        for threads in sorted(rows["threads"].unique()):
            print(f"\n{name}.csv, threads: {threads}", *readers[name](rows, threads), sep="\n")
    if {"op", "epoch"} <= tables.keys():
        _plot(tables["op"], tables["epoch"], folder / "speedups.png")


def _plot(op: pd.DataFrame, epoch: pd.DataFrame, path: Path) -> None:
    panels = {"The op, over all shapes": (op, OP_CASE), "An epoch with evaluation": (epoch, ["graph"])}
    with mpl.rc_context(STYLE):
        figure = Figure((8, 3.2), layout="constrained")
        for axes, (title, (rows, case)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            graphs = list(rows["graph"].unique())
            for index, (label, peers) in enumerate(PEERS.items()):
                ratios = by(speedups(rows, case, peers, rows["threads"].max()), "graph")[graphs]
                places = [place + 0.4 * index - 0.2 for place in range(len(graphs))]
                bars = axes.barh(places, ratios, 0.38, color=COLOURS[index], label=f"over {label}")
                axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=7)
            axes.axvline(1, color="black", linewidth=0.8)
            axes.set_yticks(range(len(graphs)), graphs)
            axes.set(title=title, xlabel="times as fast")
            axes.invert_yaxis()
            axes.grid(False, axis="y")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
        save(figure, path)


if __name__ == "__main__":
    report(Path(sys.argv[1]))
