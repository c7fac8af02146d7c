"""Which split `egt train` uses, the copy of it that is saved, and cross-validation."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ring import EDGES, LINKS, node_text

from egt_dgl import load_model, train
from egt_dgl.datasets import read_dataset
from egt_dgl.errors import InputError

FILES = "--edges edges.csv --nodes nodes.csv"
TRAIN = f"train {FILES} --epochs 2 --width 8"
PARTS = np.array(["train", "validation", "test"])


@pytest.fixture(autouse=True)
def files(egt):
    """With ids that a spreadsheet would take for formulas."""
    Path("edges.csv").write_text("source,target\n" + "".join(f"@{u},@{v}\n" for u, v in LINKS))
    Path("nodes.csv").write_text(node_text("id,size,group\n", "@{i},{size},{group}"))


def read(**options):
    return read_dataset(edges="edges.csv", nodes="nodes.csv", label="group", **options)


def test_the_saved_split_is_the_one_used_and_can_be_given_again(egt):
    assert "its split in first/split.csv" in egt(f"{TRAIN} --label group --seed 3 --out first")
    split, model = pd.read_csv("first/split.csv"), load_model("first")
    assert split["id"].tolist() == [f"'@{i}" for i in range(30)]
    right = model.predict(read())["prediction"] == pd.read_csv("nodes.csv")["group"]
    assert model.scores["test"] == pytest.approx(100 * right[split["split"] == "test"].mean(), abs=0.01)
    split.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    assert "On the given split" in egt(f"{TRAIN} --label group --split shuffled.csv --out second")
    assert pd.read_csv("second/split.csv").equals(split)
    split.replace("'@4", "x").to_csv("other.csv", index=False)
    assert "other.csv, line 6, column 'id': 'x' is not an id" in egt(
        f"{TRAIN} --label group --split other.csv --out m", 1
    )


def test_a_split_file_never_replaces_the_users_nor_outlives_its_model(egt):
    Path("split.csv").write_text("mine")
    egt(f"{TRAIN} --label group --out .")
    saved = Path(json.loads(Path("model.json").read_text())["split"])
    assert Path("split.csv").read_text() == "mine" and len(pd.read_csv(saved)) == 30
    load_model(".").save(".", overwrite=True)
    assert saved.exists()
    train(read(), epochs=1, seed=1).save(".", overwrite=True)
    assert Path("split.csv").read_text() == "mine" and not saved.exists()


def test_the_split_of_links(egt):
    Path("edges.csv").write_text(EDGES)
    egt("train --edges edges.csv --task link --epochs 1 --out model")
    split = pd.read_csv("model/split.csv")
    links = split[split["link"] == 1]
    assert sorted(map(sorted, links[["source", "target"]].to_numpy().tolist())) == sorted(map(sorted, LINKS))
    assert split.groupby("split")["link"].mean().to_dict() == {"train": 1, "validation": 0.5, "test": 0.5}


def test_several_split_columns(egt):
    nodes = pd.read_csv("nodes.csv").assign(a=PARTS[np.arange(30) % 3], b=PARTS[np.arange(30) // 10])
    nodes.to_csv("nodes.csv", index=False)
    assert "On split 1 of the given 0 to 1" in egt(f"{TRAIN} --label group --split a,b --set split_seed=1 --out model")
    assert pd.read_csv("model/split.csv")["split"].tolist() == nodes["b"].tolist()
    data = 'data.Ours = {edges = "edges.csv", nodes = "nodes.csv", label = "group", split = "a,b"}'
    Path("s.toml").write_text(f'datasets = ["Ours"]\nmodels = ["MLP"]\nseeds = 1\n{data}')
    egt("run s.toml --epochs 1")
    assert pd.read_csv("results/s/runs.csv")["fold"].tolist() == [0, 1]


def test_a_split_of_indices():
    np.savez("split.npz", train=np.arange(2, 30), valid=[1], test=[0])
    data = read(split="split.npz")
    assert [data.node_ids[part].tolist() for part in data.splits[0][1:]] == [["@1"], ["@0"]]
    np.savez("split.npz", train=np.arange(30), valid=[1], test=[0])
    with pytest.raises(InputError, match=r"split\.npz: the train and validation sets overlap"):
        read(split="split.npz")


def test_folds_give_a_mean_and_a_deviation(egt):
    printed = egt(f"{TRAIN} --label group --set folds=10 --model GCN --out model")
    model = load_model("model")
    tests = [fold["test"] for fold in model.metadata.folds]
    assert len(tests) == 10 and model.scores["test"] == tests[0] and len(set(tests)) > 1
    assert "over 10 folds" in printed and f"test {np.mean(tests):.2f} ± {np.std(tests, ddof=1):.2f}" in printed
    assert ((pd.read_csv("model/split.csv") == "test").sum(axis=1) == 1).all()
    assert len(read(split="model/split.csv").splits) == 10
