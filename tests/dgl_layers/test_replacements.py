"""Each replacement is run beside DGL's own layer, with the same weights."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from support import random_edges
from torch import nn
from torch.nn.utils import parametrizations, prune

dgl = pytest.importorskip("dgl")
import egt_dgl.dgl as ours  # noqa: E402
from egt_dgl.attention import family  # noqa: E402
from egt_dgl.attention.codegen.plan import Plan  # noqa: E402
from egt_dgl.dgl.inputs import adjacency_for  # noqa: E402
from egt_dgl.interop.convert import convert  # noqa: E402

NODES, DESTINATIONS, EDGES, WIDTH = 12, 7, 50, 6
LAYERS = {
    "gat": ("GATConv", 4, 2, {}),
    "gat, projected residual": ("GATConv", 4, 2, {"residual": True, "activation": torch.tanh, "negative_slope": 0.1}),
    "gat, residual": ("GATConv", 3, 2, {"residual": True, "bias": False}),
    "gatv2": ("GATv2Conv", 4, 2, {"residual": True, "activation": torch.tanh, "negative_slope": 0.1}),
    "gatv2, shared": ("GATv2Conv", 3, 2, {"share_weights": True, "bias": False}),
    "dot": ("DotGatConv", 4, 2, {}),
    "gcn": ("GraphConv", 4, {"activation": torch.tanh}),
    "gcn, left": ("GraphConv", 8, "left", {"bias": False}),
    "gcn, right": ("GraphConv", 8, "right", {}),
    "gcn, bare": ("GraphConv", WIDTH, "none", {"weight": False, "bias": False}),
    "sage": ("SAGEConv", 4, "mean", {"activation": torch.tanh, "norm": nn.functional.normalize}),
    "sage, wider": ("SAGEConv", 8, "mean", {}),
    "sage, gcn": ("SAGEConv", 4, "gcn", {}),
    "sage, gcn, wider": ("SAGEConv", 8, "gcn", {"bias": False}),
}
KINDS = ["gat", "gatv2", "dot", "gcn", "sage"]
ATTENTION = KINDS[:3]
OUR_OPTIONS = ("attn_activation", "clamp", "degree_power")


@pytest.fixture(autouse=True)
def kernels_on_small_graphs(monkeypatch):
    for kind in (ours.GraphConv, ours.SAGEConv):
        monkeypatch.setattr(kind, "egt_least_work", 0)


def both(layer, in_feats=WIDTH, **more):
    """Return DGL's layer and ours, in float64."""
    name, *arguments, options = LAYERS[layer]
    options = {**options, **({} if name == "SAGEConv" else {"allow_zero_in_degree": True}), **more}
    original = getattr(dgl.nn, name)(in_feats, *arguments, **{k: v for k, v in options.items() if k not in OUR_OPTIONS})
    for parameter in original.parameters():
        nn.init.normal_(parameter, std=0.5)
    replacement = getattr(ours, name)(in_feats, *arguments, **options)
    replacement.load_state_dict(original.state_dict())
    return original.double(), replacement.double()


def features(*shape):
    return torch.randn(*shape, WIDTH, dtype=torch.float64)


def graph_and_features(form="plain", edges=EDGES):
    x = features(NODES)
    if form in ("block", "block, pair", "bipartite"):
        ends = tuple(random_edges(NODES, DESTINATIONS, edges))
        if form == "bipartite":
            graph = dgl.heterograph({("a", "to", "b"): ends}, {"a": NODES, "b": DESTINATIONS})
        else:
            graph = dgl.create_block(ends, NODES, DESTINATIONS)
        return graph, x if form == "block" else (x, features(DESTINATIONS))
    graph = dgl.graph(tuple(random_edges(NODES, NODES, edges)), num_nodes=NODES)
    graph = graph.int() if form == "int32" else graph
    return graph, (x, features(NODES)) if form == "pair" else x


def results(layer, graph, feat, **options):
    """Return the outputs, and the gradients of every input and parameter."""
    feat, options = copy.deepcopy((feat, options))
    sides = feat.values() if isinstance(feat, dict) else feat if isinstance(feat, tuple) else [feat]
    inputs = [x.requires_grad_() for x in (*sides, *options.values()) if torch.is_tensor(x)]
    torch.manual_seed(1)
    out = layer(graph, feat, **options)
    outs = list(out.values()) if isinstance(out, dict) else out if isinstance(out, tuple) else [out]
    loss = sum((y * torch.randn(y.shape).to(y)).sum() for y in outs)
    return [*outs, *torch.autograd.grad(loss, [*inputs, *layer.parameters()], materialize_grads=True)]


