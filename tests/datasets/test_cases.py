"""The files in `cases`, each of a kind that people report trouble with, read under the command line's options."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ring import LINKS
from support import dense

from egt_dgl import load_model
from egt_dgl.cli.arguments import build_parser
from egt_dgl.cli.data_options import source_options
from egt_dgl.datasets import read_dataset
from egt_dgl.errors import InputError

CASES = Path(__file__).parent / "cases"
NODES = "--edges edges.csv --nodes"
SYSTEMATIC = "--source 'Systematic Name Interactor A' --target 'Systematic Name Interactor B'"


@pytest.fixture
def read(monkeypatch):
    monkeypatch.chdir(CASES)
    return lambda line: read_dataset(**source_options(build_parser().parse_args(["inspect", *shlex.split(line)])))


def links(data, pairs=None):
    """Of a bipartite graph, by the numbers in the ids."""
    pairs = data.edges[:, data.edges[0] < len(data.sources)] if pairs is None else pairs
    return {tuple(int(re.sub(r"\D", "", x)) for x in pair) for pair in data.node_ids[pairs].T}


@pytest.mark.parametrize(
    "line",
    [
        "clicks-labelled.csv --bipartite",
        "ratings-matrix.csv --bipartite",
        "ratings-matrix.csv --task link",
        "ratings-typed-header.tsv --task link",
        "user-item.csv --task link",
        "ratings.dat --bipartite",
        "ratings.dat --bipartite --sep ::",
        "purchases-us-dates.csv --bipartite --time when",
    ],
)
def test_users_and_items(read, line):
    data = read(f"--edges {line}")
    assert (len(data.sources), data.num_nodes, data.edges.shape[1]) == (40, 64, 2 * 320)
    assert links(data) == set(pd.read_csv("user-item.csv").itertuples(index=False, name=None))


def test_rows_labelled_0_are_non_links(read):
    data = read("--edges clicks-labelled.csv --bipartite")
    unlinked = links(data, data.links.non_links)
    assert len(unlinked) == 480 and not unlinked & links(data)
    assert len(links(read("--edges clicks-labelled.csv --bipartite --all-links"))) == 800


@pytest.mark.parametrize("layout", ["", "--layout lists"])
def test_a_line_for_each_user(read, layout):
    data, lines = read(f"--edges user-lists.txt --bipartite {layout}"), Path("user-lists.txt").read_text().splitlines()
    assert (data.num_nodes, len(links(data))) == (64, 330)
    assert links(data) == {(int(user), int(item)) for user, *items in map(str.split, lines) for item in items}


def test_times_with_the_month_first(read):
    when = pd.to_datetime(pd.read_csv("purchases-us-dates.csv")["when"], format="%m/%d/%Y %H:%M")
    given = read("--edges purchases-us-dates.csv --bipartite --time when").links.given
    assert given.time.tolist() == (when - pd.Timestamp(0)).dt.total_seconds().tolist()


def test_an_adjacency_matrix(read):
    data, matrix = read("--edges adjacency-matrix.csv --task link"), pd.read_csv("adjacency-matrix.csv", index_col=0)
    assert (data.num_nodes, data.edges.shape[1]) == (30, 2 * 60)
    assert dense(data.edge_features)[:, 0].tolist() == [matrix.loc[u, v] for u, v in data.node_ids[data.edges].T]


def test_an_export_of_interactions(read):
    data = read("--edges interactions-hash-header.tsv --task link")
    assert sorted(data.node_ids) == [str(500 + i) for i in range(30)] and data.edges.shape[1] == 2 * 60
    data = read(f"--edges interactions-hash-header.tsv --task link {SYSTEMATIC} --missing-ids=-")
    assert data.num_nodes == 27 and "-" not in data.node_ids


def test_cells_that_list_neighbours(read):
    data = read("--edges cites-in-cells.csv --task link --directed")
    assert data.num_nodes == 30
    assert sorted(data.node_ids[data.edges].T.tolist()) == sorted([f"W{u}", f"W{v}"] for u, v in LINKS)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"--edges interactions-hash-header.tsv --task link {SYSTEMATIC}", r"line 10.*'-'.*line 11, 20.*--missing-ids"),
        ("--edges ratings.dat --task link", "Pass --bipartite .* or --no-bipartite"),
        ("--edges user-lists.txt --task link", "Pass --bipartite .* or --no-bipartite"),
        (f"{NODES} nodes-minus-one.csv --label label", "--missing-labels=-1 if unknown, or --missing-labels ''"),
        ("--graphs molecules-censored.csv --smiles smiles --label ic50", "'>10000' is a bound.*--censored"),
        ("--graphs molecules-censored.csv --smiles smiles --label ic50 --regression", "is a bound.*--censored"),
    ],
)
def test_two_readings_stop(read, line, message):
    if "smiles" in line:
        pytest.importorskip("rdkit")
    with pytest.raises(InputError, match=message):
        read(line)


def test_minus_one(read):
    data = read(f"{NODES} nodes-minus-one.csv --label label --missing-labels=-1")
    assert (data.label_names, np.count_nonzero(~data.labelled)) == (["0", "1"], 6)


@pytest.mark.parametrize(
    "split", ["--split train_mask,val_mask,test_mask", "--split test_mask,train_mask,val_mask", ""]
)
def test_masks(read, split):
    data, table = read(f"{NODES} nodes-masks.csv --label team {split}"), pd.read_csv("nodes-masks.csv")
    assert data.features.names == ["size"] and [len(part) for part in data.splits[0]] == [18, 6, 6]
    assert sorted(map(int, data.node_ids[data.splits[0].test])) == table["id"][table["test_mask"]].tolist()


def test_dates_and_account_numbers(read):
    data, table = read(f"{NODES} nodes-dates-and-ids.csv --label churned"), pd.read_csv("nodes-dates-and-ids.csv")
    assert data.features.names == ["size", "joined"] and "account_number: left out" in str(data.schema)
    days = (pd.to_datetime(table["joined"]) - pd.Timestamp(0)).dt.days
    assert dense(data.features)[data.in_file_order, 1].tolist() == days.tolist()


def test_wide_features_without_a_header(read):
    data = read(f"{NODES} nodes.csv --label team --features nodes-wide-no-header.csv")
    expected = np.loadtxt("nodes-wide-no-header.csv", np.float32, delimiter=",")[:, 1:]
    np.testing.assert_array_equal(dense(data.features)[data.in_file_order, 1:], expected)


def test_censored_amounts(read):
    pytest.importorskip("rdkit")
    typed, line = pd.read_csv("molecules-censored.csv")["ic50"], "--graphs molecules-censored.csv --label ic50"
    assert (
        read(f"{line} --censored bound --regression").labels[:, 0].tolist()
        == typed.str.lstrip("<>").astype(int).tolist()
    )
    data = read(f"{line} --censored unknown")
    assert data.objective == "regression" and data.labelled.tolist() == (~typed.str.contains("[<>]")).tolist()


def test_files_of_molecules_to_predictions(egt):
    pytest.importorskip("rdkit")
    printed = egt(f"train --graphs {CASES}/molecules.sdf --label logS --regression --split random --epochs 1 --out m")
    assert "logs: label to regress on, 0 unknown" in printed
    for name in ("molecules.sdf", "molecules.smi"):
        egt(f"predict m --graphs {CASES / name} --out p.csv")
        found = pd.read_csv("p.csv")
        assert found["id"].tolist() == [f"cpd{i}" for i in range(10)] and found.notna().all(axis=None)
    with pytest.warns(UserWarning):
        egt(f"predict m --graphs {CASES}/molecules-blank.csv --out p.csv")
    found = pd.read_csv("p.csv")
    assert found["id"].fillna("").tolist() == ["CCO", "", "c1ccccc1", "CCN", "", "CC(=O)O"]
    assert found["reason"].notna().tolist() == found.iloc[:, 1].isna().tolist() == [False, True, False] * 2


def test_inspect_shows_the_schema_the_counts_and_the_split(egt):
    printed = egt(f"inspect --edges {CASES}/edges.csv --nodes {CASES}/nodes-masks.csv --label team")
    for fact in ("30 nodes", "team: label of 2 classes", "15 of 'a'", "18 nodes to train on, 6 for validation, 6 to"):
        assert fact in printed
    assert "no labels" in egt(f"inspect --edges {CASES}/edges.csv") and not list(Path().iterdir())


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ("--edges ratings-matrix.csv", "--task link"),
        ("--edges user-lists.txt", "--bipartite --layout lists"),
        ("--edges cites-in-cells.csv", "--task link"),
        ("--edges clicks-labelled.csv", "--task link"),
        (f"{NODES} nodes-dates-and-ids.csv --features nodes-wide-no-header.csv", "--label churned"),
    ],
)
def test_a_saved_model_reads_its_files_again_without_options(egt, read, tmp_path, files, options):
    data = read(f"{files} {options}")
    egt(f"train {files} {options} --epochs 1 --layers 1 --out {tmp_path}/m")
    again = load_model(tmp_path / "m").read(**source_options(build_parser().parse_args(["inspect", *files.split()])))
    assert again.features.names == data.features.names and again.node_ids.tolist() == data.node_ids.tolist()
    assert np.array_equal(again.edges, data.edges) and np.array_equal(dense(again.features), dense(data.features))
    egt(f"predict {tmp_path}/m {files} --out {tmp_path}/p.csv")
