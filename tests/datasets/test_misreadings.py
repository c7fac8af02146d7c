"""Files that were once misread in silence, or refused with no way on, and others of their kinds."""

import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ring import EDGES, GROUPS, LINKS, NODES, SIZES, check_ring, edge_text, node_text
from support import dense

from egt_dgl.cli.arguments import build_parser
from egt_dgl.cli.data_options import source_options
from egt_dgl.datasets import read_dataset
from egt_dgl.datasets.sources import Source
from egt_dgl.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def parsed(line):
    return source_options(build_parser().parse_args(["inspect", *line.split()]))


def case(name, line, **options):
    return Source.of(**parsed(line), **options).load(Path(__file__).parent / "cases" / name)


def with_column(ring, cells, **options):
    ring()
    nodes = pd.DataFrame({"id": range(30), "x": cells, "group": GROUPS})
    data = read_dataset(edges="edges.csv", nodes=nodes, label="group", **options)
    return dense(data.features)[data.in_file_order]


def test_triples_have_edge_types():
    data = case("triples", "--edges facts.tsv --task link --no-header")
    assert (data.num_nodes, data.edges.shape[1]) == (60, 240)
    assert {"rail_to", "road_to"} <= {x.name for x in data.graph.edge_types}


@pytest.mark.parametrize("header", ["head,relation,tail", "subject,predicate,object", "p,q,r"])
def test_two_nodes_may_be_joined_by_several_types(ring, header):
    data = ring(edge_text(header + "\n", "n{u},knows,n{v}") + "n0,likes,n1\nn0,knows,n1\n", None)
    assert {x.name: len(x) for x in data.graph.edge_types} == {"knows": 60, "likes": 1} and data.num_nodes == 30
    Path("pairs.csv").write_text(f"{header}\nn0,likes,n1\nn0,hates,n1\n")
    assert Source().read_pairs(Path("pairs.csv"), data)[0].tolist() == [[0, 0], [1, 1], [1, -1]]
    assert read_dataset(edges="edges.csv", task="link", directed=False).edges.shape[1] == 122


@pytest.mark.parametrize("row", ["{0} {2} {1}", "p{0} r{2} city{1}"])
def test_triples_that_may_be_something_else_stop(ring, row):
    text = "".join(row.format(u, v, (u + v) % 3) + "\n" for u, v in LINKS)
    with pytest.raises(InputError, match=r"may be \(column 1, column 2\) or \(column 1, column 3\)"):
        ring(text, None, header=False)
    data = ring(text, None, header=False, source="column 1", target="column 3", relation="column 2", bipartite=False)
    assert len(data.graph.edge_types) == 3


def test_negative_ratings_are_not_taken_for_links(ring):
    with pytest.raises(InputError, match="Pass --label 'rating' if rows with 0, a negative number"):
        case("signed", "--edges trust.csv --task link --directed")
    data = case("signed", "--edges trust.csv --task link --directed --label rating")
    assert (data.edges.shape[1], data.links.non_links.shape[1]) == (300, 100)
    for header, yes, no in (("", "4", "-2"), ("p\tq\ttrust\n", "0.5", "-0.5"), ("p\tq\tkind\n", "friend", "foe")):
        with pytest.raises(InputError, match="may tell links from pairs that are not linked"):
            ring(edge_text(header, "{u}\t{v}\t" + yes) + f"3\t9\t{no}\n", None)


def test_nodes_without_a_header(ring):
    assert case("nodes-no-header", "--edges lines.csv --nodes stations.csv --task link").num_nodes == 61
    names = [f"{a}{b}" for a in "abcde" for b in "uvwxyz"]
    edges = "source,target\n" + "".join(f"{names[u]},{names[v]}\n" for u, v in LINKS)
    data = ring(edges, "".join(f"{x},{y}\n" for x, y in zip(names, GROUPS, strict=True)), label="column 2")
    assert data.num_nodes == 30 and data.label_names == ["a", "b"]
    lone = ring(edge_text("p,q\n", "S{u},S{v}"), node_text("S99,a\n", "S{i},{group}"), label="column 2")
    assert lone.num_nodes == 31


def test_a_first_edge_between_nodes_that_stand_nowhere_else_is_no_header(ring):
    with pytest.raises(InputError, match="may be an edge"):
        ring(edge_text("n98,n99\n", "n{u},n{v}"), None)


