"""The baselines equal their namesakes in `dgl.nn`, in values and gradients, given the same state dict."""

import pytest
import torch
from support import random_edges

from egt_dgl.nn import ConvBlock, GATLayer, GCNLayer, GINLayer, GraphSAGELayer
from egt_dgl.nn.blocks import feed_forward

dgl = pytest.importorskip("dgl")

LAYERS = {
    "GCN": (lambda **x: GCNLayer(16, **x), lambda: dgl.nn.GraphConv(16, 16, allow_zero_in_degree=True)),
    "GAT": (lambda **x: GATLayer(16, 4, **x), lambda: dgl.nn.GATConv(16, 4, 4, allow_zero_in_degree=True)),
    "GATv2": (lambda **x: GATLayer(16, 4, v2=True, **x), lambda: dgl.nn.GATv2Conv(16, 4, 4, allow_zero_in_degree=True)),
    "GraphSAGE": (lambda **x: GraphSAGELayer(16, **x), lambda: dgl.nn.SAGEConv(16, 16, "mean")),
    "GIN": (lambda **x: GINLayer(16, **x), lambda: dgl.nn.GINConv(feed_forward(16, 16, 0))),
}


def share_weights(ours, theirs):
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    ours.load_state_dict(theirs.state_dict())


def values_and_grads(layer, out, *inputs):
    parameters = [x for _, x in sorted(layer.named_parameters())]
    return out, torch.autograd.grad(out.sin().sum(), [*inputs, *parameters])


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("backend", ["auto", "dgl", "torch"])
@pytest.mark.parametrize("destinations", [9, 6], ids=["graph", "block"])
def test_convolutions(name, backend, destinations):
    ours, theirs = LAYERS[name][0](backend=backend), ConvBlock(LAYERS[name][1](), 16)
    share_weights(ours, theirs)
    ends, x = tuple(random_edges(9, destinations, 40)), torch.randn(9, 16, requires_grad=True)
    graph = dgl.graph(ends, num_nodes=9) if destinations == 9 else dgl.create_block(ends, 9, destinations)
    found, expected = (values_and_grads(layer, layer(graph, x), x) for layer in (ours, theirs))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("backend", ["auto", "dgl", "torch"])
def test_gine(backend):
    ours, theirs = GINLayer(16, edge_feats=3, backend=backend), dgl.nn.GINEConv(feed_forward(16, 16, 0))
    share_weights(ours.conv, theirs)
    graph = dgl.graph(tuple(random_edges(9, 9, 40)), num_nodes=9)
    x, edge_feat = torch.randn(9, 16, requires_grad=True), torch.randn(40, 3, requires_grad=True)
    expected = ours.norm(x, theirs(graph, x, ours.edge_map(edge_feat))).relu()
    torch.testing.assert_close(
        values_and_grads(ours.conv, ours(graph, x, edge_feat=edge_feat), x, edge_feat),
        values_and_grads(theirs, expected, x, edge_feat),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("form", ["coo", "csc", "csr"])
def test_a_graph_restricted_to_one_format(form):
    layer, edges, x, weight = GCNLayer(16), random_edges(9, 9, 40), torch.randn(9, 16), torch.rand(40)
    graph = dgl.graph(tuple(edges), num_nodes=9).formats(form)
    torch.testing.assert_close(layer(graph, x, edge_weight=weight), layer(edges, x, edge_weight=weight))
