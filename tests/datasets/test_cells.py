"""What a column's cells are read as: numbers, dates, identifiers, text and labels; and by a model, as in training."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ring import GROUPS
from support import dense

from egt_dgl.compat.reading import former_sources
from egt_dgl.datasets import read_dataset
from egt_dgl.datasets.sources import Source
from egt_dgl.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def nodes(cells, title="x", sep=","):
    rows = [["id", title, "group"], *([str(i), f'"{cells[i % len(cells)]}"', GROUPS[i]] for i in range(30))]
    return "\n".join(map(sep.join, rows))


def first(data, count):
    return dense(data.features)[data.in_file_order][:count, 0].tolist()


def as_model(trained, text):
    """`text` as a model reads it that was trained on the data `trained`."""
    Path("new.csv").write_text(text, encoding="utf-8")
    return Source.for_model(trained.reading, {"edges": "edges.csv", "nodes": "new.csv"}).load()


@pytest.mark.parametrize("sep", [",", ";", "\t"])
@pytest.mark.parametrize(
    "cells",
    [
        ["7,039.5", "950", "-1,000"],
        ["7.039,5", "950", "-1.000"],
        ["7 039,5", "950,0", "−1\u202f000"],
        ["7'039.5", "950", "-1'000"],
        ["$7,039.50", "$950", "($1,000)"],
        ["7.039,50 €", "950 €", "-1.000 €"],
        ["703950%", "95000 %", "-1e5%"],
    ],
)
def test_amounts_with_one_reading(ring, cells, sep):
    assert first(ring(nodes=nodes(cells, sep=sep)), 3) == [7039.5, 950, -1000]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,050", "950"], "may be 1050 or a fraction; pass --decimal"),
        (["1.5", "2.5", "1,5"], r"'1,5' is not a plain number.*decimal mark is '\.'"),
        (["$5", "€5"], r"sums in \$ and €"),
        (["1", "2", "3", "<0.5"], "is a bound.*--censored"),
        (["01/02/2020", "03/04/2020"], "--date-order dmy if the day is first, or --date-order mdy"),
        (["13/02/2020", "14/02/2020", "02/13/2020"], "'02/13/2020' is not a date like"),
        (["2020-01-01", "2020-01-02", "2020-02-30"], "'2020-02-30' is not a date"),
        (["C", "c", "N"], "pass --no-exact-case or --exact-case"),
    ],
)
def test_cells_that_stop_the_reading(ring, cells, message):
    with pytest.raises(InputError, match=message):
        ring(nodes=nodes(cells))


def test_another_column_shows_the_decimal_mark(ring):
    text = "id;x;y;group\n" + "".join(f"{i};1.05{i % 10};0,5;{GROUPS[i]}\n" for i in range(30))
    assert first(ring(nodes=text), 2) == [1050, 1051]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%y", "%d-%b-%y", "%B %d, %Y"),
        *("%Y-%m-%dT01:00:00+01:00", "%m/%d/%Y 12:00 AM", "%d.%m.%Y, 0:00", "%a %b %d 00:00:00 +0000 %Y"),
    ],
)
def test_dates_are_amounts(ring, form):
    cells = [pd.Timestamp(day).strftime(form) for day in ("2020-01-14", "2020-02-03")]
    np.testing.assert_array_equal(first(ring(nodes=nodes([*cells, ""])), 3), [18275, 18295, np.nan])


def test_dates_in_a_frame(ring):
    ring()
    frame = pd.DataFrame({"id": range(30), "x": pd.date_range("2020-01-14", periods=30), "group": GROUPS})
    for x in (frame["x"], frame["x"].dt.date, frame["x"].dt.tz_localize("UTC")):
        assert first(read_dataset(edges="edges.csv", nodes=frame.assign(x=x), label="group"), 2) == [18275, 18276]


def test_a_model_reads_as_in_training(ring):
    dates, amounts = ring(nodes=nodes(["02/13/2020", "02/03/2020"])), ring(nodes=nodes(["1.050,5", "950"], sep=";"))
    assert first(as_model(dates, nodes(["02/03/2020"])), 1) == [18295]
    assert first(as_model(dates, nodes(["2020-02-03"])), 1) == [18295]
    assert first(as_model(amounts, nodes(["1.050"], sep=";")), 1) == [1050]
    assert first(as_model(amounts, nodes(["1.5"])), 1) == [1.5]
    assert first(ring(nodes=nodes(["02/03/2020"]), date_order="mdy"), 1) == [18295]


SPREAD = [7919 * i * i % 89_999_999 + 10_000_000 for i in range(30)]


@pytest.mark.parametrize(
    ("title", "cells", "names"),
    [
        ("member", SPREAD, ["(constant)"]),
        ("CustomerNo", range(100, 130), ["(constant)"]),
        ("phone", [f"+49 30 {x}" for x in SPREAD], ["(constant)"]),
        ("address", [f"10.0.{i}.{i}" for i in range(30)], ["(constant)"]),
        ("zip_code", [10115, 20095], ["zip_code=10115", "zip_code=20095"]),
        ("age:token", [18, 25], ["age:token=18", "age:token=25"]),
        ("population", [7**i % 10 ** (3 + i % 6) for i in range(30)], ["population"]),
        ("created", range(1_600_000_000, 1_600_000_030), ["created - 1600000000"]),
        ("copy_number", [1, 2, 3], ["copy_number"]),
        ("paid", range(30), ["paid"]),
        ("age", ["<30", "30-40", ">40"], ["age=30-40", "age=<30", "age=>40"]),
        ("colour", ["Red", "red", "Red", "Blue", "Red."], ["colour=Blue", "colour=Red"]),
    ],
)
def test_identifiers_codes_and_amounts(ring, title, cells, names):
    assert ring(nodes=nodes(cells, title)).features.names == names


def test_free_text(ring):
    cells = [f"A note on {'cats' if i % 2 else 'dogs'}, number w{i}" for i in range(30)]
    data = ring(nodes=nodes(cells))
    words = dense(data.features)[data.in_file_order]
    assert words.shape == (30, 1024) and words[0] @ words[2] > words[0] @ words[1] > 0
    again = as_model(data, nodes([cells[0].upper()]))
    assert again.features.names == data.features.names and (dense(again.features)[0] == words[0]).all()


def labelled(ring, cells, **options):
    return ring(nodes=nodes(cells), label="x", ignore=["group"], **options)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["EU", "NA", "AS"], "--missing-labels=NA if unknown"),
        (["a", "b", "?"], r"--missing-labels='\?' if unknown"),
        (["1", "2", "unknown"], "--missing-labels=unknown"),
        (["0.0", "1.0", "-999.0"], "--missing-labels=-999.0"),
        ([*(i + 0.5 for i in range(20)), -999], "--missing-labels=-999"),
        (["1", "2", ">10"], "is a bound.*--censored.*--no-regression"),
        ([f"{i + 1} nM" for i in range(30)], "may be numbers or classes"),
        (["a|b", "b|c", "c|d"], "--multi-label"),
    ],
)
def test_labels_with_two_readings(ring, cells, message):
    with pytest.raises(InputError, match=message):
        labelled(ring, cells)


def test_labels_with_one_reading(ring):
    for cells, names in ((["-1", "1"], None), (["-1", "-2", "0"], None), (["Yes", "no", "yes", "yes"], ["no", "yes"])):
        data = labelled(ring, cells)
        assert (data.label_names, data.objective) == (names or sorted(cells), "classes")


def test_minus_one_among_several_labels(ring):
    text = "id,p,q\n" + "".join(f"{i},{i % 2},{i % 3 - 1}\n" for i in range(30))
    with pytest.raises(InputError, match="--missing-labels=-1 if it means unknown, or --regression"):
        ring(nodes=text, label="p,q")
    data = ring(nodes=text, label="p,q", missing_labels="-1")
    np.testing.assert_array_equal(data.labels[data.in_file_order][:3], [[0, np.nan], [1, 0], [0, 1]])


def test_bounds_in_a_column_of_their_own(ring):
    text = "id,relation,value\n" + "".join(f"{i},{'=>'[i % 2]},{i}.5\n" for i in range(30))
    with pytest.raises(InputError, match=r"line 3, column 'relation': '>' makes 'value' a bound.*--censored"):
        ring(nodes=text, label="value")
    data = ring(nodes=text, label="value", censored="unknown")
    assert data.labelled[data.in_file_order].tolist() == [True, False] * 15


def test_what_an_earlier_release_stored_keeps_its_reading(ring):
    rows = (f"{i},{SPREAD[i]},2020-01-0{1 + i % 2},{('Red', 'red')[i % 2]},{i % 3 - 1}\n" for i in range(30))
    ring()
    Path("new.csv").write_text("id,account,day,colour,group\n" + "".join(rows) + "Total,1,,Red,1\n")
    with pytest.warns(UserWarning, match="'-1' may be a label"):
        data = former_sources(Source(edges="edges.csv", nodes="new.csv", label="group"))[1].load()
    assert data.features.names == ["account", "colour=Red", "colour=red", "day=", "day=2020-01-01", "day=2020-01-02"]
    assert (data.num_nodes, data.label_names) == (31, ["-1", "0", "1"])
