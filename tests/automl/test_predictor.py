"""From files to predictions, through `egt train` and `egt predict`."""

import io
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ring import EDGES, NODES, edge_text
from support import dense, needs_real_data, write_communities

from egt_dgl import load_model, train
from egt_dgl.automl import checkpoint
from egt_dgl.datasets import from_arrays, read_dataset
from egt_dgl.datasets.catalogue import BUNDLE
from egt_dgl.errors import InputError
from egt_dgl.nn.models.model import Model

FILES = "--edges edges.csv --nodes nodes.csv"


def table(path):
    return pd.read_csv(path, keep_default_na=False)


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    return train(read_dataset(**write_communities(tmp_path_factory.mktemp("data")), label="group"), "EGT", epochs=1)


def test_nodes_on_an_unseen_graph_in_any_order(egt):
    write_communities(".")
    printed = egt(f"train {FILES} --label group --out model --epochs 40")
    assert (
        "letter: categorical, 3 values" in printed
        and "A trivial predictor (the commonest class) on test 50.00" in printed
    )
    write_communities(".", nodes=60, seed=1)
    nodes = table("nodes.csv")
    nodes.drop(columns="group").to_csv("nodes.csv", index=False)
    printed = egt(
        f"predict model {FILES} --no-remembered-labels --out first.csv --embeddings vectors.csv --attention weights.csv"
    )
    assert "Wrote 60 rows" in printed
    first = table("first.csv")
    assert list(first) == ["id", "prediction", "probability_=007", "probability_None"] and first["id"].equals(
        nodes["id"]
    )
    assert (first["prediction"] == nodes["group"].replace("=007", "'=007")).mean() > 0.85
    assert table("vectors.csv").shape == (60, 65)
    assert list(table("weights.csv")) == ["source", "target", "layer", "head_0", "head_1", "head_2", "head_3"]
    nodes.drop(columns="group").iloc[::-1, ::-1].assign(extra=1).to_csv("nodes.csv", index=False)
    table("edges.csv").iloc[::-1, ::-1].to_csv("edges.csv", index=False)
    egt(f"predict model {FILES} --no-remembered-labels --out second.csv")
    pd.testing.assert_frame_equal(table("second.csv").iloc[::-1].reset_index(drop=True), first)


def test_features_at_prediction_must_fit(egt):
    write_communities(".")
    egt(f"train {FILES} --label group --out model --epochs 1")
    assert "--nodes" in egt("predict model --edges edges.csv --out p.csv", 1)
    assert "is an input" in egt(f"predict model {FILES} --out nodes.csv", 1)
    nodes = table("nodes.csv")
    nodes.replace({"letter": {"x": "new"}}).to_csv("nodes.csv", index=False)
    with pytest.warns(UserWarning, match="unseen in training are ignored, such as 'new'"):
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
    egt(f"train {FILES} --task link --out model --epochs 8 --width 16 --metric rocauc")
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
    parts = ["train"] * 42 + ["validation"] * 14 + ["test"] * 14  # each has every star
    rows = (f"g{i},{1000 + 10.5 * n},{parts[i]}\n" for i, n in enumerate(sizes))
    Path("graphs.csv").write_text("id,mass,part\n" + "".join(rows))
    Path("nodes.csv").write_text(
        "id,graph\n" + "".join(f"{i}-{j},g{i}\n" for i, n in enumerate(sizes) for j in range(n))
    )
    Path("edges.csv").write_text(
        "a,b\n" + "".join(f"{i}-0,{i}-{j}\n" for i, n in enumerate(sizes) for j in range(1, n))
    )
    options = "--label mass --regression --split part --out model --epochs 10 --layers 1 --width 16 --batch-size 16"
    with pytest.warns(UserWarning, match="14 of the 14 test graphs and 14 of the 14 validation graphs are repeated"):
        printed = egt(f"train {FILES} --graphs graphs.csv {options}")
    scores = load_model("model").scores
    assert "graphs repeated from" in printed and (scores["test_known"], scores["test_new"]) == (scores["test"], None)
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
def test_ogb_scores_are_the_evaluators(name, one_baseline):
    from sklearn.metrics import roc_auc_score

    data = read_dataset(name)
    model = train(data, epochs=1, layers=1, width=16, refit=False)
    found, truth = model.predict(data).iloc[data.splits[0].test, 1], data.labels[data.splits[0].test, 0]
    expected = 100 * roc_auc_score(truth, found) if name.endswith("bace") else np.sqrt(np.mean((found - truth) ** 2))
    assert model.scores["test"] == pytest.approx(expected, rel=1e-3)


