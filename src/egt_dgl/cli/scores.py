"""Print a trained model's report in the terminal."""

from textwrap import indent

from tabulate import tabulate

from egt_dgl.automl.metadata import ModelMetadata
from egt_dgl.automl.report import summary


def print_scores(metadata: ModelMetadata) -> None:
    """Print all that was tried, the verdict and the further tables."""
    _print_table(summary.tried(metadata))
    print(*summary.verdict(metadata), sep="\n  ")
    for table in summary.details(metadata):
        _print_table(table)


def _print_table(table: summary.Table) -> None:
    if table.rows:
        body = tabulate(table.rows, table.headers, tablefmt="plain", disable_numparse=True)
        print(f"{table.title}:", indent(f"{body}\n{table.note}".rstrip(), "  "), sep="\n")
