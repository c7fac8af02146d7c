"""Why a node got its prediction: what changes when a neighbour or a column is taken away.

That asks nothing of the model but predictions, so it holds for a blend as for a network.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse, special

from egt_dgl.datasets.dataset import Dataset, by_density, canonical_id
from egt_dgl.datasets.edges import keep_edges
from egt_dgl.errors import InputError
from egt_dgl.link_matrix import link_matrix
from egt_dgl.tasks.objectives import class_values
from egt_dgl.tasks.scalings import node_names
from egt_dgl.training.prediction import Prediction

_TRIED_SINGLY = 32


def explanations(run: Prediction, ids: Sequence[object], top: int) -> pd.DataFrame:
    wanted = [canonical_id(str(x)) for x in ([ids] if isinstance(ids, str) else ids)]
    nodes = pd.Index(node_names(run.data)).get_indexer(pd.Index(wanted))
    if (nodes < 0).any():
        raise InputError(f"{run.data.name} has no node {wanted[nodes.argmin()]!r} to explain")
    if top < 1:
        raise InputError(f"top must be 1 or more, not {top}")
    near = link_matrix(run.data.edges, run.data.num_nodes, directed=False)
    rows = [row for node in nodes for row in _of_node(*_around(run, near, node), top)]
    return pd.DataFrame(rows, columns=["id", "about", "kind", "name", "effect"])


def _around(run: Prediction, near: sparse.csr_matrix, node: int) -> tuple[Prediction, int]:
    """On the nodes within reach of the network and of the hop means, and one hop more for their degrees."""
    data, is_kept = run.data, np.arange(run.data.num_nodes) == node
    for _ in range(max(run.network.settings.layers, 2) + 1):
        is_kept = is_kept | (near @ is_kept)
    kept, number = np.flatnonzero(is_kept), is_kept.cumsum() - 1
    data = keep_edges(data, is_kept[data.edges].all(0))
    parts = {"features": data.features.rows(kept), "labels": data.labels[kept], "node_ids": data.item_ids[kept]}
    known = run.known[is_kept[run.known] & (run.known != node)]
    return replace(run, data=replace(data, edges=number[data.edges], **parts), known=number[known]), number[node]  # type: ignore[arg-type]


def _of_node(run: Prediction, node: int, top: int) -> list[tuple[object, ...]]:
    data, metadata, item = run.data, run.metadata, np.array([node])
    is_class = metadata.objective == "classes"
    column = int((run.outputs(item)[0] + (run.blend.tilt or 0)).argmax()) if is_class else 0

    def value(changed: Dataset) -> float:
        outputs = metadata.scalings.in_units(replace(run, data=changed).outputs(item))[0]
        return float(
            (
                special.softmax(outputs)
                if is_class
                else outputs
                if metadata.scalings.targets
                else special.expit(outputs)
            )[column]
        )

    def without_neighbours(nodes: np.ndarray) -> Dataset:
        return keep_edges(data, ~((data.edges == node).any(0) & np.isin(data.edges, nodes).any(0)))

    def without_columns(columns: np.ndarray) -> Dataset:
        """A measurement becomes the training mean, and any other column zero, in all nodes."""
        is_gone, centres = np.isin(np.arange(data.features.width), columns), np.zeros((1, data.features.width))
        if scaling := metadata.scalings.nodes:
            centres[0, : len(scaling.centre)] = scaling.centre
        values = sparse.csr_matrix(data.features.values) @ sparse.diags(1.0 - is_gone)
        values.data[is_gone[values.indices]] = 0  # a gap times zero is still a gap
        values += sparse.csr_matrix(np.ones((data.num_nodes, 1))) @ sparse.csr_matrix(centres * is_gone)
        return replace(data, features=replace(data.features, values=by_density(values)))

    whole, close = value(data), np.unique(np.r_[node, data.edges[:, (data.edges == node).any(0)].ravel()])
    filled = np.unique(sparse.csr_matrix(data.features.values[close]).indices)
    columns = np.union1d(filled, np.arange(min(data.features.numeric or 0, _TRIED_SINGLY)))
    found = [
        (
            "neighbour",
            data.item_ids,
            _weightiest(close[close != node], lambda x: whole - value(without_neighbours(x)), top),
        ),
        (
            "column",
            data.features.names,
            _weightiest(
                columns[: 0 if data.features.are_constant else None], lambda x: whole - value(without_columns(x)), top
            ),
        ),
    ]
    about = (class_values(metadata.label_names) if is_class else metadata.label_names)[column]
    return [(data.item_ids[node], about, kind, names[x], effect) for kind, names, best in found for x, effect in best]


def _weightiest(things: np.ndarray, effect: Callable[[np.ndarray], float], top: int) -> list[tuple[int, float]]:
    """Of many things, groups are taken away, and the weightiest group is halved until single things remain."""

    def entry(group: np.ndarray) -> tuple[float, list[int], float]:
        change = effect(group)
        return -abs(change), group.tolist(), change

    heap = sorted(map(entry, np.array_split(things, min(len(things), _TRIED_SINGLY)))) if len(things) else []
    found: list[tuple[int, float]] = []
    while heap and len(found) < top:
        _, group, change = heapq.heappop(heap)
        if len(group) == 1:
            found.append((group[0], change))
        else:
            for half in np.array_split(group, 2):
                heapq.heappush(heap, entry(half))
    return sorted(found, key=lambda x: -abs(x[1]))
