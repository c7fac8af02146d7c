"""The op and the layers under PyTorch's tracers and transforms, with the numbers of eager mode."""

import contextlib
import copy
import io
import subprocess
import sys

import pytest
import torch
from family_formula import CASES, make_operands
from support import WITH_TESTS, random_edges
from torch import nn
from torch.func import functional_call, grad, hessian, jacrev, jvp, vmap

from egt_dgl import edge_attention
from egt_dgl.attention.backends.call import Call, attention
from egt_dgl.attention.graph import indexing
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.scores import SCORES
from egt_dgl.attention.spec import Operands, Variant
from egt_dgl.nn import EGTLayer, GATLayer, GCNLayer, GINLayer, GraphSAGELayer, GTLayer
from egt_dgl.nn.fused import norm_act_dropout as activate
from egt_dgl.nn.fused import skip_norm, sparse_linear

IS_RECENT = torch.__version__ >= "2.6"
recent = pytest.mark.skipif(not IS_RECENT, reason="tracing is supported from torch 2.6")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Op(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 48)

    def reset_parameters(self):
        self.linear.reset_parameters()

    def forward(self, edges, x):
        q, k, v = self.linear(x).unflatten(1, (3, 2, 8)).unbind(1)
        return edge_attention(edges, q, k, v, activation="softmax", edge_bias=x[edges[0], :2]).flatten(1)


