"""The fused dense steps against torch's own modules in float64."""

import copy

import pytest
import scipy.sparse as sp
import torch
from support import values_and_grads
from torch import nn
from torch.nn import functional as F

from egt_dgl.nn.fused.norm_act_dropout import NormActDropout
from egt_dgl.nn.fused.skip_norm import SkipNorm
from egt_dgl.nn.fused.sparse_linear import SparseRows, sparse_linear

pytestmark = pytest.mark.usefixtures("instructions")


def compare(module, formula, *inputs):
    """`formula(*inputs, *parameters)` must match the module in values, gradients and second derivatives."""
    names = [name for name, _ in module.named_parameters()]
    tensors = [*inputs, *(torch.randn_like(p) for p in module.parameters())]

    def ours(*x):
        return torch.func.functional_call(module, dict(zip(names, x[len(inputs) :], strict=True)), x[: len(inputs)])

    def slope(function):
        return lambda *x: torch.autograd.grad(function(*x).square().mean(1).sum(), x[0], create_graph=True)[0]

    for wrap in (lambda function: function, slope):
        found = values_and_grads(wrap(ours), *tensors)
        expected = values_and_grads(wrap(formula), *(x.double() for x in tensors))
        for a, b in zip(found, expected, strict=True):
            assert (a - b).abs().max() <= 1e-4 * max(1, b.abs().max())


@pytest.mark.parametrize(("rows", "width"), [(1, 16), (611, 64), (21, 48), (5, 7)])
def test_skip_norm(rows, width):
    def formula(x, y, gain, bias, eps):
        return F.layer_norm((1 + eps) * x + y, (width,), gain, bias)

    compare(SkipNorm(width, 0.0), formula, torch.randn(rows, width), torch.randn(rows, width) + 3)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("relu", [True, False])
def test_batch_norm(training, relu):
    def formula(x, gain, bias):
        x = F.batch_norm(x, x.new_zeros(32), x.new_ones(32), gain, bias, training)
        return x.relu() if relu else x

    compare(NormActDropout(norm_width=32, relu=relu).train(training), formula, torch.randn(600, 32) + 2)


def test_running_moments_follow_torch():
    ours, theirs = NormActDropout(norm_width=16), nn.BatchNorm1d(16)
    for _ in range(3):
        x = torch.randn(50, 16) * 3 + 100
        ours(x), theirs(x)
    torch.testing.assert_close(ours.norm.state_dict(), theirs.state_dict())
    torch.testing.assert_close(ours(x[:1]), copy.deepcopy(ours).eval()(x[:1]))


@pytest.mark.parametrize("relu", [True, False])
def test_dropout(relu, threads):
    x = torch.ones(4000, 64, requires_grad=True)
    module = NormActDropout(relu=relu, dropout=0.2)
    state = torch.get_rng_state()
    first, second = module(x), module(x)
    assert first.unique().tolist() == [0, 1.25]
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    dropped = (first == 0).float()
    assert abs(dropped.mean() - 0.2) < 0.004
    for other in ((second == 0).float(), dropped.roll(1, 0), dropped.roll(1, 1)):
        assert abs((dropped * other).mean() - 0.04) < 0.002
    torch.set_rng_state(state)
    threads(1)
    assert torch.equal(module(x), first)
    assert torch.equal(module.eval()(x), x)


@pytest.mark.parametrize("width", [80, 7])
def test_sparse_linear(width):
    matrix = sp.random(700, 40, 0.05, "csr", random_state=0)
    pick = torch.randint(700, (600,))
    rows, dense = SparseRows.from_scipy(matrix)[pick], torch.tensor(matrix.toarray())[pick]
    table, bias = torch.randn(40, width), torch.randn(width)
    found = values_and_grads(lambda *x: sparse_linear(rows, *x), table, bias)
    expected = values_and_grads(lambda w, b: dense @ w + b, table.double(), bias.double())
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
