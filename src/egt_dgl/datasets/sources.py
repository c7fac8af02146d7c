"""A user's own data: which reader takes it, and what is done after every reader."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from egt_dgl.datasets.catalogue import load_dataset, load_with_public_split
from egt_dgl.datasets.dataset import Dataset, as_task
from egt_dgl.datasets.diagnostics import warn_of_isolated_nodes
from egt_dgl.datasets.doubts import doubt, warning_of_doubts
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.io import registry, split_files
from egt_dgl.datasets.io.assembly import Assembler, BipartiteAssembler
from egt_dgl.datasets.io.inference import infer_schema, open_tables
from egt_dgl.datasets.io.molecules import assemble_molecules
from egt_dgl.datasets.io.options import OF_EDGES, ReadOptions, is_networkx
from egt_dgl.datasets.limits import check_classes
from egt_dgl.errors import InputError

if TYPE_CHECKING:
    import networkx as nx

_FOR_LABELS = {"label", "regression", "multi_label", "missing_labels", "split"}
_FOR_FILES = {"skip_rows", "sheet", "only_named_features", "formats"}
_REMEMBERED = (  # by a model, if they were given
    *("encoding", "sep", "decimal", "date_order", "exact_case", "censored", "missing_ids", "all_links"),
    *("exact_ids", "assume_decimal", "plain_columns", "keep_all_rows", "warn_of_doubts"),
)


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
        features = source.numeric + source.categorical + source.dates + source.text
        needs_nodes = any(not name.startswith(OF_EDGES) for name in features)
        if needs_nodes and source.nodes is None and not lists_nodes:
            raise InputError("the model was trained on features from --nodes; give that table too")
        if (source.feature_columns or "wide" in source.layout) and source.features is None:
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
        if self.path is not None and self.graphs is None and registry.format_of(self.path).of_molecules:
            return self.model_copy(update={"path": None, "graphs": self.path}).load(folder)
        self._check()
        with warning_of_doubts(self.warn_of_doubts):
            return self._load(folder)

    def _load(self, folder: Path) -> Dataset:
        is_molecules = self.edge_input is None
        if self.path is None or self.has_tables:
            data = self._read_tables(folder)
        elif self.path.suffix or len(self.path.parts) > 1 or (folder / self.path).exists():
            data = registry.open_dataset(folder / self.path, self)
            check_classes(self.path, len(data.label_names), len(data.labels))
        else:
            return self._load_named(folder)
        directed = self.directed and not is_molecules and data.num_sources is None
        data = self._with_split(as_task(data, self.wanted_task), folder)
        if data.metric != "pairs" and not is_molecules:
            warn_of_isolated_nodes(data)
        data = coalesce(data, directed=directed, keep_repeats=self.keep_repeats)
        remembered = self.model_dump(mode="json", include={*_REMEMBERED}, exclude_defaults=True)
        reading = {**data.reading, **remembered, "directed": directed, "keep_repeats": self.keep_repeats}
        return replace(data, reading=reading, schema=data.schema and replace(data.schema, options=reading))

    def read_pairs(self, path: Path, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """From a table like that of the edges: `[2, pairs]` node indices, and the ids as typed.

        An index is -1 for a blank or unknown id. In a bipartite graph, it counts within its side.
        """
        with warning_of_doubts(self.warn_of_doubts):
            return split_files.read_pairs(path, data, self)

    def _check(self) -> None:
        if (self.path is not None and self.edges is not None) or (self.edge_input is None and self.graphs is None):
            raise InputError(
                "give either a data set's name or path, or --edges with the other tables, or --graphs with --smiles"
            )
        if self.is_for_links and self.all_links and "label" in self.given:
            raise InputError("--label tells links from non-links, and --all-links says that there are none; give one")
        for key in ("bipartite", "time"):
            if key in self.given and getattr(self, key) and not self.is_for_links:
                raise InputError(f"--{key} is for link prediction; pass --task link")
        if self.time and self.split:
            raise InputError("--time and --split are two ways to split the links; give one")

    def _read_tables(self, folder: Path) -> Dataset:
        if self.has_tables:
            self.allow(set(self.given) - {"smiles"}, "tables of edges")
        else:
            self.allow({"graphs", "smiles", "task", "id", *_FOR_FILES, *_REMEMBERED, *_FOR_LABELS}, "molecules")
        tables = open_tables(self, folder)
        schema = infer_schema(tables, self)
        if self.has_tables:
            data = (BipartiteAssembler if schema.options["bipartite"] else Assembler)(tables, schema).assemble()
        else:
            data = assemble_molecules(tables["graphs"], schema, self)
        schema.options["formats"] = {role: x.formats for role, x in schema.tables.items() if x.formats}
        return replace(data, schema=schema, reading=schema.options, notes=[*str(schema).split("\n"), *data.notes])

    def _load_named(self, folder: Path) -> Dataset:
        """A named set is coalesced already."""
        self.allow_for_whole_set()
        if {"directed", "keep_repeats"} & set(self.given):
            doubt(f"{self.path} is always undirected and without repeats; to keep those, give its file's path")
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
