"""These scorers of links read the graph's structure: degrees, short paths, and the sources that share targets."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import linalg, sparse
from torch import Tensor

from egt_dgl.automl.candidates import link_scorers
from egt_dgl.automl.candidates.base import MaskedData, cached_without_labels
from egt_dgl.automl.candidates.link_scorers import as_scores, of_degrees, of_matrix, of_product, space_of
from egt_dgl.tasks.known_links import known_links
from egt_dgl.tasks.scorer import Scorer
from egt_dgl.utils.indexing import blocks_by_cost
from egt_dgl.utils.link_matrix import link_matrix

_EASE_TARGETS = 5000  # the most popular ones; inverting their matrix takes seconds, and 300 MB


@cached_without_labels
def linked(data: MaskedData) -> sparse.csr_matrix:
    """Return the adjacency matrix of the links, whatever their relations."""
    return link_matrix(data.unscaled.edges, data.unscaled.num_nodes, data.directed).astype(np.float32)


@cached_without_labels
def _near(data: MaskedData) -> sparse.csr_matrix:
    return link_matrix(data.unscaled.edges, data.unscaled.num_nodes, False).astype(np.float32)


@cached_without_labels
def degrees(data: MaskedData) -> np.ndarray:
    """Return the number of each node's neighbours, in either direction."""
    return _near(data).getnnz(1).astype(np.float32)


def popularity(data: MaskedData, _: float) -> Scorer:
    """Score a pair by the product of its ends' degrees."""
    space = space_of(data)
    return of_degrees(data, space.matrix(known_links(data.unscaled, space)))


def two_hops(weight: Callable[[np.ndarray], np.ndarray], unit: float, data: MaskedData, _: float) -> Scorer:
    """Count the common neighbours, each with a `weight` that follows from its degree."""
    near = _near(data)
    weighted = near @ sparse.diags(weight(degrees(data).clip(min=2)))
    return of_product(data, weighted.__getitem__, near, unit)


def three_hops(data: MaskedData, _: float) -> Scorer:
    """Count the paths of three links, each divided by the roots of its inner nodes' degrees (Kovács et al. 2019)."""
    damped = _near(data) @ sparse.diags(degrees(data).clip(min=1) ** -0.5)
    return of_product(data, lambda sources: damped[sources] @ damped, _near(data), 0.1)


def reverse_link(data: MaskedData, _: float) -> Scorer:
    """Score a pair by whether a link runs the other way."""
    return of_matrix(data, linked(data).T.tocsr(), 1)


def ease(data: MaskedData, penalty: float) -> Scorer:
    """Fit a linear map from a source's targets to its further ones, in closed form (Steck 2019)."""
    links, span = linked(data), data.unscaled.destinations
    chosen = np.sort(np.argsort(-links.getnnz(0)[span.start :], kind="stable")[:_EASE_TARGETS])
    history = links[:, span.start + chosen]
    gram = (history.T @ history).toarray(order="F")
    gram[np.diag_indices_from(gram)] += penalty
    inverse = linalg.inv(gram, overwrite_a=True)
    weights = np.divide(inverse, -inverse.diagonal(), order="C")
    np.fill_diagonal(weights, 0)
    column = np.full(span.stop, -1)
    column[span.start + chosen] = np.arange(len(chosen))

    def scores(sources: np.ndarray) -> Tensor:
        return as_scores(history[sources] @ weights, 0.05)

    def pairs(pairs: np.ndarray) -> Tensor:
        found, (sources, row) = torch.zeros(pairs.shape[1]), np.unique(pairs[0], return_inverse=True)
        for block in blocks_by_cost(np.full(len(sources), len(chosen)), link_scorers.CELLS_AT_ONCE):
            own = np.flatnonzero((row >= block.start) & (row < block.stop) & (column[pairs[1]] >= 0))
            found[own] = scores(sources[block])[row[own] - block.start, column[pairs[1, own]]]
        return found

    def add_rows(total: Tensor, sources: np.ndarray, weight: float) -> None:
        total.scatter_add_(1, torch.from_numpy(chosen).expand(len(sources), -1), scores(sources).mul_(weight))

    return Scorer.adding(pairs, add_rows, len(span))
