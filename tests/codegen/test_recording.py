"""A function's Python state is never stale, and whatever it does besides computing a score still happens."""

import pytest
import torch
from torch.nn import functional as F
from written import DEVICE, assert_same, features, graph, node_by_node

from egt_dgl import edge_attention
from egt_dgl.attention.codegen import kernel, tape
from egt_dgl.errors import PerformanceWarning

EDGES = graph()


def check(score, edges=EDGES, others=(), width=4):
    *qkv, _ = features(edges, width=width)
    assert_same(edge_attention(edges, *qkv, score=score), node_by_node(edges, *qkv, score=score), [*qkv, *others])


@pytest.fixture
def built(monkeypatch):
    """The kernels that are built during the test."""
    kernels, build = [], kernel.Kernel.__init__
    monkeypatch.setattr(kernel.Kernel, "__init__", lambda self, *rest: (kernels.append(self), build(self, *rest))[1])
    return kernels


def test_a_changing_number_becomes_an_input(built):
    def score(q, k, e):
        return (q * k).sum(-1) / temperature

    for temperature in (1, 2.0, 3.0, 0.5, -7, 2.0, 1e3):  # noqa: B007
        check(score, width=7)
    assert len(built) == 6  # forward and backward, for two constants and for any number


def test_a_changing_number_that_cannot_be_an_input_ends_in_blocks(built, monkeypatch):
    monkeypatch.setattr(tape, "MOST_VARIANTS", 1)
    check(lambda q, k, e: (q.abs() ** 1.1 * k).sum(-1))
    with pytest.warns(PerformanceWarning, match="a number that it passes to `pow` keeps changing"):
        check(lambda q, k, e: (q.abs() ** 1.2 * k).sum(-1))
    assert len(built) == 2


def test_mode_and_replaced_parameter(built):
    class Score(torch.nn.Module):
        def forward(self, q, k, e):
            return (q * k * self.weight).sum(-1) if self.training else (q - k).sum(-1)

    score = Score()
    for is_training in (True, False, True):
        score.weight = torch.nn.Parameter(torch.randn(2, 4, device=DEVICE))
        check(score.train(is_training), others=[score.weight])
    assert len(built) == 4


def test_one_kernel_serves_any_graph(built):
    for count in (2, 4, 17):  # also as many edges as heads, or as columns
        check(lambda q, k, e: (q + k).view(q.size(0), 2, 4).square().sum(-1), graph(count))
    assert len(built) == 2


def test_the_number_of_edges_is_the_true_one():
    for count in (5, 6):
        check(lambda q, k, e: (q * k).sum(-1) + len(q), graph(count))


@pytest.mark.usefixtures("may_fall_back")
@pytest.mark.parametrize("reduce", [torch.sum, torch.prod], ids=["fused", "blocks"])
def test_state_that_changes_before_the_backward_pass(reduce):
    def score(q, k, e):
        return reduce(q * k, -1) * factor

    *qkv, _ = features(EDGES)
    factor = 2.0
    found, expected = edge_attention(EDGES, *qkv, score=score), node_by_node(EDGES, *qkv, score=score)
    factor = 5.0
    assert_same(found, expected, qkv)


def test_a_stored_tensor_becomes_real():
    kept = []

    def score(q, k, e):
        kept.append(q * k)
        return kept[-1].sum(-1)

    *qkv, _ = features(EDGES)
    found, expected = edge_attention(EDGES, *qkv, score=score), node_by_node(EDGES, *qkv, score=score)
    assert [type(x) for x in kept] == [torch.Tensor] * 2
    assert_same((found, kept[0]), (expected, kept[1]), qkv)


def test_a_tensor_stored_in_a_vain_attempt_is_usable():
    kept = []

    def activation(scores):
        kept.append(scores.detach())
        return scores - scores.mean(0)

    *qkv, _ = features(EDGES)
    for _ in range(2):
        edge_attention(EDGES, *qkv, activation=activation)
    assert len(kept) == 3  # the attempt is not repeated
    torch.testing.assert_close(torch.stack(kept), kept[-1].expand(3, -1, -1))


