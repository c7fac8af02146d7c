"""ZINC and the Peptides sets are read through PyG's loaders, here from made-up files in their formats."""

import pickle
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.error import URLError

import pytest
import torch
from support import dense

from egt_dgl.datasets import load_dataset
from egt_dgl.datasets.catalogue import NAMED
from egt_dgl.errors import MissingData

pytest.importorskip("torch_geometric")
SIZES = {"train": 8, "val": 4, "test": 4}
PATH_OF_THREE = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])


@pytest.fixture(autouse=True)
def small(monkeypatch, tmp_path, offline):
    monkeypatch.setenv("EGT_DATA", str(tmp_path / "data"))
    for name in ("ZINC", "Peptides-func", "Peptides-struct"):
        monkeypatch.setitem(NAMED, name, replace(NAMED[name], counts=(16,)))


def raw_folder(name):
    return (NAMED[name].path / NAMED[name].first).parent


def write_zinc(folder):
    """Each file has one molecule more than its index lists, and molecule i has the label i."""
    folder.mkdir(parents=True)
    for split, count in SIZES.items():
        bonds = torch.tensor([[0, 1, 0], [1, 0, 2], [0, 2, 0]], dtype=torch.int8)
        molecules = [
            {
                "atom_type": torch.tensor([0, 5, i % 2]),
                "bond_type": bonds,
                "logP_SA_cycle_normalized": torch.ones(1) * i,
            }
            for i in range(count + 1)
        ]
        (folder / f"{split}.pickle").write_bytes(pickle.dumps(molecules))
        (folder / f"{split}.index").write_text(",".join(map(str, range(1, count + 1))) + "\n")


def write_peptides(folder, targets):
    folder.mkdir(parents=True)
    for split, count in SIZES.items():
        atoms, bonds = torch.arange(27).view(3, 9) % 2, torch.zeros(4, 3, dtype=torch.long)
        graphs = [(atoms, bonds, PATH_OF_THREE, (torch.arange(targets)[None] + i) % 2.0) for i in range(count)]
        torch.save(graphs, folder / f"{split}.pt")


def test_zinc_is_the_subset_with_its_split_and_one_hot_codes():
    write_zinc(raw_folder("ZINC"))
    data = load_dataset("zinc")
    assert (data.name, data.task, data.objective, data.metric) == ("ZINC", "graph", "regression", "mae")
    assert [data.labels[rows, 0].tolist() for rows in data.splits[0]] == [[*range(1, 9)], [1, 2, 3, 4], [1, 2, 3, 4]]
    assert data.features.names == ["atom0=0", "atom0=1", "atom0=5"]
    assert dense(data.features)[:6].argmax(1).tolist() == [0, 2, 1, 0, 2, 0]
    bonds = dict(zip(map(tuple, data.edges.T.tolist()), dense(data.edge_features).argmax(1), strict=True))
    assert [bonds[edge] for edge in ((3, 4), (4, 3), (4, 5), (5, 4))] == [0, 0, 1, 1] and len(bonds) == 64


@pytest.mark.parametrize(
    ("name", "targets", "objective", "metric"),
    [("Peptides-func", 10, "binary", "ap"), ("Peptides-struct", 11, "regression", "mae")],
)
def test_the_peptides_have_their_targets_and_train(name, targets, objective, metric, egt):
    write_peptides(raw_folder(name), targets)
    data = load_dataset(name.lower().replace("-", "_"))
    assert (data.labels.shape, data.objective, data.metric) == ((16, targets), objective, metric)
    assert data.labels[:2, :3].tolist() == [[0, 1, 0], [1, 0, 1]] and (dense(data.features).sum(1) == 9).all()
    Path("s.toml").write_text(f'datasets = ["{name}"]\nmodels = ["GIN"]\nseeds = 1\n[settings]\nepochs = 1\nwidth = 8')
    egt("run s.toml")
    assert f"{name},GIN" in Path("results/s/runs.csv").read_text()


def test_what_pyg_downloads_ends_in_the_data_folder(monkeypatch, tmp_path):
    write_peptides(tmp_path / "site" / "peptidesfunc", 10)

    def download_url(_, folder):
        return shutil.make_archive(f"{folder}/archive", "zip", tmp_path / "site")

    monkeypatch.setattr("torch_geometric.datasets.lrgb.download_url", download_url)
    assert NAMED["Peptides-func"].state == "missing"
    first = load_dataset("Peptides-func")
    shutil.rmtree(tmp_path / "site")
    assert NAMED["Peptides-func"].state == "present" and load_dataset("Peptides-func").fingerprint == first.fingerprint


def test_a_failed_download_says_where_to_put_the_files(monkeypatch):
    def download_url(*_):
        raise URLError("no network")

    monkeypatch.setattr("torch_geometric.datasets.zinc.download_url", download_url)
    with pytest.raises(MissingData, match=f"no network.*Put the raw files .* in {raw_folder('ZINC')}$"):
        load_dataset("ZINC")
    assert not NAMED["ZINC"].path.exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "val.index").unlink(), "lacks val.index"),
        (lambda folder: (folder / "val.pickle").write_text("<html>"), "PyG's ZINC could not load it"),
        (lambda folder: (folder / "val.index").write_text("1,2\n"), r"holds \(14, .*not \(16,\)"),
    ],
)
def test_a_damaged_copy_is_refused_and_kept(damage, message):
    write_zinc(raw_folder("ZINC"))
    damage(raw_folder("ZINC"))
    with pytest.raises(MissingData, match=message):
        load_dataset("ZINC")
    assert (raw_folder("ZINC") / "train.pickle").exists()
