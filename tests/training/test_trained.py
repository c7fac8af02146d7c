"""From files to predictions, through `egt train` and `egt predict`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import needs_real_data, write_communities

from egt_dgl import load_model, train
from egt_dgl.datasets import read_dataset
from egt_dgl.datasets.catalogue import BUNDLE
from egt_dgl.errors import InputError

FILES = "--edges edges.csv --nodes nodes.csv"


def table(path):
    return pd.read_csv(path, keep_default_na=False)


def test_nodes_on_an_unseen_graph_in_any_order(egt):
    write_communities(".")
    printed = egt(f"train {FILES} --label group --out model --epochs 40")
    assert (
        "letter: categorical, 3 values" in printed
        and "trivial predictor (the commonest class) on test 50.00" in printed
    )
    write_communities(".", nodes=60, seed=1)
    egt(f"predict model {FILES} --out first.csv --embeddings vectors.csv --attention weights.csv")
    first, nodes = table("first.csv"), table("nodes.csv")
    assert list(first) == ["id", "prediction", "probability_=007", "probability_NA"] and first["id"].equals(nodes["id"])
    assert (first["prediction"] == nodes["group"].replace("=007", "'=007")).mean() > 0.85
    assert table("vectors.csv").shape == (60, 65)
    assert list(table("weights.csv")) == ["source", "target", "layer", "head_0", "head_1", "head_2", "head_3"]
    nodes.drop(columns="group").iloc[::-1, ::-1].assign(extra=1).to_csv("nodes.csv", index=False)
    table("edges.csv").iloc[::-1, ::-1].to_csv("edges.csv", index=False)
    egt(f"predict model {FILES} --out second.csv")
    pd.testing.assert_frame_equal(table("second.csv").iloc[::-1].reset_index(drop=True), first)


def test_features_at_prediction_must_fit(egt):
    write_communities(".")
    egt(f"train {FILES} --label group --out model --epochs 1")
    assert "--nodes" in egt("predict model --edges edges.csv --out p.csv", 1)
    assert "is an input" in egt(f"predict model {FILES} --out nodes.csv", 1)
    nodes = table("nodes.csv")
    nodes.replace({"letter": {"x": "new"}}).to_csv("nodes.csv", index=False)
    with pytest.warns(UserWarning, match="unseen in training are ignored, such as 'letter=new'"):
        egt(f"predict model {FILES} --out p.csv")
    nodes.drop(columns="size").to_csv("nodes.csv", index=False)
    assert "nodes.csv: has no column 'size'" in egt(f"predict model {FILES} --out p.csv", 1)


def test_nodes_and_edges_may_share_a_column_name(tmp_path):
    files = write_communities(tmp_path)
    table(files["edges"]).assign(letter=lambda x: x.index % 3, size=lambda x: x.index % 2).to_csv(
        files["edges"], index=False
    )
    data = read_dataset(**files, label="group", edge_features=["letter", "size"], categorical=["edges:size"])
    assert data.edge_features.names == ["letter", "size=0", "size=1"]
    model = train(data, epochs=1)
    pd.testing.assert_frame_equal(model.predict(model.read(**files)), model.predict(data))


def test_links(egt):
    write_communities(".")
    egt(f"train {FILES} --task link --out model --epochs 20")
    assert load_model("model").scores["test"] > 65
    Path("pairs.csv").write_text("a,b\nn0,n2\nn0,n61\n")
    egt(f"predict model {FILES} --pairs pairs.csv --out scored.csv")
    assert (
        table("scored.csv")["target"].tolist() == ["n2", "n61"]
        and table("scored.csv")["probability"].is_monotonic_decreasing
    )
    egt(f"predict model {FILES} --out new.csv")
    assert (
        0 < table("new.csv").groupby("source").size().max() <= 10 and table("new.csv").merge(table("edges.csv")).empty
    )


def test_graph_regression_in_the_targets_unit(egt):
    sizes = [2 + i % 7 for i in range(70)]
    Path("graphs.csv").write_text("id,mass\n" + "".join(f"g{i},{1000 + 10.5 * n}\n" for i, n in enumerate(sizes)))
    Path("nodes.csv").write_text(
        "id,graph\n" + "".join(f"{i}-{j},g{i}\n" for i, n in enumerate(sizes) for j in range(n))
    )
    Path("edges.csv").write_text(
        "a,b\n" + "".join(f"{i}-0,{i}-{j}\n" for i, n in enumerate(sizes) for j in range(1, n))
    )
    egt(f"train {FILES} --graphs graphs.csv --label mass --regression --out model --epochs 40 --batch-size 16")
    scores = load_model("model").scores
    assert scores["test"] < scores["trivial"] / 3
    egt(f"predict model {FILES} --out p.csv --attention weights.csv")
    np.testing.assert_allclose(table("p.csv")["prediction"], table("graphs.csv")["mass"], atol=12)


@pytest.mark.parametrize("name", ["EGT", "GIN", "GT", "Graphormer"])
def test_a_saved_model_predicts_as_before(name, tmp_path):
    data = read_dataset(BUNDLE / "MUTAG")
    model = train(data, name, epochs=1, layers=2)
    model.save(tmp_path)
    again = load_model(tmp_path)
    pd.testing.assert_frame_equal(again.predict(again.read(BUNDLE / "MUTAG")), model.predict(data))
    assert set(model.predict(data)["prediction"]) <= {"-1", "1"}


@needs_real_data
@pytest.mark.parametrize("name", ["ogbg-molbace", "ogbg-molesol"])
def test_ogb_scores_are_the_evaluators(name):
    from sklearn.metrics import roc_auc_score

    data = read_dataset(name)
    model = train(data, epochs=1, layers=1, width=16)
    found, truth = model.predict(data).iloc[data.split.test, 1], data.labels[data.split.test, 0]
    expected = 100 * roc_auc_score(truth, found) if name.endswith("bace") else np.sqrt(np.mean((found - truth) ** 2))
    assert model.scores["test"] == pytest.approx(expected, rel=1e-3)


def test_a_model_is_replaced_only_on_request_and_never_by_half(tmp_path, monkeypatch):
    data, folder = read_dataset(**write_communities(tmp_path), label="group"), tmp_path / "model"
    first, second = (train(data, epochs=1, seed=seed) for seed in (0, 1))
    first.save(folder)
    with pytest.raises(InputError, match="already holds a model"):
        second.save(folder)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*model\.json"):
        patch.setattr(Path, "write_text", lambda *_, **__: (_ for _ in ()).throw(OSError(28, "No space left")))
        second.save(folder, overwrite=True)
    assert load_model(folder).predict(data).equals(first.predict(data))
    second.save(folder, overwrite=True)
    assert load_model(folder).predict(data).equals(second.predict(data)) and len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "has format 2"),
        ({"settings": {"width": 2**20}}, "do not fit"),
        ({"settings": {"layers": 10**9}}, "do not fit"),
        ({"task": "x"}, "task = 'x'"),
        (None, "is damaged"),
    ],
)
def test_a_damaged_model(tmp_path, change, message):
    train(read_dataset(**write_communities(tmp_path), label="group"), epochs=1).save(tmp_path)
    card = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / ("model.json" if change else card["weights"])).write_text(json.dumps({**card, **(change or {})}))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


def test_format_1_still_loads(tmp_path):
    folder = Path(__file__).parent / "format1"
    model = load_model(folder)
    found = model.predict(model.read(**write_communities(tmp_path, nodes=20)))
    pd.testing.assert_frame_equal(found, table(folder / "predictions.csv"), check_dtype=False, atol=1e-5)
