"""What a target sees: aggregates against plain pandas, and nothing from after its date."""

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks.relational.shop import shop
from egt_dgl import load_model, train
from egt_dgl.automl.candidates.entities import CANDIDATES
from egt_dgl.automl.ensemble import NETWORK, Member
from egt_dgl.datasets import read_dataset
from egt_dgl.datasets.relational.aggregates import aggregates
from egt_dgl.datasets.relational.paths import Paths
from egt_dgl.settings import Settings
from egt_dgl.tasks import find_task

TABLES, TARGETS = shop(6000)
DATES = TARGETS["date"].unique()
ORDERS = TABLES["orders"].assign(order_id=range(6000), channel=["web", "shop", "phone"] * 2000)
ITEMS = pd.DataFrame({"order_id": np.arange(9000) % 6000, "weight": np.random.default_rng(0).random(9000)})
TABLES = {**TABLES, "orders": ORDERS, "items": ITEMS}


def columns(data):
    return pd.DataFrame({x.name: x.values for x in aggregates(Paths(data, np.arange(len(data.labels))))})


def with_another_future(date, targets=TARGETS):
    """Change every cell of every row from `date` on, drop some of those rows, and flip the open labels."""
    rng, is_later = np.random.default_rng(1), ORDERS["date"] >= date
    later = ORDERS[is_later]
    later = later.assign(
        customer_id=rng.integers(0, 70, len(later)),
        product_id=rng.integers(0, 1000, len(later)),
        date=date + pd.to_timedelta(rng.integers(0, 300, len(later)), "D"),
        quantity=later["quantity"] * 1000,
        amount=-1e9,
        channel=rng.choice(["app", "web"], len(later)),
    )
    orders = pd.concat([ORDERS[~is_later], later[5:]]).sort_index()
    items = ITEMS.assign(weight=ITEMS["weight"].mask(ITEMS["order_id"].isin(later["order_id"]), 77))
    is_open = targets["date"] + pd.Timedelta(days=30) > date
    return {**TABLES, "orders": orders, "items": items}, targets.assign(churn=targets["churn"] ^ is_open.astype(int))


def test_aggregates_are_those_of_plain_pandas():
    data = read_dataset(tables=TABLES, targets=TARGETS, label="churn", horizon="30d")
    found, expected = columns(data), []
    scales = {
        x.name: x
        for name in TABLES
        for x in data.reading["relational"]["scalings"][name]["numbers"]
        for x in [pd.Series(x, name=x["name"])]
    }
    for key, date in TARGETS[["customer_id", "date"]][::7].itertuples(index=False):
        past = ORDERS[ORDERS["date"] < date].sort_values("date")
        own, now = past[past["customer_id"] == key], past["date"].max()
        month = own[own["date"] > now - pd.Timedelta(days=30)]
        labels = TARGETS.query("customer_id == @key and date < @date")["churn"]
        price = own["product_id"].map(TABLES["products"]["price"])[-20:].mean()
        expected.append(
            {
                "orders: count": len(own),
                "orders: count in 1 periods": len(month),
                "orders: distinct days of all": own["date"].dt.date.nunique(),
                "orders: distinct product_id of all": own["product_id"].nunique(),
                "orders: time since the last": (now - own["date"].max()) / pd.Timedelta(days=30),
                "orders: sum of quantity in 1 periods": month["quantity"].sum() / scales["quantity"]["spread"],
                "orders: mean product_id > price of the last 20": (price - scales["price"]["centre"])
                / scales["price"]["spread"],
                "orders < items: count": ITEMS["order_id"].isin(own["order_id"]).sum(),
                "earlier labels: count": len(labels),
            }
        )
    expected = pd.DataFrame(expected).add_prefix("customer_id < ")
    np.testing.assert_allclose(found[expected.columns][::7], expected, atol=2e-3)