@pytest.fixture
def agree(monkeypatch):
    """Return a function that compares two layers, and checks whether ours took the fused path."""
    calls, run = [], family.run
    monkeypatch.setattr(family, "run", lambda *arguments: calls.append(1) or run(*arguments))
    generated = Plan.__call__  # which a function as the activation takes
    monkeypatch.setattr(Plan, "__call__", lambda *arguments: calls.append(1) or generated(*arguments))

    def agree(original, replacement, graph, feat, fused=True, **options):
        calls.clear()
        found = results(replacement, graph, feat, **options)
        assert bool(calls) == fused
        torch.testing.assert_close(found, results(original, graph, feat, **options), rtol=1e-9, atol=1e-9)

    return agree


@pytest.mark.parametrize("form", ["plain", "int32", "pair", "block", "block, pair", "bipartite"])
@pytest.mark.parametrize("layer", LAYERS)
def test_outputs_and_gradients(layer, form, agree):
    is_pair = form in ("pair", "block, pair", "bipartite")
    graph, feat = graph_and_features(form)
    agree(*both(layer, (WIDTH, WIDTH) if is_pair and layer == "dot" else WIDTH), graph, feat)
    assert not graph.edata and not graph.srcdata and not graph.dstdata


@pytest.mark.parametrize("layer", ["gat, projected residual", "gatv2", "dot", "sage"])
def test_sides_of_different_widths(layer, agree):
    graph, (src, dst) = graph_and_features("bipartite")
    agree(*both(layer, (WIDTH, 3)), graph, (src, dst[:, :3].clone()))


@pytest.mark.parametrize("layer", [*KINDS, "sage, gcn"])
def test_a_graph_without_edges(layer):
    graph, x = graph_and_features(edges=0)
    original, replacement = both(layer)
    torch.testing.assert_close(replacement(graph, x), original(graph, x))


@pytest.mark.parametrize("form", ["plain", "block"])
@pytest.mark.parametrize("layer", ["gat", "gat, projected residual", "gat, residual", "gcn", "gcn, left", "sage"])
def test_more_dimensions(layer, form, agree):
    options = {"get_attention": True} if "gat" in layer else {"edge_weight": torch.rand(EDGES).double()}
    agree(*both(layer), graph_and_features(form)[0], features(NODES, 3, 2), **options)


@pytest.mark.parametrize("layer", ATTENTION)
def test_attention_weights(layer, agree):
    agree(*both(layer), *graph_and_features("block"), get_attention=True)


@pytest.mark.parametrize(
    ("layer", "shape", "fused"),
    [
        ("gat", [EDGES], True),
        ("gat", [1], False),
        *((layer, shape, True) for layer in ("gcn", "sage", "sage, gcn") for shape in ([EDGES], [EDGES, 1])),
        ("gcn, left", [EDGES, WIDTH], False),
        ("sage, wider", [EDGES, WIDTH], False),
    ],
)
def test_edge_weights(layer, shape, fused, agree):
    options = {"get_attention": True} if layer == "gat" else {}
    agree(*both(layer), *graph_and_features(), fused, edge_weight=torch.randn(shape).double(), **options)


def test_a_weight_from_outside(agree):
    agree(*both("gcn", weight=False), *graph_and_features(), weight=torch.randn(WIDTH, 4).double())


@pytest.mark.parametrize("aggregator", ["pool", "lstm"])
def test_other_aggregators_run_dgls_code(aggregator, agree):
    original, replacement = (home.SAGEConv(WIDTH, 4, aggregator).double() for home in (dgl.nn, ours))
    replacement.load_state_dict(original.state_dict())
    agree(original, replacement, *graph_and_features(), fused=False)


@pytest.mark.parametrize("form", ["plain", "pair", "block"])
@pytest.mark.parametrize("layer", ["gat, residual", "gatv2", "sage", "sage, gcn"])
def test_feature_dropout_draws_the_same_numbers(layer, form, agree):
    agree(*both(layer, feat_drop=0.5), *graph_and_features(form))


@pytest.mark.parametrize("layer", ATTENTION[:2])
def test_attention_dropout(layer, agree):
    original, replacement = both(layer, attn_drop=0.25)
    graph, x = graph_and_features(edges=4000)
    dropped = replacement(graph, x, get_attention=True)[1]
    replacement.attn_drop.eval()
    whole = replacement(graph, x, get_attention=True)[1]
    assert (dropped == 0).double().mean() == pytest.approx(0.25, abs=0.02)
    torch.testing.assert_close(dropped, whole / 0.75 * (dropped != 0))
    agree(original.eval(), replacement, graph, x)


@pytest.mark.parametrize("size", [1, 1e3])
@pytest.mark.parametrize("layer", KINDS)
def test_float32_is_as_accurate_as_dgls(layer, size):
    original, replacement = both(layer)
    graph, x = graph_and_features(edges=300)
    x = (size * x).float()
    truth = results(original.float().double(), graph, x.double())
    theirs, found = (results(each.float(), graph, x) for each in (original, replacement))
    largest = max(exact.norm() for exact in truth[1:])  # as some gradients are zero but for rounding
    for exact, their, our in zip(truth, theirs, found, strict=True):
        assert our.dtype == their.dtype
        assert (our - exact).norm() <= 10 * (their - exact).norm() + 1e-5 * largest


