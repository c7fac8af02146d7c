"""Read OGB's node and graph sets from their raw files."""

import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.edges import COALESCE_BYTES
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.io.files import check_ids, read_numbers
from egt_dgl.datasets.memory import check_memory
from egt_dgl.datasets.targets import Objective, Split
from egt_dgl.errors import InputError, import_extra, match_name

METRIC_NAMES = {"acc": "accuracy", "rocauc": "rocauc", "ap": "ap", "rmse": "rmse"}
_OBJECTIVES: dict[str, Objective] = {"binary": "binary", "multiclass": "classes", "regression": "regression"}
_LARGE = {  # nodes, the numbers for each, listed edges, and the numbers for each (Hu et al. 2020, rounded)
    "ogbn-papers100m": (111e6, 128, 1616e6, 0),
    "ogbn-products": (2.45e6, 100, 61.9e6, 0),
    "ogbn-proteins": (0.133e6, 112, 39.6e6, 8),
    "ogbg-ppa": (38.5e6, 0, 358e6, 7),
    "ogbg-molpcba": (11.4e6, 9, 12.3e6, 3),
}
_BYTES_PER_NUMBER = 25


def import_ogb(module: str, extra: str = "ogb") -> ModuleType:
    """Import a module of OGB, without letting it go online."""
    # If it can import `outdated`, ogb starts a thread that asks PyPI for its latest version.
    hide = "outdated" not in sys.modules
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]
    try:
        return import_extra(module, extra)
    finally:
        if hide:
            del sys.modules["outdated"]


def needed_memory(nodes: float, per_node: int, edges: float, per_edge: int) -> float:
    """Estimate the bytes that reading a set of this size takes."""
    return _BYTES_PER_NUMBER * (nodes * per_node + edges * per_edge) + COALESCE_BYTES * edges


def coded_features(kind: str, codes: np.ndarray) -> Features:
    """Return one-hot columns for OGB's codes of each atom ("node") or bond ("edge")."""
    return Features.join([Features.one_hot(f"{kind}{i}", column) for i, column in enumerate(codes.T)])


def describe(name: str) -> pd.Series:
    """Return OGB's own facts on a set, and refuse one that is too large for this machine before it is downloaded."""
    if name.strip().lower() in _LARGE:
        check_memory(name, needed_memory(*_LARGE[name.strip().lower()]))
    root = Path(import_ogb("ogb").__path__[0])
    tables = [pd.read_csv(root / f"{task}proppred/master.csv", index_col=0, dtype=str) for task in ("graph", "node")]
    known = {
        key: about
        for table in tables
        for key, about in table.items()
        if about["eval metric"] in METRIC_NAMES and "True" not in (about["binary"], about.get("is hetero"))
    }
    return known[match_name("OGB node or graph set", name, map(str, known))]


def read_ogb(folder: Path, task: str, about: pd.Series) -> Dataset:
    """Read the folder of a set with its official split. `about` is what `describe` gives."""
    name = str(about.name)

    def raw(part: str, rows: int | None = None, whole: bool = False, gaps: bool = False) -> np.ndarray:
        return read_numbers(folder / f"raw/{part}.csv.gz", rows=rows, whole=whole, gaps=gaps)

    def features(kind: str, rows: int) -> Features | None:
        if about[f"has_{kind}_attr"] != "True":
            return None
        if about.get("data type") != "mol":
            return Features.stored(raw(f"{kind}-feat", rows=rows))
        return coded_features(kind, raw(f"{kind}-feat", rows=rows, whole=True))

    sizes = raw("num-node-list", whole=True)[:, 0]
    counts = raw("num-edge-list", rows=len(sizes), whole=True)[:, 0]
    check_memory(name, needed_memory(sizes.sum(), 1, counts.sum(), 0))
    edges, node_ptr = raw("edge", rows=counts.sum(), whole=True).T, np.concatenate([[0], sizes.cumsum()])
    if ((edges < 0) | (edges >= sizes.repeat(counts))).any():
        raise InputError(f"{folder / 'raw/edge.csv.gz'}: an edge leads outside its graph")
    objective = _OBJECTIVES[about["task type"].removesuffix(" classification")]
    labels = raw(f"{task}-label", rows=len(sizes) if task == "graph" else node_ptr[-1], gaps=objective != "classes")
    parts = []
    for part in ("train", "valid", "test"):
        path = folder / f"split/{about['split']}/{part}.csv.gz"
        parts.append(np.sort(read_numbers(path, whole=True)[:, 0]))
        check_ids(path, parts[-1], len(labels), task)
    nodes, edges = (
        features("node", node_ptr[-1]) or Features.constant(node_ptr[-1]),
        edges + node_ptr[:-1].repeat(counts),
    )
    data = Dataset.unlabelled(
        name, edges, nodes, node_ptr if task == "graph" else None, features("edge", edges.shape[1])
    )
    if objective == "classes":
        data = data.with_labels(labels[:, 0], [str(i) for i in range(int(about["num classes"]))], objective)
    else:
        data = data.with_labels(labels.astype(np.float32), [f"task{i}" for i in range(labels.shape[1])], objective)
    return data.with_targets(metric=METRIC_NAMES[about["eval metric"]], splits=(Split(*parts),), evaluator=name)