def test_a_model_is_replaced_only_on_request_and_never_by_half(tmp_path, monkeypatch, one_baseline):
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


def test_saves_and_loads_at_once_do_not_fail_each_other(tmp_path, one_baseline):
    data = read_dataset(**write_communities(tmp_path), label="group")
    models, folder = [train(data, epochs=1, seed=seed, width=8) for seed in (0, 1)], tmp_path / "model"

    def save_and_load(model):
        for _ in range(10):
            model.save(folder, overwrite=True, with_split=True)
            assert checkpoint.load(folder)[0].seed in (0, 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save_and_load, models * 2))
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 4}, "has format 4"),
        ({"scalings": {"nodes": {"centre": [np.nan], "spread": [1] * 4}}}, r"model\.json: scalings.nodes.centre holds"),
        ({"scalings": {"nodes": {"centre": ["inf"], "spread": [1] * 4}}}, "not finite"),
        ({"scalings": {"nodes": {"centre": [1e300], "spread": [1] * 4}}}, "too large for float32"),
        ({"by_class": [{"f1": np.inf}]}, "by_class.f1 holds"),
        ({"scores": {}}, "scores are incomplete"),
        ({"metric": "speed"}, "unknown metric"),
        ({"model": "x"}, r"model\.json: .*unknown model"),
        ({"reading": {"directed": "sideways"}}, r"model\.json: reading"),
        ({"settings": {"width": 2**20}}, "do not fit"),
        ({"settings": {"layers": 10**9}}, "do not fit"),
        (
            {"scalings": {"nodes": {"centre": [0], "spread": [1]}}},
            "1 centres and 1 spreads, which do not fit 4 columns",
        ),
        ({"scalings": {"nodes": {"centre": [], "spread": [1] * 4}}}, "0 centres"),
        ({"scalings": {"nodes": {"centre": [0], "spread": [0] * 4}}}, "not a positive number"),
        ({"scalings": {}}, "scalings.nodes does not go with"),
        ({"objective": "regression"}, "scalings.targets does not go with"),
        ({"label_names": ["a", "b", "c"]}, "do not fit"),
        ({"task": "x"}, "task = 'x'"),
        ({"settings": {"heads": 2, "label_inputs": True}}, "do not match their checksum"),
        ({"label_names": ["b", "a"]}, "do not match their checksum"),
        ({"label_hops": 1}, "do not match their checksum"),
        ({"reading": {"directed": True}}, "do not match their checksum"),
        (None, "is damaged"),
    ],
)
def test_a_damaged_model(tmp_path, small_model, change, message):
    small_model.save(tmp_path)
    metadata = json.loads((tmp_path / "model.json").read_text())
    metadata |= change or {}
    if "checksum" not in message:
        metadata["checksum"] = checkpoint._checksum(metadata)
    (tmp_path / ("model.json" if change else metadata["weights"])).write_text(json.dumps(metadata))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


@pytest.mark.parametrize("value", [np.nan, np.inf, None])
def test_weights_that_match_their_checksum_are_still_checked(tmp_path, value):
    model = train(read_dataset(**write_communities(tmp_path), label="group"), epochs=1, width=8)
    weights = model.network.state_dict()
    bias = weights.pop("classifier.bias")
    checkpoint.save(tmp_path, model.metadata, weights | ({"classifier.bias": bias * value} if value else {}), False)
    with pytest.raises(InputError, match=r"safetensors: .*classifier\.bias" if value else r"Missing.*classifier\.bias"):
        load_model(tmp_path)


def test_the_schema_is_printed_first_and_saved(egt):
    data = read_dataset(**write_communities("."), label="group")
    printed = egt(f"train {FILES} --label group --epochs 1 --width 8 --out model")
    assert str(load_model("model").schema) == str(data.schema)
    assert printed.index("group: label") < printed.index("A random split: 72 nodes") < printed.index("Selected")


