"""Every format that becomes tables gives the same graph."""

import gzip
import json
import pickle
import re
import tracemalloc

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from ring import EDGES, GROUPS, LINKS, NODES, SIZES, as_networkx, check_ring, edge_text, node_text, numbers
from scipy import io, sparse
from support import dense

from egt_dgl.datasets import read_dataset
from egt_dgl.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("nodes", [NODES, None], ids=["nodes", "alone"])
@pytest.mark.parametrize(
    ("above", "row"),
    [
        ("", "{u} {v}"),
        ("", "  {u}   {v} 0.5 "),
        ("", "{u} {v}\t1"),
        ("", "{u}\t{v}\t0.5"),
        ("", "{u} {v} # edge {k}"),
        ("source target\n", "{u} {v}"),
        ("# A small ring\n# Nodes: 30 Edges: 60\n# FromNodeId\tToNodeId\n", "{u}\t{v}"),
        ('# A ring of 5 "inches\n', '"{u}"\t"{v}"'),
        ("# A small ring\n", "{u}\t{v}"),
        ("# weight target source\n", "1 {v} {u}"),
        ("% sym unweighted\n% 60 30 30\n", "{u} {v} 1"),
        ("#made by hand\n", "{u} {v}\n% between, the rows"),
        ("The links of a ring\n\n", "{u} {v}"),
        ("# Links, exported on a Monday\nsource,target\n", "{u},{v}"),
        ("Links, exported\nsource,target\n", "{u},{v}"),
        ("Our links,,\n,,\np,q,weight\n", "{u},{v},1"),
        ("sep=;\np;q\n", "{u};{v}"),
        ("# p,q\n", "{u},{v}\n# a remark, with commas, too"),
        ('"from" "to"\n', '"r{k}" {u} {v}'),
        ("", "{u} {v} {{}}"),
        ("", "{u},{v},{{'weight': np.float64(1.5), 'kind': 'x, y'}}"),
    ],
)
def test_edge_lists(ring, above, row, nodes):
    check_ring(ring(edge_text(above, row), nodes, directed=True), directed=True)


@pytest.mark.parametrize(
    ("above", "row"),
    [
        ("Members, as of May\n\nid,size,group\n", "{i},{size},{group}"),
        ("# id,size,group\n", "{i},{size},{group}"),
        ("Members\nid;size;group\n", "{i};{size},0;{group}"),
        ("id size group\n", "{i} {size} {group}"),
        ('"size"\t"group"\n', '"{i}"\t{size}\t"{group}"'),
        ("id,size,group\n", "{i},{size},{group},"),
    ],
)
def test_tables_of_nodes(ring, above, row):
    check_ring(ring(nodes=node_text(above, row)))


