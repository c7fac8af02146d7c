"""The quick candidates for links store nothing: each scores pairs of nodes from the graph that it is given.

Most are a product of two matrices. Its logarithm, or near zero the product itself, is the score, so that a weighted
sum of scores multiplies the products.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from scipy import linalg, sparse
from torch import Tensor

from egt_dgl.automl.candidates.base import Candidate, MaskedData, Skipped, cached_without_labels
from egt_dgl.datasets.features import Matrix, dense
from egt_dgl.tasks.scorer import Scorer
from egt_dgl.utils.indexing import blocks_by_cost
from egt_dgl.utils.link_matrix import link_matrix

_CELLS_AT_ONCE = 2**22
_EASE_TARGETS = 5000  # the most popular ones; inverting their matrix takes seconds, and 300 MB
_MOST_PATHS = 2 * 10**9  # of two hops, in the whole graph


@cached_without_labels
def _linked(data: MaskedData) -> sparse.csr_matrix:
    return link_matrix(data.unscaled.edges, data.unscaled.num_nodes, data.directed).astype(np.float32)


@cached_without_labels
def _near(data: MaskedData) -> sparse.csr_matrix:
    return link_matrix(data.unscaled.edges, data.unscaled.num_nodes, False).astype(np.float32)


@cached_without_labels
def _degrees(data: MaskedData) -> np.ndarray:
    return _near(data).getnnz(1).astype(np.float32)


def _product(data: MaskedData, left: Callable[[np.ndarray], Matrix], right: Matrix, unit: float) -> Scorer:
    """The pair (u, v) scores asinh(left(u) · right[v] / unit)."""
    first_target = data.unscaled.destinations.start
    columns = right[first_target:].T.tocsr() if sparse.issparse(right) else right[first_target:].T

    def scaled(products: Matrix) -> Tensor:
        products = products * np.float32(1 / unit)
        return (
            torch.from_numpy(products.arcsinh().toarray())
            if sparse.issparse(products)
            else torch.tensor(products).asinh()
        )

    def rows(sources: np.ndarray) -> Tensor:
        return scaled(left(sources) @ columns)

    def pairs(pairs: np.ndarray) -> Tensor:
        order, found = np.argsort(pairs[0], kind="stable"), np.zeros(pairs.shape[1], np.float32)
        sources, targets = pairs[:, order]
        costs = right.getnnz(1)[targets] + 256 if sparse.issparse(right) else np.full(len(order), right.shape[1])
        for block in blocks_by_cost(costs, _CELLS_AT_ONCE):
            distinct, row = np.unique(sources[block], return_inverse=True)
            found[order[block]] = _dots(left(distinct), row, right[targets[block]])
        return scaled(found)

    return Scorer(pairs, rows)


def _dots(left: Matrix, row: np.ndarray, right: Matrix) -> np.ndarray:
    """Return the dot product of `left[row[i]]` and `right[i]` for each i."""
    if not sparse.issparse(right):
        return (dense(left[row]) * right).sum(1)
    entries = right.tocoo()
    if not entries.nnz:
        return np.zeros(len(row))
    left.sort_indices()
    return np.bincount(entries.row, left[row[entries.row], entries.col].A1 * entries.data, len(row))


def _popularity(data: MaskedData, _: float) -> Scorer:
    linked = _linked(data)
    out, into = (1 + linked.getnnz(axis).astype(np.float32)[:, None] for axis in (1, 0))
    return _product(data, out.__getitem__, into, 0.1)


def _two_hops(weight: Callable[[np.ndarray], np.ndarray], unit: float, data: MaskedData, _: float) -> Scorer:
    """Each common neighbour counts with a `weight` that follows from its degree."""
    near = _near(data)
    weighted = near @ sparse.diags(weight(_degrees(data).clip(min=2)))
    return _product(data, weighted.__getitem__, near, unit)


def _three_hops(data: MaskedData, _: float) -> Scorer:
    """Count the paths of three links, each divided by the roots of its inner nodes' degrees (Kovács et al. 2019)."""
    damped = _near(data) @ sparse.diags(_degrees(data).clip(min=1) ** -0.5)
    return _product(data, lambda sources: damped[sources] @ damped, _near(data), 0.1)


def _reverse_link(data: MaskedData, _: float) -> Scorer:
    each = sparse.identity(data.unscaled.num_nodes, np.float32, "csr")
    return _product(data, each.__getitem__, _linked(data), 1)


