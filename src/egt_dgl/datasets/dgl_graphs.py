"""DGL graphs as a data set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from egt_dgl.datasets.dataset import Dataset, Features, Split, class_labels
from egt_dgl.datasets.edges import tidy
from egt_dgl.datasets.formats.checks import check_finite
from egt_dgl.datasets.sources import as_task
from egt_dgl.errors import InputError, import_dgl


def from_dgl(
    graph: Any,
    labels: Any = None,
    *,
    feat: str | None = "feat",
    edge_feat: str | None = None,
    task: str | None = None,
) -> Dataset:
    """One DGL graph for a node or link task, or a list or batch of them for a graph task. Edges stay as they are.

    Args:
        labels: one for each node or graph; by default `ndata["label"]`. Floating-point labels are
            regression targets, unknown where NaN; integers are classes, unknown where negative on nodes.
        feat, edge_feat: the keys in `ndata` and `edata`; `feat=None` for nodes without features.
        task: "link" for link prediction.

    `ndata`'s `train_mask`, `val_mask` and `test_mask`, if all are there, become the split.
    """
    many = isinstance(graph, Sequence) or graph.batch_size > 1
    graph = import_dgl().batch(list(graph)) if isinstance(graph, Sequence) else graph
    if not graph.is_homogeneous:
        raise InputError("graph must have one node type and one edge type; see dgl.to_homogeneous")
    count = graph.batch_size if many else graph.num_nodes()
    data = Dataset(
        "graph",
        "graph" if many else "node",
        torch.stack(graph.edges()).long().cpu().numpy(),
        _features(graph.ndata, feat, "ndata") or Features.constant(graph.num_nodes()),
        np.full(count, -1),
        [],
        node_ptr=np.cumsum([0, *graph.batch_num_nodes().tolist()]) if many else None,
        edge_features=_features(graph.edata, edge_feat, "edata"),
    )
    labels = graph.ndata.get("label") if labels is None and not many else labels
    if labels is not None:
        data = _with_labels(data, labels.detach().cpu().numpy() if torch.is_tensor(labels) else np.asarray(labels))
    masks = [graph.ndata.get(f"{part}_mask") for part in ("train", "val", "test")]
    if not many and labels is not None and all(mask is not None for mask in masks):
        parts = (np.flatnonzero(mask.bool().cpu().numpy() & data.labelled) for mask in masks)
        data = replace(data, split=Split(*parts))
    return tidy(as_task(data, task), directed=True, keep_repeats=True)


def _features(frame: Any, key: str | None, where: str) -> Features | None:
    if key is None:
        return None
    if key not in frame:
        raise InputError(f"graph.{where} has no {key!r}; it has: {', '.join(frame) or 'nothing'}")
    values = frame[key].detach().float().cpu()
    values = (values.flatten(1) if values.dim() > 1 else values[:, None]).numpy()
    check_finite(f"graph.{where}[{key!r}]", values)
    return Features.stored(values)


def _with_labels(data: Dataset, labels: np.ndarray) -> Dataset:
    count = len(data.labels)
    if labels.shape[:1] != (count,) or (labels.dtype.kind != "f" and labels.size != count):
        raise InputError(f"labels have shape {list(labels.shape)}, but there are {count} {data.task}s")
    if labels.dtype.kind == "f":
        if np.isinf(labels).any():
            raise InputError("labels hold an infinite value")
        targets = labels.reshape(count, -1).astype(np.float32)
        names = [f"target{i}" for i in range(targets.shape[1])]
        return replace(data, labels=targets, label_names=names, objective="regression", metric="rmse")
    labels, codes = labels.ravel(), np.full(count, -1)
    known = labels >= 0 if labels.dtype.kind == "i" and data.task == "node" else np.ones(count, bool)
    codes[known], names = class_labels(labels[known])
    return replace(data, labels=codes, label_names=names)