def test_edges_run_at_prediction_as_they_did_in_training():
    edges, labels = np.random.default_rng(0).integers(30, size=(2, 60)), np.arange(30) % 2
    one_way, both_ways = (from_arrays(edges, np.eye(30), labels, directed=x) for x in (True, False))
    model = train(both_ways, epochs=1, width=8)
    with pytest.warns(UserWarning, match="their reverses are added"):
        assert model.predict(one_way).equals(model.predict(both_ways))
    with pytest.raises(InputError, match="pass directed=True"):
        train(one_way, epochs=1, width=8).predict(both_ways)


def test_format_1_still_loads(tmp_path):
    folder = Path(__file__).parent / "format1"
    model = load_model(folder)
    found = model.predict(model.read(**write_communities(tmp_path, nodes=20)))
    pd.testing.assert_frame_equal(found, table(folder / "predictions.csv"), check_dtype=False, atol=1e-5)


def test_a_saved_model_keeps_its_own_reading(egt):
    """Release 0.1.0 took the first two columns as the ends, and 1 and 1.0 as two nodes."""
    Path("edges.csv").write_text(edge_text("id,source,target\n", "{k},{u}.0,{v}"))
    egt("train --edges edges.csv --task link --epochs 1 --out model")
    assert load_model("model").read(edges="edges.csv").num_nodes == 30
    metadata = json.loads(Path("model/model.json").read_text())
    metadata["format"] = 1
    metadata["reading"] = {"task": "link", "source": "id", "target": "source", "directed": False}
    Path("model/model.json").write_text(json.dumps(metadata))
    assert load_model("model").read(edges="edges.csv").num_nodes == 60 + 30
    assert "has no column 'sorce'" in egt("predict model --edges edges.csv --source sorce --out p.csv", 1)


def test_other_formats_and_spellings_predict_the_same(egt):
    nodes = pd.read_csv(io.StringIO(NODES)).assign(kind=lambda x: x["id"] % 3)
    Path("edges.csv").write_text(EDGES)
    nodes.to_csv("nodes.csv", index=False)
    egt(f"train {FILES} --label group --categorical kind --epochs 1 --out model")
    egt(f"predict model {FILES} --out first.csv")
    Path("edges.txt").write_text(edge_text("# A ring\n", "{u} {v}.0"))
    nodes.astype({"kind": float}).rename(columns={"id": "user_id"}).to_csv("nodes.csv", encoding="utf-16")
    egt("predict model --edges edges.txt --nodes nodes.csv --out second.csv")
    assert table("second.csv").equals(table("first.csv"))


def test_embeddings_cost_no_second_pass_and_precision_is_a_flag(egt, monkeypatch):
    write_communities(".")
    egt(f"train {FILES} --label group --epochs 1 --precision bf16 --model EGT --set label_inputs=false --out model")
    assert load_model("model").metadata.settings["precision"] == "bf16"
    passes, encode = [], Model.encode
    monkeypatch.setattr(Model, "encode", lambda *arguments: passes.append(1) or encode(*arguments))
    egt(f"predict model {FILES} --out p.csv --embeddings vectors.csv")
    assert len(passes) == 1 and len(table("p.csv")) == len(table("vectors.csv")) == 120


@pytest.mark.parametrize("name", ["EGT", "GT", "NAGphormer", "MLP"])
def test_sparse_columns_train_as_dense_ones_do(name):
    flags = np.random.default_rng(0).random((30, 20)) < 0.1
    nodes = pd.read_csv(io.StringIO(NODES)).join(pd.DataFrame(flags.astype(int)))
    data = read_dataset(edges=pd.read_csv(io.StringIO(EDGES)), nodes=nodes, label="group")
    full = data.with_features(replace(data.features, values=dense(data.features)))
    assert data.features.values is not full.features.values
    losses = []
    for form in (data, full):
        model = train(form, name, epochs=1, width=8, on_epoch=lambda curves: losses.append(curves["loss"][0]))
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    pd.testing.assert_frame_equal(model.predict(data), model.predict(full), atol=1e-5)


def test_many_kinds_of_edge_take_little_memory():
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.integers(2000, size=(10_000, 3)), columns=["source", "target", "kind"])
    nodes = pd.DataFrame({"id": range(2000), "group": rng.integers(2, size=2000)})
    data = read_dataset(edges=edges, nodes=nodes, label="group", edge_features=["kind"], categorical=["edges:kind"])
    train(data, "EGT", epochs=1, width=8)  # whatever it imports is not to be counted
    tracemalloc.start()
    train(data, "EGT", epochs=1, width=8).predict(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * data.edges.shape[1] * data.edge_features.width / 10
