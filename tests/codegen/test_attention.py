"""What `edge_attention` computes with written scores and messages. On a machine with a GPU, it runs there."""

import pytest
import torch
from torch.nn import functional as F
from written import DEVICE, NODES, assert_same, features, graph, node_by_node, tensors

from egt_dgl import edge_attention, native

EDGES = graph(hub=700 if DEVICE == "cuda" else 0)
NUM_EDGES = EDGES.shape[1]


def product(q, k, e):
    return (q * k * e).sum(-1)


@pytest.mark.parametrize(
    ("heads", "width", "options"),
    [
        (4, 16, {"score": lambda q, k, e: product(q, k, e).clamp(-5, 5), "activation": "softmax"}),
        (8, 8, {"score": lambda q, k, e: q + k + e, "activation": "softmax", "reduce": "max"}),
        (3, 20, {"score": lambda q, k, e: -(q - k).norm(dim=-1), "message": lambda v, e: v * e, "reduce": "mean"}),
        (18, 2, {"score": product, "activation": F.elu, "reduce": "min"}),
        (1, 300, {"score": lambda q, k, e: (q * k).mean(-1, keepdim=True), "activation": "softmax"}),
        (5, 1, {"score": product, "message": lambda v, e: (v + e).relu(), "activation": "softmax"}),
    ],
)
def test_results_and_gradients(heads, width, options):
    *qkv, e = inputs = features(EDGES, heads, width)
    found = edge_attention(EDGES, *qkv, edge_feat=e, **options)
    assert_same(found, node_by_node(EDGES, *qkv, edge_feat=e, **options), inputs)


@pytest.mark.parametrize(("instructions", "dtype"), [("portable", torch.float32), ("avx2", torch.float64)])
def test_other_processors(instructions, dtype, monkeypatch):
    if instructions not in native.instruction_sets():
        pytest.skip(f"this machine cannot run {instructions}")
    monkeypatch.setattr(native, "instruction_set", lambda: instructions)
    edges = EDGES.cpu()
    inputs = q, k, v, e = tensors(
        (NODES, 5, 2), (NODES, 5, 2), (NODES, 5, 11), (NUM_EDGES, 5, 2), dtype=dtype, device="cpu"
    )
    options = {"score": lambda q, k, e: product(q, k, e.abs().sqrt()), "edge_feat": e, "activation": "softmax"}
    assert_same(edge_attention(edges, q, k, v, **options), node_by_node(edges, q, k, v, **options), inputs)


@pytest.mark.parametrize("count", [3, 6])
def test_threads(count, threads):
    """Up to four threads add to copies of the sources' gradients; more take a second sweep."""
    edges = graph(3000, hub=500).cpu()
    q, k, v, e = features(edges, 4, 16)
    (a,) = tensors((4, 16), device="cpu")
    options = {"score": lambda q, k, e: product(q, k, e * a), "edge_feat": e, "activation": "softmax", "reduce": "max"}
    expected = node_by_node(edges, q, k, v, **options)
    threads(count)
    assert_same(edge_attention(edges, q, k, v, **options), expected, [q, k, v, e, a])


def test_shared_keys_and_other_widths():
    inputs = q, k, v = tensors((NODES, 4, 6), (NODES, 2, 6), (NODES, 1, 3))
    expected = node_by_node(EDGES, q, k[:, [0, 0, 1, 1]], v, score=lambda q, k, e: (q * k).sum(-1) / 6**0.5)
    assert_same(edge_attention(EDGES, q, k, v), expected, inputs)


def test_every_option_at_once():
    """The written dot product is the named one, to the dropped weights."""
    q, k, v, e = features(EDGES)
    bias, weight = tensors((NUM_EDGES, 2), (NUM_EDGES,))
    options = {"edge_feat": e, "edge_bias": bias, "edge_weight": weight, "scale": 0.7, "clamp": 2.0, "dropout": 0.4}
    options |= {"activation": "softmax_plus_one", "get_attention": True}
    torch.manual_seed(1)
    named = edge_attention(EDGES, q, k, v, **options)
    torch.manual_seed(1)
    functions = {"score": lambda q, k, e: (q * (k + e)).sum(-1), "message": lambda v, e: v + e}
    found = edge_attention(EDGES, q, k, v, **functions, **options, get_scores=True)
    scores = ((q[EDGES[1]] * (k[EDGES[0]] + e)).sum(-1) * 0.7 + bias).clamp(-2, 2)
    assert 0.2 < (named[1] == 0).float().mean() < 0.6
    assert_same(found, (*named, scores), [q, k, v, e, bias, weight])


