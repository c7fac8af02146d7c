"""`egt train`, `predict` and `evaluate` on several tables, as a user runs them."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import REAL_DATA, ROOT

from benchmarks.relational.shop import shop
from docs.tools.examples import run_examples
from egt_dgl import load_model, train
from egt_dgl.datasets import read_dataset
from egt_dgl.errors import InputError


def test_from_files_to_the_next_month(egt):
    tables, targets = shop(12_000)
    Path("shop").mkdir()
    for name, table in tables.items():
        table.to_parquet(f"shop/{name}.parquet", index=False)
    is_next = targets["date"] == targets["date"].max()
    targets[~is_next].to_csv("churn.csv", index=False)
    today = targets[is_next][::-1].rename(columns={"customer_id": "Customer_ID"})
    today.to_csv("later.csv", index=False)
    stranger = today[:1].assign(Customer_ID=999)
    pd.concat([today, stranger]).drop(columns="churn").to_csv("today.csv", index=False)

    printed = egt("train --tables shop --targets churn.csv --time date --label churn --epochs 1 --out model")
    assert "days after its date" in printed and "boosting on aggregates" in printed and "The graph" in printed
    egt("predict model --tables shop --targets today.csv --out p.csv --explain why.csv --explain-ids 7")
    found, why = pd.read_csv("p.csv"), pd.read_csv("why.csv")
    pd.testing.assert_frame_equal(found[["Customer_ID", "date"]], pd.read_csv("today.csv"))
    score = 100 * roc_auc_score(today["churn"], found["probability_1"][:-1])
    assert score > 85 and f"{score:.2f}" in egt("evaluate model --tables shop --targets later.csv")
    assert {*why["kind"]} == {"table", "row", "column"} and {*why["Customer_ID"]} == {7}
    assert why.query("kind == 'table'")["name"].iloc[0] in ("orders", "earlier labels")

    assert "an input" in egt("predict model --tables shop --targets today.csv --out shop/orders.parquet", 1)
    Path("shop/products.parquet").unlink()
    assert "the table products" in egt("predict model --tables shop --targets today.csv --out q.csv", 1)
    with pytest.raises(InputError, match="the model's `read`"):
        load_model("model").predict(read_dataset(tables=tables, targets=targets, label="churn"))


def test_earlier_labels_are_remembered(few_trees_and_resamples):
    """Here they are all that there is to know."""
    truth = np.random.default_rng(0).normal(size=100)
    targets = pd.DataFrame([(key, f"2024-0{month}-01") for month in range(1, 8) for key in range(100)])
    targets = targets.set_axis(["site_id", "date"], axis=1).assign(load=np.tile(truth, 7) + np.linspace(0, 0.01, 700))
    tables = {"sites": pd.DataFrame({"site_id": range(100)})}
    model = train(read_dataset(tables=tables, targets=targets[:600], label="load"), epochs=1)
    found = model.predict(model.read(tables=tables, targets=targets[600:].drop(columns="load")))
    assert np.abs(found["prediction"] - truth).mean() < 0.2


def test_a_label_on_the_edges(egt):
    rng = np.random.default_rng(0)
    edges = pd.DataFrame({"source": rng.integers(0, 40, 900), "target": rng.integers(0, 40, 900), "day": range(900)})
    edges["fraud"] = np.where(edges["target"] % 4 == 0, "yes", "no")
    edges[:800].to_csv("paid.csv", index=False)
    edges.assign(fraud=edges["fraud"][:800]).to_csv("all.csv", index=False)
    egt("train --edges paid.csv --label fraud --time day --epochs 1 --out model")
    egt("predict model --edges all.csv --out p.csv")
    found = pd.read_csv("p.csv")
    assert found[["source", "target", "day"]].equals(edges.drop(columns="fraud"))
    assert found["prediction"][800:].tolist() == edges["fraud"][800:].tolist()


def test_an_unclear_time_is_stated_in_the_draft_of_the_schema(egt):
    tables, targets = shop(3000)
    Path("shop").mkdir()
    tables["orders"] = tables["orders"].rename(columns={"date": "placed"}).assign(sent=lambda x: x["placed"])
    for name, table in tables.items():
        table.to_csv(f"shop/{name}.csv", index=False)
    targets.assign(outcome=targets["churn"]).to_csv("churn.csv", index=False)
    assert "placed, sent" in egt("inspect --tables shop --targets churn.csv --label churn --write shop.toml", 1)
    draft = Path("shop.toml")
    draft.write_text(draft.read_text().replace("placed = {}", 'placed = { role = "time" }'))
    printed = egt("inspect --tables shop.toml --label churn")
    assert all(x in printed for x in ("placed: time", "customer_id: reference to customers", "outcome: ignored"))


@pytest.mark.skipif(not (REAL_DATA / "relational").exists(), reason="the relational sets are not in EGT_DATA")
def test_the_tutorial_on_formula_1(egt):
    """The manual only shows these blocks, as their data is not bundled."""
    Path("f1").mkdir()
    for file in (REAL_DATA / "relational/f1").iterdir():
        Path("f1", file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    page = (
        (ROOT / "docs/tutorials/tables.md").read_text("utf-8").replace("```py", "```python").replace("```bash", "```sh")
    )

    def run(line):
        if line.startswith("egt "):
            egt(line[4:] + " --epochs 1" * line.startswith("egt train"))

    list(run_examples(page, run))
    found = pd.read_csv("predictions.csv")
    assert found["driverId"].equals(pd.read_csv("today.csv")["driverId"])
    ferrari_mclaren_mercedes_and_verstappen = {1, 830, 832, 844, 846, 847, 857}
    assert {*found.nlargest(4, "probability_True")["driverId"]} <= ferrari_mclaren_mercedes_and_verstappen
