"""A fingerprint follows a data set's values."""

import numpy as np
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.splits import split_items
from egt_dgl.datasets.targets import Split
from egt_dgl.settings import Settings

VALUES = np.array([[0, 2, 0], [np.nan, 0, 1], [0, -0.0, 0]], np.float32)


def with_values(values):
    return Dataset.unlabelled("x", np.array([[0], [1]]), Features(values, list("abc"))).with_labels(
        np.arange(3), list("xyz")
    )


def test_storage_changes_nothing(monkeypatch):
    unsorted_with_a_zero = sparse.csr_matrix(([0, 2, 1, np.nan], [2, 1, 2, 0], [0, 2, 4, 4]), (3, 3), np.float32)
    expected = with_values(VALUES).fingerprint
    monkeypatch.setattr("egt_dgl.datasets.fingerprints._CELLS_AT_ONCE", 3)
    for values in (VALUES, np.asfortranarray(VALUES), sparse.csr_matrix(VALUES), unsorted_with_a_zero):
        assert with_values(values).fingerprint == expected


def test_values_and_splits_change_it():
    data, first, second = with_values(VALUES), Split(*np.arange(3)[:, None]), Split(*np.arange(3)[::-1, None])
    both = data.with_splits([first, second])
    others = [with_values(VALUES.T), with_values(VALUES * 2), data.with_splits([first]), both]
    assert len({x.fingerprint for x in (data, *others)}) == 5
    assert split_items(both, Settings(), 0, fold=1) is second and both.with_splits([]).splits == ()
