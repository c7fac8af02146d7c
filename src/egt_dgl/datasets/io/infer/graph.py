"""The tables of a graph get their schema: each column's role is as stated, or else follows from its name and cells."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.columns import Column, in_parallel
from egt_dgl.datasets.io.encode import infer_types
from egt_dgl.datasets.io.infer import feature_files, keys, links
from egt_dgl.datasets.io.infer.labels import infer_label_types
from egt_dgl.datasets.io.infer.sides import SIDE_COLUMNS, infer_bipartite
from egt_dgl.datasets.io.infer.splits import infer_split, own_split, take_split_columns
from egt_dgl.datasets.io.parse import headers, layouts, rows
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import Schema
from egt_dgl.errors import InputError


def infer_graph_schema(tables: dict[str, Table], schema: Schema, excluded_labels: Collection[str] = ()) -> None:
    """Complete the schema of each table, and `schema` itself.

    What a user or a saved model has stated stands. The tables are changed to fit the schema: a list of neighbours
    becomes several rows, and an unknown label a blank.

    Args:
        tables: The edges, and any of nodes, features and graphs.
        schema: The schema, whose task is known.
        excluded_labels: The types of label that the user has ruled out.
    """
    edges, nodes = tables["edges"], tables.get("nodes")
    labelled, is_for_links = schema.labelled_table, schema.predicts_links
    has_labels = labelled in tables and bool(is_for_links or tables[labelled].schema.having("label"))
    if has_labels:
        take_split_columns(tables[labelled], schema)
    graph = _infer_graph_ids(tables) if schema.many_graphs else None
    ends = _infer_ends(edges, nodes, schema)
    if nodes is not None and not nodes.schema.having("id"):
        nodes.schema.assign("id", nodes.id_column or _choose_node_id(nodes, edges, schema, graph), feature=False)
    tables["edges"] = edges = _with_a_row_for_each_edge(edges, nodes, schema)
    schema.bipartite = infer_bipartite(edges, *ends, is_for_links) if schema.bipartite is None else schema.bipartite
    if "features" in tables:
        tables["features"] = feature_files.infer_features_table(tables, schema, graph)
    if nodes is not None and schema.bipartite and not nodes.schema.having("side"):
        nodes.schema.assign("side", *[x for x in SIDE_COLUMNS if x in nodes.unassigned][:1])
    if is_for_links:
        _infer_link_label(edges, schema)
    elif has_labels:
        tables[labelled] = _with_tags_of_repeated_ids(tables[labelled]) if graph is None else tables[labelled]
        infer_label_types(tables[labelled], excluded_labels)
    if has_labels:
        infer_split(tables[labelled], schema, is_feature=labelled == "nodes", has_own=not is_for_links)
    _infer_features(tables)
    if schema.directed is None:  # "parent of" must not be read both ways
        schema.directed = is_for_links and bool(edges.schema.having("relation"))


def _taken(table: Table) -> list[str]:
    """Return the columns that are stated to be something other than a key. An ignored column may still be one."""
    return [
        name
        for name, column in table.schema.columns.items()
        if column.role != "ignore" and (column.role or column.type)
    ]


def _infer_graph_ids(tables: dict[str, Table]) -> str:
    """Find the column that names a row's graph in each table, and return that of the nodes."""
    nodes, graphs, edges = tables.get("nodes"), tables.get("graphs"), tables["edges"]
    if nodes is None:
        raise InputError("a graph task needs --nodes, with a column that names each node's graph")
    name = nodes.schema.first("graph") or next(filter(nodes.has, ("graph", "graph_id")), None)
    if name is None and graphs is not None:
        free = [x for x in graphs.columns if x not in (*_taken(graphs), *graphs.row_indices)]
        name = next(
            filter(nodes.has, [*graphs.schema.having("id"), *free[:1], *filter(names.is_like_an_id, free)]), None
        )
    graph = nodes.column(name or "graph", "the node's graph (--graph)")
    nodes.schema.assign("graph", graph)
    if graphs is not None and not graphs.schema.having("id"):
        wanted = nodes.ids(graph).unique()
        is_named = graphs.has(graph) and graphs.ids(graph).isin(wanted).any()
        graphs.schema.assign("id", graph if is_named else keys.choose_id(graphs, wanted, _taken(graphs), graphs=True))
    if edges.has(graph) and not edges.schema.having("graph"):  # so the nodes' ids may restart in each graph
        edges.schema.assign("graph", edges.column(graph, "the graph"))
    return graph


