"""NAGphormer (Chen et al. 2023)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from egt_dgl.attention.adjacency import Adjacency
from egt_dgl.attention.op import edge_attention
from egt_dgl.errors import import_dgl
from egt_dgl.native.activate import Activate
from egt_dgl.nn.embedding import Embedding, Inputs
from egt_dgl.nn.parts import degree_scales
from egt_dgl.settings import Settings

_ENCODER_LAYERS = 2


class NAGphormer(nn.Module):
    """Each node is a sequence of hop tokens, read by a pre-norm Transformer::

        z_k  = Encoder(Embedding(Â^k [features, eigenvectors]))      k = 0 … hops
        out  = z_0 + Σ_{k ≥ 1} softmax_k(w · [z_0, z_k]) z_k

    `settings.layers` is the number of hops. The embedding is linear, so it is applied before Â, not
    after: the function is the same, and sparse features stay sparse.
    """

    def __init__(self, embedding: Embedding, settings: Settings, backend: str = "auto") -> None:
        super().__init__()
        self.embedding = embedding
        self.layers = nn.ModuleList(_EncoderLayer(settings, backend) for _ in range(_ENCODER_LAYERS))
        self.norm = nn.LayerNorm(settings.width)
        self.hop_score = nn.Linear(2 * settings.width, 1)

    def tokens(self, graphs: Sequence[Adjacency], x: Tensor, rows: Tensor | None) -> Tensor:
        """`[nodes, hops + 1, width]`. On blocks, token k has passed through the last k of them."""
        hops = [x - self.embedding.bias]
        for graph in graphs:
            if all(other is graph for other in graphs):
                hops.append(_propagate(graph, hops[-1]))
            else:
                hops = [hops[0][: graph.num_dst], *(_propagate(graph, hop) for hop in hops)]
        return (
            torch.stack([hop if rows is None else hop.index_select(0, rows) for hop in hops], 1) + self.embedding.bias
        )

    def forward(
        self,
        graphs: Sequence[Adjacency],
        feat: Inputs,
        *,
        positions: Tensor | None = None,
        rows: Tensor | None = None,
    ) -> Tensor:
        tokens = self.tokens(graphs, self.embedding(feat, positions), rows)
        nodes, length, _ = tokens.shape
        ids = torch.arange(nodes * length, device=tokens.device).view(nodes, 1, length).expand(-1, length, -1)
        all_pairs = Adjacency(ids.flatten(), ids.transpose(1, 2).flatten(), nodes * length, nodes * length)
        x = tokens.flatten(0, 1)
        for layer in self.layers:
            x = layer(all_pairs, x)
        own, hops = self.norm(x).view_as(tokens).split([1, length - 1], dim=1)
        weights = self.hop_score(torch.cat([own.expand_as(hops), hops], dim=2)).softmax(1)
        return own[:, 0] + (weights * hops).sum(1)


def _propagate(graph: Adjacency, x: Tensor) -> Tensor:
    out_scale, in_scale = degree_scales(graph, x.dtype)
    ops = import_dgl().ops
    if graph.whole and graph.whole.weight is not None:
        return ops.u_mul_e_sum(graph.dgl, x * out_scale, graph.whole.weight[:, None]) * in_scale
    return ops.copy_u_sum(graph.dgl, x * out_scale) * in_scale


class _EncoderLayer(nn.Module):
    def __init__(self, settings: Settings, backend: str) -> None:
        super().__init__()
        width, hidden = settings.width, settings.ffn_ratio * settings.width
        self.heads, self.backend = (settings.heads, width // settings.heads), backend
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.ffn = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.dropout = Activate(relu=False, dropout=settings.dropout)

    def forward(self, all_pairs: Adjacency, x: Tensor) -> Tensor:
        normed = self.norm1(x)
        q, k, v = (linear(normed).unflatten(1, self.heads) for linear in (self.query, self.key, self.value))
        message = edge_attention(all_pairs, q, k, v, activation="softmax", backend=self.backend)
        x = x + self.dropout(self.output(message.flatten(1)))
        return x + self.dropout(self.ffn(self.norm2(x)))
