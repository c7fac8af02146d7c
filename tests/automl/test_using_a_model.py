"""Known labels as inputs, predictions for chosen ids, `egt evaluate`, drift, and candidates that fail."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from training_aids import with_every_candidate

from benchmarks.in_use.scenarios import communities
from egt_dgl import load_model, train
from egt_dgl.automl.candidates import CANDIDATES, learners
from egt_dgl.automl.candidates.base import Candidate
from egt_dgl.automl.candidates.network import Network
from egt_dgl.automl.candidates.tabular import TabularCandidate
from egt_dgl.automl.ensemble import NETWORK
from egt_dgl.automl.known_labels import known_labels, remember
from egt_dgl.automl.recipes import settings_for
from egt_dgl.automl.report.summary import verdict
from egt_dgl.datasets import from_arrays, read_dataset
from egt_dgl.errors import InputError
from egt_dgl.nn.models.model import Model
from egt_dgl.tasks import find_task

QUICK = {"epochs": 2, "width": 8}
EDGES, NODES = communities(np.random.default_rng(0), 600, "n", numeric=False, width=6)
FIRST_HALF = NODES.assign(y=NODES["y"][:300])
BLANK = NODES.drop(columns="y")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A model of the shipped defaults, which no other fixture has changed by the time that this one runs."""
    folder = tmp_path_factory.mktemp("model")
    assert learners._MOST_TREES == 300
    train(read_dataset(edges=EDGES, nodes=FIRST_HALF, label="y")).save(folder)
    return folder


@pytest.fixture
def model(saved):
    return load_model(saved)


def test_at_the_defaults_every_candidate_learns(model):
    tried = model.tried.set_index("model")
    assert set(tried["end"]) == {"finished"} and tried["validation"].min() > 30
    assert tried["validation"].filter(like="labels").min() > 65 and tried["validation"]["EGT"] > 65
    assert model.scores["test"] > model.scores["no_graph"] + 25
    assert verdict(model.metadata)[0].startswith("This model predicts 'y' for each node: one of 4 classes")


def test_the_score_with_all_labels_is_that_of_the_blank_nodes(model):
    found = 100 * (model.predict(model.read(edges=EDGES, nodes=BLANK))["prediction"] == NODES["y"])[300:].mean()
    low, high = model.metadata.intervals["test_with_all_labels"]
    assert low < found < high and model.scores["test_with_all_labels"] > model.scores["test"]


def test_the_score_with_all_labels_shows_no_node_its_own_or_that_of_a_copy(monkeypatch):
    rng, original = np.random.default_rng(0), np.arange(1200) // 2
    features, noise = rng.normal(size=(600, 4))[original], rng.integers(2, size=600)[original]
    with_every_candidate(monkeypatch)
    edges = np.hstack([np.arange(1200).reshape(-1, 2).T, rng.integers(1200, size=(2, 600))])
    model = train(from_arrays(edges, features, noise), **QUICK)
    assert model.metadata.members["label propagation"] and model.scores["test_with_all_labels"] < 62


def test_the_files_labels_are_inputs_and_come_before_remembered_ones(model):
    def chances(nodes, **options):
        return model.predict(model.read(edges=EDGES, nodes=nodes), **options).filter(like="probability").to_numpy()

    remembered = chances(BLANK)
    np.testing.assert_array_equal(chances(FIRST_HALF), remembered)
    np.testing.assert_allclose(chances(FIRST_HALF, remembered_labels=False)[300:], remembered[300:], atol=1e-5)
    changed = chances(
        FIRST_HALF.assign(y=FIRST_HALF["y"].mask(NODES.index == 0, "c0" if NODES["y"][0] != "c0" else "c1"))
    )
    neighbours = np.flatnonzero(NODES["id"].isin(EDGES.query("source == 'n0' and target != 'n0'")["target"]))
    assert (changed[0] == remembered[0]).all() and np.abs(changed - remembered)[neighbours].max() > 0.01


