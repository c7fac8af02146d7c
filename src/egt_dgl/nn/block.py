"""The block in which every convolution baseline sits, since EGT has skips and norms too."""

from typing import Any

from torch import Tensor, nn

from egt_dgl.attention.adjacency import Adjacency, Graph
from egt_dgl.native.activate import Activate
from egt_dgl.native.skip_norm import SkipNorm
from egt_dgl.nn.parts import Features, read_inputs


class ConvBlock(nn.Module):
    """`Dropout(ReLU(Norm(feat + conv(graph, feat))))`, around any layer in DGL's style that keeps the width.

    The norm is a LayerNorm, or with `batch_norm` a BatchNorm. `graph` is whatever `EGTLayer` takes.
    """

    def __init__(self, conv: nn.Module, width: int, *, dropout: float = 0.0, batch_norm: bool = False) -> None:
        super().__init__()
        self.conv, self.width = conv, width
        self.norm = None if batch_norm else SkipNorm(width)
        self.activate = Activate(norm_width=width if batch_norm else None, dropout=dropout)

    def convolve(self, graph: Adjacency, src: Tensor, dst: Tensor, **edge_data: Any) -> Any:
        return self.conv(graph.dgl, src if src is dst else (src, dst), **edge_data)

    def forward(self, graph: Graph, feat: Features, **edge_data: Any) -> Any:
        adjacency, src, dst = read_inputs(graph, feat, (self.width, self.width), next(self.parameters()))
        result = self.convolve(adjacency, src, dst, **edge_data)
        update, *weights = result if edge_data.get("get_attention") else (result,)
        update = update.flatten(1)  # joins attention heads
        out = self.activate(dst + update if self.norm is None else self.norm(dst, update))
        return (out, *weights) if weights else out
