"""`convert` compiles the message function of any PyG layer, and the layer's answers stay the same."""

import copy
import pickle

import pytest
import torch
from support import random_edges
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from egt_dgl.errors import PerformanceWarning
from egt_dgl.interop import fusing
from egt_dgl.interop.convert import convert
from tests.pyg.cases import assert_same, features, geometric, kernels_on_small_graphs, results  # noqa: F401

pyg = pytest.importorskip("egt_dgl.pyg")
from torch_geometric.utils import softmax as imported_under_another_name  # noqa: E402

from benchmarks.conv import __main__ as benchmark  # noqa: E402
from benchmarks.conv.layers import LAYERS, NOT_RUN  # noqa: E402
from benchmarks.conv.table import write_page  # noqa: E402
from benchmarks.timing import Table  # noqa: E402

EDGES = random_edges(9, 9, 40)
LEFT_TO_PYG = {
    "ARMAConv", "EdgeConv", "EGConv", "FastRGCNConv", "PointGNNConv", "PointNetConv", "PointTransformerConv", "PPFConv",
}  # fmt: skip


class Sum(geometric.nn.MessagePassing):
    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.propagate(edge_index, x=x)


class Distance(geometric.nn.MessagePassing):
    """This is a user's attention layer, with a score that no named kernel has."""

    def __init__(self, **options):
        super().__init__(node_dim=0, **options)
        self.gain, self.power = nn.Parameter(torch.tensor(0.5)), 2

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j, index, ptr, size_i):
        score = -self.gain * (x_i - x_j).abs().pow(self.power).sum(-1, keepdim=True)
        self.alpha = imported_under_another_name(score, index, ptr, size_i)
        return self.alpha * x_j

    def update(self, inputs):
        return 2 * inputs


def is_compiled(conv, *given):
    """Return whether the call gets by without PyG gathering a row for each edge."""
    calls, gather = [], geometric.nn.MessagePassing._index_select
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(geometric.nn.MessagePassing, "_index_select", lambda *a: calls.append(1) or gather(*a))
        conv(*given)
    return not calls


def both(conv):
    return convert(copy.deepcopy(conv)), conv


def test_the_table_has_every_layer():
    assert {*geometric.nn.conv.__all__} - {"MessagePassing"} <= {*LAYERS, *NOT_RUN}


@pytest.mark.parametrize("name", sorted(LAYERS.keys() & {*geometric.nn.conv.__all__}))
def test_each_of_pygs_layers_keeps_its_outputs_and_gradients(name):
    row, _ = benchmark.compare(name, EDGES, 9, 8)
    assert row["equal"], row
    assert row["fused"] == (name not in LEFT_TO_PYG) == (not row["why"]), row


def test_the_table_would_show_a_wrong_layer(monkeypatch):
    monkeypatch.setattr("egt_dgl.convert", lambda layer: layer.bias.data.add_(1) is None or layer)
    assert not benchmark.compare("GCNConv", EDGES, 9, 8)[0]["equal"]


def test_the_table_is_written_as_a_page(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "extra_mb", lambda *_: 7)  # which needs Linux
    table = Table(tmp_path / "conv.csv", machine="a machine", threads=2)
    table.add(benchmark.measure(name, EDGES, 9, 2) for name in ("XConv", "SAGEConv", "EGConv"))
    assert write_page(table.path, "a graph").startswith("1 of the 3 layers are fused")
    left, fused, not_run = (tmp_path / "conv.md").read_text(encoding="utf-8").splitlines()[-3:]
    assert left.startswith("| `EGConv` | 64 | no | yes |") and left.endswith("| 7 | 7 | it has its own aggregate |")
    assert fused.startswith("| `SAGEConv` | 64 | yes | yes |") and "not run: it builds its own graph" in not_run


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_a_users_layer_on_each_kind_of_graph(flow):
    ours, theirs = both(Distance(flow=flow))
    typed = geometric.EdgeIndex(EDGES, sparse_size=(9, 9)).sort_by("col").values
    for given in [
        (features(9, 8), EDGES),
        ((features(9, 8), features(7, 8)), random_edges(9, 7, 40)),
        (features(9, 8), typed),
    ]:
        assert_same(ours, theirs, *given)
        assert type(ours.alpha) is Tensor and torch.allclose(ours.alpha, theirs.alpha, atol=1e-5)
        assert is_compiled(ours, *given) and not is_compiled(theirs, *given)
    assert_same(ours, theirs, features(9, 8), EDGES[:, :0])


def test_a_change_in_python_state_is_followed():
    (ours, theirs), x = both(Distance()), features(9, 8)
    before = ours(x, EDGES)
    ours.power = theirs.power = 3
    assert_same(ours, theirs, x, EDGES)
    assert is_compiled(ours, x, EDGES) and not torch.allclose(ours(x, EDGES), before)


def test_second_derivatives_inference_mode_and_autocast():
    x, found = features(9, 8), []
    for conv in both(Distance()):
        (gradient,) = torch.autograd.grad(conv(x, EDGES).sin().sum(), x, create_graph=True)
        with torch.inference_mode(), torch.autocast("cpu"):
            inferred = conv(x, EDGES)
        found.append((torch.autograd.grad(gradient.square().sum(), [x, conv.gain]), inferred))
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "aggr",
    [
        "max",
        ["sum", "mean", "min", "std", "var"],
        geometric.nn.SoftmaxAggregation(0.7, learn=True),
        geometric.nn.DegreeScalerAggregation(["mean"], ["identity", "attenuation"], torch.ones(5)),
    ],
    ids=str,
)
def test_aggregations(aggr):
    (ours, theirs), x = both(Sum(aggr)), features(9, 8)
    assert_same(ours, theirs, x, EDGES)
    assert is_compiled(ours, x, EDGES)


