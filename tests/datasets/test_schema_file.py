"""A schema file states all that was inferred, and what a user edits in it stands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ring import EDGES, GROUPS, NODES, check_ring, edge_text, node_text
from support import dense

from egt_dgl.datasets import read_dataset
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.io.encode import ENCODERS
from egt_dgl.datasets.io.encode.features import Encoder
from egt_dgl.datasets.io.schema_file import write_schema
from egt_dgl.datasets.sources import Source, check_reading
from egt_dgl.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CASES = Path(__file__).parent / "cases"


def edited(data, *changes):
    write_schema(data.schema, path := Path("data.toml"))
    text = path.read_text(encoding="utf-8")
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    path.write_text(text, encoding="utf-8")
    return path


def as_model(data, **options):
    return Source.for_model(json.loads(json.dumps(data.reading)), {"edges": "edges.csv", **options}).load()


@pytest.mark.parametrize(
    "options",
    [
        {"edges": "ratings-matrix.csv", "task": "link"},
        {"edges": "user-lists.txt", "bipartite": True, "layout": "lists"},
        {"edges": "cites-in-cells.csv", "task": "link"},
        {"edges": "clicks-labelled.csv", "task": "link"},
        {"edges": "ratings.dat", "bipartite": True},
        {"edges": "edges.csv", "nodes": "nodes-dates-and-ids.csv", "features": "nodes-wide-no-header.csv"},
        {"edges": "triples/facts.tsv", "task": "link", "header": False},
        {"edges": "twin-header/edges.tsv", "nodes": "twin-header/nodes.tsv", "label": "topic"},
        {"edges": "nodes-no-header/lines.csv", "nodes": "nodes-no-header/stations.csv", "task": "link"},
    ],
    ids=lambda options: options["edges"],
)
def test_a_written_schema_gives_the_same_data_from_any_folder(options, tmp_path, monkeypatch):
    monkeypatch.chdir(CASES)
    data = read_dataset(**options)
    write_schema(data.schema, tmp_path / "kept" / "data.toml")
    monkeypatch.chdir(tmp_path)
    assert read_dataset("kept/data.toml").fingerprint == data.fingerprint


def test_inspect_writes_and_train_reads(egt, ring):
    ring()
    line = "inspect --edges edges.csv --nodes nodes.csv --label group --write data.toml"
    egt(line)
    text = Path("data.toml").read_text(encoding="utf-8")
    assert 'path = "nodes.csv"\nsep = ","\nskip_rows = 0\nheader = true\n' in text
    assert 'size = { role = "feature", type = "numeric" }' in text
    egt("train --data data.toml --model GCN --epochs 1 --layers 1 --out model")
    egt("predict model --data data.toml --out p.csv")
    assert len(pd.read_csv("p.csv")) == 30 and str(Path.cwd()) not in Path("model/model.json").read_text()
    with pytest.raises(AssertionError):
        egt(line.replace("group", "size --regression"))
    assert Path("data.toml").read_text(encoding="utf-8") == text


def test_an_ambiguous_file_gets_a_draft_to_complete(egt, write):
    write("edges.csv", edge_text("u,v,source,target\n", "1,2,{u},{v}"))
    with pytest.raises(AssertionError):
        egt("inspect --edges edges.csv --task link --write data.toml")
    text = Path("data.toml").read_text(encoding="utf-8")
    for end in ("source", "target"):
        text = text.replace(f"{end} = {{}}", f'{end} = {{ role = "{end}" }}')
    check_ring(read_dataset(write("data.toml", text)))


def test_edits_stand(ring):
    data = ring(nodes=node_text('id,size,"a ""b"".c",group\n', "{i},{size},-{k1},{group}"))
    numeric = 'size = { role = "feature", type = "numeric" }'
    assert read_dataset(edited(data, numeric, 'size = { role = "ignore" }')).features.names == ['a "b".c']
    assert read_dataset(edited(data, numeric, numeric.replace("numeric", "categorical"))).features.width == 31
    again = read_dataset(edited(data, numeric, numeric.replace(" }", ", missing = [950] }")))
    assert np.isnan(dense(again.features)[:, 1]).tolist() == [True] + [False] * 29
    assert read_dataset(edited(data, numeric, "")).fingerprint == data.fingerprint


def test_a_time_that_is_ignored_is_no_longer_a_feature(ring):
    data = ring(nodes=node_text("id,size,joined,group\n", "{i},{size},2020-01-{k1:02},{group}"))
    assert data.features.names == ["size", "joined"]
    check_ring(read_dataset(edited(data, 'role = "time"', 'role = "ignore"')))


def test_a_column_keeps_its_stated_order_of_day_and_month(ring):
    data = ring(nodes=node_text("id,joined,group\n", "{i},{k1:02}/01/2020,{group}"))
    with pytest.raises(InputError, match="'13/01/2020' is not a date"):
        read_dataset(edited(data, '"dmy"', '"mdy"'))


def test_parts_of_which_only_the_first_has_the_header(write):
    lines = EDGES.splitlines(keepends=True)
    parts = [write("a.csv", "".join(lines[:30])), write("b.csv", "".join(lines[30:]))]
    check_ring(data := read_dataset(edges=parts, task="link", header=False))
    check_ring(read_dataset(edited(data)))
    check_ring(as_model(data, edges=parts))


def test_options_go_over_the_file(ring):
    data = read_dataset(edited(ring()), label="size", regression=True, directed=True)
    assert (data.objective, data.features.are_constant, data.edges.shape[1]) == ("regression", True, 60)


def test_a_short_schema_overrules_a_guess(write):
    write("e.csv", "source,target\nTotal,x\n"), write("n.csv", "id,group\nx,a\nTotal,b\n")
    text = '[tables.edges]\npath = "e.csv"\n[tables.nodes]\npath = "n.csv"\nheader = false\n'
    assert read_dataset(write("data.toml", text)).node_ids.tolist() == ["Total", "id", "x"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"feature"', '"featur"', r"data.toml: tables.nodes.columns.size.role: .*'feature'"),
        ('"numeric"', '"number"', "column 'size': has the unknown type 'number'; choose from: date"),
        ("\nsize =", "\nsizes =", "nodes.csv: has no column 'sizes'"),
        ("skip_rows", "skiprows", "data.toml: tables.nodes.skiprows: is not a setting"),
        ("tables.nodes", "tables.people", "a graph's tables are named nodes, .* not 'people'"),
        ('task = "node"', "task = node", r"data.toml: cannot be read: .*line \d+"),
        ('task = "node"', 'task = "link"', "column 'group': is a label of the nodes, but a link task predicts"),
        ('{ role = "feature", type = "numeric" }', '"numeric"', "columns.size: must be like { role"),
        ('role = "feature"', 'role = "id"', "nodes.csv: only one column can have the role id"),
        ('role = "feature"', 'role = "source"', "nodes.csv: a table of nodes has no role source"),
    ],
)
def test_a_faulty_schema_is_named(ring, old, new, message):
    with pytest.raises(InputError, match=message):
        read_dataset(edited(ring(), old, new))


def test_a_schema_has_one_split(ring):
    with pytest.raises(InputError, match="column 'size': splits the rows, and so does split = 'random'"):
        read_dataset(edited(ring(split="random"), 'role = "feature"', 'role = "time"'))


def test_a_model_only_applies_what_was_fitted(ring, write):
    data = ring(nodes=node_text("id,size,colour,group\n", "{i},{size},c{group},{group}"))
    write("new.csv", node_text("colour;extra;id;size\n", "CB;7;{i};{size}").replace("CB;7;0;", "new;7;0;"))
    with pytest.warns(UserWarning, match="1 categories unseen in training are ignored, such as 'new'"):
        again = as_model(data, nodes="new.csv")
    assert again.features.names == data.features.names == ["size", "colour=ca", "colour=cb"]
    assert dense(again.features)[:2].tolist() == [[950, 0, 0], [1050, 0, 1]] and not again.labelled.any()


def test_a_model_reads_the_labels_that_a_file_has(ring, write):
    data, cells = ring(), ["b", "", "?", "new", "B"]
    text = "id,size,{}\n" + "".join(f"{i},1,{cells[i % 5]}\n" for i in range(30))
    for title, options in (("group", {}), ("truth", {"label": "truth"})):
        again = as_model(data, nodes=write("new.csv", text.format(title)), **options)
        assert (again.label_names, again.labels[again.in_file_order][:5].tolist()) == (
            ["a", "b", "new"],
            [1, -1, -1, 2, 1],
        )
    assert not as_model(data, nodes="nodes.csv", ignore=["group"]).labelled.any()


def test_numbers_that_a_model_cannot_read_are_unknown(ring, write):
    data, cells = ring(label="size", regression=True), ["2.5", "tbd", "-999", ">5", ""]
    write("new.csv", "id,size,group\n" + "".join(f"{i},{cells[i % 5]},a\n" for i in range(30)))
    with pytest.warns(UserWarning, match="'tbd' is not a label like those of training"):
        again = as_model(data, nodes="new.csv")
    np.testing.assert_array_equal(again.labels[again.in_file_order][:5, 0], [2.5, *[np.nan] * 4])


def test_a_model_keeps_a_stated_dialect_where_it_fits(ring, write):
    data = ring(edge_text("", "{u},{v}"), NODES.replace(",", "~"), header=False, sep="nodes:~")
    check_ring(as_model(data, nodes="nodes.csv"))
    check_ring(as_model(data, edges=write("e.csv", EDGES), nodes=write("n.csv", NODES)))


def test_a_new_type_of_column_is_one_class(ring, write, monkeypatch):
    class Length(Encoder):
        type = "length"
        longest: int

        @classmethod
        def fit(cls, table, column):
            return cls(longest=max(map(len, table[column].values)))

        def transform(self, table, column):
            return Features.measured([column], np.array([[len(x) / self.longest] for x in table[column].cells]))

    path = edited(ring(), '"numeric"', '"length"')
    monkeypatch.setitem(ENCODERS, "length", Length)
    data = read_dataset(path)
    check_reading(data.reading)
    write("new.csv", "id,size,group\n" + "".join(f"{i},xx,{GROUPS[i]}\n" for i in range(30)))
    assert dense(data.features).max() == 1 and (dense(as_model(data, nodes="new.csv").features) == 0.5).all()


def test_damaged_encoders_are_refused(ring):
    reading = ring().reading
    for encoders in ({"nodes": {"group": {"names": 3}}}, {"nodes": {"other": {}}}, []):
        with pytest.raises(InputError):
            check_reading({**reading, "encoders": encoders})
