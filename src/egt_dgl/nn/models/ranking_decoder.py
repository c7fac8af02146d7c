"""A link decoder that can score a source against all targets in one product, and that sees common neighbours."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from egt_dgl.utils.indexing import blocks_by_cost, upload
from egt_dgl.utils.link_matrix import link_matrix

_MASKED = -1e4


class Grid(NamedTuple):
    """Some sources against some targets, and the evidence for the cells that have any."""

    sources: Tensor
    targets: Tensor
    cells: Tensor  # [2, cells]
    evidence: Tensor  # [cells, 2]


class Negatives(NamedTuple):
    """The sampled targets with which a step's links compete."""

    grid: Grid
    row_of_pair: Tensor
    taken: Tensor  # [2, cells]: those that are links, or hold one node twice
    log_share: float  # of all targets, that the sample is


class LinkEvidence(NamedTuple):
    log_degrees: Tensor
    of_pairs: Tensor  # [pairs, 2]
    negatives: Negatives | None = None


class CommonNeighbours:
    """On the host: the count of a pair's common neighbours, and the sum of their inverse degrees, both as logs."""

    def __init__(self, edges: np.ndarray, num_nodes: int, device: torch.device, bipartite: bool = False) -> None:
        near = link_matrix(edges, num_nodes, directed=False)
        self.log_degrees = upload(np.log1p(near.getnnz(1), dtype=np.float32), device)
        self._near = sparse.csr_matrix(near.shape, dtype=bool) if bipartite else near  # two sides have none in common
        self._degrees, self._device = self._near.getnnz(1), device
        self._weights = (1 + 1j / self._degrees.clip(min=1)).astype(np.complex64)  # one sum then gives both
        self._targets: np.ndarray | None = None

    def of_pairs(self, pairs: np.ndarray) -> Tensor:
        """The end of lower degree lists the candidates, so a hub costs nothing."""
        small, large = np.where(self._degrees[pairs[0]] <= self._degrees[pairs[1]], pairs, pairs[::-1])
        sums = np.zeros(len(small), np.complex64)
        for block in blocks_by_cost(1 + self._degrees[small], 2**22):
            paths = self._near[small[block]]
            if paths.nnz:
                paths.data = self._near[large[block].repeat(paths.getnnz(1)), paths.indices].A1
                sums[block] = paths @ self._weights
        return self._as_logs(sums)

    def grid(self, sources: np.ndarray, targets: np.ndarray) -> Grid:
        if targets is not self._targets:  # blocks of sources are ranked against the same ones
            self._targets, self._onward = targets, self._near[targets].multiply(self._weights).T.tocsr()
        sums = (self._near[sources] @ self._onward).tocoo()
        indices = (upload(x.astype(np.int64), self._device) for x in (sources, targets, np.stack([sums.row, sums.col])))
        return Grid(*indices, self._as_logs(sums.data))  # type: ignore[call-arg]

    def _as_logs(self, sums: np.ndarray) -> Tensor:
        return upload(np.log1p(np.column_stack([sums.real, 50 * sums.imag]), dtype=np.float32), self._device)


class RankingDecoder(nn.Module):
    """A dot product, plus a term for each end and its degree, plus a small MLP of the common neighbours.

    Unless it is `directed`, both directions score the same.
    """

    def __init__(self, width: int, directed: bool) -> None:
        super().__init__()
        self.target_map = nn.Linear(width, width + 1)
        self.source_map = nn.Linear(width, width + 1) if directed else None
        self.degree_weight = nn.Parameter(torch.full((), 0.5))
        self.evidence_weight = nn.Parameter(torch.ones(2))
        self.evidence_mlp = nn.Sequential(nn.Linear(2, 8, bias=False), nn.Tanh(), nn.Linear(8, 1, bias=False))

    def ends(self, nodes: Tensor, log_degrees: Tensor) -> tuple[Tensor, Tensor]:
        """Each node's vector as a source and as a target."""
        as_target = self.target_map(nodes).float()
        as_source = as_target if self.source_map is None else self.source_map(nodes).float()
        popularity, scale = (self.degree_weight * log_degrees)[:, None], nodes.shape[1] ** -0.25
        ones = torch.ones_like(popularity)
        return (
            torch.cat([as_source[:, 1:] * scale, as_source[:, :1] + popularity, ones], 1),
            torch.cat([as_target[:, 1:] * scale, ones, as_target[:, :1] + popularity], 1),
        )

    def _of_evidence(self, evidence: Tensor) -> Tensor:
        """Zero for no evidence."""
        return (evidence * self.evidence_weight).sum(1) + 4 * self.evidence_mlp(evidence)[:, 0]

    def of_pairs(self, ends: tuple[Tensor, Tensor], pairs: Tensor, evidence: Tensor) -> Tensor:
        return (ends[0].index_select(0, pairs[0]) * ends[1].index_select(0, pairs[1])).sum(1) + self._of_evidence(
            evidence
        )

    def of_grid(self, ends: tuple[Tensor, Tensor], grid: Grid) -> Tensor:
        scores = (ends[0].index_select(0, grid.sources) @ ends[1].index_select(0, grid.targets).T).float()
        flat = grid.cells[0] * len(grid.targets) + grid.cells[1]
        return scores.view(-1).index_add_(0, flat, self._of_evidence(grid.evidence).float()).view_as(scores)

    def forward(self, nodes: Tensor, pairs: Tensor, evidence: LinkEvidence) -> Tensor:
        """`[pairs, 1]`. With negatives, it is the log of a pair's odds against all its source's candidates together.

        The binary cross-entropy of that is the loss of a sampled softmax.
        """
        ends = self.ends(nodes, evidence.log_degrees)
        scores = self.of_pairs(ends, pairs, evidence.of_pairs)
        if negatives := evidence.negatives:
            rivals = self.of_grid(ends, negatives.grid)
            taken = negatives.taken[0] * rivals.shape[1] + negatives.taken[1]
            total = rivals.view(-1).index_fill_(0, taken, _MASKED).view_as(rivals).logsumexp(1) - negatives.log_share
            scores = scores - total.index_select(0, negatives.row_of_pair)
        return scores[:, None]
