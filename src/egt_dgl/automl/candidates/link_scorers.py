"""Turn matrices into the scorers of the quick link candidates.

A score is the inverse hyperbolic sine of a count or a product: its logarithm, or near zero the value itself. So a
weighted sum of scores multiplies the values.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from egt_dgl.automl.candidates.base import MaskedData
from egt_dgl.datasets.features import Matrix, dense
from egt_dgl.datasets.pairs import PairSpace
from egt_dgl.tasks.scorer import Scorer
from egt_dgl.utils.indexing import blocks_by_cost

CELLS_AT_ONCE = 2**22
_SPARSE_COST = 25  # of a step in a product of two sparse matrices, against one of a sparse and a dense matrix


def space_of(data: MaskedData) -> PairSpace:
    """Return the pairs that a link could join."""
    graph = data.unscaled
    relations = len(graph.links.relations.names) if graph.links and graph.links.relations else 0
    return PairSpace(graph.num_nodes, len(graph.sources) if graph.is_bipartite else None, data.directed, relations)


def as_scores(values: np.ndarray, unit: float) -> Tensor:
    """Return `asinh(values / unit)`, by way of `log1p`, which unlike `asinh` is vectorised on every processor."""
    scaled = torch.from_numpy(np.multiply(values, 1 / unit, dtype=np.float32))
    squares = scaled.square()
    return squares.div_(squares.add(1).sqrt_().add_(1)).add_(scaled.abs()).log1p_().copysign_(scaled)


def _add(total: Tensor, values: Matrix, unit: float, weight: float) -> None:
    if sparse.issparse(values):
        cells = torch.from_numpy((np.arange(len(total)) * total.shape[1]).repeat(values.getnnz(1)) + values.indices)
        total.view(-1).index_add_(0, cells, as_scores(values.data, unit).mul_(weight))
    else:
        total.add_(as_scores(values, unit), alpha=weight)


def of_matrix(data: MaskedData, matrix: sparse.csr_matrix, unit: float) -> Scorer:
    """Score the pair (u, v) by `matrix[u, v] / unit`."""
    targets = matrix[:, data.unscaled.destinations.start :]
    return Scorer.adding(
        lambda pairs: as_scores(np.ravel(dense(matrix[tuple(pairs)])), unit),
        lambda total, sources, weight: _add(total, targets[sources], unit, weight),
        targets.shape[1],
    )


def of_product(data: MaskedData, left: Callable[[np.ndarray], Matrix], right: Matrix, unit: float) -> Scorer:
    """Score the pair (u, v) by `left(u) · right[v] / unit`."""
    targets = right[data.unscaled.destinations.start :]
    columns = targets.T.tocsr() if sparse.issparse(right) else targets.T

    def add_rows(total: Tensor, sources: np.ndarray, weight: float) -> None:
        rows = left(sources)
        if sparse.issparse(rows) and sparse.issparse(right):
            steps = (columns.indptr[rows.indices + 1] - columns.indptr[rows.indices]).sum()
            if _SPARSE_COST * steps > len(sources) * (columns.nnz + 10 * sum(columns.shape)):
                rows = rows.toarray(order="F")
            elif 0.25 < steps / total.numel() < 8:  # The product is well filled, and its terms fit in memory.
                return _add(total, _dense_product(rows.tocsr(), columns), unit, weight)
        by_target = isinstance(rows, np.ndarray) and sparse.issparse(right)
        _add(total, (targets @ rows.T).T if by_target else rows @ columns, unit, weight)

    def pairs(pairs: np.ndarray) -> Tensor:
        order, found = np.argsort(pairs[0], kind="stable"), np.zeros(pairs.shape[1], np.float32)
        sources, ends = pairs[:, order]
        costs = right.getnnz(1)[ends] + 4096 if sparse.issparse(right) else np.full(len(order), right.shape[1])
        for block in blocks_by_cost(costs, CELLS_AT_ONCE):
            distinct, row = np.unique(sources[block], return_inverse=True)
            found[order[block]] = _dots(left(distinct), row, right[ends[block]])
        return as_scores(found, unit)

    return Scorer.adding(pairs, add_rows, targets.shape[0])


def _dense_product(left: sparse.csr_matrix, right: sparse.csr_matrix) -> np.ndarray:
    """Multiply two sparse matrices by adding all terms into a dense one, which spares finding the result's cells."""
    terms = right[left.indices]
    weighted = terms.data * left.data.repeat(np.diff(terms.indptr))
    shape = left.shape[0], right.shape[1]
    return sparse.csr_matrix((weighted, terms.indices, terms.indptr[left.indptr]), shape).toarray()


def _dots(left: Matrix, row: np.ndarray, right: Matrix) -> np.ndarray:
    """Return the dot product of `left[row[i]]` and `right[i]` for each i."""
    if not sparse.issparse(right):
        return (dense(left[row]) * right).sum(1)
    entries = right.tocoo()
    if not entries.nnz:
        return np.zeros(len(row))
    if sparse.issparse(left):
        left.sort_indices()
    return np.bincount(entries.row, np.ravel(left[row[entries.row], entries.col]) * entries.data, len(row))


def of_degrees(data: MaskedData, linked: sparse.csr_matrix) -> Scorer:
    """Score a pair by the product of its ends' degrees in the `[queries, nodes]` matrix, within its relation."""
    nodes, first_target, entries = linked.shape[1], data.unscaled.destinations.start, linked.tocoo()
    cells = entries.row.astype(np.int64) // nodes * nodes + entries.col
    out, into = (1 + np.bincount(x, entries.data, linked.shape[0]).astype(np.float32) for x in (entries.row, cells))
    into = into.reshape(-1, nodes)

    def add_rows(total: Tensor, sources: np.ndarray, weight: float) -> None:
        targets = into[sources // nodes if len(into) > 1 else 0, first_target:]
        _add(total, out[sources, None] * targets, 0.1, weight)

    return Scorer.adding(
        lambda pairs: as_scores(out[pairs[0]] * into[pairs[0] // nodes, pairs[1]], 0.1), add_rows, nodes - first_target
    )


def whatever_the_relation(data: MaskedData, scorer: Scorer) -> Scorer:
    """Let a scorer of pairs of nodes answer queries that also name a relation."""
    nodes, add_rows = data.unscaled.num_nodes, scorer.add_rows
    assert add_rows
    return Scorer.adding(
        lambda pairs: scorer.pairs(pairs % nodes),
        lambda total, sources, weight: add_rows(total, sources % nodes, weight),
        len(data.unscaled.destinations),
    )