@pytest.mark.filterwarnings("error")
def test_ids_that_mean_other_nodes_are_pointed_out(model):
    edges, nodes = communities(np.random.default_rng(1), 600, "n", numeric=False, width=6)
    other = model.read(edges=edges, nodes=nodes.drop(columns="y"))
    with pytest.warns(UserWarning, match="300 nodes have ids from the model's training.*--remembered-labels"):
        assert model.predict(other).equals(model.predict(other, remembered_labels=False))
    assert len(model.prediction(other, remembered_labels=True).data.known) == 300
    for files in ({"edges": edges, "nodes": BLANK}, {"edges": EDGES, "nodes": nodes.drop(columns="y")}):
        assert len(model.prediction(model.read(**files)).data.known) == 300  # new edges, or new features


def test_evaluate_scores_the_new_labels_as_predict_would(model, saved, egt):
    found = model.predict(model.read(edges=EDGES, nodes=BLANK)).set_index("id")["prediction"]
    right = (found[NODES["id"]].to_numpy() == NODES["y"])[300:]
    table = model.evaluate(model.read(edges=EDGES, nodes=NODES.iloc[::-1]))
    row = table.loc["accuracy"]
    assert row["items"] == 300 and row["score"] == pytest.approx(100 * right.mean(), abs=0.01)
    assert row["low"] < row["score"] < row["high"] and row["reported"] == model.scores["test"]
    with pytest.warns(UserWarning, match="never seen the class 'new'"):
        table = model.evaluate(
            model.read(edges=EDGES, nodes=NODES.assign(y=NODES["y"].mask(NODES.index >= 500, "new")))
        )
    assert table["score"]["accuracy"] == pytest.approx(right[:200].sum() / 3, abs=0.01)
    assert model.evaluate(model.read(edges=EDGES, nodes=NODES), ids=NODES["id"][:40])["items"].iloc[0] == 40
    EDGES.to_csv("edges.csv", index=False)
    for nodes, status, said in ((NODES, 0, f"{row['score']:.2f}"), (FIRST_HALF, 1, "--ids"), (BLANK, 1, "--label")):
        nodes.to_csv("nodes.csv", index=False)
        assert said in egt(f"evaluate {saved} --edges edges.csv --nodes nodes.csv", status)


def test_evaluate_leaves_out_the_graphs_of_training():
    def graphs(count):
        features = np.random.default_rng(0).normal(size=(2 * count, 2))
        return from_arrays(np.arange(2 * count).reshape(-1, 2).T, features, features[::2, 0], sizes=[2] * count)

    model, more = train(graphs(60), **QUICK), graphs(100)
    errors = (model.predict(more)["prediction"] - more.labels[:, 0])[60:]
    assert model.evaluate(more).loc["mae", ["score", "items"]].tolist() == pytest.approx(
        [errors.abs().mean(), 40], 1e-3
    )


def test_predict_says_when_the_inputs_have_drifted(model, recwarn):
    model.predict(model.read(edges=EDGES, nodes=BLANK))
    assert not recwarn.list
    with pytest.warns(UserWarning, match="drifted since training.*f3"):
        model.predict(model.read(edges=EDGES, nodes=BLANK.assign(f3=BLANK["f3"] + 5)))


