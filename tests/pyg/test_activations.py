"""The layers take activations other than PyG's softmax, and scale them by degree."""

import copy
import pickle

import pytest
import torch
from support import random_edges
from torch import nn

from egt_dgl.interop.convert import convert
from tests.pyg.cases import (
    ATTENTION,
    arguments,
    assert_same,
    geometric,
    is_fused,
    kernels_on_small_graphs,  # noqa: F401
    layer,
    results,
)

pyg = pytest.importorskip("egt_dgl.pyg")


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(2))

    def reset_parameters(self):
        nn.init.ones_(self.temperature)

    def forward(self, scores):
        return (scores / self.temperature).sigmoid()


def by_both_ends(scores, graph):
    weights = scores.exp() / graph.out_degrees[graph.src, None]
    return weights / graph.sum(weights)[graph.dst]


WEIGHTINGS = [
    {"activation": "sigmoid"},
    {"activation": "relu", "clamp": 0.5, "degree_power": 0},
    {"activation": "softmax_plus_one"},
    {"clamp": 0.5},
    {"activation": Tempered()},
    {"activation": by_both_ends},
]


@pytest.mark.parametrize("name", [*ATTENTION, "HGTConv"])
@pytest.mark.parametrize("weighting", WEIGHTINGS, ids=range(len(WEIGHTINGS)))
def test_pygs_path_honours_the_activation(name, weighting):
    theirs = layer(name, **({} if name == "HGTConv" else {"edge_dim": 3}))
    fused, passing = (convert(copy.deepcopy(theirs), **weighting) for _ in range(2))
    passing.register_message_forward_hook(lambda *_: None)
    given = arguments(theirs, bipartite=True)
    assert is_fused(fused, *given) and not is_fused(passing, *given)
    assert_same(fused, passing, *given)
    assert not torch.allclose(results(fused, *given)[0][0], results(theirs, *given)[0][0], atol=1e-3)
    if name != "HGTConv":
        assert_same(fused, passing, *given, return_attention_weights=True)


@pytest.mark.parametrize("activation", ["tanh", torch.tanh])
def test_gps_takes_the_activation_over_all_pairs(activation):
    gps = convert(geometric.nn.GPSConv(8, None, 2, norm=None), activation, degree_power=0.5)
    x, edges, batch = arguments(gps)
    q, k, v = nn.functional.linear(x, gps.attn.in_proj_weight, gps.attn.in_proj_bias).view(9, 3, 2, 4).unbind(1)
    pairs = batch[:, None] == batch
    weights = (torch.einsum("ihd,jhd->hij", q, k) / 2).tanh() * pairs / pairs.sum(1, keepdim=True).sqrt()
    hidden = x + gps.attn.out_proj(torch.einsum("hij,jhd->ihd", weights, v).flatten(1))
    torch.testing.assert_close(gps(x, edges, batch), hidden + gps.mlp(hidden))
    torch.testing.assert_close(gps(x[:5], edges), gps(x, edges, batch)[:5])
    if torch.__version__ >= "2.6" and activation == "tanh":
        torch.testing.assert_close(torch.compile(gps, backend="eager")(x, edges, batch), gps(x, edges, batch))
    gps.attn.register_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="only run PyG's softmax here, as its attn is replaced or has hooks"):
        gps(x, edges, batch)


@pytest.mark.parametrize("name", ATTENTION)
def test_a_module_trains_moves_and_is_saved(name):
    conv = getattr(pyg, name)(8, 4, 2, activation=Tempered()).double()
    given, temperature = (torch.randn(9, 8).double(), random_edges(9, 9, 30)), conv.egt_weighting.activation.temperature
    conv(*given).square().sum().backward()
    torch.optim.SGD(conv.parameters(), lr=0.1).step()
    assert temperature.dtype == torch.float64 and (temperature != 1).all()
    fresh = getattr(pyg, name)(8, 4, 2, activation=Tempered()).double()
    fresh.load_state_dict(conv.state_dict())
    torch.testing.assert_close(fresh(*given), conv(*given))
    conv.reset_parameters()
    assert (temperature == 1).all()


def star_outputs(degrees, **options):
    """Return each centre's output, where all its neighbours are alike."""
    torch.manual_seed(0)
    conv, edges = pyg.GATConv(1, 1, add_self_loops=False, **options), torch.repeat_interleave(torch.tensor(degrees))
    return conv(torch.ones(len(degrees), 1), torch.stack([torch.zeros_like(edges), edges]))[:, 0].detach().abs()


def test_the_default_counts_neighbours_without_blowing_up():
    degrees = [1, 2, 3, 10, 1000, 1001]
    out = star_outputs(degrees, activation="sigmoid")
    assert (out.diff() > 0).all() and out[-1] < 10 * out[0]
    assert star_outputs(degrees).diff().abs().max() < 1e-4
    # Without the control it is the plain sum, as in version 0.2.
    plain = star_outputs(degrees, activation="sigmoid", degree_power=0)
    torch.testing.assert_close(plain, plain[0] * torch.tensor(degrees), rtol=1e-4, atol=0)


def test_a_layer_pickled_by_version_0_2_keeps_its_outputs():
    expected = pyg.GATConv(8, 4, 2, activation="sigmoid", degree_power=0)
    old = pyg.GATConv(8, 4, 2)
    old.load_state_dict(expected.state_dict())
    old.activation, old.inspector._cls = "sigmoid", pyg.GATConv  # what that version stored
    assert_same(pickle.loads(pickle.dumps(old)), expected, *arguments(old))


def test_repr_shows_the_activation():
    conv = pyg.TransformerConv(8, 4, 2, activation=Tempered(), clamp=5, degree_power=0.5)
    assert repr(conv) == "TransformerConv(8, 4, heads=2, activation=Tempered, clamp=5.0, degree_power=0.5)"
    assert repr(pyg.EGTConv(8, 8, 2, activation="relu")) == "EGTConv(8, 8, heads=2, activation=relu)"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "swish"}, "unknown activation 'swish'; choose from: sigmoid"),
        ({"degree_power": 2}, "degree_power must lie between 0 and 1"),
        ({"clamp": -1}, "clamp"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pyg.GATConv(5, 4, **options)
