"""The three steps, and activations of the caller's own. `test_family.py` has the kernels' values."""

import re

import pytest
import torch
from family_formula import make_operands, softmax
from support import ROOT, random_edges, values_and_grads
from torch import nn

from egt_dgl import attention, edge_attention
from egt_dgl.attention import ACTIVATIONS, aggregate, as_adjacency, edge_scores, edge_softmax, family, is_normalised
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.scores import SCORES
from egt_dgl.attention.spec import Operands, Variant

GUIDE = "".join((ROOT / f"docs/guides/{name}.md").read_text() for name in ("attention", "activations"))
EDGES = random_edges(7, 7, 30)
recent = pytest.mark.skipif(torch.__version__ < "2.6", reason="tracing is supported from torch 2.6")


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=2e-5)


def in_steps(edges, q, k, v, backend="auto"):
    weights = edge_softmax(edges, edge_scores(edges, q, k, backend=backend), backend=backend)
    return aggregate(edges, weights, v, num_dst=q.shape[0], backend=backend)


def sparsemax():
    """The guide's own."""
    names = {"torch": torch}
    exec(re.search(r"^def sparsemax.*?\n\n\n", GUIDE, re.DOTALL | re.MULTILINE)[0], names)
    return names["sparsemax"]


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.tensor([0.5, 2.0]))

    def forward(self, scores, graph):
        return edge_softmax(graph, scores / self.temperature)


def test_the_steps_make_up_the_op(place):
    backend, device = place
    edges, inputs = random_edges(7, 5, 30), [torch.randn(nodes, 2, 4, device=device) for nodes in (5, 7, 7)]
    expected = values_and_grads(lambda *x: edge_attention(edges, *x, activation="softmax", backend="torch"), *inputs)
    assert_same(values_and_grads(lambda *x: in_steps(edges, *x, backend), *inputs), expected)


@pytest.mark.parametrize(("theirs", "ours"), re.findall(r"^\| `(ops\..*?)` \| `(.*?)` \|", GUIDE, re.MULTILINE))
def test_each_row_of_the_table_from_dgl(theirs, ours):
    dgl = pytest.importorskip("dgl")
    shapes = {"q": (5, 2, 4), "k": (7, 2, 4), "v": (7, 2, 4), "a": (7, 2), "b": (5, 2), "w": (30, 2)}
    inputs = {name: torch.randn(shape) for name, shape in shapes.items() if re.search(rf"\b{name}\b", theirs)}
    edges = random_edges(7, 6, 30)  # into all of five nodes: DGL's maximum gives edge 0 an isolated node's gradient
    g = dgl.create_block(tuple(edges), num_src_nodes=7, num_dst_nodes=5)
    names = {**vars(attention), "ops": dgl.ops, "g": g, "graph": as_adjacency(g, 7, 5)}

    def run(code):
        return values_and_grads(lambda *x: eval(code, names | dict(zip(inputs, x, strict=True))), *inputs.values())

    assert_same(run(ours), run(theirs))


def test_the_table_has_the_usual_calls():
    assert {"u_dot_v", "u_add_v", "edge_softmax", "u_mul_e_sum", "copy_u_mean"} < set(re.findall(r"`ops\.(\w+)", GUIDE))


@pytest.mark.parametrize("shape", [(30,), (30, 1), (30, 2), (30, 2, 1)])
def test_weights_of_every_shape(shape):
    weights, v = torch.randn(shape), torch.randn(7, 2, 4)
    assert_same(edge_softmax(EDGES, weights), softmax(weights.view(30, -1).double(), EDGES[1]).view(shape).float())
    expected = torch.zeros(7, 2, 4).index_add(0, EDGES[1], weights.view(30, -1, 1) * v[EDGES[0]])
    assert_same(aggregate(EDGES, weights, v), expected)


def test_a_mean_of_halves_does_not_overflow():
    mean = aggregate(torch.zeros(2, 500, dtype=torch.long), None, torch.full((2, 3), 1000.0).half(), reduce="mean")
    assert mean.dtype == torch.float16 and mean.tolist() == [[1000] * 3, [0] * 3]


