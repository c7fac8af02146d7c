"""This module rebuilds the tables and plots in a study's folder from its records."""

from pathlib import Path

import pandas as pd
from filelock import FileLock

from egt_dgl.metrics import METRICS
from egt_dgl.reports import comparison, tables
from egt_dgl.reports.latex import latex
from egt_dgl.reports.results import Group, StudyResults, point_text
from egt_dgl.reports.tables import escape, remaining_work
from egt_dgl.utils.files import write_csv, write_text

_SUMMARY = "dataset model accuracy std runs paper gin fold_best train epoch reference settings expected metric score"
_RUNS = "dataset model seed fold accuracy validation gin fold_best train epoch settings metric score"
_FACTS = ("seconds", "cpu_seconds", "backend", "device", "commit", "id")
_PLOTS = {
    "forest-[1-9]*.png": "Each difference, with its interval",
    "curves.png": "The training curves",
    "attention-mass.png": "The attention mass against degree",
}


def write_report(folder: Path) -> StudyResults:
    """Write a study's tables and figures beside its records, and return its results."""
    # Records are read under the lock, so that the last writer has seen them all.
    with FileLock(folder / ".report.lock"):
        results = StudyResults(folder)
        sweep = results.layout.sweep and [*results.layout.sweep, "point"]
        runs = [row for group in results.groups for row in _runs(group, sweep)]
        table = pd.DataFrame(runs, columns=[*_RUNS.split(), *sweep, *_FACTS])
        write_csv(folder / "runs.csv", table.astype({"epoch": "Int64"}))
        cells = [_summary(group, sweep) for group in results.groups]
        write_csv(folder / "summary.csv", pd.DataFrame(cells, columns=_SUMMARY.split() + sweep))
        _write_comparisons(results)
        parts = [f"# {escape(results.title)}", *markdown(results), *remaining_work(results, escape)]
        write_text(folder / "table.md", "\n\n".join(parts) + "\n")
        write_text(folder / "table.tex", latex(results))
        if any(group.point for group in results.groups):
            from egt_dgl.reports.figures import plot_sweep  # only now, as Matplotlib is slow to import

            plot_sweep(results)
    return results


def terminal(results: StudyResults) -> str:
    """Return a study's tables, comparisons and remaining work as text for the terminal."""
    return "\n\n".join([tables.terminal(results), *comparison.terminal(results), *remaining_work(results)])


def markdown(results: StudyResults, folder: str = "") -> list[str]:
    """Return the table, the comparisons and their plots, for a page from which `folder` leads to the study."""
    plots = [f"![{about}](<{folder}{path.name}>)" for path, about in _plots(results).items()]
    return [tables.markdown(results), *comparison.markdown(results), *plots]


def _plots(results: StudyResults) -> dict[Path, str]:
    return {path: about for pattern, about in _PLOTS.items() for path in sorted(results.folder.glob(pattern))}


def _write_comparisons(results: StudyResults) -> None:
    folder, pools = results.folder, comparison.pools(results)
    if (folder / "forest-1.png").exists():  # from an earlier report, which may have had more to show
        for stale in (*_plots(results), folder / "effects.csv"):
            stale.unlink(missing_ok=True)
    if not pools:
        return
    from egt_dgl.reports.diagnostic_plots import plot_attention_mass, plot_curves  # as Matplotlib is slow to import
    from egt_dgl.reports.figures import plot_forest

    write_csv(folder / "effects.csv", comparison.effects(pools), "%.4g")
    for number, pool in enumerate(pools, 1):
        plot_forest(pool.comparisons, comparison.title, pool.axis, folder / f"forest-{number}.png")
    if trained := [group for group in results.groups if not group.variant and "loss" in group.records[0]["curves"]]:
        plot_curves(trained, folder / "curves.png")
        plot_attention_mass(trained, folder / "attention-mass.png")


def _row(group: Group, sweep: list[str], scores: dict) -> dict[str, object]:
    names = {"dataset": group.dataset, "model": group.model, "metric": group.metric, "point": point_text(group.point)}
    accuracy = scores["score"] if group.metric == "accuracy" else None
    swept = {key: group.settings.get(key) for key in sweep}
    return {**scores, **swept, **names, "settings": group.variant, "accuracy": accuracy}


def _runs(group: Group, sweep: list[str]) -> list[dict[str, object]]:
    rows = zip(group.records, group.scores.reset_index().to_dict("records"), strict=True)
    return [{**record, **_row(group, sweep, scores)} for record, scores in rows]


def _summary(group: Group, sweep: list[str]) -> dict[str, object]:
    """Return a cell's row of summary.csv. Percentages and counts get two decimals, and other numbers four digits."""
    has_own_unit = group.metric == "change" or (
        group.metric in METRICS and not METRICS[group.metric].unit.endswith("%")
    )
    means = {**group.scores.mean(), "std": group.scores["score"].std()}
    row = _row(group, sweep, {key: float(f"{x:.4g}") if has_own_unit else round(x, 2) for key, x in means.items()})
    counts = {"runs": len(group.records), "expected": group.expected}
    return {**row, **counts, "paper": group.paper, "reference": group.reference}
