"""GCN (Kipf & Welling 2017)."""

from typing import Any

import torch
from torch import Tensor, nn

from egt_dgl.attention.family import neighbour_sum
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.nn.block import Conv, ConvBlock
from egt_dgl.nn.parts import degree_scales


class GraphConv(Conv):
    """The degrees are those of the whole graph, also on a sample of it."""

    def __init__(self, width: int, backend: str) -> None:
        super().__init__(backend)
        self.weight = nn.Parameter(torch.empty(width, width))
        self.bias = nn.Parameter(torch.empty(width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, graph: Adjacency, src: Tensor, dst: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        out_scale, in_scale = degree_scales(graph, src.dtype)
        total = neighbour_sum(graph, src * out_scale, edge_weight=edge_weight, backend=self.backend)
        return nn.functional.linear(total * in_scale, self.weight.T, self.bias)


class GCNLayer(ConvBlock):
    """`Σ_v W f(v) / sqrt(degree(u) degree(v)) + b` in a `ConvBlock`, as `dgl.nn.GraphConv` computes it."""

    def __init__(
        self,
        width: int,
        *,
        dropout: float = 0.0,
        batch_norm: bool = False,
        linear_skip: bool = False,
        backend: str = "auto",
    ) -> None:
        conv = GraphConv(width, backend)
        super().__init__(conv, width, dropout=dropout, batch_norm=batch_norm, linear_skip=linear_skip)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A layer pickled by release 0.1.0 holds DGL's GraphConv, without its normalisation.
        super().__setstate__(state)
        if not isinstance(self.conv, GraphConv):
            weight, bias = self.conv.get_parameter("weight"), self.conv.get_parameter("bias")
            with torch.device("meta"):
                self.conv = GraphConv(self.width, "auto")
            self.conv.weight, self.conv.bias = weight, bias