def _similar_features(data: MaskedData, _: float) -> Scorer:
    """Score a pair by the cosine of its ends' features."""
    values = data.scaled.features.without_offset().values
    lengths = np.sqrt(np.asarray((values.power(2) if sparse.issparse(values) else values**2).sum(1)).ravel())
    unit = sparse.diags(1 / lengths.clip(min=1e-12)) @ values
    return _product(data, unit.__getitem__, unit, 0.2)


def _ease(data: MaskedData, penalty: float) -> Scorer:
    """Fit a linear map from a source's targets to its further ones, in closed form (Steck 2019)."""
    linked, first_target = _linked(data), data.unscaled.destinations.start
    chosen = first_target + np.argsort(-linked.getnnz(0)[first_target:], kind="stable")[:_EASE_TARGETS]
    history = linked[:, chosen]
    gram = (history.T @ history).toarray()
    gram[np.diag_indices_from(gram)] += penalty
    inverse = linalg.inv(gram, overwrite_a=True)
    weights = np.ascontiguousarray(np.pad(inverse / -inverse.diagonal(), ((0, 0), (0, 1))))  # the last is for the rest
    np.fill_diagonal(weights, 0)
    column = np.full(linked.shape[0], len(chosen))
    column[chosen] = np.arange(len(chosen))

    def scores(sources: np.ndarray) -> Tensor:
        return torch.from_numpy(history[sources] @ weights).div_(0.05).asinh_()

    def pairs(pairs: np.ndarray) -> Tensor:
        found, (sources, row) = torch.zeros(pairs.shape[1]), np.unique(pairs[0], return_inverse=True)
        for block in blocks_by_cost(np.full(len(sources), len(chosen)), _CELLS_AT_ONCE):
            own = np.flatnonzero((row >= block.start) & (row < block.stop))
            found[own] = scores(sources[block])[row[own] - block.start, column[pairs[1, own]]]
        return found

    return Scorer(pairs, lambda sources: scores(sources)[:, column[first_target:]])


def _one_side(data: MaskedData) -> None:
    if data.unscaled.is_bipartite:
        raise Skipped("users and items have no common neighbours")


def _few_paths(data: MaskedData) -> None:
    if (_degrees(data).astype(float) ** 2).sum() > _MOST_PATHS:
        raise Skipped("too many paths for its time")


def _has_direction(data: MaskedData) -> None:
    if not data.directed:
        raise Skipped("the links have no direction")


def _has_sides_or_direction(data: MaskedData) -> None:
    if not data.unscaled.is_bipartite:
        _has_direction(data)
    _few_paths(data)


def _has_like_features(data: MaskedData) -> None:
    if data.scaled.features.are_constant or data.unscaled.is_bipartite:
        raise Skipped("the two ends have no features in common")


@dataclass(frozen=True, eq=False, kw_only=True)
class Heuristic(Candidate):
    """This candidate scores links by a fixed rule.

    Attributes:
        scorer: Builds the scores from the graph and the hyperparameter.
        check: Raises `Skipped` where the rule does not apply.
    """

    scorer: Callable[[MaskedData, float], Scorer]
    check: Callable[[MaskedData], None] = lambda _: None

    def fit(self, data: MaskedData) -> Self:
        """Check that the rule applies; there is nothing to learn."""
        self.check(data)
        return self

    def predict(self, data: MaskedData, items: np.ndarray) -> Scorer:
        """Return a scorer for all pairs of nodes, whatever the `items`."""
        return self.scorer(data, self.hyperparameter)


CANDIDATES: Sequence[Candidate] = (
    Heuristic(name="popularity", scorer=_popularity, baseline="popularity"),
    Heuristic(name="similar features", scorer=_similar_features, check=_has_like_features),
    Heuristic(
        name="common neighbours",
        scorer=partial(_two_hops, np.ones_like, 0.5),
        check=_one_side,
        baseline="common_neighbours",
    ),
    Heuristic(name="Adamic–Adar", scorer=partial(_two_hops, lambda degree: 1 / np.log(degree), 0.2), check=_one_side),
    Heuristic(name="resource allocation", scorer=partial(_two_hops, np.reciprocal, 0.02), check=_one_side),
    Heuristic(name="paths of three links", scorer=_three_hops, check=_few_paths),
    Heuristic(name="the reverse link", scorer=_reverse_link, check=_has_direction),
    Heuristic(name="EASE", scorer=_ease, check=_has_sides_or_direction, grid=(30, 150, 500)),
)
