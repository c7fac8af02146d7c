"""Whatever a user has done to a layer, its replacement does the same."""

import copy
import functools
from types import MethodType

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from egt_dgl.interop.convert import convert
from tests.pyg.cases import (
    ATTENTION,
    LAYERS,
    MESSAGE_PASSING,
    arguments,
    assert_same,
    geometric,
    is_fused,
    kernels_on_small_graphs,  # noqa: F401
    layer,
    pair,
    results,
)

pyg = pytest.importorskip("egt_dgl.pyg")


def doubled(method):
    return functools.wraps(method)(lambda *given, **options: 2 * method(*given, **options))


def like(linear):
    return linear.weight.shape[1], linear.weight.shape[0]


CHANGES_TO_A_LINEAR = {
    "spectral norm": nn.utils.spectral_norm,
    "parametrisation": parametrizations.weight_norm,
    "pruning": lambda linear: prune.l1_unstructured(linear, "weight", 0.5),
    "hook": lambda linear: linear.register_forward_hook(lambda _, __, out: out.tanh()) and linear,
    "backward hook": lambda linear: linear.register_full_backward_pre_hook(lambda _, g: (2 * g[0],)) and linear,
    "forward": lambda linear: setattr(linear, "forward", doubled(linear.forward)) or linear,
    "bias": lambda linear: nn.Linear(*like(linear)),
    "MLP": lambda linear: nn.Sequential(nn.Linear(like(linear)[0], 5), nn.Tanh(), nn.Linear(5, like(linear)[1])),
}
READ_LINEARS = [*((name, "lin_edge") for name in ATTENTION), ("SAGEConv", "lin_l"), ("ResGatedGraphConv", "lin_value")]


@pytest.mark.parametrize(("name", "part"), READ_LINEARS)
@pytest.mark.parametrize("change", CHANGES_TO_A_LINEAR)
def test_a_changed_projection_is_called(name, part, change):
    theirs, ours = pair(name, **({} if name == "SAGEConv" else {"edge_dim": 3}))
    for conv in (theirs, ours):
        torch.manual_seed(1)
        setattr(conv, part, CHANGES_TO_A_LINEAR[change](getattr(conv, part)))
    given = arguments(theirs)
    for _ in range(2):
        assert_same(ours, theirs, *given)
    assert is_fused(ours, *given) or name == "ResGatedGraphConv"


def test_a_hook_on_all_modules_sees_every_call():
    theirs, ours = pair("TransformerConv", edge_dim=3)
    with nn.modules.module.register_module_forward_hook(lambda _, __, out: 1.5 * out):
        assert_same(ours, theirs, *arguments(theirs))


CHANGES_TO_A_LAYER = {
    **{
        step: lambda conv, step=step: setattr(conv, step, doubled(getattr(conv, step)))
        for step in ("propagate", "message", "aggregate", "update")
    },
    **{
        f"{step} hook": lambda conv, step=step: getattr(conv, f"register_{step}_forward_hook")(lambda *a: 2 * a[-1])
        for step in ("propagate", "message", "aggregate")
    },
    "aggr_module": lambda conv: setattr(conv, "aggr_module", geometric.nn.MaxAggregation()),
    "aggr_module hook": lambda conv: conv.aggr_module.register_forward_hook(lambda _, __, out: 2 * out),
}


@pytest.mark.parametrize("name", MESSAGE_PASSING)
def test_changed_message_passing_is_run(name):
    original = layer(name)
    given = arguments(original)
    for what, change in CHANGES_TO_A_LAYER.items():
        theirs, ours = copy.deepcopy(original), convert(copy.deepcopy(original))
        change(theirs), change(ours)
        assert not is_fused(ours, *given), what
        assert_same(ours, theirs, *given)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"flow": "target_to_source"}) for name in MESSAGE_PASSING if name != "HGTConv"),
        *((name, {"aggr": "mean"}) for name in ATTENTION),
        ("GCNConv", {"decomposed_layers": 2}),
        ("ResGatedGraphConv", {"act": nn.Tanh()}),
    ],
    ids=str,
)
def test_options_that_no_kernel_has(name, options):
    theirs, ours = pair(name, **options)
    assert_same(ours, theirs, *arguments(theirs))
    assert not is_fused(ours, *arguments(theirs))