@pytest.mark.parametrize(
    ("score", "names"),
    [
        ("dot", "q k edge_feat bias edge_weight"),
        ("dot", "q k edge_attr q_edge"),
        ("gat", "q k bias"),
        ("gatv2", "q k att edge_feat"),
    ],
)
def test_a_function_computes_what_its_name_does(score, names):
    inputs, graph = make_operands(score, names, 7, 7, 30, 2, 4), Adjacency(*EDGES, 7, 7)

    def run(activation):
        def attend(*x):
            torch.manual_seed(0)
            operands, variant = (
                Operands(**dict(zip(inputs, x, strict=True))),
                Variant(SCORES[score], activation, 0.5, 0.1, 0.3, 1),
            )
            results = family.attend(graph, operands, variant, get_attention=True)
            return torch.cat([y.flatten() for y in results if y is not None])

        return values_and_grads(attend, *inputs.values())

    assert_same(run(torch.tanh), run("tanh"))
    assert_same(run(lambda scores, graph: edge_softmax(graph, scores)), run("softmax"))


def test_a_module_learns():
    activation, (q, k, v) = Tempered(), torch.randn(3, 7, 2, 4)
    found = edge_attention(EDGES, q, k, v, activation=activation)
    expected = edge_attention(EDGES, q / activation.temperature[:, None], k, v, activation="softmax")
    assert_same(*(torch.autograd.grad(out.square().sum(), activation.temperature) for out in (found, expected)))


def test_the_guides_sparsemax_is_the_projection_on_the_simplex():
    def by_sorting(scores):
        weights = torch.zeros_like(scores)
        for node in EDGES[1].unique():
            own = scores[EDGES[1] == node]
            thresholds = (own.sort(0, descending=True).values.cumsum(0) - 1) / torch.arange(1, len(own) + 1)[:, None]
            weights[EDGES[1] == node] = (own - thresholds.amax(0)).relu()
        return weights

    inputs = torch.randn(3, 7, 2, 4)
    found, expected = (
        values_and_grads(lambda *x, f=f: edge_attention(EDGES, *x, activation=f), *inputs)
        for f in (sparsemax(), by_sorting)
    )
    assert_same(found, expected)


def test_which_activations_are_normalised():
    assert list(filter(is_normalised, ACTIVATIONS)) == ["softmax", "softmax_plus_one"]
    module = Tempered()
    assert [is_normalised(f) for f in (torch.exp, nn.ELU(), sparsemax(), module)] == [False, False, True, True]
    module.normalised = False
    assert not is_normalised(module)


@pytest.mark.parametrize("activation", ["softmax", torch.tanh])
def test_weights_change_no_bit_and_results_may_be_changed_in_place(place, activation):
    backend, device = place
    inputs, options = torch.randn(3, 7, 3, 12, device=device), {"activation": activation, "backend": backend}
    if place in [("torch", "cuda"), ("dgl", "cuda")]:
        pytest.skip("a GPU's scatter adds in any order")
    expected = values_and_grads(lambda *x: edge_attention(EDGES, *x, **options).relu(), *inputs)
    found = values_and_grads(lambda *x: edge_attention(EDGES, *x, get_attention=True, **options)[0].relu_(), *inputs)
    assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize("count", [1, 6])  # above four threads the CPU kernel takes two sweeps
def test_softmaxs_gradient_at_large_features(place, threads, count):
    """Each row then has one weight of one, so the true gradients of q and k vanish."""
    backend, device = place
    if count > 1 and backend != "cpu":
        pytest.skip("only the CPU kernel depends on the threads")
    threads(count)
    inputs = 1e4 * torch.randn(3, 7, 2, 16, device=device)

    def run(backend, inputs):
        torch.manual_seed(0)
        options = {"activation": "softmax", "dropout": 0.3, "backend": backend}
        return values_and_grads(lambda *x: edge_attention(EDGES.int(), *x, **options), *inputs)

    assert_same(run(backend, inputs)[1:], run("torch", inputs.double())[1:])