@pytest.mark.parametrize("layer", ["dot", "gcn", "gcn, left", "gcn, right", "gcn, bare", "sage", "sage, gcn"])
def test_autocast_gives_dgls_type(layer):
    graph, x = graph_and_features()
    with torch.autocast("cpu"):
        expected, found = (each.float()(graph, x.float()) for each in both(layer))
    torch.testing.assert_close(found, expected, rtol=0.1, atol=0.1)


@pytest.mark.parametrize("layer", ATTENTION[:2])
def test_autocast_where_dgl_has_none_on_the_cpu(layer):
    (graph, x), (original, replacement) = graph_and_features(), both(layer)
    with torch.autocast("cpu"):
        found = replacement.float()(graph, x.float())
    torch.testing.assert_close(found.double(), original(graph, x), rtol=0.1, atol=0.1)


@pytest.mark.parametrize("layer", ["gatv2, shared", "dot", "gcn, bare"])
def test_the_output_may_be_changed_in_place(layer, agree):
    layers = both(layer)
    for each in layers:
        each.register_forward_hook(lambda _, __, out: out.relu_())
    agree(*layers, *graph_and_features())


@pytest.mark.parametrize("layer", KINDS)
def test_a_changed_graph_is_noticed(layer, agree):
    layers, (graph, x) = both(layer), graph_and_features()
    agree(*layers, graph, x)
    graph.add_edges([0, 1], [NODES - 1, 2])
    agree(*layers, graph, x)
    graph.remove_edges([3, 4])
    agree(*layers, graph, x)
    graph.remove_nodes([5])
    agree(*layers, graph, x[1:].clone())
    graph.add_nodes(1)
    agree(*layers, graph, x)
    agree(*layers, graph.reverse(copy_edata=True), x)


@pytest.mark.parametrize("as_block", [False, True])
@pytest.mark.parametrize("layer", [*KINDS, "sage, gcn"])
def test_inside_hetero_graph_conv(layer, as_block, agree):
    counts = {"a": NODES, "b": DESTINATIONS}
    relations = [("a", "aa", "a"), ("a", "ab", "b"), ("b", "ba", "a"), ("a", "ab2", "b")]
    edges = {r: tuple(random_edges(counts[r[0]], counts[r[2]], EDGES, seed)) for seed, r in enumerate(relations)}
    graph = dgl.create_block(edges, counts, counts) if as_block else dgl.heterograph(edges, counts)
    pairs = {name: both(layer, (WIDTH, WIDTH) if layer == "dot" else WIDTH) for _, name, _ in relations}
    models = [dgl.nn.HeteroGraphConv({name: pair[side] for name, pair in pairs.items()}) for side in (0, 1)]
    x = {name: features(count) for name, count in counts.items()}
    agree(*models, graph, x)
    if not as_block:
        graph.add_edges([0], [DESTINATIONS - 1], etype="ab")
    agree(*models, graph, x)


def test_a_relation_keeps_its_indices_and_is_freed_with_its_graph():
    (graph, feat), layer = graph_and_features("bipartite"), both("gcn")[1]
    layer(graph["to"], feat)  # only a second view shows that these are views
    index = weakref.ref(adjacency_for(layer, graph["to"], feat))
    assert adjacency_for(layer, graph["to"], feat) is index()
    del graph
    gc.collect()
    assert index() is None


@pytest.mark.parametrize("layer", ["gcn", "sage"])
def test_a_small_graph_is_left_to_dgl(layer, agree):
    original, replacement = both(layer)
    replacement.egt_least_work = super(type(replacement), replacement).egt_least_work
    agree(original, replacement, *graph_and_features(), fused=False)
    agree(original, replacement, *graph_and_features(edges=60_000))


def _hook_on(name):
    return lambda layer: getattr(layer, name).register_forward_hook(lambda _, __, out: out * 0.5)