def test_durations_with_units(ring):
    for form, unit in (("{} min", 60), ("{}h 0m", 3600), ("0:{:02}", 60)):
        assert with_column(ring, [form.format(i) for i in range(30)])[:, 0].tolist() == [unit * i for i in range(30)]


def test_a_header_of_years_is_a_header(ring):
    assert ring(nodes=node_text("id,2019,2020,group\n", "{i},{size},2019,{group}")).features.names == ["2019", "2020"]


def test_ends_that_the_nodes_lack(ring):
    with pytest.warns(UserWarning, match="6 ends, such as 'i4.', are not in .*items.csv"):
        data = case("unlisted-ends", "--edges purchases.csv --nodes items.csv --task link")
    prices = dense(data.features)[data.destinations.start :, 0]
    assert (len(data.sources), len(prices), np.isnan(prices).sum(), data.edges.shape[1]) == (40, 50, 6, 800)
    with pytest.raises(InputError, match=r"'99' is not a node.*--add-nodes"):
        ring(EDGES + "0,99\n")
    data = ring(EDGES + "0,99\n", add_nodes=True)
    assert data.node_ids[data.in_file_order][-1] == "99" and data.labelled.sum() == 30
    with pytest.raises(InputError, match="is not a node"):  # most are lacking, so the id is likely wrong
        ring(edge_text("source,target\n", "n{u},n{v}"), label=None, task="link")


def test_ends_with_one_name(ring):
    data = case("twin-header", "--edges edges.tsv --nodes nodes.tsv --label topic")
    assert (data.num_nodes, data.edges.shape[1]) == (50, 300)
    check_ring(read_dataset(edges=pd.DataFrame(LINKS, columns=["gene", "gene"]), task="link"))
    check_ring(ring(edge_text("id,name,id,name\n", "{u},a{u},{v},a{v}")))


def test_lists_of_labels_in_cells_of_their_own(ring):
    data = case(
        "ragged-lists", "--edges edges.csv --nodes groups.txt --sep nodes:space --multi-label", label="column 2"
    )
    assert data.labels.shape == (120, 8) and np.flatnonzero(data.labels[data.in_file_order[4]]).tolist() == [0, 3, 6]
    for text in (
        node_text("id,groups\n", "{i},1") + "30,1,2\n",
        node_text("id,groups\n", "{i},1") + "30,1 2\n",
        node_text("id,groups\n", "{i},1") + "30,1\n30,2\n",
    ):
        data = ring(nodes=text, label="groups", multi_label=True)
        assert data.labels[data.in_file_order][-2:].tolist() == [[1, 0], [1, 1]]


def test_several_files_of_one_table(ring, write):
    ring()
    lines = EDGES.splitlines(keepends=True)
    write("a.csv", "".join(lines[:31]))
    write("b.tsv", "target\tsource\n" + "".join(f"{v}\t{u}\n" for u, v in LINKS[30:]))
    check_ring(read_dataset(**parsed("--edges a.csv --edges b.tsv --nodes nodes.csv --label group --directed")), True)
    halves = np.array_split(np.arange(30), 2)
    check_ring(read_dataset(edges="edges.csv", nodes=[pd.read_csv("nodes.csv").iloc[x] for x in halves], label="group"))
    with pytest.raises(InputError, match=r"^c.csv, line 2, column 'target': '77' is not a node"):
        read_dataset(edges=["a.csv", write("c.csv", "source,target\n1,77\n")], nodes="nodes.csv", label="group")
    with pytest.raises(InputError, match="need the same columns"):
        read_dataset(edges=["a.csv", write("c.csv", "from,to\n1,7\n")], task="link")


def test_files_with_different_decimal_marks_are_not_joined(ring, write):
    ring()
    dots = write("a.csv", node_text("id,size,group\n", "{i},{i}.5,{group}", range(15)))
    commas = write("b.csv", node_text("id;size;group\n", "{i};{i},125;{group}", range(15, 30)))
    with pytest.raises(InputError, match=r"b.csv, column 'size': writes numbers with a comma, but a.csv with a dot"):
        read_dataset(edges="edges.csv", nodes=[dots, commas], label="group")