def test_nothing_wide_is_saved_for_each_edge():
    sizes, edges = [], random_edges(7, 7, 1000)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
        in_steps(edges, *torch.randn(3, 7, 2, 16, requires_grad=True))
    assert max(sizes) == 1000 * 2


@recent
def test_compiled_once_for_any_graph():
    module = Tempered()

    def function(edges, q, k, v):
        custom = (edge_attention(edges, q, k, v, activation=f) for f in (module, torch.exp, nn.functional.elu))
        return in_steps(edges, q, k, v) + aggregate(edges, None, v, reduce="mean") + sum(custom)

    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    for nodes, count in [(7, 30), (11, 9)]:
        edges, inputs = random_edges(nodes, nodes, count), [torch.randn(nodes, 2, 4) for _ in range(3)]
        with torch._dynamo.config.patch(error_on_recompile=True):
            found = values_and_grads(lambda *x, edges=edges: compiled(edges, *x), *inputs)
        assert_same(found, values_and_grads(lambda *x, edges=edges: function(edges, *x), *inputs))


def test_the_steps_read_nothing_back():
    """As a CUDA graph's capture demands. On the meta device any read raises."""
    q, k, v = torch.empty(3, 7, 2, 4, device="meta")
    assert in_steps(EDGES.to("meta"), q, k, v).shape == (7, 2, 4)


def test_autocast():
    x, linear, activation = torch.randn(7, 8), nn.Linear(8, 24), nn.Sequential(nn.Linear(2, 2), nn.Sigmoid())

    def run():
        q, k, v = linear(x).view(7, 3, 2, 4).unbind(1)
        return edge_attention(EDGES, q, k, v, activation=activation) + in_steps(EDGES, q, k, v)

    with torch.autocast("cpu", torch.bfloat16):
        found = run()
    found.sum().backward()
    assert found.dtype == torch.bfloat16 and activation[0].weight.grad.any()
    torch.testing.assert_close(found.float(), run(), atol=0.05, rtol=0.05)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_csr_matrix_is_a_graph():
    matrix, (q, k, v) = (torch.rand(5, 7) < 0.5).float().to_sparse_csr(), (torch.randn(n, 2, 4) for n in (5, 7, 7))
    for _ in range(2):
        graph, edges = as_adjacency(matrix, 7, 5), matrix.to_sparse_coo().indices().flip(0)
        assert as_adjacency(matrix, 7, 5) is graph
        assert_same(in_steps(matrix, q, k, v), in_steps(edges, q, k, v))
        matrix.col_indices()[0] = 0 if matrix.col_indices()[0] else 6
    matrix.col_indices()[0] = 7
    with pytest.raises(ValueError, match="source node id 7"):
        as_adjacency(matrix, 7, 5)


X = torch.zeros(7, 2, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: edge_scores(EDGES, X, X, score="cosine"), "dot, gat, gatv2"),
        (lambda: edge_scores(EDGES, X, X, score="gat"), r"q must have shape \[nodes, heads\]"),
        (lambda: edge_scores(EDGES, X, X, score="gatv2"), "needs att"),
        (lambda: edge_scores(EDGES, X, X, score="gatv2", att=X[0], scale=2), "takes no scale"),
        (lambda: edge_scores(EDGES, X, X[..., :2]), r"k must have shape \[7, 2, 4\]"),
        (lambda: edge_softmax(EDGES, torch.zeros(29, 2)), r"scores must have shape \[30, heads\]"),
        (lambda: edge_softmax(EDGES - 1, torch.zeros(30)), "node id -1"),
        (lambda: edge_softmax(EDGES, torch.zeros(30), num_dst=2), "there are 2 destination nodes"),
        (lambda: aggregate(EDGES, torch.zeros(30, 3), X), r"weights must have shape \[30\] or \[30, 2\]"),
        (lambda: aggregate(EDGES, None, X, reduce="max"), "sum, mean"),
        (lambda: aggregate(EDGES, None, X.long()), "v must be float32"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
