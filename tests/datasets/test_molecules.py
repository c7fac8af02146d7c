"""Tables of SMILES."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import REAL_DATA, dense, needs_real_data

from egt_dgl.datasets import load_dataset, read_dataset
from egt_dgl.errors import InputError

pytest.importorskip("rdkit")

RINGS = ["c1ccccc1", "C1CC1", "C1CCC1", "C1CCCC1", "C1CCCCC1", "c1ccncc1", "c1ccoc1", "c1ccsc1", "C1CCOC1", "C1CCNC1"]
SMILES = [side + ring for ring in RINGS for side in ("C", "O", "CC", "OC")]
TABLE = pd.DataFrame({"mol_id": [f"m{i}" for i in range(40)], "structure": SMILES, "polar": [0, 1] * 20})


def test_scaffolds_stay_together():
    data = read_dataset(graphs=TABLE, smiles="structure", label="polar")
    assert (data.sizes[0], np.count_nonzero(data.edges[1] < 7)) == (7, 14)  # toluene
    assert [len(set(part // 4)) for part in data.splits[0]] == [8, 1, 1] and [len(x) for x in data.splits[0]] == [
        32,
        4,
        4,
    ]
    assert read_dataset(graphs=TABLE, smiles="structure", label="polar", split="random").splits == ()
    with pytest.raises(InputError, match="'m0' is not a molecule: RDKit cannot read"):
        read_dataset(graphs=TABLE, smiles="mol_id", label="polar")


def test_from_a_file_to_predictions(egt):
    Path("m.csv").write_text(TABLE.to_csv(index=False) + "bad,C1CC,unsure\n")
    with pytest.warns(UserWarning, match="m.csv, line 42: 1 rows have no molecule.*'C1CC': RDKit cannot read"):
        egt("train --graphs m.csv --smiles structure --label polar --epochs 2 --layers 1 --out model")
        again = read_dataset(graphs="m.csv", smiles="structure", label="polar", split="model/split.csv")
    assert [len(part) for part in again.splits[0]] == [32, 4, 4] and again.label_names == ["0", "1"]
    Path("new.csv").write_text("smiles,note\nCC O,x\nO,x\n,x\nC,x\n")
    with pytest.warns(UserWarning) as caught:
        egt("predict model --graphs new.csv --out p.csv")
    assert "new.csv, line 2, 4: 2 rows have no molecule" in str(caught[0].message)
    found = pd.read_csv("p.csv").fillna({"id": ""})
    assert found["id"].tolist() == ["CC O", "O", "", "C"] and found["prediction"].isna().tolist() == [True, False] * 2


@needs_real_data
def test_features_and_split_are_those_of_ogb():
    theirs = load_dataset("ogbg-molesol")
    table = pd.read_csv(REAL_DATA / "ogb/ogbg_molesol/mapping/mol.csv.gz")
    ours = read_dataset(graphs=table, label=table.columns[0])
    written = ours.node_ids[ours.edges]  # the atoms are in canonical order, and their ids count them as written
    order = np.lexsort(written)
    assert (written[:, order] == theirs.edges).all() and np.allclose(ours.labels, theirs.labels)
    for kind, rows in (("features", np.argsort(ours.node_ids)), ("edge_features", order)):
        mine, other = getattr(ours, kind), getattr(theirs, kind)
        assert mine.names == other.names and not (mine.values[rows] != other.values).sum()
    assert [part.tolist() for part in ours.splits[0]] == [part.tolist() for part in theirs.splits[0]]


@needs_real_data
def test_the_twelve_tasks_of_tox21():
    table = pd.read_csv(REAL_DATA / "smiles/tox21.csv.gz", nrows=100)
    data = read_dataset(graphs=table, smiles="smiles", label=list(table.columns[:12]))
    assert (data.objective, data.item_ids[0]) == ("binary", "TOX3021") and data.label_names[0] == "NR-AR"
    np.testing.assert_array_equal(data.labels, table.iloc[:, :12])


@pytest.mark.parametrize(
    "text", ["CCO a\n\nCCN b\n", "CCO\ta\t7\nCCN\tb\t8", "CCO,a\nCCN,b", "SMILES Name x\nCCO a 1\nCCN b 2"]
)
def test_smi_files(write, text):
    data = read_dataset(write("m.smi", text))
    assert (data.smiles.tolist(), data.item_ids.tolist()) == (["CCO", "CCN"], ["a", "b"])


def test_a_faulty_record_of_an_sd_file_keeps_its_place(write):
    text = (Path(__file__).parent / "cases/molecules.sdf").read_text().replace(" O   0", " Zz  0", 1)
    with pytest.warns(UserWarning, match="record 1: 1 rows have no molecule"):
        data = read_dataset(graphs=write("m.sdf", text), label="logS", regression=True, split="random")
    assert data.file_rows.skipped == {0: "cpd0"} and data.item_ids[0] == "cpd1" and len(data.labels) == 9


def test_an_empty_line_among_smiles_is_a_row(write):
    with pytest.warns(UserWarning, match="line 3: 1 rows have no molecule"):
        data = read_dataset(graphs=write("m.csv", "smiles\nCCO\n\nCCN\n\n\n"))
    assert data.file_rows.skip_reasons == {1: "the SMILES is blank"}


def test_every_spelling_of_a_molecule_gives_the_same_graph():
    from rdkit import Chem

    def graph(smiles):
        data = read_dataset(graphs=pd.DataFrame({"smiles": [smiles]}))
        parts = (data.features, data.edge_features)
        return data.smiles[0], data.edges.tobytes(), *((*x.names, dense(x).tobytes()) for x in parts)

    molecules = "C[C@@H](O)Cc1ccccc1", "C[C@H](O)Cc1ccccc1", "C/C=C/[C@@H](N)C(=O)O", "C[C@H]1CC[C@@H](O)CC1"
    molecules += "C[C@H](O)[C@@H](C)O", "C[S@](=O)c1ccccc1"
    for smiles in molecules:
        assert {graph(x) for x in Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 4, 1)} == {graph(smiles)}
    assert graph(molecules[0])[2] != graph(molecules[1])[2]
    assert graph("[CH3:7][C@@H](O)CC1=CC=CC=[CH:2]1") == graph(molecules[0])


def test_stereochemistry_does_not_depend_on_rdkit_s_setting(request):
    from rdkit import Chem

    table, was_legacy = pd.DataFrame({"smiles": ["C/C=C/[C@@H](N)C(=O)O"]}), Chem.GetUseLegacyStereoPerception()
    request.addfinalizer(lambda: Chem.SetUseLegacyStereoPerception(was_legacy))
    for is_legacy in (True, False):
        Chem.SetUseLegacyStereoPerception(is_legacy)
        data = read_dataset(graphs=table)
        assert "node1=1" in data.features.names and "edge1=2" in data.edge_features.names  # R and E
        assert Chem.GetUseLegacyStereoPerception() == is_legacy


def test_a_cxsmiles_block_is_no_name(write):
    data = read_dataset(write("m.smi", "C[C@H](N)O |&1:1| a\nC[C@H](N)[C@H](C)O |&1:1,3|\tb\nCCO c"))
    assert data.item_ids.tolist() == ["a", "b", "c"] and data.sizes.tolist() == [4, 6, 3]
    assert read_dataset(graphs=write("m.csv", "smiles\nC[C@H](N)O |&1:1|\nCCO |$a;b;c$|\n")).sizes.tolist() == [4, 3]


def test_the_conditions_of_a_measurement_are_features():
    table = pd.read_csv(Path(__file__).parent / "cases/molecule-conditions/solubility.csv")
    table = table.rename(columns={"solvent": "medium"}).assign(T_K=298.0 + table.index, twice=2 * table["logs"])
    data = read_dataset(graphs=table, label="logs")
    assert {name.split(":")[0] for name in data.graph.collection.features.names} == {"medium", "t_k"}
    assert len(np.unique(dense(data.graph.collection.features)[:, 1:], axis=0)) == table["medium"].nunique()


def test_a_second_molecule_is_named_after_the_first(egt):
    TABLE.assign(partner=SMILES[::-1]).to_csv("m.csv", index=False)
    printed = egt("inspect --graphs m.csv --smiles structure --smiles partner --label polar")
    assert "structure: smiles" in printed and "partner: a further molecule" in printed


def test_several_labels_of_an_assay():
    table = TABLE.assign(smiles=SMILES, call=["Active", "inactive", None, "active"] * 10, ki=np.arange(40) + 0.5)
    data = read_dataset(graphs=table, label="call,ki")
    assert data.targets.is_binary == (True, False) and "call: binary label, 10 unknown" in str(data.schema)
    np.testing.assert_array_equal(data.labels[:4, 0], [1, 0, np.nan, 1])
    table["ki relation"] = ["=", ">"] * 20
    with pytest.raises(InputError, match="'>' makes 'ki' a bound"):
        read_dataset(graphs=table, label="call,ki")
    assert np.isnan(read_dataset(graphs=table, label="call,ki", censored="unknown").labels).sum(0).tolist() == [10, 20]


def test_other_columns_of_molecules_count_only_if_named():
    table = TABLE.assign(weight=range(40), **{"log solubility pH 6.8": range(40)})
    assert read_dataset(graphs=table, smiles="structure", label="polar").graph.collection.features is None
    data = read_dataset(graphs=table, smiles="structure", label="polar", numeric=["weight"])
    assert data.graph.collection.features.names == ["weight"]
    data = read_dataset(graphs=table, smiles="structure", label="polar,weight")
    assert (data.objective, data.metric, data.targets.is_binary) == ("mixed", "rank-correlation", (True, False))
