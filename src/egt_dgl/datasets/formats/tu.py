"""The TU format: a folder of text files named NAME_A.txt, NAME_graph_indicator.txt and so on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from egt_dgl.datasets.dataset import Dataset, Features, class_labels
from egt_dgl.datasets.formats.checks import check_ids, read_numbers
from egt_dgl.errors import InputError


def read_tu(folder: Path) -> Dataset:
    """Graph labels are classes; without them, graph attributes are regression targets."""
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
        return Features.join(parts) if parts else None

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
    data = Dataset(
        name,
        "graph",
        np.argsort(order)[edges - 1],
        (features("node", len(indicator)) or Features.constant(len(indicator))).rows(order),
        np.full(len(sizes), -1),
        [],
        node_ptr=np.concatenate([[0], sizes.cumsum()]),
        edge_features=features("edge", edges.shape[1]),
        node_ids=order + 1,
        graph_ids=graph_ids,
    )
    if file("graph_labels").exists():
        labels, names = class_labels(read_numbers(file("graph_labels"), rows=len(sizes), whole=True)[:, 0])
        return replace(data, labels=labels, label_names=names)
    if file("graph_attributes").exists():
        targets = read_numbers(file("graph_attributes"), rows=len(sizes)).astype(np.float32)
        names = [f"attribute{i}" for i in range(targets.shape[1])]
        return replace(data, labels=targets, label_names=names, objective="regression", metric="rmse")
    return data
