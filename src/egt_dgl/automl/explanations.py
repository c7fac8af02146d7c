"""An explanation says what changes in a prediction when a neighbour, a table's row or a column is taken away.

That asks nothing of the model but predictions, so it holds for an ensemble as for a network.
"""

import heapq
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse, special

from egt_dgl.automl.candidates.base import MaskedData
from egt_dgl.automl.ensemble import Result, binary_targets
from egt_dgl.automl.prediction import Prediction, class_values
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.edges import keep_edges
from egt_dgl.datasets.features import by_density
from egt_dgl.datasets.relational import subsets
from egt_dgl.errors import InputError
from egt_dgl.tasks import find_task
from egt_dgl.tasks.scaling import Scaling
from egt_dgl.training.memory import memory_advice

_TRIED_SINGLY, _GROUPS_OF_TABLES = 32, 12


def explanations(prediction: Prediction, items: np.ndarray, top: int) -> pd.DataFrame:
    """Return the table of `Predictor.explain`."""
    data, explain = prediction.data.unscaled, _BY_UNIT.get(find_task(prediction.metadata.task).unit)
    if explain is None:
        task = prediction.metadata.task
        raise InputError(f"only a node's or an entity's prediction can be explained, but this is a {task} model")
    if top < 1:
        raise InputError(f"top must be 1 or more, not {top}")
    keys = pd.DataFrame({"id": data.item_ids}) if data.targets.keys is None else data.targets.keys
    with memory_advice(data):
        rows = [(*keys.iloc[item], *row) for item in items for row in explain(prediction, item, top)]
    return pd.DataFrame(rows, columns=[*keys, "about", "kind", "name", "effect"])


def _effects(
    prediction: Prediction, item: int, masked: MaskedData, place: int
) -> tuple[object, Callable[[Dataset], float]]:
    """Return the class or label that is explained, and a function that gives its fall in a changed data set.

    The class is the one that `predict` gives the `item`. The changes are made to `masked`, where it has this `place`.
    """
    metadata, is_binary = prediction.metadata, binary_targets(prediction.metadata)

    def outputs(changed: Dataset) -> Result:
        data = replace(masked, unscaled=changed, label_free_cache={})
        return replace(prediction, data=data).result(np.array([place]))

    whole = outputs(masked.unscaled)
    column = int(prediction.result(np.array([item])).adjusted.argmax()) if is_binary is None else 0
    finish = special.softmax if is_binary is None else special.expit if is_binary[0] else metadata.scalings.in_units
    about = class_values(metadata.label_names)[column] if is_binary is None else metadata.label_names[column]
    return about, lambda changed: float((finish(whole.outputs[0]) - finish(outputs(changed).outputs[0]))[column])


def _explain_node(prediction: Prediction, node: int, top: int) -> list[tuple[object, ...]]:
    """Measure the effects on the nodes within reach of the network and of the hop means."""
    metadata, masked = prediction.metadata, prediction.data.keeping(prediction.data.known != node)
    masked, item = replace(masked, is_local=True).around(np.array([node]), max(metadata.plain_settings.layers, 2))
    data, (about, effect) = masked.unscaled, _effects(prediction, node, masked, item[0])

    def without_neighbours(nodes: np.ndarray) -> float:
        return effect(keep_edges(data, ~(touches & np.isin(data.edges, nodes).any(0))))

    def without_columns(columns: np.ndarray) -> float:
        return effect(_with_blank_columns(data, columns, metadata.scalings.nodes))

    touches = (data.edges == item[0]).any(0)
    neighbours = np.setdiff1d(data.edges[:, touches], item)
    rows = [("neighbour", data.item_ids[x], fall) for x, fall in _weightiest(neighbours, without_neighbours, top)]
    if not data.features.are_constant:
        filled = sparse.csr_matrix(data.features.values[np.r_[item, neighbours]]).indices
        columns = np.union1d(filled, np.arange(min(data.features.numeric or 0, _TRIED_SINGLY)))
        rows += [("column", data.features.names[x], fall) for x, fall in _weightiest(columns, without_columns, top)]
    return [(about, *row) for row in rows]


def _explain_target(prediction: Prediction, target: int, top: int) -> list[tuple[object, ...]]:
    """Measure the effects of each table's history, of the entity's single rows, and of the tables' columns."""
    data, item = subsets.around(prediction.data.unscaled, target)
    about, effect = _effects(prediction, target, replace(prediction.data, unscaled=data), item)
    kinds = {
        "table": (subsets.histories(data, item), subsets.without_rows),
        "row": (subsets.near_rows(data, item), subsets.without_rows),
        "column": (subsets.columns(data), subsets.with_blank_columns),
    }
    rows: list[tuple[object, ...]] = []
    for kind, (parts, change) in kinds.items():

        def without(chosen: np.ndarray, parts: list[subsets.Part] = parts, change: Callable = change) -> float:
            return effect(change(data, [parts[x] for x in chosen]))

        found = _weightiest(np.arange(len(parts)), without, top, groups=_GROUPS_OF_TABLES)
        rows += [(about, kind, parts[x].name, fall) for x, fall in found]
    return rows


_BY_UNIT = {"node": _explain_node, "entity": _explain_target}


def _with_blank_columns(data: Dataset, columns: np.ndarray, scaling: Scaling | None) -> Dataset:
    """Set these columns in all nodes: a measurement to the training mean, and any other to zero."""
    is_blank, centres = np.isin(np.arange(data.features.width), columns), np.zeros((1, data.features.width))
    if scaling:
        centres[0, : len(scaling.centre)] = scaling.centre
    values = sparse.csr_matrix(data.features.values, copy=True)
    values.data[is_blank[values.indices]] = 0
    values += sparse.csr_matrix(np.ones((data.num_nodes, 1))) @ sparse.csr_matrix(centres * is_blank)
    return data.with_features(replace(data.features, values=by_density(values)))


def _weightiest(
    things: np.ndarray, effect: Callable[[np.ndarray], float], top: int, groups: int = _TRIED_SINGLY
) -> list[tuple[int, float]]:
    """Find the `top` things by their effect. Of many, groups are taken away, and the weightiest group is halved."""

    def entry(group: np.ndarray) -> tuple[float, list[int], float]:
        change = effect(group)
        return -abs(change), group.tolist(), change

    heap = sorted(map(entry, np.array_split(things, min(len(things), groups)))) if len(things) else []
    found: list[tuple[int, float]] = []
    while heap and len(found) < top:
        _, group, change = heapq.heappop(heap)
        if len(group) == 1:
            found.append((group[0], change))
        else:
            for half in np.array_split(group, 2):
                heapq.heappush(heap, entry(half))
    return sorted(found, key=lambda x: -abs(x[1]))
