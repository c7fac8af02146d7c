"""One page on all the studies in a folder: verdicts, tables, figures, and how the runs were made."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from egt_dgl.files import write_text
from egt_dgl.reports import tables
from egt_dgl.reports.claims import GRAPH_SETS, NODE_SETS, Claims, Verdict, linear_growth
from egt_dgl.reports.figures import plot_against_paper
from egt_dgl.reports.published import BEST_ON_NODES, ON_GRAPHS
from egt_dgl.reports.results import Results
from egt_dgl.reports.tables import escape, pipe_table

MARK = "<!-- Written by `egt report` from the run records. -->"
_ORDER = "table2 table2-controls ablation table4 table4-controls table5 noise hyperparameters expressivity tuned"
_METHOD = """\
Each comparison is a paired difference in points, on shared splits. Its 95% interval is widened for overlapping
splits (Nadeau & Bengio 2003) and for the number of comparisons in the claim (Bonferroni). A claim is supported if
every interval agrees with it, and contradicted if one excludes it; a claim about most cases needs a majority.
Three seeds or five folds give wide intervals, so they often cannot decide: undecided does not mean false.
Flickr takes no part."""


def write_page(folder: Path, studies: Mapping[str, Results]) -> Path | None:
    """Writes README.md, unless the folder has one of its own."""
    path = folder / "README.md"
    if path.exists() and not path.read_bytes().startswith(MARK.encode()):
        return None
    order = _ORDER.split()
    studies = {name: studies[name] for name in sorted(studies, key=lambda name: [*order, name].index(name))}
    claims = Claims({name: results for name, results in studies.items() if results.layout["built_in"]})
    parts = [MARK, "# Results", _progress(studies)]
    compared = [r for r in studies.values() if r.paper and any(g.complete and not g.variant for g in r.groups)]
    if compared:
        plot_against_paper(compared, folder / "against-paper.png")
        parts.append("![Our accuracy less the paper's, for each complete cell](against-paper.png)")
    scale = folder / "benchmarks" / "scale.csv"
    theorems = [*claims.theorems(), linear_growth(pd.read_csv(scale) if scale.exists() else None)]
    parts += [
        "## The paper's claims",
        _verdicts(claims.empirical()),
        _METHOD,
        "## Its theorems",
        _verdicts(theorems),
    ]
    if on_nodes := [results for results in compared if results.layout["paper_table"] in (4, 5)]:
        parts += ["## Node accuracies against the paper's", *_shortfalls(on_nodes)]
    if (folder / "findings.md").exists():
        parts.append("[The findings](findings.md) say what lies behind the low figures.")
    for name, results in studies.items():
        parts.append(f"## {escape(results.title)}")
        if (results.folder / "figure.png").exists():
            parts.append(
                f"![{escape(results.title)}](<{name}/figure.png>)\n\nThe figures are in [its table](<{name}/table.md>)."
            )
        else:
            parts.append(tables.markdown(results))
        if results.layout["paper_table"] == 2:
            parts += _scoring_rules(results)
        if name == "tuned":
            best = [
                f"{key} {BEST_ON_NODES[key]}" for key in NODE_SETS if any(c["dataset"] == key for c in results.cells)
            ]
            parts.append(f"The best published figures on splits of these proportions: {', '.join(best)}.")
    parts += ["## How the runs were made", _provenance(studies.values())]
    write_text(path, "\n\n".join(parts) + "\n")
    return path


def _progress(studies: Mapping[str, Results]) -> str:
    rows = []
    for name, results in studies.items():
        groups = [results.find(cell["dataset"], cell["model"], cell["point"]) for cell in results.cells]
        left = [cell["dataset"] for cell, g in zip(results.cells, groups, strict=True) if not (g and g.complete)]
        minutes = sum(record["cpu_seconds"] for record in results.records) / 60
        done = f"{len(groups) - len(left)} of {len(groups)}"
        rows.append([escape(name), done, escape(", ".join(dict.fromkeys(left))), f"{minutes:.0f}"])
    return pipe_table(rows, ["study", "complete cells", "cells missing on", "core-minutes"])


def _verdicts(verdicts: list[Verdict]) -> str:
    return pipe_table([[v.claim, f"**{v.verdict}**", v.evidence] for v in verdicts], ["claim", "verdict", "evidence"])


def _shortfalls(studies: Iterable[Results]) -> list[str]:
    """How the complete cells compare with the paper's, and each that lies over two points below."""
    gaps, rows = [], []
    for results in studies:
        for group in results.groups:
            paper = results.paper.get((group.dataset, group.model))
            if paper is None or group.variant or not group.complete:
                continue
            mean = group.scores.mean()
            gaps.append(mean["score"] - paper)
            if gaps[-1] < -2:
                cell = f"{group.model} on {group.dataset}, Table {results.layout['paper_table']}"
                rows.append(
                    [cell, tables.figure(group), f"{paper:.2f}", f"{mean['train']:.1f}", f"{mean['epoch']:.0f}"]
                )
    above = sum(gap > 2 for gap in gaps)
    counts = (
        f"Of {len(gaps)} complete cells, {len(gaps) - above - len(rows)} lie within 2 points of the paper's, "
        f"{above} further above and {len(rows)} further below."
    )
    headers = ["over 2 points below", "ours", "paper", "training accuracy", "chosen epoch"]
    return [counts, pipe_table(rows, headers)] if rows else [counts]


def _scoring_rules(results: Results) -> list[str]:
    rows = []
    for model in dict.fromkeys(cell["model"] for cell in results.cells):
        texts = []
        for name in GRAPH_SETS:
            group = results.find(name, model)
            if group and group.complete:
                mean = group.scores.mean()
                texts.append(" / ".join(f"{x:.1f}" for x in mean[["score", "gin", "fold_best", "train"]]))
            else:
                texts.append("not run")
        rows.append([escape(model), *texts])
    others = {f"The paper's {model}": [results.paper[name, model] for name in GRAPH_SETS] for model in ("EGT", "GIN")}
    for source, figures in {**others, **ON_GRAPHS}.items():
        rows.append([source, *("" if x is None else f"{x:.1f}" for x in figures)])
    return [
        "### Under each scoring rule",
        pipe_table(rows, ["validation / gin / fold-best / train", *GRAPH_SETS]),
        "Only `validation`, the test accuracy at the best validation epoch, is a result. `gin` and `fold-best` choose\n"
        "the epoch on the test data, and `train` is the last epoch's accuracy on the training graphs.",
    ]


def _provenance(studies: Iterable[Results]) -> str:
    records = {record["id"]: record for results in studies for record in results.records}.values()

    def distinct(values: Iterable[str | None]) -> str:
        return escape("; ".join(sorted({value or "none" for value in values})))

    hours = sum(record["cpu_seconds"] for record in records) / 3600
    machines = (f"{name} ({runs:,} runs)" for name, runs in Counter(r["hardware"] for r in records).items())
    versions = (", ".join(f"{name} {version}" for name, version in r["versions"].items()) for r in records)
    return (
        f"- {len(records):,} runs of one thread each, in {hours:.1f} core-hours.\n"
        f"- Hardware: {distinct(machines)}. Each record names its own.\n"
        f"- Versions: {distinct(versions)}.\n"
        f"- Commits: {distinct(r['commit'] for r in records)}."
    )
