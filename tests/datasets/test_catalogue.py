"""The named sets hold what their sources say, and arrive whole or not at all."""

import io
import json
import threading
import zipfile
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from scipy import sparse
from support import REAL_DATA, needs_real_data

from egt_dgl.datasets import load_dataset, read_dataset
from egt_dgl.datasets.catalogue import CATALOGUE, NAMED
from egt_dgl.errors import InputError, MissingData, TooLarge


def real(*row):
    return pytest.param(*row, marks=needs_real_data)


@pytest.mark.parametrize(
    ("name", "graphs", "nodes", "edges", "features"),
    [
        ("mutag", 188, 17.93, 57.52, 7),
        real("PTC", 344, 25.56, 77.48, 19),
        real("PROTEINS", 1113, 39.06, 184.69, 3),
        real("NCI1", 4110, 29.87, 94.47, 37),
    ],
)
def test_graph_sets(name, graphs, nodes, edges, features):
    data = load_dataset(name)
    means = round(data.num_nodes / graphs, 2), round((data.edges.shape[1] + data.num_nodes) / graphs, 2)
    assert (len(data.labels), *means, data.features.width, len(set(data.labels))) == (graphs, nodes, edges, features, 2)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("Cora", (2708, 10556, 1433, 7)),
        real("Pubmed", (19717, 88651, 500, 3)),
        real("CS", (18333, 163788, 6805, 15)),
        real("Physics", (34493, 495924, 8415, 5)),
        real("Computer", (13752, 491722, 767, 10)),
        real("Photo", (7650, 238163, 745, 8)),
    ],
)
def test_node_sets(name, counts):
    data = load_dataset(name)
    assert (data.num_nodes, data.edges.shape[1], data.features.width, len(set(data.labels))) == counts
    assert sparse.issparse(data.features.values)


@needs_real_data
def test_planetoid_rows_line_up_with_the_bundled_cora():
    def profile(data):
        words, same = data.features.values.getnnz(1), data.labels[data.edges[0]] == data.labels[data.edges[1]]
        return sorted(zip(words, np.bincount(data.edges[1]), np.bincount(data.edges[1], same), strict=True))

    assert profile(read_dataset(REAL_DATA / "planetoid" / "ind.cora.x")) == profile(load_dataset("Cora"))


@needs_real_data
def test_ogb_sets():
    bace, esol = load_dataset("ogbg-molbace"), load_dataset("OGBG-MOLESOL")
    assert [list(map(len, data.splits[0])) for data in (bace, esol)] == [[1210, 151, 152], [902, 113, 113]]
    assert (bace.metric, esol.metric) == ("rocauc", "rmse")
    assert (bace.features.values.sum(1) == 9).all() and (bace.edge_features.values.sum(1) == 3).all()
    with pytest.raises(InputError, match="choose from: ogbg-molbace"):
        load_dataset("ogbl-ddi")


def test_a_set_too_large_is_refused_before_its_download(monkeypatch, tmp_path):
    monkeypatch.setenv("EGT_DATA", str(tmp_path))
    monkeypatch.setattr("egt_dgl.datasets.memory.machine_memory", lambda: 8e9)
    for name in ("ogbn-papers100M", "ogbg-ppa", "ogbn-products"):
        with pytest.raises(TooLarge, match=rf"{name}: reading it needs about [\d.]+ GB of memory, but .* has 8.0 GB"):
            load_dataset(name)
    assert not list(tmp_path.iterdir())


def test_cora_has_its_class_names():
    assert load_dataset("Cora").label_names[:2] == ["Case_Based", "Genetic_Algorithms"]


@needs_real_data
def test_a_heterophilous_set():
    data, stored = load_dataset("Minesweeper"), np.load(REAL_DATA / "heterophilous" / "minesweeper.npz")
    assert (data.num_nodes, data.edges.shape[1], data.metric, len(data.splits)) == (10_000, 78_804, "rocauc", 10)
    for split, mask in zip(data.splits, stored["val_masks"], strict=True):
        assert split.validation.tolist() == np.flatnonzero(mask).tolist()
    assert read_dataset("minesweeper", split="random").splits == ()
    assert NAMED["roman-empire"].first == "roman_empire.npz"


