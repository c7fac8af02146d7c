"""The replacements equal PyG's own layers, over their options and the kinds of input."""

import gc
import weakref

import pytest
import torch
from support import random_edges
from torch.utils._python_dispatch import TorchDispatchMode

from egt_dgl.attention import as_adjacency
from egt_dgl.native import dispatch
from tests.pyg.cases import (
    ATTENTION,
    LAYERS,
    MESSAGE_PASSING,
    arguments,
    as_adj_t,
    assert_same,
    features,
    geometric,
    is_fused,
    kernels_on_small_graphs,  # noqa: F401
    pair,
    results,
    tensors,
)

pyg = pytest.importorskip("egt_dgl.pyg")

GAT_OPTIONS = [
    {},
    {"concat": False, "negative_slope": 0.4, "bias": False, "residual": True},
    {"add_self_loops": False, "edge_dim": 3},
    {"edge_dim": 3},
    {"edge_dim": 1, "fill_value": 0.5},
]
OPTIONS = {
    "GATConv": GAT_OPTIONS,
    "GATv2Conv": [*GAT_OPTIONS, {"share_weights": True}],
    "TransformerConv": [
        {},
        {"concat": False, "beta": True},
        {"root_weight": False, "bias": False},
        {"edge_dim": 3},
        {"edge_dim": 70},
    ],
    "HGTConv": [{}],
    "GCNConv": [
        {},
        {"improved": True},
        {"add_self_loops": False},
        {"normalize": False, "bias": False},
        {"cached": True},
    ],
    "SAGEConv": [{}, {"out_channels": 9}, {"aggr": "sum", "project": True, "normalize": True, "root_weight": False}],
    "GINConv": [{"train_eps": True}],
    "GINEConv": [{}, {"edge_dim": 3, "eps": 0.3}],
    "ResGatedGraphConv": [{}, {"edge_dim": 3}, {"root_weight": False, "bias": False}],
    "GPSConv": [{}, {"norm": "layer_norm"}, {"norm": None, "attn_kwargs": {"bias": False}}],
}
CASES = [(name, options) for name in LAYERS for options in OPTIONS[name]]
ONE_GRAPH = [name for name in MESSAGE_PASSING if name != "HGTConv"]


def test_every_replacement_is_among_the_cases():
    assert {kind.__name__ for kind in pyg.REPLACEMENTS} == LAYERS.keys() == {*pyg.__all__} - {"EGTConv"}


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_equal_to_pygs_layer(name, options):
    theirs, ours = pair(name, **options)
    assert repr(ours) == repr(theirs)
    for bipartite in [False] if name in ("GCNConv", "HGTConv", "GPSConv") else [False, True]:
        given = arguments(theirs, bipartite)
        for _ in range(2):  # the second call finds the graph's indices kept
            assert_same(ours, theirs, *given)
        assert is_fused(ours, *given)
    assert not is_fused(theirs, *given)


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_autocast_gives_pygs_types(name, options):
    theirs, ours = pair(name, **options)
    given = arguments(theirs)
    ours(*given), theirs(*given)  # which fills GCN's cache
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = results(ours, *given)[0], results(theirs, *given)[0]
    torch.testing.assert_close(found, expected, atol=0.3, rtol=0.05)


@pytest.mark.parametrize("name", ["SAGEConv", "GINConv"])
def test_an_input_that_needs_no_gradient(name):
    theirs, ours = pair(name, **({"out_channels": 9} if name == "SAGEConv" else {}))
    assert_same(ours, theirs, (torch.randn(9, 8), torch.randn(7, 8)), random_edges(9, 7, 40))


@pytest.mark.parametrize("name", ONE_GRAPH)
def test_other_kinds_of_edges(name):
    theirs, ours = pair(name)
    x, edges, *attr = arguments(theirs)
    for given in (geometric.EdgeIndex(edges, sparse_size=(9, 9)), edges.int()):
        torch.testing.assert_close(ours(x, given, *attr), theirs(x, edges, *attr))
        assert is_fused(ours, x, given, *attr)
    assert_same(ours, theirs, x, edges[:, :0], *(a[:0] for a in attr))
    for layout in (torch.sparse_csr, torch.sparse_coo):
        matrix = as_adj_t(edges, layout)
        given = x, matrix, *(a[: matrix._nnz()] for a in attr)
        torch.testing.assert_close(ours(*given), theirs(*given))
        assert is_fused(ours, *given)


