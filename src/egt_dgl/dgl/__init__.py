"""Replace DGL's layers by faster ones, with the same arguments and state dicts."""

from egt_dgl.errors import import_dgl

import_dgl()

from egt_dgl.dgl.attention import DotGatConv, GATConv, GATv2Conv  # noqa: E402
from egt_dgl.dgl.sums import GraphConv, SAGEConv  # noqa: E402

REPLACEMENTS = (DotGatConv, GATConv, GATv2Conv, GraphConv, SAGEConv)

__all__ = ["DotGatConv", "GATConv", "GATv2Conv", "GraphConv", "SAGEConv"]
