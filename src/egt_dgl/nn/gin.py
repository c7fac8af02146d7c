"""GIN (Xu et al. 2019), and GINE (Hu et al. 2020) for edges with features."""

from typing import Any

import torch
from torch import Tensor, nn

from egt_dgl.attention.family import neighbour_sum
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.nn.block import Conv, ConvBlock
from egt_dgl.nn.parts import check_edge_feat, feed_forward, project_edges, reset_children


class GINConv(Conv):
    eps: Tensor

    def __init__(self, mlp: nn.Module, backend: str) -> None:
        super().__init__(backend)
        self.apply_func = mlp
        self.register_buffer("eps", torch.zeros(1))

    def reset_parameters(self) -> None:
        reset_children(self)
        nn.init.zeros_(self.eps)

    def forward(
        self,
        graph: Adjacency,
        src: Tensor,
        dst: Tensor,
        edge_weight: Tensor | None = None,
        edge_feat: Tensor | None = None,
    ) -> Tensor:
        total = neighbour_sum(graph, src, edge_weight=edge_weight, edge_feat=edge_feat, backend=self.backend)
        return self.apply_func(torch.addcmul(total, dst, 1 + self.eps))


class GINLayer(ConvBlock):
    """`MLP(f(u) + Σ_v f(v))` in a `ConvBlock`: the paper's GIN-0, as `dgl.nn.GINConv` computes it.

    With `edge_feats` it is `GINEConv`, whose messages are `ReLU(f(v) + W edge_feat)`.
    """

    def __init__(
        self,
        width: int,
        *,
        dropout: float = 0.0,
        batch_norm: bool = False,
        linear_skip: bool = False,
        edge_feats: int | None = None,
        backend: str = "auto",
    ) -> None:
        conv = GINConv(feed_forward(width, width, 0.0, batch_norm), backend)
        super().__init__(conv, width, dropout=dropout, batch_norm=batch_norm, linear_skip=linear_skip)
        self.edge_map = nn.Linear(edge_feats, width) if edge_feats else None

    def convolve(self, graph: Adjacency, src: Tensor, dst: Tensor, **edge_data: Any) -> Tensor:
        edge_feat, linear = edge_data.pop("edge_feat", None), self.edge_map
        if linear is None:
            check_edge_feat(edge_feat, None, graph, src)
        else:
            check_edge_feat(edge_feat, linear.in_features, graph, linear.weight)
            edge_data["edge_feat"] = project_edges(edge_feat, linear.weight, linear.bias)
        return super().convolve(graph, src, dst, **edge_data)
