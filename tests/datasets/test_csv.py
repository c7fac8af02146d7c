"""A user's tables: as people save them, and as they get them wrong."""

import gzip
import re

import pytest
from support import REAL_DATA, dense, needs_real_data

from egt_dgl.datasets import read_dataset
from egt_dgl.errors import InputError

NODES = "id,age,colour,kind\n007,1.5,red,NA\nNA,2,blue,007\n7,,red,\nz,4,red,NA\n"
EDGES = "from,to\n007,NA\nNA,007\n7,007\n7,007\n"


@pytest.fixture
def read(tmp_path):
    def read(suffix=".csv", **options):
        options = {"nodes": NODES, "edges": EDGES, "label": "kind", "missing_labels": (), **options}
        for table in ("nodes", "edges", "features", "graphs"):
            if (content := options.get(table)) is not None:
                options[table] = tmp_path / f"{table}{suffix}"
                options[table].write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(**options)

    return read


def test_text_stays_as_typed(read):
    data = read()
    assert data.node_ids[data.in_file_order].tolist() == ["007", "NA", "7", "z"]
    assert data.label_names == ["007", "NA"] and data.labels[data.in_file_order].tolist() == [1, 0, -1, 1]
    assert data.features.names == ["age", "colour=blue", "colour=red"]
    assert sorted(data.node_ids[data.edges].T.tolist()) == [["007", "7"], ["007", "NA"], ["7", "007"], ["NA", "007"]]
    notes = "\n".join(data.notes)
    for fact in ("1 of them isolated", "1 repeats removed", "1 reverse edges added", "age: numeric, with 1 missing"):
        assert fact in notes


def rewritten(text, rows=lambda x: x, cells=lambda x: x):
    header, *body = (",".join(cells(line.split(","))) for line in text.splitlines())
    return "\n".join([header, *rows(body)])


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.replace(",", ";").replace("1.5", "1,5"),
        lambda x: x.replace(",", "\t"),
        lambda x: "\ufeff" + x.replace("\n", "\r\n"),
        lambda x: x.replace("\n", "\r"),
        lambda x: "\n,,\n" + x.replace("\n", ",\n\n"),
        lambda x: x.replace(",", " , ").replace("age", "AGE").replace("kind", "Kind"),
        lambda x: rewritten(x, cells=lambda cells: [f'"{cell}"' for cell in cells]),
        lambda x: rewritten(
            x, rows=reversed, cells=lambda cells: cells if len(cells) == 2 else [cells[0], *cells[:0:-1]]
        ),
        lambda x: "\n".join(f"{i or ''},{line}" for i, line in enumerate(x.splitlines())),
    ],
    ids=["semicolons", "tabs", "bom-crlf", "cr", "empty-rows", "padded", "quoted", "reordered", "row-index"],
)
def test_saved_forms_read_alike(read, change):
    assert read(nodes=change(NODES), edges=change(EDGES)).fingerprint == read().fingerprint


def test_gzip_and_named_columns(read):
    assert (
        read(".csv.gz", nodes=gzip.compress(NODES.encode()), edges=gzip.compress(EDGES.encode())).fingerprint
        == read().fingerprint
    )
    named = read(
        nodes=rewritten(NODES, cells=reversed),
        edges=rewritten(EDGES, cells=reversed),
        id="ID",
        source="from",
        directed=True,
    )
    assert named.fingerprint == read(directed=True).fingerprint
    assert read(edges=EDGES.partition("\n")[2], header=False).fingerprint == read().fingerprint


@pytest.mark.parametrize(("directed", "keep_repeats", "count"), [(True, False, 3), (True, True, 4), (False, True, 6)])
def test_direction_and_repeats(read, directed, keep_repeats, count):
    assert read(directed=directed, keep_repeats=keep_repeats).edges.shape[1] == count


def test_long_features_and_huge_ids(read):
    big = "9" * 30
    data = read(nodes=f"id,kind\n{big},a\n1,b\n", edges=f"s,t\n1,{big}\n", features=f"n,f,v\n1,{big},2.5\n{big},w,1\n")
    assert dense(data.features).tolist() == [[2.5, 0], [0, 1]]


def test_long_features_by_their_headers_and_either_form_of_an_accent(read):
    nodes = "id,kind\n1,é\n2,e\u0301\n3,É\n"
    data = read(nodes=nodes, edges="s,t\n1,2\n", features="value,feature_id,node_id\n3,2,1\n", exact_case=True)
    assert dense(data.features).tolist() == [[3], [0], [0]]
    assert data.labels.tolist() == [1, 1, 0]


def test_graph_tables_with_ids_that_restart(read):
    tables = {"nodes": "mol,n,atom\nb,0,C\na,0,O\nb,1,C\n", "edges": "mol,s,t,bond\nb,0,1,double\n"}
    data = read(**tables, graphs="mol,kind\nb,1.5\na,-2\n", regression=True, edge_features=["bond"])
    assert (data.item_ids.tolist(), data.sizes.tolist(), data.labels.tolist()) == (["a", "b"], [1, 2], [[-2], [1.5]])
    assert data.edges.tolist() == [[2, 1], [1, 2]] and data.edge_features.names == ["bond=double"]


def test_own_split(read):
    data = read(nodes="id,kind,part\n007,a,Train\nNA,b,valid\n7,a,test\nz,,train\n", split="part")
    assert [data.node_ids[part].tolist() for part in data.splits[0]] == [["007"], ["NA"], ["7"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edges": EDGES + "\n7,07\n"}, "edges.csv, line 7, column 'to': '07' is not a node"),
        ({"nodes": NODES + "7,1,red,NA\n"}, "nodes.csv, line 6, column 'id': '7' is a repeated id"),
        ({"nodes": NODES.replace(",4,", ",four,")}, "line 5, column 'age': 'four' is not a plain number"),
        ({"nodes": NODES.replace(",4,", ',"4,00",')}, "line 5, column 'age': '4,00' is not a plain number"),
        ({"nodes": NODES.replace(",4,", ",-inf,")}, "line 5, column 'age': '-inf' is infinite"),
        ({"nodes": NODES.replace("blue,007", "blue,NA")}, "column 'kind': holds a single class"),
        ({"nodes": NODES.replace("colour", "Age")}, "two columns are named 'age'"),
        ({"nodes": "\n" + NODES + "a,1,b,c,d\n"}, "line 7"),
        ({"encoding": "klingon"}, "--encoding: 'klingon' is unknown"),
        ({"nodes": ""}, "nodes.csv: is empty"),
        ({"edges": EDGES.partition("\n")[2]}, "edges.csv, line 1: the first row (007, NA) may be an edge"),
        ({"edges": "7,7\n007,NA\n"}, "may be an edge"),
        ({"edges": "1,2\n3,4\n", "nodes": None, "label": None, "task": "link"}, "may be an edge"),
        ({"label": "class"}, "no column 'class' for the label; its columns are: id, age"),
        ({"features": "n,f,v\n7,a,1\n7,a,2\n"}, "features.csv, line 3, column 'f': 'a' was given another value"),
        ({"split": "colour"}, "line 2, column 'colour': 'red' is not train"),
    ],
)
def test_one_clear_message(read, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(**options)


@needs_real_data
def test_twitch():
    folder = REAL_DATA / "csv" / "twitch"
    data = read_dataset(
        edges=folder / "edges.csv", nodes=folder / "target.csv", features=folder / "features.csv", label="target"
    )
    assert (data.num_nodes, data.edges.shape[1], data.label_names) == (7126, 2 * 35324, ["0", "1"])
