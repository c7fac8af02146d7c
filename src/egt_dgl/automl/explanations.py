"""An explanation says what changes in a node's prediction when a neighbour or a column is taken away.

That asks nothing of the model but predictions, so it holds for an ensemble as for a network.
"""

import heapq
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse, special

from egt_dgl.automl.ensemble import Result, binary_targets
from egt_dgl.automl.prediction import Prediction, class_values
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.edges import keep_edges
from egt_dgl.datasets.features import by_density
from egt_dgl.errors import InputError
from egt_dgl.tasks import find_task
from egt_dgl.tasks.scaling import Scaling
from egt_dgl.training.memory import memory_advice

_TRIED_SINGLY = 32


def explanations(prediction: Prediction, nodes: np.ndarray, top: int) -> pd.DataFrame:
    """Return the table of `Predictor.explain`."""
    if find_task(prediction.metadata.task).unit != "node":
        raise InputError(f"only a node's prediction can be explained, but this is a {prediction.metadata.task} model")
    if top < 1:
        raise InputError(f"top must be 1 or more, not {top}")
    with memory_advice(prediction.data.unscaled):
        rows = [row for node in nodes for row in _explain_node(prediction, node, top)]
    return pd.DataFrame(rows, columns=["id", "about", "kind", "name", "effect"])


def _explain_node(prediction: Prediction, node: int, top: int) -> list[tuple[object, ...]]:
    """Measure the effects on the nodes within reach of the network and of the hop means."""
    metadata, masked = (
        prediction.metadata,
        replace(prediction.data.keeping(prediction.data.known != node), is_local=True),
    )
    masked, item = masked.around(np.array([node]), max(metadata.plain_settings.layers, 2))
    data, node, is_binary = masked.unscaled, item[0], binary_targets(metadata)

    def outputs(changed: Dataset) -> Result:
        return replace(prediction, data=replace(masked, unscaled=changed, label_free_cache={})).result(item)

    column = int(outputs(data).adjusted.argmax()) if is_binary is None else 0
    finish = special.softmax if is_binary is None else special.expit if is_binary[0] else metadata.scalings.in_units

    def value(changed: Dataset) -> float:
        return float(finish(outputs(changed).outputs[0])[column])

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
    about = class_values(metadata.label_names)[column] if is_binary is None else metadata.label_names[column]
    return [(data.item_ids[node], about, *row) for row in rows]


def _with_blank_columns(data: Dataset, columns: np.ndarray, scaling: Scaling | None) -> Dataset:
    """Set these columns in all nodes: a measurement to the training mean, and any other to zero."""
    is_blank, centres = np.isin(np.arange(data.features.width), columns), np.zeros((1, data.features.width))
    if scaling:
        centres[0, : len(scaling.centre)] = scaling.centre
    values = sparse.csr_matrix(data.features.values, copy=True)
    values.data[is_blank[values.indices]] = 0
    values += sparse.csr_matrix(np.ones((data.num_nodes, 1))) @ sparse.csr_matrix(centres * is_blank)
    return data.with_features(replace(data.features, values=by_density(values)))


def _weightiest(things: np.ndarray, effect: Callable[[np.ndarray], float], top: int) -> list[tuple[int, float]]:
    """Find the `top` things by their effect. Of many, groups are taken away, and the weightiest group is halved."""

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
