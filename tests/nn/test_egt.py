import copy
import pickle

import pytest
import torch
from support import ACTIVATIONS, dense_attention, needs_dgl, random_edges
from torch.nn.functional import layer_norm

from egt_dgl import EGTLayer


def unsettled(layer):
    """Return the layer with no parameter at a neutral start."""
    for parameter in layer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return layer


def by_the_equations(layer, edges, src, dst, aggregate=lambda a: a):
    q, k, v = (
        linear(x).unflatten(1, (2, -1)) for linear, x in ((layer.query, dst), (layer.key, src), (layer.value, src))
    )
    a = aggregate(dense_attention(edges, q, k, v, layer.activation)).flatten(1)

    def norm(part, y):
        return layer_norm((1 + part.eps) * dst + y, [layer.out_feats], part.weight, part.bias)

    return norm(layer.norm2, layer.ffn[2](layer.ffn[0](norm(layer.norm1, a)).relu()))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("backend", ["cpu", pytest.param("dgl", marks=needs_dgl)])
@pytest.mark.parametrize(("in_feats", "width"), [(16, 16), (5, 6)])
def test_values_and_gradients_follow_the_equations(activation, backend, in_feats, width):
    layer = unsettled(EGTLayer(in_feats, width, 2, activation=activation, backend=backend))
    edges, x, upstream = random_edges(11, 11, 50), torch.randn(11, in_feats), torch.randn(11, width)
    found, expected = layer(edges, x), by_the_equations(layer, edges, layer.project(x), layer.project(x))
    results = [[y, *torch.autograd.grad(y, list(layer.parameters()), upstream)] for y in (found, expected)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_the_two_counting_controls():
    edges, x = random_edges(9, 9, 40), torch.randn(9, 8)
    layer, degree = EGTLayer(8, 8, 2, activation="softmax", aggregate="times-degree"), edges[1].bincount(minlength=9)
    torch.testing.assert_close(
        layer(edges, x), by_the_equations(layer, edges, x, x, lambda a: a * degree[:, None, None])
    )
    doubled = edges.repeat(1, 2)
    assert not torch.allclose(layer(edges, x), layer(doubled, x), atol=1e-3)
    layer = EGTLayer(8, 8, 2, aggregate="normalised")
    torch.testing.assert_close(layer(edges, x), layer(doubled, x))


@pytest.mark.parametrize("option", [{"score_bias": True}, {"aggregate_scale": 0.5}, {"pre_norm": True}])
def test_tuning_options_keep_the_count_and_learn(option):
    layer, edges, x = EGTLayer(16, 16, 2, **option), random_edges(9, 9, 40), torch.randn(9, 16)
    assert not torch.allclose(layer(edges, x), layer(edges.repeat(1, 2), x), atol=1e-3)
    (layer(edges, x) * torch.randn(9, 16)).sum().backward()
    assert all(parameter.grad.any() for parameter in layer.parameters())


def test_edge_features_join_keys_and_values():
    layer, x, e = EGTLayer(8, 8, 2, edge_feats=3), torch.randn(2, 8), torch.randn(1, 3)
    q, k, v = layer.query(x[1]), layer.key(x[0]) + layer.edge_key(e[0]), layer.value(x[0]) + layer.edge_value(e[0])
    weight = ((q * k).view(2, 4).sum(1, keepdim=True) / 2).sigmoid()
    out, weights = layer(torch.tensor([[0], [1]]), x, get_attention=True, edge_feat=e)
    torch.testing.assert_close(weights[0], weight)
    torch.testing.assert_close(
        out[1], layer.norm2(x[1], layer.ffn(layer.norm1(x[1], (weight * v.view(2, 4)).flatten())))
    )
    with pytest.raises(ValueError, match=r"edge_feat must have shape \[1, 3\]"):
        layer(torch.tensor([[0], [1]]), x)


def test_blocks_and_pairs_give_the_full_graphs_rows():
    dgl = pytest.importorskip("dgl")
    graph, x, layer = dgl.rand_graph(20, 80), torch.randn(20, 5), EGTLayer(5, 8, 2)
    seeds = torch.tensor([3, 17, 4])
    block = dgl.to_block(dgl.in_subgraph(graph, seeds), seeds)
    sources = x[block.srcdata[dgl.NID]]
    torch.testing.assert_close(layer(block, sources), layer(graph, x)[seeds])
    torch.testing.assert_close(layer(block, (sources, x[seeds])), layer(graph, x)[seeds])


def test_inside_hetero_graph_conv():
    dgl = pytest.importorskip("dgl")
    edges = random_edges(6, 4, 12)
    graph = dgl.heterograph({("a", "r", "b"): tuple(edges), ("b", "s", "b"): ([0], [1])}, {"a": 6, "b": 4})
    layers, x = {"r": EGTLayer((3, 5), 8, 2), "s": EGTLayer(5, 8, 2)}, {"a": torch.randn(6, 3), "b": torch.randn(4, 5)}
    expected = layers["r"](edges, (x["a"], x["b"])) + layers["s"](torch.tensor([[0], [1]]), x["b"])
    torch.testing.assert_close(dgl.nn.HeteroGraphConv(layers)(graph, x)["b"], expected)


@pytest.mark.parametrize("nodes", [0, 1, 3])
@pytest.mark.parametrize("batch_norm", [False, True])
def test_no_edges_and_no_nodes(nodes, batch_norm):
    out = EGTLayer(4, 16, 2, batch_norm=batch_norm, dropout=0.1)(
        torch.zeros(2, 0, dtype=torch.long), torch.randn(nodes, 4)
    )
    out.sum().backward()
    assert out.shape == (nodes, 16) and out.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("backend", ["cpu", pytest.param("dgl", marks=needs_dgl)])
def test_autocast(dtype, backend):
    layer, graph, x = EGTLayer(8, 16, 2, backend=backend), random_edges(12, 12, 50), torch.randn(12, 8)
    with torch.autocast("cpu", dtype):
        found = layer(graph, x)
    found.float().square().sum().backward()
    torch.testing.assert_close(found.float(), layer(graph, x), atol=0.1, rtol=0.1)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_second_derivatives_agree_across_precisions(activation):
    layer, edges, x = unsettled(EGTLayer(16, 16, 2, activation=activation)), random_edges(6, 6, 20), torch.randn(6, 16)

    def curvature(layer, x):
        (grad,) = torch.autograd.grad(layer(edges, x.requires_grad_()).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), x)[0].float()

    torch.testing.assert_close(
        curvature(layer, x), curvature(copy.deepcopy(layer).double(), x.double()), atol=1e-3, rtol=1e-3
    )