def test_marks_and_spaces_that_belong_to_the_data(ring):
    assert sorted(ring("p,q\n#ai,%s\n#,# x\n", None).node_ids) == ["#", "# x", "#ai", "%s"]
    assert ring("p,q\nx,y\n% voters,x\nfrom,to\n", None).num_nodes == 5
    assert ring("p,q\nAL,ID\n", "state,region\nAL,south\nID,west\n", label=None).num_nodes == 2
    assert ring(nodes=NODES.replace("id,", "% of those who vote,"), id="% of those who vote").num_nodes == 30
    assert ring("#ai,#ml\n#ml,#dl\n", None, header=False).num_nodes == 3
    nodes = 'id,text,group\nAnn Lee,"x\n# Heading, one\ny",a\nBob Ray,z,b\n'
    data = ring("source,target\nAnn Lee,Bob Ray\n", nodes)
    assert data.features.names == ["text=x\n# Heading, one\ny", "text=z"]
    assert ring("source,target\nAnn Lee,Bob Ray\n", "full name\nAnn Lee\nBob Ray\n", label=None).num_nodes == 2
    with pytest.raises(InputError, match=r"1 lines such as '#ai ann' may be rows or comments. Pass --sep space"):
        ring("ann bob\n#ai ann\nbob ann\n", None)
    assert ring("ann bob\n#ai ann\nbob ann\n", None, sep="space").num_nodes == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1 7 23\n1 2 8\n2 3\n3 4\n", "line 2: has fewer cells than the 4"),
        ('source,target\n0,1\n"2,3\n4,5\n', "inside string starting at line 3"),
        ("ann bob\ncy dee\n", "the first row (ann, bob) may be an edge"),
        (edge_text("0\t1\n", "{u}\t{v}"), "the first row (0, 1) may be an edge"),
        (edge_text("source,target\n", "{u},{v},1"), "line 2: has more cells than the 2 of the header"),
        (edge_text("", "{u} {v}") + "1 2 3\n", "in line 61, saw 3"),
        ("# Ring\n\n" + EDGES + "1,\n", "line 64, column 'target': '' is blank"),
        ("0 1 {}\n1 2 {'a': open('x', 'w')}\n", "line 2: \"{'a': open('x', 'w')}\" is not a dictionary of values"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 1\n1 2\n", "is a Matrix Market file"),
        ("<!DOCTYPE html><html>Sign in</html>", "is a web page"),
        (pickle.dumps([(0, 1)]), "holds pickled Python objects"),
        (b"\x00\x01\x02\x81", "is not text in UTF-8, UTF-16 or cp1252"),
    ],
)
def test_a_bad_edge_list(ring, text, message):
    with pytest.raises(InputError, match=f"edges.csv.*{re.escape(message)}"):
        ring(text, None)


def test_comments_alone(ring):
    with pytest.raises(InputError, match="is empty but for comments"):
        ring("# note\n", None, header=False)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("g.graphml", nx.write_graphml),
        ("g.graphml.gz", nx.write_graphml),
        ("g.gexf", nx.write_gexf),
        ("g.gml", nx.write_gml),
        ("g.edgelist", nx.write_edgelist),
    ],
)
def test_graph_files(write, name, save):
    save(as_networkx(), name)
    nodes = {"nodes": write("nodes.csv", NODES)} if name == "g.edgelist" else {}
    data = read_dataset(name, **nodes, label="group", edge_features=["weight", "kind"])
    check_ring(data)
    assert data.edge_features.names == ["weight", "kind=x"]
    assert dense(data.edge_features)[:, 0].tolist() == (numbers(data)[data.edges].sum(0) + 0.5).tolist()
    if not nodes:
        check_ring(read_dataset(edges=name, label="group", directed=True))  # the file says that it is undirected
        save(as_networkx(nx.DiGraph), name)
        check_ring(read_dataset(edges=name, label="group", directed=True), directed=True)
        with pytest.raises(InputError, match=re.escape(name)):
            read_dataset(write(name, "<graphml><graph ["), label="group")


def test_graphml_defaults_and_several_graphs(write):
    start = '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
    key = '<key id="c" for="node" attr.name="group" attr.type="string"><default>a</default></key>'
    graph = '<graph><node id="x"/><node id="y"><data key="c">b</data></node><edge source="x" target="y"/></graph>'
    assert read_dataset(write("g.graphml", f"{start}{key}{graph}</graphml>"), label="group").labels.tolist() == [0, 1]
    with pytest.raises(InputError, match="holds 2 graphs"):
        read_dataset(write("g.graphml", f"{start}{key}{graph}{graph}</graphml>"), label="group")


def test_sif(write):
    check_ring(read_dataset(write("g.sif", edge_text("", "g{u}\tpp\tg{v}")), task="link"))
    data = read_dataset(write("g.sif", "a pp b c\nlone\nb pd c\n"), task="link", edge_features=["interaction"])
    assert (data.node_ids.tolist(), data.edges.shape[1]) == (["a", "b", "c", "lone"], 6)
    assert data.edge_features.names == ["interaction=pd", "interaction=pp"]
    with pytest.raises(InputError, match=r"g\.sif, line 2: expected a node, an interaction and its targets"):
        read_dataset(write("g.sif", "a pp b\na b\n"), task="link")


