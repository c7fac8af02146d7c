"""Data in memory as a data set: arrays, tensors, and the graphs of DGL and PyG."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from egt_dgl.datasets.arrays import Values, as_features, as_numpy, with_given_labels, with_masks, with_times
from egt_dgl.datasets.dataset import Dataset, as_task
from egt_dgl.datasets.diagnostics import check_one_node_type, warn_of_isolated_nodes
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.features import SIDES, Features, by_density
from egt_dgl.datasets.graph import Graph
from egt_dgl.datasets.heterographs import Store, typed_dataset, typed_graph
from egt_dgl.datasets.io.files import check_ids
from egt_dgl.datasets.limits import check_numbering
from egt_dgl.datasets.masks import find_parts
from egt_dgl.errors import InputError, import_dgl, import_extra

ForeignGraph = Any
"""One graph of DGL or PyG, or several. Neither library need be installed."""


def from_arrays(
    edges: Values,
    features: Values = None,
    labels: Values = None,
    *,
    sizes: Values = None,
    edge_features: Values = None,
    split: Values = None,
    task: str | None = None,
    regression: bool | None = None,
    directed: bool = False,
    keep_repeats: bool = False,
    bipartite: bool | None = None,
    time: Values = None,
) -> Dataset:
    """Build a data set from NumPy arrays, tensors, SciPy matrices or lists.

    Features are used as they are, and are not standardised.

    Args:
        edges: Node indices, `[2, edges]` or `[edges, 2]`, or a sparse adjacency matrix.
        features: A `[nodes, columns]` matrix, dense or sparse.
        labels: A label for each node, or for each graph. Floats are numbers to regress on, unknown where NaN, unless
            they are just 0 and 1. Other values are classes. A node's negative class is unknown, unless the classes are
            just -1 and 1. Several columns of integers are binary labels, with -1 for unknown. Among several columns of
            floats, those of just 0 and 1 are binary labels beside the numbers. A DataFrame's columns name the targets.
        sizes: For a graph task, each graph's number of nodes. The nodes are numbered on from one graph to the next.
        edge_features: An `[edges, columns]` matrix, dense or sparse.
        split: The training, validation and test sets, as three masks or lists of indices that do not overlap. A mask
            with several columns holds several splits. If the validation set is None, it is a fifth of the training set.
        task: "link" for link prediction.
        regression: Whether the labels are numbers to regress on, whatever their dtype.
        directed: Whether the edges run only as listed. By default each edge's reverse is added.
        keep_repeats: Whether an edge that is listed several times counts that often.
        bipartite: Whether links join two node types, such as users and items. The sources and the targets then each
            count from 0, a matrix has a row for each source, and `features` is a pair, either of which may be None.
            False says that there is one node type, even though no source is also a target.
        time: A number or a date for each node or graph. Unless a split is given, the latest are then held out.

    Returns:
        The data set, ready for `train` or for a model's `predict`.
    """
    if bipartite:
        if task not in (None, "link") or any(x is not None for x in (labels, sizes, split, time)):
            raise InputError("bipartite is for link prediction, which takes no labels, sizes, split or time")
        return _coalesced(_bipartite(edges, features, edge_features), False, keep_repeats, bipartite=True)
    nodes = as_features(features, "features")
    sizes = None if sizes is None else as_numpy(sizes)
    count = None
    if sparse.issparse(edges):
        if edges.shape[0] != edges.shape[1]:
            raise InputError(f"edges: the matrix has shape {edges.shape}, but is square unless bipartite=True")
        edges, count = np.array(edges.nonzero()), edges.shape[0]
    edges = _ends(as_numpy(edges))
    if sizes is not None:
        if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or not len(sizes) or sizes.min() < 1:
            raise InputError("sizes must list each graph's node count, and every graph needs at least one node")
        count = int(sizes.sum())
    elif count is None:
        known = features if features is not None else labels
        count = int(edges.max(initial=-1)) + 1 if known is None else np.shape(known)[0]
    data = _assemble(edges, count, nodes, as_features(edge_features, "edge_features"), sizes, labels, regression)
    data = with_times(as_task(data, task), time)
    if data.links and bipartite is None:
        check_one_node_type(edges)
    if split is not None:
        if not isinstance(split, tuple | list) or len(split) != 3 or not data.labelled.any():
            raise InputError("split must be three masks or lists of indices, (train, validation, test), of the labels")
        data = with_masks(data, split, "split")
    data = _coalesced(data, directed, keep_repeats)
    warn_of_isolated_nodes(data)
    return data


def from_dgl(
    graph: ForeignGraph,
    labels: Values = None,
    *,
    feat: str | None = "feat",
    edge_feat: str | None = None,
    task: str | None = None,
    regression: bool | None = None,
    node_type: str | None = None,
    time: Values = None,
) -> Dataset:
    """Build a data set from a DGL graph, heterograph, or list or batch of graphs.

    Edges stay as they are, and features are not standardised. The `train_mask`, `val_mask` and `test_mask` in `ndata`
    become the split, as `from_arrays` describes. A heterograph is read as `from_pyg` reads `HeteroData`.

    Args:
        graph: One graph for a node or link task, or a list or batch of them for a graph task.
        labels: A label for each node or graph, as for `from_arrays`. The default is `ndata["label"]`.
        feat: The key of the features in `ndata`, or None for nodes without features.
        edge_feat: The key of the features in `edata`, if they are to be used.
        task: "link" for link prediction.
        regression: Whether the labels are numbers to regress on, whatever their dtype.
        node_type: In a heterograph, the type whose labels are predicted. The default is the one that has labels.
        time: A number or a date for each node or graph, as for `from_arrays`.

    Returns:
        The data set, ready for `train` or for a model's `predict`.
    """
    many = isinstance(graph, Sequence) or graph.batch_size > 1
    graph = import_dgl().batch(list(graph)) if isinstance(graph, Sequence) else graph
    if not graph.is_homogeneous:
        if many:
            raise InputError(
                "the graphs of a graph task must have one type of node and of edge; see dgl.to_homogeneous"
            )
        nodes = {name: graph.nodes[name].data for name in graph.ntypes}
        edges = {name: graph.edges[name].data for name in graph.canonical_etypes}
        _check_attribute(nodes.values(), feat, "feat")
        _check_attribute(edges.values(), edge_feat, None)
        typed = typed_graph(
            {name: (graph.num_nodes(name), store.get(feat)) for name, store in nodes.items()},
            {name: (graph.edges(etype=name), store.get(edge_feat)) for name, store in edges.items()},
        )
        return typed_dataset(typed, nodes, "label", labels, node_type, task, regression, time)
    data = _assemble(
        as_numpy(graph.edges()),
        graph.num_nodes(),
        _dgl_features(graph.ndata, feat, "ndata"),
        _dgl_features(graph.edata, edge_feat, "edata"),
        as_numpy(graph.batch_num_nodes().long()) if many else None,
        graph.ndata.get("label") if labels is None and not many else labels,
        regression,
    )
    data = with_times(as_task(data, task), time)
    if not many:
        data = with_masks(data, find_parts(graph.ndata.get), "graph.ndata")
    return coalesce(data, directed=True, keep_repeats=True)


def _check_attribute(stores: Iterable[Store], key: str | None, usual: str | None) -> None:
    """Refuse an attribute that the user named, if no type has it."""
    keys = {name for store in stores for name in store}
    if key not in (None, usual, *keys):
        raise InputError(f"no type of the graph has the attribute {key!r}; they have: {', '.join(sorted(keys))}")


def _dgl_features(frame: Mapping[str, Values], key: str | None, where: str) -> Features | None:
    if key is not None and key not in frame:
        raise InputError(f"graph.{where} has no {key!r}; it has: {', '.join(frame) or 'nothing'}")
    return None if key is None else as_features(frame[key], f"graph.{where}[{key!r}]")


def from_pyg(
    graph: ForeignGraph,
    labels: Values = None,
    *,
    label: str | None = "y",
    feat: str | None = "x",
    edge_feat: str | None = "edge_attr",
    task: str | None = None,
    regression: bool | None = None,
    directed: bool = True,
    keep_repeats: bool = True,
    node_type: str | None = None,
    time: Values = None,
) -> Dataset:
    """Build a data set from PyG's `Data` or `HeteroData`, or from a list, `Batch` or data set of graphs.

    Features are not standardised. `train_mask`, `val_mask` and `test_mask` become the split, as in `from_arrays`.

    In `HeteroData`, each type keeps its own features, and predictions are made for the nodes of one type. Where edges
    join two node types in only one direction, their reverses are added as a further type. Link prediction takes one
    node type, or two with edges only between them.

    Args:
        graph: One graph for a node or link task, or several for a graph task.
        labels: A label for each node or graph, as for `from_arrays`, in place of the attribute `label`.
        label: The attribute that holds the labels, or None. Under its default name it may be absent.
        feat: The attribute that holds the nodes' features, likewise.
        edge_feat: The attribute that holds the edges' features, likewise.
        task: "link" for link prediction, or "graph" for a single graph that is to be predicted as a whole.
        regression: Whether the labels are numbers to regress on, whatever their dtype.
        directed: Whether the edges run only as listed. With False, each edge's reverse is added.
        keep_repeats: Whether an edge that is listed several times counts that often.
        node_type: In `HeteroData`, the type whose labels are predicted. The default is the one that has labels.
        time: A number or a date for each node or graph, as for `from_arrays`.

    Returns:
        The data set, ready for `train` or for a model's `predict`.
    """
    graph, sizes = _pyg_joined(graph, task)
    if isinstance(graph, import_extra("torch_geometric.data", "pyg").HeteroData):
        nodes, edges = dict(graph.node_items()), dict(graph.edge_items())
        for stores, key, usual in ((nodes, label, "y"), (nodes, feat, "x"), (edges, edge_feat, "edge_attr")):
            _check_attribute(stores.values(), key, usual)
        if lacking := [name for name, store in edges.items() if "edge_index" not in store]:
            raise InputError(f"the edge type {lacking[0]} has no edge_index")
        if unsized := [x for name in edges for x in name[::2] if x not in nodes or nodes[x].num_nodes is None]:
            raise InputError(f"the number of nodes of type {unsized[0]!r} is unknown; set its num_nodes")
        typed = typed_graph(
            {name: (store.num_nodes or 0, store.get(feat or "")) for name, store in nodes.items()},
            {name: (store.edge_index, store.get(edge_feat or "")) for name, store in edges.items()},
        )
        data = typed_dataset(typed, nodes, label, labels, node_type, task, regression, time)
        return data if data.is_bipartite or (directed and keep_repeats) else _coalesced(data, directed, keep_repeats)

    def attribute(key: str | None, usual: str) -> Values:
        if key not in (None, usual) and key not in graph:
            raise InputError(f"graph has no attribute {key!r}; it has: {', '.join(sorted(graph.keys()))}")
        return graph[key] if key is not None and key in graph else None

    if "edge_index" not in graph:
        raise InputError("graph has no edge_index; if it has adj_t, load it without the transform ToSparseTensor")
    data = _assemble(
        as_numpy(graph.edge_index),
        graph.num_nodes,
        as_features(attribute(feat, "x"), f"graph.{feat}"),
        as_features(attribute(edge_feat, "edge_attr"), f"graph.{edge_feat}"),
        sizes,
        attribute(label, "y") if labels is None and task != "link" else labels,
        regression,
    )
    data = with_times(as_task(data, task), time)
    if sizes is None:
        data = with_masks(data, find_parts(lambda key: getattr(graph, key, None)), "graph")
    return _coalesced(data, directed, keep_repeats)


def _coalesced(data: Dataset, directed: bool, keep_repeats: bool, **further: bool) -> Dataset:
    data = coalesce(data, directed=directed, keep_repeats=keep_repeats)
    return replace(data, reading={"directed": directed, "keep_repeats": keep_repeats, **further})


def _pyg_joined(graph: ForeignGraph, task: str | None) -> tuple[ForeignGraph, np.ndarray | None]:
    """Return one `Data` or `HeteroData`, and if it stands for several graphs, their numbers of nodes."""
    pyg = import_extra("torch_geometric.data", "pyg")
    if isinstance(graph, pyg.Dataset) and len(graph) == 1 and task != "graph":
        graph = graph[0]  # such as Planetoid
    if isinstance(graph, list | tuple | pyg.Dataset) and len(graph):
        graph = pyg.Batch.from_data_list(list(graph))
    elif task == "graph" and isinstance(graph, pyg.Data) and not isinstance(graph, pyg.Batch):
        graph = pyg.Batch.from_data_list([graph])
    if isinstance(graph, pyg.HeteroData) and isinstance(graph, pyg.Batch):
        raise InputError("the graphs of a graph task must have one type of node and of edge; see to_homogeneous")
    if not isinstance(graph, pyg.Data | pyg.HeteroData):
        raise InputError(f"graph must be PyG's Data, or a list, Batch or data set of them, not {graph!r:.60}")
    return graph, np.diff(as_numpy(graph.ptr)) if isinstance(graph, pyg.Batch) else None


def _bipartite(edges: Values, features: Values, edge_features: Values) -> Dataset:
    if features is not None and not (isinstance(features, tuple | list) and len(features) == 2):
        raise InputError("with bipartite, features must be a pair: those of the sources, and those of the targets")
    shape = edges.shape if sparse.issparse(edges) else None
    edges = _ends(np.array(edges.nonzero()) if shape else as_numpy(edges))
    blocks, names = [], []
    for index, (side, values) in enumerate(zip(SIDES, features or (None, None), strict=True)):
        own = as_features(values, f"the {side}s' features")
        count = shape[index] if shape else int(edges[index].max(initial=-1)) + 1
        if own is not None and shape and own.values.shape[0] != count:
            raise InputError(f"the {side}s' features have {own.values.shape[0]:,} rows, but there are {count:,}")
        if own is None:
            check_numbering(f"the edges' {side}s", count, edges.shape[1])
        blocks.append(sparse.csr_matrix((count, 0) if own is None else own.values))
        names += [f"{side} {column}" for column in range(blocks[-1].shape[1])]
        check_ids(f"the edges' {side}s", edges[index], blocks[-1].shape[0])
    sources, targets = (block.shape[0] for block in blocks)
    nodes = Features.of_sides(sources, targets)
    if names:
        nodes = Features.join([Features(by_density(sparse.block_diag(blocks, "csr")), names), nodes])
    edges = edges + np.array([[0], [sources]])
    data = _assemble(edges, sources + targets, nodes, as_features(edge_features, "edge_features"), None, None, None)
    ids = np.concatenate([np.arange(sources), np.arange(targets)])
    return as_task(Dataset.of(data.name, Graph.bipartite(data.edges, nodes, sources, data.edge_features, ids)), "link")


def _assemble(
    edges: np.ndarray,
    count: int,
    features: Features | None,
    edge_features: Features | None,
    sizes: np.ndarray | None,
    labels: Values,
    regression: bool | None,
) -> Dataset:
    """Check and join the arrays of `count` nodes, which with `sizes` form several graphs. The edges stay as listed."""
    if not count:
        raise InputError("the graph has no nodes")
    for given, rows, kind in ((features, count, "node"), (edge_features, edges.shape[1], "edge")):
        if given is not None and given.values.shape[0] != rows:
            raise InputError(f"the {kind} features have {given.values.shape[0]:,} rows, but there are {rows:,} {kind}s")
    check_ids("edges", edges, count)
    if features is None and (labels is None or sizes is not None):
        check_numbering("edges", count, edges.shape[1])
    node_ptr = None if sizes is None else np.concatenate([[0], sizes.cumsum()])
    features = features or Features.constant(count)
    data = Dataset.unlabelled("graph", edges.astype(np.int64), features, node_ptr, edge_features)
    if sizes is not None and len(crossing := np.flatnonzero(np.not_equal(*data.graph_of_node[data.edges]))):
        raise InputError(f"edges: edge {crossing[0]} joins two different graphs")
    return data if labels is None else with_given_labels(data, labels, regression)


def _ends(edges: np.ndarray) -> np.ndarray:
    if not edges.size:
        return np.zeros((2, 0), np.int64)
    is_whole = edges.dtype.kind in "iu" or (edges.dtype.kind == "f" and not (edges % 1).any())
    if edges.ndim != 2 or 2 not in edges.shape or not is_whole:
        raise InputError(
            f"edges must be node indices, [2, edges] or [edges, 2], not {edges.dtype} in the shape "
            f"{list(edges.shape)}; read_dataset takes other ids"
        )
    return (edges if len(edges) == 2 else edges.T).astype(np.int64)
