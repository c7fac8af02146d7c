import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, balanced_accuracy_score, f1_score, ndcg_score, roc_auc_score

from egt_dgl.metrics import METRICS, metric_name

RANKINGS = [("rocauc", roc_auc_score), ("ap", average_precision_score)]


def score(name, outputs, labels):
    return METRICS[name].function(torch.as_tensor(outputs), torch.as_tensor(labels)).item()


@pytest.mark.parametrize(("name", "reference"), RANKINGS)
@pytest.mark.parametrize("seed", range(5))
def test_rankings_with_ties_gaps_and_targets_of_one_class(name, reference, seed):
    rng = np.random.default_rng(seed)
    labels = (rng.random((80, 5)) < 0.3).astype(np.float32)
    outputs = (labels + rng.standard_normal((80, 5))).round(seed % 2).astype(np.float32)
    labels[:, 3], labels[:, 4] = 0, 1
    labels[rng.random((80, 5)) < 0.2] = np.nan
    known = ~np.isnan(labels)
    expected = np.mean([reference(labels[known[:, i], i], outputs[known[:, i], i]) for i in range(3)])
    assert score(name, outputs, labels) == pytest.approx(100 * expected)
    assert math.isnan(score(name, outputs[:, 3:], labels[:, 3:]))


@pytest.mark.parametrize(("name", "reference"), RANKINGS)
@pytest.mark.parametrize("classes", [2, 4])
def test_rankings_of_classes(name, reference, classes):
    outputs, labels = torch.randn(60, classes), torch.randint(classes, (60,))
    scored = [1] if classes == 2 else range(classes)
    expected = np.mean([reference(labels == i, outputs.softmax(1)[:, i]) for i in scored])
    assert score(name, outputs, labels) == pytest.approx(100 * expected)


def test_accuracy_and_rmse():
    assert score("accuracy", [[0.0, 1.0], [2.0, 1.0], [0.0, 3.0], [1.0, 0.0]], [1, 0, 0, 0]) == 75
    labels = [[3.0, math.nan, math.nan], [-3.0, 5.0, math.nan]]
    assert score("rmse", torch.zeros(2, 3), labels) == 4
    assert (METRICS["rmse"].direction, METRICS["rmse"].text(4)) == (-1, "4.000")


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(3))
def test_metrics_of_classes_some_of_which_are_absent(seed):
    rng = np.random.default_rng(seed)
    outputs, labels = rng.standard_normal((50, 5)) - [0, 0, 0, 0, 99], rng.integers(3, size=50)
    answers = outputs.argmax(1)
    assert score("balanced-accuracy", outputs, labels) == pytest.approx(100 * balanced_accuracy_score(labels, answers))
    assert score("macro-f1", outputs, labels) == pytest.approx(100 * f1_score(labels, answers, average="macro"))


def test_metrics_of_yes_or_no_targets_with_gaps():
    rng = np.random.default_rng(0)
    outputs, labels = rng.standard_normal((60, 3)), rng.choice([0, 0, 1, np.nan], (60, 3))
    known = ~np.isnan(labels)
    for name, reference in (("balanced-accuracy", balanced_accuracy_score), ("macro-f1", f1_score)):
        expected = np.mean([reference(labels[known[:, i], i], outputs[known[:, i], i] > 0) for i in range(3)])
        assert score(name, outputs, labels) == pytest.approx(100 * expected)
    assert score("accuracy", outputs, labels) == pytest.approx(100 * ((outputs > 0) == labels)[known].mean())
    assert score("mae", torch.zeros(2, 2), [[3.0, math.nan], [-1.0, 6.0]]) == 4


def test_ranking_metrics():
    ranks, sources = [2, 5, 1, 30, 3, 40], [0, 0, 1, 2, 2, 2]
    assert score("mrr", ranks, sources) == pytest.approx(100 * np.mean([1 / 2, 1, 1 / 3]))
    assert score("hits@4", ranks, sources) == pytest.approx(50)
    assert score("recall@4", ranks, sources) == pytest.approx(100 * np.mean([1 / 2, 1, 1 / 3]))
    relevant = np.zeros((3, 40))
    relevant[sources, np.array(ranks) - 1] = 1
    for k in (2, 20):
        expected = ndcg_score(relevant, np.tile(-np.arange(40), (3, 1)), k=k)
        assert score(f"ndcg@{k}", ranks, sources) == pytest.approx(100 * expected)


def test_names_as_people_write_them():
    given = ["ROC-AUC", "balanced_accuracy", "Macro F1", "average precision", "Hits@20"]
    assert list(map(metric_name, given)) == ["rocauc", "balanced-accuracy", "macro-f1", "ap", "hits@20"]
    with pytest.raises(ValueError, match="choose from: accuracy"):
        metric_name("hits@0")


def test_reading_the_metrics_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import sys, egt_dgl.metrics; sys.exit('torch' in sys.modules)"], check=True)
