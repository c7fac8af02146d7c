"""A user's own data: which reader takes it, and what is done after every reader."""

import re
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import networkx as nx
import numpy as np

from egt_dgl.datasets.catalogue import load_dataset, load_with_public_split
from egt_dgl.datasets.dataset import Dataset, as_task
from egt_dgl.datasets.diagnostics import warn_of_odd_shape
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.formats.checks import reading, refuse_impostor
from egt_dgl.datasets.formats.gin import read_gin
from egt_dgl.datasets.formats.graph6 import read_graph6
from egt_dgl.datasets.formats.npz import read_graphsaint, read_npz
from egt_dgl.datasets.formats.planetoid import read_planetoid
from egt_dgl.datasets.formats.tu import read_tu
from egt_dgl.datasets.molecules import read_molecules
from egt_dgl.datasets.options import OF_EDGES, RULES, Options
from egt_dgl.datasets.split_files import read_split_file
from egt_dgl.datasets.tables.bipartite import TwoSidedReader
from egt_dgl.datasets.tables.opening import WHOLE_GRAPHS, WITH_NODES, suffix_of
from egt_dgl.datasets.tables.pairs import read_link_split, read_pairs
from egt_dgl.datasets.tables.reader import TableReader, opener_for
from egt_dgl.errors import InputError, warn

_FOR_PATHS = {"path", "task", "directed", "keep_repeats", "split"}
_FOR_LABELS = {"label", "regression", "multi_label", "missing_labels", "split"}
_FOR_MOLECULES = {"graphs", "smiles", "task", "id", "encoding", "decimal", *_FOR_LABELS}