@pytest.mark.parametrize("home", [geometric.nn, pyg])
def test_a_subclass_of_a_known_layer(home):
    class Gated(home.GATConv):
        def message(self, x_j, alpha):
            return alpha.unsqueeze(-1) * x_j.tanh()

    (ours, theirs), x = both(Gated(8, 4, 2)), features(9, 8)
    assert_same(ours, theirs, x, EDGES)
    assert is_compiled(ours, x, EDGES)


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.view_as(x))
    backward = staticmethod(lambda _, grad: -grad)


class Unfusable(geometric.nn.MessagePassing):
    def __init__(self, step):
        super().__init__()
        self.step, self.norm = step, nn.BatchNorm1d(1)

    def forward(self, x, edge_index, weight):
        return self.propagate(edge_index, x=x, weight=weight + 1)

    def message(self, x_j, weight):
        return self.norm(weight) * self.step(x_j, weight)


@pytest.mark.parametrize(
    "step",
    [
        lambda x, _: x - x.mean(0),
        lambda x, _: Reversal.apply(x),
        lambda x, weight: x * weight.mul_(2).detach(),
        lambda x, _: x if x.sum() > 0 else -x,
    ],
    ids=["mixes edges", "autograd function", "in place", "branch"],
)
def test_a_refused_message_runs_as_if_it_had_not_been_tried(step, monkeypatch, capsys):
    monkeypatch.setattr(fusing, "_announced", set())
    (ours, theirs), given = both(Unfusable(step)), (features(9, 8), EDGES, torch.rand(40, 1))
    for conv in (ours, theirs):
        conv.norm.requires_grad_(False)
    with pytest.warns(PerformanceWarning, match="Unfusable runs its original code, as") as caught:
        for _ in range(2):
            assert_same(ours, theirs, *given)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    convert(ours, report=True)
    assert len(caught) == 1 and "but runs the original's code, as" in capsys.readouterr().out


class Noisy(geometric.nn.MessagePassing):
    def forward(self, x, edge_index, weight):
        return self.propagate(edge_index, x=x, weight=weight)

    def message(self, x_j, weight):
        return nn.functional.dropout(weight.tanh()) * (x_j - x_j.mean(0))


@pytest.mark.filterwarnings("ignore:.* runs its original code")
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_refusal_leaves_no_trace_in_random_numbers_or_under_checkpointing(use_reentrant):
    x, weight, found = features(9, 8), features(40, 1), []
    for conv in both(Noisy()):
        torch.manual_seed(0)
        x.grad = weight.grad = None
        out = checkpoint(conv, x, EDGES, weight, use_reentrant=use_reentrant)
        out.sin().sum().backward()
        found.append((out, x.grad, weight.grad))
    torch.testing.assert_close(*found)


def test_weights_that_are_asked_for_lie_on_the_path_of_the_gradient():
    x, found = features(9, 8), []
    for conv in both(geometric.nn.FAConv(8)):
        out, (_, weights) = conv(x, x, EDGES, return_attention_weights=True)
        found.append(torch.autograd.grad(out.sum(), weights))
    torch.testing.assert_close(*found)


def test_bad_input_gives_pygs_error_and_is_not_held_against_the_layer():
    conv = convert(Distance())
    with pytest.raises(IndexError, match="Found indices in 'edge_index' that are larger"):
        conv(features(3, 8), EDGES)
    with pytest.raises(RuntimeError, match="must match the size"):
        conv((features(9, 8), features(9, 5)), EDGES)
    assert is_compiled(conv, features(9, 8), EDGES)


def test_hooks_and_explainers_see_real_messages():
    from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

    (ours, theirs), x, mask = both(Sum()), features(9, 8), torch.randn(40)
    for conv in (ours, theirs):
        set_masks(conv, mask, EDGES)
    assert_same(ours, theirs, x, EDGES)
    clear_masks(ours), clear_masks(theirs)
    assert is_compiled(ours, x, EDGES)
    for register in (
        lambda conv: conv.register_message_forward_hook,
        lambda conv: conv.aggr_module.register_forward_hook,
    ):
        with register(ours)(lambda *a: a[-1].tanh()), register(theirs)(lambda *a: a[-1].tanh()):
            assert_same(ours, theirs, x, EDGES)
    assert is_compiled(ours, x, EDGES)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_it_is_copied_pickled_scripted_and_compiled():
    (ours, theirs), x = both(geometric.nn.GraphConv(8, 4)), features(9, 8)
    assert repr(ours) == repr(theirs) and isinstance(ours, type(theirs)) and not is_compiled(theirs, x, EDGES)
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours, 2)), convert(ours)):
        assert_same(twin, theirs, x, EDGES)
        assert is_compiled(twin, x, EDGES)
    assert is_compiled(type(ours)(8, 4), x, EDGES)
    torch.testing.assert_close(results(torch.jit.script(ours), x, EDGES), results(theirs, x, EDGES))
    if torch.__version__ >= "2.6":
        assert_same(torch.compile(ours, fullgraph=True, backend="eager"), theirs, x, EDGES)


def test_a_small_graph_is_left_to_pyg(monkeypatch):
    monkeypatch.undo()
    conv = convert(Sum())
    assert not is_compiled(conv, features(9, 8), EDGES)
    assert is_compiled(conv, features(9, 8), random_edges(9, 9, 300_000))
    assert not is_compiled(conv, features(9, 1), random_edges(9, 9, 1_000_000))


def test_pygs_softmax_is_its_own_again_afterwards():
    code = imported_under_another_name.__code__
    convert(Distance())(features(9, 8), EDGES)
    assert imported_under_another_name.__code__ is code and "torch_geometric" in code.co_filename
