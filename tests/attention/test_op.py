"""What `edge_attention` takes, what it refuses, and how it chooses a backend."""

import subprocess
import sys

import pytest
import torch
from support import ACTIVATIONS, dense_attention, random_edges, values_and_grads

from egt_dgl import edge_attention, native
from egt_dgl.attention.backends import choice as backends
from egt_dgl.errors import PerformanceWarning

needs_kernel = pytest.mark.skipif(not native.instruction_set(), reason="the CPU kernel was not compiled")


@pytest.fixture
def dgl():
    return pytest.importorskip("dgl")


@pytest.mark.parametrize("backend", ["auto", "dgl"])
@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_dgl_graph_is_read_and_left_alone(dgl, backend, idtype):
    edges, (q, k, v) = random_edges(9, 9, 40), torch.randn(3, 9, 2, 5)
    graph = dgl.graph(tuple(edges), num_nodes=9, idtype=idtype)
    graph.ndata["q"] = mine = torch.ones(9)
    torch.testing.assert_close(
        edge_attention(graph, q, k, v, backend=backend), dense_attention(edges, q, k, v, "sigmoid")
    )
    assert list(graph.ndata) == ["q"] and graph.ndata["q"] is mine and not graph.edata


def test_dgl_graph_changed_in_place(dgl):
    graph, (q, k, v) = dgl.graph(([0, 1], [1, 2]), num_nodes=4), torch.randn(3, 4, 2, 4)
    for change in (lambda: None, lambda: graph.add_edges([3], [0]), lambda: graph.remove_edges([0])):
        change()
        expected = dense_attention(torch.stack(graph.edges()), q, k, v, "sigmoid")
        torch.testing.assert_close(edge_attention(graph, q, k, v), expected)


def test_edge_tensor_changed_in_place():
    edges, (q, k, v) = random_edges(6, 6, 15), torch.randn(3, 6, 2, 4)
    edge_attention(edges, q, k, v)
    edges.numpy()[1, :5] = 5
    torch.testing.assert_close(edge_attention(edges, q, k, v), dense_attention(edges, q, k, v, "sigmoid"))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_attention_weights_follow_edge_ids(activation):
    edges, (q, k, v), factor = random_edges(7, 7, 30), torch.randn(3, 7, 2, 4), torch.rand(30)
    out, weights = edge_attention(edges, q, k, v, activation=activation, edge_weight=factor, get_attention=True)
    assert weights.shape == (30, 2, 1)
    torch.testing.assert_close(torch.zeros_like(q).index_add(0, edges[1], weights * v[edges[0]]), out)


@needs_kernel
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("count", [1, 3, 6])  # above four threads the backward pass takes two sweeps
def test_bits_repeat_at_each_thread_count(threads, activation, count):
    threads(count)
    edges, inputs = random_edges(500, 500, 20_000), [*torch.randn(3, 500, 4, 16), torch.rand(20_000)]
    edges[1, :5000] = 7

    def run(backend):
        def attend(q, k, v, weight):
            return edge_attention(edges, q, k, v, activation=activation, edge_weight=weight, backend=backend)

        return values_and_grads(attend, *inputs)

    assert all(map(torch.equal, run("cpu"), run("cpu")))
    torch.testing.assert_close(run("cpu"), run("torch"), atol=2e-3, rtol=1e-4)


@needs_kernel
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nothing_is_saved_per_edge(activation):
    def saved(count):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: sizes.append(x.numel() * x.is_floating_point()) or x, lambda x: x
        ):
            edge_attention(
                random_edges(20, 20, count), *torch.randn(3, 20, 4, 16, requires_grad=True), activation=activation
            )
        return sum(sizes)

    assert 0 < saved(10) == saved(10_000)


def test_indices_built_in_inference_mode_serve_training():
    edges, x = random_edges(5, 5, 12), torch.randn(5, 1, 4, requires_grad=True)
    with torch.inference_mode():
        edge_attention(edges, x, x, x, backend="torch")
    edge_attention(edges, x, x, x, backend="torch").sum().backward()
    assert x.grad.any()


X, EDGES = torch.zeros(3, 2, 4), torch.tensor([[0, 1], [1, 2]])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((EDGES + 1, X, X, X), {}, "destination node id 3"),
        ((EDGES - 1, X, X, X), {}, "source node id -1"),
        ((EDGES.float(), X, X, X), {}, "int32 or int64"),
        ((torch.zeros(3, 2).long(), X, X, X), {}, r"\[2, edges\]"),
        (([[0], [1]], X, X, X), {}, "not list"),
        ((EDGES, X[0], X, X), {}, "q must have shape"),
        ((EDGES, X, X, X[:2]), {}, "same nodes"),
        ((EDGES, X, X.double(), X), {}, "k is torch.float64"),
        ((EDGES, X.long(), X, X), {}, "q must be float32"),
        ((EDGES, X, X.to("meta"), X), {}, "k is on meta"),
        ((EDGES, X, X, X), {"edge_weight": torch.ones(3)}, r"edge_weight must have shape \[2\]"),
        ((EDGES, X, X, X), {"activation": "elu"}, "sigmoid, tanh, relu"),
        ((EDGES, X, X, X), {"activation": torch.nn.ELU}, "pass an instance"),
        ((EDGES, X, X, X), {"activation": lambda x: x.sum(1)}, r"<lambda> must return .* \[2, 2\], not \[2\]"),
        ((EDGES, X, X, X), {"activation": lambda x: x > 0}, "floating-point tensor, not torch.bool"),
        ((EDGES, X, X, X), {"activation": lambda x: x.double()}, "must return torch.float32"),
        ((EDGES, X, X, X), {"activation": lambda x: None}, "not NoneType"),
        ((EDGES, X, X, X), {"clamp": 0}, "clamp must be a positive"),
        ((EDGES, X, X, X), {"backend": "gpu"}, "unknown backend"),
        ((EDGES, X, X, X), {"scale": float("nan")}, "finite"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        edge_attention(*arguments, **options)


def test_features_must_match_a_dgl_graph(dgl):
    with pytest.raises(ValueError, match="5 source and 5 destination nodes"):
        edge_attention(dgl.rand_graph(5, 4), X, X, X)


def test_without_the_kernel_it_warns_once(monkeypatch):
    monkeypatch.setattr(native, "instruction_set", lambda: None)
    backends._fall_back.cache_clear()
    q = torch.randn(3, 2, 4)
    with pytest.warns(PerformanceWarning, match="slower backend 'torch'") as caught:
        found = [edge_attention(EDGES, q, q, q) for _ in range(2)]
    assert len(caught) == 1
    torch.testing.assert_close(found[1], dense_attention(EDGES, q, q, q, "sigmoid"))


def test_the_layer_needs_only_torch():
    program = """
import sys, torch
sys.modules.update(dict.fromkeys(["dgl", "scipy", "pandas", "pydantic", "sklearn"]))
from egt_dgl import EGTLayer
print(list(EGTLayer(3, 8, 2)(torch.tensor([[0], [1]]), torch.ones(2, 3)).shape))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[2, 8]\n"
