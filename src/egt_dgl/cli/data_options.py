"""Define the options that name a user's data and say how to read it.

`--help` loads this module, so it imports no torch.
"""

from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from functools import partial
from pathlib import Path
from typing import Any

_SOURCE_FLAGS = (
    "path edges nodes features graphs tables targets horizon task directed keep_repeats label regression split id "
    "source target relation graph header numeric categorical ignore edge_features feature_columns smiles encoding "
    "decimal missing_labels multi_label bipartite time sep skip_rows sheet layout date_order dates text exact_case "
    "censored missing_ids all_links add_nodes"
)


class _Once(Action):
    """An action that refuses a second, different value, where argparse would drop the first in silence."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, option: str | None = None) -> None:
        if (first := getattr(namespace, self.dest)) not in (None, value):
            parser.error(f"{option} is given twice, as {first!r} and {value!r}, but takes one value")
        setattr(namespace, self.dest, value)


def names(text: str) -> tuple[str, ...]:
    """Split a list of names at its commas."""
    return tuple(name.strip() for name in text.split(",") if name.strip())


def source_options(options: Namespace) -> dict[str, Any]:
    """Return the arguments of `read_dataset`, as far as the user gave them."""
    given = {key: value for key in _SOURCE_FLAGS.split() if (value := getattr(options, key, None)) is not None}
    return given | ({"label": ",".join(given["label"])} if "label" in given else {})


def add_write_options(parser: ArgumentParser) -> None:
    """Add the options with which `egt inspect` writes a schema file."""
    parser.add_argument("--write", type=Path, metavar="FILE.toml", help="save the schema, to edit and give to --data")
    parser.add_argument("--force", action="store_true", help="replace that file if it exists")


def add_data_options(parser: ArgumentParser, labels: bool = True) -> None:
    """Add the data options to a command.

    Args:
        parser: The command's parser.
        labels: Whether the command trains. If not, a saved model knows the task and the features.
    """
    add = parser.add_argument_group("data").add_argument
    one, several = partial(add, action=_Once), partial(add, action="append")
    column, table = partial(one, metavar="COLUMN"), partial(several, metavar="FILE")
    switch, either = partial(add, action="store_true", default=None), partial(add, action=BooleanOptionalAction)
    listed = partial(add, type=names, action="extend", metavar="A,B")
    kinds = (
        "a schema file (.toml), a named or OGB set, a TU folder, or a GIN, npz, Planetoid, GraphML, GEXF or GML file"
    )
    one("--data", dest="path", metavar="NAME_OR_PATH", help=kinds)
    table("--edges", help="a table of edges (text, Parquet or xlsx), or a graph file; repeat it to join files")
    table("--nodes", help="a table with a row for each node: its id, its features and its label")
    table("--features", help="further node features: a row for each node, or for each node and feature")
    table("--graphs", help="a table with a row for each graph or molecule, or a .smi or .sdf file")
    one(
        "--tables",
        metavar="PATH",
        help="related tables: a folder, a workbook, a SQLite or DuckDB file, or a schema file",
    )
    table("--targets", help="with --tables, the rows to predict: each has a key, a date and, to train, a label")
    several("--smiles", metavar="COLUMN", help="the column of molecules in --graphs; repeat it to add a second one")
    column("--id", help="the column of the nodes' ids (default: found by its name and by the edges' ends)")
    column("--source", help="the column of the edges' sources (default: found by its name, else the first)")
    column("--target", help="the column of the edges' targets (default: found by its name, else the second)")
    column("--graph", help="the column that names a node's graph")
    several(
        "--label", metavar="COLUMN", help="the column to predict, or several as A,B; for links, a column of 1 and 0"
    )
    listed("--missing-labels", help="further labels that mean unknown, such as NA,-1; '' if there are none")
    listed("--ignore", help="columns to leave out; edges:NAME for one of the edges")
    one("--feature-columns", type=names, metavar="NODE,FEATURE,VALUE", help="the columns of long-form --features")
    either("--header", help="whether the edges' first row names the columns")
    several("--sep", metavar="[TABLE:]TEXT", help="what separates the cells, such as ';', '::', tab or nodes:space")
    several("--skip-rows", metavar="[TABLE:]N", help="how many lines stand above the table")
    several("--sheet", metavar="[TABLE:]NAME", help="the sheet of a workbook")
    listed("--layout", help="how --edges (edges, matrix or lists) or --features (long or wide) is laid out")
    listed("--missing-ids", help="ends of an edge that name no node, such as NA; '' if there are none")
    either("--add-nodes", help="whether an end that --nodes lacks becomes a node without features (default for links)")
    switch("--all-links", help="take every row of the edges for a link, whatever its other columns say")
    one("--date-order", choices=["dmy", "mdy", "ymd"], help="the order of day and month in dates such as 01/02/2024")
    either("--exact-case", help="whether C and c are two categories")
    one("--censored", choices=["bound", "unknown"], help="whether a value such as >10000 is that bound, or unknown")
    one("--encoding", metavar="NAME", help="the encoding of text that is not UTF-8 or UTF-16 (default: cp1252)")
    one("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,; the other groups thousands")
    if labels:
        one("--task", help="node, graph or link (default: graph with --graphs, else node)")
        either("--multi-label", help="whether each label is a list, such as a;b")
        either("--regression", help="whether the label is a number to regress on, and not a class")
        one("--split", metavar="WHICH", help="the split: a column, three masks, a file, public, scaffold or random")
        column("--time", help="hold out the latest rows by this column (default: the table's one column of dates)")
        one("--horizon", metavar="SPAN", help="for --tables, how far beyond its date a label looks, such as 30d")
        either("--bipartite", help="whether links join two types of node, such as users and items")
        column("--relation", help="the column of the edges that names each edge's type")
        listed("--numeric", help="columns to read as numbers")
        listed("--categorical", help="columns to read as categories; edges:NAME or graphs:NAME for one of those tables")
        listed("--dates", help="columns to read as dates")
        listed("--text", help="columns to read as free text")
        listed("--edge-features", help="columns of the edges to use as features")
        either("--directed", help="whether edges run only as listed (default: only for links with a --relation)")
        switch("--keep-repeats", help="count an edge as often as it is listed")
