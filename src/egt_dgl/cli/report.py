"""The command `egt report` rebuilds tables and plots from run records."""

import sys
from argparse import Namespace
from pathlib import Path

from egt_dgl.errors import InputError, match_name
from egt_dgl.records.runs import pack_records, study_folders
from egt_dgl.reports.page import write_page
from egt_dgl.reports.report import terminal, write_report
from egt_dgl.reports.results import StudyResults


def main(arguments: Namespace) -> None:
    """Write the tables and figures of the named studies again, from their records."""
    roots = [arguments.out] if arguments.out else [Path("results"), Path("results/reference")]
    known = [folder for root in roots for folder in study_folders(root)]
    folders = [folder for name in arguments.studies for folder in _find(name, known)] or known
    if not folders:
        raise InputError(f"{roots[0]} holds no study's results; `egt run` writes them")
    read = {}
    for folder in folders:
        if arguments.pack:
            pack_records(folder)
        read[folder.absolute()] = results = write_report(folder)
        print(f"{terminal(results)}\nWritten to {folder}\n")
    for root in dict.fromkeys(folder.absolute().parent for folder in folders):
        page = write_page(root, {x.name: read.get(x) or StudyResults(x) for x in study_folders(root)})
        kept = f"{root} has a README.md of its own, so no verdicts were written"
        print(f"Verdicts: {page}" if page else kept, file=sys.stderr)


def _find(name: str, known: list[Path]) -> list[Path]:
    if (Path(name) / "study.json").exists():
        return [Path(name).resolve()]
    if inside := study_folders(Path(name)):
        return inside
    name = match_name("study", name.removesuffix(".toml"), dict.fromkeys(folder.name for folder in known))
    return [folder for folder in known if folder.name == name]
