"""GIN (Xu et al. 2019), and GINE (Hu et al. 2020) for edges with features."""

from typing import Any

from torch import Tensor, nn

from egt_dgl.attention.adjacency import Adjacency
from egt_dgl.errors import import_dgl
from egt_dgl.nn.block import ConvBlock
from egt_dgl.nn.parts import feed_forward


class GINLayer(ConvBlock):
    """`dgl.nn.GINConv` in a `ConvBlock`: `MLP(f(u) + Σ_v f(v))`, the paper's GIN-0.

    With `edge_feats` it is `GINEConv`, whose messages are `ReLU(f(v) + W edge_feat)`.
    """

    def __init__(
        self, width: int, *, dropout: float = 0.0, batch_norm: bool = False, edge_feats: int | None = None
    ) -> None:
        layers, mlp = import_dgl().nn, feed_forward(width, width, 0.0, batch_norm)
        conv = layers.GINEConv(mlp) if edge_feats else layers.GINConv(mlp, "sum")
        super().__init__(conv, width, dropout=dropout, batch_norm=batch_norm)
        self.edge_map = nn.Linear(edge_feats, width) if edge_feats else None

    def convolve(self, graph: Adjacency, src: Tensor, dst: Tensor, **edge_data: Any) -> Tensor:
        if self.edge_map is not None:  # GINEConv takes no edge weights
            return super().convolve(graph, src, dst, edge_feat=self.edge_map(edge_data["edge_feat"]))
        return super().convolve(graph, src, dst, **edge_data)
