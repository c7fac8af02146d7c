"""A user's own data: which reader takes it, and what is done after every reader."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from egt_dgl.datasets.catalogue import load_dataset, load_with_public_split
from egt_dgl.datasets.dataset import Dataset, as_task
from egt_dgl.datasets.diagnostics import warn_of_odd_shape
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.io import registry, split_files
from egt_dgl.datasets.io.assembly import Assembler, BipartiteAssembler
from egt_dgl.datasets.io.inference import infer_schema, open_tables
from egt_dgl.datasets.io.molecules import assemble_molecules
from egt_dgl.datasets.io.options import OF_EDGES, ReadOptions, is_networkx
from egt_dgl.errors import InputError, SettingsWarning, warn

if TYPE_CHECKING:
    import networkx as nx

_FOR_LABELS = {"label", "regression", "multi_label", "missing_labels", "split"}
_FOR_CELLS = ("encoding", "decimal", "exact_ids", "assume_decimal")


class Source(ReadOptions):
    """The options, and the reading of the data that they describe."""

    @classmethod
    def for_model(cls, reading: Mapping[str, object], options: Mapping[str, object]) -> Self:
        """The `options` given now, over the `reading` that a model remembers from its training."""
        source = cls.of(**{**reading, **options, "only_named_features": True})
        source._remembered = frozenset({*reading, "only_named_features"} - set(options))
        if not source.has_tables:
            return source
        edges = source.edge_input
        lists_nodes = is_networkx(edges) or (isinstance(edges, Path) and registry.format_of(edges).has_node_columns)
        needs_nodes = any(not name.startswith(OF_EDGES) for name in source.numeric + source.categorical)
        if needs_nodes and source.nodes is None and not lists_nodes:
            raise InputError("the model was trained on features from --nodes; give that table too")
        if source.feature_columns and source.features is None:
            raise InputError("the model was trained on features from --features; give that table too")
        return source

    @property
    def has_tables(self) -> bool:
        return self.edges is not None or (self.path is not None and registry.format_of(self.path).always_a_graph)

    @property
    def split_file(self) -> Path | None:
        return registry.split_file(self)

    def load(self, folder: Path = Path()) -> Dataset:
        """Relative paths start at `folder`."""
        self._check()
        is_molecules = self.edge_input is None
        if self.path is None or self.has_tables:
            data = self._read_tables(folder)
        elif self.path.suffix or len(self.path.parts) > 1 or (folder / self.path).exists():
            data = registry.open_dataset(folder / self.path, self)
        else:
            return self._load_named(folder)
        directed = self.directed and not is_molecules and not self.bipartite
        data = self._with_split(as_task(data, self.wanted_task), folder)
        data = coalesce(data, directed=directed, keep_repeats=self.keep_repeats)
        if data.metric != "pairs" and not is_molecules:
            warn_of_odd_shape(data)
        of_cells = {key: value for key in _FOR_CELLS if (value := getattr(self, key))}
        return replace(
            data, reading={**data.reading, **of_cells, "directed": directed, "keep_repeats": self.keep_repeats}
        )

    def read_pairs(self, path: Path, data: Dataset) -> np.ndarray:
        """`[2, pairs]` node indices, from a table like that of the edges. In a bipartite graph, within each side."""
        return split_files.read_pairs(path, data, self)

    def _check(self) -> None:
        if (self.path is not None and self.edges is not None) or (self.edge_input is None and self.graphs is None):
            raise InputError(
                "give either a data set's name or path, or --edges with the other tables, or --graphs with --smiles"
            )
        if self.is_for_links and self.label:
            raise InputError("link prediction takes no --label: it holds out edges itself")
        for key in ("bipartite", "time"):
            if getattr(self, key) and not self.is_for_links:
                raise InputError(f"--{key} is for link prediction; pass --task link")
        if self.time and self.split:
            raise InputError("--time and --split are two ways to split the links; give one")

    def _read_tables(self, folder: Path) -> Dataset:
        if self.has_tables:
            self.allow(set(self.given) - {"smiles"}, "tables of edges")
        else:
            self.allow({"graphs", "smiles", "task", "id", *_FOR_CELLS, *_FOR_LABELS}, "molecules")
        tables = open_tables(self, folder)
        schema = infer_schema(tables, self)
        if self.has_tables:
            data = (BipartiteAssembler if self.bipartite else Assembler)(tables, schema, self).assemble()
        else:
            data = assemble_molecules(tables["graphs"], schema.tables["graphs"], self)
        return replace(data, schema=schema, reading=schema.options, notes=[*str(schema).split("\n"), *data.notes])

    def _load_named(self, folder: Path) -> Dataset:
        """A named set is coalesced already."""
        self.allow_for_whole_set()
        if {"directed", "keep_repeats"} & set(self.given):
            advice = "to keep those, give its file's path"
            warn(f"{self.path} is always undirected and without repeats; {advice}", SettingsWarning)
        data = (load_with_public_split if self.split_is("public") else load_dataset)(str(self.path))
        return self._with_split(as_task(data, self.task), folder)

    def _with_split(self, data: Dataset, folder: Path) -> Dataset:
        """The readers have dealt with a split that is a column, or is the data's own."""
        path = self.split_file
        if not self.split or data.given_links:
            return data
        if data.task == "link":
            if self.split_is("random"):
                return data
            if path is None or path.suffix.lower() == ".npz":
                raise InputError(
                    f"--split {self.split}: links are split by a column of the edges, or by a table of links"
                )
            return replace(data, given_links=split_files.read_link_split(path, data, self, folder))
        if not data.labelled.any():
            raise InputError(f"--split divides the labels, but {data.name} has none; see --label")
        if data.split is not None and (data.schema or self.split_is("public")):
            return data
        if self.split_is("random"):
            return data.with_splits([])
        if path is None:
            own = "" if data.split is None else "public, "
            raise InputError(f"{data.name} has no split {self.split!r}; give {own}random, or a file that holds a split")
        return data.with_splits(split_files.read_splits(path, data, self, folder))


def read_dataset(path: str | PathLike[str] | None = None, **options: object) -> Dataset:
    """Read a named set, a file or folder that holds a whole data set, or tables.

    The options are those of `egt train`: `edges=`, `nodes=`, `label=`, `task=`, `directed=` and so on. A table may be
    a path or a DataFrame. The result's `schema` gives each column's role, and its `notes` say what was changed.
    """
    return Source.of(path=path, **options).load()


def from_networkx(graph: "nx.Graph", **options: object) -> Dataset:
    """A NetworkX graph, whose node and edge attributes are the columns. The options are those of `read_dataset`.

    Unless the options say otherwise, a `DiGraph` stays directed, and a `MultiGraph` keeps its repeated edges.
    """
    if not is_networkx(graph):
        raise InputError(f"graph must be one NetworkX graph, not {type(graph).__name__}")
    own = {"directed": graph.is_directed(), "keep_repeats": graph.is_multigraph()}
    return Source.of(edges=graph, **{**own, **options}).load()