class WithEdges(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def reset_parameters(self):
        self.layer.reset_parameters()

    def forward(self, edges, x):
        return self.layer(edges, x, edge_feat=x[edges[0].clamp(max=1), :3])


LAYERS = {
    "op": Op,
    "EGT": lambda: EGTLayer(16, 16, 2, batch_norm=True, aggregate_scale=0.5),
    "EGT-edges": lambda: WithEdges(EGTLayer(16, 16, 2, edge_feats=3)),
    "GT": lambda: GTLayer(16, 2),
    "GCN": lambda: GCNLayer(16),
    "GAT": lambda: GATLayer(16, 2),
    "GATv2": lambda: GATLayer(16, 2, v2=True),
    "GraphSAGE": lambda: GraphSAGELayer(16, batch_norm=True),
    "GINE": lambda: WithEdges(GINLayer(16, edge_feats=3)),
}


@pytest.fixture(params=LAYERS)
def layer(request):
    return LAYERS[request.param]().eval()


def example(nodes=9, edges=31):
    return random_edges(nodes, nodes, edges, seed=nodes), torch.randn(nodes, 16)


def out_and_grad(function, edges, x):
    x = x.clone().requires_grad_()
    out = function(edges, x)
    return out, torch.autograd.grad(out.sin().sum(), x)[0]


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def check_traced(traced, layer):
    """On graphs of other sizes too, and a bad id still raises."""
    for inputs in (example(), example(13, 50), example(40, 22)):
        assert_same(out_and_grad(traced, *inputs), out_and_grad(layer, *inputs))
    edges, x = example()
    edges[1, 0] = 9
    with pytest.raises((ValueError, RuntimeError), match="destination node id 9" if IS_RECENT else "check_edges"):
        traced(edges, x.requires_grad_())


@recent
@pytest.mark.parametrize(("name", "training"), [*((name, True) for name in LAYERS), ("EGT", False)])
def test_compiled_once_for_all_sizes(name, training):
    from torch._dynamo.testing import CompileCounterWithBackend

    layer = LAYERS[name]()
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        check_traced(torch.compile(layer.train(training), backend=counter, fullgraph=True, dynamic=True), layer)
    assert "egt_dgl.attention" in counter.graphs[-1].code


@recent
def test_compiled_by_inductor():
    torch.compiler.reset()
    layer = EGTLayer(16, 16, 2)
    check_traced(torch.compile(layer, fullgraph=True, dynamic=True), layer)


@recent
def test_compiled_dropout_is_drawn_at_each_call():
    torch.compiler.reset()
    layer, inputs = EGTLayer(16, 16, 2, attention_dropout=0.5), example()
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    assert not torch.allclose(compiled(*inputs), compiled(*inputs))


def dynamic_shapes():
    return {1: torch.export.Dim("edges")}, {0: torch.export.Dim("nodes")}


@recent
def test_exported_saved_and_loaded(layer):
    program, file = torch.export.export(layer, example(), dynamic_shapes=dynamic_shapes()), io.BytesIO()
    assert "egt_dgl.attention" in program.run_decompositions().graph_module.code
    torch.export.save(program, file)
    file.seek(0)
    check_traced(torch.export.load(file).module(), layer)


def test_jit_trace(layer):
    traced = torch.jit.trace(layer, example())
    assert "egt_dgl::attention" in str(traced.inlined_graph)
    check_traced(traced, layer)


@recent
def test_onnx(layer, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    torch.onnx.export(layer, example(), tmp_path / "layer.onnx", dynamic_shapes=dynamic_shapes(), dynamo=True)
    session, inputs = runtime.InferenceSession(tmp_path / "layer.onnx"), example(13, 50)
    (found,) = session.run(None, {name.name: x.numpy() for name, x in zip(session.get_inputs(), inputs, strict=True)})
    assert_same(torch.from_numpy(found), layer(*inputs))
    for end, node in [(0, -1), (1, -1), (0, 13), (1, 13)]:
        edges = inputs[0].clone()
        edges[end, 7] = node
        with pytest.raises(Exception, match="out of data bounds"):
            session.run(
                None, {x.name: y.numpy() for x, y in zip(session.get_inputs(), (edges, inputs[1]), strict=True)}
            )


def test_func_transforms(layer):
    edges, x = example()
    batch, tangent = torch.randn(3, 9, 16), torch.randn(9, 16)

    def loss(x):
        return layer(edges, x).sin().sum()

    # The transform comes first, so that it is the one to meet these edges: it must leave nothing in the cache.
    assert_same(grad(loss)(x), out_and_grad(layer, edges, x)[1])
    assert_same(vmap(lambda x: layer(edges, x))(batch), torch.stack([layer(edges, x) for x in batch]))
    assert_same(vmap(grad(loss))(batch), torch.stack([out_and_grad(layer, edges, x)[1] for x in batch]))
    assert_same(jvp(loss, (x,), (tangent,))[1], (out_and_grad(layer, edges, x)[1] * tangent).sum())
    assert_same(jvp(grad(loss), (x,), (tangent,))[1], torch.autograd.functional.vhp(loss, x, tangent)[1])

    by_name = grad(lambda p: functional_call(layer, p, (edges, x)).sin().sum())(dict(layer.named_parameters()))
    assert_same(list(by_name.values()), list(torch.autograd.grad(loss(x), list(layer.parameters()))))


def test_jacobians_and_hessians():
    layer, (edges, x) = EGTLayer(16, 16, 2), example(3, 5)

    def out(x):
        return layer(edges, x)

    expected = torch.autograd.functional.jacobian(out, x)
    assert_same(jacrev(out)(x), expected)
    assert_same(torch.autograd.functional.jacobian(out, x, vectorize=True), expected)
    assert_same(
        hessian(lambda x: out(x).sin().sum())(x), torch.autograd.functional.hessian(lambda x: out(x).sin().sum(), x)
    )


def test_vmap_over_graphs():
    layer, x = EGTLayer(16, 16, 2), torch.randn(9, 16)
    graphs = torch.stack([random_edges(9, 9, 20, seed) for seed in range(3)])
    assert_same(vmap(lambda edges: layer(edges, x))(graphs), torch.stack([layer(edges, x) for edges in graphs]))


@pytest.mark.parametrize("training", [False, True])
def test_a_penalty_on_the_gradient(layer, training):
    """The gradient of abs is a zero tensor without memory the second time."""

    def penalty_grad(layer, edges, x):
        x = x.clone().requires_grad_()
        (first,) = torch.autograd.grad((layer(edges, x) - 0.1).abs().sum() + x.sin().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)[0].float()

    edges, x = example()
    expected = penalty_grad(copy.deepcopy(layer.train(training)).double(), edges, x.double())
    torch.testing.assert_close(penalty_grad(layer, edges, x), expected, atol=5e-3, rtol=5e-3)


def test_tensor_subclasses(layer):
    two_tensor = pytest.importorskip("torch.testing._internal.two_tensor").TwoTensor

    class Named(torch.Tensor):
        pass

    (edges, x), y = example(), torch.randn(9, 16)
    assert_same(layer(edges.as_subclass(Named), x.as_subclass(Named)).as_subclass(torch.Tensor), layer(edges, x))
    both = layer(edges, two_tensor(x, y))
    assert_same([both.a, both.b], [layer(edges, x), layer(edges, y)])


def test_pygs_edge_index(layer):
    edge_index, (edges, x) = pytest.importorskip("torch_geometric").EdgeIndex, example()
    given = edge_index(edges)
    for _ in range(2):
        assert_same(out_and_grad(layer, given, x), out_and_grad(layer, edges, x))


@pytest.mark.parametrize("name", LAYERS)
def test_built_on_the_meta_device(name):
    layer, inputs = LAYERS[name]().eval(), example()
    with torch.device("meta"):
        empty = LAYERS[name]().eval()
    assert empty(*(x.to("meta") for x in inputs)).shape == (9, 16)
    loaded = copy.deepcopy(empty)
    loaded.load_state_dict(layer.state_dict(), assign=True)
    assert_same(loaded(*inputs), layer(*inputs))

    # reset_parameters sets everything, as a new layer has it: constants exactly, and the rest at the same scale.
    empty.to_empty(device="cpu")
    for x in empty.state_dict().values():
        x.fill_(77)
    empty.reset_parameters()
    for (key, found), expected in zip(empty.state_dict().items(), layer.state_dict().values(), strict=True):
        if expected.unique().numel() == 1:
            assert torch.equal(found, expected), key
        else:
            assert 0.4 < found.std() / expected.std() < 2.5, key


def test_autocast(layer):
    edges, x = example()
    with torch.autocast("cpu", torch.bfloat16):
        out, gradient = out_and_grad(layer, edges, x)
    torch.testing.assert_close(out.float(), layer(edges, x), atol=0.2, rtol=0.05)
    assert gradient.isfinite().all()


def test_sync_batch_norm_is_found():
    layer, inputs = EGTLayer(16, 16, 2, batch_norm=True), example()
    layer(*inputs)
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(layer))
    assert any(isinstance(module, nn.SyncBatchNorm) for module in converted.modules())
    assert_same(converted.eval()(*inputs), layer.eval()(*inputs))


def backward_arguments(arguments):
    out, edge_out, weights = attention.forward(*arguments)
    return [], [out + 1, edge_out + 1 if edge_out.numel() else None, weights + 1], [True] * 9, *arguments


def arguments_of(case, activation="softmax", requires_grad=True):
    score, names = CASES[case]
    operands = {k: x.requires_grad_(requires_grad) for k, x in make_operands(score, names, 7, 5, 20, 2, 4).items()}
    graph = Adjacency(*random_edges(7, 5, 20), 7, 5)
    variant = Variant(SCORES[score], activation, dropout=0.2, clamp=2.0, gives="both")
    call = Call(Operands(**operands), torch.tensor(5), graph.rows("dst"), graph.rows("src"), variant, 20, "cpu")
    return list(attention.arguments(call))


@recent
@pytest.mark.parametrize("case", ["dot-feat", "dot-attr", "gat-all", "gatv2-all", "gine"])
def test_opcheck_of_attention(case):
    torch.library.opcheck(attention.forward, tuple(arguments_of(case)))
    torch.library.opcheck(attention.backward, backward_arguments(arguments_of(case, requires_grad=False)))


def test_the_operator_takes_the_arguments_that_earlier_exports_hold():
    arguments = arguments_of("dot-attr")[:-2]
    names = ["score", "activation", "scale", "negative_slope", "dropout", "longest_row", "backend"]
    assert [x.name for x in attention.forward._schema.arguments[-9:-2]] == names
    out, edge_out, _ = attention.forward(*arguments)
    assert_same([out, edge_out], list(attention.forward(*arguments, None, "both")[:2]))
    assert torch.autograd.grad(out.sum(), arguments[0])[0].any()


@recent
def test_opcheck_of_the_other_operators():
    edges, (x, y), (gain, bias) = random_edges(7, 5, 20), torch.randn(2, 5, 16), torch.randn(2, 16)
    moments, seed, eps = torch.rand(2, 16), torch.tensor(3), torch.tensor(0.1)
    matrix = torch.tensor([0, 1, 3]), torch.tensor([4, 0, 2]).int(), torch.randn(3), torch.tensor([1, 0, 1, 1, 0])
    for op, arguments in [
        (indexing._check_edges_op, (edges, torch.empty(7, 0), torch.empty(5, 0))),
        (indexing._group_edges_op, (edges[0].clone(), edges[1].clone(), torch.empty(7, 0))),
        (activate.column_moments, (x,)),
        (activate.activate, (x, gain, bias, moments, True, 0.2, seed)),
        (activate.activate_backward, (y, x, gain, moments, True, x, 0.2, seed)),
        (skip_norm.skip_norm, (x, y, eps, gain, bias)),
        (skip_norm.skip_norm_backward, (x, x, y, eps, gain, torch.rand(5, 2))),
        (sparse_linear.multiply, (*matrix, x, bias)),
        (sparse_linear.multiply_backward, (*matrix, y, 5)),
    ]:
        torch.library.opcheck(op, tuple(z.clone() if torch.is_tensor(z) else z for z in arguments))


def spoil_every_argument():
    """Calls the operators with each tensor wrong in each way. Any call may raise; none may end the process."""
    x, (gain, bias) = torch.randn(5, 16), torch.randn(2, 16)
    matrix = torch.tensor([0, 1, 3]), torch.tensor([4, 0, 2]).int(), torch.randn(3), torch.tensor([1, 0, 1, 1, 0])
    calls = [
        (indexing._group_edges_op, (*random_edges(7, 5, 20), torch.empty(7, 0))),
        (activate.column_moments, (x,)),
        (activate.activate, (x, gain, bias, torch.rand(2, 16), True, 0.2, torch.tensor(3))),
        (activate.activate_backward, (x, x, gain, torch.rand(2, 16), True, x, 0.2, torch.tensor(3))),
        (skip_norm.skip_norm, (x, x, torch.tensor(0.1), gain, bias)),
        (skip_norm.skip_norm_backward, (x, x, x, torch.tensor(0.1), gain, torch.rand(5, 2))),
        (sparse_linear.multiply, (*matrix, x, bias)),
        (sparse_linear.multiply_backward, (*matrix, x, 5)),
    ]
    for case in CASES:
        arguments = arguments_of(case, requires_grad=False)
        calls += [(attention.forward, arguments), (attention.backward, backward_arguments(arguments))]

    def freed(y):
        y = y.clone()
        y.untyped_storage().resize_(0)
        return y

    ways = [
        lambda y: None, lambda y: y[:1], lambda y: y[..., :1], lambda y: y[:0], lambda y: y[..., :0], lambda y: y[None],
        lambda y: y.flatten(), lambda y: y.double(), lambda y: y.half(), lambda y: y.int(), lambda y: y + 10**6,
        lambda y: y - 10**6, lambda y: y.flip(0), lambda y: y[:1].expand_as(y), lambda y: y.to_sparse(),
        lambda y: torch._efficientzerotensor(y.shape, dtype=y.dtype), freed,
    ]  # fmt: skip
    refused = 0
    for op, arguments in calls:
        for index in (index for index, y in enumerate(arguments) if torch.is_tensor(y)):
            for way in ways:
                try:
                    op(*arguments[:index], way(arguments[index]), *arguments[index + 1 :])
                except Exception:
                    refused += 1
    for way in ways:
        saved, upstream, *rest = backward_arguments(arguments_of("dot-attr", requires_grad=False))
        for index, y in enumerate(upstream):
            with contextlib.suppress(Exception):
                attention.backward(saved, [*upstream[:index], way(y), *upstream[index + 1 :]], *rest)
    print(refused)


def test_no_argument_crashes_the_process():
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", __file__], capture_output=True, text=True, env=WITH_TESTS
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert int(done.stdout) > 1000


if __name__ == "__main__":
    spoil_every_argument()
