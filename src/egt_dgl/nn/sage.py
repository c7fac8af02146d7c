"""GraphSAGE (Hamilton et al. 2017)."""

from egt_dgl.errors import import_dgl
from egt_dgl.nn.block import ConvBlock


class GraphSAGELayer(ConvBlock):
    """`dgl.nn.SAGEConv` with the mean aggregator, in a `ConvBlock`."""

    def __init__(self, width: int, *, dropout: float = 0.0, batch_norm: bool = False) -> None:
        conv = import_dgl().nn.SAGEConv(width, width, "mean")
        super().__init__(conv, width, dropout=dropout, batch_norm=batch_norm)
