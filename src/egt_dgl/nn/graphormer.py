"""Graphormer (Ying et al. 2021)."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from egt_dgl.attention.adjacency import Adjacency
from egt_dgl.errors import InputError, import_dgl
from egt_dgl.nn.embedding import Embedding, Inputs
from egt_dgl.nn.pooling import Members
from egt_dgl.settings import Settings

MAX_NODES = 2_000
_MAX_DEGREE, _MAX_DISTANCE = 64, 20
_UNREACHABLE, _TOKEN, _PADDING = range(_MAX_DISTANCE + 1, _MAX_DISTANCE + 4)
_PAIRS_IN_MEMORY = 2**22


def check_sizes(sizes: Sequence[int] | np.ndarray) -> None:
    if max(sizes, default=0) > MAX_NODES:
        raise InputError(
            f"Graphormer's attention is dense, so it takes graphs of up to {MAX_NODES:,} nodes, not {max(sizes):,}"
        )


def shortest_paths(edges: np.ndarray, sizes: Sequence[int] | np.ndarray) -> list[Tensor]:
    """For each graph, entry (u, v) codes the distance from v to u."""
    check_sizes(sizes)
    n, ends, codes = sum(sizes), np.cumsum(sizes), []
    adjacency = sparse.csr_matrix((np.ones(edges.shape[1]), (edges[1], edges[0])), shape=(n, n))
    for start, end in zip(ends - sizes, ends, strict=True):
        hops = csgraph.shortest_path(adjacency[start:end, start:end], "D", unweighted=True)
        codes.append(torch.from_numpy(np.where(np.isinf(hops), _UNREACHABLE, hops.clip(max=_MAX_DISTANCE))).byte())
    return codes


class Graphormer(nn.Module):
    """Dense pre-norm attention within each graph, on `dgl.nn.GraphormerLayer`.

    Nodes gain embeddings of their in- and out-degree, each head adds a learned bias for the
    shortest-path distance to its scores, and a graph token joined to every node is the readout.
    """

    def __init__(self, embedding: Embedding, settings: Settings) -> None:
        super().__init__()
        width, dropout, layer = settings.width, settings.dropout, import_dgl().nn.GraphormerLayer
        self.embedding = embedding
        self.in_degree, self.out_degree = (nn.Embedding(_MAX_DEGREE + 1, width) for _ in range(2))
        self.distance_bias = nn.Parameter(torch.randn(_PADDING, settings.heads))
        self.token = nn.Parameter(torch.randn(1, 1, width))
        options = {"norm_first": True, "dropout": dropout, "attn_dropout": dropout, "activation": nn.GELU()}
        self.layers = nn.ModuleList(
            layer(width, settings.ffn_ratio * width, settings.heads, **options) for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(
        self,
        graphs: Sequence[Adjacency],
        feat: Inputs,
        *,
        members: Members,
        distances: Sequence[Tensor] | None = None,
    ) -> Tensor:
        graph, sizes = graphs[0], members.sizes.tolist()
        if distances is None:
            distances = shortest_paths(torch.stack([graph.src, graph.dst]).cpu().numpy(), sizes)
        out_degree, in_degree = (degree.clamp(max=_MAX_DEGREE) for degree in graph.whole_degrees())
        nodes = (self.embedding(feat) + self.in_degree(in_degree) + self.out_degree(out_degree)).split(sizes)
        recompute = torch.is_grad_enabled() and sum(size**2 for size in sizes) > _PAIRS_IN_MEMORY
        order, outputs = [], []
        for group in _similar_sizes(sizes):
            x = pad_sequence([nodes[i] for i in group], batch_first=True)
            codes = torch.full((len(group), x.shape[1] + 1, x.shape[1] + 1), _TOKEN, dtype=torch.uint8)
            for square, i in zip(codes, group, strict=True):
                square[1 : sizes[i] + 1, 1 : sizes[i] + 1] = distances[i]
                square[:, sizes[i] + 1 :] = _PADDING
            inputs = x, codes.to(x.device)
            outputs.append(checkpoint(self._read, *inputs, use_reentrant=False) if recompute else self._read(*inputs))
            order += group
        return self.norm(torch.cat(outputs))[torch.tensor(order).argsort()]

    def _read(self, x: Tensor, codes: Tensor) -> Tensor:
        table = nn.functional.pad(self.distance_bias, (0, 0, 0, 1), value=-torch.inf)
        bias = table.T.gather(1, codes.view(1, -1).long().expand(table.shape[1], -1)).T.unflatten(0, codes.shape)
        x = torch.cat([self.token.expand(len(x), -1, -1), x], dim=1)
        for layer in self.layers:
            x = layer(x, bias)
        return x[:, 0]


def _similar_sizes(sizes: Sequence[int]) -> Iterator[list[int]]:
    """Groups that lose little to padding, and stay small in memory."""
    group: list[int] = []
    for i in sorted(range(len(sizes)), key=sizes.__getitem__):
        if group and (sizes[i] > 1.15 * sizes[group[0]] + 3 or len(group) * sizes[i] ** 2 > 2**17):
            yield group
            group = []
        group.append(i)
    yield group
