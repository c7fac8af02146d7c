"""Rebuilds everything in a study's folder from its records."""

from pathlib import Path

from filelock import FileLock

from egt_dgl.files import write_csv, write_text
from egt_dgl.reports import sheets, tables
from egt_dgl.reports.figures import plot_sweep
from egt_dgl.reports.latex import latex
from egt_dgl.reports.results import StudyResults


def study_folders(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob("*/study.json"))


def write_report(folder: Path) -> StudyResults:
    # Records are read under the lock, so that the last writer has seen them all.
    with FileLock(folder / ".report.lock"):
        results = StudyResults(folder)
        write_csv(folder / "runs.csv", sheets.runs(results))
        write_csv(folder / "summary.csv", sheets.summary(results))
        write_text(folder / "table.md", f"# {tables.escape(results.title)}\n\n{tables.markdown(results)}\n")
        write_text(folder / "table.tex", latex(results))
        plot_sweep(results)
    return results
