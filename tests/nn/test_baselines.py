"""The baselines follow their papers' equations."""

import networkx as nx
import pytest
import torch
from support import dense_attention, random_edges
from torch.nn import functional as F

from egt_dgl.errors import InputError
from egt_dgl.nn import GCNLayer, GINLayer, GraphModel, GTLayer, NodeModel
from egt_dgl.nn.models.graphormer import MAX_NODES


def adjacency(edges, n):
    return torch.zeros(n, n).index_put((edges[1], edges[0]), torch.ones(edges.shape[1]), accumulate=True)


def normalised(a):
    return a / (a.sum(1, keepdim=True).clamp(min=1) * a.sum(0).clamp(min=1)).sqrt()


def attention(x, q, k, v, out, bias=0):
    q, k, v = (linear(x).unflatten(-1, (4, -1)).transpose(-2, -3) for linear in (q, k, v))
    return out(((q @ k.mT / q.shape[-1] ** 0.5 + bias).softmax(-1) @ v).transpose(-2, -3).flatten(-2))


def test_gcn_and_its_block():
    layer, edges, x = GCNLayer(16), random_edges(9, 9, 30), torch.randn(9, 16)
    torch.nn.init.normal_(layer.conv.bias)
    update = normalised(adjacency(edges, 9)) @ x @ layer.conv.weight + layer.conv.bias
    torch.testing.assert_close(layer(edges, x), F.layer_norm(x + update, [16]).relu())


def test_gin_with_batch_norm():
    layer, edges, x = GINLayer(16, batch_norm=True), random_edges(9, 9, 30), torch.randn(9, 16)
    first, _, second = layer.conv.apply_func

    def norm(x):
        return F.batch_norm(x, None, None, training=True).relu()

    torch.testing.assert_close(layer(edges, x), norm(x + second(norm(first(x + adjacency(edges, 9) @ x)))))


def test_gt():
    layer, edges, x = GTLayer(16, 4), random_edges(9, 9, 30), torch.randn(9, 16)
    q, k, v = (linear(x).view(9, 4, 4) for linear in (layer.query, layer.key, layer.value))
    hidden = F.batch_norm(
        x + layer.output(dense_attention(edges, q, k, v, "softmax").flatten(1)), None, None, training=True
    )
    expected = F.batch_norm(hidden + layer.ffn[2](layer.ffn[0](hidden).relu()), None, None, training=True)
    torch.testing.assert_close(layer(edges, x), expected)


def test_nagphormer():
    model, edges = NodeModel("NAGphormer", 5, 3, width=16, eigenvectors=2).eval(), random_edges(9, 9, 30)
    x, positions, net = torch.randn(9, 5), torch.randn(9, 2), model.encoder
    joined, a = torch.cat([x, positions], 1), normalised(adjacency(edges, 9))
    weight = torch.cat([net.embedding.weight, net.embedding.position_map.weight.T])
    z = torch.stack([joined, a @ joined, a @ a @ joined], 1) @ weight + net.embedding.bias
    for layer in net.layers:
        z = z + attention(layer.norm1(z), layer.query, layer.key, layer.value, layer.output)
        z = z + layer.ffn[2](F.gelu(layer.ffn[0](layer.norm2(z))))
    z = net.norm(z)
    alpha = torch.cat([net.hop_score(torch.cat([z[:, 0], z[:, k]], 1)) for k in (1, 2)], 1).softmax(1)
    expected = model.classifier(z[:, 0] + alpha[:, :1] * z[:, 1] + alpha[:, 1:] * z[:, 2])
    torch.testing.assert_close(model(edges, x, positions=positions), expected)
    blocks = [pytest.importorskip("dgl").graph(tuple(edges), num_nodes=9) for _ in range(2)]
    torch.testing.assert_close(model(blocks, x, positions=positions), expected)


def test_graphormer():
    model, edges, x = GraphModel("Graphormer", 5, 3, width=16).eval(), random_edges(7, 7, 9), torch.randn(7, 5)
    net, a = model.encoder, adjacency(edges, 7)
    codes = torch.full((8, 8), 21)  # unreachable
    for source, distances in nx.shortest_path_length(nx.from_numpy_array(a.T.numpy(), create_using=nx.DiGraph)):
        for target, distance in distances.items():
            codes[target + 1, source + 1] = distance
    codes[0, :] = codes[:, 0] = 22  # the graph token
    h = torch.cat([net.token[0], net.embedding(x) + net.in_degree(a.sum(1).long()) + net.out_degree(a.sum(0).long())])
    for layer in net.layers:
        maps = layer.attn.q_proj, layer.attn.k_proj, layer.attn.v_proj, layer.attn.out_proj
        h = h + attention(layer.attn_layer_norm(h), *maps, net.distance_bias[codes].permute(2, 0, 1))
        h = h + layer.ffn[3](F.gelu(layer.ffn[0](layer.ffn_layer_norm(h))))
    torch.testing.assert_close(model(edges, x), model.classifier(net.norm(h[:1])))


def test_graphormer_recomputes_large_batches_to_the_same_gradients(monkeypatch):
    dgl = pytest.importorskip("dgl")
    model, graph, x = (
        GraphModel("Graphormer", 5, 3),
        dgl.batch([dgl.rand_graph(n, n) for n in (3, 20)]),
        torch.randn(23, 5),
    )

    def gradients():
        torch.manual_seed(1)
        return torch.autograd.grad(model(graph, x).sum(), list(model.parameters()))

    expected = gradients()
    monkeypatch.setattr("egt_dgl.nn.models.graphormer._PAIRS_IN_MEMORY", 0)
    torch.testing.assert_close(gradients(), expected)


def test_graphormer_refuses_a_large_graph():
    with pytest.raises(InputError, match="up to 2,000 nodes, not 2,001"):
        GraphModel("Graphormer", 1, 2)(torch.zeros(2, 0).long(), torch.ones(MAX_NODES + 1, 1))


def test_virtual_node():
    model = GraphModel("EGT", 5, 3, width=16, virtual_node=True, layers=2, readout="sum").eval()
    net, edges, x = model.encoder, random_edges(6, 6, 12), torch.randn(6, 5)
    torch.nn.init.normal_(net.virtual.start)
    first = net.embedding(x) + net.virtual.start
    second = net.layers[0](edges, first) + net.virtual.updates[0](net.virtual.start + first.sum(0))
    expected = model.classifier(net.layers[1](edges, second).sum(0, keepdim=True))
    found = model(edges, x)
    torch.testing.assert_close(
        *([y, *torch.autograd.grad(y.sum(), list(model.parameters()))] for y in (found, expected)), atol=1e-4, rtol=1e-4
    )
