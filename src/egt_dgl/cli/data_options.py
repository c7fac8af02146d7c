"""The options that name a user's data and say how to read it. `--help` loads this, so it imports no torch."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from functools import partial
from typing import Any

_SOURCE_FLAGS = (
    "path edges nodes features graphs task directed keep_repeats label regression split id source target graph "
    "header numeric categorical ignore edge_features feature_columns smiles encoding decimal missing_labels "
    "multi_label bipartite time sep skip_rows sheet layout date_order dates text exact_case censored missing_ids "
    "all_links"
)


def names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def source_options(options: Namespace) -> dict[str, Any]:
    """The arguments of `read_dataset`, as far as the user gave them."""
    return {key: value for key in _SOURCE_FLAGS.split() if (value := getattr(options, key, None)) is not None}


def add_data_options(parser: ArgumentParser, labels: bool = True) -> None:
    """Without `labels`, only what finds the files and their columns: a saved model knows the rest."""
    add = parser.add_argument_group("data").add_argument
    switch, listed = partial(add, action="store_true", default=None), partial(add, type=names, metavar="A,B")
    kinds = "a named or OGB set, TU folder, or GIN, npz, Planetoid, GraphML, GEXF or GML file"
    add("--data", dest="path", metavar="NAME_OR_PATH", help=kinds)
    add("--edges", metavar="FILE", help="a row for each edge: text, Parquet or xlsx; or a graph file")
    add("--nodes", metavar="FILE", help="a row for each node")
    add("--features", metavar="FILE", help="a row of numbers for each node; or node, feature and optionally value")
    add("--graphs", metavar="FILE", help="a row for each graph, or molecules: a table, .smi or .sdf")
    add("--smiles", metavar="COLUMN", help="the molecules in --graphs")
    add("--id", metavar="COLUMN", help="the nodes' id (default: by its name, and what fits the edges)")
    add("--source", metavar="COLUMN", help="default: by its name, else the edges' first column")
    add("--target", metavar="COLUMN", help="default: by its name, else the edges' second column")
    add("--graph", metavar="COLUMN", help="the column that names a node's graph")
    add("--feature-columns", type=names, metavar="NODE,FEATURE,VALUE", help="in --features (default: that order)")
    add("--header", action=BooleanOptionalAction, help="whether the edges' first row names the columns")
    for_table = partial(add, action="append")
    for_table("--sep", metavar="[TABLE:]TEXT", help="what separates the cells, such as ';', '::', tab or nodes:space")
    for_table("--skip-rows", metavar="[TABLE:]N", help="how many lines stand above the table")
    for_table("--sheet", metavar="[TABLE:]NAME", help="of a workbook")
    listed("--layout", help="of --edges: edges, matrix or lists; of --features: long or wide")
    listed("--missing-ids", help="ends of an edge that name no node, such as NA; '' if there are none")
    add("--date-order", choices=["dmy", "mdy", "ymd"], help="for dates such as 01/02/2024")
    add("--exact-case", action=BooleanOptionalAction, help="whether C and c are two categories")
    add("--censored", choices=["bound", "unknown"], help="what an amount such as >10000 counts as")
    switch("--all-links", help="every row of the edges is a link, whatever its other columns say")
    add("--encoding", metavar="NAME", help="of text that is neither UTF-8 nor UTF-16 (default: cp1252)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,; the other groups thousands")
    if labels:
        add("--task", help="node, graph or link (default: graph with --graphs, else node)")
        add("--label", metavar="COLUMN", help="what to predict, or several as A,B; for links, a column of 1 and 0")
        listed("--missing-labels", help="other labels that mean unknown, such as NA,-1")
        add("--multi-label", action=BooleanOptionalAction, help="whether each label is a list, such as a;b")
        add("--regression", action=BooleanOptionalAction, help="whether the label is an amount")
        add("--split", metavar="WHICH", help="a column, three masks or a file; public, scaffold or random")
        add("--time", metavar="COLUMN", help="split the links by this column of the edges: the latest are tested")
        add("--bipartite", action=BooleanOptionalAction, help="whether links join two kinds, such as users and items")
        listed("--numeric", help="columns to read as numbers")
        listed("--categorical", help="columns to read as categories; edges:NAME for one of the edges")
        listed("--dates", help="columns to read as dates")
        listed("--text", help="columns to read as free text")
        listed("--ignore", help="columns of the nodes to leave out")
        listed("--edge-features", help="columns of the edges to use")
        switch("--directed", help="do not add each edge's reverse")
        switch("--keep-repeats", help="count an edge as often as it is listed")
