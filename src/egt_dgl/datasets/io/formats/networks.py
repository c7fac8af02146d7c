"""Read NetworkX's graphs and files, and adjacency matrices, as a table of edges and one of nodes."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.io.columns import objects
from egt_dgl.datasets.io.files import read_bytes, read_text, reading
from egt_dgl.datasets.io.formats.frames import frame_table
from egt_dgl.datasets.io.formats.npz import read_matrix
from egt_dgl.datasets.io.names import is_id, is_like_an_id
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.limits import check_numbering
from egt_dgl.datasets.memory import check_memory
from egt_dgl.errors import InputError

if TYPE_CHECKING:  # NetworkX is slow to import, so only the readers that need it do
    import networkx as nx

_BYTES_PER_NODE, _BYTES_PER_ENTRY = 400, 200


def read_graphml(path: Path, request: Request) -> tuple[Table, Table]:
    """Return the edges and the nodes of a GraphML file."""
    import networkx as nx

    content = read_bytes(path, lines=False)
    with reading(path):
        graphs = list(nx.readwrite.graphml.GraphMLReader()(string=content)) or [nx.read_graphml(io.BytesIO(content))]
    if len(graphs) > 1:  # `nx.read_graphml` would give the first without a word
        raise InputError(f"{path}: holds {len(graphs):,} graphs; save the one to read in a file of its own")
    return graph_tables(str(path), graphs[0], request)


def read_gexf(path: Path, request: Request) -> tuple[Table, Table]:
    """Return the edges and the nodes of a GEXF file."""
    import networkx as nx

    with reading(path):
        graph = nx.read_gexf(io.BytesIO(read_bytes(path, lines=False)))
    if all(about.get("label") == node for node, about in graph.nodes(data=True)):
        _drop_labels(graph)
    return graph_tables(str(path), graph, request)


def read_gml(path: Path, request: Request) -> tuple[Table, Table]:
    """Return the edges and the nodes of a GML file. Its labels are the nodes' ids, if each node has its own."""
    import networkx as nx

    with reading(path):
        graph = nx.parse_gml(read_text(path, request.stated.encoding, lines=False)[0], label=None)
        labels = nx.get_node_attributes(graph, "label")
        if len(set(labels.values())) == len(graph):
            _drop_labels(graph)
            graph = nx.relabel_nodes(graph, labels)
    return graph_tables(str(path), graph, request)


def _drop_labels(graph: "nx.Graph") -> None:
    for _, about in graph.nodes(data=True):
        about.pop("label", None)


def graph_tables(name: str, graph: "nx.Graph", request: Request) -> tuple[Table, Table]:
    """Return a graph's edges and nodes, with their attributes as columns. Undirected edges run both ways."""
    edges = list(graph.edges(data=True))
    if request.directed and not graph.is_directed():
        edges += [(target, source, about) for source, target, about in edges if source != target]
    ends = pd.DataFrame({"source": objects([x[0] for x in edges]), "target": objects([x[1] for x in edges])})
    ids = pd.DataFrame({"id": objects(list(graph))})

    def table(frame: pd.DataFrame, kind: str, attributes: list[dict[object, object]]) -> Table:
        defaults = graph.graph.get(f"{kind}_default") or {}
        rows = [defaults | about for about in attributes] if defaults else attributes
        return frame_table(name, frame.infer_objects(), attributes=rows, lines=range(1, len(rows) + 1), unit=kind)

    return table(ends, "edge", [x[2] for x in edges]), table(ids, "node", [x for _, x in graph.nodes(data=True)])


def read_matrix_market(path: Path, request: Request) -> tuple[Table, Table]:
    """Return the edges and the nodes of a Matrix Market file."""
    from scipy.io import mminfo, mmread

    with reading(path):
        if path.suffix.lower() == ".gz":
            read_bytes(path)  # for its limits
        rows, _, entries, *_ = mminfo(path)
        check_memory(path, _BYTES_PER_NODE * rows + _BYTES_PER_ENTRY * entries)
        return _matrix_tables(str(path), mmread(path), request.nodes)


def read_sparse_matrix(path: Path, request: Request) -> tuple[Table, Table]:
    """Return the edges and the nodes of a sparse matrix that SciPy saved."""
    return _matrix_tables(str(path), read_matrix(path), request.nodes)


def _matrix_tables(name: str, matrix: sparse.spmatrix, nodes: Table | None) -> tuple[Table, Table]:
    """Turn entry (i, j) into an edge i → j, and its value into the column `weight`.

    Nodes count from 0, as in SciPy, unless the ids in the user's table of `nodes` count from 1.
    """
    count, matrix = matrix.shape[0], sparse.coo_matrix(matrix)
    if matrix.shape != (count, count):
        raise InputError(f"{name}: the matrix has shape {matrix.shape}, but an adjacency matrix is square")
    check_memory(name, _BYTES_PER_NODE * count)
    if nodes is None or len(nodes) < count:
        check_numbering(name, count, matrix.nnz)
    first, kept = int(nodes is not None and _counts_from_one(nodes, count)), matrix.data != 0
    ends = {"source": matrix.row[kept] + first, "target": matrix.col[kept] + first}
    frame = pd.DataFrame({**ends, "weight": matrix.data[kept]})
    edges = frame_table(name, frame, lines=range(1, len(frame) + 1), unit="entry")
    edges.notes.append(f"its rows and columns are the nodes {first} to {first + count - 1:,}")
    return edges, frame_table(name, pd.DataFrame({"id": np.arange(count) + first}))


def _counts_from_one(nodes: Table, count: int) -> bool:
    """Return whether the likeliest id column that numbers the nodes at all starts at 1."""
    for column in sorted(nodes.columns, key=lambda x: (not is_id(x), not is_like_an_id(x), x in nodes.unnamed)):
        ids = nodes.ids(column)
        for first in (0, 1):
            if len(ids) >= count and ids.isin(range(first, first + count)).sum() == count:
                return bool(first)
    return False