def test_dropout_inside_a_function():
    dropout, (q, k, _, _) = torch.nn.Dropout(0.25), features(edges := graph(400))
    v = torch.ones_like(k).requires_grad_()
    options = {"score": lambda q, k, e: dropout(torch.ones_like(q)), "activation": "identity", "get_scores": True}
    out, scores = edge_attention(edges, q, k, v, **options)
    assert scores.unique().tolist() == pytest.approx([0, 4 / 3]) and 0.2 < (scores == 0).float().mean() < 0.3
    torch.testing.assert_close(torch.autograd.grad(out.sum(), v)[0], torch.zeros_like(v).index_add(0, edges[0], scores))
    assert not torch.equal(edge_attention(edges, q, k, v, **options)[1], scores)


def test_a_search_over_rates_of_dropout_needs_few_kernels(built):
    q, k, v, _ = features(edges := graph(1000), heads=3)
    options = {"score": lambda q, k, e: torch.ones_like(q[..., 0]), "activation": "identity", "get_attention": True}
    for rate in torch.linspace(0.05, 1, 20).tolist():
        weights = edge_attention(edges, q.detach(), k.detach(), v.detach(), dropout=rate, **options)[1]
        assert float((weights == 0).float().mean()) == pytest.approx(rate, abs=0.04)
        assert rate == 1 or float(weights.max()) == pytest.approx(1 / (1 - rate))
    assert len(built) <= 5


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, grad):
        return -grad


def through_a_view(q, k, e):
    x = q * k
    x[:, 0].zero_()
    return x.sum(-1)


def without_the_last_edges(q, k, e, first=20):
    scores = (q * k).sum(-1)
    scores[first:] = -torch.inf
    return scores


def without_gradient(q, k, e):
    with torch.no_grad():
        size = k.norm(dim=-1)
    return (q * k).sum(-1) / size + torch.rand_like(size)


def test_no_grad_and_noise_are_fused():
    *qkv, _ = features(EDGES)
    results = []
    for attention in (edge_attention, node_by_node):
        torch.manual_seed(0)
        results.append(attention(EDGES, *qkv, score=without_gradient))
    assert_same(*results, qkv)


@pytest.mark.parametrize(
    ("score", "cause"),
    [
        (lambda q, k, e: (q * (k - k.mean(0))).sum(-1), "`mean` mixes edges"),
        (lambda q, k, e: (q * k).sum(-1).softmax(0), "`softmax` mixes edges"),
        (lambda q, k, e: (q * k.flip(0)).sum(-1), "`flip`"),
        (lambda q, k, e: (q * k).sum(-1) if q.max() > 0 else q.sum(-1), "`max`"),
        (lambda q, k, e: Reversed.apply(q * k).sum(-1), "torch.autograd.Function"),
        (through_a_view, "in place"),
        (without_the_last_edges, "`setitem` mixes edges, tells them by position"),
        (lambda q, k, e: without_the_last_edges(q, k, e, torch.tensor(25)), "`setitem` mixes edges"),
        (lambda q, k, e: (q * k).sum(-1).triu(-20), "`triu` mixes edges"),
        (lambda q, k, e: (q * k).roll(13 * 8, 0).sum(-1), "`roll` mixes edges"),
    ],
)
def test_what_cannot_be_recorded_runs_on_all_edges(score, cause):
    with pytest.warns(PerformanceWarning, match=f"on all edges at once, as .*{cause}"):
        check(score)


def test_a_width_that_depends_on_values_is_never_stale():
    columns, kinds = torch.tensor([True, False, True, False], device=DEVICE), torch.arange(30, device=DEVICE) % 4
    with pytest.warns(PerformanceWarning, match="the shape that `getitem` returns depends on a tensor's values"):
        for columns[1] in (False, True):
            check(lambda q, k, e: (q[..., columns] * k[..., columns]).sum(-1))
    *qkv, _ = features(EDGES)
    options = {"score": lambda q, k, e: (q * k).sum(-1) * F.one_hot(e).float().mean(1, True), "edge_feat": kinds}
    with pytest.warns(PerformanceWarning, match="`one_hot`"):
        assert_same(edge_attention(EDGES, *qkv, **options), node_by_node(EDGES, *qkv, **options), qkv)


def test_noise_on_negative_numbers_alone_is_the_same_going_backward():
    *qkv, _ = features(EDGES)
    options, results = {"score": lambda q, k, e: F.rrelu((q * k).sum(-1), training=True)}, []
    with pytest.warns(PerformanceWarning, match="`rrelu` is random"):
        for attention in (edge_attention, node_by_node):
            torch.manual_seed(0)
            results.append(attention(EDGES, *qkv, **options))
    assert_same(*results, qkv)