def test_adjacency_matrices(write):
    matrix = sparse.coo_matrix((np.full(60, 1.5), np.array(LINKS).T))
    io.mmwrite("g.mtx", matrix)
    io.mmwrite("both.mtx", matrix + matrix.T, symmetry="symmetric")
    sparse.save_npz("g.npz", matrix)
    nodes = {"nodes": write("nodes.csv", NODES), "label": "group", "directed": True}
    for name in ("g.mtx", "g.npz"):
        check_ring(read_dataset(edges=name, **nodes), directed=True)
    check_ring(read_dataset("both.mtx", **nodes))
    write("nodes.csv", node_text(",id,size,group\n", "{k},{k1},{size},{group}"))
    data = read_dataset("g.mtx", **nodes)
    assert sorted(map(tuple, (numbers(data)[data.edges] - 1).T.tolist())) == sorted(LINKS)
    io.mmwrite("g.mtx", matrix.tocsr()[:5])
    with pytest.raises(InputError, match=r"shape \(5, 30\), but an adjacency matrix is square"):
        read_dataset("g.mtx", task="link")


def test_parquet_and_xlsx(ring):
    edges = pd.DataFrame(LINKS, columns=["source", "target"])
    nodes = pd.DataFrame({"id": range(30), "size": SIZES, "group": GROUPS}).sample(frac=1, random_state=0)
    edges.to_parquet("edges.parquet")
    nodes.set_index("id").to_parquet("nodes.parquet")
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"About": ["A ring"]}).to_excel(book, sheet_name="Cover")
        nodes.to_excel(book, sheet_name="Members", startrow=2)
        book.sheets["Members"]["A1"] = "Members, as of May"
        edges.to_excel(book, sheet_name="Edges", index=False)
    for files in (("edges.parquet", "nodes.parquet"), ("book.xlsx", "book.xlsx")):
        assert read_dataset(edges=files[0], nodes=files[1], label="group").fingerprint == ring().fingerprint
    with pytest.raises(InputError, match=r"book.xlsx, row 4, column 'group': '.' is not a plain number"):
        read_dataset(edges="book.xlsx", nodes="book.xlsx", label="size", regression=True, numeric=["group"])


@pytest.mark.parametrize(
    ("saved_as", "option", "classes"),
    [
        ("cp1252", None, ["Café", "Müller"]),
        ("utf-16", None, ["Café", "Müller"]),
        ("utf-16-le", "utf-16-le", ["Café", "Müller"]),
        ("cp1251", "windows-1251", ["Киев", "Минск"]),
        ("utf-8", "cp1251", ["Киев", "Минск"]),
        ("utf-8", None, ["§¤±÷×§¤±÷×", "Ã©Ã¼"]),
    ],
)
def test_encodings(ring, saved_as, option, classes):
    text = NODES.replace(",a", f",{classes[0]}").replace(",b", f",{classes[1]}").replace("\n", "\r\n")
    data = ring(nodes=text.encode(saved_as), encoding=option)
    assert data.label_names == classes and data.fingerprint == ring().fingerprint


def column(ring, cells, separator=",", **options):
    rows = [["id", "x", "group"], *([str(i), f'"{cells[i % len(cells)]}"', GROUPS[i]] for i in range(30))]
    data = ring(nodes="\n".join(map(separator.join, rows)), **options)
    return data.features.names, dense(data.features)[data.in_file_order][: len(cells)].tolist()


