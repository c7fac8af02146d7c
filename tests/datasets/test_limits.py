"""Past a limit of size, reading stops before it takes the memory."""

import gzip
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from egt_dgl.datasets import from_arrays, limits, read_dataset
from egt_dgl.errors import InputError


def test_one_huge_cell(write):
    name = write("e.csv.gz", gzip.compress(b"source,target\n1,") + gzip.compress(b"x" * 2**22) * 150)
    tracemalloc.start()
    with pytest.raises(InputError, match=r"e.csv.gz: has a line of more than 16,777,216 characters"):
        read_dataset(edges=name, task="link")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * limits.MAX_LINE


@pytest.mark.parametrize("name", ["e.csv.gz", "e.graphml.gz", "e.mtx.gz", "e.xlsx", "e.npz", "e.parquet"])
def test_an_archive_that_unpacks_too_far(write, monkeypatch, name):
    monkeypatch.setattr(limits, "_UNPACKED_TEXT", 10**5)
    monkeypatch.setattr(limits, "_UNPACKED_ARRAYS", 10**5)
    text = "0,0\n" * 10**6
    if name.endswith("gz"):
        write(name, gzip.compress(text.encode()))
    elif name.endswith("parquet"):
        pd.DataFrame({"source": [text], "target": ["1"]}).to_parquet(name, compression="zstd")
    else:
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("shape.npy", text)
    with pytest.raises(InputError, match=f"{name}: its 0.0 MB unpack to more than"):
        read_dataset(edges=name, task="link")


def test_too_many_columns(write):
    with pytest.raises(InputError, match="has 100,001 columns; the limit is 100,000"):
        read_dataset(edges=write("e.csv", "source,target" + ",x" * 99_999 + "\n1,2\n"), task="link")


def test_too_many_categories(ring, monkeypatch):
    monkeypatch.setattr("egt_dgl.datasets.io.encode.features.MAX_FEATURES", 29)
    with pytest.raises(InputError, match="column 'size': has 30 categories; the limit is 29"):
        ring(categorical=["size"])


def test_too_many_classes():
    ids = np.arange(50_000)
    nodes, edges = pd.DataFrame({"id": ids, "y": ids % 10_000}), pd.DataFrame({"source": ids, "target": ids[::-1]})
    message = "has 10,000 classes or targets for 50,000 rows; the limit is 2,000"
    with pytest.raises(InputError, match=message):
        read_dataset(edges=edges, nodes=nodes, label="y", regression=False)
    with pytest.raises(InputError, match=message):
        from_arrays(edges, labels=nodes["y"])


def test_a_stray_node_number(write):
    edges, message = (
        np.array([[0, 1, 2], [1, 2, 4_999_999]]),
        "up to 4,999,999, but with 3 edges the limit is 1,000,000",
    )
    sparse.save_npz("g.npz", sparse.coo_matrix((np.ones(3), edges), (5_000_000,) * 2))
    for read in (
        lambda: from_arrays(edges),
        lambda: from_arrays(edges, bipartite=True),
        lambda: read_dataset("g.npz"),
        lambda: read_dataset(edges="g.npz"),
    ):
        with pytest.raises(InputError, match=message):
            read()
    assert read_dataset(edges=pd.DataFrame(edges.T)).num_nodes == 4


def test_too_many_atoms():
    pytest.importorskip("rdkit")
    with pytest.warns(UserWarning, match="more than 2,000 atoms"):
        data = read_dataset(graphs=pd.DataFrame({"smiles": ["C" * 2001, "CCO", "C" * 10**6]}))
    assert data.sizes.tolist() == [3] and list(data.file_rows.skip_reasons) == [0, 2]