def _infer_ends(edges: Table, nodes: Table | None, schema: Schema) -> tuple[str, str]:
    source, target = edges.schema.first("source"), edges.schema.first("target")
    user, item = names.user_and_item(edges.columns)
    is_settled = source or target or any(map(names.side, edges.columns))
    is_two_sided = bool(schema.bipartite)
    if schema.predicts_links and schema.bipartite is not False and user and item and not is_settled:
        source, target, is_two_sided = user, item, True  # users are the sources, wherever they stand
    share = None if nodes is None or is_two_sided else headers.node_share(nodes, nodes.schema.first("id"))
    source, target = keys.choose_ends(edges, source, target, share, _taken(edges))
    edges.schema.assign("source", source)
    edges.schema.assign("target", target)
    return source, target


def _choose_node_id(nodes: Table, edges: Table, schema: Schema, graph: str | None) -> str:
    ends, taken = edges.schema.having("source", "target"), _taken(nodes)
    is_of_items = schema.predicts_links and schema.bipartite is None and all(names.user_and_item(ends))
    if schema.bipartite or edges.has_two_sides or is_of_items:
        if named := [end for end in ends if nodes.has(end) and end not in edges.unnamed]:
            return nodes.column(named[0], "the id")
        taken += SIDE_COLUMNS
    wanted = edges.ids(ends[0]).append(edges.ids(ends[1])).unique()
    return keys.choose_id(nodes, wanted, taken, within=graph if edges.schema.having("graph") else None)


def _with_a_row_for_each_edge(edges: Table, nodes: Table | None, schema: Schema) -> Table:
    """Turn the lists in a cell into rows, and blank the ends that are missing."""
    source, target = ends = edges.schema.having("source", "target")
    in_parallel(lambda end: edges[end].codes, ends, len(edges))
    listed = None if nodes is None else nodes.ids(nodes.schema.having("id")[0])
    if edges.layout not in ("matrix", "edges"):
        for column, other in ((target, source), (source, target)):
            edges = layouts.with_cells_split(edges, column, other, listed)
    edges.schema.layout = edges.layout or "edges"
    return rows.without_missing_ends(edges, ends, listed, bool(schema.bipartite))


def _infer_link_label(edges: Table, schema: Schema) -> None:
    labels = edges.schema.having("label")
    if len(labels) > 1:
        raise InputError("for links, --label names the one column of the edges that tells links from non-links")
    if labels and schema.all_links:
        raise InputError("--label tells links from non-links, and --all-links says that there are none; give one")
    for name in labels:
        edges[name] = edges[name].blanked(edges.row_ids(name).isin(edges.keys(edges.setting(name, "missing") or ())))
    if not labels and not schema.all_links and not edges.layout:
        edges.schema.assign("label", *filter(None, [links.link_label(edges, edges.unassigned)]), type=None)


def _with_tags_of_repeated_ids(nodes: Table) -> Table:
    """Join the rows of each node, if a table of only ids and lists of labels has a row for each node and label."""
    (column, *_), (node,) = nodes.schema.having("label"), nodes.schema.having("id")
    if nodes.schema.columns[column].type != "tags" or len(nodes.columns) != 2 or nodes[node].all_differ():
        return nodes
    ids = nodes.merged(node)
    tags: list[list[str]] = [[] for _ in ids.distinct]
    for code, cell in zip(ids.codes, nodes[column].cells, strict=True):
        tags[code] += [cell] * bool(cell)
    first = np.sort(ids.first_rows)
    nodes = replace(nodes.rows(first), notes=[*nodes.notes, "the rows of each node are joined into a list of labels"])
    nodes[column] = Column.of([";".join(tags[code]) for code in ids.codes[first]])
    return nodes


def _infer_features(tables: dict[str, Table]) -> None:
    """Make every other column of the nodes a feature. Those of the edges and the graphs count only if named."""
    edges, nodes, graphs = tables["edges"], tables.get("nodes"), tables.get("graphs")
    if nodes is not None and not nodes.is_for_model:
        nodes.schema.assign("ignore", *own_split(nodes), note="left out, being a split")
        indices = nodes.row_indices if any(nodes.titles) else []
        infer_types(nodes, [x for x in nodes.unassigned if x not in indices or nodes.type_of(x)])
    for table in [edges] if graphs is None else [edges, graphs]:
        table.schema.assign("feature", *filter(table.type_of, table.unassigned))
    if not edges.is_for_model:
        if edges.layout == "matrix" and "weight" in edges.unassigned and not edges.schema.features:
            weights = edges["weight"].plain_numbers()
            if weights is not None and len(np.unique(weights[~np.isnan(weights)])) > 1:
                edges.schema.assign("feature", "weight")
        if not edges.schema.having("relation"):
            edges.schema.assign("relation", *filter(None, [links.relation(edges, edges.unassigned)]))
        edges.schema.assign("ignore", *edges.unassigned, type=None, note="ignored (see --edge-features)")
    edges.schema.assign("relation", *edges.schema.having("relation"), type="categorical")
    for table in tables.values():
        infer_types(table, table.schema.features)
