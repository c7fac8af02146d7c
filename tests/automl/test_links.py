"""Link prediction: two sides, directions, the user's own splits, ranking, and suggestions."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from support import dense

from benchmarks.in_use.scenarios import shop
from egt_dgl import load_model, train
from egt_dgl.automl.recipes import settings_for
from egt_dgl.automl.report.summary import verdict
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


QUICK = {"epochs": 1, "width": 8}


@pytest.fixture(scope="module")
def purchases():
    return shop(np.random.default_rng(0), 200)


@pytest.fixture(scope="module")
def shop_model(purchases, tmp_path_factory):
    """This model's test links are the last tenth of the purchases."""
    trained = train(read_dataset(edges=purchases, task="link"), metric="recall@10", **QUICK)
    trained.save(folder := tmp_path_factory.mktemp("shop"))
    return load_model(folder), trained.split


@pytest.mark.filterwarnings("ignore:.*(lacks|has not seen)")
def test_repeated_and_new_purchases_are_found_as_reported(purchases, shop_model):
    model, _ = shop_model
    is_later = purchases["date"] >= purchases["date"].quantile(0.9, interpolation="higher")
    later = purchases[is_later].iloc[:, :2].drop_duplicates()
    known = purchases[~is_later]
    top = model.predict(model.read(edges=known), top=10, ids=later["customer"].unique())
    pairs = pd.MultiIndex.from_frame(later)
    is_found, is_repeat = (pairs.isin(pd.MultiIndex.from_frame(x.iloc[:, :2])) for x in (top, known))
    is_new = ~later["customer"].isin(known["customer"]).to_numpy()
    groups = {"": is_new | True, "_repeated_pairs": is_repeat, "_new_pairs": ~is_repeat, "_new": is_new}
    for name, rows in groups.items():
        found = 100 * pd.Series(is_found, pairs)[rows].groupby(level=0).mean().mean()
        assert 0 < found == pytest.approx(model.scores[f"test{name}"], abs=1)  # items not yet sold are no nodes here
    scores = model.scores
    assert scores["test"] > max(scores["most_frequent"], scores["most_recent"]) > scores["popularity"]
    assert abs(scores["validation"] - scores["test"]) < 15 and scores["validation"] >= model.tried["validation"].max()
    assert "repeated pairs" in model.report() and "calibrated" not in " ".join(verdict(model.metadata))
    with pytest.raises(InputError, match="reads the time of each link"):
        model.predict(model.read(edges=known.drop(columns="date")))


