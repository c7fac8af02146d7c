"""`egt compare` varies the score as well as the activation, in EGT and in the other attention models."""

from pathlib import Path

import pytest
import torch
from small_tasks import small_data, small_problem
from support import random_edges

from egt_dgl.datasets.generated import GENERATED
from egt_dgl.nn import GraphModel, NodeModel
from egt_dgl.records.runs import read_records
from egt_dgl.studies.plan import RunOptions, make_plan
from egt_dgl.studies.spec import find_study, read_study
from egt_dgl.training import epoch

MINE = """
import torch
def dot(q, k, e):
    return (q * k).sum(-1) * q.shape[-1] ** -0.5
def gated(q, k, e):
    return (q * k * e).sum(-1)
def pooled(q, k, e):
    return (q * k).sum((-1, -2))
class Weighted(torch.nn.Module):
    def __init__(self, heads, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(heads, width))
    def forward(self, q, k, e):
        return (q * k * self.weight).sum(-1)
"""
CODE = {}
exec(MINE, CODE)


@pytest.fixture
def planned(egt, monkeypatch):
    """Returns the runs that a command would make."""
    Path("mine.py").write_text(MINE)
    plans = []
    monkeypatch.setitem(GENERATED, "connected8", GENERATED["regular"])
    monkeypatch.setattr("egt_dgl.cli.run.make_plan", lambda *given: plans.append(make_plan(*given)) or plans[-1])
    return lambda options: egt(f"compare {options} --estimate") and plans[-1].runs


def model_of(name, kind=GraphModel, **settings):
    torch.manual_seed(0)
    return kind(name, 5, 3, width=8, heads=2, dropout=0, eigenvectors=0, backend="torch", **settings).eval()


EDGES, FEATURES = random_edges(12, 12, 40), torch.linspace(-2, 2, 60).view(12, 5).sin()


@pytest.mark.parametrize(
    ("name", "settings"),
    [("EGT", {}), ("EGT", {"aggregate": "normalised", "clamp": 0.1}), ("GT", {}), ("GPS", {"replace_softmax": True})],
)
def test_the_dot_product_as_a_score_gives_the_model_itself(name, settings):
    expected = model_of(name, **settings)(EDGES, FEATURES)
    torch.testing.assert_close(model_of(name, score=CODE["dot"], **settings)(EDGES, FEATURES), expected)
    assert not torch.allclose(model_of(name, score=CODE["Weighted"], **settings)(EDGES, FEATURES), expected)


def test_gatv2s_formula_as_a_score_gives_gatv2():
    model = model_of("GATv2", layers=1)
    attn = model.encoder.layers[0].conv.attn[0].detach()
    written = model_of(
        "GATv2", layers=1, score=lambda q, k, e: (attn * (q + k).where(q + k > 0, 0.2 * (q + k))).sum(-1)
    )
    torch.testing.assert_close(written(EDGES, FEATURES), model(EDGES, FEATURES))


@pytest.mark.parametrize("name", ["GAT", "GATv2", "GT"])
def test_the_activation_replaces_a_softmax_only_when_asked_to(name):
    def weights(**settings):
        model_of(name, NodeModel, layers=1, **settings)(EDGES, FEATURES, attention=(found := []))
        return found[0][..., 0]

    assert torch.equal(weights(activation="tanh"), weights())
    scores = weights(replace_softmax=True).logit()
    torch.testing.assert_close(weights(replace_softmax=True, activation="tanh"), scores.tanh(), atol=1e-4, rtol=0)
    into_first = EDGES[1] == 0
    torch.testing.assert_close(weights()[into_first], scores[into_first].softmax(0), atol=1e-4, rtol=0)


def test_each_layer_learns_its_own_score_and_edge_features_reach_it():
    model = model_of("EGT", score=CODE["Weighted"])
    model(EDGES, FEATURES).square().sum().backward()
    first, second = (layer.score.weight for layer in model.encoder.layers)
    assert first.shape == (2, 4) and first is not second and first.grad.abs().sum() > 0
    found = []
    model_of("EGT", NodeModel, score=CODE["gated"], edge_feats=2)(
        EDGES, FEATURES, edge_feat=torch.zeros(40, 2), attention=found
    )
    assert (found[0] == 0.5).all()


def test_gps_attends_across_a_graph_and_never_between_graphs():
    model, edges, sizes = model_of("GPS", layers=1), torch.tensor([[0, 6], [1, 7]]), torch.tensor([6, 6])
    changed, nodes = FEATURES.clone(), []
    changed[5] += 1
    model.encoder.layers[0].register_forward_hook(lambda *call: nodes.append(call[2]))
    model(edges, FEATURES, sizes), model(edges, changed, sizes)
    assert (nodes[0] != nodes[1]).any(1).tolist() == [True] * 6 + [False] * 6


