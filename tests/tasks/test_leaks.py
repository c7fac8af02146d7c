"""Repeated nodes stay in one set, a column that copies the label is named, and every target gets its share."""

import numpy as np
import pytest

from egt_dgl.datasets import from_arrays, load_dataset
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.splits import with_scaffolds
from egt_dgl.datasets.targets import Split
from egt_dgl.settings import Settings
from egt_dgl.tasks import find_task, summarise_split

pytestmark = pytest.mark.filterwarnings("ignore:.*have no edge")
NODES = 300


def random_edges(seed=0):
    return np.random.default_rng(seed).integers(NODES, size=(2, 4 * NODES))


def default_split(data, fold=0, **changes):
    task = find_task(data.task)
    return task.split(data, Settings(**task.split_defaults(data, changes)), 0, fold).split


@pytest.mark.parametrize(("has_features", "same_edges"), [(True, True), (True, False), (False, True)])
def test_repeated_nodes_stay_together(has_features, same_edges):
    rng = np.random.default_rng(1)
    edges = np.hstack([random_edges(0 if same_edges else copy) + copy * NODES for copy in range(3)])
    features = np.tile(rng.normal(size=(NODES, 4)), (3, 1)) if has_features else None
    data = from_arrays(edges, features, np.tile(rng.integers(2, size=NODES), 3))
    train, _, test = default_split(data)
    assert len(test) == 180 and np.isin(test % NODES, train % NODES).mean() < 0.03
    assert "nodes are copies of others" in summarise_split(data, {}).notes[0]
    given = data.with_splits([Split(*np.arange(3 * NODES).reshape(3, -1))])
    assert "test nodes" in summarise_split(given, {}).leaks[0]


def test_nodes_that_merely_look_alike_are_no_repeats():
    kind = np.random.default_rng(0).integers(100, size=NODES)
    assert from_arrays(random_edges(), np.eye(100)[kind], kind % 2).copies is None
    assert from_arrays(random_edges(), None, kind % 2).copies is None
    assert summarise_split(load_dataset("Cora"), {}).notes == []


@pytest.mark.parametrize("kind", ["classes", "recoded", "one-hot", "numbers", "binary", "graphs"])
def test_a_column_that_copies_the_label_is_named(kind):
    rng = np.random.default_rng(0)
    classes, number = rng.integers(4, size=NODES), rng.normal(size=NODES)
    labels, copy = {
        "recoded": (classes, np.array([7, -1, 30, 2])[classes] + rng.normal(0, 0.01, NODES)),
        "numbers": (number, np.exp(number)),
        "binary": (np.column_stack([number > 0, classes > 0]).astype(int), classes > 0),
    }.get(kind, (classes, classes))
    data = from_arrays(*([[], None, labels] if kind == "graphs" else [random_edges(), None, labels]),
                       sizes=[1] * NODES if kind == "graphs" else None)  # fmt: skip
    honest = Features.measured(["a", "b"], np.column_stack([classes, number]) + rng.normal(0, 0.4, (NODES, 2)))
    leaky = Features.one_hot("copy", copy) if kind == "one-hot" else Features.measured(["copy"], copy[:, None])
    assert summarise_split(data.with_features(honest), {}).leaks == []
    (leak,) = summarise_split(data.with_features(Features.join([honest, leaky])), {}).leaks
    assert leak.startswith(
        "leak: the column 'copy' (for 'target1') alone" if kind == "binary" else "leak: the column 'copy' alone"
    )


@pytest.mark.parametrize("end", [0, 1])
def test_a_column_of_the_edges_that_copies_an_end_s_label_is_named(end):
    edges, classes = random_edges(), np.random.default_rng(1).integers(3, size=NODES)
    edges = np.unique(np.hstack([edges, [np.arange(NODES), np.roll(np.arange(NODES), 1)]]), axis=1)
    data = from_arrays(edges, None, classes, directed=True)
    column = Features.measured(["kind"], classes[data.edges[end]][:, None])
    assert "the column 'kind' alone" in summarise_split(data.with_edges(data.edges, column), {}).leaks[0]


def test_a_column_that_gives_one_class_away_is_named():
    classes = np.random.default_rng(1).integers(4, size=NODES)
    data = from_arrays(random_edges(), None, classes).with_features(Features.measured(["left"], classes[:, None] == 2))
    assert "the column 'left' (for '2') alone" in summarise_split(data, {}).leaks[0]


@pytest.mark.parametrize("changes", [{}, {"folds": 5}, "scaffolds"])
def test_each_target_has_its_share_of_every_set(changes):
    rng = np.random.default_rng(0)
    labels = np.column_stack([rng.normal(size=(1000, 2)), np.arange(1000) % 50 == 0])
    labels[:, 1][np.arange(1000) < 950] = np.nan  # as in a file to which a small assay was appended
    data = from_arrays([], rng.normal(size=(1000, 2)), labels, sizes=[1] * 1000)
    assert (data.objective, data.targets.is_binary) == ("mixed", (False, False, True))
    if changes == "scaffolds":
        data, changes = with_scaffolds(data, [str(x) for x in np.arange(1000) // 2]), {}
    split = default_split(data, **changes)
    assert sorted(np.concatenate(split)) == list(range(1000))
    for items in split:
        share = len(items) / 1000
        assert abs((~np.isnan(labels[items, 1])).sum() - 50 * share) <= 2
        assert abs(labels[items, 2].sum() - 20 * share) <= 1
    if data.scaffolds is not None:
        assert sum(len(set(data.scaffolds[items])) for items in split) == 500


def test_labels_that_follow_a_seeded_shuffle_are_no_leak():
    labels = np.isin(np.arange(NODES), np.random.default_rng(0).permutation(NODES)[:100])
    assert summarise_split(from_arrays(random_edges(), np.ones((NODES, 1)), labels), {}).leaks == []
