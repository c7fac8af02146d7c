"""The ranks that a scorer gives the held-out links among all candidates."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from egt_dgl.datasets.ranking import Ranking
from egt_dgl.tasks.scorer import Scorer
from egt_dgl.utils.indexing import blocks_by_cost, upload

CELLS_AT_ONCE = 2**21


def in_blocks(ranking: Ranking) -> Iterator[Ranking]:
    """Cut the sources into blocks whose scores fit in memory."""
    for block in blocks_by_cost(ranking.wanted.getnnz(1).astype(np.int64) * ranking.wanted.shape[1], CELLS_AT_ONCE):
        yield Ranking(*(x[block] for x in ranking))


def cells(matrix: sparse.csr_matrix, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the rows and the columns of the matrix's entries, on the device."""
    rows, columns = upload(np.array(matrix.nonzero(), np.int64), device)
    return rows, columns


def without(scores: Tensor, taken: sparse.csr_matrix) -> Tensor:
    """Set the scores of the `taken` pairs to minus infinity."""
    return scores.float().index_put(cells(taken, scores.device), torch.full((), -torch.inf, device=scores.device))


def ranks(scorer: Scorer, ranking: Ranking) -> tuple[Tensor, Tensor]:
    """Return each held-out link's rank in its source's list, from 1, and the number of that source.

    Ties fall in one fixed random order.
    """
    found, order = [], np.random.default_rng(0).permutation(ranking.wanted.shape[1]).astype(np.int32)
    for block in in_blocks(ranking):
        scores = without(scorer.rows(block.sources), block.taken)
        (rows, targets), turn = cells(block.wanted, scores.device), upload(order, scores.device)
        for rows_, targets_ in zip(*(x.split(1 + CELLS_AT_ONCE // len(order)) for x in (rows, targets)), strict=True):
            rivals, own = scores.index_select(0, rows_), scores[rows_, targets_][:, None]
            ahead = (rivals > own).logical_or_((rivals == own).logical_and_(turn < turn[targets_][:, None]))
            found.append(1 + ahead.sum(1, dtype=torch.int32))
    return torch.cat(found), cells(ranking.wanted, found[0].device)[0]
