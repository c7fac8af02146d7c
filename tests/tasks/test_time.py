"""Labels with a time are split in its order, and later inputs are clipped to the training range and reported."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

from egt_dgl import load_model, train
from egt_dgl.datasets import from_arrays
from egt_dgl.datasets.features import Features, dense
from egt_dgl.errors import DataWarning, InputError
from egt_dgl.settings import Settings
from egt_dgl.tasks import find_task, summarise_split
from egt_dgl.tasks.drift import Distribution


def ring(times, columns=None, labels=None, **options):
    nodes = np.arange(len(times))
    edges = np.zeros((2, 0), int) if options else np.stack([nodes, np.roll(nodes, 1)])
    columns = np.random.default_rng(0).normal(size=(len(nodes), 2)) if columns is None else columns
    return from_arrays(edges, columns, nodes % 2 if labels is None else labels, time=times, **options)


def split_of(data, seed=0, fold=0, **settings):
    return find_task(data.task).split(data, Settings(**settings), seed, fold).split


@pytest.mark.filterwarnings("ignore:.*have no edge")
@pytest.mark.parametrize("options", [{}, {"sizes": [1] * 100}])
def test_the_latest_labels_are_held_out(options):
    times = np.random.default_rng(1).permutation(100)
    data = ring(times, **options)
    for seed in (0, 1):
        found = [sorted(times[items]) for items in split_of(data, seed)]
        assert found == [list(range(60)), list(range(60, 80)), list(range(80, 100))]
    assert summarise_split(data, {}).kind == "a split by time"
    assert data.fingerprint != data.with_targets(times=None).fingerprint


def test_items_of_one_time_stay_together_and_those_without_one_are_trained_on():
    times = np.repeat([np.nan, 1, 2, 3], [5, 5, 85, 5])
    assert [len(items) for items in split_of(ring(times))] == [10, 85, 5]
    assert "5 labelled rows have no time, and are trained on" in summarise_split(ring(times), {}).notes
    with pytest.raises(InputError, match=r"too few different times .* --split random"):
        split_of(ring([1] * 50 + [2] * 50))


def test_times_are_numbers_or_dates():
    days = pd.Series(pd.to_datetime(["1970-01-02", None, "1970-01-01"]))
    for given in (days, days.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), days.to_numpy(), [86400, np.nan, 0]):
        np.testing.assert_array_equal(ring(given).targets.times, [86400, np.nan, 0])
    with pytest.raises(InputError, match="not text"):
        ring(["1/2/2020"] * 3)


def test_no_fold_trains_on_the_future():
    splits = [split_of(ring(range(100)), fold=fold, folds=3) for fold in range(3)]
    assert [(x.test.min(), x.test.max()) for x in splits] == [(75, 99), (50, 74), (25, 49)]
    assert all(np.array_equal(np.concatenate(x), np.arange(x.test.max() + 1)) for x in splits)


@pytest.mark.parametrize("store", [np.array, sparse.csr_matrix])
def test_inputs_are_clipped_to_the_widened_training_range(store):
    def features(*rows):
        return Features(store(np.array(rows, np.float32)), ["a", "b", "c=x"], numeric=2)

    trained = Distribution.fit(features([10, 0, 0], [14, -2, 0], [np.nan, 0, 0]).values)
    assert (trained.low, trained.high, trained.mean[0], trained.deviation[0]) == ([10, -2, 0], [14, 0, 0], 12, 2)
    clipped = trained.clip(features([0, 1e9, 1], [15, -1e9, 0], [np.nan, -1, 0])).values
    np.testing.assert_array_equal(dense(clipped), [[8, 1, 1], [15, -3, 0], [np.nan, -1, 0]])


@pytest.mark.parametrize("rows", [1, 40, 3000])
def test_drift_is_not_reported_by_chance(rows):
    def sample(count, rng=np.random.default_rng(0)):  # noqa: B008
        columns = [rng.normal(size=(count, 50)), rng.lognormal(0, 2, (count, 50)), rng.random((count, 200)) < 0.01]
        return Features(np.hstack(columns, dtype=np.float32), list(map(str, range(300))))

    assert Distribution.fit(sample(300).values).drift(sample(rows)) == []


def test_drift_names_the_column_and_the_change():
    rng = np.random.default_rng(0)
    before, after = (Features.measured(list("abcd"), rng.normal(size=(1000, 4))) for _ in range(2))
    after.values[:, 1] += 1
    after.values[:, 2] *= 100
    after.values[::2, 3] = np.nan
    outside, missing, shifted = Distribution.fit(before.values).drift(after)
    assert outside.startswith("'c' lies outside its range in 9") and shifted.startswith("'b' has a mean of")
    assert missing == "'d' is missing in 50% of the rows, against 0%"
    (far,) = Distribution.fit(before.values).drift(Features.measured(list("abcd"), np.array([[1e9, 0, 0, 0]])))
    assert far == "'a' lies outside its range in 100% of the rows"


@pytest.mark.filterwarnings("ignore:.*leak")
def test_a_saved_model_holds_on_dates_far_beyond_its_training(tmp_path, few_trees_and_resamples):
    signal, day = np.random.default_rng(0).normal(size=300), np.arange(300) / 300
    data, later = (ring(day, np.column_stack([signal, day + years]), signal > 0) for years in (0, 1000))
    train(data, model="EGT", epochs=30, width=16).save(tmp_path)
    model = load_model(tmp_path)
    with pytest.warns(DataWarning, match="its nodes have drifted.* '1' lies outside its range in 100% of the rows"):
        assert (model.predict(later.with_labels(np.full(300, -1))).prediction == (signal > 0)).mean() > 0.8


@pytest.mark.filterwarnings("ignore:.*drifted")
def test_the_reported_score_holds_for_newcomers_where_labels_come_in_waves(few_trees_and_resamples):
    rng, day = np.random.default_rng(0), np.arange(1500)
    signal, waves = rng.normal(size=1500), rng.normal(size=50)[day // 30]
    labels, sources = 3 * waves + signal + rng.normal(size=1500) > 0, day[1:].repeat(2)
    edges = np.stack([sources, (sources - 1 - rng.integers(10, size=len(sources))).clip(min=0)])
    columns, gaps = np.column_stack([signal, day / 1000]), []
    for time in (None, day[:1000]):
        data = from_arrays(edges[:, sources < 1000], columns[:1000], labels[:1000], time=time)
        model = train(data, metric="rocauc", epochs=10, width=8)
        found = model.predict(from_arrays(edges, columns)).probability_True[1000:]
        gaps.append(model.scores["test"] - 100 * roc_auc_score(labels[1000:], found))
    assert gaps[0] > 15 and abs(gaps[1]) < 8  # a random split tests on waves that it has trained on


def test_the_nodes_of_a_few_graphs_show_no_drift():
    rng = np.random.default_rng(0)
    trained = Distribution.fit(rng.normal(size=(200, 1)).repeat(50, 0))
    later = Features.measured(["x"], np.full((150, 1), 1.5))
    assert trained.drift(later) and trained.drift(later, graphs=150) and not trained.drift(later, graphs=3)