@pytest.mark.skipif(not geometric.typing.WITH_TORCH_SPARSE, reason="torch_sparse is not installed")
@pytest.mark.parametrize(
    ("name", "options"), [c for c in CASES if c[0] in ONE_GRAPH and "edge_dim" not in c[1]], ids=str
)
@pytest.mark.parametrize("has_values", [False, True])
def test_torch_sparses_matrix(name, options, has_values):
    theirs, ours = pair(name, **options)
    x, edges, *attr = arguments(theirs)
    values = torch.rand(40) if has_values else None
    matrix = geometric.typing.SparseTensor.from_edge_index(edges.flip(0), values, (9, 9))
    for _ in range(2):
        assert_same(ours, theirs, x, matrix, *attr)
    assert is_fused(ours, x, matrix, *attr)
    if name in ATTENTION:
        found, expected = (conv(x, matrix, return_attention_weights=True)[1].coo() for conv in (ours, theirs))
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", ["GATConv", "SAGEConv", "GINConv"])
def test_absent_destinations_and_a_wrong_size_are_for_pygs_code(name):
    theirs, ours = pair(name, **({"add_self_loops": False} if name == "GATConv" else {}))
    x, edges = features(9, 8), random_edges(9, 7, 40)
    assert_same(ours, theirs, (x, None), edges, size=(9, 7))
    assert is_fused(ours, x, edges, size=(9, 9))
    with pytest.raises(ValueError, match="expected size"):
        ours(x, edges, size=(9, 7))


@pytest.mark.parametrize("name", [*ATTENTION, "GINEConv"])
def test_one_row_of_edge_attr_stands_for_all(name):
    theirs, ours = pair(name, edge_dim=3, **({"add_self_loops": False} if "GAT" in name else {}))
    assert_same(ours, theirs, *arguments(theirs)[:2], features(1, 3))


@pytest.mark.parametrize("options", OPTIONS["GCNConv"], ids=str)
def test_gcn_follows_its_edge_weights(options):
    theirs, ours = pair("GCNConv", **options)
    (x, edges), weights = arguments(theirs), torch.rand(40)
    for change in (lambda: None, lambda: weights.data.mul_(torch.rand(40)), lambda: edges[0].data.add_(1).fmod_(9)):
        change()
        assert_same(ours, theirs, x, edges, weights)
    assert_same(ours, theirs, x, edges)
    assert_same(ours, theirs, x, edges, weights.requires_grad_())
    matrix = as_adj_t(edges)
    for conv in (ours, theirs):
        conv._cached_edge_index = None
    assert_same(ours, theirs, x, matrix)


@pytest.mark.parametrize("name", ["GATConv", "GCNConv"])
@pytest.mark.parametrize("loops", [True, False])
def test_what_is_kept_of_a_graph_serves_training_and_dies_with_it(name, loops):
    theirs, ours = pair(name, add_self_loops=loops)
    x, edges = arguments(theirs)
    with torch.inference_mode():
        ours(x, edges)
    assert_same(ours, theirs, x, edges)
    kept = weakref.ref(as_adjacency(edges, 9, 9))
    del edges
    gc.collect(0)
    assert kept() is None


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize("edge_dim", [None, 3, 70])
def test_asking_for_the_weights(name, edge_dim):
    theirs, ours = pair(name, edge_dim=edge_dim)
    given = arguments(theirs)
    for asked in (True, False):
        assert_same(ours, theirs, *given, return_attention_weights=asked)
        assert is_fused(ours, *given, return_attention_weights=asked)
        assert torch.equal(tensors(ours(*given, return_attention_weights=asked))[0], ours(*given))

    def gradient_of_the_weights(conv):
        torch.manual_seed(1)
        out, (_, weights) = conv(*given, return_attention_weights=True)
        return out, weights, torch.autograd.grad(out.sin().sum(), weights)

    for ours.dropout in (0.0, 0.5):
        theirs.dropout = ours.dropout
        torch.testing.assert_close(gradient_of_the_weights(ours), gradient_of_the_weights(theirs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ATTENTION)
def test_a_seed_gives_pygs_weights_and_lazy_sizes_work(name):
    given, found = arguments(LAYERS[name](edge_dim=3)), []
    for home in (geometric.nn, pyg):
        torch.manual_seed(3)
        conv = getattr(home, name)(-1, 4, heads=2, edge_dim=-1, **({"residual": True} if "GAT" in name else {}))
        found.append((conv(*given), conv.state_dict()))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("name", [*ATTENTION, "GPSConv"])
def test_dropout_is_unbiased_and_only_in_training(name):
    options = {"attn_kwargs": {"dropout": 0.3}, "norm": None} if name == "GPSConv" else {"dropout": 0.3}
    theirs, conv = pair(name, **options)
    for parameter in conv.mlp.parameters() if name == "GPSConv" else []:
        torch.nn.init.zeros_(parameter)  # which leaves the layer linear in the weights
    given = arguments(theirs)
    with torch.no_grad():
        expected = conv.eval()(*given)
        draws = torch.stack([conv.train()(*given) for _ in range(100)])
    assert draws.std(0).max() > 0.05
    assert ((draws.mean(0) - expected).abs() <= 4.5 * draws.std(0) / 100**0.5 + 1e-5).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GATConv", {"bias": False}),
        ("GATv2Conv", {"bias": False}),
        ("TransformerConv", {"root_weight": False}),
        ("GCNConv", {"bias": False}),
        ("ResGatedGraphConv", {"bias": False, "root_weight": False}),
    ],
)
def test_the_output_may_be_changed_in_place(name, options):
    theirs, ours = pair(name, **options)
    for conv in (theirs, ours):
        conv.register_forward_hook(lambda _, __, out: out.mul_(2).relu_())
    assert_same(ours, theirs, *arguments(theirs))


