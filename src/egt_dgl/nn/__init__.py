"""Layers, called as `layer(graph, feat)`, and the models that stack them."""

from egt_dgl.nn.block import ConvBlock
from egt_dgl.nn.egt import EGTLayer
from egt_dgl.nn.gat import GATLayer
from egt_dgl.nn.gcn import GCNLayer
from egt_dgl.nn.gin import GINLayer
from egt_dgl.nn.gt import GTLayer
from egt_dgl.nn.models import GraphModel, LinkModel, NodeModel
from egt_dgl.nn.sage import GraphSAGELayer

__all__ = [
    "ConvBlock",
    "EGTLayer",
    "GATLayer",
    "GCNLayer",
    "GINLayer",
    "GTLayer",
    "GraphModel",
    "GraphSAGELayer",
    "LinkModel",
    "NodeModel",
]
