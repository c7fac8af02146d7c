"""Which columns are the ends and the id, and which cells are one id or one class."""

import re

import numpy as np
import pytest
from ring import EDGES, LINKS, NODES, SHUFFLED, check_ring, edge_text, node_text

from egt_dgl.datasets import read_dataset
from egt_dgl.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("nodes", [NODES, None], ids=["nodes", "alone"])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,source,target", "{k},{u},{v}"),
        ("source,weight,target", "{u},1,{v}"),
        ("target,source", "{v},{u}"),
        ("Source,Target,Type,Id,Label,Weight", "{u},{v},Directed,{k},,1"),
        ('"","w","to","from"', '"{k}",2,{v},{u}'),
        (":START_ID,:TYPE,:END_ID", "{u},KNOWS,{v}"),
        ("since:int,:END_ID(Person),:START_ID(Person)", "3,{v},{u}"),
        ("label,dst_id,src_id", "1,{v},{u}"),
        ("w,FromNodeId,ToNodeId", "1,{u},{v}"),
        ("SUID,interaction,name,shared name", "{k},pp,x,{u} (pp) {v}"),
        ("Unnamed: 0,paper,cites", "{k},{u},{v}"),
        ("id,protein1,protein2", "{k},{u},{v}"),
        ("edge_id,left,weight,right", "{k},{u},1,{v}"),
        ("target,user", "{v},{u}"),
        # As positions have always read them:
        ("id,friend,since", "{u},{v},3"),
        ("row,col,w", "{u},{v},1"),
        ("index,neighbour,distance", "{u},{v},1"),
        ("tail,head", "{u},{v}"),
        ("u,v,source", "{u},{v},survey"),
        ("user,friend,from,to", "{u},{v},2020-01-01,2021-01-01"),
        ("source,target,start,end", "{u},{v},1,2"),
        ("p,q,feature1,feature2", "{u},{v},1,2"),
        ("source,target", "{u},{v}.0"),
    ],
)
def test_the_ends(ring, header, row, nodes):
    check_ring(ring(edge_text(header + "\n", row), nodes, directed=True), directed=True)


def test_the_nodes_settle_which_columns_are_ends(ring):
    check_ring(ring(edge_text("p,q,start,end\n", "{u},{v},1990,2020")))
    check_ring(ring(edge_text("p,q,source,target\n", "{u},{v},web,app")))
    check_ring(ring(edge_text("p,label,n\n", "{u},{v},99")))
    check_ring(ring(edge_text("p,label,q\n", "{u},knows,{v}")))
    check_ring(ring(edge_text("id,p,q\n", "e{k},{u},{v}")))


@pytest.mark.parametrize(
    ("header", "ends"),
    [("id,p,q,w", "p,q"), ("w,x,start,end", "start,end"), ("u,v,source,target", "source,target")],
)
def test_ends_in_doubt(ring, header, ends):
    text = edge_text(header + "\n", "{k},{u},{v},1" if ends == "p,q" else "1,2,{u},{v}")
    with pytest.raises(InputError, match="name them with --source and --target"):
        ring(text, None)
    check_ring(ring(text, None, **dict(zip(("source", "target"), ends.split(","), strict=True))))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (",user_id,size,group", "{k},{i},{size},{group}"),
        ("Unnamed: 0,size,user_id,group", "{k},{size},{i},{group}"),
        ("index,name,size,group", "{k},{i},{size},{group}"),
        ('"","node","size","group"', '"{k1}",{i},{size},"{group}"'),
        ("group,size,Id", "{group},{size},{i}"),
        ("size,personId:ID(Person),group", "{size},{i},{group}"),
        ("size,group,paper", "{size},{group},{i}"),
        (",size,group", "{i},{size},{group}"),
        ("id,size,group", "{i}.0,{size},{group}"),
    ],
)
def test_the_id(ring, header, row):
    data = ring(nodes=node_text(header + "\n", row, SHUFFLED))
    assert [float(x) for x in data.node_ids[data.in_file_order]] == SHUFFLED
    assert data.fingerprint == ring().fingerprint


def test_an_id_that_does_not_fit_the_edges_gives_way(ring):
    check_ring(ring(nodes=node_text("id,size,group,new_id\n", "9{k}9,{size},{group},{i}", SHUFFLED), ignore=["id"]))


def test_an_id_in_doubt(ring):
    two = node_text("old_id,new_id,size,group\n", "{k},{i},{size},{group}", SHUFFLED)
    with pytest.raises(InputError, match="any of the columns old_id, new_id; name it with --id"):
        ring(nodes=two)
    check_ring(ring(nodes=two, id="new_id", ignore=["old_id"]))
    indexed = node_text(",paper,size,group\n", "{k},{i},{size},{group}", SHUFFLED)
    with pytest.raises(InputError, match="the id may be column 'paper' or the unnamed column 1; pass --id 'paper' or"):
        ring(nodes=indexed)
    check_ring(ring(nodes=indexed, id="paper"))


def test_a_faulty_id_is_not_passed_over_for_the_row_index(ring):
    nodes = node_text(",user_id,size,group\n", "{k},{i},{size},{group}", SHUFFLED).replace(",7,", ",77,")
    with pytest.raises(InputError, match=r"'7' is not a node of nodes.csv.*read from column 'user_id'"):
        ring(nodes=nodes)


