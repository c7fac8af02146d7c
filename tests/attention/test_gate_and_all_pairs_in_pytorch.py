"""What `backends/operator.py` gives both kernels: compiling, transforms, second derivatives and the first-use check."""

import pytest
import torch
from support import random_edges, values_and_grads

from egt_dgl.attention.all_pairs import all_pairs_attention
from egt_dgl.attention.all_pairs import call as all_pairs
from egt_dgl.attention.backends import accuracy, checked, operator
from egt_dgl.attention.gate import call as gate
from egt_dgl.attention.gate import gated_sum
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.errors import PerformanceWarning

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
needs_tracing = pytest.mark.skipif(torch.__version__ < "2.6", reason="tracing is supported from torch 2.6")


def gated(edges, a, b, v, extra, backend="auto"):
    return torch.cat(gated_sum(edges, a, b, v, edge_feat=extra, normalise=True, get_edges=True, backend=backend))


def paired(ptr, q, k, v, extra, backend="auto"):
    return all_pairs_attention(ptr, q, k, v, bias=extra, activation="softmax", backend=backend)


def example(function, nodes=4, **options):
    """The graph, and the inputs."""
    if function is gated:
        return random_edges(nodes, nodes, nodes + 3), [torch.randn(n, 3, **options) for n in (*[nodes] * 3, nodes + 3)]
    shapes = *[(nodes, 2, 3)] * 3, (2, 1 + (nodes - 1) ** 2)
    return torch.tensor([0, 1, nodes]), [torch.randn(shape, **options) for shape in shapes]


def assert_is_the_formula(candidate, function, nodes=4, device="cpu"):
    graph, inputs = example(function, nodes, device=device)
    expected = values_and_grads(lambda *x: function(graph, *x, "torch"), *inputs)
    torch.testing.assert_close(
        values_and_grads(lambda *x: candidate(graph, *x), *inputs), expected, atol=1e-4, rtol=1e-4
    )


both = pytest.mark.parametrize("function", [gated, paired])


@both
def test_second_derivatives(function):
    graph, inputs = example(function, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda *x: function(graph, *x), inputs, fast_mode=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(lambda *x: function(graph, *x), inputs, fast_mode=True)


@both
def test_transforms(function):
    graph, (x, *others) = example(function)
    expected = torch.autograd.functional.jacobian(lambda x: function(graph, x, *others), x)
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        torch.testing.assert_close(transform(lambda x: function(graph, x, *others))(x), expected)


@both
@needs_tracing
def test_compiles_whole_for_any_graph(function):
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_is_the_formula(compiled, function, 5)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_is_the_formula(compiled, function, 9)
    graph, inputs = example(function, 5)
    with pytest.raises(ValueError, match="node"):
        compiled(graph + 5, *(x.requires_grad_() for x in inputs))


@both
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.*")
def test_a_trace_takes_another_graph(function):
    graph, inputs = example(function)
    assert_is_the_formula(torch.jit.trace(lambda *x: function(*x), (graph, *inputs)), function, 7)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.*", "ignore::torch.jit.TracerWarning")
def test_the_sizes_of_one_batch_are_never_traced():
    graph, inputs = example(paired)
    with pytest.raises(RuntimeError, match="cannot be traced"):
        torch.jit.trace(lambda *x: paired(*x, "torch"), (graph, *inputs))


@both
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_autocast_changes_nothing(function, backend):
    assert_is_the_formula(torch.autocast("cpu")(lambda *x: function(*x, backend)), function)
    graph, (*features, extra) = example(function)
    with torch.autocast("cpu"):
        assert function(graph, *(x.bfloat16() for x in features), extra, backend).dtype == torch.bfloat16


def test_results_may_be_changed_in_place():
    x, edges, ptr = torch.randn(4, 1, 3), random_edges(4, 4, 9), torch.tensor([0, 4])
    for run in (
        lambda x: gated_sum(edges, *[x[:, 0]] * 3, normalise=True),
        lambda x: gated_sum(edges, *[x[:, 0]] * 3, get_edges=True)[1],
        lambda x: all_pairs_attention(ptr, x, x, x, activation="softmax"),
    ):
        found = values_and_grads(lambda x, run=run: run(x).relu_(), x)
        torch.testing.assert_close(found, values_and_grads(lambda x, run=run: run(x).relu(), x))


def test_the_operators_trust_nothing():
    x, ptr, rows = torch.ones(4, 2, 3), torch.tensor([0, 4]), Adjacency(*random_edges(4, 4, 9), 4, 4).rows("dst")
    pairs = all_pairs.Call(x, x, x, None, None, ptr, ptr, "softmax", 1.0, 0.0, "cpu")
    gates = gate.Call(*[x[:, 0]] * 3, None, None, *rows, None, None, None, True, 1.0, False, 9, "cpu")
    for change in ({"ptr": ptr + 1}, {"q_ptr": ptr[:1]}, {"ptr": ptr.int()}, {"bias": torch.ones(2, 15)}, {"v": x[:3]}):
        with pytest.raises(ValueError):
            torch.ops.egt_dgl.all_pairs(*pairs._replace(**change))
    for change in ({"dst_indices": rows.indices + 4}, {"dst_edge": rows.edge[:5]}, {"b": x[:3, 0]}):
        with pytest.raises(ValueError):
            torch.ops.egt_dgl.gate(*gates._replace(**change))
    with pytest.raises(ValueError, match="gradients like"):
        torch.ops.egt_dgl.all_pairs_backward([], [x[:3]], [True] * 4, *pairs)
    with pytest.raises(ValueError, match="saved outputs"):
        torch.ops.egt_dgl.gate_backward([None, None], [x[:, 0], None], [True] * 5, *gates)


@pytest.mark.parametrize("case", [*gate.CASES, *all_pairs.CASES], ids=lambda case: case.name)
def test_the_cases_of_egt_check(case):
    errors = accuracy.measure(case, torch.device("cpu"), "cpu")
    assert errors.passes and errors.forward > 0 and errors.backward > 0


@pytest.mark.parametrize(("function", "name"), [(gated, "gate"), (paired, "all_pairs")])
def test_a_wrong_triton_gradient_is_caught_on_first_use(function, name, monkeypatch, tmp_path):
    kernels = pytest.importorskip(f"egt_dgl.attention.{name}.triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(checked, "verdicts", {})
    monkeypatch.setattr(operator, "choose_backend", lambda asked, *_: "triton" if asked == "auto" else asked)

    def wrong(call, saved, upstream, grads):
        operator._Formula.backward(call, saved, upstream, grads)
        grads[1].mul_(1.01)

    monkeypatch.setattr(kernels, "backward", wrong)
    with pytest.warns(PerformanceWarning, match="failed its check.*differs") as caught:
        assert_is_the_formula(function, function, device=DEVICE)
        assert_is_the_formula(function, function, device=DEVICE)
    assert len(caught) == 1 and len(list(tmp_path.rglob("passed"))) == 1  # the forward pass was right
