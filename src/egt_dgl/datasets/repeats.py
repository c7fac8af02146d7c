"""Find nodes that are listed several times under different ids, which a random split would put on both sides."""

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.features import Matrix
from egt_dgl.datasets.graph import Graph
from egt_dgl.datasets.groups import row_hashes
from egt_dgl.datasets.targets import Targets

_MOST_COPIES = 10  # more nodes than this that look alike are a kind of node, such as a leaf
_LEAST_DEGREE = 3  # smaller neighbourhoods look alike by chance
_LEAST_SHARE = 0.02  # of the labelled nodes; fewer repeats hardly move a score
_LEAST_KAPPA = 0.9  # how well the labels of copies must agree, beyond chance
_BY_CHANCE = 0.01  # the most equal rows that independent columns may be expected to give


def repeated_nodes(graph: Graph, targets: Targets) -> np.ndarray | None:
    """Return for each node the first labelled node of which it is a copy, or None if hardly any is a copy.

    Copies have the same features where that cannot be chance, or else the same neighbourhood as far as colour
    refinement sees. Either kind counts only if such nodes nearly always have the same label too.
    """
    nodes = np.flatnonzero(targets.labelled)
    if len(nodes) < 2:
        return None
    labels = pd.factorize(row_hashes(targets.labels[nodes].reshape(len(nodes), -1)))[0]
    own, around = graph.node_hashes
    first = _first_of(own[nodes])
    if _are_copies(first, labels):
        first = np.where(_is_improbable(graph.features.values[nodes]), first, np.arange(len(nodes)))
    if not _are_copies(first, labels):
        is_connected = np.bincount(graph.edges[1], minlength=graph.num_nodes)[nodes] >= _LEAST_DEGREE
        first = _first_of(around[nodes])
        first = np.where(is_connected & (np.bincount(first)[first] <= _MOST_COPIES), first, np.arange(len(nodes)))
    if not _are_copies(first, labels):
        return None
    copies = np.arange(graph.num_nodes)
    copies[nodes] = nodes[first]
    return copies


def _first_of(hashes: np.ndarray) -> np.ndarray:
    _, first, codes = np.unique(hashes, return_index=True, return_inverse=True)
    return first[codes]


def _are_copies(first: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether enough nodes repeat an earlier one, and agree with it in their labels more than chance allows."""
    repeats = np.flatnonzero(first != np.arange(len(first)))
    differ_by_chance = 1 - ((np.bincount(labels) / len(labels)) ** 2).sum()
    if len(repeats) < _LEAST_SHARE * len(first) or len(repeats) * differ_by_chance < 5:
        return False
    return bool((labels[repeats] != labels[first[repeats]]).mean() <= (1 - _LEAST_KAPPA) * differ_by_chance)


def _is_improbable(values: Matrix) -> np.ndarray:
    """Return a mask of the rows that no other would equal, if the columns were independent."""
    entries = sparse.coo_matrix(values, dtype=np.float32)
    codes = pd.factorize(entries.col.astype(np.int64) << 32 | entries.data.view(np.uint32))[0]
    rows = values.shape[0]
    return np.bincount(entries.row, np.log(np.bincount(codes)[codes] / rows), rows) < np.log(_BY_CHANCE / rows)