def test_no_later_row_reaches_the_graph_of_training(purchases):
    purchases = purchases.drop_duplicates("date")

    def graph(rows):
        data = read_dataset(edges=rows.assign(n=rows.index), task="link", keep_repeats=True, edge_features=["n"])
        held = split_links(data, settings_for(data, {}), 0).data
        return held.edges, dense(held.edge_features), held.links.given.pairs, held.links.given.time

    changed = purchases.copy()
    last = changed.index[-len(changed) // 8 :]
    changed.loc[last, "item"] = changed.loc[last, "item"].to_numpy()[::-1]
    for found, expected in zip(graph(changed[::-1]), graph(purchases), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_links_repeat_only_where_the_data_says_so(purchases):
    def repeats(rows, **changes):
        return settings_for(read_dataset(edges=rows, task="link", bipartite=False), changes).repeated_links

    rows = purchases.set_axis(["source", "target", "date"], axis=1)
    once = rows.drop_duplicates(["source", "target"])
    assert repeats(rows) and not repeats(rows, repeated_links=False) and not repeats(pd.concat([once, once]))
    with pytest.raises(InputError, match="needs the time of each link"):
        train(read_dataset(edges=EDGES, bipartite=True), repeated_links=True)


def test_new_users_and_new_items_are_matched_by_their_features():
    rng = np.random.default_rng(0)
    day = np.sort(rng.integers(100, size=3000))
    user, item = day * 2 + rng.integers(30, size=3000), 4 * (day // 5 + rng.integers(8, size=3000))
    edges = pd.DataFrame({"user": user, "item": item + user % 4, "day": day}).drop_duplicates(["user", "item"])
    sides = [pd.DataFrame({"id": range(n), "side": side}) for n, side in ((240, "source"), (112, "target"))]
    nodes = pd.concat(sides).assign(taste=lambda x: "t" + (x["id"] % 4).astype(str))
    model = train(read_dataset(edges=edges, nodes=nodes, bipartite=True, time="day"), **QUICK)
    data = model.read(edges=edges, nodes=nodes)
    newcomers = model.predict(data, top=3, ids=range(232, 240))
    assert newcomers["source"].tolist() == np.arange(232, 240).repeat(3).tolist()
    assert (newcomers["source"] % 4 == newcomers["target"] % 4).all()
    unsold = model.predict(data, top=112, ids=[221]).query("target > 107")
    assert len(unsold) == 4 and unsold["target"].iloc[0] == 109
    with pytest.warns(UserWarning) as caught:
        assert len(model.predict(data, top=3, ids=["stranger"])) == 3
    assert "lacks 1 of the ids, such as 'stranger'" in str(caught[0].message)


def family_tree(families=60):
    """Each family has a home town, a grandparent, two parents, and two children of each."""
    rows = []
    for family in range(families):
        people = [f"p{family}_{i}" for i in range(7)]
        rows += [(x, "lives_in", f"town{family % 12}") for x in people]
        rows += [(people[0], "grandparent_of", x) for x in people[3:]]
        for child in range(1, 7):
            parent = people[(child - 1) // 2]
            rows += [(parent, "parent_of", people[child]), (people[child], "child_of", parent)]
    return pd.DataFrame(rows, columns=["head", "relation", "tail"])


def test_triples_are_ranked_within_their_relation(egt):
    facts = family_tree()
    facts.to_csv("facts.csv", index=False)
    printed = egt("train --edges facts.csv --task link --metric hits@3 --epochs 2 --width 8 --out model")
    split, scores = pd.read_csv("model/split.csv"), load_model("model").scores
    assert "links of 4 relations" in printed and scores["test"] > 85 > 40 > scores["popularity"]
    known, test = (split.query(f"link == 1 and split == '{x}'").iloc[:, :3] for x in ("train", "test"))
    known.set_axis(facts.columns, axis=1).to_csv("known.csv", index=False)
    test.set_axis(facts.columns, axis=1).to_csv("test.csv", index=False)
    egt("predict model --edges known.csv --top 3 --out new.csv")
    new = pd.read_csv("new.csv")
    assert (new.groupby(["source", "relation"]).size() == 3).all() and new.merge(known).empty
    assert 100 * len(new.merge(test)) / len(test) == pytest.approx(scores["test"], abs=2)
    assert f"Scored on {len(test)} links" in egt("evaluate model --edges known.csv --pairs test.csv")
    Path("pairs.csv").write_text("head,tail\np0_0,p0_3\np0_3,p0_1\np0_3,town0\n")
    egt("predict model --edges facts.csv --pairs pairs.csv --out typed.csv")
    assert pd.read_csv("typed.csv")["relation"].tolist() == ["grandparent_of", "child_of", "lives_in"]
    Path("pairs.csv").write_text("head,relation,tail\np0_1,parent_of,p0_3\np0_1,child_of,p0_3\np0_1,owns,p0_3\n")
    egt("predict model --edges facts.csv --pairs pairs.csv --out scored.csv")
    scored = pd.read_csv("scored.csv")
    assert scored["probability"][0] > scored["probability"][1] and "relation" in scored["reason"][2]


def test_a_network_alone_tells_relations_apart():
    people = np.arange(90)
    facts = [(x, name, f"{name}{x % 3}_{y}") for x in people for name in ("likes", "fears") for y in range(4)]
    data = read_dataset(edges=pd.DataFrame(facts, columns=["head", "relation", "tail"]), task="link", bipartite=False)
    assert train(data, "EGT", epochs=16, metric="hits@1").scores["test"] > 70
