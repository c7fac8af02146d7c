"""Graphs with several node types or edge types, as PyG's `HeteroData` and DGL's heterographs hold them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from egt_dgl.datasets.arrays import Values, as_features, as_numpy, with_given_labels, with_masks, with_times
from egt_dgl.datasets.dataset import Dataset, FileRows, as_task
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.graph import EdgeType, Graph, NodeType
from egt_dgl.datasets.io.files import check_ids
from egt_dgl.datasets.masks import find_parts
from egt_dgl.datasets.targets import Split
from egt_dgl.errors import InputError

Store = Mapping[str, Values]
"""The attributes of one node type or edge type."""

Relation = tuple[str, str, str]
"""An edge type, named by its source's type, the relation, and its destination's type."""


def typed_graph(nodes: Mapping[str, tuple[int, Values]], edges: Mapping[Relation, tuple[Values, Values]]) -> Graph:
    """Build a graph from each node type's count and features, and each edge type's `[2, edges]` ends and features."""
    if not any(count for count, _ in nodes.values()):
        raise InputError("the graph has no nodes")
    node_types, edge_types = [], []
    for name, (count, values) in nodes.items():
        features = _features(values, count, name) or Features.constant(count)
        names = [f"(type)={name}"] if features.are_constant else [f"{name} {column}" for column in features.names]
        node_types.append(NodeType(name, replace(features, names=names), np.arange(count)))
    for (source, relation, target), (ends, values) in edges.items():
        name, ends = f"{source} {relation} {target}", as_numpy(ends).astype(np.int64)
        for kind, indices in zip((source, target), ends, strict=True):
            check_ids(f"the edges {name!r}", indices, nodes[kind][0])
        edge_types.append(EdgeType(name, ends, _features(values, ends.shape[1], name), None, source, target))
    return Graph(tuple(node_types), tuple(edge_types))


def _features(values: Values, rows: int, name: str) -> Features | None:
    features = as_features(values, f"the features of {name!r}")
    if features is not None and features.values.shape[0] != rows:
        raise InputError(f"the features of {name!r} have {features.values.shape[0]:,} rows, but there are {rows:,}")
    return features


def typed_dataset(
    graph: Graph,
    stores: Mapping[str, Store],
    label: str | None,
    labels: Values,
    node_type: str | None,
    task: str | None,
    regression: bool | None,
    time: Values,
) -> Dataset:
    """Build the data set that predicts links, or the labels of one node type. `stores` holds each type's attributes."""
    if task == "link":
        return with_times(_for_links(graph), time)
    with_labels = [name for name, store in stores.items() if label in store] or list(stores)
    if node_type not in stores and (node_type is not None or len(with_labels) > 1):
        raise InputError(f"say which nodes are to be predicted with node_type=, one of: {', '.join(stores)}")
    name = node_type or with_labels[0]
    store, span = stores[name], graph.nodes_of(name)
    own = Dataset.unlabelled("graph", np.zeros((2, 0), np.int64), Features.constant(len(span)))
    if (labels := store[label] if labels is None and label is not None and label in store else labels) is not None:
        own = with_masks(with_given_labels(own, labels, regression), find_parts(store.get), f"the nodes {name!r}")
    targets, around = with_times(own, time).targets, (span.start, graph.num_nodes - span.stop)
    widths, blank = ([around], -1) if own.labels.ndim == 1 else ([around, (0, 0)], np.nan)
    targets = replace(
        targets,
        labels=np.pad(own.labels, widths, constant_values=blank),
        times=None if targets.times is None else np.pad(targets.times, around, constant_values=np.nan),
        splits=tuple(Split(*(items + span.start for items in split)) for split in own.splits),
    )
    data = Dataset.of("graph", _with_reverses(graph), targets)
    return as_task(replace(data, file_rows=FileRows(np.arange(span.start, span.stop))), task)


def _with_reverses(graph: Graph) -> Graph:
    """Add the reverse of each edge type between two node types that no edge type joins the other way."""
    joined = {(x.source, x.target) for x in graph.edge_types}
    reverses = (
        replace(x, name=f"reverse of {x.name}", edges=x.edges[::-1].copy(), source=x.target, target=x.source)
        for x in graph.edge_types
        if (x.target, x.source) not in joined
    )
    return replace(graph, edge_types=(*graph.edge_types, *reverses))


def _for_links(graph: Graph) -> Dataset:
    """Take all edges as the links. Of two node types, the first edge type's source becomes the links' source."""
    if len(graph.node_types) == 1:
        return coalesce(as_task(Dataset.of("graph", graph), "link"), directed=True, keep_repeats=True)
    if len(graph.node_types) > 2 or not graph.edge_types or any(x.source == x.target for x in graph.edge_types):
        raise InputError(
            "link prediction takes one node type, or two with edges only between them; "
            "keep the edge types that are to be predicted, with edge_type_subgraph"
        )
    source = graph.edge_types[0].source
    types = sorted(graph.node_types, key=lambda x: x.name != source)
    graph = Graph(tuple(types), tuple(x for x in graph.edge_types if x.source == source))
    graph = Graph.bipartite(graph.edges, graph.features, len(types[0]), graph.edge_features, graph.node_ids)
    data = coalesce(as_task(Dataset.of("graph", graph), "link"))
    return replace(data, reading={"directed": False, "keep_repeats": False, "bipartite": True})
