"""Every member of the family, on every backend, against a float64 formula that shares no code with them."""

import pytest
import torch
from family_formula import ACTIVATIONS, CASES, make_operands, results
from support import random_edges, values_and_grads

from egt_dgl.attention import family
from egt_dgl.attention.dropout import dropout_factors
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.scores import SCORES
from egt_dgl.attention.spec import Operands, Variant


def check(place, edges, nodes, case, activation, shape, *, dtype=torch.float32, change=None, **options):
    backend, device = place
    if backend == "triton" and dtype == torch.float64:
        pytest.skip("the Triton kernels take no float64")
    score, names = CASES[case]
    variant = Variant(SCORES[score], activation, scale=0.3, negative_slope=0.15, **options)
    dropout = variant.dropout
    inputs = make_operands(score, names, *nodes, edges.shape[1], *shape)
    if change:
        change(inputs)
    inputs = {name: x.to(dtype) for name, x in inputs.items()}
    fixed = {} if variant.gives_sums else {"v": inputs.pop("v")[..., :0]}
    graph = Adjacency(*edges.to(device), *nodes)
    seed = torch.tensor(0x1234_5678_F00D_CAFE) if dropout else None

    def ours(*tensors):
        operands = Operands(**{name: x.to(device) for name, x in [*zip(inputs, tensors, strict=True), *fixed.items()]})
        parts = family.run(graph, operands, variant, None if seed is None else seed.to(device), backend)
        return torch.cat([x.flatten() for x in parts if x is not None]).to(dtype).cpu()

    def truth(*tensors):
        kept = dropout_factors(seed, dropout, edges.shape[1], shape[0], torch.float64) if dropout else 1
        parts = results(edges, nodes[1], variant, kept, **fixed, **dict(zip(inputs, tensors, strict=True)))
        return torch.cat([x.flatten() for x in parts])

    found = values_and_grads(ours, *inputs.values())
    expected = values_and_grads(truth, *(x.double() for x in inputs.values()))
    unit = {torch.float64: 1e-12, torch.float32: 2e-5}.get(dtype, 3 * torch.finfo(dtype).eps)
    for name, x, y in zip(["results", *inputs], found, expected, strict=True):
        largest = float(y.abs().max()) if y.numel() else 0
        torch.testing.assert_close(x, y, rtol=0, atol=unit * max(1, largest), msg=lambda text, name=name: name + text)


VARIANTS = [(case, "sigmoid") for case in CASES]
VARIANTS += [(case, "softmax") for case, (score, _) in CASES.items() if score != "none"]
VARIANTS += [("dot-feat", activation) for activation in ACTIVATIONS if activation not in ("sigmoid", "softmax")]
FULLEST = [
    ("dot-attr", "softmax"),
    ("dot-feat", "sigmoid"),
    ("gat-all", "softmax"),
    ("gatv2-all", "softmax"),
    ("gine", "tanh"),
]


@pytest.mark.parametrize(("case", "activation"), VARIANTS)
def test_every_variant(place, case, activation):
    check(place, random_edges(7, 5, 45), (7, 5), case, activation, (3, 6))


@pytest.mark.parametrize(("case", "activation"), [*FULLEST, ("given-all", "identity"), ("gat", "softmax_plus_one")])
def test_weights_beside_the_sums_and_a_clamp(place, case, activation):
    check(place, random_edges(5, 4, 25), (5, 4), case, activation, (3, 6), dropout=0.3, clamp=0.7, gives="both")


@pytest.mark.parametrize(
    ("case", "activation"),
    [*((case, "identity") for case in ("dot", "dot-attr", "dot-feat", "gat-all", "gatv2-all")), ("given", "softmax")],
)
def test_weights_alone(place, case, activation):
    check(place, random_edges(5, 4, 25), (5, 4), case, activation, (3, 6), gives="weights")


@pytest.mark.parametrize(("case", "activation"), FULLEST)
def test_dropout_drops_the_same_weights_everywhere(place, case, activation):
    check(place, random_edges(5, 6, 40), (5, 6), case, activation, (4, 8), dropout=0.4)


@pytest.mark.parametrize(("case", "activation"), FULLEST)
def test_several_blocks_of_heads(place, case, activation):
    check(place, random_edges(3, 4, 11), (3, 4), case, activation, (3, 70))