@pytest.mark.parametrize(("first", "form"), [(10**18, "f8"), (95 * 10**14, "f8"), (10**8, "f4"), (10**18, "xlsx")])
def test_ids_that_have_lost_digits_stop(write, first, form):
    whole = pd.DataFrame(LINKS, columns=["source", "target"]) + first
    assert read_dataset(edges=whole, task="link").num_nodes == 30
    if form == "xlsx":
        whole.to_excel("edges.xlsx", index=False)
    with pytest.raises(InputError, match="is an id that was rounded"):
        read_dataset(edges="edges.xlsx" if form == "xlsx" else whole.astype(form), task="link", missing_ids="NA")


def test_the_head_of_a_triple_is_its_source_wherever_it_stands(ring):
    check_ring(ring(edge_text("tail,relation,head\n", "{v},r{u},{u}"), None, relation="relation"), directed=True)


@pytest.mark.parametrize(("form", "unit"), [("{}s", 1), ("{} mins", 60), ("{}d 0h", 86_400), ("P{}D", 86_400)])
def test_durations_in_short_units(ring, form, unit):
    assert with_column(ring, list(map(form.format, range(30))))[:, 0].tolist() == [unit * i for i in range(30)]


def test_no_repeated_option_is_dropped():
    assert parsed("--label a --label b --ignore c --ignore d,e") == {"label": "a,b", "ignore": ["c", "d", "e"]}
    with pytest.raises(SystemExit):
        parsed("--split a --split b")


def test_options_for_labels_are_not_ignored_for_links(ring):
    for option in ("regression", "multi_label"):
        with pytest.raises(InputError, match="is not for links"):
            ring(nodes=None, **{option: True})
    text = edge_text("source,target,y,kind\n", "{u},{v},1,{k}") + "0,2,0,0\n0,3,-1,0\n"
    data = ring(text, None, label="y", missing_labels="-1", categorical=["kind"])
    assert (data.links.non_links.shape[1], data.edge_features.width) == (1, 60)
    for options in ({"id": "x"}, {"feature_columns": ["a", "b"]}, {"horizon": "3d"}):
        with pytest.raises(InputError, match=r"needs the table that holds it|is not for"):
            ring(nodes=None, **options)


def test_long_ids_beside_a_null_stay_apart(tmp_path):
    ids = [1234567890123456789 + i for i in range(30)]
    columns = {"source": [*(ids[u] for u, _ in LINKS), None], "target": [*(ids[v] for _, v in LINKS), ids[0]]}
    pq.write_table(pa.table(columns), tmp_path / "e.parquet")
    for edges in (tmp_path / "e.parquet", pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)):
        assert sorted(map(int, read_dataset(edges=edges, task="link", missing_ids="NA").node_ids)) == ids
    with pytest.raises(InputError, match="is an id that was rounded"):
        read_dataset(edges=pa.table(columns).to_pandas().dropna(), task="link")


@pytest.mark.parametrize("form", ["%d/%m/%y", "%d-%b-%y", "%d %B %y", "%b %d, %y", "%d-%b-%y 00:00"])
def test_two_digit_years_have_one_century(ring, form):
    days = [dt.date(1970, 3, 13), dt.date(2068, 3, 14)]
    found = with_column(ring, [x.strftime(form) for x in days] * 15)[:2, 0]
    assert found.tolist() == [(x - dt.date(1970, 1, 1)).days for x in days]


@pytest.mark.parametrize(
    "spell", [pd.Timedelta, lambda x: str(pd.Timedelta(x)), str, lambda x: pd.Timedelta(x).isoformat()], ids=range(4)
)
def test_durations_are_numbers(ring, spell):
    assert with_column(ring, [spell(dt.timedelta(seconds=50 * x)) for x in SIZES])[:, 0].tolist() == [
        50 * x for x in SIZES
    ]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (pa.array([[1.5, i] for i in range(30)]), [1.5, 0]),
        (pa.array([[1.5, i] for i in range(30)], pa.list_(pa.float32(), 2)), [1.5, 0]),
        (pa.array([["u"], ["v", "w"]] * 15), [1, 0]),
        (pa.array([b"u", b"v"] * 15).dictionary_encode(), [1, 0]),
        (pa.array(range(5, 35), pa.duration("s")), [5]),
        (pa.array([dt.date(1970, 1, 3)] * 30), [2]),
    ],
    ids=range(6),
)
def test_arrow_columns(ring, cells, first):
    assert with_column(ring, pd.arrays.ArrowExtensionArray(cells))[0].tolist() == first


