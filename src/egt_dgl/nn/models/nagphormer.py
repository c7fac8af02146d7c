"""NAGphormer (Chen et al. 2023)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from egt_dgl.attention.family import neighbour_sum
from egt_dgl.attention.functional import edge_attention
from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.nn.fused.norm_act_dropout import NormActDropout
from egt_dgl.nn.models.embedding import Embedding
from egt_dgl.nn.models.inputs import Inputs
from egt_dgl.nn.parts import degree_scales
from egt_dgl.settings import Settings

_ENCODER_LAYERS = 2


class NAGphormer(nn.Module):
    """An encoder that reads each node as a sequence of hop tokens, with a pre-norm Transformer.

    It computes::

        z_k  = Encoder(Embedding(Â^k [features, eigenvectors]))      k = 0 … hops
        out  = z_0 + Σ_{k ≥ 1} softmax_k(w · [z_0, z_k]) z_k

    `settings.layers` is the number of hops. The embedding is linear, so it is applied before Â, not
    after: the function is the same, and sparse features stay sparse.
    """

    def __init__(self, embedding: Embedding, settings: Settings, backend: str = "auto") -> None:
        super().__init__()
        self.embedding, self.backend = embedding, backend
        self.layers = nn.ModuleList(_EncoderLayer(settings, backend) for _ in range(_ENCODER_LAYERS))
        self.norm = nn.LayerNorm(settings.width)
        self.hop_score = nn.Linear(2 * settings.width, 1)

    def tokens(self, graphs: Sequence[Adjacency], x: Tensor, rows: Tensor | None) -> Tensor:
        """Return the tokens, `[nodes, hops + 1, width]`. On blocks, token k has passed through the last k of them."""
        hops = [x - self.embedding.bias]
        for graph in graphs:
            if all(other is graph for other in graphs):
                hops.append(self._propagate(graph, hops[-1]))
            else:
                hops = [hops[0][: graph.num_dst], *(self._propagate(graph, hop) for hop in hops)]
        wanted = hops if rows is None else [hop.index_select(0, rows) for hop in hops]
        return torch.stack(wanted, 1) + self.embedding.bias

    def _propagate(self, graph: Adjacency, x: Tensor) -> Tensor:
        out_scale, in_scale = degree_scales(graph, x.dtype)
        return neighbour_sum(graph, x * out_scale, edge_weight=graph.weight, backend=self.backend) * in_scale

    def forward(self, inputs: Inputs) -> Tensor:
        """Return one embedding for each node, by attention over the tokens of its hops."""
        tokens = self.tokens(inputs.graphs, self.embedding.of(inputs.nodes), inputs.rows)
        nodes, length, _ = tokens.shape
        all_pairs = _all_pairs(nodes, length, tokens.device)
        x = tokens.flatten(0, 1)
        for layer in self.layers:
            x = layer(all_pairs, x)
        own, hops = self.norm(x).view_as(tokens).split([1, length - 1], dim=1)
        weights = self.hop_score(torch.cat([own.expand_as(hops), hops], dim=2)).softmax(1)
        return own[:, 0] + (weights * hops).sum(1)


def _all_pairs(sequences: int, length: int, device: torch.device) -> Adjacency:
    """Return an edge from every token to every token of its sequence."""
    count, shape = sequences * length, (sequences, length, length)
    tokens = torch.arange(count, device=device).view(sequences, 1, length).expand(shape)
    src, dst = tokens.flatten(), tokens.transpose(1, 2).flatten()
    start, other = torch.arange(0, (count + 1) * length, length, device=device), src.int()
    edges = torch.arange(count * length, dtype=torch.int32, device=device)
    by_src = CSR(start, other, edges.view(shape).transpose(1, 2).flatten())
    return Adjacency(src, dst, count, count, by_dst=CSR(start, other, edges), by_src=by_src)


class _EncoderLayer(nn.Module):
    def __init__(self, settings: Settings, backend: str) -> None:
        super().__init__()
        width, hidden = settings.width, settings.ffn_ratio * settings.width
        self.heads, self.backend = (settings.heads, width // settings.heads), backend
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.ffn = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.dropout = NormActDropout(relu=False, dropout=settings.dropout)

    def forward(self, all_pairs: Adjacency, x: Tensor) -> Tensor:
        normed = self.norm1(x)
        q, k, v = (linear(normed).unflatten(1, self.heads) for linear in (self.query, self.key, self.value))
        message = edge_attention(all_pairs, q, k, v, activation="softmax", backend=self.backend)
        x = x + self.dropout(self.output(message.flatten(1)))
        return x + self.dropout(self.ffn(self.norm2(x)))
