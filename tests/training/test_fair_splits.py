"""No split flatters a score: repeats stay together, each part has every class, and non-links match the links."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from egt_dgl import train
from egt_dgl.automl.recipes import base_settings
from egt_dgl.datasets import from_arrays, load_dataset, read_dataset
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.splits import split_items, with_scaffolds
from egt_dgl.datasets.targets import GivenLinks, Links, Split
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings
from egt_dgl.tasks import summarise_split
from egt_dgl.tasks.link_splits import split_links

pytestmark = pytest.mark.filterwarnings("ignore:.*nodes have no edge")

QUICK = {"epochs": 1, "width": 8, "layers": 1}


def of_graphs(graphs, labels=None, **options):
    """Each with its nodes in a random order."""
    rng, edges, sizes = np.random.default_rng(0), [], [len(graph) for graph in graphs]
    for graph, start in zip(graphs, np.cumsum([0, *sizes]), strict=False):
        edges.append(start + rng.permutation(len(graph))[np.array(graph.edges, int).reshape(-1, 2)])
    labels = np.arange(len(graphs)) % 2 if labels is None else labels
    return from_arrays(np.concatenate(edges).T, labels=labels, sizes=sizes, **options)


def as_set(pairs):
    return set(map(tuple, pairs.T.tolist()))


def test_copies_are_the_isomorphic_graphs_and_no_others():
    graphs = nx.graph_atlas_g()[1:209]  # all of up to six nodes, some of which refinement alone confuses
    graphs += [nx.circulant_graph(41, [1, skip]) for skip in (2, 3, 4, 5, 6, 9, 11, 12, 13, 16)]
    assert of_graphs(graphs).copies is None
    assert of_graphs(graphs * 2).copies.tolist() == list(range(len(graphs))) * 2


@pytest.mark.parametrize("store", [np.array, sparse.csr_matrix])
def test_features_and_directions_tell_graphs_apart(store):
    paths = np.array([[0, 1], [1, 2], [3, 4], [4, 5], [6, 7], [7, 8]]).T
    data = from_arrays(paths, labels=[0, 1, 0], sizes=[3, 3, 3])
    colours = np.array([[np.nan], [0], [0], [0], [np.nan], [0], [0], [0], [np.nan]], np.float32)
    assert data.with_features(Features(store(colours), ["x"])).copies.tolist() == [0, 1, 0]
    bonds = from_arrays(paths, labels=[0, 1, 0], sizes=[3, 3, 3], edge_features=np.eye(2)[[0, 1, 1, 0, 1, 1]])
    assert bonds.copies.tolist() == [0, 0, 2]
    paths[:, 2] = 4, 3
    assert from_arrays(paths, labels=[0, 1, 0], sizes=[3, 3, 3], directed=True).copies.tolist() == [0, 1, 0]


@pytest.mark.parametrize("changes", [{}, {"stratified": False, "test": 0.3}, {"folds": 5}])
def test_repeats_stay_together_in_the_shares_asked_for(changes):
    kinds = np.random.default_rng(0).integers(50, size=200)
    data = of_graphs([nx.path_graph(2 + kind) for kind in kinds], kinds % 2)
    settings = base_settings(data, changes)
    splits = [split_items(data, settings, 0, fold) for fold in range(settings.folds or 1)]
    for split in splits:
        assert sorted(np.concatenate(split)) == list(range(200))
        assert sum(len(set(kinds[part])) for part in split) == len(set(kinds))
        assert abs(len(split.test) - 200 * settings.test) <= 3 and all(len(set(kinds[x] % 2)) == 2 for x in split)
    assert len(splits) == 1 or sorted(np.concatenate([split.test for split in splits])) == list(range(200))
    assert set(split_items(data, settings, 1).test) != set(splits[0].test)
    assert data.fingerprint != data.with_targets(plain_split=True).fingerprint


def test_a_named_set_keeps_the_papers_split_in_studies_alone():
    data = load_dataset("MUTAG")
    in_study = data.with_splits([split_items(data, Settings(), 0)])
    assert summarise_split(in_study, {}).repeated > 0
    assert train(data, **QUICK).metadata.split_summary.repeated == summarise_split(data, {}).repeated == 0


def test_too_few_different_graphs_are_refused():
    with pytest.raises(InputError, match=r"too few of its labelled items differ.*--split"):
        train(of_graphs([nx.path_graph(3), nx.path_graph(4)] * 10), **QUICK)


def scaffolded(scaffolds, labels):
    data = from_arrays(np.zeros((2, 0), int), np.arange(len(labels))[:, None], labels, sizes=[1] * len(labels))
    return with_scaffolds(data, list(map(str, scaffolds)))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("columns", [False, True])
def test_every_part_has_both_classes_and_scaffolds_stay_apart(seed, columns):
    rng = np.random.default_rng(seed)
    scaffolds = rng.geometric(0.06, 200)
    labels = np.isin(scaffolds, rng.choice(np.unique(scaffolds), 3, replace=False)).astype(int)
    data = scaffolded(scaffolds, np.column_stack([labels, 1 - labels]) if columns else labels)
    assert all(set(labels[part]) == {0, 1} for part in data.splits[0])
    assert sum(len(set(scaffolds[part])) for part in data.splits[0]) == len(set(scaffolds))
    assert np.abs(np.array([len(part) for part in data.splits[0]]) - [160, 20, 20]).max() <= 4


def test_a_scaffold_split_takes_its_shares_and_says_what_it_is():
    data = scaffolded(np.arange(100) // 2, np.arange(100) % 2)
    for changes, sizes in (
        ({}, [80, 10, 10]),
        ({"test": 0.2}, [70, 10, 20]),
        ({"test": 0.2, "validation": 0.2}, [60, 20, 20]),
    ):
        summary = summarise_split(data, changes)
        assert (summary.kind, list(summary.sizes.values())) == ("a scaffold split", sizes)
    assert train(data, test=0.3, **QUICK).split["split"].value_counts().tolist() == [60, 30, 10]
    with pytest.raises(InputError, match=r"too few scaffolds.*--split random"):
        train(scaffolded(np.arange(20) // 10, np.arange(20) % 2), **QUICK)


def test_no_score_is_given_on_a_part_of_one_class(egt):
    nodes = pd.DataFrame({"id": range(30), "x": np.arange(30) % 7, "group": [0, 1] * 12 + [0] * 6})
    nodes.assign(part=["train"] * 18 + ["val"] * 6 + ["test"] * 6).to_csv("nodes.csv", index=False)
    pd.DataFrame({"source": range(29), "target": range(1, 30)}).to_csv("edges.csv", index=False)
    printed = egt("train --edges edges.csv --nodes nodes.csv --label group --split part --epochs 1 --out model")
    assert "the test set lacks the class '1'" in printed and ", test –\n" in printed
    assert "on test 100" not in printed and "the test set holds a single class" in printed


def purchases():
    """Users come one after another, and most take the popular items."""
    rng, chances = np.random.default_rng(0), 1 / np.arange(1, 31)
    rows = [(u, i) for u in range(100) for i in rng.choice(30, 5, replace=False, p=chances / chances.sum())]
    table = pd.DataFrame(rows, columns=["user", "item"])
    return table.assign(day=table["user"] + rng.exponential(8, len(table)))


@pytest.mark.parametrize("options", [{"time": "day"}, {}])
def test_non_links_have_the_users_of_the_links(options):
    data = read_dataset(edges=purchases(), bipartite=True, **options)
    held = split_links(data, Settings(), 0)
    for part in held.split[1:]:
        links, non_links = (held.pairs[:, part[held.data.labels[part, 0] == x]] for x in (1, 0))
        assert sorted(links[0]) == sorted(non_links[0]) and len(as_set(non_links)) == links.shape[1]
        assert not as_set(non_links) & as_set(data.edges)


def test_new_and_known_users_are_scored_apart(egt):
    purchases().to_csv("edges.csv", index=False)
    printed = egt("train --edges edges.csv --bipartite --time day --metric rocauc --epochs 1 --width 8 --out model")
    split = pd.read_csv("model/split.csv")
    trained, test = split.query("split != 'test' and link == 1"), split[split["split"] == "test"]
    new = test[~test["source"].isin(trained["source"])]
    assert f"{new['link'].sum()} of the {test['link'].sum()} test links have a new user" in printed
    degrees = new["target"].map(trained["target"].value_counts()).fillna(0).to_numpy()
    wins = np.sign(degrees[new["link"] == 1][:, None] - degrees[new["link"] == 0]).mean() * 50 + 50
    assert wins > 60 and f" {wins:.2f} (" in next(x for x in printed.splitlines() if "new users" in x)


def test_a_growing_graph_of_one_side_has_as_many_new_nodes_in_its_non_links():
    edges = pd.DataFrame(nx.barabasi_albert_graph(200, 3, seed=0).edges, columns=["source", "target"])
    data = read_dataset(edges=edges.assign(day=edges.max(axis=1)), task="link", time="day")
    scores = train(data, metric="rocauc", **QUICK).scores
    assert scores["popularity"] == scores["popularity_new"] > 60 and scores["test_known"] is None
    ranked = train(data, **QUICK).scores  # an old node cannot guess which new one will come, but a new one finds a hub
    assert ranked["popularity_new"] > ranked["popularity"] > ranked["popularity_known"]


@pytest.mark.parametrize("by_time", [False, True])
def test_the_users_non_links_are_learned_from_and_scored_against(by_time):
    pairs = np.array(np.divmod(np.random.default_rng(0).permutation(40 * 30)[:600], 30))
    linked = pairs[0] % 2 == pairs[1] % 2
    data = from_arrays(sparse.coo_matrix((np.ones(linked.sum()), pairs[:, linked]), (40, 30)), bipartite=True)
    nodes = pairs + np.array([[0], [40]])
    given = GivenLinks(nodes, time=np.arange(600.0), linked=linked) if by_time else None
    also_linked = nodes[:, linked][:, : 0 if by_time else 3]
    data = data.with_targets(links=Links(given, np.hstack([nodes[:, ~linked], also_linked])))
    model = train(data, epochs=15, width=16)
    non_links = model.split[model.split["link"] == 0]
    assert sorted(non_links[["source", "target"]].to_numpy().tolist()) == sorted(pairs[:, ~linked].T.tolist())
    assert set(non_links["split"]) == set(Split._fields) and model.scores["test"] > 90
    assert not as_set(model.predict(data, top=30)[["source", "target"]].to_numpy().T) & as_set(pairs)
    assert by_time or "3 pairs are listed both" in model.metadata.split_summary.notes[0]
