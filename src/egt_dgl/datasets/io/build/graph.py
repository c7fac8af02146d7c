"""The tables of edges, nodes, features and graphs are encoded and joined by their ids into a data set."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset, FileRows
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.graph import Collection, EdgeType, Graph
from egt_dgl.datasets.io.build.nodes import BipartiteNodes, ListedNodes, NamedNodes, NodeIndex
from egt_dgl.datasets.io.build.targets import build_targets
from egt_dgl.datasets.io.cells.links import read_linked
from egt_dgl.datasets.io.cells.numbers import numbers
from egt_dgl.datasets.io.cells.splits import read_parts
from egt_dgl.datasets.io.columns import text_order
from egt_dgl.datasets.io.encode import Encoders, times, transform_features
from egt_dgl.datasets.io.encode.features import Categorical
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import Schema
from egt_dgl.datasets.targets import GivenLinks, Links, Relations, Targets
from egt_dgl.errors import InputError


def build_graph(
    tables: dict[str, Table], schema: Schema, encoders: Mapping[str, Encoders], earliest_first: bool = True
) -> Dataset:
    """Build the data set of a node, graph or link task.

    Args:
        tables: The edges, and any of nodes, features and graphs, each with its complete schema. The rows of the edges
            that make no edge are removed.
        schema: The schema of the data set.
        encoders: Each table's fitted encoders.
        earliest_first: Whether links are put in the order of their times, or of their sets.

    Returns:
        The data set, with its edges not yet coalesced.
    """
    nodes, graphs = tables.get("nodes"), tables.get("graphs")
    add_nodes = schema.add_nodes if schema.predicts_links else bool(schema.add_nodes)
    index: NodeIndex
    collection = None
    if schema.many_graphs:
        graph_keys, graph_ids, rows = _number_graphs(tables["nodes"], graphs)
        index = ListedNodes(tables["nodes"], tables["edges"], graph_keys, False)
        own = None if graphs is None else transform_features(graphs, encoders["graphs"])
        collection, listed = Collection(index.node_ptr, graph_ids, own and own.rows(rows)), np.argsort(rows)
        targets = Targets.unknown(len(rows)) if graphs is None else build_targets(graphs, encoders["graphs"], rows)
    else:
        if schema.bipartite:
            index = BipartiteNodes(tables["edges"], nodes, add_nodes)
        elif nodes is None:
            index = NamedNodes(tables["edges"], tables.get("features"))
        else:
            index = ListedNodes(nodes, tables["edges"], None, add_nodes)
        listed, targets = index.listed, Targets.unknown(len(index.ids))
        if nodes is not None and not schema.predicts_links:
            targets = build_targets(nodes, encoders["nodes"], index.rows)
    tables["edges"], linked = _rows_with_edges(tables["edges"], schema)
    edges, pairs = tables["edges"], index.find_ends(tables["edges"])
    if collection:
        crossing = np.not_equal(*np.arange(len(listed)).repeat(np.diff(collection.node_ptr))[pairs])
        edges.refuse(crossing, edges.schema.having("target")[0], "lies in another graph than the edge's source")
    relations = _relations(edges, encoders["edges"], pairs)
    if schema.predicts_links:
        rows = pairs if relations is None else relations.triples
        given = _given_links(edges, rows, linked)
        non_links = None if linked is None or linked.all() else rows[:, ~linked]
        if (kept := _link_rows(edges, linked, earliest_first)) is not None:
            edges, pairs = edges.rows(kept), pairs[:, kept]
            relations = relations and relations._replace(triples=rows[:, kept])
        targets = Targets.of_links(Links(given, non_links, relations=relations))
    features, edge_features = _node_features(tables, encoders, index), transform_features(edges, encoders["edges"])
    if isinstance(index, BipartiteNodes):
        graph = Graph.bipartite(pairs, features, len(index.side_keys[0]), edge_features, index.ids)
    else:
        graph = Graph.plain(pairs, features, edge_features, index.ids, collection)
    graph = _with_edge_types(graph, relations) if relations else graph
    return replace(Dataset.of(edges.stem, graph, targets), file_rows=FileRows(listed))


def _number_graphs(nodes: Table, graphs: Table | None) -> tuple[pd.Index, np.ndarray, np.ndarray]:
    """Return each graph's key, its id, and its place in the user's file, with the graphs in the order of their ids."""
    (column,) = nodes.schema.having("graph")
    members = nodes.merged(column)
    nodes.refuse_blanks(column, "every node needs a graph")
    text, given = members.values, nodes.as_given(column, members.first_rows)
    if graphs is not None:
        (own,) = graphs.schema.having("id")
        text, given, keys = graphs.merged(own).cells, graphs.as_given(own, slice(None)), graphs.row_ids(own)
        graphs.refuse_blanks(own, "every row needs an id")
        graphs.refuse(keys.duplicated(), own, "is a repeated id")
        nodes.refuse(nodes.positions(column, keys) < 0, column, f"is not a graph of {graphs.name}")
        graphs.refuse(~keys.isin(nodes.ids(column)), own, f"has no node in {nodes.name}")
    order = text_order(text)
    return nodes.keys(text[order]), given[order], order


def _rows_with_edges(table: Table, schema: Schema) -> tuple[Table, np.ndarray | None]:
    """Drop the rows that only name their nodes, as they lack an end or an answer. Also return which rows are links."""
    label = table.schema.first("label") if schema.predicts_links else None
    kept = np.ones(len(table), bool)
    for end in table.schema.having("source", "target") if table.has_lone_nodes else ():
        kept &= ~table[end].blank
    linked = None
    if label:
        kept &= ~np.isnan(answers := read_linked(table, label))
        linked = answers[kept] == 1
        table.schema.columns[label].note = f"label, of {linked.sum():,} links and {(~linked).sum():,} known non-links"
    return table if kept.all() else table.rows(kept), linked


def _given_links(edges: Table, pairs: np.ndarray, linked: np.ndarray | None) -> GivenLinks | None:
    if column := edges.schema.first("time"):
        found = times(edges, column)
        if not edges.is_for_model:
            edges.refuse(np.isnan(found), column, "is neither a number nor a date, but every link needs a time")
        return GivenLinks(pairs, time=found, linked=linked)
    if columns := edges.schema.having("split"):
        part = read_parts(edges, columns)
        return GivenLinks(pairs[:, part >= 0], part[part >= 0], linked=None if linked is None else linked[part >= 0])
    return None


def _link_rows(edges: Table, linked: np.ndarray | None, earliest_first: bool) -> np.ndarray | None:
    """Return the rows that are links, or None for all as they stand.

    Of a repeated link, the first row's features are kept. So the earliest comes first, and never a held-out one.
    """
    rows = None
    if earliest_first and edges.schema.features and (column := edges.schema.first("time")):
        rows = np.argsort(times(edges, column), kind="stable")
    elif earliest_first and edges.schema.features and (columns := edges.schema.having("split")):
        rows = np.argsort(read_parts(edges, columns), kind="stable")
    if linked is None or linked.all():
        return rows
    return np.flatnonzero(linked) if rows is None else rows[linked[rows]]


def _relations(edges: Table, encoders: Encoders, pairs: np.ndarray) -> Relations | None:
    """Return each edge's ends and type, if a column names the types. One unseen in training is -1."""
    if not isinstance(encoder := encoders.get(column := str(edges.schema.first("relation"))), Categorical):
        return None
    if not edges.is_for_model:
        edges.refuse_blanks(column, "every edge needs a type", f"or pass --ignore {'edges:' + column!r}")
    edges.schema.columns[column].note = f"relation, of {len(encoder.categories):,} edge types"
    return Relations(tuple(encoder.categories), np.vstack([pairs, encoder.codes(edges, column)]))


