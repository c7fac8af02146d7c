"""`convert` is tested on PyG's own models, and as a user meets it."""

import copy
import inspect
import pickle
import subprocess
import sys

import pytest
import torch
from support import random_edges
from torch import nn
from torch.nn.utils import prune

from egt_dgl.errors import PerformanceWarning, SettingsWarning
from egt_dgl.interop.convert import convert
from egt_dgl.nn import GATLayer
from tests.pyg.cases import assert_same, features, geometric, is_fused, kernels_on_small_graphs  # noqa: F401

pyg, models = pytest.importorskip("egt_dgl.pyg"), geometric.nn.models
EDGES, BATCH = random_edges(12, 12, 50), torch.tensor([0] * 5 + [1] * 7)


def node_model(model, *more):
    return model, (features(12, 8), EDGES, *more)


def gpse():
    model = models.GPSE(8, 4, 8, layers_mp=2, num_node_targets=4, num_graph_targets=2, virtual_node=False)
    return model, (
        geometric.data.Data(torch.randn(12, 8), EDGES, y=torch.ones(12, 4), y_graph=torch.ones(2, 2), batch=BATCH),
    )


def lpformer():
    scores = (torch.rand(12, 12) / 10).to_sparse()
    return models.LPFormer(8, 8), (EDGES[:, :6], features(12, 8), EDGES, scores)


def gcn():
    return models.GCN(8, 8, 2)


HOLDERS = {
    "GCN": lambda: node_model(models.GCN(8, 8, 2, norm="batch_norm", jk="cat"), torch.rand(50)),
    "GraphSAGE": lambda: node_model(models.GraphSAGE(8, 8, 2, 3)),
    "GIN": lambda: node_model(models.GIN(8, 8, 2)),
    "GAT": lambda: node_model(models.GAT(8, 8, 2, 3, heads=2, edge_dim=3), None, features(50, 3)),
    "GAT v2": lambda: node_model(models.GAT(8, 8, 2, 3, heads=2, v2=True)),
    "AttentiveFP": lambda: node_model(models.AttentiveFP(8, 8, 2, 3, 2, 2), features(50, 3), BATCH),
    "GraphUNet": lambda: node_model(models.GraphUNet(8, 8, 3, 2)),
    "RECT_L": lambda: node_model(models.RECT_L(8, 4)),
    "SGFormer": lambda: node_model(models.SGFormer(8, 8, 3), BATCH),
    "Polynormer": lambda: node_model(models.Polynormer(8, 4, 3, 2, heads=2), BATCH),
    "Polynormer with attention": lambda: node_model(models.Polynormer(8, 4, 3, 2, heads=2, local_attn=True), BATCH),
    "GPSE": gpse,
    "LPFormer": lpformer,
    # These hold the layers that they are given.
    "DeepGCNLayer": lambda: node_model(models.DeepGCNLayer(geometric.nn.SAGEConv(8, 8), nn.LayerNorm(8), nn.ReLU())),
    "GAE": lambda: node_model(models.GAE(gcn())),
    "DeepGraphInfomax": lambda: node_model(
        models.DeepGraphInfomax(8, gcn(), lambda z, *_: z.mean(0), lambda x, edges: (x.flip(0), edges))
    ),
    "GroupAddRev": lambda: node_model(models.GroupAddRev(geometric.nn.GCNConv(4, 4), num_groups=2, disable=True)),
}


def test_no_model_that_holds_such_a_layer_is_forgotten():
    """A model holds one if its source names it, or names a class that holds one."""
    homes = {inspect.getmodule(getattr(models, name)) for name in models.__all__}
    classes = {x for home in homes for x in vars(home).values() if inspect.isclass(x) and inspect.getmodule(x) in homes}

    def names_in(code):
        return {
            *code.co_names,
            *(name for inner in code.co_consts if inspect.iscode(inner) for name in names_in(inner)),
        }

    def uses(kind):
        methods = [x for x in vars(kind).values() if inspect.isfunction(x)]
        names = {name for method in methods for name in names_in(method.__code__)}
        return {
            *kind.__bases__,
            *(x for name, x in vars(inspect.getmodule(kind)).items() if name in names and inspect.isclass(x)),
        }

    holders = {kind.egt_original for kind in pyg.REPLACEMENTS}
    while more := {kind for kind in classes - holders if uses(kind) & holders}:
        holders |= more
    public = {name for name in models.__all__ if getattr(models, name) in holders}
    assert {"GAT", "AttentiveFP"} <= public <= HOLDERS.keys()


