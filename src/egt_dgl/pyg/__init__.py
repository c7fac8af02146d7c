"""The layers for PyTorch Geometric are called as `conv(x, edge_index, edge_attr)`."""

from egt_dgl.errors import import_extra

import_extra("torch_geometric", "pyg")

from egt_dgl.pyg.egt import EGTConv  # noqa: E402
from egt_dgl.pyg.gat import GATConv, GATv2Conv  # noqa: E402
from egt_dgl.pyg.gated import ResGatedGraphConv  # noqa: E402
from egt_dgl.pyg.gps import GPSConv  # noqa: E402
from egt_dgl.pyg.hgt import HGTConv  # noqa: E402
from egt_dgl.pyg.sums import GCNConv, GINConv, GINEConv, SAGEConv  # noqa: E402
from egt_dgl.pyg.transformer import TransformerConv  # noqa: E402

REPLACEMENTS = (
    GATConv, GATv2Conv, TransformerConv, HGTConv, GPSConv, GCNConv, SAGEConv, GINConv, GINEConv, ResGatedGraphConv,
)  # fmt: skip

__all__ = [
    "EGTConv",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "GPSConv",
    "HGTConv",
    "ResGatedGraphConv",
    "SAGEConv",
    "TransformerConv",
]
