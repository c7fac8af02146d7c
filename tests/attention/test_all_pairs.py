"""`all_pairs_attention` against its equations in float64, one graph at a time."""

import pytest
import torch
from support import values_and_grads

from egt_dgl.attention import ACTIVATIONS, edge_attention
from egt_dgl.attention.all_pairs import all_pairs_attention
from egt_dgl.attention.all_pairs.functional import attend_pairs
from egt_dgl.attention.all_pairs.pairs import Pairs
from egt_dgl.attention.scores import DOT
from egt_dgl.attention.spec import Variant

WEIGHTS = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "squared_relu": lambda x: x.relu() ** 2,
    "softplus": lambda x: x.exp().log1p(),
    "softmax": lambda x: x.softmax(-1),
    "softmax_plus_one": lambda x: x.exp() / (1 + x.exp().sum(-1, keepdim=True)),
}


def offsets(sizes):
    return torch.tensor([0, *sizes]).cumsum(0)


def equations(q_sizes, sizes, activation, q, k, v, bias=None):
    counts = [m * n for m, n in zip(q_sizes, sizes, strict=True)]
    bias, parts = q.new_zeros(q.shape[1], sum(counts)) if bias is None else bias, []
    for x, y, z, shift in zip(q.split(q_sizes), k.split(sizes), v.split(sizes), bias.split(counts, 1), strict=True):
        scores = torch.einsum("ihd,jhd->hij", x, y) / q.shape[2] ** 0.5
        parts.append(torch.einsum("hij,jhd->ihd", WEIGHTS[activation](scores + shift.reshape(scores.shape)), z))
    return torch.cat(parts)


def assert_near(found, expected, tolerance=2e-5):
    for x, y in zip(found, expected, strict=True):
        torch.testing.assert_close(x, y, rtol=0, atol=tolerance * float(y.abs().max().clamp(min=1) if y.numel() else 1))


def compare(place, sizes, shape, activation, bias=True, dtype=torch.float32, tolerance=2e-5, size=1):
    (backend, device), pairs = place, sum(n * n for n in sizes)
    inputs = [
        *(size * torch.randn(3, sum(sizes), *shape)).to(dtype),
        *torch.randn(int(bias), shape[0], pairs).to(dtype),
    ]

    def ours(q, k, v, bias=None):
        return all_pairs_attention(offsets(sizes), q, k, v, activation=activation, bias=bias, backend=backend)

    expected = values_and_grads(lambda *x: equations(sizes, sizes, activation, *x), *(x.double() for x in inputs))
    assert_near(values_and_grads(ours, *(x.to(device) for x in inputs)), expected, tolerance)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(place, activation):
    compare(place, [5, 0, 19], (1, 7), activation)


@pytest.mark.parametrize(
    ("sizes", "shape", "activation", "bias"),
    [
        ([0, 1, 33, 3, 3, 0], (2, 16), "softmax", True),
        ([130], (1, 20), "softmax", False),
        ([32, 16], (3, 1), "sigmoid", False),
        ([17], (1, 70), "tanh", True),
        ([0, 0], (2, 4), "softmax", True),
    ],
)
def test_shapes(place, sizes, shape, activation, bias):
    compare(place, sizes, shape, activation, bias)


def test_a_batch_of_no_graphs(place):
    x = torch.ones(0, 2, 4, device=place[1])
    found = values_and_grads(lambda x: all_pairs_attention(offsets([]), x, x, x, backend=place[0]), x)
    assert [y.shape for y in found] == [x.shape] * 2


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float16, 4e-3), (torch.bfloat16, 2e-2)]
)
def test_types(place, dtype, tolerance):
    if place[0] == "triton" and dtype == torch.float64:
        pytest.skip("Triton takes no float64")
    compare(place, [2, 11], (1, 9), "softmax", dtype=dtype, tolerance=tolerance)


def test_softmax_of_large_features(place):
    compare(place, [9], (2, 8), "softmax", size=1e3)


def test_a_large_graph_on_several_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    compare(("cpu", "cpu"), [3, 530, 40], (2, 8), "softmax")


def test_other_numbers_of_queries_and_keys(place):
    (backend, device), q_sizes, sizes = place, [1, 0, 2, 35], [34, 3, 0, 2]
    pairs = Pairs(offsets(q_sizes).to(device), offsets(sizes).to(device))
    inputs = torch.randn(38, 1, 4), *torch.randn(2, 39, 1, 4), torch.randn(1, 104)
    variant = Variant(DOT, "softmax", 0.5)
    found = values_and_grads(lambda *x: attend_pairs(pairs, *x, variant, backend), *(x.to(device) for x in inputs))
    assert_near(
        found, values_and_grads(lambda *x: equations(q_sizes, sizes, "softmax", *x), *map(torch.Tensor.double, inputs))
    )


