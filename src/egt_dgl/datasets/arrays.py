"""Arrays and tensors as a data set. DGL's and PyG's graphs go this way too."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from egt_dgl.datasets.dataset import SIDES, Dataset, Features, as_task, by_density, class_labels
from egt_dgl.datasets.diagnostics import warn_of_odd_shape, warn_of_two_sides
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.formats.checks import check_finite, check_ids
from egt_dgl.datasets.masks import splits_of
from egt_dgl.errors import InputError, warn


def from_arrays(
    edges: Any,
    features: Any = None,
    labels: Any = None,
    *,
    sizes: Any = None,
    edge_features: Any = None,
    split: Any = None,
    task: str | None = None,
    regression: bool | None = None,
    directed: bool = False,
    keep_repeats: bool = False,
    bipartite: bool = False,
) -> Dataset:
    """A data set from NumPy arrays, tensors, SciPy matrices or lists. Features are used as they are, not standardised.

    Args:
        edges: node indices, `[2, edges]` or `[edges, 2]`; or a sparse adjacency matrix.
        features, edge_features: a row for each node, or each edge; dense or sparse.
        labels: one for each node, or each graph. Floating-point labels are regression targets, unknown where NaN.
            Others are classes; on nodes, a negative one is unknown. Several columns of integers are yes-or-no
            targets: 1, 0, or -1 for unknown. A DataFrame's columns name the targets.
        sizes: for a graph task, each graph's node count. The graphs' nodes are numbered on from one to the next.
        split: the training, validation and test parts, as three masks or lists of indices. A mask with several
            columns holds several splits.
        task: "link" for link prediction.
        regression: False takes floating-point labels as classes, and a matrix of 0 and 1 as yes-or-no targets.
        directed, keep_repeats: as for `read_dataset`.
        bipartite: link prediction between two sides. The sources and the targets each count from 0, a matrix has
            a row for each source, and `features` is a pair, either of which may be None.
    """
    if bipartite:
        if task not in (None, "link") or any(x is not None for x in (labels, sizes, split)):
            raise InputError("bipartite is for link prediction, which takes no labels, sizes or split")
        data = coalesce(_two_sided(edges, features, edge_features), keep_repeats=keep_repeats)
        return replace(data, reading={"directed": False, "keep_repeats": keep_repeats, "bipartite": True})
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
    data = assemble(edges, count, nodes, as_features(edge_features, "edge_features"), sizes, labels, regression)
    data = as_task(data, task)
    if task == "link":
        warn_of_two_sides("edges", edges)
    if split is not None:
        if not isinstance(split, tuple | list) or len(split) != 3 or not data.labelled.any():
            raise InputError("split must be three masks or lists of indices, (train, validation, test), of the labels")
        data = with_masks(data, split, "split")
    data = coalesce(data, directed=directed, keep_repeats=keep_repeats)
    warn_of_odd_shape(data)
    return replace(data, reading={"directed": directed, "keep_repeats": keep_repeats})


def _two_sided(edges: Any, features: Any, edge_features: Any) -> Dataset:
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
        blocks.append(sparse.csr_matrix((count, 0) if own is None else own.values))
        names += [f"{side} {column}" for column in range(blocks[-1].shape[1])]
        check_ids(f"the edges' {side}s", edges[index], blocks[-1].shape[0])
    sources, targets = (block.shape[0] for block in blocks)
    nodes = Features.of_sides(sources, targets)
    if names:
        nodes = Features.join([Features(by_density(sparse.block_diag(blocks, "csr")), names), nodes])
    edges = edges + np.array([[0], [sources]])
    data = assemble(edges, sources + targets, nodes, as_features(edge_features, "edge_features"), None, None, None)
    ids = np.concatenate([np.arange(sources), np.arange(targets)])
    return replace(as_task(data, "link"), node_ids=ids, num_sources=sources)


def assemble(
    edges: np.ndarray,
    count: int,
    features: Features | None,
    edge_features: Features | None,
    sizes: np.ndarray | None,
    labels: Any,
    regression: bool | None,
) -> Dataset:
    """`count` nodes, which with `sizes` are those of several graphs. The edges stay as listed."""
    if not count:
        raise InputError("the graph has no nodes")
    for given, rows, kind in ((features, count, "node"), (edge_features, edges.shape[1], "edge")):
        if given is not None and given.values.shape[0] != rows:
            raise InputError(f"the {kind} features have {given.values.shape[0]:,} rows, but there are {rows:,} {kind}s")
    check_ids("edges", edges, count)
    data = Dataset(
        "graph",
        "node" if sizes is None else "graph",
        edges.astype(np.int64),
        features or Features.constant(count),
        np.full(count if sizes is None else len(sizes), -1),
        [],
        node_ptr=None if sizes is None else np.concatenate([[0], sizes.cumsum()]),
        edge_features=edge_features,
    )
    if sizes is not None and len(crossing := np.flatnonzero(np.not_equal(*data.graph_of_node[data.edges]))):
        raise InputError(f"edges: edge {crossing[0]} joins two different graphs")
    return data if labels is None else _with_labels(data, labels, regression)


def with_masks(data: Dataset, masks: Any, where: str) -> Dataset:
    if data.task == "link" or not data.labelled.any():
        return data
    return data.with_splits(splits_of([None if x is None else as_numpy(x) for x in masks], data.labelled, where))


def as_numpy(values: Any) -> np.ndarray:
    if isinstance(values, list | tuple) and len(values) and torch.is_tensor(values[0]):
        return np.array([as_numpy(value) for value in values])
    if not torch.is_tensor(values):
        return np.asarray(values)
    return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()


def as_features(values: Any, where: str) -> Features | None:
    if values is None:
        return None
    if torch.is_tensor(values) and values.layout != torch.strided:
        entries = values.detach().cpu().float().to_sparse_coo().coalesce()
        values = sparse.csr_matrix((entries.values().numpy(), tuple(entries.indices().numpy())), entries.shape)
    if not sparse.issparse(values):
        values = as_numpy(values)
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


def _with_labels(data: Dataset, given: Any, regression: bool | None) -> Dataset:
    count, labels, titles = len(data.labels), as_numpy(given), None
    is_amount = labels.dtype.kind == "f" if regression is None else regression
    if labels.shape[:1] != (count,):
        raise InputError(f"labels have shape {list(labels.shape)}, but there are {count} {data.task}s")
    if isinstance(given, pd.DataFrame) and labels.size != count:
        titles = [str(column) for column in given.columns]
        if all(map(pd.api.types.is_numeric_dtype, given.dtypes)):  # pandas' integers with gaps come as objects
            labels = given.to_numpy(np.float32, na_value=np.nan)
            is_amount = any(dtype.kind == "f" for dtype in given.dtypes) if regression is None else regression
    if is_amount or labels.size != count:
        if labels.dtype.kind not in "biuf" or np.isinf(labels).any():
            raise InputError("labels hold an infinite value, or one that is no number")
        targets = labels.reshape(count, -1).astype(np.float32)
        data = replace(data, label_names=titles or [f"target{i}" for i in range(targets.shape[1])])
        values = set(np.unique(targets[~np.isnan(targets)]).tolist())
        if not is_amount:
            if not values <= {0, 1} and values != {-1, 0, 1}:  # -1 and 1 alone would mean no and yes
                raise InputError(
                    "labels in several columns must be 1, 0, or NaN or -1 if unknown; for amounts, pass regression=True"
                )
            return replace(data, labels=np.where(targets < 0, np.nan, targets), objective="binary", metric="rocauc")
        if regression is None and values == {0, 1}:
            warn(
                "labels hold only 0 and 1, but as floating-point numbers, so they are read as amounts; "
                "pass regression=False for yes-or-no targets, or regression=True to confirm"
            )
        return replace(data, labels=targets, objective="regression", metric="rmse")
    labels, codes = labels.ravel(), np.full(count, -1)
    known = ~pd.isna(labels)
    if labels.dtype.kind in "if" and data.task == "node":
        known &= labels >= 0
    codes[known], names = class_labels(labels[known])
    if labels.dtype.kind == "f":
        names = [name.removesuffix(".0") for name in names]
    return replace(data, labels=codes, label_names=names)
