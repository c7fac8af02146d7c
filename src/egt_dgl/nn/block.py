"""The block in which every convolution baseline sits, since EGT has skips and norms too."""

from typing import Any

from torch import Tensor, nn

from egt_dgl.attention.backends.choice import check_backend
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import Graph, to_dgl
from egt_dgl.nn.fused.norm_act_dropout import NormActDropout
from egt_dgl.nn.fused.skip_norm import SkipNorm
from egt_dgl.nn.parts import Features, read_inputs, reset_children


class Conv(nn.Module):
    """A convolution on our op, called `conv(adjacency, src, dst, ...)`.

    Each has the parameter names and the initial distributions of its namesake in `dgl.nn`.
    """

    def __init__(self, backend: str) -> None:
        super().__init__()
        check_backend(backend)
        self.backend = backend


class ConvBlock(nn.Module):
    """`Dropout(ReLU(Norm(feat + conv(graph, feat))))`, around any layer in DGL's style that keeps the width.

    The norm is a LayerNorm, or with `batch_norm` a BatchNorm. With `linear_skip`, `feat` passes through a linear map
    before it is added. `graph` is whatever `EGTLayer` takes. Further keyword arguments, such as `edge_weight` or
    `get_attention`, go to `conv`.
    """

    linear_skip = False  # for blocks that were pickled before it existed

    def __init__(
        self, conv: nn.Module, width: int, *, dropout: float = 0.0, batch_norm: bool = False, linear_skip: bool = False
    ) -> None:
        super().__init__()
        self.conv, self.width, self.linear_skip = conv, width, linear_skip
        if linear_skip:
            self.skip = nn.Linear(width, width)
        self.norm = None if batch_norm else SkipNorm(width)
        self.activate = NormActDropout(norm_width=width if batch_norm else None, dropout=dropout)

    def reset_parameters(self) -> None:
        reset_children(self)

    def convolve(self, graph: Adjacency, src: Tensor, dst: Tensor, **edge_data: Any) -> Any:
        if isinstance(self.conv, Conv):
            return self.conv(graph, src, dst, **edge_data)
        return self.conv(to_dgl(graph).local_var(), src if src is dst else (src, dst), **edge_data)

    def forward(self, graph: Graph, feat: Features, **edge_data: Any) -> Any:
        norm: Any = self.activate.norm if self.norm is None else self.norm
        adjacency, src, dst = read_inputs(graph, feat, (self.width, self.width), norm.weight)
        result = self.convolve(adjacency, src, dst, **edge_data)
        update, *weights = result if edge_data.get("get_attention") else (result,)
        update = update.flatten(1)  # joins attention heads
        skip = self.skip(dst) if self.linear_skip else dst
        out = self.activate(skip + update if self.norm is None else self.norm(skip, update))
        return (out, *weights) if weights else out
