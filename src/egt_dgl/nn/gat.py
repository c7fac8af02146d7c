"""GAT (Veličković et al. 2018) and GATv2 (Brody et al. 2022)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egt_dgl.attention.family import attend
from egt_dgl.attention.functional import check_dropout
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import Operands, Variant
from egt_dgl.nn.block import Conv, ConvBlock
from egt_dgl.nn.parts import check_heads


def _draw(*weights: Tensor) -> None:
    for weight in weights:
        nn.init.xavier_normal_(weight, gain=nn.init.calculate_gain("relu"))


class GATConv(Conv):
    """Scores are `LeakyReLU(attn_l · W f(v) + attn_r · W f(u))`."""

    def __init__(self, width: int, num_heads: int, backend: str, dropout: float = 0.0) -> None:
        super().__init__(backend)
        self.heads, self.dropout = (num_heads, width // num_heads), dropout
        self.fc = nn.Linear(width, width, bias=False)
        self.attn_l = nn.Parameter(torch.empty(1, *self.heads))
        self.attn_r = nn.Parameter(torch.empty(1, *self.heads))
        self.bias = nn.Parameter(torch.empty(width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _draw(self.fc.weight, self.attn_l, self.attn_r)
        nn.init.zeros_(self.bias)

    def forward(
        self, graph: Adjacency, src: Tensor, dst: Tensor, edge_weight: Tensor | None = None, get_attention: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        # attn · (W f) = (Wᵀ attn) · f, which is one small product for each node.
        by_head = self.fc.weight.unflatten(0, self.heads)
        operands = Operands(
            q=F.linear(dst, (self.attn_r[0, :, :, None] * by_head).sum(1)),
            k=F.linear(src, (self.attn_l[0, :, :, None] * by_head).sum(1)),
            v=self.fc(src).unflatten(1, self.heads),
            edge_weight=edge_weight,
        )
        variant = Variant("gat", "softmax", dropout=float(self.dropout) if self.training else 0.0)
        result = attend(graph, operands, variant, backend=self.backend, get_attention=get_attention)
        out = result.out + self.bias.view(self.heads)
        return out if result.weights is None else (out, result.weights)


class GATv2Conv(Conv):
    """Scores are `attn · LeakyReLU(W1 f(v) + W2 f(u))`, and messages `W1 f(v)`."""

    def __init__(self, width: int, num_heads: int, backend: str, dropout: float = 0.0) -> None:
        super().__init__(backend)
        self.heads, self.dropout = (num_heads, width // num_heads), dropout
        self.fc_src = nn.Linear(width, width)
        self.fc_dst = nn.Linear(width, width)
        self.attn = nn.Parameter(torch.empty(1, *self.heads))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _draw(self.fc_src.weight, self.fc_dst.weight, self.attn)
        nn.init.zeros_(self.fc_src.bias)
        nn.init.zeros_(self.fc_dst.bias)

    def forward(
        self, graph: Adjacency, src: Tensor, dst: Tensor, edge_weight: Tensor | None = None, get_attention: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        q, k = self.fc_dst(dst).unflatten(1, self.heads), self.fc_src(src).unflatten(1, self.heads)
        operands = Operands(q=q, k=k, v=k, att=self.attn[0], edge_weight=edge_weight)
        variant = Variant("gatv2", "softmax", dropout=float(self.dropout) if self.training else 0.0)
        result = attend(graph, operands, variant, backend=self.backend, get_attention=get_attention)
        return result.out if result.weights is None else (result.out, result.weights)


class GATLayer(ConvBlock):
    """What `dgl.nn.GATConv` computes, or with `v2` `GATv2Conv`, in a `ConvBlock`. The heads are concatenated."""

    def __init__(
        self,
        width: int,
        num_heads: int,
        *,
        v2: bool = False,
        dropout: float = 0.0,
        batch_norm: bool = False,
        linear_skip: bool = False,
        attention_dropout: float = 0.0,
        backend: str = "auto",
    ) -> None:
        check_heads(width, num_heads)
        check_dropout("attention_dropout", attention_dropout)
        conv = (GATv2Conv if v2 else GATConv)(width, num_heads, backend, attention_dropout)
        super().__init__(conv, width, dropout=dropout, batch_norm=batch_norm, linear_skip=linear_skip)
