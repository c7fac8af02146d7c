"""What `train` reports is what its user then gets: the quick form of `python -m benchmarks.in_use`."""

import numpy as np
import pytest

from benchmarks.in_use.harness import measure


@pytest.mark.parametrize(
    ("name", "size"),
    [("many-features", 600), ("numbers", 500), ("later", 600), ("graphs", 450), ("molecules", 300), ("links", 500)],
)
def test_the_reported_score_holds_on_data_that_the_training_never_saw(name, size):
    if name == "molecules":
        pytest.importorskip("rdkit")
    found = measure(name, seed=0, size=size, epochs=4, width=8, refit=False).set_index("use")
    assert len(found) and found[["reported", "found"]].notna().all(axis=None)
    # The found score has an error of its own, and so many comparisons need more than 95% intervals.
    slack = (found["high"] - found["low"]) / 2
    assert found["found"].between(found["low"] - slack, found["high"] + slack).all(), found.to_string()
    if "held" in found:
        np.testing.assert_allclose(found["held"], found["promised"], atol=0.13)
    if name == "many-features":
        assert found["found"]["a new component, labelled later"] > found["found"]["another graph"] + 15
        same = found["found"][["a new component beside it", "another graph", "another graph, same ids"]]
        assert same.nunique() == 1
    if name == "molecules":
        assert found["found"].iloc[0] == pytest.approx(found["found"].iloc[1], rel=1e-5)