@pytest.mark.parametrize("activation", ["sigmoid", "softmax"])
def test_dropout_and_masks_are_those_of_the_pairs_as_edges(place, activation):
    (backend, device), graph = place, torch.tensor([0] * 3 + [1] * 18)
    edges, bias = (graph[:, None] == graph).nonzero().T.flip(0), torch.randn(2, 333)
    bias[0, :4] = bias[1, 100:140] = -torch.inf  # whole rows among them
    inputs = [x.to(device) for x in (torch.randn(21, 3, 2, 8), bias)]

    def run(function):
        torch.manual_seed(0)
        return values_and_grads(
            lambda x, bias: function(x.unbind(1), bias, activation=activation, dropout=0.4), *inputs
        )

    assert_near(
        run(
            lambda x, bias, **options: all_pairs_attention(offsets([3, 18]), *x, bias=bias, backend=backend, **options)
        ),
        run(lambda x, bias, **options: edge_attention(edges, *x, edge_bias=bias.T, backend="torch", **options)),
    )


def test_a_graph_never_sees_another(place):
    x = torch.randn(9, 1, 5, device=place[1])
    x[3:6] = torch.nan
    ptr = offsets([3, 3, 3]).int()
    for y in values_and_grads(lambda x: all_pairs_attention(ptr, x, x, x, activation="softmax", backend=place[0]), x):
        assert y.isnan().flatten(1).any(1).tolist() == [False] * 3 + [True] * 3 + [False] * 3


def test_a_function_as_the_activation():
    inputs, sizes = (*torch.randn(3, 7, 2, 4), torch.randn(2, 29)), [2, 0, 5]
    found = values_and_grads(
        lambda *x: all_pairs_attention(offsets(sizes), *x[:3], bias=x[3], activation=torch.tanh), *inputs
    )
    assert_near(found, values_and_grads(lambda *x: equations(sizes, sizes, "tanh", *x), *inputs))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"ptr": torch.tensor([0, 0, 1, 1])}, ValueError, "from 0 to the number of nodes, 4, not from 0 to 1"),
        ({"ptr": torch.tensor([0, 3, 2, 4])}, ValueError, "must not fall, but it does after entry 1"),
        ({"ptr": torch.tensor([[0, 4]])}, ValueError, r"shape \[graphs \+ 1\]"),
        ({"ptr": [0, 4]}, TypeError, "int32 or int64 tensor, not list"),
        ({"q": torch.ones(3, 2, 3)}, ValueError, "q and k must have one shape"),
        ({"bias": torch.ones(10, 2)}, ValueError, r"\[heads, pairs\] = \[2, pairs\], not \[10, 2\]"),
        ({"bias": torch.ones(2, 16)}, ValueError, "each of the 10 pairs"),
        ({"activation": "swish"}, ValueError, "unknown activation"),
        ({"dropout": 2}, ValueError, "between 0 and 1"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        all_pairs_attention(**{"ptr": offsets([1, 3]), **dict.fromkeys("qkv", torch.ones(4, 2, 3)), **change})


def squareplus(scores):
    return (scores + (scores * scores + 4).sqrt()) / 2


def normalised_squareplus(scores, graph):
    return squareplus(scores) / graph.sum(squareplus(scores)).clamp(min=1e-9)[graph.dst]


@pytest.mark.parametrize("activation", [*ACTIVATIONS, squareplus, normalised_squareplus, torch.cos])
@pytest.mark.parametrize("as_edges", [False, True])
def test_minus_infinity_masks_under_every_activation(place, activation, as_edges):
    (backend, device), edges = place, Pairs(*[offsets([5])] * 2).edges()
    kept = (torch.arange(25) % 3 > 0) & (edges[1] != 2)  # one whole row is masked
    options = {"activation": activation, "backend": backend}

    def masked(x, bias):
        bias = bias + torch.where(kept, 0, -torch.inf).to(device)
        if as_edges:
            return edge_attention(edges, *x, edge_bias=bias.T, **options)
        return all_pairs_attention(offsets([5]), *x, bias=bias, **options)

    def without(x, bias):
        return edge_attention(edges[:, kept], *x, edge_bias=bias.T[kept], activation=activation, backend="torch")

    inputs = torch.randn(3, 5, 2, 4, device=device), torch.randn(2, 25, device=device)
    assert_near(values_and_grads(masked, *inputs), values_and_grads(without, *inputs))


def test_offsets_may_change_before_the_backward_pass(place):
    (backend, device), ptr = place, offsets([2, 4]).to(place[1])
    x = torch.randn(6, 2, 4, device=device, requires_grad=True)
    outputs = [all_pairs_attention(offsets, x, x, x, backend=backend).sum() for offsets in (ptr, ptr.clone())]
    ptr.data[1] = 5
    torch.testing.assert_close(*(torch.autograd.grad(out, x) for out in outputs))
