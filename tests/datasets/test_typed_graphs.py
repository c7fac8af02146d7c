"""A graph's types lie end to end in its homogeneous view, and PyG's and DGL's typed graphs are read alike."""

import numpy as np
import pytest
import torch

from egt_dgl import load_model, train
from egt_dgl.datasets import from_arrays, from_dgl, from_pyg
from egt_dgl.datasets.features import Features, dense
from egt_dgl.datasets.graph import EdgeType, Graph, NodeType
from egt_dgl.errors import InputError

USERS, ITEMS = 120, 20
BUYS = torch.stack([torch.arange(USERS), torch.arange(USERS) * 7 % ITEMS])
PRICES = torch.linspace(-1, 1, ITEMS)[:, None]
LABELS = (PRICES[BUYS[1], 0] > 0).long()


def shop():
    users = NodeType("user", Features.measured(["age"], np.array([[30], [40]])), np.array(["ann", "bo"]))
    items = NodeType("item", Features.one_hot("colour", ["red", "blue", "red"]), np.array([7, 8, 9]), np.ones(3))
    buys = EdgeType("buys", np.array([[0, 1], [2, 0]]), Features.stored(np.array([[5], [6]])), None, "user", "item")
    return Graph((users, items), (buys, EdgeType("knows", np.array([[0], [1]]), source="user", target="user")))


def test_the_homogeneous_view():
    graph, nan = shop(), np.nan
    assert graph.edges.tolist() == [[0, 1, 0], [4, 2, 1]] and graph.nodes_of("item") == range(2, 5)
    assert graph.node_ids.tolist() == ["ann", "bo", 7, 8, 9]
    assert graph.features.names == ["user age", "item colour=blue", "item colour=red", "(type)=user", "(type)=item"]
    rows = [[30, 0, 0, 1, 0], [40, 0, 0, 1, 0], [nan, 0, 1, 0, 1], [nan, 1, 0, 0, 1], [nan, 0, 1, 0, 1]]
    np.testing.assert_array_equal(dense(graph.features.values), rows)
    np.testing.assert_array_equal(graph.node_times, [nan, nan, 1, 1, 1])
    assert dense(graph.edge_features.values).tolist() == [[5, 1, 0], [6, 1, 0], [0, 0, 1]]
    np.testing.assert_array_equal(dense(graph.with_features(graph.features).features.values), rows)


def in_pyg(**of_users):
    graph = pytest.importorskip("torch_geometric.data").HeteroData()
    graph["item"].x, graph["user"].num_nodes, graph["user", "buys", "item"].edge_index = PRICES, USERS, BUYS
    graph["user"].update(of_users)
    return graph


def test_pyg_and_dgl_give_the_same_data():
    dgl = pytest.importorskip("dgl")
    masks = {f"{name}_mask": torch.arange(USERS) % 3 == x for x, name in enumerate(("train", "val", "test"))}
    graph = dgl.heterograph({("user", "buys", "item"): tuple(BUYS)})
    graph.nodes["item"].data["feat"] = PRICES
    graph.nodes["user"].data.update({"label": LABELS, **masks})
    data = from_dgl(graph)
    assert data.fingerprint == from_pyg(in_pyg(y=LABELS, **masks)).fingerprint
    assert [x.name for x in data.graph.edge_types] == ["user buys item", "reverse of user buys item"]
    assert data.item_ids[data.splits[0].test].tolist() == list(range(2, USERS, 3))
    times = from_pyg(in_pyg(y=LABELS), time=torch.arange(USERS)).targets.times
    np.testing.assert_array_equal(times, [np.nan] * ITEMS + list(range(USERS)))


@pytest.mark.filterwarnings("error:.*drifted")
def test_a_label_is_learned_from_another_type_s_features(tmp_path, few_trees_and_resamples):
    train(from_pyg(in_pyg(y=LABELS)), epochs=20, width=16).save(tmp_path)
    found = load_model(tmp_path).predict(from_pyg(in_pyg(), node_type="user"))
    assert found.id.tolist() == list(range(USERS)) and (found.prediction.astype(int) == LABELS.numpy()).mean() > 0.9


def test_links_between_two_types_are_those_of_a_bipartite_graph():
    graph = in_pyg()
    graph["item", "bought by", "user"].edge_index = BUYS.flip(0)
    data, expected = from_pyg(graph, task="link"), from_arrays(BUYS, bipartite=True)
    assert (data.sources, data.destinations) == (range(USERS), range(USERS, USERS + ITEMS))
    assert np.array_equal(data.edges, expected.edges) and np.array_equal(data.item_ids, expected.item_ids)
    assert dense(data.features.values)[USERS:, 0].tolist() == PRICES[:, 0].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "node_type=, one of: item, user"),
        ({"node_type": "shop"}, "node_type=, one of: item, user"),
        ({"feat": "z"}, "no type of the graph has the attribute 'z'"),
        ({"node_type": "item", "labels": LABELS}, r"labels have shape \[120\], but there are 20 nodes"),
    ],
)
def test_what_a_typed_graph_leaves_open_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        from_pyg(in_pyg(), **options)
