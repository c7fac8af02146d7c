"""A molecule's descriptors are the same under every version of RDKit, and its conditions are features."""

import numpy as np
import pandas as pd
import pytest

from egt_dgl import load_model, train
from egt_dgl.datasets import read_dataset
from egt_dgl.datasets.molecule_descriptors import _PROPERTIES, molecule_descriptors

pytest.importorskip("rdkit")


def test_the_counts_that_rdkit_has_changed_are_our_own():
    counted = ["NumHBA", "NumRotatableBonds", "NumRings", "NumAromaticRings", "NumSaturatedRings", "NumHeterocycles"]
    expected = {
        "CCn1ccnc1": [1, 1, 1, 1, 0, 1],  # only the nitrogen with a free lone pair accepts
        "C1CN2CCC1CC2": [1, 0, 2, 0, 2, 2],  # three equal rings, of which two are independent
        "OC(=O)CCc1ccc2ccccc2c1": [1, 3, 2, 2, 0, 0],
    }
    numbers = molecule_descriptors(tuple(expected))[0]
    assert numbers[:, [_PROPERTIES.index(name) for name in counted]].tolist() == list(expected.values())


def test_a_molecule_that_rdkit_cannot_read_back_keeps_its_own_descriptors():
    numbers, counts = molecule_descriptors((r"Cc1ccc2c(c1)-n1-c(=O)/c=c\c(=O)-n-2-c2cc(C)ccc2-1", "C"))
    assert numbers[0, _PROPERTIES.index("amw")] == pytest.approx(290.3, abs=2.1) and counts[0].nnz > 40 > counts[1].nnz


def test_every_candidate_sees_the_solvent_and_the_temperature(tmp_path):
    rng = np.random.default_rng(0)
    length, solvent, heat = rng.integers(1, 30, 300), rng.integers(3, size=300), rng.normal(300, 10, 300)
    table = pd.DataFrame({"smiles": ["O" + "C" * x for x in length], "solvent": np.array(["a", "b", "c"])[solvent]})
    table = table.assign(heat=np.where(np.arange(300) % 50, heat, np.nan), y=2.0 * solvent + (heat - 300) / 10)
    data = read_dataset(graphs=table, smiles="smiles", label="y", regression=True, split="random", numeric=["heat"])
    model = train(data, epochs=12, width=16, layers=1, learning_rate=0.02)
    model.save(tmp_path)
    assert load_model(tmp_path).embeddings(data).equals(model.embeddings(data))
    assert model.tried["validation"].max() < 0.6 * model.scores["trivial"] and model.scores["no_graph"] < 0.4
