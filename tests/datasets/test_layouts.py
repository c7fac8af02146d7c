"""Matrices, lists of neighbours, wide features and labelled pairs; and the options that say where a table lies."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from ring import EDGES, LINKS, NODES, as_networkx, check_ring, edge_text, node_text
from support import dense

from egt_dgl.datasets import read_dataset
from egt_dgl.datasets.sources import Source
from egt_dgl.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MATRIX = pd.DataFrame(nx.to_numpy_array(nx.DiGraph(LINKS), range(30), dtype=int))
NAMED = MATRIX.rename(index="g{}".format, columns="g{}".format)
RATINGS = pd.DataFrame(np.random.default_rng(0).choice([0, 0, 0, 1, 3, 5], (20, 8)))


@pytest.mark.parametrize(
    "text",
    [
        MATRIX.to_csv(),
        MATRIX.to_csv(index=False),
        MATRIX.to_csv(header=False),
        MATRIX.to_csv(index=False, header=False),
        MATRIX.astype(float).to_csv(sep=" ", index=False, header=False, float_format="%.3e"),
        NAMED.to_csv(sep=";", index_label="gene"),
        NAMED.to_csv(index=False),
        NAMED.rename(columns=str.upper).to_csv(),
        f"```csv\n{NAMED.to_csv()}```\n",
        NAMED.to_csv(sep="\t", index_label=False),
        NAMED[::-1].replace({0: "", 1: "x"}).to_csv(),
        NAMED.assign(Total=2).to_csv() + "Total" + ",2" * 30 + ",60\n",
    ],
    ids=range(12),
)
def test_adjacency_matrices(ring, text):
    check_ring(ring(text, None, directed=True), directed=True)


def test_a_matrix_in_a_frame_a_sheet_or_beside_nodes(ring):
    NAMED.to_excel("m.xlsx")
    for edges in (NAMED, MATRIX, "m.xlsx"):
        check_ring(read_dataset(edges=edges, task="link", directed=True), directed=True)
    check_ring(ring(MATRIX.to_csv()))
    assert ring(MATRIX.mul(MATRIX.index > 20, axis=0).to_csv(), None).num_nodes == 30  # even those without an edge


@pytest.mark.parametrize("blank", [0, "", "NA"])
def test_rating_matrices(ring, blank):
    data = ring(RATINGS.replace(0, blank).to_csv(index_label="user"), None)
    assert (len(data.sources), data.num_nodes) == (20, 28)
    forward = data.edges[0] < 20
    users, items = data.node_ids[data.edges[:, forward]].astype(int)
    found = np.zeros((20, 8))
    found[users, items] = dense(data.edge_features)[forward, 0]
    assert (found == RATINGS).all(axis=None)


@pytest.mark.parametrize(
    "text", [RATINGS.to_csv(index=False, header=False), (RATINGS + 1).to_csv()], ids=["bare", "full"]
)
def test_a_block_of_numbers_in_doubt(ring, text):
    with pytest.raises(InputError, match="pass --layout matrix or --layout edges"):
        ring(text, None)
    assert ring(text, None, layout="matrix").num_nodes == 28


def test_a_symmetric_matrix_whose_header_spells_the_names_otherwise(ring):
    check_ring(ring((MATRIX + MATRIX.T).add_prefix("X").to_csv(), None))


def test_a_matrix_with_a_column_of_remarks_is_no_edge_list(ring):
    with pytest.raises(InputError, match="pass --layout matrix or --layout edges"):
        ring(NAMED.assign(remark="seen").to_csv(), None)


def test_edges_with_many_numbers_are_no_matrix(ring):
    check_ring(ring(edge_text("p,q,a,b2,c,d\n", "{u},{v},0,0,0.5,{k}"), None))
    check_ring(ring(edge_text("", "{u} {v} 0 0 1 {k}"), None))


def lists(header, row):
    return header + "".join(row.format(u=i, v=(i + 1) % 30, w=(i + 7) % 30) + "\n" for i in range(30))


@pytest.mark.parametrize("cell", ["{v}|{w}", "{v}; {w}", '"{v},{w}"', "{v} {w}", "\"['{v}', '{w}']\""])
def test_cells_that_list_neighbours(ring, cell):
    check_ring(ring(lists("id,friends\n", "{u}," + cell), directed=True), directed=True)
    check_ring(ring(lists("id,friends\n", "{u}," + cell), None, directed=True), directed=True)


def test_lists_in_parquet_and_nodes_that_list_none(write):
    pd.DataFrame({"id": list("abcd"), "cites": [["b", "c"], ["c"], [], []]}).to_parquet("e.parquet")
    data = read_dataset(edges="e.parquet", task="link", directed=True)
    assert (data.num_nodes, data.edges.T.tolist()) == (4, [[0, 1], [0, 2], [1, 2]])


def test_names_with_marks_are_no_lists(ring):
    for name in ('"Lee, Ann {}"', "sp|P{}|HUMAN", "Ann Lee{}"):
        assert ring(edge_text("source,target\n", f"{name.format('{u}')},{name.format('{v}')}"), None).num_nodes == 30
    assert ring(edge_text("user,movie\n", 'u{u},"Matrix {v}, The"'), None).num_nodes == 60


@pytest.mark.parametrize(("header", "row"), [("", "{u} {v} {w}"), ("id,friend1,friend2\n", "{u},{v},{w}")])
def test_lists_of_one_length_are_in_doubt(ring, header, row):
    with pytest.raises(InputError, match="pass --layout edges or --layout lists"):
        ring(lists(header, row), None)
    check_ring(ring(lists(header, row), layout="lists", directed=True), directed=True)


def test_other_forms_of_lists(ring):
    check_ring(ring(lists("# lists\n", "{u}: {v} {w}"), layout="lists"))
    check_ring(ring(lists("", "{u}\t{v},{w}"), layout="lists"))
    nx.write_adjlist(as_networkx(), "g.adjlist")
    check_ring(read_dataset("g.adjlist", task="link"))


@pytest.mark.parametrize(("title", "yes", "no"), [("label", 1, 0), ("clicked", "True", "False"), ("y", "1.0", "-1.0")])
def test_labelled_pairs(ring, title, yes, no):
    text = edge_text(f"source,target,{title}\n", f"{{u}},{{v}},{yes}") + f"0,2,{no}\n0,3,{no}\n0,4,\n"
    data = ring(text, None)
    check_ring(data)
    assert data.node_ids[data.links.non_links].tolist() == [["0", "0"], ["2", "3"]]
    again = Source.for_model(data.reading, {"edges": "edges.csv"}).load()
    assert again.fingerprint == data.fingerprint


@pytest.mark.parametrize(("title", "value"), [("weekend", "1"), ("weight", "2.5")])
def test_zeros_that_may_mark_non_links(ring, title, value):
    text = edge_text(f"source,target,{title}\n", f"{{u}},{{v}},{value}") + "".join(f"0,{v},0\n" for v in range(2, 7))
    with pytest.raises(InputError, match=f"Pass --label '{title}' if .* or --all-links"):
        ring(text, None)
    check_ring(ring(text, None, label=title))
    assert ring(text, None, all_links=True).edges.shape[1] == 2 * 65


WIDE = pd.DataFrame(np.random.default_rng(0).integers(-99, 99, (30, 4)) / 4)


@pytest.mark.parametrize(
    "text",
    [
        WIDE[::-1].to_csv(),
        WIDE[::-1].to_csv(header=False, sep=" "),
        WIDE.add_prefix("f").assign(node_id=range(30))[::-1].to_csv(index=False),
        WIDE.to_csv(index=False, header=False),
        WIDE.to_csv(index=False),
        "30 4\n" + WIDE.to_csv(header=False, sep=" "),
        WIDE.to_csv(header=False, sep=";", decimal=","),
    ],
    ids=range(7),
)
def test_wide_features(ring, write, text):
    data = ring(features=write("f.csv", text))
    assert dense(data.features)[data.in_file_order, 1:].tolist() == WIDE.to_numpy().tolist()
    again = Source.for_model(data.reading, {"edges": "edges.csv", "nodes": "nodes.csv", "features": "f.csv"}).load()
    assert again.features.names == data.features.names


def test_nodes_without_a_header(ring):
    data = ring(nodes=node_text("", "{i},{size},{group}"), label="column 3")
    assert data.fingerprint == ring().fingerprint


def test_features_in_doubt(ring, write):
    name = write("f.csv", node_text("n,a,b\n", "{i},{size},2"))
    with pytest.raises(InputError, match="pass --layout long or --layout wide"):
        ring(features=name)
    assert [ring(features=name, layout=x).features.width for x in ("long", "wide")] == [31, 3]
    with pytest.raises(InputError, match="add a column of ids"):
        ring(features=write("f.csv", WIDE[1:].to_csv(index=False, header=False)))


@pytest.mark.parametrize("sep", ["~", "::", " -> ", "§", ":"])
def test_any_separator(ring, sep):
    check_ring(ring(EDGES.replace(",", sep), sep=sep))  # the nodes keep their commas
    with pytest.raises(InputError, match=r"has no .*, which --sep names"):
        ring(sep={"nodes": sep})


def test_rows_to_skip(ring):
    check_ring(ring("30 60\n" + edge_text("", "{u} {v}"), skip_rows=1))  # the nodes begin with their header
    check_ring(ring(nodes='id,"of\nid,size,group\n' + NODES, skip_rows=["nodes:2"]))
    with pytest.raises(InputError, match="is empty below line 99"):
        ring(EDGES, None, skip_rows=99)


def test_a_header_under_a_row_of_headings(ring):
    assert ring(edge_text("Who,,What\nuser,item,rating\n", "{u},{v},5"), None).num_nodes == 60


def test_a_frames_total_and_empty_rows(ring):
    ring(nodes=NODES + ",,\nTotal,72000,\n")
    check_ring(read_dataset(edges="edges.csv", nodes=pd.read_csv("nodes.csv"), label="group"))


def test_one_mask(ring):
    with pytest.warns(UserWarning, match="a fifth of the training"):
        data = ring(nodes="id,group,is_train\n" + "".join(f"{i},{i % 2},{int(i < 20)}\n" for i in range(30)))
    assert [len(part) for part in data.splits[0]] == [16, 4, 10] and data.features.names == ["(constant)"]


def test_totals_and_repeated_headers(ring):
    check_ring(ring(EDGES + EDGES + "Total,60\n", NODES + "Total,72000,\nAverage,2400,\n"))
    check_ring(ring(edge_text("p,q\n", "g{u},g{v}") + "Grand Total,\n", None))
    for text in ("source,target\nShell,BP\nTotal,BP\n", "source,target\nTotal,1\n1,2\n2,3\n3,1\nTotal,2\n"):
        assert "Total" in ring(text, None).node_ids


@pytest.mark.parametrize("sep", [";", ","])
def test_csv_pasted_into_one_column_of_a_sheet(ring, sep):
    with pd.ExcelWriter("b.xlsx") as book:
        for name, text in (("Links", EDGES), ("Members", "Members\n" + NODES), ("Old links", EDGES)):
            pd.Series(text.replace(",", sep).splitlines()).to_excel(book, sheet_name=name, index=False, header=False)
    with pytest.raises(InputError, match="may be in the sheets Links, Members, Old links; pass --sheet edges:NAME"):
        read_dataset(edges="b.xlsx", task="link")
    check_ring(read_dataset(edges="b.xlsx", nodes="b.xlsx", label="group", sheet=["edges:links", "nodes:Members"]))


def test_messages_name_no_column_that_the_file_lacks(ring):
    with pytest.raises(InputError, match="--sep") as error:
        ring(edge_text("", "{u}~{v}"), None, header=False)
    assert "column 1" not in str(error.value)
    ring()
    pd.read_csv("nodes.csv").to_parquet("n.parquet")
    with pytest.raises(InputError, match=r"its columns are: id, size, group$"):
        read_dataset(edges="edges.csv", nodes="n.parquet", label="team")


def test_arrays_as_people_save_them(write):
    arrays = {"edges": np.array(LINKS), "node_features": np.eye(30), "node_labels": np.arange(30) % 2}

    def read(**changes):
        np.savez_compressed("g.npz", **arrays | changes)
        return read_dataset("g.npz")

    clean = read().fingerprint
    assert read(edges=arrays["edges"].T.astype(np.uint8), node_features=np.eye(30, dtype=">f2")).fingerprint == clean
    assert read(node_labels=2.0 * arrays["node_labels"][:, None] - 1).fingerprint == clean
    with pytest.raises(InputError, match="hold fractions"):
        read(node_labels=np.arange(30) / 7)
