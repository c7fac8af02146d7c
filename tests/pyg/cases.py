"""These helpers build each of PyG's layers with its arguments, and compare a converted copy with it."""

import copy
import warnings

import pytest
import torch
from support import random_edges
from torch import nn

from egt_dgl.interop.convert import convert
from egt_dgl.interop.fusing import Fusing

geometric = pytest.importorskip("torch_geometric")

BUYS, SELLS, KNOWS = ("user", "buys", "item"), ("item", "sells", "user"), ("user", "knows", "user")
LAYERS = {
    "GATConv": lambda **options: geometric.nn.GATConv(8, 4, 2, **options),
    "GATv2Conv": lambda **options: geometric.nn.GATv2Conv(8, 4, 2, **options),
    "TransformerConv": lambda **options: geometric.nn.TransformerConv(8, 4, 2, **options),
    "HGTConv": lambda **options: geometric.nn.HGTConv(8, 8, (["user", "item"], [BUYS, SELLS, KNOWS]), 2, **options),
    "GCNConv": lambda **options: geometric.nn.GCNConv(8, 4, **options),
    "SAGEConv": lambda out_channels=4, **options: geometric.nn.SAGEConv(8, out_channels, **options),
    "GINConv": lambda **options: geometric.nn.GINConv(nn.Linear(8, 4), **options),
    "GINEConv": lambda **options: geometric.nn.GINEConv(nn.Linear(8, 4), **options),
    "ResGatedGraphConv": lambda **options: geometric.nn.ResGatedGraphConv(8, 4, **options),
    "GPSConv": lambda **options: geometric.nn.GPSConv(8, geometric.nn.GCNConv(8, 8), 2, **options),
}
LAST_GRAPH = 3 if torch.__version__ >= "2.5" else 2  # with an empty graph, older attention gives PyG NaN gradients
ATTENTION = ["GATConv", "GATv2Conv", "TransformerConv"]
MESSAGE_PASSING = [name for name in LAYERS if name != "GPSConv"]


@pytest.fixture(autouse=True)
def kernels_on_small_graphs(monkeypatch):
    """Let graphs of any size reach the kernels, in each test file that imports this."""
    monkeypatch.setattr(Fusing, "egt_least_fused_work", -torch.inf)
    for kind in pytest.importorskip("egt_dgl.pyg").REPLACEMENTS:
        if hasattr(kind, "egt_least_work"):
            monkeypatch.setattr(kind, "egt_least_work", -torch.inf)


def layer(name, **options):
    """Return PyG's layer, with no parameter left at zero or one."""
    conv = LAYERS[name](**options)
    for parameter in conv.parameters():
        nn.init.normal_(parameter, std=0.4)
    return conv


def pair(name, **options):
    theirs = layer(name, **options)
    return theirs, convert(copy.deepcopy(theirs))


def features(*shape):
    return torch.randn(*shape, requires_grad=True)


def arguments(conv, bipartite=False):
    """The graph has repeated edges, self-loops and a node without in-edges."""
    if isinstance(conv, geometric.nn.HGTConv):
        edges = {BUYS: random_edges(9, 7, 30), SELLS: random_edges(7, 9, 25), KNOWS: random_edges(9, 9, 20)}
        return {"user": features(9, 8), "item": features(7, 8)}, edges
    x = (features(9, 8), features(7, 8)) if bipartite else features(9, 8)
    edges = random_edges(9, 7 if bipartite else 9, 40)
    if isinstance(conv, geometric.nn.GPSConv):
        return x, edges, torch.tensor([0, 0, 0, 0, 0, 1, *[LAST_GRAPH] * 3])
    width = getattr(conv, "edge_dim", None)
    if isinstance(conv, geometric.nn.GINEConv):
        width = 8 if conv.lin is None else conv.lin.in_channels
    return (x, edges, features(40, width)) if width else (x, edges)


def as_adj_t(edges, layout=torch.sparse_csr, size=(9, 9)):
    """Return a sparse matrix with values, which some layers multiply by and others ignore."""
    dense = torch.zeros(size).index_put((edges[1], edges[0]), torch.rand(edges.shape[1]) + 0.5)
    with warnings.catch_warnings(action="ignore"):  # that the format is in beta
        return dense.to_sparse(layout=layout)


def tensors(held):
    if isinstance(held, dict | tuple | list):
        return [x for part in (held.values() if isinstance(held, dict) else held) for x in tensors(part)]
    return [held] if isinstance(held, torch.Tensor) else []


def results(conv, *given, **options):
    """Return the outputs, and the gradients of the arguments and the parameters."""
    outputs = tensors(conv(*given, **options))
    leaves = [x for x in [*tensors(given), *conv.parameters()] if x.requires_grad]
    loss = sum(x.float().sin().sum() for x in outputs if x.requires_grad and x.layout == torch.strided)
    return outputs, torch.autograd.grad(loss, leaves, allow_unused=True)


def assert_same(ours, theirs, *given, **options):
    expected = results(theirs, *given, **options)
    torch.testing.assert_close(results(ours, *given, **options), expected, atol=1e-4, rtol=1e-4)


def is_fused(conv, *given, **options):
    """Return whether the call gets by without PyG's message passing, which first checks its input, or its padding."""
    calls, check_input = [], geometric.nn.MessagePassing._check_input
    home = geometric.nn.conv.gps_conv
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            geometric.nn.MessagePassing, "_check_input", lambda *a, **k: calls.append(1) or check_input(*a, **k)
        )
        patch.setattr(home, "to_dense_batch", lambda *a: calls.append(1) or geometric.utils.to_dense_batch(*a))
        conv(*given, **options)
    return not calls