def test_thousands(ring):
    with pytest.raises(InputError, match=r"line 3, column 'x': '1.050' may be 1050 or a fraction; pass --decimal ','"):
        column(ring, ["950", "1.050"], ";")
    assert column(ring, ["950", "1.050", "1.234.567,5"], ";", decimal=",")[1] == [[950], [1050], [1234567.5]]
    assert column(ring, ["950", "1.125", "1,050.5"], ";", decimal=".")[1] == [[950], [1.125], [1050.5]]
    assert column(ring, ["950", "1.125", "0.5"], ";")[1] == [[950], [1.125], [0.5]]
    with pytest.raises(InputError, match="may be 1125 or a fraction"):
        column(ring, ["1.125", "2.250"], ";")
    with pytest.raises(InputError, match=r"'1\.5' is not a plain number"):
        column(ring, ["1.5"], ";", decimal=",")


@pytest.mark.parametrize("form", ["[{}, {}, {}]", "[ {}\n {}  {} ]", "({},{},{})", "{} {} {}", "{},{},{}", "{};{};{}"])
def test_vectors_in_one_cell(ring, form):
    names, values = column(ring, [form.format(0.5, 2, -1), "", form.format("1.", 0, "2.5e-01")])
    assert names == ["x[0]", "x[1]", "x[2]"]
    np.testing.assert_array_equal(values, [[0.5, 2, -1], [np.nan] * 3, [1, 0, 0.25]])


@pytest.mark.parametrize(("odd", "cause"), [("[1, 2]", "have 2 to 3 numbers"), ("[1 ... 3]", "some hold '...'")])
def test_vectors_that_do_not_fit(ring, odd, cause):
    with pytest.raises(InputError, match=f"look like vectors.*{cause}.*--categorical"):
        column(ring, ["[1, 2, 3]", odd])
    with pytest.raises(InputError, match=f"line 3, column 'x'.*{cause}"):
        column(ring, ["[1, 2, 3]", odd], numeric=["x"])


def test_feature_lists_in_json(ring, write):
    def read(lists):
        data = ring(nodes=node_text("id,group\n", "{i},{group}"), features=write("f.json", json.dumps(lists)))
        return data.features.names, dense(data.features)[data.in_file_order][:3].tolist()

    assert read({"0": [7, 3, 7], "1": [], "2": [3]}) == (["feature:3", "feature:7"], [[1, 1], [0, 0], [1, 0]])
    assert read({"0": [0.5, 2], "2": [1, 0]}) == (["feature:0", "feature:1"], [[0.5, 2], [0, 0], [1, 0]])
    for lists, message in (({"0": [1], "77": [2]}, "entry 2, column 'node': '77' is not a node"), ([1], "expected a")):
        with pytest.raises(InputError, match=rf"f\.json.*{message}"):
            read(lists)


def test_a_file_too_large_for_the_machine(write, monkeypatch):
    monkeypatch.setattr("egt_dgl.datasets.memory.machine_memory", lambda: 10**6)
    for name, content in (("e.csv", EDGES.encode() * 500), ("e.csv.gz", gzip.compress(EDGES.encode() * 500))):
        with pytest.raises(InputError, match=rf"{name}: reading it needs about .* GB of memory"):
            read_dataset(edges=write(name, content), task="link")
    huge = "%%MatrixMarket matrix coordinate pattern general\n9000000000 9000000000 1\n1 2\n"
    with pytest.raises(InputError, match=r"needs about 3,600\.0 GB"):
        read_dataset(write("g.mtx", huge), task="link")


def test_columns_of_0_and_1_never_stand_dense():
    rows, columns, rng = 10_000, 200, np.random.default_rng(0)
    flags = rng.random((rows, columns)) < 0.01
    nodes = pd.DataFrame(flags.astype(np.int8), columns=[f"w{i:03}" for i in range(columns)]).rename_axis("id")
    edges = pd.DataFrame({"source": range(rows - 1), "target": range(1, rows)})
    tracemalloc.start()
    data = read_dataset(edges=edges, nodes=nodes, task="link")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * rows * columns and (data.features.values[data.in_file_order].toarray() == flags).all()
