"""TU, GIN, npz, Planetoid and graph6 files."""

import pickle

import numpy as np
import pytest
import torch
from scipy import sparse
from support import dense

from egt_dgl.datasets import read_dataset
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


def test_tu_with_empty_graphs(tmp_path):
    with pytest.warns(UserWarning, match="2 of its 4 graphs have no nodes, such as number 2"):
        data = tu(tmp_path, graph_indicator="1\n1\n3\n3\n3\n", graph_labels="5\n6\n7\n8\n")
    assert (data.item_ids.tolist(), data.label_names, list(data.file_rows.skipped.values())) == (
        [1, 3],
        ["5", "7"],
        [2, 4],
    )


def test_tu_with_several_label_columns(tmp_path):
    data = tu(tmp_path, graph_labels="1, 0, 1\n0, 0, 1\n")
    assert (data.objective, data.labels.tolist()) == ("binary", [[1, 0, 1], [0, 0, 1]])
    with pytest.raises(InputError, match=r"has 2 columns of labels.*--label"):
        tu(tmp_path, graph_labels="1, 5\n0, 7\n")
    assert read_dataset(tmp_path, label="2").label_names == ["5", "7"]


@pytest.mark.parametrize(
    ("part", "text", "message"),
    [
        ("A", "1, 99999999999\n", "node 99999999999 does not exist"),
        ("A", "1, 2\n1, 3\n", "row 2: the edge joins two different graphs"),
        ("node_labels", "1\n2\n", "has 2 rows, but 5"),
        ("node_attributes", "1\n2\ninf\n4\n5\n", "row 3, column 1: 'inf'"),
        ("graph_labels", "1\n", "has 1 rows, but the graphs are numbered from 1 to 2"),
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
        ("0 1\n1 2\n", "line 1: expected the number of graphs.*goes to --edges"),
        ("<html>", "is a web page"),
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


def test_what_is_no_array_is_called_what_it_is(tmp_path):
    np.savez(tmp_path / "objects.npz", graph=np.array([{}]))
    torch.save({"x": 1}, tmp_path / "graph.pt")
    for name in ("dump.npz", "dump.pkl"):
        (tmp_path / name).write_bytes(pickle.dumps({}))
    for name in ("objects.npz", "graph.pt", "dump.npz", "dump.pkl"):
        with pytest.raises(InputError, match=f"{name}: holds pickled Python objects") as caught:
            read_dataset(tmp_path / name)
        assert "allow_pickle" not in str(caught.value)
    for start, what in (
        ("\n<!DOCTYPE html>", "a web page"),
        ("version https://git-lfs.github.com", "a Git LFS pointer"),
    ):
        (tmp_path / "x.npz").write_text(start)
        with pytest.raises(InputError, match=f"x.npz: is {what}"):
            read_dataset(tmp_path / "x.npz")


def test_npz_class_names(tmp_path):
    def names(class_names):
        np.savez(tmp_path / "x.npz", **ADJACENCY, labels=[2, 0], class_names=class_names)
        data = read_dataset(tmp_path / "x.npz")
        return [data.label_names[label] for label in data.labels]

    assert names(["zebra", "unused", "ant"]) == ["ant", "zebra"]
    assert names(["too", "few"]) == names(np.array([Touches(tmp_path / "ran")] * 3)) == ["2", "0"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "keys"])
def test_sparse_matrices_in_any_layout(tmp_path, layout):
    if layout == "keys":
        np.savez(tmp_path / "x.npz", adj_row=[0, 1], adj_col=[1, 2], adj_data=[1, 1], adj_shape=[3, 3])
    else:
        sparse.save_npz(tmp_path / "x.npz", sparse.eye(3, k=1, format=layout))
    assert read_dataset(tmp_path / "x.npz", directed=True).edges.T.tolist() == [[0, 1], [1, 2]]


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
