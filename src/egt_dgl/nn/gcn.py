"""GCN (Kipf & Welling 2017)."""

from typing import Any

from torch import Tensor

from egt_dgl.attention.adjacency import Adjacency
from egt_dgl.errors import import_dgl
from egt_dgl.nn.block import ConvBlock
from egt_dgl.nn.parts import degree_scales


class GCNLayer(ConvBlock):
    """`dgl.nn.GraphConv` in a `ConvBlock`: `Σ_v W f(v) / sqrt(degree(u) degree(v)) + b`."""

    def __init__(self, width: int, *, dropout: float = 0.0, batch_norm: bool = False) -> None:
        conv = import_dgl().nn.GraphConv(width, width, norm="none", bias=True, allow_zero_in_degree=True)
        super().__init__(conv, width, dropout=dropout, batch_norm=batch_norm)

    def convolve(self, graph: Adjacency, src: Tensor, dst: Tensor, **edge_data: Any) -> Tensor:
        # GraphConv's own normalisation would use a block's degrees, not those of the whole graph.
        out_scale, in_scale = degree_scales(graph, src.dtype)
        bias = self.conv.get_parameter("bias")
        return bias.lerp(self.conv(graph.dgl, (src * out_scale, dst), **edge_data), in_scale)
