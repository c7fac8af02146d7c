"""Link prediction: two sides, directions, the user's own splits, ranking, and suggestions."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from support import dense

from egt_dgl import load_model, train
from egt_dgl.datasets import from_arrays, from_networkx, read_dataset
from egt_dgl.datasets.pairs import PairSpace
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings
from egt_dgl.tasks.link_splits import split_links
from egt_dgl.tasks.scorer import Scorer
from egt_dgl.tasks.suggestions import suggest_links


def ratings(users=200, items=40, each=8, tastes=1):
    """Users and items both count from 0. A user takes the items of one taste."""
    rng = np.random.default_rng(0)
    rows = [(u, i) for u in range(users) for i in rng.choice(range(u % tastes, items, tastes), each, replace=False)]
    return pd.DataFrame(rows, columns=["user_id", "item_id"])


def as_set(pairs):
    return set(map(tuple, np.asarray(pairs).T.tolist()))


def test_random_user_item_links_score_as_chance():
    table = pd.DataFrame(np.random.default_rng(0).integers([1000, 100], size=(8000, 2)), columns=["user", "item"])
    scores = train(read_dataset(edges=table, bipartite=True), epochs=10, width=16, metric="rocauc").scores
    assert 44 < scores["test"] < 56 and 44 < scores["popularity"] < 56


def test_a_user_item_table_from_file_to_suggestions(egt):
    table = ratings(each=10, items=80, tastes=4)
    table.to_csv("ratings.csv", index=False)
    printed = egt("train --edges ratings.csv --bipartite --metric hits@20 --epochs 40 --width 32 --out model")
    scores = load_model("model").scores
    assert "200 sources, 80 targets" in printed and "MRR" in printed and scores["test"] > 2 * scores["popularity"]
    egt("predict model --edges ratings.csv --top 3 --out new.csv --embeddings vectors.csv")
    new = pd.read_csv("new.csv")
    assert (new.groupby("source").size() == 3).all() and set(new["source"]) == set(range(200))
    assert not as_set([new["source"], new["target"]]) & as_set(table.T) and new["target"].max() < 80
    assert (new["source"] % 4 == new["target"] % 4).mean() > 0.9
    assert pd.read_csv("vectors.csv")["side"].value_counts().to_dict() == {"source": 200, "target": 80}
    new.rename(columns={"source": "user_id", "target": "item_id"}).iloc[:, 1::-1].to_csv("pairs.csv", index=False)
    egt("predict model --edges ratings.csv --pairs pairs.csv --out scored.csv")
    pd.testing.assert_frame_equal(pd.read_csv("scored.csv"), new, atol=1e-5)
    Path("pairs.csv").write_text("user_id,item_id\n5,150\n5,1\n,2\n5,1\n")
    egt("predict model --edges ratings.csv --pairs pairs.csv --out scored.csv")
    scored = pd.read_csv("scored.csv")
    assert scored["target"].tolist() == [150, 1, 2, 1] and scored["probability"].isna().tolist() == [True, False] * 2
    assert scored["reason"].dropna().tolist() == ["the target is not in the graph", "the source is blank"]
    Path("pairs.csv").write_text("user_id,item_id\n5,150\n")
    assert "'150' is not a target" in egt("predict model --edges ratings.csv --pairs pairs.csv --out scored.csv", 1)
    pd.concat([table, pd.DataFrame({"user_id": [999], "item_id": [1]})]).to_csv("more.csv", index=False)
    with pytest.warns(UserWarning, match="has not seen 1, such as 'source 999'"):
        egt("predict model --edges more.csv --out new.csv")


@pytest.mark.parametrize("prefixes", [("", ""), ("u", "i")])
def test_users_and_items_are_two_sides_unasked(prefixes):
    data = read_dataset(edges=ratings().astype(str).radd(list(prefixes)), task="link")
    assert (len(data.sources), data.num_nodes) == (200, 240)


EDGES = pd.DataFrame({"user": [1, 1, 2, 3], "movie": [1, 2, 1, 2]})


@pytest.mark.parametrize(
    ("nodes", "ages"),
    [
        ({"id": [2, 1, 1, 2, 3], "side": ["movies"] * 2 + ["user"] * 3, "age": [9, 8, 1, 2, 3]}, [1, 2, 3, 8, 9]),
        ({"movie": [2, 1, 7], "age": [9, 8, 5]}, [np.nan] * 3 + [8, 9, 5]),
    ],
)
def test_the_nodes_table_lists_both_sides_or_one(nodes, ages):
    data = read_dataset(edges=EDGES, nodes=pd.DataFrame(nodes), bipartite=True)
    assert len(data.sources) == 3 and data.features.names == ["age", "(side)=source", "(side)=target"]
    np.testing.assert_array_equal(dense(data.features)[:, 0], ages)
    assert as_set(data.node_ids[data.edges[:, data.edges[0] < 3]]) == as_set(EDGES.T)


def test_a_side_is_never_guessed():
    with pytest.raises(InputError, match=r"'1' is both a source and a target.*add a column 'side'"):
        read_dataset(edges=EDGES, nodes=pd.DataFrame({"id": [1, 2, 3], "age": [4, 5, 6]}), bipartite=True)


def test_networkx_and_arrays():
    data = from_networkx(nx.davis_southern_women_graph(), bipartite=True)
    assert (len(data.sources), data.num_nodes, data.edges.shape[1]) == (18, 32, 2 * 89)
    matrix = sparse.random(30, 12, 0.3, random_state=0)
    data = from_arrays(matrix, (None, np.eye(12)), bipartite=True)
    found = train(data, epochs=1, width=8).predict(data, [[29, 0], [11, 0]])
    assert found[["source", "target"]].to_numpy().tolist() == [[29, 11], [0, 0]]


def test_directed_links_are_scored_by_direction(tmp_path):
    rng = np.random.default_rng(0)
    sources = rng.integers(150, size=900)
    edges = np.stack([sources, (3 * rng.integers(50, size=900) + sources % 3 + 1) % 150])  # group 0 → 1 → 2 → 0
    data = from_arrays(edges, np.eye(3)[np.arange(150) % 3], task="link", directed=True)
    train(data, epochs=25, width=16).save(tmp_path)
    model = load_model(tmp_path)
    along, against = (model.predict(data, pairs)["probability"] for pairs in (edges, edges[::-1]))
    assert (along > against).mean() > 0.95
    new = model.predict(data, top=1)
    assert ((new["target"] - new["source"]) % 3 == 1).mean() > 0.95


def dated_edges():
    edges = pd.DataFrame(nx.gnm_random_graph(40, 200, seed=0).edges, columns=["source", "target"])
    edges = edges.sample(frac=1, random_state=0, ignore_index=True)
    return edges.assign(when=pd.date_range("2020-01-01", periods=200).astype(str))


def test_a_split_by_time_tests_on_the_latest_links():
    edges = dated_edges()
    again = edges.iloc[:5].assign(when="2030-01-01T12:00")  # a link counts at its first time
    data = read_dataset(edges=pd.concat([again, edges]), task="link", time="when")
    held = split_links(data, Settings(validation=0.1, test=0.1), 0)
    for part, rows in zip(held.split, (slice(160), slice(160, 180), slice(180, 200)), strict=True):
        links = data.node_ids[held.pairs[:, part[held.data.labels[part, 0] == 1]]]
        assert as_set(np.sort(links, 0)) == as_set(edges.iloc[rows, :2].T)
    assert held.data.edges.shape[1] == 2 * 160
    with pytest.raises(InputError, match="'3/4/2020'; pass --date-order"):
        read_dataset(edges=edges.assign(when="3/4/2020"), task="link", time="when")


def test_the_users_own_split_as_a_column_and_as_the_saved_file(egt):
    edges = dated_edges().assign(part=["train"] * 150 + [""] * 10 + ["val"] * 20 + ["test"] * 20)
    edges.to_csv("edges.csv", index=False)
    command = "train --edges edges.csv --task link --epochs 2 --width 8"
    assert "On the given split" in egt(f"{command} --split part --out first")
    saved = pd.read_csv("first/split.csv")
    assert saved.groupby(["split", "link"]).size().tolist() == [20, 20, 150, 20, 20]
    tested = saved[(saved["split"] == "test") & (saved["link"] == 1)].iloc[:, :2].T
    assert as_set(np.sort(tested, 0)) == as_set(edges.iloc[180:, :2].T)
    egt(f"{command} --split first/split.csv --seed 5 --out second")
    assert pd.read_csv("second/split.csv").equals(saved)
    assert "takes no folds" in egt(f"{command} --split part --set folds=3 --out third", 1)


@pytest.mark.parametrize("space", [PairSpace(9), PairSpace(9, ordered=True), PairSpace(9, 4)])
def test_negatives_are_all_of_the_unlinked_targets_and_no_others(space):
    rng = np.random.default_rng(0)
    links = space.absent(np.zeros(0, int), 12, rng, "")
    negatives = space.negatives(space.keys(links), links, 300, rng).reshape(2, -1, 301)
    linked = as_set(links) | (set() if space.ordered else as_set(links[::-1]))
    for sources, targets in negatives.transpose(1, 0, 2):
        free = {v for v in range(space.num_sources or 0, 9) if v != sources[0] and (sources[0], v) not in linked}
        assert (sources[0], targets[0]) in linked and set(targets[1:]) == free and len(set(sources)) == 1
    assert negatives.shape[1] >= 7


@pytest.mark.parametrize("ranking_decoder", [False, True])
def test_a_large_graph_is_ranked_among_all_targets(ranking_decoder):
    data = from_arrays(np.stack([np.arange(0, 40_000, 2), np.arange(1, 40_000, 2)]), task="link", bipartite=False)
    by_number = Scorer(None, lambda sources: torch.arange(40_000.0).repeat(len(sources), 1))
    pairs, _ = suggest_links(data, Settings(ranking_decoder=ranking_decoder), by_number, 2, np.array([39_998, 0]))
    assert pairs.T.tolist() == [[39_998, 39_997], [39_998, 39_996], [0, 39_999], [0, 39_998]]


@pytest.mark.parametrize("order", ["user_id item_id rating", "rating item_id user_id"])
def test_users_are_the_sources_wherever_their_column_stands(order):
    table = ratings(users=30, items=10, each=2).assign(rating=1 + np.arange(60) % 5)
    data = read_dataset(edges=table[order.split()], bipartite=True)
    assert (len(data.sources), data.num_nodes) == (30, 40)
    assert len(read_dataset(edges=table, bipartite=True, source="item_id", target="user_id").sources) == 10
