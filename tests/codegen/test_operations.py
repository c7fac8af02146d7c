"""Each operation that the kernels have, against PyTorch in float64. Many share one kernel, as compiling takes time."""

import math

import pytest
import torch
from torch.nn import functional as F
from written import DEVICE, graph

from egt_dgl.attention import as_adjacency
from egt_dgl.attention.codegen import propagate

SPECIAL = [
    0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    2.5,
    3.0,
    1e-20,
    -1e-6,
    1e-3,
    0.34,
    20.0,
    -20.0,
    88.0,
    -80.0,
    100.0,
    12345.678,
    -1e7,
]
OF_ONE = [
    *(torch.exp, torch.expm1, torch.exp2, torch.log, torch.log1p, torch.log2, torch.sqrt, torch.rsqrt, torch.abs),
    *(torch.sin, torch.cos, torch.tanh, torch.sigmoid, torch.erf, torch.sinh, torch.atan, torch.asin, torch.acos),
    *(torch.asinh, torch.acosh, torch.atanh, torch.floor, torch.ceil, torch.round, torch.trunc, torch.sign, torch.relu),
    *(F.softplus, F.logsigmoid, F.elu, F.leaky_relu, F.hardtanh, torch.reciprocal),
    *(lambda x: x**3, lambda x: x**-2, lambda x: x**1.7, lambda x: x.clamp(-1, 2.5), lambda x: x.nan_to_num(1, 2, 3)),
]
OF_TWO = [
    lambda x, y: F.gelu(x) + F.gelu(y, approximate="tanh") + F.silu(x) + F.mish(y) + F.softshrink(x),
    lambda x, y: torch.maximum(x, y) + 2 * torch.minimum(x, y.round()) + torch.atan2(x, y) + torch.hypot(x, y),
    lambda x, y: (x.abs() + 0.1) ** y + torch.logaddexp(x, y) + torch.lerp(x, y, 0.3),
    lambda x, y: torch.where((x > 0) & ~(y < 0) | (x == y), x, y * y).masked_fill(x < -1, 7) * (y > -1),
    lambda x, y: (x - y).norm(dim=-1) + x.norm(p=1, dim=-1) + y.norm(p=math.inf, dim=-1),
    lambda x, y: F.cosine_similarity(x, y, dim=-1) + (x * y).logsumexp(-1) + (x + y).std(-1),
    lambda x, y: (x * y).softmax(-1) + (x + y).softmax(1) + F.layer_norm(x - y, x.shape[-1:]),
    lambda x, y: (x.round() * y.round()).max(-1).values + (x + y).min(dim=-1)[0] + (x.round() + y.round()).amax(-1),
    lambda x, y: torch.einsum("ehd,ehd->eh", x, y) + (x * y).flatten(1).mean(1, keepdim=True),
    lambda x, y: (x * y).sum(1) + (x - y).amin(1),
    lambda x, y: (x * y).mul_(2).add_(y).clamp_(min=-1).view(x.size(0), -1),
]


def on_edges(functions, *inputs):
    """Each function of its own copy of the inputs, fused and in float64: the results, then the gradients."""
    edges = graph(len(inputs[0]))
    both = []
    for dtype, backend in ((inputs[0].dtype, "auto"), (torch.float64, "torch")):
        rows = {
            (i, j): x.to(DEVICE, dtype, copy=True).requires_grad_()
            for i in range(len(functions))
            for j, x in enumerate(inputs)
        }
        results = propagate(
            as_adjacency(edges, 9, 9, edges.device),
            lambda edges: [f(*(edges.data[i, j] for j in range(len(inputs)))) for i, f in enumerate(functions)],
            edge=rows,
            reduce=[None] * len(functions),
            backend=backend,
            fallback=backend == "torch",
        )
        upstream = [torch.arange(x.numel(), device=DEVICE).cos().view(x.shape).to(dtype) for x in results]
        both.append(
            [x.to(inputs[0].dtype) for x in (*results, *torch.autograd.grad(results, [*rows.values()], upstream))]
        )
    return both


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_of_one_number(dtype):
    if DEVICE == "cuda" and dtype == torch.float64:
        pytest.skip("Triton computes in float32")
    numbers = torch.cat([torch.tensor([*SPECIAL, math.inf, -math.inf, math.nan]), torch.randn(200) * 3]).to(dtype)
    found, expected = on_edges(OF_ONE, numbers[:, None])
    precision = torch.finfo(dtype).eps
    for index, function in enumerate(OF_ONE):
        name = lambda text: f"{index} {function.__name__}: {text}"  # noqa: B023, E731
        torch.testing.assert_close(
            found[index], expected[index], rtol=100 * precision, atol=precision, equal_nan=True, msg=name
        )
        x, y = (grads[len(OF_ONE) + index][numbers.abs() < 50] for grads in (found, expected))
        torch.testing.assert_close(x, y, rtol=1e3 * precision, atol=10 * precision, equal_nan=True, msg=name)


def test_small_results_keep_their_precision():
    numbers = torch.tensor([[1e-30], [-1e-12], [1e-7], [-1e-4], [0.01]])
    functions = [torch.expm1, torch.log1p, torch.tanh, torch.sin, torch.erf, torch.asinh, torch.atan]
    torch.testing.assert_close(*on_edges(functions, numbers), rtol=1e-6, atol=0)


def test_functions_of_rows():
    x, y = torch.randn(2, 12, 3, 5)
    y[0] = x[0]  # a norm's gradient at zero is zero
    for index, pair in enumerate(zip(*on_edges(OF_TWO, x, y), strict=True)):
        torch.testing.assert_close(*pair, rtol=1e-4, atol=1e-4, msg=lambda text, i=index: f"{i}: {text}")
