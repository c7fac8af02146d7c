"""The report claims no more than its test set shows, and its intervals hold as often as they say."""

import numpy as np
import pytest
import torch

from benchmarks.in_use.scenarios import shop
from egt_dgl import train
from egt_dgl.automl.conformal import fit_margins
from egt_dgl.automl.held_out import Answers, HeldOut
from egt_dgl.automl.link_ensemble import HeldOutLinks
from egt_dgl.automl.metadata import Diagnostics
from egt_dgl.automl.recipes import settings_for
from egt_dgl.automl.report import claims, intervals, summary
from egt_dgl.automl.report.page import page
from egt_dgl.datasets import from_arrays, read_dataset
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.splits import with_scaffolds
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.settings import Settings
from egt_dgl.tasks.scalings import Scalings
from egt_dgl.training.preparation import prepare


def nodes(rng, count, labels_of, names, labelled, objective=None):
    """Nodes with three features and random edges. Returns the data, and the labels of all nodes."""
    x = rng.normal(size=(count, 3)).astype(np.float32)
    truth, edges = labels_of(x), rng.integers(count, size=(2, 2 * count))
    labels = np.where((np.arange(count) < np.c_[labelled]).T.reshape(truth.shape), truth, np.nan if objective else -1)
    data = Dataset.unlabelled("nodes", np.hstack([edges, edges[::-1]]), Features.stored(x))
    return data.with_labels(labels, names, objective), truth


@pytest.mark.parametrize("count", [1, 2, 5, 8, 9, 30])
def test_a_margin_holds_nine_in_ten_from_any_number_of_errors(count):
    errors = np.random.default_rng(0).normal(size=(count + 1, 2000))
    held = np.abs(errors[0]) <= fit_margins(errors[1:], np.zeros_like(errors[1:]))
    assert 0.875 < held.mean() < 0.94


@pytest.mark.parametrize("model", [None, "EGT"])
def test_intervals_from_few_labels_hold_for_each_target(model):
    held = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        data, truth = nodes(rng, 400, lambda x, r=rng: x[:, :2] + r.normal(size=(400, 2)), "ab", [30, 40], "regression")
        found = train(data, model, seed=seed, epochs=5, width=8)
        table = found.predict(data)[40:]
        held += [[table[f"low_{x}"].le(y).mul(table[f"high_{x}"].ge(y)).mean() for x, y in zip("ab", truth[40:].T)]]  # noqa: B905
        assert all(row["coverage"] is not None for row in found.metadata.by_class)
    assert (np.mean(held, 0) > 0.86).all() and np.min(held) > 0.75 and np.mean(held) < 0.995, held


@pytest.mark.parametrize("metric", ["rocauc", "ap", "macro-f1", "balanced-accuracy"])
def test_two_positives_prove_little(metric):
    labels = (np.arange(200) < 2).astype(np.int64)
    low, high = intervals.interval(metric, Answers(np.eye(2, dtype=np.float32)[labels], labels))
    assert low < 70 and high == 100


@pytest.mark.parametrize(
    ("metric", "truth", "draw"),
    [
        ("rmse", 1, lambda rng: (rng.normal(size=(6, 1)), np.zeros((6, 1)))),
        ("rocauc", 92.135, lambda rng: (rng.normal(size=(60, 1)) + 2 * (y := np.c_[np.arange(60) < 3] * 1.0), y)),
        ("recall@20", 10, lambda rng: (np.where(rng.random(12) < 0.1, 1.0, 99.0), np.arange(12))),
    ],
)
def test_a_score_on_few_items_lies_in_its_interval(metric, truth, draw):
    rng = np.random.default_rng(0)
    ends = np.array([intervals.interval(metric, Answers(*draw(rng))) for _ in range(100)])
    assert np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) >= 0.9


def test_a_lead_on_two_positives_is_no_lead():
    labels = np.c_[np.arange(100) < 2] * 1.0
    low, high = intervals.lead_interval("rocauc", Answers(labels, labels), Answers(0 * labels, labels))
    assert low < 0 < 50 < high


@pytest.fixture
def few():
    names = [f"a rather long name of class {x}" for x in range(2)]
    data, _ = nodes(np.random.default_rng(0), 60, lambda x: np.arange(60) % 2, names, 12)
    return train(data, epochs=2, width=8).metadata