def test_deepcopy_pickle_and_compile():
    layer, graph, x = EGTLayer(8, 16, 2), random_edges(12, 12, 50), torch.randn(12, 8, requires_grad=True)
    expected = layer(graph, x)
    gradient = torch.autograd.grad(expected.sin().sum(), x)
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), torch.compile(layer, backend="aot_eager")):
        found = other(graph, x)
        torch.testing.assert_close([found, *torch.autograd.grad(found.sin().sum(), x)], [expected, *gradient])


def test_bad_arguments():
    with pytest.raises(ValueError, match="multiple of num_heads"):
        EGTLayer(4, 10, 4)
    with pytest.raises(ValueError, match=r"\[nodes, 4\], not \[3, 5\]"):
        EGTLayer(4, 8, 2)(torch.zeros(2, 0).long(), torch.zeros(3, 5))
    with pytest.raises(TypeError, match=r"feat is torch\.float64"):
        EGTLayer(4, 8, 2)(torch.zeros(2, 0).long(), torch.zeros(3, 4).double())


@pytest.mark.parametrize("power", [0.0, 0.5, 1.0])
def test_the_linear_skip_and_the_power_of_the_degree(power):
    layer = EGTLayer(8, 8, 2, linear_skip=True, degree_power=power).double()
    edges, x = random_edges(9, 9, 40), torch.randn(9, 8, dtype=torch.float64)
    q, k, v = (linear(x).view(9, 2, 4) for linear in (layer.query, layer.key, layer.value))
    degrees = torch.bincount(edges[1], minlength=9).clamp(min=1)[:, None].double()
    message = dense_attention(edges, q, k, v, "sigmoid").flatten(1) / degrees**power
    torch.testing.assert_close(layer(edges, x), torch.layer_norm(layer.skip(x) + message, [8]).relu())