class NoReadingBack(TorchDispatchMode):
    """As in the capture of a CUDA graph, no size or branch may depend on a tensor's contents."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        masks = operator is torch.ops.aten.index.Tensor and any(x.dtype == torch.bool for x in tensors(arguments[1]))
        assert not masks and operator.__name__.split(".")[0] not in ("nonzero", "equal", "_local_scalar_dense")
        return operator(*arguments, **(options or {}))


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
@pytest.mark.parametrize("edge_dim", [None, 3])
def test_self_loops_can_be_captured(name, edge_dim, monkeypatch):
    theirs, ours = pair(name, edge_dim=edge_dim)
    monkeypatch.setattr(dispatch, "is_capturing", lambda _: True)
    for bipartite in (False, True):
        given = arguments(theirs, bipartite)
        assert_same(ours, theirs, *given)
        with NoReadingBack():
            ours(*given)
    with NoReadingBack(), pytest.raises(AssertionError):
        theirs(*given)


def test_hgt_with_relations_missing_out_of_order_or_sparse():
    theirs, ours = pair("HGTConv")
    x, edges = arguments(theirs)
    buys, sells, _ = edges
    for given in ({sells: edges[sells]}, {buys: as_adj_t(edges[buys], size=(7, 9)), sells: edges[sells][:, :0]}):
        assert_same(ours, theirs, x, given)
    for conv in (ours, theirs):  # PyG's own result is not defined for this order unless it sorts
        conv.k_rel.is_sorted = conv.v_rel.is_sorted = False
    assert_same(ours, theirs, x, dict(reversed(edges.items())))


def test_gps_on_one_graph_with_arguments_for_its_conv_and_with_a_hook():
    theirs, ours = pair("GPSConv")
    x, edges, _ = arguments(theirs)
    assert_same(ours, theirs, x, edges)
    assert_same(ours, theirs, x, edges, torch.tensor([0, 0, 0, 0, 1, 1, 1, 1, 1]), edge_weight=torch.rand(40))
    theirs.attn.register_forward_hook(lambda _, __, out: (2 * out[0], None))
    ours.attn.register_forward_hook(lambda _, __, out: (2 * out[0], None))
    assert_same(ours, theirs, *arguments(theirs))


@pytest.mark.parametrize("name", ["SAGEConv", "GINConv"])
def test_second_and_batched_derivatives_of_a_sum(name):
    found, convs = [], pair(name)
    given = arguments(convs[0], bipartite=True)
    for conv in convs:
        out, x = conv(*given), given[0][0]
        upstream = torch.stack([out.detach(), out.detach().cos()])
        batched = torch.autograd.grad(out, x, upstream, is_grads_batched=True, retain_graph=True)
        (first,) = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
        found.append((batched, torch.autograd.grad(first.square().sum(), x)))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("bipartite", [False, True])
def test_gat_on_an_input_that_is_narrower_than_its_heads(bipartite):
    ours, theirs = (home.GATConv((8, 8) if bipartite else 8, 8, 3) for home in (pyg, geometric.nn))
    ours.load_state_dict(theirs.state_dict())
    given = arguments(theirs, bipartite)
    assert_same(ours, theirs, *given)
    assert is_fused(ours, *given)