def test_a_label_is_an_input_once_its_window_has_closed():
    def seen(tables=TABLES, **options):
        found = columns(read_dataset(tables=tables, targets=TARGETS, label="churn", **options))
        return found["customer_id < earlier labels: count"][TARGETS["customer_id"] == 0].tolist()

    assert seen(horizon="30 days") == seen(horizon="0") == [0, 1, 2, 3, 4, 5]
    assert seen(horizon="31") == [0, 0, 1, 2, 3, 4]
    frozen = {"customers": TABLES["customers"], "orders": ORDERS[ORDERS["date"] < DATES[3]]}
    assert seen(frozen, horizon="30d") == [0, 1, 2, 3, 3, 3]


@pytest.mark.parametrize(("dates", "has_season"), [(12, False), (30, True)])
def test_the_season_is_an_input_only_if_training_covers_a_year(dates, has_season):
    targets = pd.DataFrame({"customer_id": 0, "date": pd.date_range("2023", periods=dates, freq="30D")})
    data = read_dataset(tables=TABLES, targets=targets.assign(churn=np.arange(dates) % 2), label="churn")
    assert ("time of the year, sin" in columns(data)) == has_season


def test_the_split_is_in_order_of_time_and_no_window_crosses_it():
    data = read_dataset(tables=TABLES, targets=TARGETS, label="churn", horizon="60d")
    split = find_task("entity").split(data, Settings(), 0, 0).split
    assert [TARGETS["date"][rows].unique().tolist() for rows in split[::2]] == [list(DATES[:3]), [DATES[5]]]


def test_no_bit_of_a_prediction_moves_with_later_rows(tmp_path, few_trees_and_resamples):
    """Every candidate is held to that, whether the later rows change after the training or before it."""
    targets = TARGETS.assign(
        split=TARGETS["date"].map(dict(zip(DATES, ["train"] * 3 + ["val", "test", "test"], strict=True)))
    )
    asked = np.flatnonzero(targets["date"] <= DATES[4])
    tables, changed = with_another_future(DATES[4], targets)
    models = [
        train(read_dataset(tables=x, targets=y, label="churn"), epochs=2, refit=False)
        for x, y in ((TABLES, targets), (tables, changed))
    ]

    @torch.no_grad()
    def outputs(model, tables, targets):
        prediction = model.prediction(model.read(tables=tables, targets=targets))
        members = [Member(name=name) for name in [NETWORK, *(x.name for x in CANDIDATES)]]
        return np.hstack(
            [prediction.outputs_of(x, np.arange(len(targets))) for x in members if x.name in (NETWORK, *model.arrays)]
        )

    expected = outputs(models[0], TABLES, targets)
    for model in models:
        found = outputs(model, tables, changed)
        assert np.array_equal(found[asked], expected[asked]) and not np.array_equal(found, expected)
    models[0].save(tmp_path / "model")
    saved = load_model(tmp_path / "model")
    first, second = (
        x.predict(x.read(tables=y, targets=z)) for x, y, z in ((models[0], TABLES, targets), (saved, tables, changed))
    )
    pd.testing.assert_frame_equal(first.loc[asked], second.loc[asked], check_exact=True)


@pytest.mark.parametrize("is_dated", [True, False])
def test_an_edge_sees_neither_its_own_label_nor_those_of_its_time(is_dated):
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.integers(0, 12, (400, 4)), columns=["source", "target", "step", "rating"])
    edges, options = (edges, {"time": "step"}) if is_dated else (edges.drop(columns="step"), {})
    model = read_dataset(edges=edges, label="rating", regression=True, **options)
    as_of = model.targets.as_of
    is_later = as_of >= np.quantile(as_of, 0.7, method="lower")
    changed = read_dataset(
        edges=edges.assign(rating=edges["rating"] + 5 * is_later), label="rating", regression=True, **options
    )
    before, after, is_first = columns(model), columns(changed), as_of <= as_of[is_later].min()
    pd.testing.assert_frame_equal(before[is_first], after[is_first], check_exact=True)
    assert not before.equals(after)