@needs_real_data
def test_public_splits():
    cora = read_dataset("Cora", split="public")
    assert [len(part) for part in cora.splits[0]] == [140, 500, 1000] and cora.splits[0].test[0] == 1708
    assert np.bincount(cora.labels[cora.splits[0].train]).tolist() == [20] * 7
    assert read_dataset(REAL_DATA / "planetoid" / "ind.cora.x", split="public").fingerprint == cora.fingerprint
    file = REAL_DATA / "splits" / "amazon-photo_split.npz"
    for split in ("public", file):
        assert read_dataset("Photo", split=split).splits[0].test.tolist() == sorted(np.load(file)["test"])
    with pytest.raises(InputError, match="MUTAG has no split 'public'"):
        read_dataset("MUTAG", split="public")


@pytest.fixture
def failures():
    """The statuses with which the server answers first."""
    return []


@pytest.fixture
def served(tmp_path, monkeypatch, failures):
    """Points an entry at a file on a local server; the data folder starts empty."""
    (tmp_path / "site").mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.directory = str(tmp_path / "site")
            return self.send_error(failures.pop()) if failures else super().do_GET()

    monkeypatch.setenv("EGT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def serve(name, content, counts=None):
            (file,) = CATALOGUE[name].urls
            if content is not None:
                (tmp_path / "site" / file).write_bytes(content)
            return replace(CATALOGUE[name], counts=counts, urls={file: f"http://127.0.0.1:{server.server_port}/{file}"})

        yield serve
        server.shutdown()


def zipped(files):
    with io.BytesIO() as buffer:
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return buffer.getvalue()


def saved(function, value):
    function(buffer := io.BytesIO(), value)
    return buffer.getvalue()


GIN = {"dataset/PTC/PTC.txt": "2\n2 0\n0 1 1\n1 1 0\n1 1\n0 0\n"}


def test_flickr_download(served, tmp_path):
    files = {
        "adj_full.npz": saved(sparse.save_npz, sparse.csr_matrix(np.eye(3, k=1))),
        "feats.npy": saved(np.save, np.arange(1.0, 7).reshape(3, 2)),
        "class_map.json": json.dumps({"2": 0, "0": 4, "1": 4}),
    }
    entry = served("Flickr", zipped(files), (1, 3, 4, 2, 2))
    assert entry.state == "missing"
    assert entry.load().labels.tolist() == [1, 1, 0]
    (tmp_path / "site" / "flickr.zip").unlink()
    assert entry.state == "present" and entry.load().features.values[2].tolist() == [5, 6]


def test_a_download_is_tried_again_and_its_status_is_told(served, failures):
    failures += [503] * 5
    with pytest.raises(MissingData, match=r"failed 3 times \(HTTP 503 Service Unavailable\)"):
        served("PTC", zipped(GIN)).load()
    assert len(served("PTC", zipped(GIN)).load().labels) == 2 and not failures


@pytest.mark.parametrize("name", ["PTC", "CS"])
def test_a_web_page_in_place_of_the_data(served, name):
    with pytest.raises(MissingData, match=r"the downloaded \w+\.\w+: is a web page") as caught:
        served(name, b"<!DOCTYPE html><p>Sign in").load()
    assert "pickle" not in str(caught.value)


def test_an_archive_cannot_write_outside_its_folder(served, tmp_path):
    assert len(served("PTC", zipped({**GIN, "dataset/PTC/../../../../../out.txt": "x"})).load().labels) == 2
    assert [path.parent for path in tmp_path.rglob("out.txt")] == [tmp_path / "data" / "gin" / "PTC"]


@pytest.mark.parametrize("name", ["PTC", "CS"])
@pytest.mark.parametrize(
    "content", [None, b"<html>Sign in</html>", zipped(GIN)[:-30], zipped(GIN)], ids=["absent", "html", "cut", "other"]
)
def test_a_bad_download_leaves_nothing(served, tmp_path, name, content):
    entry = served(name, content, CATALOGUE[name].counts)
    with pytest.raises(MissingData, match=rf"(?s)^{name}: .*Get http://127.* in {entry.path}$"):
        entry.load()
    assert [path for path in (tmp_path / "data").rglob("*") if path.is_file() and path.suffix != ".lock"] == []
