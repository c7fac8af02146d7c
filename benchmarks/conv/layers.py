"""Each of PyG's convolutions is built here as a hidden layer, with its default options wherever it has them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import conv

HEADS, EDGE_WIDTH, RELATIONS = 4, 8, 3
NARROW = 8
"""The width for layers that hold a matrix for each edge, which at the full width would take many gigabytes."""

RELATION = "node", "to", "node"
METADATA = ["node"], [RELATION]


class Layer(NamedTuple):
    """A way to build a layer of a given width, and the names of the inputs that it is called with."""

    build: Callable[[int], nn.Module]
    inputs: str = "x edges"
    is_narrow: bool = False


def inputs(edges: Tensor, nodes: int, width: int) -> dict[str, Any]:
    """Return random inputs of every kind that a layer may take, on the device of the edges."""
    count = edges.shape[1]
    with edges.device:
        x = torch.randn(nodes, width, requires_grad=True)
        return {
            "x": x,
            "edges": edges,
            "x_0": torch.randn(nodes, width),
            "history": torch.randn(nodes, 2, width, requires_grad=True),
            "colours": torch.randint(4, (nodes,)),
            "pos": torch.randn(nodes, 3),
            "normal": torch.randn(nodes, 3),
            "attr": torch.randn(count, EDGE_WIDTH),
            "pseudo": torch.rand(count, 2),
            "node_type": torch.randint(2, (nodes,)),
            "edge_type": torch.randint(RELATIONS, (count,)),
            "half": edges[:, ::2].contiguous(),
            "other_half": edges[:, 1::2].contiguous(),
            "x_dict": {"node": x},
            "edge_dict": {RELATION: edges},
            "batch": torch.arange(nodes) // 50,
        }


def _mlp(*widths: int) -> nn.Module:
    first, hidden, last = widths
    return nn.Sequential(nn.Linear(first, hidden), nn.ReLU(), nn.Linear(hidden, last))


def _square(
    name: str, *arguments: object, inputs: str = "x edges", is_narrow: bool = False, **options: object
) -> Layer:
    return Layer(lambda w: getattr(conv, name)(w, w, *arguments, **options), inputs, is_narrow)


def _without_arguments(name: str) -> Layer:
    return Layer(lambda _: getattr(conv, name)())


def _attention(name: str) -> Layer:
    return Layer(lambda w: getattr(conv, name)(w, w // HEADS, HEADS))


_PLAIN = ("GCNConv", "SAGEConv", "GraphConv", "ResGatedGraphConv", "TAGConv", "ARMAConv", "SGConv", "MFConv")
_ALSO_PLAIN = ("FeaStConv", "LEConv", "ClusterGCNConv", "GENConv", "FiLMConv", "EGConv", "GeneralConv", "MixHopConv")

LAYERS = {
    **{name: _square(name) for name in (*_PLAIN, *_ALSO_PLAIN, "HypergraphConv")},
    **{name: _attention(name) for name in ("GATConv", "GATv2Conv", "TransformerConv", "SuperGATConv")},
    **{name: _without_arguments(name) for name in ("SimpleConv", "AGNNConv", "LGConv", "WLConvContinuous")},
    "ChebConv": _square("ChebConv", 3),
    "SSGConv": _square("SSGConv", 0.1),
    "GatedGraphConv": Layer(lambda w: conv.GatedGraphConv(w, 1)),
    "GINConv": Layer(lambda w: conv.GINConv(_mlp(w, w, w))),
    "GINEConv": Layer(lambda w: conv.GINEConv(_mlp(w, w, w), edge_dim=EDGE_WIDTH), "x edges attr"),
    "APPNP": Layer(lambda _: conv.APPNP(10, 0.1)),
    "RGCNConv": _square("RGCNConv", RELATIONS, inputs="x edges edge_type"),
    "FastRGCNConv": _square("FastRGCNConv", RELATIONS, inputs="x edges edge_type", is_narrow=True),
    "RGATConv": _square("RGATConv", RELATIONS, inputs="x edges edge_type", is_narrow=True),
    "SignedConv": _square("SignedConv", True, inputs="x half other_half"),
    "DNAConv": Layer(conv.DNAConv, "history edges", is_narrow=True),
    "PointNetConv": Layer(lambda w: conv.PointNetConv(_mlp(w + 3, w, w)), "x pos edges"),
    "PPFConv": Layer(lambda w: conv.PPFConv(_mlp(w + 4, w, w)), "x pos normal edges"),
    "PointTransformerConv": _square("PointTransformerConv", inputs="x pos edges"),
    "PointGNNConv": Layer(lambda w: conv.PointGNNConv(_mlp(w, w, 3), _mlp(w + 3, w, w), _mlp(w, w, w)), "x pos edges"),
    "GMMConv": _square("GMMConv", 2, 3, inputs="x edges pseudo"),
    "NNConv": Layer(lambda w: conv.NNConv(w, w, nn.Linear(EDGE_WIDTH, w * w)), "x edges attr", is_narrow=True),
    "CGConv": Layer(conv.CGConv),
    "EdgeConv": Layer(lambda w: conv.EdgeConv(_mlp(2 * w, w, w))),
    "PNAConv": _square("PNAConv", ["mean", "min", "max", "std"], ["identity", "amplification"], torch.ones(30)),
    "GCN2Conv": Layer(lambda w: conv.GCN2Conv(w, 0.1), "x x_0 edges"),
    "FAConv": Layer(conv.FAConv, "x x_0 edges"),
    "PDNConv": _square("PDNConv", EDGE_WIDTH, 8, inputs="x edges attr"),
    "HGTConv": _square("HGTConv", METADATA, HEADS, inputs="x_dict edge_dict"),
    "HANConv": _square("HANConv", METADATA, HEADS, inputs="x_dict edge_dict"),
    "HEATConv": _square("HEATConv", 2, RELATIONS, 8, EDGE_WIDTH, 8, inputs="x edges node_type edge_type attr"),
    "HeteroConv": Layer(lambda w: conv.HeteroConv({RELATION: conv.GraphConv(w, w)}), "x_dict edge_dict"),
    "GPSConv": Layer(lambda w: conv.GPSConv(w, conv.GCNConv(w, w), HEADS), "x edges batch"),
    "AntiSymmetricConv": Layer(conv.AntiSymmetricConv),
    "DirGNNConv": Layer(lambda w: conv.DirGNNConv(conv.SAGEConv(w, w))),
}

NOT_RUN = {
    **dict.fromkeys(("CuGraphSAGEConv", "CuGraphGATConv", "CuGraphRGCNConv"), "it runs cuGraph's own kernels"),
    **dict.fromkeys(("GravNetConv", "DynamicEdgeConv", "XConv"), "it builds its own graph, with an optional package"),
    "FusedGATConv": "it runs dgNN's own kernels",
    "SplineConv": "its message is a kernel of an optional package",
    "PANConv": "it multiplies sparse matrices of torch_sparse",
    "MeshCNNConv": "it takes only a triangle mesh, and its message mixes edges",
    "WLConv": "it hashes each node's neighbours in Python, and passes no messages",
}
"""The layers that cannot be run on an ordinary graph with PyG alone, with the reason for each."""
