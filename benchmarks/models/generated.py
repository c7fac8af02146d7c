"""Generated graphs with the sizes of the real data sets stand in on a machine that has no data files."""

from functools import cache

import numpy as np

from benchmarks.generated import graph_set, node_set
from egt_dgl.datasets import Dataset
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.features import Features

# Nodes, edges, feature columns, and the share of the features that are not zero.
NODE_SETS = {
    "Cora": (2_708, 10_556, 1_433, 0.013),
    "Pubmed": (19_717, 88_648, 500, 0.1),
    "Photo": (7_650, 238_162, 745, 0.35),
    "Computer": (13_752, 491_722, 767, 0.35),
    "Tolokers": (11_758, 1_038_000, 10, 1.0),
}
# Graphs, their mean size, node feature columns, and edge feature columns.
GRAPH_SETS = {"NCI1": (4_110, 30, 37, 0), "ogbg-molbace": (1_513, 34, 9, 3)}


@cache
def stand_in(name: str) -> Dataset:
    """Return a random data set of the size of the real one with this name."""
    if name in NODE_SETS:
        return coalesce(node_set(name, *NODE_SETS[name]))
    graphs, size, features, edge_features = GRAPH_SETS[name]
    data = coalesce(graph_set(name, graphs, size, features))
    bonds = np.random.default_rng(0).random((data.edges.shape[1], edge_features), np.float32)
    return data.with_edges(data.edges, Features.stored(bonds)) if edge_features else data
