"""What a user is told: the metric, several targets, the baselines, and the search among recipes."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from small_tasks import small_data, small_problem
from support import write_communities

from egt_dgl import load_model, train
from egt_dgl.automl.recipes import settings_for
from egt_dgl.datasets import from_arrays, read_dataset
from egt_dgl.datasets.features import Features
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings
from egt_dgl.tasks.scaling import Scaling
from egt_dgl.training.epoch import Epoch
from egt_dgl.training.loop import learning_rate

RNG = np.random.default_rng(0)
FEATURES, EDGES = RNG.standard_normal((800, 3)), RNG.integers(800, size=(2, 1600))
RARE = (FEATURES[:, 0] + RNG.standard_normal(800) > 2.3).astype(int)


def part(model, name):
    return np.flatnonzero(model.split["split"] == name)


def test_skewed_classes_are_not_judged_by_accuracy_unless_that_is_asked_for():
    data = from_arrays(EDGES, FEATURES, RARE)
    with pytest.warns(UserWarning, match="classes are skewed.*--metric rocauc"):
        assert train(data, epochs=1, width=8).metadata.metric == "rocauc"
    assert train(data, epochs=1, width=8, metric="accuracy").metadata.metric == "accuracy"
    too_rare = from_arrays(EDGES, FEATURES, (np.arange(800) < 2).astype(int))  # some part must lack the class
    assert train(too_rare, epochs=1, width=8).metadata.metric == "macro-f1"
    assert train(data, "GCN", auto=True, epochs=1, width=8).metadata.metric == "rocauc"


@pytest.mark.filterwarnings("error")
def test_the_metric_chooses_the_epoch_and_the_report_is_scikit_learns():
    data, curves = from_arrays(EDGES, FEATURES, RARE), []
    model = train(
        data,
        "EGT",
        refit=False,
        metric="average precision",
        class_weights=True,
        epochs=30,
        width=16,
        on_epoch=curves.append,
    )
    assert model.scores["validation"] == pytest.approx(max(curves[-1]["validation"]))
    test = part(model, "test")
    found, truth = model.predict(from_arrays(EDGES, FEATURES)).iloc[test], RARE[test]
    answers, chances = found["prediction"].astype(int), found["probability_1"]
    expected = {
        "ap": metrics.average_precision_score(truth, chances),
        "rocauc": metrics.roc_auc_score(truth, chances),
        "accuracy": metrics.accuracy_score(truth, answers),
        "balanced-accuracy": metrics.balanced_accuracy_score(truth, answers),
        "macro-f1": metrics.f1_score(truth, answers, average="macro"),
    }
    assert (model.metrics["test"] / 100).to_dict() == pytest.approx(expected, abs=1e-4)
    table = np.array(metrics.precision_recall_fscore_support(truth, answers)).T * [100, 100, 100, 1]
    np.testing.assert_allclose(model.by_class[["precision", "recall", "f1", "items"]], table, atol=0.01)


@pytest.mark.parametrize("labels", [RARE, np.column_stack([RARE, RARE])])
def test_class_weights_find_the_rare_class(labels):
    data = from_arrays(EDGES, FEATURES, labels)
    options = {"metric": "rocauc", "epochs": 10, "width": 16, "learning_rate": 0.05}
    plain, weighted = (train(data, "EGT", class_weights=x, **options).predict(data) for x in (False, True))
    chances, answers = plain.filter(like="probability").iloc[:, -1], weighted.filter(like="prediction").iloc[:, -1]
    assert answers.astype(int)[RARE == 1].mean() > (chances[RARE == 1] > 0.5).mean() + 0.2
    assert weighted.filter(like="probability").iloc[:, -1].mean() == pytest.approx(RARE.mean(), abs=0.04)


def test_a_metric_must_suit_the_labels(egt):
    write_communities(".")
    command = "train --edges edges.csv --nodes nodes.csv --label group --out model --metric"
    assert "does not suit edges; choose from: accuracy, balanced-accuracy" in egt(f"{command} rmse", 1)
    assert "unknown metric" in egt(f"{command} speed", 1)


def test_an_error_metric_keeps_the_lowest_epoch():
    data, curves = from_arrays(EDGES, FEATURES, 100 + 5 * FEATURES[:, :2]), []
    model = train(data, "EGT", baselines=True, metric="mae", epochs=15, width=16, on_epoch=curves.append)
    assert (
        pytest.approx(model.scores["validation"], 1e-3) == min(curves[-1]["validation"]) < curves[-1]["validation"][0]
    )
    assert model.scores["no_graph"] < 0.1 < model.scores["trivial"] and model.metadata.no_graph == "linear on features"


def test_label_matrices():
    flags = (FEATURES[:, :2] > 0).astype(int)
    assert from_arrays(EDGES, FEATURES, flags).objective == "binary"
    assert from_arrays(EDGES, FEATURES, flags.astype(float)).objective == "binary"
    assert from_arrays(EDGES, FEATURES, flags.astype(float), regression=True).objective == "regression"
    with pytest.raises(InputError, match="must be 1, 0"):
        from_arrays(EDGES, FEATURES, 2 * flags - 1)
    frame = pd.DataFrame(flags, columns=["a", "b"], dtype="Int64").mask(np.eye(800, 2, dtype=bool))
    for labels in (frame.fillna(-1).to_numpy(int), frame):
        data = from_arrays(EDGES, FEATURES, labels)
        assert data.objective == "binary" and np.argwhere(np.isnan(data.labels)).tolist() == [[0, 0], [1, 1]]
    assert list(train(data, epochs=1, width=8).predict(data)) == ["id", "probability_a", "probability_b"]


def test_the_baseline_sees_the_features_and_not_the_graph(egt):
    write_communities(".", nodes=400)
    printed = egt("train --edges edges.csv --nodes nodes.csv --label group --epochs 30 --out model")
    scores = load_model("model").scores
    assert "The graph helped" in printed and 60 < scores["no_graph"] < 85 < scores["test"]
    crossed = train(from_arrays(EDGES, FEATURES, (FEATURES[:, 0] * FEATURES[:, 1] > 0).astype(int)), epochs=1)
    assert crossed.metadata.no_graph == "boosting on features" and crossed.scores["no_graph"] > 90


def test_auto_tries_other_networks_and_tests_only_the_one_that_it_keeps(tmp_path):
    data = read_dataset(**write_communities(tmp_path), label="group")
    model, default = (train(data, auto=auto, epochs=3, width=8) for auto in (True, False))
    networks = model.tried.dropna(subset="recipe")
    assert {"EGT", "EGT-softmax", "GCN", "GraphSAGE"} <= set(networks["model"]) and set(networks["end"]) == {"finished"}
    assert networks["test"].count() == 1 and model.scores["validation"] >= default.scores["validation"]
    assert networks["validation"][0] == default.tried["validation"][0]
    assert set(train(data, "GIN", auto=True, epochs=1, width=8).tried.dropna(subset="recipe")["model"]) == {"GIN"}


def test_auto_keeps_to_its_time(monkeypatch):
    clock = []
    monkeypatch.setattr("egt_dgl.automl.trials.perf_counter", lambda: len(clock))  # an epoch takes a second
    tried = train(small_data("node"), auto=True, minutes=2, width=8, on_epoch=clock.append).tried.dropna(
        subset="recipe"
    )
    assert 120 <= len(clock) <= 120 + 2 * len(tried) and tried["epochs"].min() >= 1
    assert tried["end"][0] == "finished" and "out of time" in set(tried["end"])


def test_the_schedule():
    settings = Settings(epochs=6, learning_rate=1, warmup_epochs=2, schedule="cosine")
    assert [learning_rate(settings, x) for x in range(6)] == pytest.approx([0.5, 1, 1, 0.8536, 0.5, 0.1464], abs=1e-4)
    assert [learning_rate(Settings(learning_rate=1, halve_at=1), x) for x in range(3)] == [1, 0.5, 0.5]


def test_adamw_decays_weights_directly_and_gradients_are_clipped():
    prepared = small_problem("EGT", small_data("node"), optimiser="adamw", weight_decay=100, clip_norm=1e-12)
    model = prepared.new_model()
    before = model.classifier.weight.detach().clone()
    Epoch(model, prepared, with_test=False)()
    torch.testing.assert_close(model.classifier.weight, before * (1 - 0.003 * 100), atol=1e-6, rtol=0)


def test_columns_of_mostly_zeros_can_keep_them():
    values = np.array([[1, 0, 0, np.nan], [2, 0, 0, 0], [3, 0, 0, 0], [4, 0, 0, 0], [5, 1, 0, 8]], np.float32)
    features = Features.measured("abcd", values)
    scaled = Scaling.fit(features, np.arange(5), keep_zeros=True).apply(features).values
    np.testing.assert_allclose(scaled[:, 1:], [[0, 0, 0]] * 4 + [[1, 0, 1]], atol=1e-6)
    np.testing.assert_allclose(scaled[:, 0], (values[:, 0] - 3) / 2**0.5, atol=1e-6)


def test_a_recipe_yields_to_what_the_user_asks_for():
    data = from_arrays(EDGES, bipartite=True)
    assert settings_for(data, {}).linear_skip and settings_for(data, {}).degree_power == 0.5
    assert not settings_for(data, {"ffn_ratio": 4}).linear_skip
    assert settings_for(data, {}, "EGT-softmax").degree_power == settings_for(data, {}, "GCN").degree_power == 0
    assert settings_for(from_arrays(EDGES, FEATURES, RARE), {"metric": "balanced accuracy"}).class_weights
