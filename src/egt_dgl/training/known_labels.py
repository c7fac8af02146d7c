"""The labels that a node model remembers, and the graphs in which they hold."""

import hashlib

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.link_matrix import link_matrix
from egt_dgl.methods.method import Arrays
from egt_dgl.tasks.scalings import node_names

_SAMPLED_EDGES = 1000


def remember(data: Dataset, known: np.ndarray) -> Arrays:
    """The `known` nodes' ids as hashes, their labels, and a sample of the edges, by which the graph is known again."""
    ids, edges = _hashed_ids(data), data.edges[:, data.edges[0] != data.edges[1]]
    sample = np.random.default_rng(0).permutation(edges.shape[1])[:_SAMPLED_EDGES]
    labels = data.labels[known]
    gaps = np.isnan(labels) if data.objective != "classes" else np.zeros(0, bool)
    return {"ids": ids[known], "labels": np.nan_to_num(labels), "gaps": gaps, "edges": ids[edges[:, sample]]}


def recall(memory: Arrays, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of `data` whose labels are remembered, and those labels.

    Another graph may use the same ids, such as 0, 1, 2. So the labels hold only if most of the sampled edges whose
    ends are both in `data` are there too, over and above those that chance would put there.
    """
    index = pd.Index(_hashed_ids(data))
    ends = index.get_indexer(pd.Index(memory["edges"].ravel())).reshape(2, -1)
    ends, nodes = ends[:, (ends >= 0).all(0)], index.get_indexer(pd.Index(memory["ids"]))
    is_kept = np.zeros(len(nodes), bool)
    if ends.size:
        linked = link_matrix(data.edges, data.num_nodes, directed=False)
        found, by_chance = (linked[ends[0], targets].mean() for targets in (ends[1], np.roll(ends[1], 1)))
        is_kept = (nodes >= 0) & (found > (1 + by_chance) / 2)
    labels = np.where(memory["gaps"], np.nan, memory["labels"]) if memory["gaps"].size else memory["labels"]
    return nodes[is_kept], labels[is_kept]


def _hashed_ids(data: Dataset) -> np.ndarray:
    digests = b"".join(
        hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest() for name in node_names(data)
    )
    return np.frombuffer(digests, "<i8").copy()
