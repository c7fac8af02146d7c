"""GAT (Veličković et al. 2018) and GATv2 (Brody et al. 2022)."""

from egt_dgl.errors import import_dgl
from egt_dgl.nn.block import ConvBlock
from egt_dgl.nn.parts import check_heads


class GATLayer(ConvBlock):
    """`dgl.nn.GATConv`, or with `v2` `GATv2Conv`, in a `ConvBlock`. The heads are concatenated."""

    def __init__(
        self, width: int, num_heads: int, *, v2: bool = False, dropout: float = 0.0, batch_norm: bool = False
    ) -> None:
        check_heads(width, num_heads)
        layers = import_dgl().nn
        kind = layers.GATv2Conv if v2 else layers.GATConv
        conv = kind(width, width // num_heads, num_heads, allow_zero_in_degree=True)
        super().__init__(conv, width, dropout=dropout, batch_norm=batch_norm)
