"""Models of earlier releases read new files as those releases did. `tests/released` holds whole models."""

import pytest
from ring import node_text
from support import dense

from egt_dgl.compat.reading import FormerSource, upgrade_reading

READING = {"task": "node", "id": "id", "source": "source", "target": "target", "directed": False}


def read(write, cell, number, **reading):
    content = {"format": number, "objective": "classes", "reading": READING | reading, "reading_rules": 2}
    nodes = write("nodes.csv", node_text("id|x|y|group\n", "{i}|" + cell + "|0,5|{group}").replace("|", ";"))
    return FormerSource.for_model(upgrade_reading(content), {"edges": "edges.csv", "nodes": nodes}).load()


@pytest.fixture(autouse=True)
def _edges(ring):
    ring()


def test_a_short_year_keeps_its_century(write):
    data = read(write, "13-Mar-70", 2, dates=["x"])
    assert dense(data.features)[0, 0] == 36_596 and not data.labelled.any()  # 13 March 2070


def test_a_dot_is_the_decimal_mark_in_format_1(write):
    found = [dense(read(write, "1.050", number, numeric=["x"]).features)[0, 0] for number in (1, 2)]
    assert found == [pytest.approx(1.05), 1050]


def test_the_earliest_models_take_ids_and_categories_as_typed(write):
    write("edges.csv", "source,target\n1,1.0\n")
    for rules, count in ((1, 2), (2, 1)):
        content = {"format": 1, "objective": "binary", "reading": READING | {"task": "link"}, "reading_rules": rules}
        assert FormerSource.for_model(upgrade_reading(content), {"edges": "edges.csv"}).load().num_nodes == count
