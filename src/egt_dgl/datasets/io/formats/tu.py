"""The TU format is a folder of text files named NAME_A.txt, NAME_graph_indicator.txt and so on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from egt_dgl.datasets.dataset import Dataset, FileRows
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.graph import Collection, Graph
from egt_dgl.datasets.io.files import check_ids, read_numbers
from egt_dgl.datasets.targets import class_labels
from egt_dgl.errors import InputError, warn


def read_tu(folder: Path, label: str | Sequence[str] | None = None) -> Dataset:
    """Read a TU folder. Its graph labels are classes, and without them its graph attributes are regressed on.

    Several columns of labels are binary labels, unless `label` chooses one by its number, from 1.
    """
    found = [path for path in sorted(folder.glob("*_A.txt")) if not path.name.startswith(".")]
    if len(found) != 1:
        raise InputError(f"{folder}: a TU folder holds one file named NAME_A.txt, but this holds {len(found)}")
    name = found[0].name.removesuffix("_A.txt")

    def file(part: str) -> Path:
        return folder / f"{name}_{part}.txt"

    def features(kind: str, rows: int) -> Features | None:
        parts = []
        if file(f"{kind}_labels").exists():
            columns = read_numbers(file(f"{kind}_labels"), rows=rows, whole=True).T
            parts += [Features.one_hot(f"label{i or ''}", column) for i, column in enumerate(columns)]
        if file(f"{kind}_attributes").exists():
            values = read_numbers(file(f"{kind}_attributes"), rows=rows)
            parts.append(Features.measured([f"attribute{i}" for i in range(values.shape[1])], values))
        return Features.join_any(parts)

    indicator = read_numbers(file("graph_indicator"), whole=True)[:, 0]
    graph_ids, sizes = np.unique(indicator, return_counts=True)
    if not len(indicator):
        raise InputError(f"{file('graph_indicator')}: lists no nodes")
    edges = read_numbers(file("A"), whole=True).T
    if len(edges) != 2:
        raise InputError(f"{file('A')}: has {len(edges)} columns, but an edge has 2")
    check_ids(file("A"), edges, len(indicator), first=1)
    crossing = np.flatnonzero(indicator[edges[0] - 1] != indicator[edges[1] - 1])
    if len(crossing):
        raise InputError(f"{file('A')}, row {crossing[0] + 1}: the edge joins two different graphs")
    order = np.argsort(indicator, kind="stable")
    nodes = (features("node", len(indicator)) or Features.constant(len(indicator))).rows(order)
    node_ptr, edge_features = np.concatenate([[0], sizes.cumsum()]), features("edge", edges.shape[1])
    graph = Graph.plain(np.argsort(order)[edges - 1], nodes, edge_features, order + 1, Collection(node_ptr, graph_ids))
    data = Dataset.of(name, graph)
    path = next((file(part) for part in ("graph_labels", "graph_attributes") if file(part).exists()), None)
    if path is None:
        return data
    values = read_numbers(path, whole=path == file("graph_labels"))
    data = _without_empty(data, path, len(values))
    values = values[graph_ids - 1] if data.file_rows.skipped else values
    columns = range(values.shape[1])
    if label is not None:
        if label not in [str(column + 1) for column in columns]:
            raise InputError(f"{path}: --label takes the number of one of its columns, from 1 to {len(columns)}")
        columns = range(int(str(label)) - 1, int(str(label)))
    values = values[:, columns]
    if path == file("graph_attributes"):
        return data.with_labels(values, [f"attribute{i}" for i in columns], "regression")
    if len(columns) == 1:
        return data.with_labels(*class_labels(values[:, 0]))
    if not any(np.isin(values, (no, 1)).all() for no in (0, -1)):
        raise InputError(
            f"{path}: has {len(columns)} columns of labels, and not all are binary; "
            f"choose one with --label, from 1 to {len(columns)}"
        )
    return data.with_labels(values == 1, [f"label{i + 1}" for i in columns], "binary")


def _without_empty(data: Dataset, path: Path, count: int) -> Dataset:
    """Note as skipped each graph without nodes, among the `count` that `path` has a row for."""
    ids = data.item_ids
    if count == len(ids):
        return data
    if ids[0] < 1 or ids[-1] > count:
        raise InputError(f"{path}: has {count:,} rows, but the graphs are numbered from {ids[0]} to {ids[-1]:,}")
    empty = np.setdiff1d(np.arange(1, count + 1), ids).tolist()
    warn(f"{path}: {len(empty):,} of its {count:,} graphs have no nodes, such as number {empty[0]}; they are left out")
    skipped = {number - 1: number for number in empty}
    return replace(data, file_rows=FileRows(None, skipped, dict.fromkeys(skipped, "the graph has no nodes")))
