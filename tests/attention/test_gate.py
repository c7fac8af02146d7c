"""`gated_sum` against its equations in float64."""

import pytest
import torch
from support import random_edges, values_and_grads

from egt_dgl.attention.gate import gated_sum


def hubs():
    edges = random_edges(5, 5, 600)
    edges[0, :300] = edges[1, 300:] = 1
    return edges


GRAPHS = {
    "bipartite": (random_edges(7, 5, 23), 7, 5),
    "hubs": (hubs(), 5, 5),
    "no edges": (random_edges(3, 2, 0), 3, 2),
    "no sources": (random_edges(1, 2, 0), 0, 2),
    "no nodes": (random_edges(1, 1, 0), 0, 0),
}


def equations(edges, a, b, v, edge_feat=0, edge_value=0, normalise=False, eps=1e-6, get_edges=False):
    into = (torch.arange(len(a))[:, None] == edges[1]).to(a)
    score = a[edges[1]] + b[edges[0]] + edge_feat
    out = into @ (score.sigmoid() * (v[edges[0]] + edge_value))
    out = out / (into @ score.sigmoid() + eps) if normalise else out
    return (out, score) if get_edges else out


def compare(place, graph, width, extras=(), dtype=torch.float32, tolerance=2e-5, size=1, use=torch.cat, **options):
    (backend, device), (edges, sources, destinations) = place, graph
    rows = destinations, sources, sources, *[edges.shape[1]] * len(extras)
    inputs = [(size * torch.randn(count, width)).to(dtype) for count in rows]

    def run(function, **more):
        def joined(*x):
            result = function(edges, *x[:3], **dict(zip(extras, x[3:], strict=True)), **options, **more)
            return use(result) + 0 * x[2].sum() if options.get("get_edges") else result  # the scores alone omit v

        return joined

    found = values_and_grads(run(gated_sum, backend=backend), *(x.to(device) for x in inputs))
    for x, y in zip(found, values_and_grads(run(equations), *(x.double() for x in inputs)), strict=True):
        torch.testing.assert_close(x, y, rtol=0, atol=tolerance * max([1, *y.abs().flatten().tolist()]))


EVERYTHING = {"extras": ("edge_feat", "edge_value"), "normalise": True, "get_edges": True}


@pytest.mark.parametrize("graph", GRAPHS)
def test_graphs(place, graph):
    compare(place, GRAPHS[graph], 19, **EVERYTHING)


@pytest.mark.parametrize(
    ("width", "options"),
    [
        (1, {}),
        (16, {"extras": ["edge_value"], "normalise": True, "eps": 0.5}),
        (70, {"extras": ["edge_feat"], "get_edges": True, "use": lambda results: results[0]}),
        (131, {"get_edges": True, "use": lambda results: results[1]}),
        (40, {"normalise": True}),
        (5, {"extras": ["edge_feat"], "size": 1e3, "tolerance": 1e-3}),
    ],
)
def test_variants(place, width, options):
    compare(place, GRAPHS["bipartite"], width, **options)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float16, 2e-3), (torch.bfloat16, 2e-2)]
)
def test_types(place, dtype, tolerance):
    if place[0] != "triton" or dtype != torch.float64:
        compare(place, GRAPHS["bipartite"], 11, dtype=dtype, tolerance=tolerance, **EVERYTHING)
    else:
        with pytest.raises(ValueError, match="not float64"):
            compare(place, GRAPHS["bipartite"], 11, dtype=dtype)


@pytest.mark.parametrize("sources", [300, 77])
def test_threads_change_no_bit(monkeypatch, sources):
    edges = random_edges(sources, 300, 9000)
    inputs = [torch.randn(rows, 19) for rows in (300, sources, sources, 9000)]

    def run(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        return values_and_grads(lambda *x: gated_sum(edges, *x[:3], edge_feat=x[3], normalise=True), *inputs)

    torch.testing.assert_close(run(3), run(1), atol=0, rtol=0)


def test_infinite_scores_shut_or_open_a_gate(place):
    (backend, device), x = place, torch.ones(2, 3, device=place[1])
    edges, scores = torch.tensor([[0, 1], [0, 0]]), torch.tensor([[-torch.inf] * 3, [torch.inf] * 3], device=device)
    found = values_and_grads(lambda e: gated_sum(edges, x, x, x, edge_feat=e, backend=backend), scores)
    torch.testing.assert_close(found, [torch.tensor([[1.0] * 3, [0] * 3]).double(), torch.zeros(2, 3).double()])


def test_views_of_one_projection(place):
    (backend, device), edges = place, random_edges(6, 6, 20)
    x = torch.randn(6, 48)
    found = values_and_grads(lambda x: gated_sum(edges, *x.chunk(3, 1), backend=backend), x.to(device))
    expected = values_and_grads(lambda x: equations(edges, *x.chunk(3, 1)), x.double())
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


def test_nothing_is_kept_for_each_edge_and_column():
    x, kept = torch.randn(6, 8, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda y: kept.append(y.numel()) or y, lambda y: y):
        gated_sum(random_edges(6, 6, 100), x, x, x, normalise=True, get_edges=True, backend="cpu")
    assert max(kept) == 48


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"a": torch.ones(4, 2, 3)}, ValueError, r"a and v must have shape \[nodes, width\]"),
        ({"b": torch.ones(4, 2)}, ValueError, r"b must have shape \[4, 3\], not \[4, 2\]"),
        ({"b": None}, TypeError, "b must be a dense tensor"),
        ({"v": torch.ones(4, 3).long()}, TypeError, "v must be float32"),
        ({"edge_feat": torch.ones(1, 3)}, ValueError, r"edge_feat must have shape \[9, 3\]"),
        ({"graph": torch.tensor([[4], [0]])}, ValueError, "source node id 4"),
        ({"eps": 0}, ValueError, "eps must be a positive number"),
        ({"backend": "gpu"}, ValueError, "unknown backend"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        gated_sum(**{"graph": random_edges(4, 4, 9), **dict.fromkeys("abv", torch.ones(4, 3)), **change})


@pytest.mark.parametrize("eps", [1e-39, 1e-300])
def test_a_tiny_eps_gives_zero_where_there_is_no_gate(place, eps):
    (backend, device), edges = place, torch.tensor([[0, 1, 2], [0, 0, 1]])
    a, b, v = torch.randn(3, 3, 4, device=device)
    a[1] = -500  # so that its gate is zero, while node 2 has no edge at all
    found = values_and_grads(lambda *x: 100 * gated_sum(edges, *x, normalise=True, eps=eps, backend=backend), a, b, v)
    assert all(x.isfinite().all() for x in found) and not found[0][2].any() and found[0][1].abs().max() < 1e-3
