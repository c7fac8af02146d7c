"""The ranking decoder scores a source against all targets in one product, and sees their common neighbours."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from egt_dgl.utils.indexing import blocks_by_cost, upload
from egt_dgl.utils.link_matrix import link_matrix

_MASKED = -1e4


class Grid(NamedTuple):
    """A grid sets some sources against some targets, with the evidence for the cells that have any."""

    sources: Tensor
    targets: Tensor
    cells: Tensor  # [2, cells]
    evidence: Tensor  # [cells, 2]


class Negatives(NamedTuple):
    """Negatives are the sampled targets with which a step's links compete."""

    grid: Grid
    row_of_pair: Tensor
    taken: Tensor  # [2, cells]: those that are links, or hold one node twice
    log_share: float  # the log of the sample's share of all targets


class LinkEvidence(NamedTuple):
    """The decoder is given these structural features of the graph, beside the nodes' embeddings."""

    log_degrees: Tensor
    of_pairs: Tensor  # [pairs, 2]
    negatives: Negatives | None = None


class CommonNeighbours:
    """A pair's common neighbours are counted on the host, and their inverse degrees summed. Both are given as logs."""

    def __init__(self, edges: np.ndarray, num_nodes: int, device: torch.device, bipartite: bool = False) -> None:
        near = link_matrix(edges, num_nodes, directed=False)
        self.log_degrees = upload(np.log1p(near.getnnz(1), dtype=np.float32), device)
        self._near = sparse.csr_matrix(near.shape, dtype=bool) if bipartite else near  # two sides have none in common
        self._degrees, self._device = self._near.getnnz(1), device
        self._weights = (1 + 1j / self._degrees.clip(min=1)).astype(np.complex64)  # one sum then gives both
        self._targets: np.ndarray | None = None

    def of_pairs(self, pairs: np.ndarray) -> Tensor:
        """Return `[pairs, 2]` evidence. The end of lower degree lists the candidates, so a hub costs nothing."""
        pairs = pairs % len(self._degrees)
        small, large = np.where(self._degrees[pairs[0]] <= self._degrees[pairs[1]], pairs, pairs[::-1])
        sums = np.zeros(len(small), np.complex64)
        for block in blocks_by_cost(1 + self._degrees[small], 2**22):
            paths = self._near[small[block]]
            if paths.nnz:
                paths.data = self._near[large[block].repeat(paths.getnnz(1)), paths.indices].A1
                sums[block] = paths @ self._weights
        return self._as_logs(sums)

    def grid(self, sources: np.ndarray, targets: np.ndarray) -> Grid:
        """Return the evidence for each of the sources against each of the targets."""
        if targets is not self._targets:  # blocks of sources are ranked against the same ones
            self._targets, self._onward = targets, self._near[targets].multiply(self._weights).T.tocsr()
        sums = (self._near[sources % len(self._degrees)] @ self._onward).tocoo()
        indices = (upload(x.astype(np.int64), self._device) for x in (sources, targets, np.stack([sums.row, sums.col])))
        return Grid(*indices, self._as_logs(sums.data))  # type: ignore[call-arg]

    def _as_logs(self, sums: np.ndarray) -> Tensor:
        return upload(np.log1p(np.column_stack([sums.real, 50 * sums.imag]), dtype=np.float32), self._device)


class RankingDecoder(nn.Module):
    """The score is a dot product, plus a term for each end and its degree, plus a small MLP of common neighbours.

    Args:
        width: The width of the nodes' embeddings.
        directed: Whether the two directions of a pair may score differently.
        relations: The number of link types. Each scales the source's vector, as in DistMult (Yang et al. 2015), and
            if links are directed also shifts it. A source is then numbered `relation * nodes + source`.
    """

    def __init__(self, width: int, directed: bool, relations: int = 0) -> None:
        super().__init__()
        self.target_map = nn.Linear(width, width + 1)
        self.source_map = nn.Linear(width, width + 1) if directed else None
        self.degree_weight = nn.Parameter(torch.full((), 0.5))
        self.evidence_weight = nn.Parameter(torch.ones(2))
        self.evidence_mlp = nn.Sequential(nn.Linear(2, 8, bias=False), nn.Tanh(), nn.Linear(8, 1, bias=False))
        self.relation_scale = nn.Parameter(torch.randn(relations, width)) if relations else None
        self.relation_shift = nn.Parameter(torch.zeros(relations, width)) if relations and directed else None

    def ends(self, nodes: Tensor, log_degrees: Tensor) -> tuple[Tensor, Tensor]:
        """Return each node's vector as a source and as a target."""
        as_target = self.target_map(nodes).float()
        as_source = as_target if self.source_map is None else self.source_map(nodes).float()
        popularity, scale = (self.degree_weight * log_degrees)[:, None], nodes.shape[1] ** -0.25
        ones = torch.ones_like(popularity)
        return (
            torch.cat([as_source[:, 1:] * scale, as_source[:, :1] + popularity, ones], 1),
            torch.cat([as_target[:, 1:] * scale, ones, as_target[:, :1] + popularity], 1),
        )

    def _of_sources(self, vectors: Tensor, sources: Tensor) -> Tensor:
        if self.relation_scale is None:
            return vectors.index_select(0, sources)
        own, relations = vectors.index_select(0, sources % len(vectors)), sources // len(vectors)
        moved = own[:, :-2] * self.relation_scale.index_select(0, relations)
        if self.relation_shift is not None:
            moved = moved + self.relation_shift.index_select(0, relations)
        return torch.cat([moved, own[:, -2:]], 1)

    def _of_evidence(self, evidence: Tensor) -> Tensor:
        """Score the common neighbours. A pair that has none gets zero."""
        return (evidence * self.evidence_weight).sum(1) + 4 * self.evidence_mlp(evidence)[:, 0]

    def of_pairs(self, ends: tuple[Tensor, Tensor], pairs: Tensor, evidence: Tensor) -> Tensor:
        """Return the `[pairs]` scores of `[2, pairs]` nodes, whose vectors are among the `ends`."""
        products = self._of_sources(ends[0], pairs[0]) * ends[1].index_select(0, pairs[1])
        return products.sum(1) + self._of_evidence(evidence)

    def of_grid(self, sources: Tensor, targets: Tensor, grid: Grid) -> Tensor:
        """Return `[sources, targets]` scores, from all nodes' vectors as sources and those of the grid's targets."""
        scores = (self._of_sources(sources, grid.sources) @ targets.T).float()
        flat = grid.cells[0] * len(grid.targets) + grid.cells[1]
        return scores.view(-1).index_add_(0, flat, self._of_evidence(grid.evidence).float()).view_as(scores)

    def forward(self, nodes: Tensor, pairs: Tensor, evidence: LinkEvidence) -> Tensor:
        """Return `[pairs, 1]` scores, or with negatives each pair's log odds against all its source's candidates.

        The binary cross-entropy of those odds is the loss of a sampled softmax.
        """
        ends = self.ends(nodes, evidence.log_degrees)
        scores = self.of_pairs(ends, pairs, evidence.of_pairs)
        if negatives := evidence.negatives:
            rivals = self.of_grid(ends[0], ends[1].index_select(0, negatives.grid.targets), negatives.grid)
            taken = negatives.taken[0] * rivals.shape[1] + negatives.taken[1]
            total = rivals.view(-1).index_fill_(0, taken, _MASKED).view_as(rivals).logsumexp(1) - negatives.log_share
            scores = scores - total.index_select(0, negatives.row_of_pair)
        return scores[:, None]
