"""Graphormer (Ying et al. 2021)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from egt_dgl.errors import InputError
from egt_dgl.nn.fused.norm_act_dropout import NormActDropout
from egt_dgl.nn.models.distances import PADDING, Padded
from egt_dgl.nn.models.embedding import Embedding
from egt_dgl.nn.models.inputs import Inputs
from egt_dgl.settings import Settings

MAX_NODES = 2_000
_MAX_DEGREE = 64
_PAIRS_IN_MEMORY = 2**22


def check_sizes(sizes: Sequence[int] | np.ndarray) -> None:
    if max(sizes, default=0) > MAX_NODES:
        raise InputError(
            f"Graphormer's attention is dense, so it takes graphs of up to {MAX_NODES:,} nodes, not {max(sizes):,}"
        )


def recomputes(batch: Padded) -> bool:
    """Whether the batch's attention is too large to keep, so that the backward pass computes it again."""
    return batch.pairs > _PAIRS_IN_MEMORY


class Graphormer(nn.Module):
    """Dense pre-norm attention within each graph.

    Nodes gain embeddings of their in- and out-degree, each head adds a learned bias for the
    shortest-path distance to its scores, and a graph token joined to every node is the readout.
    """

    def __init__(self, embedding: Embedding, settings: Settings, backend: str = "auto") -> None:
        """Its attention is dense, so `backend` changes nothing."""
        super().__init__()
        width = settings.width
        self.embedding = embedding
        self.in_degree, self.out_degree = (nn.Embedding(_MAX_DEGREE + 1, width) for _ in range(2))
        self.distance_bias = nn.Parameter(torch.randn(PADDING, settings.heads))
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.layers = nn.ModuleList(
            GraphormerLayer(width, settings.ffn_ratio * width, settings.heads, settings.dropout)
            for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, inputs: Inputs) -> Tensor:
        assert inputs.padded is not None
        out_degree, in_degree = (degree.clamp(max=_MAX_DEGREE) for degree in inputs.graphs[0].whole_degrees())
        x = self.embedding.of(inputs.nodes)
        x = x + self.in_degree.weight.index_select(0, in_degree) + self.out_degree.weight.index_select(0, out_degree)
        groups, recompute = inputs.padded.groups, torch.is_grad_enabled() and recomputes(inputs.padded)
        rows = x.index_select(0, torch.cat([group.nodes.flatten() for group in groups]))
        tokens = []
        for group, part in zip(groups, rows.split([group.nodes.numel() for group in groups]), strict=True):
            arguments = part.view(*group.nodes.shape, x.shape[1]), group.codes
            tokens.append(
                checkpoint(self._read, *arguments, use_reentrant=False) if recompute else self._read(*arguments)
            )
        return self.norm(torch.cat(tokens)).index_select(0, inputs.padded.place)

    def _read(self, x: Tensor, codes: Tensor) -> Tensor:
        """The graph token after the last layer, which therefore computes nothing else."""
        x = torch.cat([self.token.expand(len(x), -1, -1), x], dim=1)
        if len(self.layers) > 1:
            bias = self._bias(codes)
            for layer in self.layers[:-1]:
                x = layer(x, bias)
        return self.layers[-1](x, self._bias(codes[:, :1]))[:, 0]

    def _bias(self, codes: Tensor) -> Tensor:
        table = nn.functional.pad(self.distance_bias, (0, 0, 0, 1), value=-torch.inf).T
        return table.gather(1, codes.reshape(1, -1).long().expand(len(table), -1)).unflatten(1, codes.shape)


class GraphormerLayer(nn.Module):
    """`dgl.nn.GraphormerLayer` with `norm_first` and GELU: the same parameters, start and function.

    `layer(x, bias)` takes `[graphs, nodes, width]` and `[heads, graphs, queries, nodes]`, and gives
    the new vectors of each graph's first `queries` nodes.
    """

    def __init__(self, width: int, hidden: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attn = _BiasedAttention(width, heads, dropout)
        self.dropout = NormActDropout(relu=False, dropout=dropout)
        self.ffn = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), self.dropout, nn.Linear(hidden, width))
        self.attn_layer_norm, self.ffn_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        _, graphs, queries, _ = bias.shape
        message = self.attn(self.attn_layer_norm(x), bias)
        x = x[:, :queries].flatten(0, 1) + self.dropout(message)
        return (x + self.dropout(self.ffn(self.ffn_layer_norm(x)))).unflatten(0, (graphs, queries))


class _BiasedAttention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))
        for linear in (self.q_proj, self.k_proj, self.v_proj):
            nn.init.xavier_uniform_(linear.weight, gain=2**-0.5)
        nn.init.xavier_uniform_(self.out_proj.weight)
        nn.init.zeros_(self.out_proj.bias)
        self.dropout = NormActDropout(relu=False, dropout=dropout)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        """`[graphs * queries, width]`."""
        heads, graphs, queries, nodes = bias.shape
        q, k, v = (
            part.unflatten(2, (heads, -1)).permute(2, 0, 1, 3).flatten(0, 1)
            for part in (self.q_proj(x[:, :queries]), self.k_proj(x), self.v_proj(x))
        )
        weights = torch.baddbmm(bias.flatten(0, 1), q, k.transpose(1, 2), alpha=self.scale).softmax(2)
        message = self.dropout(weights.view(-1, nodes)).view_as(weights) @ v
        return self.out_proj(message.view(heads, graphs * queries, -1).transpose(0, 1).flatten(1))
