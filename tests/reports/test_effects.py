"""The intervals, against worked figures and by simulation, and the verdicts that follow from them."""

import numpy as np
import pandas as pd
import pytest

from egt_dgl.reports.effects import Claim, Comparison, Sample, estimate
from egt_dgl.reports.theorems import linear_growth


def sample(values, ratio=1 / 3):
    return Sample({(seed, 0): x for seed, x in enumerate(values)}, ratio, 3)


def test_one_set():
    # Mean 2, deviation 1, t(0.975, 2) = 4.303, and a variance factor of 1/3 + 1/3.
    np.testing.assert_allclose(estimate([sample([1, 2, 3])]).interval(), [2 - 3.513, 2 + 3.513], atol=1e-3)


def test_pooled_sets():
    # Variances 2/3 and 8/3, each weighted by a quarter; Welch's freedom is (1/6 + 4/6)² / ((1/36 + 16/36) / 2).
    sets = {"a": sample([1, 2, 3]), "b": sample([4, 6, 8])}
    pooled = Comparison("", sets, 1).pooled
    np.testing.assert_allclose([pooled.mean, pooled.error**2, pooled.degrees_of_freedom], [4, 5 / 6, 50 / 17])
    assert Comparison("", sets, 1, subtracted={"c": sample([1, 1, 1])}).pooled.mean == 3


def test_only_shared_runs_are_paired():
    first, second = Sample({(0, 0): 5, (1, 0): 7, (2, 0): 9}, 0, 3), Sample({(2, 0): 1, (1, 0): 4}, 0, 3)
    assert (first - second).values == {(1, 0): 3, (2, 0): 8}


NODES = {"Pubmed": 19717, "Cora": 2708, "CS": 18333, "Physics": 34493, "Computer": 13752, "Photo": 7650}
GRAPHS = {"MUTAG": 188, "PTC": 344, "PROTEINS": 1113, "NCI1": 4110}


def simulated(rng, effect, on_graphs, ratio):
    """Each set is drawn once, from a population in which the first model is ahead by about `effect` points.

    On some items only one of the two models is right. Every run tests on a fifth of these same items, so the runs
    overlap as real ones do, and adds a noise of its own. The sets' true effects differ, and average to `effect`.
    """
    sizes, disagreement, noise = (GRAPHS, 0.15, 1.0) if on_graphs else (NODES, 0.05, 0.25)
    sets = {}
    for (name, size), shift in zip(sizes.items(), np.linspace(-1, 1, len(sizes)), strict=True):
        lead = (effect + shift) / 100
        items = rng.multinomial(size, [(disagreement + lead) / 2, (disagreement - lead) / 2, 1 - disagreement])
        if on_graphs:
            shuffled = (rng.permutation(np.repeat([1, -1, 0], items)) for _ in range(3))
            leads = [fold.mean() for order in shuffled for fold in np.array_split(order, 5)]
        else:
            leads = rng.multivariate_hypergeometric(items, size // 5, 10) @ [1, -1, 0] / (size // 5)
        sets[name] = sample(100 * np.array(leads) + rng.normal(0, noise, len(leads)), ratio)
    return Comparison("", sets, 1 if on_graphs else 0.5)


@pytest.mark.parametrize(("on_graphs", "ratio"), [(False, 20 / 60), (True, 20 / 72)])
def test_the_intervals_cover_and_plain_ones_do_not(on_graphs, ratio):
    def coverage(ratio):
        rng = np.random.default_rng(0)
        intervals = [simulated(rng, 1, on_graphs, ratio).pooled.interval() for _ in range(400)]
        return np.mean([low < 1 < high for low, high in intervals])

    assert coverage(ratio) >= 0.94
    assert coverage(0) < 0.85


@pytest.mark.parametrize(
    ("effect", "verdict", "least", "most"),
    [
        (1, "supported", 0.95, 1),
        (-1, "contradicted", 0.95, 1),
        (0, "supported", 0, 0.025),
        (0, "no practical difference", 0.6, 1),
        (0.5, "no practical difference", 0, 0.025),
    ],
)
def test_how_often_ten_seeds_on_nodes_give_a_verdict(effect, verdict, least, most):
    rng = np.random.default_rng(0)
    assert least <= np.mean([simulated(rng, effect, False, 1 / 3).verdict() == verdict for _ in range(400)]) <= most


UP, DOWN, NOISY, TINY, ABSENT = [5, 5.1, 5.2], [-5, -5.1, -5.2], [-1, 5, 3], [0.1, 0.11, 0.12], []
BARELY_DOWN = [-3, -4, -5]  # its interval ends at −0.49, or widened for two comparisons at +1.07


@pytest.mark.parametrize(
    ("differences", "bound", "verdict"),
    [
        ([UP, UP], 0, "supported"),
        ([UP, NOISY], 0, "undecided"),
        ([UP, ABSENT], 0, "undecided"),
        ([UP, [5]], 0, "undecided"),
        ([UP, DOWN, ABSENT], 0, "contradicted"),
        ([UP, TINY], 0, "no practical difference"),
        ([[0, 0, 0]], 0, "no practical difference"),
        ([NOISY, TINY], 0, "undecided"),
        ([BARELY_DOWN], 0, "contradicted"),
        ([BARELY_DOWN, UP], 0, "undecided"),
        ([DOWN], -7, "supported"),
        ([TINY], -2, "supported"),
        ([TINY], 2, "contradicted"),
    ],
)
def test_verdicts(differences, bound, verdict):
    assert Claim("", "", "", [Comparison("", {"set": sample(x)}, 0.5, bound) for x in differences]).verdict == verdict


@pytest.mark.parametrize(
    ("sizes", "time", "memory", "verdict"),
    [(6, 1.1, 1, "supported"), (6, 1.5, 1, "contradicted"), (6, 1, 2, "contradicted"), (2, 1, 1, "undecided")],
)
def test_linear_growth(sizes, time, memory, verdict):
    edges = 1000 * 2 ** np.arange(sizes)
    assert (
        linear_growth(pd.DataFrame({"edges": edges, "ms": edges**time, "extra_mb": edges**memory})).verdict == verdict
    )