@pytest.mark.filterwarnings("ignore:Sparse", "ignore:.* runs its original code")
@pytest.mark.parametrize("name", HOLDERS)
def test_pygs_models_keep_their_outputs_and_gradients(name):
    if not hasattr(models, name.split()[0]):
        pytest.skip("this version of PyG does not have the model")
    theirs, given = HOLDERS[name]()
    ours = convert(copy.deepcopy(theirs.eval()))
    kinds = {type(module) for module in ours.modules()}
    assert kinds & {*pyg.REPLACEMENTS} and not kinds & {kind.egt_original for kind in pyg.REPLACEMENTS}
    assert_same(ours, theirs, *given)


def test_heterogeneous_models_convert_before_or_after_to_hetero():
    x = {"a": features(12, 8), "b": features(9, 8)}
    edges = {("a", "to", "b"): random_edges(12, 9, 30), ("b", "to", "a"): random_edges(9, 12, 30)}
    versions = []
    for before, after in [(copy.copy, copy.copy), (convert, copy.copy), (copy.copy, convert)]:
        torch.manual_seed(0)
        versions.append(after(geometric.nn.to_hetero(before(models.GraphSAGE(8, 8, 2)), (list(x), list(edges)))))
    for ours in versions[1:]:
        assert_same(ours, versions[0], x, edges)
        assert is_fused(ours, x, edges)


def test_the_model_stays_the_same_object_with_the_same_state():
    model, given = node_model(models.GAT(8, 8, 2, heads=2))
    theirs, parameters, seen = copy.deepcopy(model), list(model.parameters()), []
    optimisers = [torch.optim.SGD(version.parameters(), lr=0.1) for version in (model, theirs)]
    hook = model.convs[0].register_forward_hook(lambda *_: seen.append(1))
    assert convert(convert(model)) is model and is_fused(model, *given) and seen == [1]
    assert all(ours is old for ours, old in zip(model.parameters(), parameters, strict=True))
    hook.remove()
    for version, optimiser in zip((model, theirs), optimisers, strict=True):
        version(*given).square().mean().backward()
        optimiser.step()
    torch.testing.assert_close(model.state_dict(), theirs.state_dict())
    theirs.load_state_dict(model.state_dict()), model.load_state_dict(theirs.state_dict())
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same(twin, theirs, *given)
        assert is_fused(twin, *given)


def test_a_pickle_of_an_earlier_release_opens():
    model, (x, edges) = node_model(convert(models.GAT(8, 8, 2, heads=2), "sigmoid"))
    stored = pickle.dumps(model, 2).replace(b"egt_dgl.interop.replacement\n", b"egt_dgl.replacement\n")
    assert b"egt_dgl.replacement" in stored and torch.equal(pickle.loads(stored)(x, edges), model(x, edges))
    layer = GATLayer(8, 2)
    expected = layer(edges, x)
    del layer.conv.score, layer.conv.activation
    assert torch.equal(pickle.loads(pickle.dumps(layer))(edges, x), expected)


def test_each_attention_layer_gets_its_own_copy_of_a_module():
    model = nn.ModuleList([geometric.nn.GATConv(8, 4), geometric.nn.GCNConv(8, 4), geometric.nn.TransformerConv(8, 4)])
    plain = len(list(model.parameters()))
    convert(model.double().eval(), nn.PReLU())
    assert len(list(model.parameters())) == plain + 2
    assert all(x.dtype == torch.float64 for x in model.parameters()) and not any(x.training for x in model.modules())
    assert "PReLU" in repr(convert(model)) and len(list(convert(model, "softmax").parameters())) == plain


class Mine(geometric.nn.GATConv):
    pass


def test_the_report_says_what_was_left_and_why(capsys):
    layers = geometric.nn
    model = nn.ModuleDict(
        {
            "fast": layers.GCNConv(8, 4),
            "reversed": layers.GATConv(8, 4, flow="target_to_source"),
            "median": layers.SAGEConv(8, 4, "median"),
            "mine": Mine(8, 4),
            "general": layers.ChebConv(8, 4, 2),
            "other": layers.WLConv(),
            "linear": nn.Linear(8, 4),
        }
    )
    convert(model, report=True)
    untried = "swapped; its first call on a large graph will show whether its messages compile"
    assert capsys.readouterr().out.splitlines() == [
        "Swapped 4 of 6 graph layers.",
        "  fast: GCNConv, swapped",
        "  reversed: GATConv, swapped, but runs the original's code while its flow is target_to_source",
        "  median: SAGEConv, left, as no kernel aggregates by median",
        f"  mine: Mine, {untried}",
        f"  general: ChebConv, {untried}",
        "  other: WLConv, left, as there is no replacement for it",
    ]
    assert type(model["median"]) is layers.SAGEConv
    with pytest.warns(PerformanceWarning, match=r"left 2 of 6 graph layers: median \(SAGEConv\), as no kernel"):
        convert(model)


