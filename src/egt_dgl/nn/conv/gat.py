"""GAT (Veličković et al. 2018) and GATv2 (Brody et al. 2022) attend to their neighbours with additive scores."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egt_dgl.attention import scores
from egt_dgl.attention.activations import Activation, check_activation
from egt_dgl.attention.family import attend
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.scores import GAT, GATV2
from egt_dgl.attention.spec import Operands, Variant
from egt_dgl.nn.conv import AttentionConv
from egt_dgl.nn.conv.scored import Score, attend_with_score
from egt_dgl.nn.parts import Output
from egt_dgl.nn.stock import plain_weight


def _draw(*weights: Tensor) -> None:
    for weight in weights:
        nn.init.xavier_normal_(weight, gain=nn.init.calculate_gain("relu"))


class _GraphAttention(AttentionConv):
    """A base class that lets GAT and GATv2 take another activation than softmax, or a user's own score."""

    def __init__(
        self,
        width: int,
        num_heads: int,
        attention_dropout: float,
        backend: str,
        activation: Activation = "softmax",
        score: Score | None = None,
    ) -> None:
        check_activation(activation)
        super().__init__(width, num_heads, attention_dropout, backend)
        self.activation, self.score = activation, score

    def _attend(
        self, graph: Adjacency, x: Operands, own_score: scores.Score, get_attention: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Return the weighted sums, and the weights if they are asked for."""
        if self.score is None:
            variant = Variant(own_score, self.activation, dropout=self._dropout_rate())
            out, _, weights = attend(graph, x, variant, backend=self.backend, get_attention=get_attention)
            return out, weights
        assert x.q is not None and x.k is not None
        return attend_with_score(
            graph, x.q, x.k, x.v, score=self.score, activation=self.activation, edge_weight=x.edge_weight,
            dropout=self._dropout_rate(), backend=self.backend, get_attention=get_attention,
        )  # fmt: skip


class GATConv(_GraphAttention):
    """Apply GAT, whose scores are `LeakyReLU(attn_l · W f(v) + attn_r · W f(u))`."""

    def __init__(self, width: int, num_heads: int, *arguments: Any) -> None:
        super().__init__(width, num_heads, *arguments)
        self.fc = nn.Linear(width, width, bias=False)
        self.attn_l, self.attn_r = (nn.Parameter(torch.empty(1, num_heads, self.head_width)) for _ in range(2))
        self.bias = nn.Parameter(torch.empty(width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialise the parameters again."""
        _draw(self.fc.weight, self.attn_l, self.attn_r)
        nn.init.zeros_(self.bias)

    def forward(
        self, graph: Adjacency, src: Tensor, dst: Tensor, edge_weight: Tensor | None = None, get_attention: bool = False
    ) -> Output:
        """Return the weighted sums, `[destinations, heads, width]`, and the weights if they are asked for."""
        heads = self.num_heads, self.head_width
        weight = plain_weight(self.fc, bias=False)
        if weight is not None and self.score is None:  # attn · (W f) = (Wᵀ attn) · f, one small product a node
            by_head = weight.unflatten(0, heads)
            q = F.linear(dst, (self.attn_r[0, :, :, None] * by_head).sum(1))
            k = F.linear(src, (self.attn_l[0, :, :, None] * by_head).sum(1))
            v = self.fc(src).unflatten(1, heads)
        else:
            v = self.fc(src).unflatten(1, heads)
            of_dst = v if dst is src else self.fc(dst).unflatten(1, heads)
            q, k = ((self.attn_r * of_dst).sum(2), (self.attn_l * v).sum(2)) if self.score is None else (of_dst, v)
        operands = Operands(q=q, k=k, v=v, edge_weight=edge_weight)
        out, weights = self._attend(graph, operands, GAT, get_attention)
        out = out + self.bias.view(heads)
        return out if weights is None else (out, weights)


class GATv2Conv(_GraphAttention):
    """Apply GATv2, whose scores are `attn · LeakyReLU(W1 f(v) + W2 f(u))`, and messages `W1 f(v)`."""

    def __init__(self, width: int, num_heads: int, *arguments: Any) -> None:
        super().__init__(width, num_heads, *arguments)
        self.fc_src, self.fc_dst = nn.Linear(width, width), nn.Linear(width, width)
        self.attn = nn.Parameter(torch.empty(1, num_heads, self.head_width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialise the parameters again."""
        _draw(self.fc_src.weight, self.fc_dst.weight, self.attn)
        nn.init.zeros_(self.fc_src.bias)
        nn.init.zeros_(self.fc_dst.bias)

    def forward(
        self, graph: Adjacency, src: Tensor, dst: Tensor, edge_weight: Tensor | None = None, get_attention: bool = False
    ) -> Output:
        """Return the weighted sums, `[destinations, heads, width]`, and the weights if they are asked for."""
        q, k = (x.unflatten(1, (self.num_heads, self.head_width)) for x in (self.fc_dst(dst), self.fc_src(src)))
        operands = Operands(q=q, k=k, v=k, att=self.attn[0], edge_weight=edge_weight)
        out, weights = self._attend(graph, operands, GATV2, get_attention)
        return out if weights is None else (out, weights)
