"""The labels that a node model remembers, and the graphs in which they hold."""

import hashlib

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.methods.method import Arrays
from egt_dgl.tasks.scalings import node_names
from egt_dgl.utils.link_matrix import link_matrix

_SAMPLED_EDGES = 1000


def remember(data: Dataset, known: np.ndarray) -> Arrays:
    """The `known` nodes' ids as hashes, and their labels; and samples by which the graph is known again."""
    ids, edges = _hashed_ids(data), data.edges[:, data.edges[0] != data.edges[1]]
    sample, labels = np.random.default_rng(0).permutation(edges.shape[1])[:_SAMPLED_EDGES], data.labels[known]
    return {
        "ids": ids[known],
        "labels": np.nan_to_num(labels),
        "gaps": np.isnan(labels),
        "features": _summed_up(data, known),
        "edges": ids[edges[:, sample]],
    }


def recall(memory: Arrays, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of `data` whose labels are remembered, and those labels.

    Another graph may use the same ids, such as 0, 1, 2, and even the same edges, as a grid does. So the labels hold
    only if most of the sampled edges and of the nodes' features are as they were, over and above chance.
    """
    index = pd.Index(_hashed_ids(data))
    ends = index.get_indexer(pd.Index(memory["edges"].ravel())).reshape(2, -1)
    ends, nodes = ends[:, (ends >= 0).all(0)], index.get_indexer(pd.Index(memory["ids"]))
    is_kept = (nodes >= 0) & bool(ends.size)
    if is_kept.any():
        linked, now = link_matrix(data.edges, data.num_nodes, directed=False), _summed_up(data, nodes[is_kept])
        edges = [linked[ends[0], np.roll(ends[1], by)].mean() for by in (0, 1)]
        features = [np.isclose(np.roll(now, by), memory["features"][is_kept], 1e-6).mean() for by in (0, 1)]
        is_kept &= all(found >= (1 + by_chance) / 2 for found, by_chance in (edges, features))
    labels = np.where(memory["gaps"], np.nan, memory["labels"]) if memory["gaps"].any() else memory["labels"]
    return nodes[is_kept], labels[is_kept]


def _hashed_ids(data: Dataset) -> np.ndarray:
    names = (name.encode(errors="replace") for name in node_names(data))
    return np.frombuffer(b"".join(hashlib.blake2b(name, digest_size=8).digest() for name in names), "<i8").copy()


def _summed_up(data: Dataset, nodes: np.ndarray) -> np.ndarray:
    """One number for each node's features. Their logarithms are summed, so that no column drowns the others."""
    values = sparse.csr_matrix(data.features.values[nodes], dtype=np.float64)
    values.data = np.arcsinh(np.nan_to_num(values.data))
    return values @ np.sin(1.0 + np.arange(values.shape[1]))
