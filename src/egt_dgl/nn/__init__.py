"""This package holds the layers, which are called as `layer(graph, feat)`, and the models that stack them."""

from importlib import import_module
from typing import TYPE_CHECKING

from egt_dgl.nn.baselines import ConvBlock, GATLayer, GCNLayer, GINLayer, GraphSAGELayer, GTLayer
from egt_dgl.nn.egt import EGTLayer

if TYPE_CHECKING:
    from egt_dgl.nn.models.model import GraphModel, LinkModel, NodeModel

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


def __getattr__(name: str) -> type:
    # The layers need torch alone; whole models bring in SciPy and pydantic.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("egt_dgl.nn.models.model"), name)