def test_module_and_closed_over_tensors_get_gradients():
    class Score(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.log_temperature = torch.nn.Parameter(torch.randn(2))
            self.pair, self.types = torch.nn.Linear(8, 4), torch.nn.Embedding(3, 4)

        def forward(self, q, k, kinds):
            hidden = F.leaky_relu(self.pair(torch.cat([q, k], -1)) + self.types(kinds)[:, None])
            return (hidden @ direction + (torch.cat([q, k], -1) * both).sum(-1)) * self.log_temperature.exp() + bias

    score, kinds = Score().to(DEVICE), torch.arange(NUM_EDGES, device=DEVICE) % 3
    direction, both, bias = closed_over = tensors((4,), (2, 8), (NUM_EDGES, 2))
    *qkv, _ = features(EDGES)
    options = {"score": score, "edge_feat": kinds, "activation": "softmax"}
    inputs = [*qkv, *closed_over, *score.parameters()]
    assert_same(edge_attention(EDGES, *qkv, **options), node_by_node(EDGES, *qkv, **options), inputs)


def test_a_node_without_edges_may_lie_outside_the_functions_domain():
    q, k, v, _ = features(EDGES)
    (matrix,) = tensors((4, 4))
    with torch.no_grad():
        k.abs_()[0] = 0
    options = {"score": lambda q, k, e: (q * (k.log() @ matrix)).sum(-1)}
    assert_same(edge_attention(EDGES, q, k, v, **options), node_by_node(EDGES, q, k, v, **options), [q, k, v, matrix])


def test_activation_that_takes_the_graph():
    def shares(scores, graph):
        return scores.exp() / graph.sum(scores.exp())[graph.dst]

    *qkv, e = inputs = features(EDGES)
    found = edge_attention(EDGES, *qkv, score=product, edge_feat=e, activation=shares)
    assert_same(found, node_by_node(EDGES, *qkv, score=product, edge_feat=e, activation="softmax"), inputs)


@pytest.mark.parametrize("activation", ["softmax", "identity", torch.cos])
def test_minus_infinity_masks(activation):
    *qkv, e = inputs = features(EDGES)
    is_masked = (EDGES[1] == 2) | (EDGES[0] == 4)  # all of one node's edges, and some of the others'

    def masking(q, k, e):
        return product(q, k, e).masked_fill(is_masked[:, None], -torch.inf)

    found = edge_attention(EDGES, *qkv, score=masking, edge_feat=e, activation=activation)
    rest = {"edge_feat": e[~is_masked], "activation": torch.clone if activation == "identity" else activation}
    assert_same(found, node_by_node(EDGES[:, ~is_masked], *qkv, score=product, **rest), inputs)


def test_huge_scores_and_ties():
    *qkv, e = features(EDGES)
    options = {"score": product, "edge_feat": e.detach() * 1e20, "activation": "softmax"}
    torch.testing.assert_close(edge_attention(EDGES, *qkv, **options), node_by_node(EDGES, *qkv, **options))
    options = {"score": lambda q, k, e: (q * k).sum(-1), "reduce": "max"}  # repeated edges tie
    assert_same(edge_attention(EDGES, *qkv, **options), node_by_node(EDGES, *qkv, **options), qkv)


def test_strided_inputs_and_unused_results():
    joint, e = tensors((NODES, 3, 2, 4), (4, 2, NUM_EDGES))
    options = {
        "score": lambda q, k, e: product(q, k, e).log(),
        "edge_feat": e.permute(2, 1, 0),
        "activation": torch.exp,
    }
    with torch.no_grad():
        joint.abs_(), e.abs_()
    out, _ = edge_attention(EDGES, *joint.unbind(1), **options, get_scores=True)
    assert_same(out, node_by_node(EDGES, *joint.unbind(1), **options), [joint, e])


@pytest.mark.parametrize("count", [0, 1])
def test_hardly_any_edges(count):
    *qkv, e = inputs = features(edges := EDGES[:, :count])
    options = {"score": product, "edge_feat": e, "activation": "softmax", "reduce": "max"}
    assert_same(edge_attention(edges, *qkv, **options), node_by_node(edges, *qkv, **options), inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": "gat"}, r"score must be a function .* score\(q, k, e\)"),
        ({"message": torch.nn.ReLU}, "message must be a function or a module"),
        ({"reduce": "median"}, "choose from: sum, mean, max, min"),
        ({"score": lambda q, k, e: (q * k).sum((1, 2))}, r"score must return \[edges, heads\] or"),
        ({"score": lambda q, k, e: q > k}, "score must return a floating-point tensor, not torch.bool"),
        ({"score": lambda q, k, e: q[..., :3]}, "score gives 3 columns, but the messages have 4"),
        ({"message": lambda v, e: None}, "message must return a floating-point tensor, not NoneType"),
        ({"score": product, "edge_feat": torch.ones(3, 2, 4, device=DEVICE)}, f"edge_feat must have {NUM_EDGES} rows"),
        ({"score": product}, "unsupported operand"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        edge_attention(EDGES, *features(EDGES)[:3], **options)
