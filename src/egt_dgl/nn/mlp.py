"""The control that ignores edges."""

from typing import Any

from torch import Tensor, nn

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.nn.block import ConvBlock


class MLPLayer(ConvBlock):
    """A `ConvBlock` whose convolution is a linear map of the node's own features."""

    def __init__(
        self, width: int, *, dropout: float = 0.0, batch_norm: bool = False, linear_skip: bool = False
    ) -> None:
        super().__init__(
            nn.Linear(width, width), width, dropout=dropout, batch_norm=batch_norm, linear_skip=linear_skip
        )

    def convolve(self, graph: Adjacency, src: Tensor, dst: Tensor, **edge_data: Any) -> Tensor:
        return self.conv(dst)
