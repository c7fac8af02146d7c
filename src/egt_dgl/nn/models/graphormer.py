"""Graphormer (Ying et al. 2021)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from egt_dgl.attention.all_pairs.functional import attend_pairs
from egt_dgl.attention.all_pairs.pairs import Pairs
from egt_dgl.attention.scores import DOT
from egt_dgl.attention.spec import Variant
from egt_dgl.errors import InputError
from egt_dgl.nn.fused.norm_act_dropout import NormActDropout
from egt_dgl.nn.models.distances import TOKEN, Part
from egt_dgl.nn.models.embedding import Embedding
from egt_dgl.nn.models.inputs import Inputs
from egt_dgl.settings import Settings

MAX_NODES = 2_000
_MAX_DEGREE = 64
_PAIRS_IN_MEMORY = 2**22


def check_sizes(sizes: Sequence[int] | np.ndarray) -> None:
    """Raise if a graph has too many nodes for dense attention."""
    if max(sizes, default=0) > MAX_NODES:
        raise InputError(
            f"Graphormer's attention is dense, so it takes graphs of up to {MAX_NODES:,} nodes, not {max(sizes):,}"
        )


def recomputes(batch: Sequence[Part]) -> bool:
    """Return whether the batch's bias is too large to keep, so that the backward pass computes it again."""
    return sum(len(part.codes) for part in batch) > _PAIRS_IN_MEMORY


class Graphormer(nn.Module):
    """An encoder with dense pre-norm attention within each graph.

    Nodes gain embeddings of their in- and out-degree, each head adds a learned bias for the
    shortest-path distance to its scores, and a graph token joined to every node is the readout.
    """

    def __init__(self, embedding: Embedding, settings: Settings, backend: str = "auto") -> None:
        super().__init__()
        width = settings.width
        self.embedding = embedding
        self.in_degree, self.out_degree = (nn.Embedding(_MAX_DEGREE + 1, width) for _ in range(2))
        self.distance_bias = nn.Parameter(torch.randn(TOKEN + 1, settings.heads))
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.layers = nn.ModuleList(
            GraphormerLayer(width, settings.ffn_ratio * width, settings.heads, settings.dropout, backend)
            for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, inputs: Inputs) -> Tensor:
        """Return one embedding for each graph, which is that of its token."""
        assert inputs.parts is not None
        out_degree, in_degree = (degree.clamp(max=_MAX_DEGREE) for degree in inputs.graphs[0].whole_degrees())
        x = self.embedding.of(inputs.nodes)
        x = x + self.in_degree.weight.index_select(0, in_degree) + self.out_degree.weight.index_select(0, out_degree)
        x, recompute = torch.cat([self.token[0], x]), torch.is_grad_enabled() and recomputes(inputs.parts)
        tokens = [
            checkpoint(self._read, x, part, use_reentrant=False) if recompute else self._read(x, part)
            for part in inputs.parts
        ]
        return self.norm(torch.cat(tokens))

    def _read(self, x: Tensor, part: Part) -> Tensor:
        """Return the graph tokens after the last layer, which therefore computes nothing else."""
        x, table = x.index_select(0, part.rows), self.distance_bias.T
        if len(self.layers) > 1:
            bias = table.gather(1, part.codes.long().expand(len(table), -1))
            for layer in self.layers[:-1]:
                x = layer(x, part.pairs, bias)
        return self.layers[-1](x, part.token_pairs, table[:, TOKEN, None].expand(-1, len(x)), part.pairs.ptr[:-1])


class GraphormerLayer(nn.Module):
    """A layer with the parameters, start and function of `dgl.nn.GraphormerLayer` with `norm_first` and GELU.

    `layer(x, pairs, bias)` takes `[nodes, width]` and a bias `[heads, pairs]`, and gives the nodes' new vectors;
    or, with the rows `queries`, only theirs.
    """

    def __init__(self, width: int, hidden: int, heads: int, dropout: float, backend: str = "auto") -> None:
        super().__init__()
        self.attn = _BiasedAttention(width, heads, dropout, backend)
        self.dropout = NormActDropout(relu=False, dropout=dropout)
        self.ffn = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), self.dropout, nn.Linear(hidden, width))
        self.attn_layer_norm, self.ffn_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor, pairs: Pairs, bias: Tensor, queries: Tensor | None = None) -> Tensor:
        """Return the new features of all nodes, or only of those in `queries`."""
        keys = own = self.attn_layer_norm(x)
        if queries is not None:
            x, own = x.index_select(0, queries), keys.index_select(0, queries)
        x = x + self.dropout(self.attn(own, keys, pairs, bias))
        return x + self.dropout(self.ffn(self.ffn_layer_norm(x)))


class _BiasedAttention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, backend: str) -> None:
        super().__init__()
        self.heads, self.scale, self.dropout, self.backend = heads, (width // heads) ** -0.5, float(dropout), backend
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))
        for linear in (self.q_proj, self.k_proj, self.v_proj):
            nn.init.xavier_uniform_(linear.weight, gain=2**-0.5)
        nn.init.xavier_uniform_(self.out_proj.weight)
        nn.init.zeros_(self.out_proj.bias)

    def forward(self, queries: Tensor, keys: Tensor, pairs: Pairs, bias: Tensor) -> Tensor:
        q, k, v = (
            x.unflatten(1, (self.heads, -1)) for x in (self.q_proj(queries), self.k_proj(keys), self.v_proj(keys))
        )
        variant = Variant(DOT, "softmax", self.scale, dropout=self.dropout if self.training else 0.0)
        return self.out_proj(attend_pairs(pairs, q, k, v, bias, variant, self.backend).flatten(1))
