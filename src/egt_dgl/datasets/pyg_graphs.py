"""PyG's graphs as a data set."""

from dataclasses import replace
from typing import Any

import numpy as np

from egt_dgl.datasets.arrays import as_features, as_numpy, assemble, with_masks
from egt_dgl.datasets.dataset import Dataset, as_task
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.masks import find_parts
from egt_dgl.errors import InputError, import_extra


def from_pyg(
    graph: Any,
    labels: Any = None,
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
    graph, sizes = _joined(graph, task)

    def attribute(key: str | None, usual: str) -> Any:
        if key not in (None, usual) and key not in graph:
            raise InputError(f"graph has no attribute {key!r}; it has: {', '.join(sorted(graph.keys()))}")
        return graph[key] if key is not None and key in graph else None

    if "edge_index" not in graph:
        raise InputError("graph has no edge_index; if it has adj_t, load it without the transform ToSparseTensor")
    data = assemble(
        as_numpy(graph.edge_index),
        graph.num_nodes,
        as_features(attribute(feat, "x"), f"graph.{feat}"),
        as_features(attribute(edge_feat, "edge_attr"), f"graph.{edge_feat}"),
        sizes,
        attribute(label, "y") if labels is None and task != "link" else labels,
        regression,
    )
    data = as_task(data, task)
    if sizes is None:
        data = with_masks(data, find_parts(lambda key: getattr(graph, key, None)), "graph")
    data = coalesce(data, directed=directed, keep_repeats=keep_repeats)
    return replace(data, reading={"directed": directed, "keep_repeats": keep_repeats})


def _joined(graph: Any, task: str | None) -> tuple[Any, np.ndarray | None]:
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
    return graph, np.diff(as_numpy(graph.ptr)) if isinstance(graph, pyg.Batch) else None
