"""This module finds which of our scores the paper's Table 2 resembles, under each scoring rule and with a leak."""

from pathlib import Path

import pandas as pd

from egt_dgl.reports.figures import COLOURS, drawing
from egt_dgl.reports.published import ON_GRAPHS
from egt_dgl.reports.reproduction import GRAPH_SETS, Reproduction
from egt_dgl.reports.results import Group
from egt_dgl.reports.tables import NOT_RUN, escape, pipe_table

_RULES = {
    "score": "test accuracy, by the `validation` rule",
    "gin": "test accuracy, by the `gin` rule",
    "fold_best": "test accuracy, by the `fold_best` rule",
    "train": "training accuracy",
}
_RULES_NOTE = """\
Only `validation`, the test accuracy at the best validation epoch, is a result. `gin` and `fold_best` choose the epoch
on the test data, and `train` is the last epoch's accuracy on the training graphs."""
_LEAK_NOTE = """\
**The rows with a leak are not results.** Their weights are carried from each fold to the next, so from the second fold
on a model is tested on graphs that it has trained on. We do not know the paper's protocol. These figures say only how
near each of our measurements comes to its table."""


def paired_cells(runs: Reproduction) -> pd.DataFrame:
    """Return a row for each complete cell of Table 2, with the paper's figure and our mean under each rule."""
    groups = runs.all_complete("table2")
    rows = [{"dataset": x.dataset, "paper": x.paper, **x.scores[list(_RULES)].mean()} for x in groups if x.paper]
    return pd.DataFrame(rows, columns=["dataset", "paper", *_RULES])


def distance(cells: pd.DataFrame, rule: str) -> float:
    """Return the mean absolute difference between the paper's accuracies and ours under a scoring rule."""
    return (cells["paper"] - cells[rule]).abs().mean()


def correlation(cells: pd.DataFrame, rule: str) -> str:
    """Format the correlation between the paper's accuracies and ours under a scoring rule."""
    varies = len(cells) > 2 and cells["paper"].nunique() > 1 and cells[rule].nunique() > 1
    return f"{cells['paper'].corr(cells[rule]):.2f}" if varies else "undefined"


def resemblance_section(runs: Reproduction, folder: Path) -> list[str]:
    """Plot how closely each scoring rule matches Table 2, and return the paragraphs that describe it."""
    cells = paired_cells(runs)
    if cells.empty:
        return []
    _plot(cells, folder / "table2-resemblance.png")
    rows = [[name, f"{distance(cells, rule):.1f}", correlation(cells, rule)] for rule, name in _RULES.items()]
    return [
        "## What Table 2 resembles",
        pipe_table(rows, [f"our figure, over {len(cells)} cells", "mean distance from the paper's", "correlation"]),
        "![The paper's Table 2 against our test and training accuracy](table2-resemblance.png)",
        "### Under each scoring rule, and with a leak",
        _by_rule(runs),
        _RULES_NOTE,
        _LEAK_NOTE,
    ]


def _by_rule(runs: Reproduction) -> str:
    def texts(group: Group | None) -> str:
        return " / ".join(f"{x:.1f}" for x in group.scores[list(_RULES)].mean()) if group else NOT_RUN

    table = runs.studies["table2"]
    models = dict.fromkeys(cell.model for cell in table.layout.cells)
    lines = [(escape(model), "table2", model) for model in models]
    lines += [(f"{model} with a leak", "table2-leak", f"{model}-leak") for model in ("GIN", "EGT")]
    rows = [[name, *(texts(runs.complete(study, x, model)) for x in GRAPH_SETS)] for name, study, model in lines]
    papers = {f"The paper's {model}": {x: table.paper[x, model] for x in GRAPH_SETS} for model in ("GIN", "EGT")}
    for source, figures in {**papers, **ON_GRAPHS}.items():
        rows.append([source, *(f"{figures[name]:.1f}" if name in figures else "" for name in GRAPH_SETS)])
    return pipe_table(rows, ["validation / gin / fold_best / train", *GRAPH_SETS])


def _plot(cells: pd.DataFrame, path: Path) -> None:
    with drawing((7, 3.9), path) as figure:
        grid = figure.subplots(1, 2, sharex=True, sharey=True)
        for axes, rule, name in zip(grid, ("score", "train"), ("test", "training"), strict=True):
            for dataset, colour, marker in zip(GRAPH_SETS, COLOURS, "osD^", strict=False):
                some = cells[cells["dataset"] == dataset]
                axes.scatter(some[rule], some["paper"], 18, colour, marker=marker, label=dataset, linewidths=0)
            axes.axline((75, 75), slope=1, color="black", linewidth=0.8)
            axes.set(xlabel=f"our {name} accuracy, %", aspect="equal")
            axes.set_title(f"{distance(cells, rule):.1f} points apart; correlation {correlation(cells, rule)}")
        limits = cells[["paper", "score", "train"]].min().min() - 2, 100
        grid[0].set(ylabel="the paper's accuracy, %", xlim=limits, ylim=limits)
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