def dated(*titles):
    days = pd.date_range("2020-01-01", periods=30).astype(str)
    return pd.DataFrame({"id": range(30), "group": GROUPS, **dict.fromkeys(titles, days)}).to_csv(index=False)


def test_a_date_gives_the_split_unless_another_is_named(ring):
    data = ring(nodes=dated("joined", "birth_date"))
    assert np.diff(data.targets.times[data.in_file_order]).tolist() == [86_400] * 29
    assert data.features.names == ["birth_date", "joined"]
    for options in ({"split": "random"}, {"ignore": ["joined"]}):
        assert ring(nodes=dated("joined"), **options).targets.times is None
    with pytest.raises(InputError, match=r"dates in joined, left. Pass --time 'joined'.*--split random"):
        ring(nodes=dated("joined", "left"))
    data = ring(nodes=dated("joined", "left"), time="left")
    assert data.targets.times is not None and data.features.names == ["joined", "left"]
    assert ring(nodes=node_text("id,joined,group\n", "{i},442{i:02},{group}")).targets.times.max() == 44229
    data = ring(nodes=NODES, time="size")
    assert data.targets.times[data.in_file_order].tolist() == SIZES and data.features.names == ["size"]


def test_a_year_gives_the_split_unless_there_is_a_date(ring):
    data = ring(nodes=node_text("id,year,group\n", "{i},20{k:02},{group}"))
    assert data.targets.times[data.in_file_order].tolist() == list(range(2000, 2030))
    data = ring(nodes=node_text("id,year,day,group\n", "{i},20{k:02},2020-01-{k1:02},{group}"))
    assert data.schema.tables["nodes"].having("time") == ["day"]


def test_only_labelled_rows_need_a_date(ring):
    ring()
    nodes = pd.DataFrame({"id": range(30), "day": pd.date_range("2020", periods=30).where(np.arange(30) < 15)})
    data = read_dataset(edges="edges.csv", nodes=nodes.assign(group=GROUPS[:15] + [None] * 15), label="group")
    assert data.targets.times is not None
    data = read_dataset(edges="edges.csv", nodes=nodes.assign(group=GROUPS), label="group")
    assert data.targets.times is None and "many rows lack a date in day (see --time)" in str(data.schema)


def test_numbers_that_differ_too_little_for_float32_keep_their_differences(ring):
    steps = np.arange(30) + 0.5
    assert with_column(ring, 1.7e9 + steps)[:, 0].tolist() == steps.tolist()
    nodes = pd.DataFrame({"id": range(30), "x": 1.7e9 + steps, "group": GROUPS})
    reading = read_dataset(edges="edges.csv", nodes=nodes, label="group").reading
    later = Source.for_model(reading, {"edges": "edges.csv", "nodes": nodes.assign(x=1.7e9 + 5000)}).load()
    assert later.features.names == ["x - 1700000000"] and (dense(later.features) == 5000).all()
    assert with_column(ring, 1e6 * steps)[:, 0].tolist() == (1e6 * steps).tolist()


def test_links_with_unix_times_are_split_by_them(ring):
    data = ring(edge_text("source,target,timestamp\n", "{u},{v},16000000{k:02}"), None)
    assert data.links.given.time.tolist() == list(range(1_600_000_000, 1_600_000_060))
    assert ring(edge_text("u,v,ts\n", "{u},{v},{k}.5"), None).links.given.time[-1] == 59.5
    assert ring(edge_text("u,v,time\n", "{u},{v},{k}.5"), None).links.given is None  # it may be a duration


def test_a_repeated_link_keeps_the_features_of_its_earliest_row(ring):
    text = edge_text("source,target,ts,price\n", "{u},{v},9{k},7") + edge_text("", "{u},{v},{k},3")
    assert (dense(ring(text, None, edge_features=["price"]).edge_features) == 3).all()


def test_graphs_have_times_and_features_of_their_own(write):
    data = read_dataset(
        graphs=write("g.csv", "graph,y,day,dose\ng1,a,2020-01-03,5\ng2,b,2020-01-01,7\ng0,a,2020-01-02,9\n"),
        nodes=write("n.csv", "graph,id\ng0,0\ng1,1\ng1,3\ng2,2\n"),
        edges=write("e.csv", "source,target\n1,3\n"),
        label="y",
        numeric=["graphs:dose"],
    )
    assert np.argsort(data.targets.times).tolist() == [2, 0, 1]
    assert dense(data.graph.collection.features).tolist() == [[9], [5], [7]]
