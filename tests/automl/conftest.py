import pytest

from egt_dgl.automl.candidates import CANDIDATES


@pytest.fixture(autouse=True)
def quickly(few_trees_and_resamples):
    """All of these tests train."""


@pytest.fixture
def one_baseline(monkeypatch):
    """Leaves each task its first quick candidate, for tests that are not about those."""
    for unit, candidates in CANDIDATES.items():
        monkeypatch.setitem(CANDIDATES, unit, candidates[:1])
