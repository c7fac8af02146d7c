"""Methods for links. None stores anything: each scores from the graph that it is given.

Most are a product of two matrices. Its logarithm, or near zero the product itself, is the score, so that a blend of
methods multiplies their evidence.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy import linalg, sparse
from torch import Tensor

from egt_dgl.datasets.dataset import Matrix, dense
from egt_dgl.methods.method import Arrays, Evidence, Method, Skipped
from egt_dgl.methods.scorer import Scorer
from egt_dgl.utils.indexing import blocks_by_cost
from egt_dgl.utils.link_matrix import link_matrix

_CELLS_AT_ONCE = 2**22
_EASE_TARGETS = 5000  # the most popular ones; inverting their matrix takes seconds, and 300 MB
_MOST_PATHS = 2 * 10**9  # of two hops, in the whole graph


def _linked(evidence: Evidence) -> sparse.csr_matrix:
    return link_matrix(evidence.data.edges, evidence.data.num_nodes, evidence.directed).astype(np.float32)


def _near(evidence: Evidence) -> sparse.csr_matrix:
    return link_matrix(evidence.data.edges, evidence.data.num_nodes, False).astype(np.float32)


def _degrees(evidence: Evidence) -> np.ndarray:
    return evidence.cached(_near).getnnz(1).astype(np.float32)


def _product(evidence: Evidence, left: Callable[[np.ndarray], Matrix], right: Matrix, unit: float) -> Scorer:
    """The pair (u, v) scores asinh(left(u) · right[v] / unit)."""
    first_target = evidence.data.num_sources or 0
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
    """Of `left[row[i]]` and `right[i]`."""
    if not sparse.issparse(right):
        return (dense(left[row]) * right).sum(1)
    entries = right.tocoo()
    if not entries.nnz:
        return np.zeros(len(row))
    left.sort_indices()
    return np.bincount(entries.row, left[row[entries.row], entries.col].A1 * entries.data, len(row))


def _popularity(evidence: Evidence, _: float) -> Scorer:
    linked = evidence.cached(_linked)
    out, into = (1 + linked.getnnz(axis).astype(np.float32)[:, None] for axis in (1, 0))
    return _product(evidence, out.__getitem__, into, 0.1)


def _two_hops(weight: Callable[[np.ndarray], np.ndarray], unit: float, evidence: Evidence, _: float) -> Scorer:
    """Each common neighbour counts with a `weight` that follows from its degree."""
    near = evidence.cached(_near)
    weighted = near @ sparse.diags(weight(evidence.cached(_degrees).clip(min=2)))
    return _product(evidence, weighted.__getitem__, near, unit)


def _three_hops(evidence: Evidence, _: float) -> Scorer:
    """Paths of three links, each divided by the roots of its inner nodes' degrees (Kovács et al. 2019)."""
    damped = evidence.cached(_near) @ sparse.diags(evidence.cached(_degrees).clip(min=1) ** -0.5)
    return _product(evidence, lambda sources: damped[sources] @ damped, evidence.cached(_near), 0.1)


def _reverse_link(evidence: Evidence, _: float) -> Scorer:
    each = sparse.identity(evidence.data.num_nodes, np.float32, "csr")
    return _product(evidence, each.__getitem__, evidence.cached(_linked), 1)


def _similar_features(evidence: Evidence, _: float) -> Scorer:
    """The cosine."""
    values = evidence.data.features.without_offset().values
    lengths = np.sqrt(np.asarray((values.power(2) if sparse.issparse(values) else values**2).sum(1)).ravel())
    unit = sparse.diags(1 / lengths.clip(min=1e-12)) @ values
    return _product(evidence, unit.__getitem__, unit, 0.2)


def _ease(evidence: Evidence, penalty: float) -> Scorer:
    """A linear map from a source's targets to its further ones, in closed form (Steck 2019)."""
    linked, first_target = evidence.cached(_linked), evidence.data.num_sources or 0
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


def _one_side(evidence: Evidence) -> None:
    if evidence.data.num_sources is not None:
        raise Skipped("users and items have no common neighbours")


def _few_paths(evidence: Evidence) -> None:
    if (evidence.cached(_degrees).astype(float) ** 2).sum() > _MOST_PATHS:
        raise Skipped("too many paths for its time")


def _has_direction(evidence: Evidence) -> None:
    if not evidence.directed:
        raise Skipped("the links have no direction")


def _has_sides_or_direction(evidence: Evidence) -> None:
    if evidence.data.num_sources is None:
        _has_direction(evidence)
    _few_paths(evidence)


def _has_like_features(evidence: Evidence) -> None:
    if evidence.data.features.are_constant or evidence.data.num_sources is not None:
        raise Skipped("the two ends have no features in common")


@dataclass(frozen=True)
class Rule:
    name: str
    scorer: Callable[[Evidence, float], Scorer]
    check: Callable[[Evidence], None] = lambda _: None
    reported_as: str | None = None
    options: Sequence[float] = (0,)
    uses_labels: bool = False

    def fit(self, evidence: Evidence, option: float) -> Arrays:
        self.check(evidence)
        return {}

    def outputs(self, arrays: Arrays, option: float, evidence: Evidence, items: np.ndarray) -> Scorer:
        return self.scorer(evidence, option)


METHODS: Sequence[Method] = (
    Rule("popularity", _popularity, reported_as="popularity"),
    Rule("similar features", _similar_features, _has_like_features),
    Rule("common neighbours", partial(_two_hops, np.ones_like, 0.5), _one_side, "common_neighbours"),
    Rule("Adamic–Adar", partial(_two_hops, lambda degree: 1 / np.log(degree), 0.2), _one_side),
    Rule("resource allocation", partial(_two_hops, np.reciprocal, 0.02), _one_side),
    Rule("paths of three links", _three_hops, _few_paths),
    Rule("the reverse link", _reverse_link, _has_direction),
    Rule("EASE", _ease, _has_sides_or_direction, options=(30, 150, 500)),
)