@pytest.mark.parametrize("step", ["forward", "propagate", "edge_updater", "edge_update", "message"])
def test_a_patch_to_pygs_class_is_run(step, monkeypatch):
    theirs, ours = pair("GATConv")
    monkeypatch.setattr(geometric.nn.GATConv, step, doubled(getattr(geometric.nn.GATConv, step)))
    assert_same(ours, theirs, *arguments(theirs))


def test_another_layers_propagate_on_the_instance_is_run():
    theirs, ours = pair("SAGEConv")
    theirs.propagate = ours.propagate = layer("SAGEConv", aggr="max").propagate
    assert_same(ours, theirs, *arguments(theirs))
    ours.message = theirs.message = MethodType(lambda _, x_j: x_j.tanh(), theirs)
    del theirs.propagate, ours.propagate
    assert_same(ours, theirs, *arguments(theirs))


class OwnMessage(pyg.GATConv):
    def message(self, x_j, x_i, alpha):
        return 2 * alpha.unsqueeze(-1) * x_j + 0 * x_i


class OwnPropagate(pyg.GATConv):
    def propagate(self, *given, **options):
        return 2 * super().propagate(*given, **options)


class OwnEdgeUpdater(pyg.GATConv):
    def edge_updater(self, *given, **options):
        return 2 * super().edge_updater(*given, **options)


class OwnActivation(pyg.GATConv):
    def __init__(self, *given, **options):
        super().__init__(*given, **options)
        self.activation, self.clamp = nn.Identity(), 2

    def forward(self, x, edge_index):
        return self.clamp * self.activation(super().forward(x, edge_index))


@pytest.mark.parametrize("kind", [OwnMessage, OwnPropagate, OwnEdgeUpdater, OwnActivation])
@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_a_subclass_keeps_its_own_code(kind, activation):
    plain, own = (make(8, 4, 2, activation=activation) for make in (pyg.GATConv, kind))
    own.load_state_dict(plain.state_dict())
    given = arguments(plain)
    torch.testing.assert_close(own(*given), 2 * plain(*given))
    assert is_fused(own, *given) == (kind is OwnActivation)


@pytest.mark.parametrize("name", [name for name in MESSAGE_PASSING if name != "HGTConv"])
def test_an_explainers_masks_count_and_then_the_kernel_returns(name):
    from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

    theirs, ours = pair(name)
    given, mask = arguments(theirs), torch.randn(40)
    before = ours(*given)
    for conv in (theirs, ours):
        set_masks(conv, mask, given[1])
    assert_same(ours, theirs, *given)
    assert not torch.allclose(ours(*given), before)
    clear_masks(ours)
    assert is_fused(ours, *given)


@pytest.mark.parametrize("size", [1e3, 1e4])
def test_large_features_are_as_exact_as_in_pyg(size):
    theirs, ours = pair("TransformerConv")
    x, edges = arguments(theirs)

    def gradient(conv, x):
        x = (size * x).detach().requires_grad_()
        return torch.autograd.grad(conv(x, edges).sum(), x)[0].double()

    exact = gradient(copy.deepcopy(theirs).double(), x.double())
    our_error, their_error = ((gradient(conv, x) - exact).norm() / exact.norm() for conv in (ours, theirs))
    assert our_error <= max(4 * their_error, 1e-5)


class Holder(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.conv(x, edge_index)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("name", ["TransformerConv", "GCNConv"])
def test_torchscript_gets_pygs_layer_with_the_same_parameters(name):
    theirs, ours = pair(name)
    scripted, given = torch.jit.script(Holder(ours)), arguments(theirs)
    torch.testing.assert_close(results(scripted, *given), results(theirs, *given))
    assert next(scripted.parameters()).data_ptr() == next(ours.parameters()).data_ptr()
    with pytest.raises(RuntimeError, match=r"activation=sigmoid.*use torch\.compile"):
        torch.jit.script(Holder(convert(LAYERS["GATConv"](), "sigmoid")))


@pytest.mark.skipif(torch.__version__ < "2.6", reason="compiling is supported from torch 2.6")
@pytest.mark.parametrize("name", ["GATConv", "SAGEConv"])
def test_compiles_whole_with_self_loops_or_a_mean(name):
    theirs, ours = pair(name)
    assert_same(torch.compile(ours, fullgraph=True, backend="eager"), theirs, *arguments(theirs))