class Source(Options):
    """The options, and the reading of the data that they describe."""

    @classmethod
    def for_model(cls, reading: Mapping[str, Any], options: Mapping[str, Any]) -> Self:
        source = cls.of_model(reading, RULES, options)
        source._for_model = True
        if not source.has_tables:
            return source
        edges = source.path or source.edges
        lists_nodes = isinstance(edges, nx.Graph) or (isinstance(edges, Path) and suffix_of(edges) in WITH_NODES)
        needs_nodes = any(not name.startswith(OF_EDGES) for name in source.numeric + source.categorical)
        if needs_nodes and source.nodes is None and not lists_nodes:
            raise InputError("the model was trained on features from --nodes; give that table too")
        if source.feature_columns and source.features is None:
            raise InputError("the model was trained on features from --features; give that table too")
        return source

    def read_pairs(self, path: Path, data: Dataset) -> np.ndarray:
        return read_pairs(path, data, self)

    @property
    def has_tables(self) -> bool:
        return self.edges is not None or (self.path is not None and suffix_of(self.path) in WHOLE_GRAPHS)

    def load(self, folder: Path = Path(), *, lenient: bool = False) -> Dataset:
        """Relative paths start at `folder`. See `TableReader` for `lenient`."""
        lenient = lenient or self._for_model
        is_molecules = self.path is None and self.edges is None
        if (self.path is not None and self.edges is not None) or (is_molecules and self.graphs is None):
            raise InputError(
                "give either a data set's name or path, or --edges with the other tables, or --graphs with --smiles"
            )
        self._check_link_options()
        if self.has_tables:
            self._allow(set(self.given) - {"smiles"}, "tables of edges", lenient)
            options = self if self.path is None else self.model_copy(update={"path": None, "edges": self.path})
            data = (TwoSidedReader if self.bipartite else TableReader)(options, folder, lenient).read()
        elif self.path is None:
            self._allow(_FOR_MOLECULES, "molecules", lenient)
            data = read_molecules(self, folder, lenient)
        elif _is_path(folder, self.path):
            data = self._read_path(folder / self.path, lenient)
        else:
            return self._load_named(folder, lenient)
        directed = self.directed and not is_molecules and not self.bipartite
        data = self._with_split(as_task(data, "link" if self.is_for_links else self.task), folder)
        data = coalesce(data, directed=directed, keep_repeats=self.keep_repeats)
        if data.metric != "pairs" and not is_molecules:
            warn_of_odd_shape(data)
        of_text = {key: value for key in ("encoding", "decimal") if (value := getattr(self, key))}
        return replace(
            data, reading={**data.reading, **of_text, "directed": directed, "keep_repeats": self.keep_repeats}
        )

    def _check_link_options(self) -> None:
        if self.is_for_links and self.label:
            raise InputError("link prediction takes no --label: it holds out edges itself")
        for key in ("bipartite", "time"):
            if getattr(self, key) and not self.is_for_links:
                raise InputError(f"--{key} is for link prediction; pass --task link")
        if self.time and self.split:
            raise InputError("--time and --split are two ways to split the links; give one")

    def _allow(self, allowed: set[str], what: object, lenient: bool) -> None:
        unused = [key for key in self.given if key not in allowed]
        if unused and not lenient:
            raise InputError(f"--{unused[0].replace('_', '-')} is not for {what}")

    @property
    def _wants_public_split(self) -> bool:
        return str(self.split).lower() == "public"

    def _load_named(self, folder: Path, lenient: bool) -> Dataset:
        """A named set is tidy already."""
        self._allow(_FOR_PATHS, self.path, lenient)
        if (self.directed or self.keep_repeats) and not lenient:
            warn(f"{self.path} is always undirected and without repeats; to keep those, give its file's path")
        data = (load_with_public_split if self._wants_public_split else load_dataset)(str(self.path))
        return self._with_split(as_task(data, self.task), folder)

    def _read_path(self, path: Path, lenient: bool) -> Dataset:
        if path.is_dir() and not (path / "adj_full.npz").exists() and not any(path.glob("*_A.txt")):
            inside = [x for pattern in ("ind.*.graph", "*.txt", "*.npz") for x in path.glob(pattern)]
            if len(inside) != 1:
                names = ", ".join(sorted(x.name for x in inside)[:8]) or "none"
                raise InputError(f"{path}: not a TU folder (no NAME_A.txt); name one data file in it (found: {names})")
            path = inside[0]
        is_tu = any(path.glob("*_A.txt")) or (path.name.endswith("_A.txt") and path.exists())
        self._allow({*_FOR_PATHS, "label"} if is_tu else _FOR_PATHS, self.path, lenient)
        if (path / "adj_full.npz").exists():
            return read_graphsaint(path)
        if is_tu:
            return read_tu(path if path.is_dir() else path.parent, self.label)
        if planetoid := re.match(r"ind\.[^.]+", path.name):
            return read_planetoid(path.with_name(planetoid.group()), public_split=self._wants_public_split)
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        readers = {".txt": read_gin, ".npz": read_npz, ".g6": read_graph6}
        if path.suffix.lower() not in readers:
            with reading(path):
                refuse_impostor(path)
            raise InputError(
                f"{path}: not a TU folder, nor a .txt (GIN), .npz, .g6, ind.* or graph file; a table goes to --edges"
            )
        return readers[path.suffix.lower()](path)

    def _with_split(self, data: Dataset, folder: Path) -> Dataset:
        """The readers have dealt with a split that is a column, or is the data's own."""
        if not self.split:
            return data
        if data.task == "link":
            return self._with_link_split(data, folder)
        if not data.labelled.any():
            raise InputError(f"--split divides the labels, but {data.name} has none; see --label")
        if self.path is None or self.has_tables:
            if data.split is not None:
                return data
        elif self._wants_public_split and data.split is not None:
            return data
        if self.split.lower() == "random":
            return data.with_splits([])
        if self.split_file is None:
            own = "" if data.split is None else "public, "
            raise InputError(f"{data.name} has no split {self.split!r}; give {own}random, or a file that holds a split")
        return data.with_splits(read_split_file(self.split_file, data, opener_for(self, folder)))

    def _with_link_split(self, data: Dataset, folder: Path) -> Dataset:
        if data.given_links or str(self.split).lower() == "random":
            return data
        if self.split_file is None or self.split_file.suffix.lower() == ".npz":
            raise InputError(f"--split {self.split}: links are split by a column of the edges, or by a table of links")
        return replace(data, given_links=read_link_split(self.split_file, data, self, folder))


def read_dataset(path: str | PathLike[str] | None = None, **options: Any) -> Dataset:
    """Read a named set, a file or folder that holds a whole data set, or tables.

    The options are those of `egt train`: `edges=`, `nodes=`, `label=`, `task=`, `directed=` and so on. A table may be
    a path or a DataFrame. The result's `notes` say what was read and changed.
    """
    return Source.of(path=path, **options).load()


def from_networkx(graph: nx.Graph, **options: Any) -> Dataset:
    """A NetworkX graph, whose node and edge attributes are the columns. The options are those of `read_dataset`.

    Unless the options say otherwise, a `DiGraph` stays directed, and a `MultiGraph` keeps its repeated edges.
    """
    if not isinstance(graph, nx.Graph):
        raise InputError(f"graph must be one NetworkX graph, not {type(graph).__name__}")
    own = {"directed": graph.is_directed(), "keep_repeats": graph.is_multigraph()}
    return Source.of(edges=graph, **{**own, **options}).load()


def _is_path(folder: Path, path: Path) -> bool:
    return bool(path.suffix) or len(path.parts) > 1 or (folder / path).exists()
