"""The link methods against NetworkX and their formulas, and the ranking against sorting."""

import networkx as nx
import numpy as np
import pytest
import torch

from egt_dgl.automl.candidates import links
from egt_dgl.automl.candidates.base import MaskedData
from egt_dgl.datasets import from_arrays
from egt_dgl.datasets.ranking import ranking_of
from egt_dgl.nn.models.ranking_decoder import CommonNeighbours
from egt_dgl.settings import Settings
from egt_dgl.tasks import ranking
from egt_dgl.tasks.link_splits import split_links
from egt_dgl.tasks.scorer import Scorer
from egt_dgl.utils.link_matrix import link_matrix

GRAPH = nx.karate_club_graph()
DATA = from_arrays(np.array(GRAPH.edges), np.random.default_rng(0).random((34, 3)), task="link")
PAIRS = list(nx.non_edges(GRAPH))
METHODS = {method.name: method for method in links.CANDIDATES}


def scorer(name, data=DATA, directed=False):
    return METHODS[name].scorer(MaskedData.of(data, np.zeros(0, int), directed=directed), 30)


@pytest.mark.parametrize(
    ("name", "unit", "reference"),
    [
        ("Adamic–Adar", 0.2, nx.adamic_adar_index),
        ("resource allocation", 0.02, nx.resource_allocation_index),
        ("common neighbours", 0.5, lambda graph, pairs: [(len(nx.common_neighbors(graph, *x)),) for x in pairs]),
        ("popularity", 0.1, lambda graph, pairs: [((graph.degree[u] + 1) * (graph.degree[v] + 1),) for u, v in pairs]),
    ],
)
def test_the_rules_are_networkxs(name, unit, reference):
    found = unit * scorer(name).pairs(np.array(PAIRS).T).sinh()
    np.testing.assert_allclose(found, [x[-1] for x in reference(GRAPH, PAIRS)], rtol=1e-4)


@pytest.mark.parametrize("name", METHODS)
def test_pairs_score_as_in_their_rows(name, monkeypatch):
    monkeypatch.setattr(links, "_CELLS_AT_ONCE", 600)
    found = scorer(name, from_arrays(DATA.edges[:, ::3], DATA.features.values, task="link", directed=True), True)
    pairs = np.random.default_rng(0).integers(34, size=(2, 200))
    torch.testing.assert_close(found.pairs(pairs), found.rows(np.arange(34))[tuple(pairs)])


def test_ease_is_a_ridge_regression_of_each_item_on_the_others():
    matrix = (np.random.default_rng(0).random((30, 8)) < 0.4).astype(float)
    found = scorer("EASE", from_arrays(np.array(matrix.nonzero()), bipartite=True)).rows(np.arange(30))
    others = matrix[:, 1:]
    expected = others @ np.linalg.solve(others.T @ others + 30 * np.eye(7), others.T @ matrix[:, 0])
    np.testing.assert_allclose(0.05 * found[:, 0].sinh(), expected, atol=1e-5)


def test_the_decoders_evidence():
    common, pairs = CommonNeighbours(DATA.edges, 34, torch.device("cpu")), np.array(PAIRS).T
    counts = [len(nx.common_neighbors(GRAPH, *x)) for x in PAIRS]
    expected = np.column_stack([counts, [50 * x[2] for x in nx.resource_allocation_index(GRAPH, PAIRS)]])
    np.testing.assert_allclose(common.of_pairs(pairs).expm1(), expected, rtol=1e-4)
    grid = common.grid(np.arange(34), np.arange(34))
    torch.testing.assert_close(
        torch.zeros(34, 34, 2).index_put(tuple(grid.cells), grid.evidence)[tuple(pairs)], common.of_pairs(pairs)
    )


def test_a_link_is_ranked_among_all_that_are_not_known(monkeypatch):
    monkeypatch.setattr(ranking, "CELLS_AT_ONCE", 50)
    held, scores = split_links(DATA, Settings(), 0), torch.rand(34, 34)
    known = set(map(tuple, held.data.edges.T.tolist()))
    for part in ("validation", "test"):
        items = getattr(held.split, part)
        links = held.pairs[:, items[held.data.labels[items, 0] == 1]]
        links = sorted(map(tuple, np.hstack([links, links[::-1]]).T.tolist()))
        lists = {
            u: [v for v in scores[u].argsort(descending=True).tolist() if v != u and (u, v) not in known]
            for u in range(34)
        }
        found, _ = ranking.ranks(Scorer(None, lambda rows: scores[rows]), held.rankings[part])
        assert found.tolist() == [1 + lists[u].index(v) for u, v in links]
        known |= set(links)
    tied, _ = ranking.ranks(Scorer(None, lambda rows: torch.zeros(len(rows), 34)), held.rankings["test"])
    assert 10 < tied.float().mean() < 20


def test_a_large_graph_samples_its_sources_and_keeps_all_targets():
    wanted = link_matrix(np.stack([np.arange(999), np.arange(1, 1000)]), 1000, directed=True)
    found = ranking_of(wanted, wanted.T, None, 300 * 1000, np.random.default_rng(0))
    assert found.wanted.shape == (300, 1000) and found.sources.max() > 900