CHANGES = {
    "a hook on fc": ("gat", _hook_on("fc"), True),
    "a hook on fc_dst": ("gatv2", _hook_on("fc_dst"), True),
    "a hook on fc_neigh": ("sage", _hook_on("fc_neigh"), True),
    "a hook on attn_drop": ("gat", _hook_on("attn_drop"), False),
    "a hook on leaky_relu": ("gatv2", _hook_on("leaky_relu"), False),
    "another function of the scores": ("gat", lambda layer: setattr(layer, "leaky_relu", nn.Tanh()), False),
    "an MLP": ("dot", lambda layer: setattr(layer, "fc", nn.Sequential(layer.fc, nn.Tanh())), True),
    "pruning": ("gcn", lambda layer: prune.l1_unstructured(layer, "weight", 0.5), True),
    "spectral norm": ("gcn", parametrizations.spectral_norm, True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_layer(change, agree):
    layer, apply, fused = CHANGES[change]
    layers = both(layer)
    for each in layers:
        torch.manual_seed(0)
        apply(each)
    agree(*layers, *graph_and_features("block"), fused)


def test_a_block_with_many_sources(agree):
    """Here it is cheaper to sum first, though DGL projects first."""
    block, x = dgl.create_block(tuple(random_edges(NODES, 3, 6)), NODES, 3), features(NODES)
    agree(*both("gcn"), block, x)
    layers = both("sage")
    agree(*layers, block, x)
    for each in layers:
        each.fc_neigh = nn.Sequential(each.fc_neigh, nn.Tanh())
    agree(*layers, block, x)


def test_a_patched_library_class_is_honoured(monkeypatch):
    monkeypatch.setattr(dgl.nn.GraphConv, "forward", lambda *_: "patched")
    assert both("gcn")[1](*graph_and_features()) == "patched"


@pytest.mark.parametrize(
    ("layer", "mistake"),
    [
        *((layer, "zero in-degree") for layer in KINDS[:4]),
        *((layer, mistake) for layer in KINDS for mistake in ("too few rows", "two relations", "wrong width")),
        ("gcn", "two weights"),
        ("gcn", "too few edge weights"),
        ("sage, gcn", "unequal sides"),
    ],
)
def test_the_errors_are_dgls(layer, mistake):
    (graph, x), layers = graph_and_features(), both(layer)
    two = dgl.heterograph({("a", name, "a"): graph.edges() for name in "rs"}, {"a": NODES})
    call = {
        "zero in-degree": lambda conv: setattr(conv, "_allow_zero_in_degree", False) or conv(graph, x),
        "too few rows": lambda conv: conv(graph, x[1:]),
        "two relations": lambda conv: conv(two, x),
        "wrong width": lambda conv: conv(graph, x[:, 1:]),
        "two weights": lambda conv: conv(graph, x, weight=x),
        "too few edge weights": lambda conv: conv(graph, x, edge_weight=x[:, 0]),
        "unequal sides": lambda conv: conv(graph, (x, x[:, 1:])),
    }[mistake]
    with pytest.raises((dgl.DGLError, RuntimeError, TypeError, AssertionError)) as expected:
        call(layers[0])
    with pytest.raises(expected.type) as found:
        call(layers[1])
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("activation", ["sigmoid", torch.sigmoid])
@pytest.mark.parametrize("layer", ATTENTION)
def test_another_activation(layer, activation, agree, monkeypatch):
    """The reference is DGL's layer, with a tempered sigmoid put in the place of its softmax."""

    def sigmoid(graph, scores):
        return scores.clamp(-1, 1).sigmoid() / graph.in_degrees()[graph.edges()[1], None, None].double().sqrt()

    original, replacement = both(layer, attn_activation=activation, clamp=1, degree_power=0.5)
    monkeypatch.setitem(type(original).forward.__globals__, "edge_softmax", sigmoid)
    agree(original, replacement, *graph_and_features("block"), get_attention=True)
    assert "activation=sigmoid" in repr(pickle.loads(pickle.dumps(replacement)))


def test_another_activation_is_never_dropped_in_silence():
    replacement = both("gat", attn_activation="sigmoid")[1]
    _hook_on("attn_drop")(replacement)
    with pytest.raises(ValueError, match="only softmax: its attn_drop is replaced or has hooks"):
        replacement(*graph_and_features())


@pytest.mark.filterwarnings("ignore:convert left")
def test_convert(agree):
    layers = [both(layer)[0] for layer in KINDS] + [dgl.nn.SAGEConv(WIDTH, 4, "pool")]
    model, (graph, x) = nn.ModuleList(copy.deepcopy(layers)), graph_and_features()
    convert(model)
    for original, converted in zip(layers, model[:-1], strict=False):
        agree(original, converted, graph, x)
    assert type(model[-1]) is dgl.nn.SAGEConv

    convert(model, activation="sigmoid")
    for layer, original, converted in zip(ATTENTION, layers, model, strict=False):
        built = both(layer, attn_activation="sigmoid")[1]
        built.load_state_dict(original.state_dict())
        agree(built, converted, graph, x)


@pytest.mark.parametrize("layer", ["gcn", "sage", "sage, gcn"])
def test_sums_in_float32(layer):
    """These take another operator than float64 does."""
    graph, feat = graph_and_features("block")
    found = []
    for conv in both(layer):
        x = feat.detach().float().requires_grad_()
        out = conv.float()(graph, x)
        found.append((out, torch.autograd.grad(out.sin().sum(), [x, *conv.parameters()])))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
