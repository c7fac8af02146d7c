"""PyG's `HeteroData` and DGL's heterographs as tables, so that targets can see them as of a date."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from egt_dgl.datasets.arrays import as_features, as_numpy
from egt_dgl.datasets.features import dense
from egt_dgl.datasets.heterographs import Store
from egt_dgl.datasets.io.names import key
from egt_dgl.datasets.schema import TableSchema
from egt_dgl.errors import InputError

_FEATURES = ("x", "feat", "edge_attr")


def is_heterograph(value: object) -> bool:
    """Tell whether the value is a typed graph of PyG or DGL, without importing either."""
    return hasattr(value, "node_items") or hasattr(value, "canonical_etypes")


def heterograph_tables(graph: Any) -> Iterator[tuple[str, pd.DataFrame, TableSchema]]:
    """Yield the name, rows and roles of a table for each node type and each edge type.

    Only the features and the attribute `time` are taken, so no label or mask becomes an input. The reverses that PyG's
    `ToUndirected` adds are left out, as a reference is followed both ways.
    """
    if hasattr(graph, "node_items"):
        nodes = {name: (store.num_nodes, store) for name, store in graph.node_items()}
        edges = {name: (store.get("edge_index"), store) for name, store in graph.edge_items()}
    else:
        nodes = {name: (graph.num_nodes(name), graph.nodes[name].data) for name in graph.ntypes}
        edges = {name: (graph.edges(etype=name), graph.edges[name].data) for name in graph.canonical_etypes}
    for name, (count, store) in nodes.items():
        if count is None:
            raise InputError(f"the number of nodes of type {name!r} is unknown; set its num_nodes")
        frame, roles = _table(name, {key(f"{name}_id"): np.arange(count)}, store)
        roles.assign("id", key(f"{name}_id"))
        yield name, frame, roles
    for (source, relation, target), (ends, store) in edges.items():
        name = f"{source} {relation} {target}"
        if ends is None:
            raise InputError(f"the edge type {name!r} has no edge_index")
        if not (relation.startswith("rev_") and (target, relation.removeprefix("rev_"), source) in edges):
            frame, roles = _table(name, dict(zip(("source", "target"), as_numpy(ends), strict=True)), store)
            roles.assign("reference", "source", references=key(source))
            roles.assign("reference", "target", references=key(target))
            yield name, frame, roles


def _table(name: str, keys: dict[str, np.ndarray], store: Store) -> tuple[pd.DataFrame, TableSchema]:
    parts, roles = [pd.DataFrame(keys)], TableSchema()
    for attribute in (x for x in _FEATURES if x in store):
        if features := as_features(store[attribute], f"the features of {name!r}"):
            parts.append(pd.DataFrame(dense(features.values)).add_prefix(attribute))
            roles.assign("feature", *parts[-1], type="numeric")
    if "time" in store:
        parts.append(pd.DataFrame({"time": as_numpy(store["time"]).ravel()}))
        roles.assign("time", "time")
    if len({len(x) for x in parts}) > 1:
        raise InputError(f"the features and times of {name!r} must each have {len(parts[0]):,} rows")
    return pd.concat(parts, axis=1), roles