def test_it_says_when_it_finds_nothing_and_is_silent_when_it_leaves_nothing(recwarn):
    convert(gcn())
    assert not recwarn
    with pytest.warns(PerformanceWarning, match="found no PyG or DGL layer"):
        convert(nn.Linear(2, 2))


class ByHand(nn.Module):
    def forward(self, x):
        return (x @ x.T).softmax(1) @ x


def test_every_softmax_that_stays_is_named(capsys):
    model = nn.ModuleDict(
        {
            "gps": geometric.nn.GPSConv(8, geometric.nn.GATConv(8, 8)),
            "dense": nn.MultiheadAttention(8, 2),
            "hand": ByHand(),
            "mine": Mine(8, 4),
            "cosine": geometric.nn.AGNNConv(),
            "output": nn.LogSoftmax(1),
        }
    )
    with pytest.warns(SettingsWarning, match="mine keeps its softmax, as it is a subclass; derive it from egt_dgl.pyg"):
        convert(model, "sigmoid", report=True)
    named = [line.split()[0] for line in capsys.readouterr().out.splitlines() if "keeps its softmax" in line]
    assert named == ["dense", "hand", "mine", "cosine"]


def test_a_check_reaches_the_kernels_on_a_small_sample(monkeypatch, capsys):
    monkeypatch.undo()
    model, given = node_model(geometric.nn.DirGNNConv(geometric.nn.GraphConv(8, 4)))
    convert(model, check=given, report=True)
    assert capsys.readouterr().out.count("GraphConv, swapped\n") == 2


def test_an_activation_that_no_layer_would_get_is_refused():
    model = gcn()
    with pytest.raises(ValueError, match="no attention layer"):
        convert(model, "sigmoid")
    assert type(model.convs[0]) is geometric.nn.GCNConv


def test_a_check_leaves_no_trace(capsys):
    model, given = node_model(models.GCN(-1, 8, 2, cached=True, norm="batch_norm", dropout=0.5))
    prune.l1_unstructured(model.convs[1].lin, "weight", 0.5)
    state = torch.get_rng_state()
    convert(model, check=given, report=True)
    assert "On the sample, outputs differ by" in capsys.readouterr().out
    assert torch.equal(state, torch.get_rng_state()) and model.training and model.convs[0]._cached_edge_index is None
    assert nn.parameter.is_lazy(model.convs[0].lin.weight) and model.convs[1].bias.grad is None
    assert model.norms[0].module.num_batches_tracked == 0


@pytest.mark.parametrize(
    ("fault", "part"), [(lambda out: 1.1 * out, "outputs"), (lambda out: 2 * out - out.detach(), "gradients")]
)
def test_a_check_finds_a_wrong_layer(fault, part, monkeypatch):
    forward = pyg.GCNConv.forward
    monkeypatch.setattr(pyg.GCNConv, "forward", lambda *given, **options: fault(forward(*given, **options)))
    model, given = node_model(gcn())
    with pytest.raises(ArithmeticError, match=f"{part} differ"):
        convert(model, check=lambda model: {"logits": model(*given)})
    assert type(model.convs[0]) is geometric.nn.GCNConv


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="this version of torch has no such setting")
@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_a_check_works_at_the_users_precision_and_keeps_it(precision, monkeypatch):
    monkeypatch.setattr(torch.backends, "fp32_precision", precision)
    model, given = node_model(gcn())
    convert(model, check=given)
    assert is_fused(model, *given) and torch.backends.fp32_precision == precision and torch.backends.cudnn.enabled


def test_a_check_that_would_prove_nothing_is_refused():
    model, given = node_model(gcn())
    with pytest.raises(ValueError, match="must call the model that it is given"):
        convert(model, check=lambda _: model(*given))
    with pytest.raises(ValueError, match="no floating-point tensor"):
        convert(model, check=lambda model: model(*given).argmax(1))
    with pytest.raises(TypeError, match="check must be a tuple"):
        convert(model, check=given[0])


def test_it_needs_neither_library():
    program = (
        "import sys, torch, egt_dgl; egt_dgl.convert(torch.nn.Linear(2, 2)), egt_dgl.EGTLayer, egt_dgl.train;"
        "print({'torch_geometric', 'dgl'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
