"""Spread the known labels over the graph: as a candidate, as features, and to measure their reach."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from egt_dgl.automl.candidates.base import Candidate, MaskedData, Skipped, cached, cached_without_labels
from egt_dgl.automl.ensemble import binary_targets
from egt_dgl.datasets.label_inputs import MOST_LABEL_INPUTS, label_matrix

MOST_STEPS = 20
"""Label propagation takes this many steps, so no candidate reads a label from further away."""

_FOLDS, _FEATURE_STEPS = 10, 6


@cached_without_labels
def _adjacency(data: MaskedData) -> sparse.csr_matrix:
    """Return the matrix whose row v holds the sources of the edges into v."""
    source, target = data.unscaled.edges
    size = (data.unscaled.num_nodes,) * 2
    return sparse.csr_matrix(((source != target).astype(np.float32), (target, source)), size)


def _row_normalised(adjacency: sparse.csr_matrix) -> sparse.csr_matrix:
    return sparse.csr_matrix(adjacency.multiply(1 / adjacency.sum(1).A.clip(min=1)))


@cached_without_labels
def _undirected(data: MaskedData) -> sparse.csr_matrix:
    return _adjacency(data).maximum(_adjacency(data).T)


@cached_without_labels
def neighbour_mean(data: MaskedData) -> sparse.csr_matrix:
    """Return the matrix that averages over a node's neighbours, whichever way their edges run."""
    return _row_normalised(_undirected(data))


@cached_without_labels
def directed_means(data: MaskedData) -> list[sparse.csr_matrix]:
    """Return the matrix that averages over in-neighbours, and in a directed graph also that for out-neighbours."""
    adjacency = _adjacency(data)
    is_directed = data.fitted("directed", lambda: np.array([(adjacency != adjacency.T).nnz > 0]))[0]
    return [_row_normalised(x.tocsr()) for x in ([adjacency, adjacency.T] if is_directed else [adjacency])]


@cached_without_labels
def _symmetrically_normalised(data: MaskedData) -> sparse.csr_matrix:
    root = sparse.diags(_undirected(data).sum(1).A.ravel().clip(min=1) ** -0.5)
    return sparse.csr_matrix(root @ _undirected(data) @ root)


@cached
def _label_matrix(data: MaskedData) -> np.ndarray:
    """Return `label_matrix` of the known labels. Its first call in training stores their mean, or skips."""
    graph, outputs = data.unscaled, len(data.unscaled.label_names)
    is_costly = 1e-7 * (graph.edges.shape[1] + graph.num_nodes) * outputs > 2 * data.seconds
    if "prior" not in data.shared and (outputs > MOST_LABEL_INPUTS or is_costly):
        raise Skipped("too many classes or targets for its time")
    labels = label_matrix(graph.with_labels(data.labels), data.known)
    data.fitted("prior", lambda: labels[data.known, :-1].mean(0))
    return labels


def _hiding(labels: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    labels = labels.copy()
    labels[hidden] = 0
    return labels


def _smoothed_mean(data: MaskedData, sums: np.ndarray, smoothing: float) -> np.ndarray:
    """Turn sums of `label_matrix` rows into means, to which the mean of all labels adds the weight `smoothing`."""
    return (sums[:, :-1] + smoothing * data.shared["prior"]) / (sums[:, -1:] + np.float32(smoothing))


def _propagate(data: MaskedData, labels: np.ndarray, alpha: float, steps: int) -> np.ndarray:
    """Run label spreading (Zhou et al. 2004), or at an `alpha` of 1 propagation with fixed labels (Zhu et al. 2003)."""
    step = neighbour_mean(data) if alpha == 1 else _symmetrically_normalised(data) * np.float32(alpha)
    found = labels
    for _ in range(steps):
        found = np.where(labels[:, -1:] > 0, labels, step @ found) if alpha == 1 else step @ found + labels
    return found


@cached
def neighbour_labels(data: MaskedData, nodes: np.ndarray) -> np.ndarray:
    """Return, as features of `nodes`, the mean known label one hop away, two hops away, and after label spreading."""
    data, nodes = data.around(nodes, _FEATURE_STEPS)
    near, degrees = neighbour_mean(data), _undirected(data)[nodes].sum(1).A

    def compute(hidden: np.ndarray) -> np.ndarray:
        labels = _hiding(_label_matrix(data), hidden)
        first = [_smoothed_mean(data, (mean[nodes] @ labels) * degrees, 0.5) for mean in directed_means(data)]
        further = near[nodes] @ (near @ labels), _propagate(data, labels, 0.8, _FEATURE_STEPS)[nodes]
        return np.hstack([*first, *(_smoothed_mean(data, sums, 0.01) for sums in further)])

    return data.out_of_fold(compute, nodes, _FOLDS)


def label_coverage(data: MaskedData, nodes: np.ndarray, hops: int) -> np.ndarray:
    """Return for each of `nodes` the share of a random walk's first `hops` steps that end on another known label."""
    data, nodes = data.around(nodes, hops - 1)
    is_known = np.isin(np.arange(data.unscaled.num_nodes), data.known).astype(float)

    def compute(hidden: np.ndarray) -> np.ndarray:
        found, total = _hiding(is_known, hidden), np.zeros(len(nodes))
        for _ in range(hops):
            found = neighbour_mean(data) @ found
            total += found[nodes] / hops
        return total

    return data.out_of_fold(compute, nodes, _FOLDS)


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelPropagation(Candidate):
    """Label propagation learns nothing, and spreads the known labels with its hyperparameter as `alpha`."""

    def fit(self, data: MaskedData) -> Self:
        """Store the mean of the known labels, which is the answer for a node that none of them reaches."""
        _label_matrix(data)
        return self

    def predict(self, data: MaskedData, items: np.ndarray) -> np.ndarray:
        """Return the mean of the labels that reach each node, as logits or standardised values."""
        data, items = data.around(items, MOST_STEPS)

        def compute(hidden: np.ndarray) -> np.ndarray:
            return _propagate(data, _hiding(_label_matrix(data), hidden), self.hyperparameter, MOST_STEPS)[items]

        means = _smoothed_mean(data, data.out_of_fold(compute, items, _FOLDS), 1e-6)
        if (is_binary := binary_targets(data.unscaled.targets)) is None:
            return np.log(means + 0.005)
        return np.where(is_binary, 2 * np.arctanh(0.99 * means.clip(-1, 1)), means)
