"""Add nodes that have no link yet to a graph, so that a link model can predict for them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset, FileRows
from egt_dgl.datasets.features import by_density, dense
from egt_dgl.datasets.graph import NodeType
from egt_dgl.datasets.targets import canonical_id
from egt_dgl.errors import warn


def with_new_nodes(data: Dataset, sources: Sequence[object], targets: Sequence[object] = ()) -> Dataset:
    """Add those of the ids that a link task's graph lacks, as nodes without links or features, and warn of them."""
    links, graph = data.links, data.graph
    if links is None or data.node_ids is None:
        return data
    wanted = [sources, targets] if data.is_bipartite else [[*sources, *targets]]
    new = [_absent(ids, nodes) for ids, nodes in zip(wanted, graph.node_types, strict=True)]
    if not (every := [x for ids in new for x in ids]):
        return data
    warn(
        f"{data.name} lacks {len(every):,} of the ids, such as {every[0]!r}; each is taken for a node with no link yet"
    )

    def moved(rows: np.ndarray) -> np.ndarray:
        """Make room for the new sources, which stand before the targets."""
        return np.vstack([rows[:2] + len(new[0]) * (rows[:2] >= len(graph.node_types[0])), rows[2:]])

    links = replace(
        links,
        given=links.given and links.given._replace(pairs=moved(links.given.pairs)),
        non_links=None if links.non_links is None else moved(links.non_links),
        relations=links.relations and links.relations._replace(triples=moved(links.relations.triples)),
    )
    node_types = tuple(_extended(nodes, ids) for nodes, ids in zip(graph.node_types, new, strict=True))
    edge_types = tuple(x if x.source else replace(x, edges=moved(x.edges)) for x in graph.edge_types)
    graph = replace(graph, node_types=node_types, edge_types=edge_types)
    return replace(data, graph=graph, file_rows=FileRows()).with_targets(links=links)


def _absent(ids: Sequence[object], nodes: NodeType) -> list[object]:
    known = {"", *(canonical_id(str(x)) for x in (() if nodes.ids is None else nodes.ids))}
    return [x for name, x in {canonical_id(str(x)): x for x in ids}.items() if name not in known]


def _extended(nodes: NodeType, ids: list[object]) -> NodeType:
    """Append nodes whose features are missing, but for the columns in which all nodes of the type agree."""
    if not ids or nodes.ids is None:
        return nodes
    features = nodes.features
    low, high = (np.ravel(dense(x)) for x in (features.values.min(0), features.values.max(0)))
    row = np.where(low == high, low, np.ravel(dense(features.rows_or_blank(np.array([-1])).values)))
    blocks = sparse.csr_matrix(features.values), sparse.csr_matrix(row)[np.zeros(len(ids), int)]
    features = replace(features, values=by_density(sparse.vstack(blocks, "csr")))
    times = None if nodes.times is None else np.r_[nodes.times, np.full(len(ids), np.nan)]
    return NodeType(nodes.name, features, pd.Series([*nodes.ids, *ids], dtype=object).infer_objects().to_numpy(), times)
