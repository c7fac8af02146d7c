"""Splits, noise and scaling."""

import numpy as np
import pytest
from scipy import sparse
from support import dense

from egt_dgl.datasets import load_dataset, read_dataset
from egt_dgl.datasets.edges import add_noise
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.pairs import PairSpace
from egt_dgl.datasets.splits import split_items
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings
from egt_dgl.tasks.link_splits import split_links
from egt_dgl.tasks.scaling import Scaling


@pytest.fixture(scope="module")
def cora():
    return load_dataset("Cora")


def pairs(edges):
    return set(map(tuple, edges.T.tolist()))


def test_folds_are_stratified_and_disjoint():
    data, settings = load_dataset("MUTAG"), Settings(folds=5, stratified=True, validation=0.1)
    splits = [split_items(data, settings, 0, fold) for fold in range(5)]
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(188))
    for split in splits:
        assert sorted(np.concatenate(split)) == list(range(188)) and len(split.validation) == 15
        assert abs(data.labels[split.test].mean() - data.labels.mean()) < 0.02


def test_node_splits(cora):
    first, second = (split_items(cora, Settings(), seed) for seed in (0, 1))
    assert list(map(len, first)) == [1624, 542, 542] and len(set(np.concatenate(first))) == 2708
    assert not np.array_equal(first.test, second.test)
    assert np.array_equal(first.test, split_items(cora, Settings(split_seed=0), 1).test)


def test_held_out_links_leave_the_graph_in_both_directions(cora):
    data, split, candidates, _ = split_links(read_dataset("Cora", task="link"), Settings(), 0)
    training = pairs(candidates[:, split.train])
    assert pairs(data.edges) == training | {(v, u) for u, v in training}
    for part in (split.validation, split.test):
        linked = data.labels[part, 0] == 1
        assert linked.mean() == 0.5 and not pairs(candidates[:, part]) & pairs(data.edges)
        assert pairs(candidates[:, part]) & pairs(cora.edges) == pairs(candidates[:, part[linked]])


def test_noise(cora):
    noisy = add_noise(cora, 0.3, np.random.default_rng(0)).edges
    added = pairs(noisy) - pairs(cora.edges)
    assert len(added) == noisy.shape[1] - 10556 == 2 * round(0.15 * 10556)
    assert all(u != v and (v, u) in added for u, v in added)


def test_absent_pairs_in_a_nearly_complete_graph():
    assert pairs(PairSpace(3).absent(np.array([1, 2]), 1, np.random.default_rng(0), "noise")) == {(1, 2)}
    with pytest.raises(InputError, match="noise needs 2 unlinked pairs, but the graph has 1"):
        PairSpace(3).absent(np.array([1, 2]), 2, np.random.default_rng(0), "noise")


def test_scaling_sees_the_training_rows_alone():
    features = Features.join(
        [Features.one_hot("c", list("aabb")), Features.measured(["x"], np.array([[1], [3], [np.nan], [100]]))]
    )
    scaled = Scaling.fit(features, np.array([0, 1])).apply(features)
    assert dense(scaled).tolist() == [[-1, 1, 0], [1, 1, 0], [0, 0, 1], [98, 0, 1]]


def test_sparse_columns_are_standardised_as_dense_ones_are():
    rng, rows = np.random.default_rng(0), np.arange(60)
    values = (rng.random((100, 12)) < 0.1).astype(np.float32)
    values[:, 5] = 1e6 + rng.integers(3, size=100)
    values[[3, 70], 2] = values[:60, 7] = np.nan
    names = list("abcdefghijkl")
    stored = Features(sparse.csr_matrix(values), names, numeric=11)
    found = Scaling.fit(stored, rows).apply(stored, offset=True)
    full = Features(values, names, numeric=11)
    assert sparse.issparse(found.values) and found.values.nnz <= stored.values.nnz
    np.testing.assert_allclose(found.without_offset().values, dense(Scaling.fit(full, rows).apply(full)), atol=1e-5)
