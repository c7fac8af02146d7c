"""Data in memory as a data set: arrays, tensors, and the graphs of DGL and PyG."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.dataset import (
    Dataset,
    as_task,
)
from egt_dgl.datasets.diagnostics import doubt_if_bipartite, warn_of_isolated_nodes
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.features import SIDES, Features, by_density
from egt_dgl.datasets.graph import Graph
from egt_dgl.datasets.io.files import check_finite, check_ids
from egt_dgl.datasets.limits import check_classes, check_numbering
from egt_dgl.datasets.masks import find_parts, splits_of
from egt_dgl.datasets.targets import canonical_id, class_labels, known_classes
from egt_dgl.errors import InputError, import_dgl, import_extra

Values = Any
"""A NumPy array, tensor, SciPy matrix, pandas object or list."""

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
) -> Dataset:
    """A data set from NumPy arrays, tensors, SciPy matrices or lists. Features are used as they are, not standardised.

    Args:
        edges: node indices, `[2, edges]` or `[edges, 2]`; or a sparse adjacency matrix.
        features, edge_features: a row for each node, or each edge; dense or sparse.
        labels: one for each node, or each graph. Floating-point labels are regression targets, unknown where NaN,
            unless they are just 0 and 1. Others are classes; on nodes, a negative one is unknown, unless they are just
            -1 and 1. Several columns of integers are yes-or-no targets: 1, 0, or -1 for unknown. A DataFrame's
            columns name the targets.
        sizes: for a graph task, each graph's node count. The graphs' nodes are numbered on from one to the next.
        split: the training, validation and test parts, as three masks or lists of indices. A mask with several
            columns holds several splits.
        task: "link" for link prediction.
        regression: whether the labels are regression targets, whatever their type.
        directed, keep_repeats: as for `read_dataset`.
        bipartite: link prediction between two sides. The sources and the targets each count from 0, a matrix has
            a row for each source, and `features` is a pair, either of which may be None. False says that
            there is one kind of node, even though no source is also a target.
    """
    if bipartite:
        if task not in (None, "link") or any(x is not None for x in (labels, sizes, split)):
            raise InputError("bipartite is for link prediction, which takes no labels, sizes or split")
        return _coalesced(_bipartite(edges, features, edge_features), False, keep_repeats, bipartite=True)
    nodes = _as_features(features, "features")
    sizes = None if sizes is None else _as_numpy(sizes)
    count = None
    if sparse.issparse(edges):
        if edges.shape[0] != edges.shape[1]:
            raise InputError(f"edges: the matrix has shape {edges.shape}, but is square unless bipartite=True")
        edges, count = np.array(edges.nonzero()), edges.shape[0]
    edges = _ends(_as_numpy(edges))
    if sizes is not None:
        if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or not len(sizes) or sizes.min() < 1:
            raise InputError("sizes must list each graph's node count, and every graph needs at least one node")
        count = int(sizes.sum())
    elif count is None:
        known = features if features is not None else labels
        count = int(edges.max(initial=-1)) + 1 if known is None else np.shape(known)[0]
    data = _assemble(edges, count, nodes, _as_features(edge_features, "edge_features"), sizes, labels, regression)
    data = as_task(data, task)
    if task == "link" and bipartite is None:
        doubt_if_bipartite(edges)
    if split is not None:
        if not isinstance(split, tuple | list) or len(split) != 3 or not data.labelled.any():
            raise InputError("split must be three masks or lists of indices, (train, validation, test), of the labels")
        data = _with_masks(data, split, "split")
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
) -> Dataset:
    """One DGL graph for a node or link task, or a list or batch of them for a graph task. Edges stay as they are.

    Args:
        labels: one for each node or graph; by default `ndata["label"]`.
        feat, edge_feat: the keys in `ndata` and `edata`; `feat=None` for nodes without features.
        task, regression: see `from_arrays`, which also says how labels are read.

    `ndata`'s `train_mask`, `val_mask` and `test_mask` become the split, or with several columns the splits.
    """
    many = isinstance(graph, Sequence) or graph.batch_size > 1
    graph = import_dgl().batch(list(graph)) if isinstance(graph, Sequence) else graph
    if not graph.is_homogeneous:
        raise InputError("graph must have one node type and one edge type; see dgl.to_homogeneous")
    data = _assemble(
        _as_numpy(graph.edges()),
        graph.num_nodes(),
        _dgl_features(graph.ndata, feat, "ndata"),
        _dgl_features(graph.edata, edge_feat, "edata"),
        _as_numpy(graph.batch_num_nodes().long()) if many else None,
        graph.ndata.get("label") if labels is None and not many else labels,
        regression,
    )
    data = as_task(data, task)
    if not many:
        data = _with_masks(data, find_parts(graph.ndata.get), "graph.ndata")
    return coalesce(data, directed=True, keep_repeats=True)


def _dgl_features(frame: Mapping[str, Values], key: str | None, where: str) -> Features | None:
    if key is not None and key not in frame:
        raise InputError(f"graph.{where} has no {key!r}; it has: {', '.join(frame) or 'nothing'}")
    return None if key is None else _as_features(frame[key], f"graph.{where}[{key!r}]")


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
) -> Dataset:
    """One `Data` for a node or link task; for a graph task a list, `Batch` or data set of them.

    Args:
        labels: one for each node or graph, in place of the attribute `label`.
        label, feat, edge_feat: the attributes to read, or None. Under their default names they may be absent.
        task, regression: see `from_arrays`, which also says how labels are read.
        directed, keep_repeats: by default the edges stay as they are; see `read_dataset`.

    `train_mask`, `val_mask` and `test_mask` become the split, or with several columns the splits.
    """
    graph, sizes = _pyg_joined(graph, task)

    def attribute(key: str | None, usual: str) -> Values:
        if key not in (None, usual) and key not in graph:
            raise InputError(f"graph has no attribute {key!r}; it has: {', '.join(sorted(graph.keys()))}")
        return graph[key] if key is not None and key in graph else None

    if "edge_index" not in graph:
        raise InputError("graph has no edge_index; if it has adj_t, load it without the transform ToSparseTensor")
    data = _assemble(
        _as_numpy(graph.edge_index),
        graph.num_nodes,
        _as_features(attribute(feat, "x"), f"graph.{feat}"),
        _as_features(attribute(edge_feat, "edge_attr"), f"graph.{edge_feat}"),
        sizes,
        attribute(label, "y") if labels is None and task != "link" else labels,
        regression,
    )
    data = as_task(data, task)
    if sizes is None:
        data = _with_masks(data, find_parts(lambda key: getattr(graph, key, None)), "graph")
    return _coalesced(data, directed, keep_repeats)


def _coalesced(data: Dataset, directed: bool, keep_repeats: bool, **further: bool) -> Dataset:
    data = coalesce(data, directed=directed, keep_repeats=keep_repeats)
    return replace(data, reading={"directed": directed, "keep_repeats": keep_repeats, **further})


def _pyg_joined(graph: ForeignGraph, task: str | None) -> tuple[ForeignGraph, np.ndarray | None]:
    """One `Data`, and if it stands for several graphs, their node counts."""
    pyg = import_extra("torch_geometric.data", "pyg")
    if isinstance(graph, pyg.Dataset) and len(graph) == 1 and task != "graph":
        graph = graph[0]  # such as Planetoid
    if isinstance(graph, list | tuple | pyg.Dataset) and len(graph):
        graph = pyg.Batch.from_data_list(list(graph))
    elif task == "graph" and isinstance(graph, pyg.Data) and not isinstance(graph, pyg.Batch):
        graph = pyg.Batch.from_data_list([graph])
    if isinstance(graph, pyg.HeteroData):
        raise InputError("graph must have one node type and one edge type; see HeteroData.to_homogeneous")
    if not isinstance(graph, pyg.Data):
        raise InputError(f"graph must be PyG's Data, or a list, Batch or data set of them, not {graph!r:.60}")
    return graph, np.diff(_as_numpy(graph.ptr)) if isinstance(graph, pyg.Batch) else None


def _bipartite(edges: Values, features: Values, edge_features: Values) -> Dataset:
    if features is not None and not (isinstance(features, tuple | list) and len(features) == 2):
        raise InputError("with bipartite, features must be a pair: those of the sources, and those of the targets")
    shape = edges.shape if sparse.issparse(edges) else None
    edges = _ends(np.array(edges.nonzero()) if shape else _as_numpy(edges))
    blocks, names = [], []
    for index, (side, values) in enumerate(zip(SIDES, features or (None, None), strict=True)):
        own = _as_features(values, f"the {side}s' features")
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
    data = _assemble(edges, sources + targets, nodes, _as_features(edge_features, "edge_features"), None, None, None)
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
    """`count` nodes, which with `sizes` are those of several graphs. The edges stay as listed."""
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
    return data if labels is None else _with_labels(data, labels, regression)


def _with_masks(data: Dataset, masks: Sequence[Values], where: str) -> Dataset:
    if not data.labelled.any():
        return data
    return data.with_splits(splits_of([None if x is None else _as_numpy(x) for x in masks], data.labelled, where))


def _is_tensor(values: Values) -> bool:
    """Without importing torch, which reading data does not need."""
    return "torch" in sys.modules and sys.modules["torch"].is_tensor(values)


def _as_numpy(values: Values) -> np.ndarray:
    if isinstance(values, list | tuple) and len(values) and _is_tensor(values[0]):
        return np.array([_as_numpy(value) for value in values])
    if not _is_tensor(values):
        return np.asarray(values)
    return (values.float() if str(values.dtype) == "torch.bfloat16" else values).detach().cpu().numpy()


def _as_features(values: Values, where: str) -> Features | None:
    if values is None:
        return None
    if _is_tensor(values) and str(values.layout) != "torch.strided":
        entries = values.detach().cpu().float().to_sparse_coo().coalesce()
        values = sparse.csr_matrix((entries.values().numpy(), tuple(entries.indices().numpy())), entries.shape)
    if not sparse.issparse(values):
        values = _as_numpy(values)
        if values.dtype.kind not in "biuf" or not values.ndim:
            raise InputError(f"{where} must be an array of numbers; read_dataset takes tables with text")
        values = values.reshape(len(values), int(np.prod(values.shape[1:])))
    if not values.shape[1]:
        return None
    features = Features.stored(sparse.csr_matrix(values) if sparse.issparse(values) else values)
    check_finite(where, features.values)
    return features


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


def _with_labels(data: Dataset, given: Values, regression: bool | None) -> Dataset:
    count, labels, titles = len(data.labels), _as_numpy(given), None
    is_regression = labels.dtype.kind == "f" if regression is None else regression
    if labels.shape[:1] != (count,):
        raise InputError(f"labels have shape {list(labels.shape)}, but there are {count} {data.task}s")
    if isinstance(given, pd.DataFrame) and labels.size != count:
        titles = [str(column) for column in given.columns]
        if all(map(pd.api.types.is_numeric_dtype, given.dtypes)):  # pandas' integers with gaps come as objects
            labels = given.to_numpy(np.float32, na_value=np.nan)
            is_regression = any(dtype.kind == "f" for dtype in given.dtypes) if regression is None else regression
    if is_regression or labels.size != count:
        if labels.dtype.kind not in "biuf" or np.isinf(labels).any():
            raise InputError("labels hold an infinite value, or one that is no number")
        targets = labels.reshape(count, -1).astype(np.float32)
        titles = titles or [f"target{i}" for i in range(targets.shape[1])]
        values = set(np.unique(targets[~np.isnan(targets)]).tolist())
        if not is_regression:
            if not values <= {0, 1} and values != {-1, 0, 1}:  # -1 and 1 alone would mean no and yes
                raise InputError(
                    "labels in several columns must be 1, 0, or NaN or -1 if unknown; for amounts, pass regression=True"
                )
            return data.with_labels(np.where(targets < 0, np.nan, targets), titles, "binary")
        if regression is None and values == {0, 1}:
            return _with_labels(data, given, regression=False)
        return data.with_labels(targets, titles, "regression")
    labels, codes = labels.ravel(), np.full(count, -1)
    known = ~pd.isna(labels)
    if labels.dtype.kind in "if" and not data.graph.collection:
        known &= known_classes(labels)
    codes[known], names = class_labels(labels[known])
    check_classes("labels", len(names), count)
    if labels.dtype.kind == "f":
        names = [canonical_id(name) for name in names]
    return data.with_labels(codes, names)
