"""DGL graphs as a data set."""

from collections.abc import Sequence
from typing import Any

import torch

from egt_dgl.datasets.arrays import as_features, as_numpy, assemble, with_masks
from egt_dgl.datasets.dataset import Dataset, Features, as_task
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.masks import find_parts
from egt_dgl.errors import InputError, import_dgl


def from_dgl(
    graph: Any,
    labels: Any = None,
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
    data = assemble(
        as_numpy(torch.stack(graph.edges())),
        graph.num_nodes(),
        _features(graph.ndata, feat, "ndata"),
        _features(graph.edata, edge_feat, "edata"),
        as_numpy(graph.batch_num_nodes().long()) if many else None,
        graph.ndata.get("label") if labels is None and not many else labels,
        regression,
    )
    data = as_task(data, task)
    if not many:
        data = with_masks(data, find_parts(graph.ndata.get), "graph.ndata")
    return coalesce(data, directed=True, keep_repeats=True)


def _features(frame: Any, key: str | None, where: str) -> Features | None:
    if key is not None and key not in frame:
        raise InputError(f"graph.{where} has no {key!r}; it has: {', '.join(frame) or 'nothing'}")
    return None if key is None else as_features(frame[key], f"graph.{where}[{key!r}]")
