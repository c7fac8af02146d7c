"""Several tables: where they are read from, and their keys, references, times and horizon."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
import torch
from support import REAL_DATA

from benchmarks.relational.shop import shop
from egt_dgl.datasets import read_dataset
from egt_dgl.datasets.relational.database import DAY
from egt_dgl.datasets.relational.horizon import estimate_horizon
from egt_dgl.datasets.relational.paths import Paths
from egt_dgl.errors import InputError

TABLES, TARGETS = shop(3000)


def roles(data, role):
    return {
        f"{name}.{column}": table.columns[column].references
        for name, table in data.schema.tables.items()
        for column in table.having(role)
    }


def read(**changes):
    return read_dataset(tables={**TABLES, **changes}, targets=TARGETS, label="churn")


def write_folder(path):
    path.mkdir()
    for name, table in TABLES.items():
        table.to_csv(path / f"{name}.csv", index=False)
    (path / "README.txt").write_text("An export.")
    TARGETS[:5].to_csv(path / "older targets.csv", index=False)


def write_workbook(path):
    with pd.ExcelWriter(path) as book:
        for name, table in TABLES.items():
            table.to_excel(book, sheet_name=name, index=False)


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        for name, table in TABLES.items():
            table.to_sql(name, connection, index=False)


def write_duckdb(path):
    with duckdb.connect(path) as connection:
        for name, table in TABLES.items():
            connection.from_df(table).create(name)


@pytest.mark.parametrize(
    ("name", "write"),
    [("shop", write_folder), ("shop.xlsx", write_workbook), ("shop.db", write_sqlite), ("other.db", write_duckdb)],
)
def test_every_form_and_its_schema_file_give_the_same_data(egt, tmp_path, name, write):
    write(tmp_path / name)
    expected = read_dataset(tables=dict(sorted(TABLES.items())), targets=TARGETS, label="churn").fingerprint
    assert read_dataset(tables=name, targets=TARGETS, label="churn").fingerprint == expected
    (tmp_path / "shop/older targets.csv").unlink(missing_ok=True)
    assert "customer_id: reference to customers" in egt(f"inspect --tables {name} --write shop.toml")
    assert read_dataset(tables="shop.toml", targets=TARGETS, label="churn").fingerprint == expected


@pytest.mark.skipif(not (REAL_DATA / "relational").exists(), reason="the relational sets are not in EGT_DATA")
def test_formula_1_as_published():
    data = read_dataset(tables=REAL_DATA / "relational/f1")
    parents = {"raceid": "races", "driverid": "drivers", "constructorid": "constructors", "circuitid": "circuits"}
    references = roles(data, "reference")
    assert len(references) == 13 and all(parents[name.split(".")[1]] == x for name, x in references.items())
    assert len(roles(data, "id")) == 9 and list(roles(data, "time")) == ["races.date"]
    assert data.graph.node_type("results").times[0] == pd.Timestamp("2008-03-16").timestamp()
    assert data.graph.node_type("drivers").times is None


@pytest.mark.parametrize(
    ("key", "reference", "spell"),
    [("id", "customer_id", int), ("CustomerID", "Billing Customer ID", int), ("id", "buyer", "c-{}".format)],
)
def test_references_are_found_by_names_and_by_values(key, reference, spell):
    def renamed(table, name):
        return table.assign(customer_id=table["customer_id"].map(spell)).rename(columns={"customer_id": name})

    tables = {**TABLES, "customers": renamed(TABLES["customers"], key), "orders": renamed(TABLES["orders"], reference)}
    expected = {f"orders.{reference.lower()}": "customers", "orders.product_id": "products"}
    assert roles(read_dataset(tables=tables), "reference") == expected


def test_a_database_states_its_foreign_keys(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript(
            "CREATE TABLE staff (id, pay); CREATE TABLE calls (answered_by REFERENCES staff (id), minutes);"
            "INSERT INTO staff VALUES (1, 5), (2, 7); INSERT INTO calls VALUES (1, 2), (1, 1), (2, 2);"
        )
    assert roles(read_dataset(tables=tmp_path / "a.db"), "reference") == {"calls.answered_by": "staff"}


def test_keys_without_a_table_become_one():
    payments = pd.DataFrame(
        {"sender": [1, 2, 3, 1], "receiver": [2, 3, 1, 3], "date": pd.date_range("2024", periods=4)}
    )
    targets = pd.DataFrame({"account_id": [1, 9], "date": "2024-01-03", "bad": [0, 1]})
    found = roles(read_dataset(tables={"payments": payments}, targets=targets, label="bad"), "reference")
    assert len(found) == 3 and len({*found.values()}) == 1


def test_a_date_that_was_written_later_is_no_input():
    last = TABLES["orders"].groupby("customer_id")["date"].max()
    data = read(customers=TABLES["customers"].assign(last_order=last))
    assert data.schema.tables["customers"].role("last_order") == "ignore"
    assert data.fingerprint == read().fingerprint


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"orders": TABLES["orders"].assign(paid=lambda x: x["date"]).rename(columns={"date": "sent"})}, "sent, paid"),
        ({"orders": TABLES["orders"].assign(customer_id=lambda x: "c" + x["customer_id"].astype(str))}, "not keys"),
        (
            {"orders": TABLES["orders"].assign(date=lambda x: (x["date"] - pd.Timestamp("1900")).dt.days)},
            "may date the rows",
        ),
        ({"orders": TABLES["orders"].assign(date=1), "notes": 5}, "dictionary of DataFrames"),
        (
            {
                "staff": pd.DataFrame({"staff_id": range(30)}),
                "calls": pd.DataFrame({"caller_id": [*range(30), 3], "minutes": 2}),
            },
            "customers, staff",
        ),
    ],
)
def test_two_readings_and_bad_input_stop(changes, message):
    with pytest.raises(InputError, match=message):
        read(**changes)


def test_targets_need_a_key_and_a_date_like_those_of_the_tables():
    for targets, options, message in [
        (TARGETS.drop(columns="date"), {}, "no column of dates"),
        (TARGETS.drop(columns="customer_id"), {}, "none of its columns refers"),
        (TARGETS.assign(date=np.arange(len(TARGETS))), {"time": "date"}, "only one of them holds dates"),
        (TARGETS.assign(date=TARGETS["date"].mask(TARGETS.index == 7)), {}, "row 7.*no date"),
        (TARGETS, {"horizon": "soon"}, "length of time"),
    ]:
        with pytest.raises(InputError, match=message):
            read_dataset(tables=TABLES, targets=targets, label="churn", **options)


def test_unix_times_in_any_unit_are_dates():
    orders = TABLES["orders"].rename(columns={"date": "timestamp"})
    milliseconds = (orders["timestamp"] - pd.Timestamp(0)) // pd.Timedelta("1ms")
    assert read(orders=orders.assign(timestamp=milliseconds)).fingerprint == read().fingerprint


@pytest.mark.parametrize("steps", [1, 2, 4])
@pytest.mark.parametrize("is_binary", [False, True])
def test_overlapping_windows_are_noticed(steps, is_binary):
    rng = np.random.default_rng(0)
    weekly = rng.poisson(rng.gamma(1, 0.3, (500, 1)), (500, 30))
    sums = np.lib.stride_tricks.sliding_window_view(weekly, steps, 1).sum(2)
    entities, weeks = np.indices(sums.shape).reshape(2, -1)
    labels = (sums > 0 if is_binary else sums).reshape(-1, 1).astype(float)
    assert estimate_horizon(entities, weeks * 7.0 * DAY, labels) == (7 * DAY, steps)


@pytest.mark.parametrize("days", [30, 60])
def test_churn_is_known_once_its_own_window_has_closed(days):
    """Customers who have left stay away, so that the labels alone look as if their windows were longer."""
    tables, _ = shop(30_000)
    orders, parts = tables["orders"], []
    for date in pd.date_range("2023-03-01", periods=18, freq="30D"):
        buyers = orders["customer_id"][orders["date"].between(date, date + pd.Timedelta(days=days))]
        known = tables["customers"].query("joined < @date")[["customer_id"]]
        parts.append(known.assign(date=date, churn=~known["customer_id"].isin(buyers)))
    assert read_dataset(tables=tables, targets=pd.concat(parts), label="churn").schema.horizon == f"{days} days"


def test_a_key_belongs_to_the_table_that_it_is_named_for():
    """Each order has one payment, whose amounts happen to be distinct and named like their table."""
    orders = TABLES["orders"].assign(order_id=range(3000))
    payments = pd.DataFrame({"order_id": range(3000), "payment": np.arange(3000) / 7})
    data = read_dataset(tables={"shop_orders": orders, "payments": payments})
    assert list(roles(data, "id")) == ["shop_orders.order_id"] and "payments.payment" in roles(data, "feature")
    assert np.array_equal(*(data.graph.node_type(x).times for x in ("payments", "shop_orders")))


def test_values_show_a_reference_only_where_chance_cannot():
    airports = pd.DataFrame({"faa": ["EWR", "JFK", "MIA"], "height": [18, 13, 8]})
    crews = pd.DataFrame({"crew_id": range(1, 5), "phone": range(5551, 5555)})
    flights = pd.DataFrame({"origin": ["EWR", "JFK"] * 4, "dest": ["MIA", "EWR"] * 4, "meal_id": [1, 2, 3, 4] * 2})
    tables = {"airports": airports.assign(phone=range(5561, 5564)), "crews": crews, "flights": flights}
    found = roles(read_dataset(tables=tables), "reference")
    assert found == {"flights.origin": "airports", "flights.dest": "airports", "flights.meal_id": "meal_id"}


def test_years_date_the_rows_or_reading_stops():
    games = pd.DataFrame({"playerID": [1, 2] * 3, "yearID": [2001, 2002, 2003] * 2, "runs": range(6)})
    targets = games.rename(columns={"runs": "next"}).drop_duplicates(["playerID", "yearID"])
    data = read_dataset(tables={"games": games}, targets=targets, label="next", time="yearID")
    assert data.graph.node_type("games").times.tolist() == games["yearID"].tolist()
    options = {"targets": targets.rename(columns={"yearID": "season"}), "label": "next", "time": "season"}
    with pytest.raises(InputError, match="'yearid': may date the rows"):
        read_dataset(tables={"games": games}, **options)
    with pytest.warns(UserWarning, match="no row of games has a date"):
        read_dataset(tables={"games": games.drop(columns="yearID")}, **options)


@pytest.mark.parametrize("library", ["torch_geometric", "dgl"])
def test_a_heterograph_is_seen_as_of_a_date(library):
    module, ends = pytest.importorskip(library), torch.tensor([[0, 0, 1, 0], [0, 1, 1, 2]])
    prices, days, labels = torch.tensor([[1.0], [2.0], [6.0]]), torch.tensor([1, 2, 3, 4]), torch.tensor([0, 1])
    if library == "dgl":
        graph = module.heterograph({("user", "buys", "item"): tuple(ends)})
        graph.nodes["item"].data["feat"], graph.nodes["user"].data["label"], graph.edata["time"] = prices, labels, days
    else:
        buys = {"edge_index": ends, "time": days}
        graph = module.data.HeteroData(user={"num_nodes": 2, "y": labels}, item={"x": prices}, user__buys__item=buys)
        graph = module.transforms.ToUndirected()(graph)
    targets = pd.DataFrame({"user_id": [0, 0, 0, 1], "time": [2, 4, 5, 5], "leaves": [0, 1, 0, 1]})
    data = read_dataset(tables=graph, targets=targets, label="leaves", time="time")
    buys, _ = (x for x in Paths(data, np.arange(4)).histories if x.is_near)
    assert (buys.end - buys.start).tolist() == [1, 2, 3, 1]
    assert [data.graph.node_type(x).features.width for x in ("user", "item")] == [0, 1]
