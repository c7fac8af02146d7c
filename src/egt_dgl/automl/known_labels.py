"""A node model takes labels as inputs: those in the data at hand, and those that it remembers by id from training."""

import hashlib
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.automl.candidates.base import Arrays
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import warn
from egt_dgl.tasks.scalings import node_names

_SAMPLED_EDGES = 1000
_LEAST_KEPT = 0.05  # the share of those edges that the same nodes still have, beyond what chance gives


class KnownLabels(NamedTuple):
    """Known labels are inputs. They are held here in the form that `MaskedData.with_labels` takes."""

    nodes: np.ndarray
    labels: np.ndarray
    folds: np.ndarray


def remember(data: Dataset, known: np.ndarray) -> Arrays:
    """Return the `known` nodes' hashed ids and labels, with samples that show when the same ids mean other nodes."""
    ids, edges = item_hashes(data), data.edges[:, data.edges[0] != data.edges[1]]
    sample, labels = np.random.default_rng(0).permutation(edges.shape[1])[:_SAMPLED_EDGES], data.labels[known]
    return {
        "ids": ids[known],
        "labels": np.nan_to_num(labels),
        "gaps": np.isnan(labels),
        "features": _feature_digests(data, known),
        "edges": ids[edges[:, sample]],
    }


def known_labels(memory: Arrays, data: Dataset, remembered: bool | None = None) -> KnownLabels:
    """Gather the labels of `data`, and fill their gaps with the remembered labels of the same ids.

    Args:
        memory: What `remember` returned in training.
        data: The data at hand, with its labels coded as the model's are.
        remembered: Whether the ids mean the nodes that they meant in training. By default they do, unless the nodes
            have nothing in common with those, as when two graphs each number their nodes from 0.
    """
    ids, labels = item_hashes(data), data.labels.astype(np.result_type(data.labels, memory["labels"]))
    index, folds = pd.Index(ids), ids.view(np.uint64) >> np.uint64(1)
    rows = np.flatnonzero((nodes := index.get_indexer(pd.Index(memory["ids"]))) >= 0)
    nodes, folds = nodes[rows], folds.astype(np.int64)
    if remembered is None and len(rows) and not _are_the_same_nodes(memory, data, index, nodes, rows):
        remembered = False
        warn(
            f"{data.name}: {len(rows):,} nodes have ids from the model's training, but are nothing like those nodes, "
            "so its labels are not used for them. If they are the same nodes, pass --remembered-labels "
            "(remembered_labels=True); if not, --no-remembered-labels"
        )
    if remembered is not False:
        stored, given = memory["labels"][rows], labels[nodes]
        is_blank = given < 0 if labels.ndim == 1 else np.isnan(given) & ~memory["gaps"][rows]
        labels[nodes], folds[nodes] = np.where(is_blank, stored, given), rows
    known = np.flatnonzero(data.with_labels(labels).labelled)
    return KnownLabels(known, labels[known], folds[known])


def _are_the_same_nodes(memory: Arrays, data: Dataset, index: pd.Index, nodes: np.ndarray, rows: np.ndarray) -> bool:
    """Say whether the `nodes` could be the memory's `rows`: their features correlate, or some of their edges remain."""
    then, now = memory["features"][rows], _feature_digests(data, nodes)
    has_features = len(rows) > 2 and np.ptp(then) > 0 and np.ptp(now) > 0
    if has_features and np.corrcoef(then, now)[0, 1] > 0.3:
        return True
    ends = index.get_indexer(pd.Index(memory["edges"].ravel())).reshape(2, -1)
    source, target = ends[:, (ends >= 0).all(0)]
    if has_features and pd.to_numeric(pd.Series(data.item_ids), errors="coerce").le(data.num_nodes).all():
        return False  # The ids are mere row numbers, and many graphs, such as meshes, have the same edges.
    edges = data.edges[:, np.isin(data.edges[0], source)]
    keys = edges[0] * data.num_nodes + edges[1]
    found, by_chance = (np.isin(source * data.num_nodes + np.roll(target, by), keys).sum() for by in (0, 1))
    beyond_chance = by_chance + 5 * np.sqrt(by_chance + 1) + _LEAST_KEPT * len(source)
    return bool(found >= min(0.9 * len(source), beyond_chance))


def item_hashes(data: Dataset) -> np.ndarray:
    """Hash what identifies each item: a node's id, a row's keys, a molecule's SMILES, or a graph's id and content."""
    if data.targets.keys is not None:
        names = list(map(str, data.targets.keys.astype(str).to_numpy().tolist()))
    else:
        names = node_names(data) if data.smiles is None else list(data.smiles)
    if data.graph.collection and data.smiles is None:  # whose id may be no more than its place in a file
        weights = np.bincount(data.edges[1], minlength=data.num_nodes) ** 1.5
        content = np.bincount(data.graph_of_node, weights + _feature_digests(data, np.arange(data.num_nodes)))
        names = [f"{name} {number:.6g}" for name, number in zip(names, content, strict=True)]
    digests = (hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(digests), "<i8").copy()


def _feature_digests(data: Dataset, nodes: np.ndarray) -> np.ndarray:
    """Return one number for each node's features. Their logarithms are summed, so that no column drowns the others."""
    values = sparse.csr_matrix(data.features.values[nodes], dtype=np.float64)
    values.data = np.arcsinh(np.nan_to_num(values.data))
    return values @ np.sin(1.0 + np.arange(values.shape[1]))
