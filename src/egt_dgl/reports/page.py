"""This module writes one page on all the studies in a folder, with answers, verdicts, tables and figures."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from egt_dgl.reports import leaderboard, report, tables
from egt_dgl.reports.answers import answers
from egt_dgl.reports.claims import GRAPH_MARGIN, NODE_MARGIN, own_questions, papers_claims
from egt_dgl.reports.figures import plot_against_paper
from egt_dgl.reports.published import BEST_ON_NODES, SOURCES
from egt_dgl.reports.reproduction import Reproduction
from egt_dgl.reports.resemblance import resemblance_section
from egt_dgl.reports.results import StudyResults
from egt_dgl.reports.tables import MARK, escape, pipe_table
from egt_dgl.reports.theorems import theorems
from egt_dgl.reports.verdicts import claims_table, runs_of_planned, write_comparisons
from egt_dgl.utils.files import write_text

_ORDER = [
    *("leaderboard", "published-recipes"),
    *("table4", "table4-converged", "table4-controls", "activations", "table5", "noise", "hyperparameters"),
    *("table2", "table2-controls", "table2-leak", "gin-protocol", "underfitting", "ablation"),
    *("expressivity", "counting", "tuned"),
]
_METHOD = f"""\
Each comparison is a paired difference in points, averaged over the claim's data sets, with a 95% interval that allows
for overlapping splits. A lead on average is not a lead on every set: a claim's number links to a plot of each of them.
"No practical difference" means an interval within ±{NODE_MARGIN:g} points on nodes, or ±{GRAPH_MARGIN:g} on graphs.
Undecided does not mean false. Flickr takes no part. The manual's `docs/analysis.md` has the rules."""


def write_page(folder: Path, studies: Mapping[str, StudyResults]) -> Path | None:
    """Write README.md and return its path, unless the folder has a README.md that we did not write."""
    path = folder / "README.md"
    if path.exists() and not path.read_bytes().startswith(MARK.encode()):
        return None
    studies = {name: studies[name] for name in sorted(studies, key=lambda name: [*_ORDER, name].index(name))}
    runs = Reproduction(studies)
    parts = [MARK, "# Results"]
    if runs.studies:
        parts += _verdicts(folder, runs)
    parts += ["## What was run", _progress(studies, runs)]
    parts += _against_paper(folder, studies.values())
    parts += resemblance_section(runs, folder)
    for name, results in studies.items():
        parts += [f"## {escape(results.title)}", _study(name, results)]
        if name == leaderboard.STUDY:
            parts += leaderboard.against_published(runs) + leaderboard.by_command(
                runs, folder / "benchmarks/defaults.csv"
            )
    if runs.studies or any(results.paper for results in studies.values()):
        parts += ["## Figures from elsewhere", *_sources()]
    parts += ["## How the runs were made", _provenance(studies.values())]
    write_text(path, "\n\n".join(parts) + "\n")
    return path


def _verdicts(folder: Path, runs: Reproduction) -> list[str]:
    proved = theorems(runs, folder / "benchmarks" / "growth.csv")
    papers, own = list(papers_claims(runs)), list(own_questions(runs))
    write_comparisons(folder, [*papers, *own])
    parts = ["\n".join(f"- {sentence}" for sentence in answers(runs, proved, papers, own) if sentence)]
    if (folder / "findings.md").exists():
        parts.append("[The findings](findings.md) say what lies behind some of the figures.")
    rows = [[theorem.statement, f"**{theorem.verdict}**", theorem.evidence] for theorem in proved]
    parts += ["## The paper's claims", claims_table(papers), _METHOD, "## Our own questions", claims_table(own)]
    parts += ["## The paper's theorems", pipe_table(rows, ["theorem", "verdict", "evidence"])]
    return [part for part in parts if part]


def _progress(studies: Mapping[str, StudyResults], runs: Reproduction) -> str:
    rows = []
    for name, results in studies.items():
        done, left = results.complete, ", ".join(dict.fromkeys(cell.dataset for cell in results.unfinished))
        planned = [runs.planned(name, group) if name in runs.studies else group.expected for group in done]
        counts = runs_of_planned([len(group.records) for group in done], planned) if done else ""
        minutes = sum(record["cpu_seconds"] for record in results.records) / 60
        cells = f"{len(done)} of {len(results.layout.cells)}"
        rows.append([escape(name), cells, counts, escape(left), f"{minutes:.0f}"])
    return pipe_table(rows, ["study", "complete cells", "runs in each", "cells missing on", "core-minutes"])


def _against_paper(folder: Path, studies: Iterable[StudyResults]) -> list[str]:
    compared = sorted((x for x in studies if x.paper and x.complete), key=lambda x: x.layout.paper_table or 0)
    if not compared:
        return []
    plot_against_paper(compared, folder / "against-paper.png")
    image = "![Our accuracy less the paper's, for each complete cell](against-paper.png)"
    on_nodes = [results for results in compared if results.layout.paper_table in (4, 5)]
    return ["## Our accuracies against the paper's", image, *(_shortfalls(on_nodes) if on_nodes else [])]


def _shortfalls(studies: Iterable[StudyResults]) -> list[str]:
    """Say how the complete cells compare with the paper's, and list those that lie over two points below."""
    gaps, rows = [], []
    for table, group, paper in ((x.layout.paper_table, g, g.paper) for x in studies for g in x.complete if g.paper):
        gaps.append(group.mean - paper)
        if gaps[-1] < -2:
            cell, mean = f"{group.model} on {group.dataset}, Table {table}", group.scores.mean()
            rows.append(
                [cell, tables.score_text(group), f"{paper:.2f}", f"{mean['train']:.1f}", f"{mean['epoch']:.0f}"]
            )
    above = sum(gap > 2 for gap in gaps)
    counts = (
        f"Of {len(gaps)} complete cells on nodes, {len(gaps) - above - len(rows)} lie within 2 points of the paper's, "
        f"{above} further above and {len(rows)} further below."
    )
    headers = ["over 2 points below", "ours", "paper", "training accuracy", "chosen epoch"]
    return [counts, pipe_table(rows, headers)] if rows else [counts]


def _study(name: str, results: StudyResults) -> str:
    if results.records and (results.folder / "figure.png").exists():
        return f"![{escape(results.title)}](<{name}/figure.png>)\n\nThe figures are in [its table](<{name}/table.md>)."
    return "\n\n".join(report.markdown(results, f"{name}/"))


def _sources() -> list[str]:
    best = [[name, f"{figure:g}", source] for name, (figure, source) in BEST_ON_NODES.items()]
    return [
        pipe_table(best, ["set", "best published accuracy, %", "source"]),
        "These come from tuned models, on their authors' 60/20/20 splits. Only our leaderboard has the same splits;\n"
        "another split alone can be worth a point.",
        "\n".join(f"- {name}: {source}." for name, source in SOURCES.items()),
    ]


def _provenance(studies: Iterable[StudyResults]) -> str:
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
