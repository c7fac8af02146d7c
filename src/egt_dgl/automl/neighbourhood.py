"""Cut the neighbourhood of a few nodes out of a graph, so that predicting for them costs little."""

from dataclasses import replace

import numpy as np

from egt_dgl.datasets.dataset import Dataset, FileRows
from egt_dgl.datasets.graph import Graph

_LARGEST_SHARE = 0.5  # of the nodes; a larger subgraph would save less than it costs


def k_hop_subgraph(data: Dataset, nodes: np.ndarray, hops: int) -> tuple[Dataset, np.ndarray] | None:
    """Keep every edge of each node within `hops` of `nodes`, in either direction.

    Returns:
        The subgraph and the sorted indices that its nodes have in `data`, or None if it would be most of the graph.
    """
    is_kept, (source, target) = np.zeros(data.num_nodes, bool), data.edges
    is_kept[nodes] = True
    for _ in range(hops + 1):
        edges = np.flatnonzero(is_kept[source] | is_kept[target])
        is_kept[data.edges[:, edges]] = True
        if is_kept.mean() > _LARGEST_SHARE:
            return None
    kept, edge_features = np.flatnonzero(is_kept), data.edge_features and data.edge_features.rows(edges)
    ends = np.searchsorted(kept, data.edges[:, edges])
    graph = Graph.plain(ends, data.features.rows(kept), edge_features, data.item_ids[kept])
    data = data.with_targets(labels=data.labels[kept], splits=(), times=None)
    return replace(data, graph=graph, file_rows=FileRows()), kept