def _with_edge_types(graph: Graph, relations: Relations) -> Graph:
    """Give the graph an edge type for each relation. The edges of those unseen in training form one further type."""
    codes, features = relations.triples[2], graph.edge_features
    groups = pd.Series(codes).groupby(codes).indices
    names = dict(enumerate(relations.names)) | ({-1: "(unseen)"} if -1 in groups else {})
    rows = {name: groups.get(code, np.zeros(0, int)) for code, name in names.items()}
    types = (EdgeType(name, graph.edges[:, x], features and features.rows(x)) for name, x in rows.items())
    return replace(graph, edge_types=tuple(types))


def _node_features(tables: dict[str, Table], encoders: Mapping[str, Encoders], index: NodeIndex) -> Features:
    """Join the features from the table of nodes, from that of features, and the side. With none, all get the same."""
    count, own = len(index.ids), transform_features(tables["nodes"], encoders["nodes"]) if "nodes" in tables else None
    parts = [own.rows_or_blank(index.rows)] if own else []
    if (table := tables.get("features")) is not None:
        nodes = index.find(table, column := table.schema.having("id")[0])
        if wide := transform_features(table, encoders["features"], "feature:"):
            table.refuse(
                pd.Index(nodes).duplicated(), column, "is a repeated id", "for long form, see --feature-columns"
            )
            rows = np.full(count, -1)
            rows[nodes] = np.arange(len(table))
            parts.append(wide.rows_or_blank(rows))
        else:
            parts.append(_long_features(table, encoders["features"], nodes, count))
    if isinstance(index, BipartiteNodes):
        parts.append(Features.of_sides(*map(len, index.side_keys)))
    if len(parts) > 1:  # so that all numeric columns come first
        parts = [x for part in parts for x in part.measurements_apart()]
    return Features.join_any(parts) or Features.constant(count)


def _long_features(table: Table, encoders: Encoders, nodes: np.ndarray, count: int) -> Features:
    """Read a table with a row for each node and feature. `nodes` are its rows' nodes, of `count` in all."""
    (name,), value = table.schema.having("name"), table.schema.first("value")
    encoder = encoders[name]
    assert isinstance(encoder, Categorical)
    if not len(table):
        raise InputError(f"{table.name}: has no rows")
    table.refuse_blanks(name, "every row needs a feature")
    values = np.ones(len(table))
    if value is not None:
        values = numbers(table, value)
        table.refuse(np.isnan(values), value, "is not a number; leave out the rows of absent features")
    entries = pd.DataFrame({"row": nodes, "column": encoder.codes(table, name), "value": values})
    repeated, known = entries.duplicated().to_numpy(), entries["column"].to_numpy() >= 0
    clash = entries.duplicated(["row", "column"]).to_numpy() & ~repeated & known
    table.refuse(clash, name, "was given another value for this node earlier")
    width, entries = len(encoder.categories), entries[~repeated & known]
    table.schema.columns[name].note = f"feature, {width:,} values, {repeated.sum():,} repeated rows removed"
    matrix = sparse.csr_matrix((entries["value"], (entries["row"], entries["column"])), (count, width), np.float32)
    return Features(matrix, [f"feature:{category}" for category in encoder.categories], numeric=0)