def test_another_model_alone_is_compared_with_a_sigmoid_and_shares_the_papers_runs(planned):
    runs = planned("--model gat --data cora --no-expressivity")
    settings = {run.model: run.settings.changes() for run in runs}
    assert settings == {"GAT": settings["GAT"], "GAT-sigmoid": {**settings["GAT"], "replace_softmax": True}}
    table = make_plan(read_study(find_study("table4")), Path(), RunOptions(("Cora",), ("GAT",), seeds=5)).runs
    assert {run.id() for run in runs if run.model == "GAT"} == {run.id() for run in table}
    assert Path("results/compare-GAT/study.json").exists()


def test_each_score_runs_under_each_activation(planned):
    runs = planned("--model GT --activation relu softmax --score mine.py:dot --data counting --seeds 1")
    found = {x.model: (x.settings.replace_softmax and x.settings.activation, bool(x.settings.score)) for x in runs}
    assert found == {
        "GT-sigmoid": ("sigmoid", False),
        "GT": (False, False),
        "GT-relu": ("relu", False),
        "GT-relu-dot": ("relu", True),
        "GT-dot": (False, True),
        "1-WL": (False, False),
    }


def test_editing_a_score_makes_new_runs_of_it_alone(planned):
    options = "--score mine.py:dot --data counting --seeds 1 --no-expressivity"
    before = {run.model: run.id() for run in planned(options)}
    Path("mine.py").write_text(MINE.replace("-0.5", "-1"))
    assert [run.model for run in planned(options) if run.id() != before[run.model]] == ["EGT-dot"]


def test_a_score_that_needs_edge_features_skips_the_graphs_without_any(planned):
    Path("e.csv").write_text("source,target,w\n" + "\n".join(f"{i},{(i + 1) % 40},{i % 7}.5" for i in range(40)))
    Path("n.csv").write_text("id,y\n" + "\n".join(f"{i},{'ab'[i % 2]}" for i in range(40)))
    runs = planned("--score mine.py:gated --edges e.csv --edge-features w --nodes n.csv --label y --seeds 1")
    assert {run.dataset for run in runs if run.model == "EGT-gated"} == {"e"} != {run.dataset for run in runs}


def test_gps_trains_with_a_score(egt, planned):
    options = "--data mutag --seeds 1 --epochs 1 --set width=8 --set layers=1 --set folds=2 --backend torch"
    printed = egt(f"compare --model gps --score mine.py:dot {options} --set dropout=0")
    assert "GPS-dot against GPS-sigmoid" in printed and "GPS-sigmoid against GPS" in printed
    records = [x for x in read_records(Path("results/compare-GPS-dot")) if (x["dataset"], x["fold"]) == ("MUTAG", 0)]
    losses = {record["model"]: record["curves"]["loss"] for record in records}
    assert losses["GPS-dot"] == pytest.approx(losses["GPS"], rel=1e-3) and losses["GPS"] != losses["GPS-sigmoid"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "give something to compare"),
        ("--model GCN", "choose from: GAT, GATv2, GT, GPS, EGT"),
        ("--model GPS", "GPS-sigmoid is for graph tasks"),
        ("--score dot", "--score: 'dot' must have the form FILE.py:NAME"),
        ("--score mine.py:pooled", "must give a number for each head or column, not [7]"),
        ("--score mine.py:gated", "mine.py:gated fails as score(q, k, None), without edge features"),
        ("--model GAT --set score=mine.py:dot", "score is chosen with --score"),
    ],
)
def test_mistakes_are_refused_before_any_training(egt, planned, options, message):
    assert message in egt(f"compare --data counting {options}", 1) and not Path("results").exists()


@pytest.mark.parametrize(
    ("settings", "is_captured"),
    [({}, True), ({"score": CODE["dot"]}, False), ({"replace_softmax": True, "activation": torch.tanh}, False)],
)
def test_gps_is_not_captured_when_it_lists_the_pairs(monkeypatch, settings, is_captured):
    captures = []
    monkeypatch.setattr(epoch, "can_capture", lambda _: True)
    monkeypatch.setattr(epoch, "Capture", lambda *given: captures.append(given))
    prepared = small_problem("GPS", small_data("graph"), **settings)
    epoch.Epoch(prepared.new_model(), prepared, with_test=False)
    assert bool(captures) == is_captured
