"""The options that name a user's data and say how to read it. `--help` loads this, so it imports no torch."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from functools import partial
from typing import Any

_SOURCE_FLAGS = (
    "path edges nodes features graphs task directed keep_repeats label regression split id source target graph "
    "header numeric categorical ignore edge_features feature_columns smiles encoding decimal missing_labels "
    "multi_label bipartite time"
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
    add("--features", metavar="FILE", help="long form: node, feature and optionally value; or JSON lists")
    add("--graphs", metavar="FILE", help="a row for each graph, or molecule")
    add("--smiles", metavar="COLUMN", help="the molecules in --graphs")
    add("--id", metavar="COLUMN", help="the nodes' id (default: by its name, and what fits the edges)")
    add("--source", metavar="COLUMN", help="default: by its name, else the edges' first column")
    add("--target", metavar="COLUMN", help="default: by its name, else the edges' second column")
    add("--graph", metavar="COLUMN", help="the column that names a node's graph")
    add("--feature-columns", type=names, metavar="NODE,FEATURE,VALUE", help="in --features (default: that order)")
    add("--header", action=BooleanOptionalAction, help="whether the edges' first row names the columns")
    add("--encoding", metavar="NAME", help="of text that is neither UTF-8 nor UTF-16 (default: cp1252)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,; the other groups thousands")
    if labels:
        add("--task", help="node, graph or link (default: graph with --graphs, else node)")
        add("--label", metavar="COLUMN", help="what to predict, or several columns as A,B; a blank is unknown")
        listed("--missing-labels", help="other labels that mean unknown, such as NA,-1")
        switch("--multi-label", help="each label is a list, such as a;b")
        add("--regression", action=BooleanOptionalAction, help="whether the label is an amount")
        add("--split", metavar="WHICH", help="a column or file of train, validation, test; public, scaffold or random")
        add("--time", metavar="COLUMN", help="split the links by this column of the edges: the latest are tested")
        switch("--bipartite", help="predict links between two sides with their own ids, such as users and items")
        listed("--numeric", help="columns to read as numbers")
        listed("--categorical", help="columns to read as categories; edges:NAME for one of the edges")
        listed("--ignore", help="columns of the nodes to leave out")
        listed("--edge-features", help="columns of the edges to use")
        switch("--directed", help="do not add each edge's reverse")
        switch("--keep-repeats", help="count an edge as often as it is listed")
