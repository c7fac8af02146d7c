"""Why a node got its prediction: what changes when a neighbour or a column is taken away.

That asks nothing of the model but predictions, so it holds for a blend as for a network.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse, special

from egt_dgl.automl.prediction import Prediction
from egt_dgl.datasets.dataset import Dataset, by_density, canonical_id
from egt_dgl.datasets.edges import keep_edges
from egt_dgl.errors import InputError
from egt_dgl.tasks.objectives import class_values
from egt_dgl.tasks.scaling import Scaling
from egt_dgl.tasks.scalings import node_names
from egt_dgl.utils.link_matrix import link_matrix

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
    features, labels, ids = data.features.rows(kept), data.labels[kept], data.item_ids[kept]
    data = replace(data, edges=number[data.edges], features=features, labels=labels, node_ids=ids)
    return replace(run, data=data, known=number[run.known[is_kept[run.known] & (run.known != node)]]), number[node]


def _of_node(run: Prediction, node: int, top: int) -> list[tuple[object, ...]]:
    data, metadata, item = run.data, run.metadata, np.array([node])
    is_class = metadata.objective == "classes"
    column = int((run.outputs(item)[0] + (run.blend.tilt or 0)).argmax()) if is_class else 0
    finish = {"classes": special.softmax, "binary": special.expit, "regression": metadata.scalings.in_units}

    def value(changed: Dataset) -> float:
        return float(finish[metadata.objective](replace(run, data=changed).outputs(item)[0])[column])

    def without_neighbours(nodes: np.ndarray) -> float:
        return whole - value(keep_edges(data, ~(touches & np.isin(data.edges, nodes).any(0))))

    def without_columns(columns: np.ndarray) -> float:
        return whole - value(_with_blank_columns(data, columns, metadata.scalings.nodes))

    whole, touches = value(data), (data.edges == node).any(0)
    neighbours = np.setdiff1d(data.edges[:, touches], item)
    rows = [("neighbour", data.item_ids[x], effect) for x, effect in _weightiest(neighbours, without_neighbours, top)]
    if not data.features.are_constant:
        filled = sparse.csr_matrix(data.features.values[np.r_[item, neighbours]]).indices
        columns = np.union1d(filled, np.arange(min(data.features.numeric or 0, _TRIED_SINGLY)))
        rows += [("column", data.features.names[x], effect) for x, effect in _weightiest(columns, without_columns, top)]
    about = class_values(metadata.label_names)[column] if is_class else metadata.label_names[column]
    return [(data.item_ids[node], about, *row) for row in rows]


def _with_blank_columns(data: Dataset, columns: np.ndarray, scaling: Scaling | None) -> Dataset:
    """In all nodes, a measurement becomes the training mean, and any other column zero."""
    is_blank, centres = np.isin(np.arange(data.features.width), columns), np.zeros((1, data.features.width))
    if scaling:
        centres[0, : len(scaling.centre)] = scaling.centre
    values = sparse.csr_matrix(data.features.values, copy=True)
    values.data[is_blank[values.indices]] = 0
    values += sparse.csr_matrix(np.ones((data.num_nodes, 1))) @ sparse.csr_matrix(centres * is_blank)
    return replace(data, features=replace(data.features, values=by_density(values)))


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
