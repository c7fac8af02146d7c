"""Damaged files give data or an `InputError`, and nothing else. EGT_FUZZ=3000 runs that many rounds of each."""

import os
import random
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from ring import EDGES, edge_text, node_text

from egt_dgl.datasets import read_dataset
from egt_dgl.datasets.io.columns import Column, text_order
from egt_dgl.datasets.io.formats.dialect import Line, TextLayout
from egt_dgl.datasets.io.formats.text import even_cells, uneven_cells
from egt_dgl.errors import InputError

ROUNDS = int(os.environ.get("EGT_FUZZ", 8))
CASES = Path(__file__).parent / "cases"
PIECES = [
    *(*',;\t| \n\n"#%:-.[]{}0', "::", "\r", "\x01", "\xa0", "é", "²", "٣", "NA", "Total", "-1", "1e999", ">5", "1.050"),
    *("9" * 30, "2020-13-45", "1/2/2020", "$$$$\n", "source", "id", '""', "\n\n", "\n# x\n"),
]
LINKS, NODES = {"task": "link"}, {"edges": "edges.csv", "label": "group"}
MIXED = '{i},"1.0{k},5",{k1}.01.2020,"[1, {k}]",some words on w{k},{group}'
SAMPLES = {
    "e.csv": ("edges", LINKS, EDGES),
    "e.txt": ("edges", LINKS, edge_text("# p q\n", "{u} {v} 1")),
    "e.edgelist": ("edges", LINKS, edge_text("", "{u} {v} {{'w': 1.5}}")),
    "e.sif": ("edges", LINKS, edge_text("", "g{u} pp g{v}")),
    "n.csv": ("nodes", NODES, node_text("id,x,day,vector,note,group\n", MIXED)),
    "f.json": ("features", {"edges": "edges.csv"}, '{"0": [1, 2], "1": [2], "2": []}'),
    "gin.txt": ("path", {}, "2\n2 0\n0 1 1\n1 1 0\n3 1\n0 2 1 2\n1 1 0\n1 1 0\n"),
    "adjacency-matrix.csv": ("edges", LINKS, None),
    "ratings-matrix.csv": ("edges", LINKS, None),
    "cites-in-cells.csv": ("edges", LINKS, None),
    "user-lists.txt": ("edges", {"bipartite": True}, None),
    "ratings.dat": ("edges", {"bipartite": True}, None),
    "clicks-labelled.csv": ("edges", LINKS, None),
    "purchases-us-dates.csv": ("edges", {**LINKS, "time": "when"}, None),
    "nodes-masks.csv": ("nodes", {**NODES, "label": "team"}, None),
    "nodes-wide-no-header.csv": ("features", {"edges": "edges.csv"}, None),
    "molecules.sdf": ("graphs", {"label": "logS"}, None),
    "molecules.smi": ("graphs", {}, None),
}


def damaged(text, rng):
    if rng.random() < 0.3:
        text = text[: int(len(text) * rng.random() ** 4)]
    for _ in range(rng.randint(1, 3)):
        at, piece = int(len(text) * rng.random() ** 2), rng.choice(PIECES)
        if rng.random() < 0.2:
            text = text.replace(text[at : at + 1] or ",", piece)
        else:
            text = text[:at] + piece + text[at + rng.choice([0, 1, 1, 5]) :]
    return text


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file(write, name):
    role, options, text = SAMPLES[name]
    if role == "graphs":
        pytest.importorskip("rdkit")
    write("edges.csv", EDGES)
    for seed in range(ROUNDS):
        write(name, damaged(text or (CASES / name).read_text(), random.Random(f"{name} {seed}")))
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            data = read_dataset(**{role: name}, **options)
            assert data.edges.min(initial=0) >= 0 and data.edges.max(initial=0) < data.num_nodes, seed


def test_the_quick_parser_agrees_with_the_general_one():
    rng, compared = random.Random(0), 0
    for _ in range(10 * ROUNDS):
        separator = rng.choice(",; \t")
        pieces = ["a", "1", "a", "1", '"x"', f'"x{separator}\ny"', '"x""y"', 'x"y', " ", ""]
        rows = [["".join(rng.choices(pieces, k=rng.choice([1, 1, 1, 2]))) for _ in range(2)] for _ in range(2)]
        body = "".join(separator.join(row) + "\n" for row in [["p", "q"], *rows])
        if (quick := even_cells(body, separator, 2)) is not None:
            general = uneven_cells("f", body, TextLayout(separator, Line(1, 0, ""), [], None, 2))
            cells = [[[x.strip() for x in column.to_pylist()] for column in found] for found in (quick, general)]
            assert cells[0] == cells[1], repr(body)
            compared += 1
    assert compared > ROUNDS


def test_whole_numbers_act_as_their_text():
    rng = np.random.default_rng(0)
    for digits in range(1, 19):
        cells = [str(x // 10 ** rng.integers(digits)) for x in rng.integers(10**digits, size=50)]
        column = Column.of(cells)
        assert column.cells.tolist() == cells
        assert column.values[text_order(column.distinct)].tolist() == sorted(set(cells))
