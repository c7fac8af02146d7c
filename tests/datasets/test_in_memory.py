"""DataFrames, arrays, and the graphs of NetworkX, PyG and DGL; and masks in all of them."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from ring import GROUPS, LINKS, SIZES, as_networkx, check_ring
from scipy import sparse
from support import dense

from egt_dgl import train
from egt_dgl.datasets import from_arrays, from_dgl, from_networkx, from_pyg, read_dataset
from egt_dgl.errors import InputError

EDGES = pd.DataFrame(LINKS, columns=["source", "target"])
NODES = pd.DataFrame({"id": range(30), "size": SIZES, "group": GROUPS}).sample(frac=1, random_state=0)
ENDS, X, Y = torch.tensor(LINKS).T, torch.arange(60.0).reshape(30, 2), torch.arange(30) % 2
TRAIN, VALIDATION, TEST = (torch.arange(30) // 10 == part for part in range(3))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x,
        lambda x: x.set_index("id"),
        lambda x: x.set_index("id", drop=False),
        lambda x: x.set_index("id").rename_axis(None),
        lambda x: x.rename(columns={"id": "user_id"}).reset_index(drop=True),
        lambda x: x.astype({"id": float, "size": "Int64", "group": "category"}),
        lambda x: x.astype(str),
    ],
    ids=["plain", "index", "both", "unnamed-index", "row-index", "types", "text"],
)
def test_frames_read_as_their_files_do(ring, change):
    nodes = change(NODES)
    before = nodes.copy()
    assert read_dataset(edges=EDGES, nodes=nodes, label="group").fingerprint == ring().fingerprint
    pd.testing.assert_frame_equal(nodes, before)


def test_frames_with_gaps_and_vectors():
    nodes = pd.DataFrame({"y": [1.0, np.nan, 0.0], "v": list(np.eye(3)[:, :2]), "w": [[1, 2], None, [3, 4]]})
    data = read_dataset(edges=pd.DataFrame([[0, 1], [1, 2]]), nodes=nodes, label="y")
    assert (data.label_names, data.labels.tolist(), data.edges.shape[1]) == (["0", "1"], [1, -1, 0], 4)
    np.testing.assert_array_equal(dense(data.features), [[1, 0, 1, 2], [0, 1, np.nan, np.nan], [0, 0, 3, 4]])
    with pytest.raises(InputError, match="edges, row 1, column '1': '5' is not a node of nodes"):
        read_dataset(edges=pd.DataFrame([[0, 1], [1, 5]]), nodes=nodes, label="y")


def test_predictions_keep_the_frames_ids():
    model = train(read_dataset(edges=EDGES, nodes=NODES, label="group"), epochs=1)
    found = model.predict(model.read(edges=EDGES, nodes=NODES.drop(columns="group")))
    assert found["id"].tolist() == NODES["id"].tolist()
    on_graph = model.predict(model.read(as_networkx()))
    pd.testing.assert_frame_equal(on_graph, found.sort_values("id", ignore_index=True))
    assert sorted(read_dataset(edges=EDGES, task="link").node_ids.tolist()) == list(range(30))


def test_networkx():
    check_ring(from_networkx(as_networkx(), label="group"))
    check_ring(from_networkx(as_networkx(nx.DiGraph), label="group"), directed=True)
    check_ring(from_networkx(as_networkx(nx.DiGraph), label="group", directed=False))
    assert from_networkx(nx.MultiGraph([(0, 1), (1, 0), (1, 2)]), task="link").edges.shape[1] == 6
    grid = nx.grid_2d_graph(2, 2)
    grid.add_node("lone", id=7)
    data = from_networkx(grid, task="link")
    assert data.node_ids[data.in_file_order].tolist() == list(grid) and data.features.names == ["id (attribute)"]


def test_arrays():
    expected = from_arrays(ENDS, X, Y)
    assert (expected.edges.shape[1], dense(expected.features).tolist()) == (120, X.tolist())
    for edges in (LINKS, ENDS.numpy(), sparse.coo_matrix((np.ones(60), ENDS.numpy()))):
        assert from_arrays(edges, sparse.csr_matrix(X.numpy()), Y.tolist()).fingerprint == expected.fingerprint
    assert from_arrays(ENDS, X.to_sparse(), Y.float(), regression=False).label_names == ["0", "1"]
    graphs = from_arrays([[0, 1], [2, 3], [3, 4]], labels=["x", "y"], sizes=[2, 3])
    assert (graphs.task, graphs.sizes.tolist(), graphs.label_names) == ("graph", [2, 3], ["x", "y"])
    model = train(expected, epochs=1)
    assert model.predict(from_arrays(ENDS, X)).equals(model.predict(expected))
    with pytest.warns(UserWarning, match="edges that run one way"):
        model.predict(from_arrays(ENDS, X, directed=True))
    with pytest.raises(TypeError, match="from_pyg, not Tensor"):
        model.predict(X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": X[:29]}, "edges: node 29 does not exist"),
        ({"edges": ENDS / 2}, "edges must be node indices"),
        ({"features": X / 0}, "features: the features hold an infinite"),
        ({"edge_features": X}, "30 rows, but there are 60 edges"),
        ({"labels": Y[:5]}, r"labels have shape \[5\], but there are 30 nodes"),
        ({"sizes": [15, 15], "labels": [0, 1]}, "joins two different graphs"),
        ({"split": ([0, 1], [2], [30])}, "the test mask names item 30"),
        ({"split": (TRAIN, VALIDATION, TEST / 2)}, "the test mask must hold True or False"),
    ],
)
def test_bad_arrays(arguments, message):
    with pytest.raises(InputError, match=message):
        from_arrays(**{"edges": ENDS, "features": X, "labels": Y, **arguments})


def test_labels_that_are_plainly_two_classes():
    for labels, names in ((2 * Y - 1, ["-1", "1"]), (Y.float(), ["0", "1"])):
        data = from_arrays(ENDS, X, labels)
        assert (data.label_names, data.labels.tolist()) == (names, Y.tolist())


def test_arrays_that_may_have_two_sides():
    ends = ENDS + torch.tensor([[0], [30]])
    with pytest.raises(InputError, match="pass bipartite=True; if there is one kind, pass bipartite=False"):
        from_arrays(ends, task="link")
    assert not from_arrays(ends, task="link", bipartite=False).is_bipartite


def test_pyg():
    pyg = pytest.importorskip("torch_geometric.data")
    graph = pyg.Data(x=X, edge_index=ENDS, edge_attr=ENDS.T.float(), y=Y[:, None], other=1 - Y)
    data = from_pyg(graph)
    assert data.fingerprint == from_arrays(ENDS, X, Y, edge_features=ENDS.T, directed=True).fingerprint
    assert dense(data.edge_features).tolist() == data.edges.T.tolist()
    assert from_pyg(graph, label="other").labels.tolist() == (1 - Y).tolist()
    graphs = [pyg.Data(edge_index=torch.tensor([[0], [1]]), num_nodes=n, y=torch.tensor([n / 2])) for n in (2, 3)]
    for many in (from_pyg(graphs), from_pyg(pyg.Batch.from_data_list(graphs))):
        assert (many.sizes.tolist(), many.edges.tolist(), many.labels.tolist()) == (
            [2, 3],
            [[0, 2], [1, 3]],
            [[1], [1.5]],
        )
    assert len(train(data, epochs=1).predict(from_pyg(graph, label=None))) == 30
    for wrong, message in ((pyg.HeteroData(), "has no nodes"), ([], "must be PyG's Data")):
        with pytest.raises(InputError, match=message):
            from_pyg(wrong)
    with pytest.raises(InputError, match="no attribute 'feat'; it has: edge_attr"):
        from_pyg(graph, feat="feat")


def test_dgl():
    dgl = pytest.importorskip("dgl")
    graph = dgl.graph(([0, 0, 2], [1, 1, 0]), num_nodes=4)
    graph.ndata.update(feat=torch.ones(4, 3), label=torch.tensor([5, -1, 2, 5]))
    data = from_dgl(graph)
    assert data.edges.T.tolist() == [[2, 0], [0, 1], [0, 1]] and data.labels.tolist() == [1, -1, 0, 1]
    many = from_dgl([graph, graph], [0.5, 1.5])
    assert (many.task, many.objective, many.sizes.tolist()) == ("graph", "regression", [4, 4])
    with pytest.raises(InputError, match="no 'x'; it has: feat"):
        from_dgl(graph, feat="x")


@pytest.fixture(params=["arrays", "npz", "pyg", "dgl"])
def masked(request, tmp_path):
    """The ring with these masks, through each reader that takes masks."""

    def masked(train, validation, test):
        parts = {"train_mask": train, "val_mask": validation, "test_mask": test}
        masks = {key: mask for key, mask in parts.items() if mask is not None}
        if request.param == "arrays":
            return from_arrays(ENDS, X, Y, split=(train, validation, test))
        if request.param == "npz":
            stored = {f"{key}s": mask.numpy().T for key, mask in masks.items()}
            np.savez(tmp_path / "x.npz", edges=ENDS.T, node_features=X, node_labels=Y, **stored)
            return read_dataset(tmp_path / "x.npz")
        if request.param == "pyg":
            return from_pyg(pytest.importorskip("torch_geometric.data").Data(x=X, edge_index=ENDS, y=Y, **masks))
        graph = pytest.importorskip("dgl").graph(tuple(ENDS))
        graph.ndata.update(feat=X, label=Y, **masks)
        return from_dgl(graph)

    return masked


def parts(split):
    return [part.tolist() for part in split]


def test_masks_of_every_shape(masked):
    first, second, third = (list(range(start, start + 10)) for start in (0, 10, 20))
    assert parts(masked(TRAIN, VALIDATION, TEST).splits[0]) == [first, second, third]
    assert parts(masked(TRAIN[:, None], VALIDATION.int()[:, None], TEST[:, None]).splits[0]) == [first, second, third]
    several = masked(torch.stack([TRAIN, VALIDATION] * 5, 1), torch.stack([VALIDATION, TRAIN] * 5, 1), TEST)
    assert [parts(split) for split in several.splits] == [[first, second, third], [second, first, third]] * 5


def test_faulty_masks(masked):
    with pytest.raises(InputError, match="the train and test sets overlap in 10 items"):
        masked(TRAIN | TEST, VALIDATION, TEST)
    with pytest.raises(InputError, match="different numbers of splits: 2, 3, 1"):
        masked(torch.stack([TRAIN] * 2, 1), torch.stack([VALIDATION] * 3, 1), TEST)
    with pytest.warns(UserWarning, match="no validation mask, so a fifth of the training"):
        split = masked(TRAIN, None, TEST).splits[0]
    assert (len(split.validation), sorted(np.concatenate(split))) == (2, [*range(10), *range(20, 30)])
    with pytest.raises(InputError, match="no test mask; add that, or remove the others"):
        masked(TRAIN, VALIDATION, None)
    with pytest.raises(InputError, match="its test set has no labelled node"):
        train(masked(TRAIN, VALIDATION, TEST & TRAIN))
