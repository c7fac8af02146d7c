"""The drop-in layers against PyG's own, and their two paths against each other."""

import pytest
import torch
from support import random_edges

geometric = pytest.importorskip("torch_geometric")
from egt_dgl import pyg  # noqa: E402

GAT_OPTIONS = [
    {},
    {"concat": False, "negative_slope": 0.4, "bias": False, "residual": True},
    {"add_self_loops": False, "edge_dim": 3},
    {"edge_dim": 3},
    {"edge_dim": 1, "fill_value": 0.5},
    {"aggr": "mean"},
    {"flow": "target_to_source"},
]
CASES = [
    *(("GATConv", options) for options in GAT_OPTIONS),
    *(("GATv2Conv", options) for options in [*GAT_OPTIONS, {"share_weights": True}]),
    *(
        ("TransformerConv", options)
        for options in [{}, {"concat": False, "beta": True}, {"root_weight": False, "bias": False}, {"aggr": "max"}]
    ),
    *(("TransformerConv", {"edge_dim": width}) for width in (3, 70)),
]
NAMES = ["GATConv", "GATv2Conv", "TransformerConv"]


def outputs_and_grads(conv, x, edges, edge_attr):
    leaves = [*(x if isinstance(x, tuple) else [x]), *([] if edge_attr is None else [edge_attr]), *conv.parameters()]
    out = conv(x, edges, edge_attr)
    return out, torch.autograd.grad(out.sin().sum(), leaves, allow_unused=True)


def inputs(options, bipartite=False):
    x = torch.randn(9, 5, requires_grad=True)
    x = (x, torch.randn(7, 5, requires_grad=True)) if bipartite else x
    width = options.get("edge_dim")
    edge_attr = torch.randn(40, width, requires_grad=True) if width else None
    return x, random_edges(7 if "flow" in options else 9, 7, 40), edge_attr


def is_fused(conv, *arguments):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        conv(*arguments)
    return any(event.name == "egt_dgl::attention" for event in profile.events())


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
@pytest.mark.parametrize("bipartite", [False, True])
def test_equal_to_pygs_layer(name, options, bipartite):
    arguments = ((5, 5) if bipartite else 5, 6, 3)
    theirs, ours = (getattr(home, name)(*arguments, **options) for home in (geometric.nn, pyg))
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    ours.load_state_dict(theirs.state_dict())
    given = inputs(options, bipartite)
    for _ in range(2):  # the second call finds the graph's indices kept
        found, expected = outputs_and_grads(ours, *given), outputs_and_grads(theirs, *given)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert is_fused(ours, *given) == (not {"aggr", "flow"} & options.keys())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
def test_pygs_path_honours_the_activation(name, activation):
    conv, given = getattr(pyg, name)(5, 6, 3, edge_dim=3, activation=activation), inputs({"edge_dim": 3})
    fused = outputs_and_grads(conv, *given)
    out, (_, weights) = conv(*given, return_attention_weights=True)
    torch.testing.assert_close(out, fused[0])
    assert weights.sum().item() != pytest.approx(3 * 9)
    conv.register_message_forward_hook(lambda *_: None)
    assert not is_fused(conv, *given)
    torch.testing.assert_close(outputs_and_grads(conv, *given), fused, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_a_seed_gives_pygs_weights_and_lazy_sizes_work(name):
    results = []
    for home in (geometric.nn, pyg):
        torch.manual_seed(3)
        conv = getattr(home, name)(-1, 4, heads=2, edge_dim=-1)
        conv(*inputs({"edge_dim": 3}))
        torch.manual_seed(3)
        conv.reset_parameters()
        results.append(conv.state_dict())
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", NAMES)
def test_other_kinds_of_edges(name):
    theirs, ours = (getattr(home, name)(5, 4, 2) for home in (geometric.nn, pyg))
    ours.load_state_dict(theirs.state_dict())
    x, edges = torch.randn(9, 5), geometric.utils.coalesce(random_edges(9, 9, 30))
    matrix = geometric.utils.to_torch_csc_tensor(edges, size=(9, 9)).t()
    for given in (geometric.EdgeIndex(edges, sparse_size=(9, 9)), matrix, edges[:, :0]):
        for _ in range(2):
            torch.testing.assert_close(ours(x, given), theirs(x, given))


@pytest.mark.parametrize("name", NAMES)
def test_dropout_is_unbiased_and_only_in_training(name):
    conv, given = getattr(pyg, name)(5, 4, 2, dropout=0.3).eval(), inputs({})
    with torch.no_grad():
        expected = conv(*given)
        draws = torch.stack([conv.train()(*given) for _ in range(600)])
    assert draws.std(0).max() > 0.05
    torch.testing.assert_close(draws.mean(0), expected, atol=0.15, rtol=0)


def test_a_subclass_keeps_its_own_message():
    class Doubled(pyg.GATConv):
        def message(self, x_j, alpha):
            return 2 * alpha.unsqueeze(-1) * x_j

    plain, doubled, given = pyg.GATConv(5, 4), Doubled(5, 4), inputs({})
    doubled.load_state_dict(plain.state_dict())
    torch.testing.assert_close(doubled(*given), 2 * plain(*given))


@pytest.mark.parametrize("name", NAMES)
def test_an_unknown_activation_is_refused(name):
    with pytest.raises(ValueError, match="unknown activation 'swish'; choose from: sigmoid"):
        getattr(pyg, name)(5, 4, activation="swish")
