"""What `train` gives with no flag: the best by validation, without a leak, saved whole, and explained."""

import html.parser
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from support import write_communities
from training_aids import with_every_candidate

from egt_dgl import load_model, train
from egt_dgl.automl import search
from egt_dgl.automl.candidates import CANDIDATES
from egt_dgl.automl.ensemble import Ensemble, Member
from egt_dgl.automl.held_out import Answers
from egt_dgl.automl.report.intervals import interval
from egt_dgl.datasets import from_arrays, read_dataset
from egt_dgl.datasets.targets import GivenLinks, Links, Split
from egt_dgl.errors import InputError

RNG = np.random.default_rng(0)
GROUPS = np.arange(400) // 100
EDGES = np.array(nx.planted_partition_graph(4, 100, 0.08, 0.004, seed=0).edges).T
FEATURES = RNG.standard_normal((400, 3)).astype(np.float32)
SPLIT = Split(*np.split(RNG.permutation(400), [200, 300]))
QUICK = {"epochs": 3, "width": 8}
LABELS = {
    "classes": GROUPS,
    "binary": np.column_stack([GROUPS % 2, np.where(np.arange(400) % 7, GROUPS // 2, -1)]),
    "regression": 100 + 10.0 * GROUPS + FEATURES[:, 0],
}


def nodes(labels=GROUPS, features=FEATURES, edges=EDGES):
    return from_arrays(edges, features, labels, split=SPLIT)


def graphs(labels):
    """A hundred paths of four nodes."""
    first = np.flatnonzero(np.arange(400) % 4 < 3)
    split = Split(*np.split(np.arange(100), [60, 80]))
    return from_arrays(np.stack([first, first + 1]), FEATURES, labels, sizes=[4] * 100, split=split)


def test_a_graph_without_features_is_learned_from_its_labels():
    data = nodes(features=None)
    model = train(data, **QUICK)
    assert model.scores["test"] > 90 and "EGT (" not in model.metadata.delivered
    assert model.tried.set_index("model")["end"]["linear on features"] == "skipped: there are no features"
    alone = train(data, "EGT", epochs=60, width=16)
    assert alone.metadata.delivered == "EGT" and alone.scores["test"] > 80


@pytest.mark.parametrize("objective", LABELS)
@pytest.mark.parametrize("options", [{}, {"fanouts": [3, 3], "batch_size": 64}])
def test_no_held_out_label_reaches_an_input(objective, options, monkeypatch):
    found, finish = [], search.Search._select

    def raw_outputs(self, rivals):
        network, selected = finish(self, rivals)
        found.append(np.stack([x.outputs for x in (network, *rivals)]))
        return network, selected

    monkeypatch.setattr(search.Search, "_select", raw_outputs)
    monkeypatch.setattr(search.HeldOut, "selection_score", lambda *_: (0, 0))  # so each takes its grid's first value
    labels, held = LABELS[objective].copy(), np.concatenate(SPLIT[1:])
    for _ in range(2):
        train(nodes(labels), epochs=1, width=8, refit=False, **options)
        labels[held] = labels[RNG.permutation(held)]
    np.testing.assert_allclose(found[0], found[1], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("task", ["node", "graph", "link"])
def test_the_test_part_decides_nothing(task):
    def data(seed):
        rng = np.random.default_rng(seed)
        if task == "link":
            tested = np.array(list(nx.non_edges(nx.Graph(EDGES.T.tolist())))).T[:, rng.permutation(5000)[:50]]
            pairs, part = np.hstack([EDGES, tested]), np.r_[np.arange(EDGES.shape[1]) % 10 == 0, [2] * 50]
            return from_arrays(pairs, FEATURES, task="link").with_targets(links=Links(GivenLinks(pairs, part)))
        labels = GROUPS.copy() if task == "node" else (FEATURES[::4, 0] > 0).astype(int)
        test = SPLIT.test if task == "node" else np.arange(80, 100)
        labels[test] = rng.permutation(labels[test])
        return nodes(labels) if task == "node" else graphs(labels)

    first, second = (train(data(seed), refit=False, **QUICK) for seed in (0, 1))
    assert first.metadata.ensembles[0].members == second.metadata.ensembles[0].members
    assert first.tried["validation"].equals(second.tried["validation"]) and not first.tried["test"].equals(
        second.tried["test"]
    )


def test_a_held_out_link_is_no_evidence_of_itself():
    model = train(from_arrays(np.array(nx.gnm_random_graph(400, 3000, seed=0).edges), task="link"), **QUICK)
    assert model.tried["validation"].max() < 6 and model.tried["test"].max() < 6


@pytest.mark.parametrize(("task", "objective"), [*(("node", x) for x in LABELS), ("graph", "classes"), ("link", "")])
def test_every_method_is_saved_and_predicts_what_was_scored(task, objective, tmp_path, monkeypatch):
    with_every_candidate(monkeypatch)
    if task == "link":
        data = from_arrays(EDGES, FEATURES, task="link")
    else:
        data = nodes(LABELS[objective]) if task == "node" else graphs((FEATURES[::4, 0] > 0).astype(int))
    model = train(data, refit=False, **QUICK)
    model.save(tmp_path)
    again, test = load_model(tmp_path), model.split[model.split["split"] == "test"]
    if task == "link":
        earlier = model.split.query("link == 1 and split == 'train'").iloc[:, :2].to_numpy()
        found = again.predict(from_arrays(earlier, FEATURES, task="link"), test.iloc[:, :2].to_numpy().T)["probability"]
        wins = np.sign(found.to_numpy()[test["link"] == 1][:, None] - found.to_numpy()[test["link"] == 0]).mean()
        assert len(again.metadata.members) > 1 and 50 + 50 * wins == pytest.approx(
            model.metrics["test"]["rocauc"], abs=0.05
        )
        return
    assert len(again.metadata.members) == 1 + len(CANDIDATES[task])
    blank = data.with_labels(np.full_like(data.labels, -1 if objective == "classes" else np.nan))
    found, truth = again.predict(blank).iloc[test.index], data.labels[test.index]
    if objective == "regression":
        assert np.sqrt(((found["prediction"] - truth[:, 0]) ** 2).mean()) == pytest.approx(model.scores["test"], 1e-3)
        within = ((found["low"] <= truth[:, 0]) & (truth[:, 0] <= found["high"])).mean()
        assert 0.8 < within == pytest.approx(model.metadata.diagnostics.coverage)
    else:
        right = (
            found["prediction"].astype(int) == truth
            if objective == "classes"
            else ((found.iloc[:, 1:] > 0.5) == truth).to_numpy()[~np.isnan(truth)]
        )
        assert 100 * right.mean() == pytest.approx(model.metrics["test"]["accuracy"], abs=0.01)


def test_after_scoring_all_labels_are_used_but_never_a_nodes_own():
    blank, noise = from_arrays(EDGES, FEATURES), nodes(RNG.integers(4, size=400))
    scored, refitted = (train(nodes(), refit=refit, **QUICK) for refit in (False, True))
    assert scored.scores == refitted.scores
    assert [len(x.prediction(blank).data.known) for x in (scored, refitted)] == [200, 400]
    model = train(noise, **QUICK)
    model.metadata.ensembles = [Ensemble(members=[Member(name="label propagation", hyperparameter=0.9)])]
    model.arrays = {**model.arrays, "shared": {"prior": np.full(4, 0.25)}}
    assert (model.predict(noise)["prediction"].astype(int) == noise.labels).mean() < 0.35
    network = train(nodes(), "EGT", **QUICK)
    before, node = network.embeddings(blank), np.argmin(network.prediction(blank).data.folds)
    network.arrays["known labels"]["labels"][0] ^= 1
    changed = (network.embeddings(blank) != before).any(axis=1)
    assert changed.any() and not changed[node]


def test_probabilities_are_calibrated():
    features = (rng := np.random.default_rng(0)).standard_normal((3000, 40))
    data = from_arrays(
        rng.integers(3000, size=(2, 3000)), features, (features[:, 0] + rng.standard_normal(3000) > 0).astype(int)
    )
    model = train(
        data, "EGT", baselines=True, epochs=30, width=32, learning_rate=0.05, feature_dropout=0, dropout=0, refit=False
    )
    found = model.predict(data)[model.split["split"] == "test"]
    right = (found["prediction"].astype(int) == data.labels[found.index]).mean()
    assert found.iloc[:, 2:].max(axis=1).mean() == pytest.approx(right, abs=0.05)
    assert model.metadata.diagnostics.calibration_error < 0.06
    assert model.metadata.lead_of_graph[0] < 0


@pytest.mark.parametrize(("metric", "items"), [("accuracy", 200), ("rmse", 200), ("rmse", 80_000)])
def test_intervals_have_the_width_of_the_scores_spread(metric, items, monkeypatch):
    monkeypatch.undo()
    if metric == "accuracy":
        low, high = interval(metric, Answers(np.zeros(items, int), (np.arange(items) % 5 == 0).astype(int)))
        error = 100 * (0.8 * 0.2 / items) ** 0.5
    else:
        low, high = interval(metric, Answers(RNG.standard_normal((items, 1)), np.zeros((items, 1))))
        error = (2 * items) ** -0.5
    assert high - low == pytest.approx(2 * 1.96 * error, rel=0.2)


def test_an_explanation_names_the_neighbour_and_the_column_that_decide():
    edges, features = np.arange(600).reshape(300, 2).T, RNG.standard_normal((600, 3))
    data = from_arrays(edges, features, (features[np.arange(600) ^ 1, 1] > 0.5).astype(int))
    model, node = train(data, **QUICK), int(features[:, 1].argmax()) ^ 1
    found = model.explain(data, [node]).groupby("kind").first()
    assert found["name"].to_dict() == {"column": "1", "neighbour": node ^ 1} and (found["effect"] > 0.1).all()
    with pytest.raises(InputError, match="has no id '600'"):
        model.explain(data, [600])


def test_true_and_false_come_back_as_they_were_given(egt):
    files = write_communities(".")
    table = pd.read_csv(files["nodes"], keep_default_na=False).assign(group=lambda x: x["group"] == "None")
    data = read_dataset(edges=files["edges"], nodes=table, label="group")
    found = train(data, **QUICK).predict(data)["prediction"]
    assert found.dtype == bool and (found == table["group"]).mean() > 0.9
    table.assign(group=table["group"].map({True: "TRUE", False: "FALSE"})).to_csv("nodes.csv", index=False)
    printed = egt("train --edges edges.csv --nodes nodes.csv --label group --epochs 1 --out model")
    assert "\r" not in printed
    egt("predict model --edges edges.csv --nodes nodes.csv --out p.csv --explain why.csv --explain-ids n0,n1")
    assert (
        set(pd.read_csv("p.csv", dtype=str)["prediction"])
        == set(pd.read_csv("why.csv", dtype=str)["about"])
        == {"TRUE", "FALSE"}
    )


def test_the_page_stands_alone_and_keeps_text_as_text(egt, rendered):
    files, hostile = write_communities("."), "<script>alert($a_$)</script>"
    files["nodes"].write_text(files["nodes"].read_text().replace("=007", hostile).replace("letter", "<img src=x>"))
    Path("model").mkdir()
    Path("model/report.html").write_text("mine")
    egt("train --edges edges.csv --nodes nodes.csv --label group --epochs 2 --out model")
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(next(Path("model").glob("report-*.html")).read_text("utf-8"))
    addresses = [dict(attributes)["src"] for name, attributes in tags if name == "img"]
    assert len(addresses) == 3 and all(x.startswith("data:image/svg") and len(x) > 1000 for x in addresses)
    assert not {"script", "link", "a"} & dict(tags).keys() and Path("model/report.html").read_text() == "mine"
    assert hostile in texts and "label propagation" in texts and any("<img src=x>: categorical" in x for x in texts)