def test_only_a_whole_number_and_point_zero_merge(ring):
    data = ring("source,target\n1,1.0\n007,7\n7.0,007.0\n1.1,1.10\n1.00,-3.0\n-3,1\n", None)
    assert sorted(data.node_ids) == ["-3", "007", "007.0", "1", "1.00", "1.1", "1.10", "7"]
    assert ring("source,target\n1.0,2.0\n", None).node_ids.tolist() == ["1.0", "2.0"]
    with pytest.raises(InputError, match=r"line 32, column 'id': '3\.0' is a repeated id"):
        ring(nodes=NODES + "3.0,1,a\n")


def test_graph_ids_and_categories_merge_too(write):
    data = read_dataset(
        graphs=write("g.csv", ",y,graph_id\n0,a,2.0\n1,b,1.0\n"),
        nodes=write("n.csv", "kind,graph_id,node_id\n6,1,0\n6.0,1.0,1\n8,2,0\n"),
        edges=write("e.csv", "graph_id,dst_id,src_id\n1.0,0.0,1\n"),
        label="y",
        categorical=["kind"],
    )
    assert (data.sizes.tolist(), data.labels.tolist(), data.features.names) == ([2, 1], [1, 0], ["kind=6", "kind=8"])


def labels_of(ring, cells, **options):
    rows = "".join(f'{i},"{cells[i % len(cells)]}"\n' for i in range(30))
    data = ring(nodes="id,group\n" + rows, **options)
    return data.label_names, data.labels[data.in_file_order][: len(cells)].tolist()


def test_unknown_labels(ring):
    assert labels_of(ring, ["NA", "1", "0.0", "1.0", "0", "NaN", "NULL"]) == (["0", "1"], [-1, 1, 0, 1, 0, -1, -1])
    assert labels_of(ring, ["0.0", "1.0"]) == (["0.0", "1.0"], [0, 1])
    assert labels_of(ring, ["EU", "NA"], missing_labels=[]) == (["EU", "NA"], [0, 1])
    assert labels_of(ring, ["a", "NA", "b", "-1.0"], missing_labels="NA,-1") == (["a", "b"], [0, -1, 1, -1])
    assert labels_of(ring, ["1", "NA", "2", "-1"], missing_labels=[-1]) == (["1", "2"], [0, -1, 1, -1])
    _, amounts = labels_of(ring, ["0.5", "?", "-999", "NA"], regression=True, missing_labels=["?", "-999"])
    np.testing.assert_array_equal(amounts, [[0.5], [np.nan], [np.nan], [np.nan]])


def test_labels_that_are_lists(ring):
    cells = ["a", "b", "a;b", "b;a", "c"]
    with pytest.raises(InputError, match=r"such as 'a;b' may be lists or classes.*--multi-label.*--no-multi-label"):
        labels_of(ring, cells)
    assert labels_of(ring, cells, multi_label=False)[0] == sorted(cells)
    names, targets = labels_of(ring, [*cells, "['c', 'a']", "[]", ""], multi_label=True)
    assert names == ["a", "b", "c"]
    expected = [[1, 0, 0], [0, 1, 0], [1, 1, 0], [1, 1, 0], [0, 0, 1], [1, 0, 1], [0, 0, 0], [np.nan] * 3]
    np.testing.assert_array_equal(targets, expected)
    assert labels_of(ring, ["Paris, France", "Lyon, France"])[1] == [1, 0]


def test_several_label_columns(ring):
    nodes = "id,p,q\n" + "".join(f"{i},{i % 2}.0,{('1', 'NA', '0')[i % 3]}\n" for i in range(30))
    data = ring(nodes=nodes, label="p,q")
    assert (data.objective, data.metric, data.label_names) == ("binary", "rocauc", ["p", "q"])
    np.testing.assert_array_equal(data.labels[data.in_file_order][:3], [[0, 1], [1, np.nan], [0, 0]])
    assert ring(nodes=nodes.replace(",1.0", ",2.5"), label=["p", "q"]).targets.is_binary == (False, True)
    assert ring(nodes=nodes, label=["p", "q"], regression=True).objective == "regression"


def test_most_nodes_without_an_edge(ring):
    with pytest.warns(UserWarning, match="28 of the 30 nodes have no edge"):
        ring("source,target\n0,1\n")


@pytest.mark.parametrize(
    ("edges", "message", "options", "nodes"),
    [
        (edge_text("order,p,q\n", "9{k}9,{u},{v}"), "may be (order, p) or (p, q)", {"source": "p", "target": "q"}, 30),
        (edge_text("id,source\n"), "none for the target; name that with --target", {"target": "id"}, 30),
        (edge_text("author,paper\n"), "two kinds of node, but 30 ids stand in both", {"bipartite": True}, 60),
        (edge_text(":START_ID(Cat),:END_ID(Dog)\n"), "two kinds of node", {"bipartite": True}, 60),
        (edge_text("p,q\n", "a{u},b{v}"), "no node is both a source and a target", {"bipartite": False}, 60),
        (EDGES + "NA,1\n", "line 62, column 'source': 'NA' may stand for a missing", {"missing_ids": "NA"}, 30),
        (EDGES + "1,-1\n", "pass --missing-ids=-1", {"missing_ids": ""}, 31),
        (EDGES + "1,see above\n", "'see above' may stand for a missing node", {"missing_ids": "see above"}, 30),
        (EDGES + "1.23457E+17,1\n", "'1.23457E+17' is an id that was rounded", {"missing_ids": ""}, 31),
    ],
)
def test_edges_with_two_readings(ring, edges, message, options, nodes):
    with pytest.raises(InputError, match=re.escape(message)):
        ring(edges, None)
    assert ring(edges, None, **options).num_nodes == nodes


def test_users_and_their_friends_are_one_kind(ring):
    assert ring(edge_text("user_id,friend_id\n"), None).edges.shape[1] == 2 * len(LINKS)
