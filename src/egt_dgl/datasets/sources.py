"""A user's own data, as `egt train` or a study file describes it."""

import re
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from egt_dgl.datasets.catalogue import load_dataset
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.edges import tidy
from egt_dgl.datasets.formats.csv_graph import TableReader
from egt_dgl.datasets.formats.gin import read_gin
from egt_dgl.datasets.formats.graph6 import read_graph6
from egt_dgl.datasets.formats.npz import read_graphsaint, read_npz
from egt_dgl.datasets.formats.planetoid import read_planetoid
from egt_dgl.datasets.formats.tu import read_tu
from egt_dgl.errors import InputError
from egt_dgl.settings import check_keys, explain


class Source(BaseModel):
    """Either `path`, or CSV tables. `docs/own-data.md` describes each option."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    path: Path | None = None
    edges: Path | None = None
    nodes: Path | None = None
    features: Path | None = None
    graphs: Path | None = None

    task: Literal["node", "graph", "link"] | None = None
    directed: bool = False
    keep_repeats: bool = False

    label: str | None = None
    regression: bool | None = None
    split: str | None = None
    id: str | None = None
    source: str | None = None
    target: str | None = None
    graph: str | None = None
    header: bool | None = None
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    edge_features: tuple[str, ...] = ()
    feature_columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, **options: Any) -> "Source":
        check_keys(options, cls.model_fields, "data options")
        try:
            return cls(**options)
        except ValidationError as error:
            raise InputError(explain(error)) from None

    def load(self, folder: Path = Path(), *, lenient: bool = False) -> Dataset:
        """Relative paths start at `folder`. See `TableReader` for `lenient`."""
        if (self.path is None) == (self.edges is None):
            raise InputError("give either a data set's name or path, or --edges with the other tables")
        if self.path is None:
            data = TableReader(self, folder, lenient).read()
        else:
            unused = sorted(
                self.model_dump(exclude_defaults=True).keys() - {"path", "task", "directed", "keep_repeats"}
            )
            if unused and not lenient:
                raise InputError(f"--{unused[0].replace('_', '-')} is for CSV tables, not for {self.path}")
            data = _read_path(folder / self.path) if _is_path(folder, self.path) else load_dataset(str(self.path))
        data = as_task(data, self.task)
        if self.path is not None and not _is_path(folder, self.path):
            return data  # a named set is tidy already
        data = tidy(data, directed=self.directed, keep_repeats=self.keep_repeats)
        return replace(data, reading={**data.reading, "directed": self.directed, "keep_repeats": self.keep_repeats})


def read_dataset(path: str | PathLike[str] | None = None, **options: Any) -> Dataset:
    """Read a TU folder, a GIN, npz or Planetoid file, a named set, or CSV tables.

    The options are those of `egt train`: `edges=`, `nodes=`, `label=`, `task=`, `directed=` and so on.
    The result's `notes` say what was read and changed.
    """
    return Source.of(path=path, **options).load()


def as_task(data: Dataset, task: str | None) -> Dataset:
    if task == "link" and data.task != "graph":
        unlabelled = np.zeros((0, 1), np.float32)
        fields = {"objective": "binary", "metric": "rocauc", "split": None, "evaluator": None}
        return replace(data, task="link", labels=unlabelled, label_names=["link"], **fields)  # type: ignore[arg-type]
    if task not in (None, data.task):
        raise InputError(f"{data.name} is a {data.task} task, and cannot serve as a {task} task")
    return data


def _is_path(folder: Path, path: Path) -> bool:
    return bool(path.suffix) or len(path.parts) > 1 or (folder / path).exists()


def _read_path(path: Path) -> Dataset:
    if path.is_dir():
        if (path / "adj_full.npz").exists():
            return read_graphsaint(path)
        if any(path.glob("*_A.txt")):
            return read_tu(path)
        inside = [x for pattern in ("ind.*.graph", "*.txt", "*.npz") for x in path.glob(pattern)]
        if len(inside) != 1:
            names = ", ".join(sorted(x.name for x in inside)[:8]) or "none"
            raise InputError(f"{path}: not a TU folder (no NAME_A.txt); name one data file in it (found: {names})")
        path = inside[0]
    if planetoid := re.match(r"ind\.[^.]+", path.name):
        return read_planetoid(path.with_name(planetoid.group()))
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.name.endswith("_A.txt"):
        return read_tu(path.parent)
    readers = {".txt": read_gin, ".npz": read_npz, ".g6": read_graph6}
    if path.suffix.lower() not in readers:
        raise InputError(f"{path}: not a TU folder, nor a .txt (GIN), .npz, .g6 or ind.* file; CSV goes to --edges")
    return readers[path.suffix.lower()](path)
