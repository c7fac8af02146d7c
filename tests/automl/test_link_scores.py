"""The link candidates are held against NetworkX and their formulas, and the ranking against sorting."""

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

from egt_dgl.automl.candidates import link_scorers, links
from egt_dgl.automl.candidates.base import MaskedData
from egt_dgl.datasets import from_arrays
from egt_dgl.datasets.pairs import PairSpace
from egt_dgl.datasets.ranking import queries_of, ranking_of
from egt_dgl.nn.models.ranking_decoder import CommonNeighbours
from egt_dgl.settings import Settings
from egt_dgl.tasks import ranking
from egt_dgl.tasks.link_splits import split_links
from egt_dgl.tasks.scorer import Scorer

GRAPH = nx.karate_club_graph()
DATA = from_arrays(np.array(GRAPH.edges), np.random.default_rng(0).random((34, 3)), task="link")
PAIRS = list(nx.non_edges(GRAPH))
METHODS = {method.name: method for method in links.CANDIDATES if isinstance(method, links.Heuristic)}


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
    monkeypatch.setattr(link_scorers, "CELLS_AT_ONCE", 600)
    found = scorer(name, from_arrays(DATA.edges[:, ::3], DATA.features.values, task="link", directed=True), True)
    pairs = np.random.default_rng(0).integers(34, size=(2, 200))
    torch.testing.assert_close(found.pairs(pairs), found.rows(np.arange(34))[tuple(pairs)])


@pytest.mark.parametrize("density", [0.003, 0.02, 0.5])
def test_a_product_is_the_same_however_full_it_is(density):
    left, right = (sparse.random(400, 900, density, "csr", np.float32, seed) for seed in (0, 1))
    data = MaskedData.of(from_arrays(np.arange(400).reshape(2, -1), task="link", bipartite=False), np.zeros(0, int))
    found = link_scorers.of_product(data, (-left).__getitem__, right, 0.1).rows(np.arange(400))
    np.testing.assert_allclose(found, np.arcsinh(-(left @ right.T).toarray() / 0.1), rtol=1e-5)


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


@pytest.mark.parametrize(("targets", "levels"), [(9, 2), (1500, 1), (1500, 400), (1500, 10**6)])
def test_suggestions_are_the_targets_that_rank_first_even_among_ties(targets, levels):
    rng, space = np.random.default_rng(0), PairSpace(40 + targets, 40)
    scores, known = torch.tensor(rng.integers(levels, size=(40, targets))).float(), space.draw(200, rng)
    by_score, queries = Scorer(None, lambda rows: scores[rows]), queries_of(space, np.arange(40), known, known)
    best, own = ranking.best_targets(by_score, queries, 7)
    degrees, is_free = space.matrix(known).getnnz(0)[40:], own > -np.inf
    for source in range(40):
        free = np.setdiff1d(np.arange(targets), known[1, known[0] == source] - 40)
        expected = sorted(zip(scores[source, free].tolist(), degrees[free], strict=True), reverse=True)[:7]
        assert list(zip(own[source], degrees[best[source]], strict=True))[: is_free[source].sum()] == expected
    rows, places = is_free.nonzero()
    wanted = sparse.csr_matrix((1 + places, (rows, best[is_free])), scores.shape)
    assert ranking.ranks(by_score, queries._replace(wanted=wanted))[0].tolist() == wanted.data.tolist()


def test_a_large_graph_samples_its_sources_and_keeps_all_targets():
    wanted = np.stack([np.arange(999), np.arange(1, 1000)])
    found = ranking_of(
        PairSpace(1000, ordered=True), wanted, wanted[::-1], wanted[::-1], 300 * 1000, np.random.default_rng(0)
    )
    assert found.wanted.shape == (300, 1000) and found.sources.max() > 900
