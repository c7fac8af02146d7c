"""The schema is a value, one registry knows the formats, and reading a CSV imports nothing that it does not use."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter
from ring import EDGES, NODES, check_ring

from egt_dgl.datasets import from_arrays, read_dataset
from egt_dgl.datasets.io import registry
from egt_dgl.datasets.schema import Schema
from egt_dgl.datasets.sources import Source
from egt_dgl.errors import InputError


def test_a_schema_prints_and_survives_json(ring):
    schema, adapter = ring().schema, TypeAdapter(Schema)
    assert [(x.role, x.type) for x in schema.tables["nodes"].columns.values()] == [
        ("id", None),
        ("feature", "numeric"),
        ("label", "categorical"),
    ]
    assert str(schema).splitlines()[:3] == ["nodes.csv: 30 rows", "  id: id", "  size: numeric"]
    assert adapter.validate_json(adapter.dump_json(schema)) == schema


def test_what_a_model_remembers_is_a_hint_and_what_the_user_gives_is_not(ring, write):
    reading = ring().reading
    tables = {"edges": write("e.csv", EDGES.replace("source,target", "from,to")), "nodes": "nodes.csv"}
    assert Source.for_model(reading, tables).load().features.names == ["size"]
    with pytest.raises(InputError, match="has no column 'source'"):
        Source.for_model(reading, {**tables, "source": "source"}).load()


@pytest.mark.parametrize("suffix", [".parquet", ".pq", ".xlsx", ".xlsm"])
def test_a_format_of_tables_serves_for_splits_too(ring, tmp_path, suffix):
    parts = pd.DataFrame({"id": range(30), "split": ["train", "validation", "test"] * 10})
    with (tmp_path / f"parts{suffix}").open("wb") as file:
        parts.to_excel(file, index=False) if "xls" in suffix else parts.to_parquet(file)
    data = ring(split=f"parts{suffix}")
    assert sorted(map(int, data.node_ids[data.splits[0].test])) == list(range(2, 30, 3))


def test_a_new_format_is_one_entry(write, monkeypatch):
    def read(path, request):
        return registry.frames.frame_table(str(path), pd.read_json(path, lines=True))

    monkeypatch.setitem(registry.FORMATS, ".jsonl", registry.Format(read))
    for name, text in (("e", EDGES), ("n", NODES)):
        pd.read_csv(write("x.csv", text)).to_json(f"{name}.jsonl", orient="records", lines=True)
    check_ring(read_dataset(edges="e.jsonl", nodes="n.jsonl", label="group"))


def test_an_unknown_task_is_refused(ring):
    with pytest.raises(InputError, match="task"):
        ring(task="edge")
    with pytest.raises(InputError, match="cannot serve as a edge task"):
        from_arrays(np.array([[0, 1, 2], [1, 2, 0]]), task="edge")


def test_a_csv_needs_no_heavy_library(ring):
    ring()
    program = (
        "import sys; from egt_dgl.datasets import read_dataset;"
        "read_dataset(edges='edges.csv', nodes='nodes.csv', label='group');"
        "print({'networkx', 'sklearn', 'openpyxl', 'pooch', 'scipy.io', 'scipy.stats', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
