"""Describe a node by its degrees, and a graph by its fingerprints, whatever the order of the nodes."""

import numpy as np
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.features import Features, Matrix, dense
from egt_dgl.datasets.molecule_descriptors import BITS, molecule_descriptors

_RADIUS, _DEGREES, _MOST_SUMMED = 3, 8, 512


def degree_profile(edges: np.ndarray, num_nodes: int) -> np.ndarray:
    """Return the log of each node's in- and out-degree, and the mean, spread, least and most of its neighbours'.

    This is the local degree profile of Cai and Wang (2018).
    """
    source, target = edges[:, edges[0] != edges[1]]
    into, out = (np.bincount(end, minlength=num_nodes) for end in (target, source))
    near = np.log1p(into)[source]
    mean, square = (np.bincount(target, x, num_nodes) / into.clip(min=1) for x in (near, near**2))
    least, most = np.where(into > 0, np.inf, 0), np.zeros(num_nodes)
    np.minimum.at(least, target, near)
    np.maximum.at(most, target, near)
    spread = np.sqrt((square - mean**2).round(9).clip(min=0))
    return np.column_stack([np.log1p(into), np.log1p(out), mean, spread, least, most]).astype(np.float32)


def summed_features(data: Dataset) -> Matrix:
    """Return for each graph the sum of its nodes' features."""
    members = sparse.csr_matrix((np.ones(data.num_nodes), np.arange(data.num_nodes), np.r_[0, data.sizes.cumsum()]))
    return (members @ data.features.without_offset().values).astype(np.float32)


def graph_descriptors(data: Dataset) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Return for each graph some numeric descriptors, and the log of the counts of its substructures.

    Molecules with SMILES get RDKit's descriptors, Morgan fingerprint and MACCS keys. Other graphs get the counts of
    their Weisfeiler-Lehman subtrees, of which a Morgan fingerprint is the chemist's form.
    """
    graph, graphs = data.graph_of_node, len(data.sizes)
    degrees = np.bincount(data.edges[1], minlength=data.num_nodes)
    by_degree = dense(_counts(graph, degrees.clip(max=_DEGREES), (graphs, _DEGREES + 1)))
    sums = dense(summed_features(data)[:, :_MOST_SUMMED])
    totals = np.column_stack([np.bincount(graph, degrees, graphs), by_degree, sums])
    numbers = [data.sizes[:, None], totals, totals / data.sizes[:, None].clip(min=1)]
    if data.smiles is None:
        return np.hstack(numbers, dtype=np.float32), _subtrees(data).log1p()
    properties, counts = molecule_descriptors(tuple(data.smiles), bool(data.reading.get("rdkit_counts")))
    return np.hstack([*numbers, properties], dtype=np.float32), counts.log1p()


def graph_features(data: Dataset) -> Features:
    """Return `graph_descriptors` as one table, unscaled, for a network to read."""
    numbers, counts = graph_descriptors(data)
    values = sparse.hstack([sparse.csr_matrix(numbers), counts], "csr", np.float32)
    return Features(values, [str(column) for column in range(values.shape[1])], numeric=numbers.shape[1])


def _counts(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _subtrees(data: Dataset) -> sparse.csr_matrix:
    source, target = data.edges
    colours, bonds = _row_hashes(data.features), _row_hashes(data.edge_features) if data.edge_features else np.uint64(1)
    seen = [colours]
    for _ in range(_RADIUS):
        around = np.zeros_like(colours)
        np.add.at(around, target, _mixed(colours[source] + bonds))
        seen.append(colours := _mixed(_mixed(colours) * np.uint64(3) + around))
    bits = (np.concatenate(seen) % np.uint64(BITS)).astype(np.int64)
    return _counts(np.tile(data.graph_of_node, len(seen)), bits, (len(data.sizes), BITS))


def _row_hashes(features: Features) -> np.ndarray:
    """Hash each row's rounded values, so that categories count exactly and standardised measurements coarsely."""
    rounded = sparse.csr_matrix(features.without_offset().values).rint().astype(np.int64)
    return _mixed((rounded @ _mixed(np.arange(features.width, dtype=np.uint64)).view(np.int64)).view(np.uint64))


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's hash."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