@pytest.mark.parametrize(
    ("case", "activation", "gives"), [*((*x, "sums") for x in FULLEST), ("given", "softmax_plus_one", "both")]
)
def test_hubs(place, case, activation, gives):
    # Triton cuts rows from 256 edges on, and its interpreter is slow. The CPU kernel's tasks have 1,024.
    count = 600 if place == ("triton", "cpu") else 1200
    edges = random_edges(6, 6, count)
    edges[1, : count * 7 // 8], edges[0, count * 5 // 12 :] = 2, 4
    check(place, edges[:, torch.randperm(count)], (6, 6), case, activation, (2, 4), gives=gives)


@pytest.mark.parametrize(("case", "activation"), FULLEST)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_precisions(place, case, activation, dtype):
    check(place, random_edges(5, 5, 30), (5, 5), case, activation, (2, 5), dtype=dtype)


@pytest.mark.parametrize(("case", "activation"), FULLEST)
@pytest.mark.parametrize("nodes", [(0, 0), (3, 0), (0, 3), (3, 3)])
def test_no_edges(place, case, activation, nodes):
    check(place, torch.zeros(2, 0, dtype=torch.long), nodes, case, activation, (2, 4))


def test_a_bias_of_minus_infinity_masks_an_edge(place):
    edges = random_edges(5, 4, 30)

    def mask(inputs):
        inputs["bias"][(edges[1] == 1) | (torch.arange(30) % 3 == 0)] = -torch.inf

    check(place, edges, (5, 4), "dot-feat", "softmax", (2, 4), change=mask)


@pytest.mark.parametrize(("case", "activation"), FULLEST)
def test_the_cpu_kernel_at_many_shapes(instructions, case, activation):
    edges = random_edges(5, 9, 100)  # dense enough for the sources' rows to be copied
    for heads in (1, 2, 3, 8, 13, 16):
        for width in (1, 2, 3, 4, 8, 12, 16, 24, 32, 64, 136):
            check(("cpu", "cpu"), edges, (5, 9), case, activation, (heads, width), dropout=0.2)


@pytest.mark.parametrize("case", ["dot", "dot-attr", "gat-all", "given", "sum"])
@pytest.mark.parametrize("activation", ["sigmoid", "softmax"])
def test_the_cpu_kernel_at_widths_that_it_does_not_pad(instructions, case, activation):
    for heads, width in [
        (1, 9),
        (2, 9),
        (3, 5),
        (3, 20),
        (6, 12),
        (7, 17),
        (17, 7),
        (15, 9),
        (1, 100),
        (2, 127),
        (3, 48),
    ]:
        check(
            ("cpu", "cpu"), random_edges(5, 9, 100), (5, 9), case, activation, (heads, width), dropout=0.2, gives="both"
        )


@pytest.mark.parametrize("case", ["sum", "weighted-sum"])
def test_the_cpu_kernels_plain_sum_at_any_width(instructions, case):
    edges = random_edges(9, 4, 500)  # rows of several pieces, and one of none
    for shape in [(1, 1), (1, 10), (3, 5), (4, 16), (1, 100), (1, 128), (2, 131)]:
        check(("cpu", "cpu"), edges, (9, 4), case, "sigmoid", shape)


@pytest.mark.parametrize("width", [12, 20])
def test_a_nan_stays_in_its_head(place, width):
    backend, device = place
    q, k, v = torch.randn(3, 4, 3, width, device=device)
    k[:, 1], v[:, 1] = torch.nan, torch.nan
    graph = Adjacency(*random_edges(4, 4, 20).to(device), 4, 4)
    out, *_ = family.run(graph, Operands(q=q, k=k, v=v), Variant(SCORES["dot"]), None, backend)
    assert out.isnan().any(2).any(0).tolist() == [False, True, False]


@pytest.mark.parametrize(("case", "activation"), [*FULLEST, ("sum", "tanh"), ("dot", "softmax"), ("given", "identity")])
@pytest.mark.parametrize("count", [3, 6])  # above four threads the backward pass takes two sweeps
def test_the_cpu_kernel_on_threads(instructions, threads, case, activation, count):
    threads(count)
    check(("cpu", "cpu"), random_edges(700, 500, 14_000), (700, 500), case, activation, (5, 10), dropout=0.2)


def test_dropout_keeps_its_share_independently():
    kept = dropout_factors(torch.tensor(12345), 0.3, 50_000, 4, torch.float64)
    assert kept.unique().tolist() == [0, 1 / 0.7]
    assert abs(kept.mean() - 1) < 0.01
    other = dropout_factors(torch.tensor(2**40 + 99), 0.3, 50_000, 4, torch.float64)
    columns = torch.cat([kept, other, kept.roll(1, 0)], 1).T
    assert (torch.corrcoef(columns) - torch.eye(12)).abs().max() < 0.02
