"""TU, GIN, npz, Planetoid and graph6 files, and DGL graphs."""

import pickle

import dgl
import numpy as np
import pytest
import torch
from support import dense

from egt_dgl.datasets import from_dgl, read_dataset
from egt_dgl.errors import InputError

TU = {
    "A": "1, 2\n2, 1\n1, 2\n3, 4\n",
    "graph_indicator": "1\n1\n2\n2\n2\n",
    "graph_labels": "1\n-1\n",
    "node_labels": "3\n0\n3\n3\n0\n",
    "node_attributes": "0.5, 1\n1.5, 1\n2.5, 1\n3.5, 1\n4.5, 2\n",
    "edge_labels": "0\n0\n0\n1\n",
}


def tu(folder, **changes):
    for part, text in {**TU, **changes}.items():
        if text is not None:
            (folder / f"T_{part}.txt").write_text(text)
    return read_dataset(folder)


def test_tu(tmp_path):
    data = tu(tmp_path)
    assert data.sizes.tolist() == [2, 3]  # the last node is isolated
    assert data.edges.T.tolist() == [[1, 0], [0, 1], [3, 2], [2, 3]]
    assert [data.label_names[i] for i in data.labels] == ["1", "-1"]
    assert dense(data.features)[4].tolist() == [4.5, 2, 1, 0]
    assert dense(data.edge_features).argmax(1).tolist() == [0, 0, 1, 1]
    assert "1 repeats removed" in data.notes[1] and "1 of them isolated" in data.notes[0]


def test_tu_regression_without_node_features(tmp_path):
    data = tu(tmp_path, graph_labels=None, node_labels=None, node_attributes=None, graph_attributes="0.5\n2\n")
    assert (data.objective, data.labels.tolist(), data.features.width) == ("regression", [[0.5], [2]], 1)


@pytest.mark.parametrize(
    ("part", "text", "message"),
    [
        ("A", "1, 99999999999\n", "node 99999999999 does not exist"),
        ("A", "1, 2\n1, 3\n", "row 2: the edge joins two different graphs"),
        ("node_labels", "1\n2\n", "has 2 rows, but 5"),
        ("node_attributes", "1\n2\ninf\n4\n5\n", "row 3, column 1: 'inf'"),
        ("graph_labels", "1\nyes\n", "row 2, column 1: 'yes'"),
    ],
)
def test_bad_tu(tmp_path, part, text, message):
    with pytest.raises(InputError, match=rf"T_{part}.txt.*{message}"):
        tu(tmp_path, **{part: text})


def test_gin_with_attributes(tmp_path):
    (tmp_path / "g.txt").write_bytes(b"\xef\xbb\xbf2\r\n2 5\r\n7 1 1 0.25\r\n\r\n3 1 0 2\r\n1 -1\r\n7 0 1\r\n")
    data = read_dataset(tmp_path / "g.txt")
    assert data.edges.tolist() == [[1, 0], [0, 1]] and data.label_names == ["-1", "5"]
    assert dense(data.features).tolist() == [[0.25, 0, 1], [2, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("999999999999\n1 0\n0 0\n", "ends early, after 1 whole"),
        ("1\n999999999999 0\n0 0\n", "ends early"),
        ("1\n1 0\n0 1 4\n", "line 3: a neighbour is outside"),
        ("1\n1 0\n0 0\n1 0\n0 0\n", "line 4: the first line announced only 1"),
        ("<html>", "line 1: expected the number of graphs"),
    ],
)
def test_bad_gin(tmp_path, text, message):
    (tmp_path / "g.txt").write_text(text)
    with pytest.raises(InputError, match=rf"g\.txt.*{message}"):
        read_dataset(tmp_path / "g.txt")


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


ADJACENCY = {"adj_data": [1], "adj_indices": [1], "adj_indptr": [0, 1, 1], "adj_shape": [2, 2]}


def test_files_run_no_code(tmp_path):
    (tmp_path / "ind.x.allx").write_bytes(pickle.dumps(Touches(tmp_path / "ran")))
    np.savez(tmp_path / "x.npz", **ADJACENCY, labels=np.array([Touches(tmp_path / "ran")] * 2))
    for name in ("ind.x.allx", "x.npz"):
        with pytest.raises(InputError, match=name):
            read_dataset(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "change", [{"adj_shape": [10**11, 10**11]}, {"adj_indices": [7]}, {"attr_matrix": [[np.inf], [0]]}, {"labels": [1]}]
)
def test_bad_npz(tmp_path, change):
    np.savez(tmp_path / "x.npz", **{**ADJACENCY, **change})
    with pytest.raises(InputError, match=r"x\.npz"):
        read_dataset(tmp_path / "x.npz")


def test_graph6(tmp_path):
    (tmp_path / "x.g6").write_text(">>graph6<<Bw\r\n\nBg\n")
    assert np.bincount(read_dataset(tmp_path / "x.g6").edges[1]).tolist() == [2, 2, 2, 1, 2, 1]
    (tmp_path / "x.g6").write_text("Bw\n~~~~~~~~\n")
    with pytest.raises(InputError, match="line 2: not a graph6 graph"):
        read_dataset(tmp_path / "x.g6")


def test_dgl_graphs():
    graph = dgl.graph(([0, 0, 2], [1, 1, 0]), num_nodes=4)
    graph.ndata.update(feat=torch.ones(4, 3), label=torch.tensor([5, -1, 2, 5]))
    graph.ndata.update({f"{part}_mask": torch.arange(4) == i for part, i in (("train", 0), ("val", 2), ("test", 3))})
    data = from_dgl(graph)
    assert data.edges.T.tolist() == [[2, 0], [0, 1], [0, 1]] and data.labels.tolist() == [1, -1, 0, 1]
    assert [part.tolist() for part in data.split] == [[0], [2], [3]]
    many = from_dgl([graph, graph], [0.5, 1.5])
    assert (many.task, many.objective, many.sizes.tolist()) == ("graph", "regression", [4, 4])
    with pytest.raises(InputError, match="no 'x'; it has: feat"):
        from_dgl(graph, feat="x")
