import pytest


@pytest.fixture(autouse=True)
def quickly(few_trees_and_resamples):
    """All of these tests train."""