def test_few_labels_support_no_claim(few):
    first, *lines = summary.verdict(few)
    assert first.startswith(
        "This model predicts a label for each node: one of 2 classes ('a rather"
    ) and f"<h1>{first[:30]}" in page(few)
    text = "\n".join(lines)
    assert "too few test labels" in text and "not clearly better" in text and "The graph helped" not in text


@pytest.mark.parametrize(("ends", "helped"), [((30, 45), False), ((45, 70), False), ((55, 70), True)])
def test_the_graph_helped_only_a_model_that_beats_a_constant(few, ends, helped):
    update = {"lead_of_graph": (5, 20), "intervals": {"test": ends}, "scores": few.scores | {"trivial": 50}}
    assert (claims.of_the_graph(few.model_copy(update=update)) == "The graph helped") == helped


@pytest.mark.parametrize(
    ("count", "error", "expected"),
    [(1000, 0.02, "are calibrated:"), (1000, 0.07, "are not calibrated"), (100, 0.06, "chance can explain")],
)
def test_calibration_is_claimed_where_it_was_seen(few, count, error, expected):
    found = Diagnostics(calibration_error=error, reliability=[(count, 0.7, 0.7 - error)])
    metadata = few.model_copy(update={"diagnostics": found, "by_class": [{"items": count // 2}] * 2})
    assert expected in claims.of_probabilities(metadata)[0]
    assert "calibrated" not in claims.of_probabilities(metadata.model_copy(update={"task": "link"}))[0]


@pytest.mark.parametrize("shared", ["copies", "times", "scaffolds"])
def test_items_that_share_their_luck_count_as_fewer(shared):
    rng, group = np.random.default_rng(0), np.arange(400) // 20
    if shared == "scaffolds":
        data = with_scaffolds(from_arrays([], None, group % 2, sizes=[1] * 400), group.astype(str))
    else:
        features = rng.normal(size=(400, 4))[group if shared == "copies" else slice(None)]
        data = from_arrays(np.arange(400).reshape(2, -1), features, group % 2)
        data = data.with_targets(times=group * 1.0 if shared == "times" else None)
    clusterings, held = HeldOut(data, np.arange(400), Scalings(), Settings()).clusterings("accuracy"), []
    for _ in range(100):  # Each group is right or wrong as a whole, and 70% are right.
        answers = Answers(np.where((rng.random(20) < 0.7)[group], data.labels, 1 - data.labels), data.labels)
        held.append(
            [low <= 70 <= high for low, high in (intervals.interval("accuracy", answers, x) for x in (clusterings, []))]
        )
    assert np.mean(held, 0)[0] >= 0.88 and np.mean(held, 0)[1] < 0.6


@pytest.mark.parametrize("is_dated", [True, False])
def test_later_links_to_one_target_share_their_luck(is_dated):
    rows = shop(rng := np.random.default_rng(0), 200).iloc[:, : 3 if is_dated else 2]
    data = read_dataset(edges=rows, task="link")
    part = HeldOutLinks.of(prepare(data, MODELS["EGT"], settings_for(data, {}), 0, 0, torch.device("cpu")), "test")
    sources, targets = part.ranking.wanted.nonzero()
    assert not part.clusterings("rocauc") and len(part.clusterings("hits@10")) == is_dated
    held = []
    for _ in range(40):  # Half of the targets are in fashion, and all links to those are found.
        answers = Answers(np.where(rng.random(targets.max() + 1) < 0.5, 1, 99)[targets], sources)
        low, high = intervals.interval("hits@10", answers, part.clusterings("hits@10"))
        held.append(low <= 50 <= high)
    assert np.mean(held) >= 0.85 if is_dated else np.mean(held) < 0.75


def test_the_report_on_copies_is_as_unsure_as_on_the_originals():
    rng, original = np.random.default_rng(0), np.arange(1000) % 100
    data = from_arrays(
        np.arange(1000).reshape(2, -1), rng.normal(size=(100, 4))[original], rng.integers(2, size=100)[original]
    )
    found = train(data, epochs=1, width=8).metadata
    assert np.ptp(found.intervals["test"]) > 35 and "too few test labels" in claims.of_probabilities(found)[0]


def test_an_error_keeps_its_digits_in_any_unit():
    assert [summary.text(x, "rmse") for x in (3.141e-9, 0.0314, 3.1416, 3.141e11)] == [
        "3.14e-09",
        "0.0314",
        "3.142",
        "3.14e+11",
    ]
