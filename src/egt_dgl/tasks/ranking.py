"""Rank all candidates of a source, both for the scores of a report and for the suggestions."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from egt_dgl.datasets.ranking import Ranking
from egt_dgl.tasks.scorer import Scorer
from egt_dgl.utils.indexing import blocks_by_cost, upload

CELLS_AT_ONCE = 2**21
_FEWEST_ROWS = 16  # of a block; with fewer, reading all targets' vectors would cost more than the products
_GROUP = 32


def in_blocks(ranking: Ranking) -> Iterator[Ranking]:
    """Cut the sources into blocks whose scores fit in memory."""
    targets = len(ranking.tie_breaks)
    for block in blocks_by_cost(np.full(len(ranking.sources), targets), max(CELLS_AT_ONCE, _FEWEST_ROWS * targets)):
        yield ranking.rows(block)


def cells(matrix: sparse.csr_matrix, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the rows and the columns of the matrix's entries, on the device."""
    rows, columns = upload(np.array(matrix.nonzero(), np.int64), device)
    return rows, columns


def without(scores: Tensor, taken: sparse.csr_matrix) -> Tensor:
    """Set the scores of the `taken` pairs to minus infinity, in place."""
    return scores.index_put_(cells(taken, scores.device), torch.full((), -torch.inf, device=scores.device))


def _scored(scorer: Scorer, ranking: Ranking) -> Iterator[tuple[Ranking, Tensor, Tensor]]:
    """Yield each block of sources with its candidates' `[sources, targets]` scores, and the targets' tie-breaks."""
    tie_breaks = None
    for block in in_blocks(ranking):
        scores = without(scorer.rows(block.sources).float(), block.taken)
        if tie_breaks is None:
            tie_breaks = upload(ranking.tie_breaks.astype(np.float32), scores.device)
        yield block, scores, tie_breaks


def ranks(scorer: Scorer, ranking: Ranking) -> tuple[Tensor, Tensor]:
    """Return each held-out link's rank in its source's list, from 1, and the number of that source."""
    found = []
    for block, scores, tie_breaks in _scored(scorer, ranking):
        step = 1 + CELLS_AT_ONCE // 8 // len(tie_breaks)
        for rows, targets in zip(*(x.split(step) for x in cells(block.wanted, scores.device)), strict=True):
            # Comparisons in place give floats, which are vectorised where booleans are not.
            rivals, own = scores.index_select(0, rows), scores[rows, targets][:, None]
            is_earlier = (tie_breaks - tie_breaks[targets][:, None]).lt_(0)
            ahead = is_earlier.mul_(rivals.clone().eq_(own)).add_(rivals.gt_(own))
            found.append((1 + ahead.sum(1).int()).masked_fill_(own[:, 0].isnan(), len(tie_breaks)))
    return torch.cat(found), cells(ranking.wanted, found[0].device)[0]


def best_targets(scorer: Scorer, ranking: Ranking, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets that `ranks` places first to `count`-th, and their scores, each as `[sources, count]`.

    A source with fewer candidates has scores of minus infinity for the rest.
    """
    count = min(count, len(ranking.tie_breaks))
    found = [(np.zeros((0, count), np.int64), np.zeros((0, count), np.float32))]
    for _, scores, tie_breaks in _scored(scorer, ranking):
        values, targets = _top(scores, min(count + 1, len(tie_breaks)))
        if len(tied := (values[:, count:] == values[:, count - 1 : count]).any(1).nonzero()[:, 0]):
            rows, last = scores.index_select(0, tied), values[tied, count - 1 : count]
            priority = rows.clone().eq_(last).mul_(len(tie_breaks) - tie_breaks)
            targets[tied, :count] = _top(priority.add_(rows.gt_(last), alpha=2 * len(tie_breaks)), count)[1]
        found.append((targets[:, :count].cpu().numpy(), scores.gather(1, targets[:, :count]).cpu().numpy()))
    best, own = (np.concatenate(x) for x in zip(*found, strict=True))
    order = np.lexsort((ranking.tie_breaks[best], -own))
    return np.take_along_axis(best, order, 1), np.take_along_axis(own, order, 1)


def _top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Do as `topk` does, but sooner: a row's highest values lie in the groups of columns with the highest maxima."""
    groups = scores.shape[1] // _GROUP
    if groups <= 2 * count:
        return scores.topk(count)
    best = scores[:, : groups * _GROUP].unflatten(1, (_GROUP, groups)).amax(1).topk(count, sorted=False).indices
    members = (best[:, :, None] + groups * torch.arange(_GROUP, device=scores.device)).flatten(1)
    rest = torch.arange(groups * _GROUP, scores.shape[1], device=scores.device).expand(len(scores), -1)
    columns = torch.cat([members, rest], 1)
    values, places = scores.gather(1, columns).topk(count)
    return values, columns.gather(1, places)