@pytest.mark.parametrize(("name", "directed"), [(None, False), (None, True), ("GCN", False)])
def test_chosen_ids_get_the_same_predictions_from_their_neighbourhoods_alone(name, directed, monkeypatch):
    rng, node = np.random.default_rng(0), np.arange(800)
    edges = np.stack([node.repeat(2), (node.repeat(2) + rng.integers(1, 4, 1600)) % 800])
    labels = np.where((rng.random(800) < 0.5) & (node < 600), node // 20 % 3, -1)
    data = from_arrays(edges, None if name else rng.normal(size=(800, 3)), labels, directed=directed)
    with_every_candidate(monkeypatch)
    model, ids = train(data, name, **QUICK), [700, 5, np.argmax(labels >= 0), 5, 603]
    expected, sizes, encode = model.predict(data).iloc[ids].reset_index(drop=True), [], Model.encode
    monkeypatch.setattr(Model, "encode", lambda *x: sizes.append(x[1].graphs[0].num_src) or encode(*x))
    pd.testing.assert_frame_equal(model.predict(data, ids=ids), expected, atol=1e-5)
    assert 0 < max(sizes) < 100
    with pytest.raises(InputError, match="has no id '800'"):
        model.predict(data, ids=[800])


def test_the_command_takes_ids_and_keeps_a_large_targets_digits(egt):
    EDGES.to_csv("edges.csv", index=False)
    NODES.assign(y=1.7e9 + 3 * NODES["f0"]).to_csv("nodes.csv", index=False)
    egt("train --edges edges.csv --nodes nodes.csv --label y --regression --epochs 1 --width 8 --out model")
    egt("predict model --edges edges.csv --nodes nodes.csv --ids n7,n3 --out found.csv")
    found = pd.read_csv("found.csv")
    assert found["id"].tolist() == ["n7", "n3"] and Path("found.csv").stat().st_size < 200
    np.testing.assert_allclose(found["prediction"] - 1.7e9, 3 * NODES["f0"][[7, 3]], atol=0.2)


@pytest.mark.parametrize("step", ["fit", "predict", "refit"])
def test_a_candidates_failure_does_not_lose_the_model(step, monkeypatch):
    work = getattr(TabularCandidate, step)

    def failing(candidate, *arguments, **options):
        if "hop means" in candidate.name:
            raise ValueError("a fault")
        return work(candidate, *arguments, **options)

    with_every_candidate(monkeypatch)
    monkeypatch.setattr(Candidate, "recoverable", (Exception,))
    monkeypatch.setattr(TabularCandidate, step, failing)
    data = read_dataset(edges=EDGES, nodes=FIRST_HALF, label="y")
    with pytest.warns(UserWarning, match="linear on hop means (failed: a fault|could not be refitted)"):
        model = train(data, **QUICK)
    assert ("linear on hop means" in model.metadata.members) == (step == "refit")
    assert (model.predict(data)["prediction"] == NODES["y"])[300:].mean() > 0.6


def test_a_rival_that_fails_on_the_test_set_does_not_lose_the_model(monkeypatch):
    data, predict = read_dataset(edges=EDGES, nodes=FIRST_HALF, label="y"), TabularCandidate.predict
    test_nodes = find_task("node").split(data, settings_for(data, {}), 0, 0).split.test

    def failing(candidate, masked, items):
        if candidate.name == "boosting on features" and np.isin(items, test_nodes).any():
            raise MemoryError
        return predict(candidate, masked, items)

    monkeypatch.setattr(Candidate, "recoverable", (Exception,))
    monkeypatch.setattr(TabularCandidate, "predict", failing)
    with pytest.warns(UserWarning, match="boosting on features failed: MemoryError"):
        model = train(data, "EGT", baselines=True, **QUICK)
    assert model.metadata.no_graph == "linear on features" and model.scores["test"]


@pytest.mark.parametrize("kind", [TabularCandidate, Network])
def test_a_selected_candidate_that_fails_on_the_test_set_is_replaced(kind, monkeypatch, tmp_path):
    data, predict = read_dataset(edges=EDGES, nodes=FIRST_HALF, label="y"), kind.predict
    test_nodes = find_task("node").split(data, settings_for(data, {}), 0, 0).split.test
    options = {**QUICK, "epochs": 30}
    if kind is Network:  # which is selected beside a rival that does not see the graph
        monkeypatch.setitem(CANDIDATES, "node", [x for x in CANDIDATES["node"] if x.name == "linear on features"])
    members = train(data, **options).metadata.members
    doomed = NETWORK if kind is Network else next(name for name in members if " on " in name)
    assert doomed in members

    def failing(candidate, masked, items):
        if candidate.name == doomed and np.isin(items, test_nodes).any():
            raise MemoryError
        return predict(candidate, masked, items)

    monkeypatch.setattr(Candidate, "recoverable", (Exception,))
    monkeypatch.setattr(kind, "predict", failing)
    with pytest.warns(UserWarning, match="failed: MemoryError. The model does without it"):
        train(data, **options).save(tmp_path, with_report=True)
    model = load_model(tmp_path)
    assert doomed not in model.metadata.members
    assert (model.predict(data)["prediction"] == NODES["y"])[300:].mean() > 0.4  # of four classes
    if kind is Network:
        with pytest.raises(MemoryError):
            train(data, "EGT", **options)


@pytest.mark.parametrize("kept", [1.0, np.nan, "text"])
def test_a_new_candidate_is_saved_whole_or_left_out(kept, monkeypatch, tmp_path, recwarn):
    class Constant(Candidate):
        def fit(self, data):
            return replace(self, state={"value": np.array([kept])})

        def predict(self, data, items):
            return np.full((len(items), 4), self.state["value"][0], np.float32)

    with_every_candidate(monkeypatch)
    monkeypatch.setattr(Candidate, "recoverable", (Exception,))
    monkeypatch.setitem(CANDIDATES, "node", [Constant(name="a/b")])
    train(data := read_dataset(edges=EDGES, nodes=FIRST_HALF, label="y"), **QUICK).save(tmp_path)
    model = load_model(tmp_path)
    assert len(model.predict(data)) == 600 and ("a/b" in model.metadata.members) == (kept == 1)
    assert any("must be finite numbers" in str(x.message) for x in recwarn) == (kept != 1)


def test_a_network_that_diverges_does_not_lose_the_model(tmp_path):
    data, options = read_dataset(edges=EDGES, nodes=FIRST_HALF, label="y"), {**QUICK, "learning_rate": 1e30}
    with pytest.warns(UserWarning, match="EGT failed: the loss is no longer finite"):
        train(data, **options).save(tmp_path, with_report=True)
    model = load_model(tmp_path)
    assert (model.predict(data)["prediction"] == NODES["y"])[300:].mean() > 0.6
    with pytest.raises(InputError, match="the training of its network failed"):
        model.embeddings(data)
    with pytest.raises(FloatingPointError):
        train(data, "EGT", **options)


def test_a_named_network_trains_without_the_baselines_unless_they_are_asked_for():
    data = read_dataset(edges=EDGES, nodes=FIRST_HALF, label="y")
    alone, beside = (train(data, "EGT", baselines=x, **QUICK) for x in (False, True))
    assert alone.tried["model"].tolist() == ["EGT"] and "no_graph" not in alone.scores
    assert "as on a new graph" not in " ".join(verdict(alone.metadata))
    assert (
        beside.metadata.delivered == "EGT"
        and beside.scores["test"] == alone.scores["test"]
        and beside.scores["no_graph"]
    )


def test_one_huge_column_hides_no_other():
    features = np.random.default_rng(0).normal(size=(400, 3)) * [1e9, 1, 1]
    model = train(from_arrays(np.arange(400).reshape(2, -1), features, (features[:, 1] > 0).astype(int)), **QUICK)
    assert model.tried.set_index("model")["validation"].filter(regex="forest|linear").min() > 85


def test_binary_labels_beside_numbers(tmp_path):
    features = np.random.default_rng(0).normal(size=(400, 2))
    labels = pd.DataFrame({"toxic": features[:, 0] > 0, "mass": 50 + 9 * features[:, 1]}, dtype=float)
    data = from_arrays(np.arange(400).reshape(2, -1), features, labels.mask(np.eye(400, 2, dtype=bool)))
    with pytest.MonkeyPatch.context() as patch:
        with_every_candidate(patch)
        every = train(data, **QUICK).predict(data)
    train(data, **QUICK).save(tmp_path, with_report=True)
    model = load_model(tmp_path)
    found, targets = model.predict(data), model.by_class.set_index("name")
    assert list(found) == list(every) == ["id", "probability_toxic", "prediction_mass", "low_mass", "high_mass"]
    assert (found["probability_toxic"] - labels["toxic"]).abs().mean() < 0.15
    assert (found["prediction_mass"] - labels["mass"]).abs().mean() < 1
    assert targets["rocauc"]["toxic"] > 98 and targets["rmse"]["mass"] < 1.5


@pytest.mark.filterwarnings("ignore:.*nothing like those nodes")
def test_chance_edges_do_not_make_other_nodes_the_same():
    def graph(seed):
        rng = np.random.default_rng(seed)
        return from_arrays(rng.integers(400, size=(2, 1200)), None, rng.integers(2, size=400))

    memory = remember(graph(0), np.arange(400))
    others = (graph(seed).with_labels(np.full(400, -1)) for seed in range(100))
    assert [len(known_labels(memory, x).nodes) for x in others] == [400] + [0] * 99
