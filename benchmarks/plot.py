"""The plot of op.csv and epoch.csv."""

from pathlib import Path

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from egt_dgl.reports.figures import COLOURS, STYLE, save


def plot_speedups(folder: Path) -> None:
    op, epoch = (pd.read_csv(folder / name) for name in ("op.csv", "epoch.csv"))
    op = op[(op["activation"] == "sigmoid") & (op["allocator"] == "keeps memory")]
    panels = {"The op, forward and backward": op, "An epoch with evaluation": epoch}
    names = {"dgl": "over DGL", "pyg": "over PyG", "gather-scatter": "over PyG"}
    with mpl.rc_context(STYLE):
        figure = Figure((8, 3.2), layout="constrained")
        for axes, (title, table) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            graphs = list(table["graph"].unique())
            for index, (method, rows) in enumerate(table[table["method"] != "ours"].groupby("method")):
                places = [graphs.index(name) + 0.4 * index - 0.2 for name in rows["graph"]]
                bars = axes.barh(places, rows["speedup"], 0.38, color=COLOURS[index], label=names[str(method)])
                axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=7)
            axes.axvline(1, color="black", linewidth=0.8)
            axes.set_yticks(range(len(graphs)), graphs)
            axes.set(title=title, xlabel="times as fast")
            axes.invert_yaxis()
            axes.grid(False, axis="y")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
        save(figure, folder / "speedups.png")
