"""A source names a user's own data, chooses its reader, and runs the steps of reading in turn."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from egt_dgl.datasets.ambiguity import ambiguous
from egt_dgl.datasets.catalogue import load_dataset, load_with_public_split
from egt_dgl.datasets.dataset import Dataset, as_task
from egt_dgl.datasets.diagnostics import warn_of_isolated_nodes
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.io import registry, split_files
from egt_dgl.datasets.io.build.graph import build_graph
from egt_dgl.datasets.io.build.molecules import build_molecules
from egt_dgl.datasets.io.encode import Encoders, encoder_class, load_or_fit_encoders, saved_state
from egt_dgl.datasets.io.infer.graph import infer_graph_schema
from egt_dgl.datasets.io.infer.molecules import infer_molecule_schema
from egt_dgl.datasets.io.options import TABLES, TableInput, is_networkx
from egt_dgl.datasets.io.parse import read_graph_tables, read_table
from egt_dgl.datasets.io.stated import OF_THE_GRAPH, StatedSource
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.limits import check_classes
from egt_dgl.datasets.relational.read import draft_relational, read_relational
from egt_dgl.datasets.relational.sources import list_tables
from egt_dgl.datasets.schema import ColumnSchema, Schema, TableSchema
from egt_dgl.errors import InputError
from egt_dgl.settings import explain

if TYPE_CHECKING:
    import networkx as nx

_FOR_EDGES = {"nodes", "features", "source", "target", "relation", "graph", "edge_features", "feature_columns"}
_FOR_EDGES |= {"layout", "header", "directed", "keep_repeats", "bipartite", "add_nodes"}


class Source(StatedSource):
    """A source holds the options that describe some data, and reads that data."""

    @property
    def has_tables(self) -> bool:
        """Whether the options name a table of edges, or a file that is read as one."""
        return self.edges is not None or (self.path is not None and registry.format_of(self.path).always_a_graph)

    @property
    def split_file(self) -> Path | None:
        """The option `split`, if it is named like a file."""
        return registry.split_file(self.split)

    @property
    def files(self) -> list[Path]:
        """The files that are read, which no output may replace."""
        given = [self.path, self.tables, self.targets, self.split_file, *self.stated_schema(Path())[1].values()]
        if isinstance(self.tables, Path) and self.tables.is_dir():
            given += [x.given for x in list_tables(self.tables, Path()).values()]
        return [x for item in given for x in (item if isinstance(item, tuple) else [item]) if isinstance(x, Path)]

    def load(self, folder: Path = Path()) -> Dataset:
        """Read the data. Relative paths start at `folder`."""
        schema, inputs = self.stated_schema(folder)
        if self.tables is not None or self.targets is not None or schema.task == "entity":
            return read_relational(self, folder)
        self._check(schema, inputs)
        if inputs:
            tables = self._parse(schema, inputs, folder)
            if "edges" in tables and _has_labelled_edges(tables["edges"], schema):
                return read_relational(self, folder)
            data = self._fit_and_build(tables, schema)
        elif (path := Path(str(self.path))).suffix or len(path.parts) > 1 or (folder / path).exists():
            data = registry.open_dataset(folder / path, self)
            check_classes(path, len(data.label_names), len(data.labels))
        else:
            return self._load_named(schema, folder)
        data = self._with_split(as_task(data, schema.task), schema.split, folder)
        directed = bool(schema.directed) and data.smiles is None and not data.is_bipartite
        if data.metric != "pairs" and data.smiles is None:
            warn_of_isolated_nodes(data)
        reading = {"directed": directed, "keep_repeats": schema.keep_repeats, "bipartite": data.is_bipartite}
        return replace(_coalesced(data, directed, schema.keep_repeats), reading={**data.reading, **reading})

    def draft_schema(self, folder: Path = Path()) -> Schema:
        """Return what is known of data that cannot be read yet: its files, and if it can their dialects and columns."""
        if self.tables is not None:
            return draft_relational(self, folder)
        schema, inputs = self.stated_schema(folder)
        for name, given in inputs.items():
            stated = schema.tables[name]
            stated.path = [str(folder / x) for x in (given if isinstance(given, tuple) else [given])]
            with suppress(InputError):
                table = read_table(name, given, stated, folder=folder)
                table.schema.columns = {x: table.schema.columns.get(x, ColumnSchema()) for x in table.columns}
                schema.tables[name] = table.schema
        return schema

    def _fit_and_build(self, tables: dict[str, Table], schema: Schema) -> Dataset:
        """Complete the schema of the parsed tables, fit or load the encoders, and build the data set."""
        self._infer(tables, schema)
        saved = self.saved.get("encoders", {})
        encoders = {name: load_or_fit_encoders(table, saved.get(name, {})) for name, table in tables.items()}
        data = self._build(tables, schema, encoders)
        schema.tables = {name: table.final_schema() for name, table in tables.items()}
        notes = [*str(schema).split("\n"), *data.notes]
        return replace(data, schema=schema, reading=saved_state(schema, encoders), notes=notes)

    def _parse(self, schema: Schema, inputs: dict[str, TableInput], folder: Path) -> dict[str, Table]:
        return read_graph_tables(inputs, schema, self.trained, folder)

    def _infer(self, tables: dict[str, Table], schema: Schema) -> None:
        if "edges" in tables:
            infer_graph_schema(tables, schema, self.excluded_label_types)
        else:
            infer_molecule_schema(tables["graphs"], schema, self.excluded_label_types)

    def _build(self, tables: dict[str, Table], schema: Schema, encoders: dict[str, Encoders]) -> Dataset:
        if "edges" in tables:
            return build_graph(tables, schema, encoders)
        return build_molecules(tables["graphs"], schema, encoders["graphs"])

    def read_pairs(self, path: Path, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Read the pairs of nodes to score from a table like that of the edges.

        Returns:
            The `[2, pairs]` node indices, and the `[2, pairs]` ids as typed. An index is -1 for a blank or unknown id.
            In a bipartite graph, it counts within its side. If the links have types and the table names them, a third
            row holds those.
        """
        encoding = self.encoding or (data.schema.tables["edges"].encoding if data.schema else None)
        return split_files.read_pairs(path, data, TableSchema(encoding=encoding, header=self.header))

    def _check(self, schema: Schema, inputs: Mapping[str, object]) -> None:
        if unknown := [name for name in schema.tables if name not in TABLES]:
            raise InputError(f"{self.path}: a graph's tables are named {', '.join(TABLES)}, and not {unknown[0]!r}")
        is_table = any(x is self.path for x in inputs.values())
        is_whole_set = self.path is not None and self.path.suffix.lower() != ".toml" and not is_table
        if is_whole_set and inputs:
            self.allow_for_whole_set()
        if not is_whole_set and not {"edges", "graphs"} & {*inputs}:
            raise InputError(
                "give either a data set's name or path, or --edges with the other tables, or --graphs with --smiles"
            )
        if self.bipartite and not schema.predicts_links:
            raise InputError("--bipartite is for link prediction; pass --task link")
        if self.time and self.split:
            raise InputError("--time and --split are two ways to split the data; give one")
        if schema.predicts_links and (self.multi_label or (self.regression and not self.label)):
            option = "--multi-label" if self.multi_label else "--regression"
            raise InputError(f"{option} is not for links; to predict a column of the edges, name it in --label")
        if inputs:
            refused, what = ({"smiles"}, "tables of edges") if "edges" in inputs else (_FOR_EDGES, "molecules")
            self.allow({*self.given} - refused - {"horizon"}, what)

    def _load_named(self, schema: Schema, folder: Path) -> Dataset:
        """Load a set of the catalogue, whose edges are coalesced already."""
        self.allow_for_whole_set()
        if self.directed or self.keep_repeats:
            ambiguous(f"{self.path} is always undirected and without repeats; to keep those, give its file's path")
        data = (load_with_public_split if str(self.split).lower() == "public" else load_dataset)(str(self.path))
        return self._with_split(as_task(data, schema.task), self.split, folder)

    def _with_split(self, data: Dataset, split: str | None, folder: Path) -> Dataset:
        """Apply a split that is random or in a file. The readers have dealt with columns and the data's own."""
        path, kind = registry.split_file(split), str(split).lower()
        if not split or (data.links and (data.links.given or kind == "random")):
            return data
        if data.links:
            if path is None or path.suffix.lower() == ".npz":
                raise InputError(f"--split {split}: links are split by a column of the edges, or by a table of links")
            given = split_files.read_link_split(folder / path, data, self.encoding)
            return data.with_targets(links=replace(data.links, given=given))
        if not data.labelled.any():
            raise InputError(f"--split divides the labels, but {data.name} has none; see --label")
        if data.splits and (data.schema or kind == "public"):
            return data
        if kind == "random":
            return data.with_splits([])
        if path is None:
            own = "public, " if data.splits else ""
            raise InputError(f"{data.name} has no split {split!r}; give {own}random, or a file that holds a split")
        return data.with_splits(split_files.read_splits(folder / path, data, self.encoding))


def _has_labelled_edges(edges: Table, schema: Schema) -> bool:
    """Return whether a column of the edges is to be predicted, and does not just tell links from non-links."""
    labels = [edges.schema.columns[name] for name in edges.schema.having("label")]
    return any(not schema.predicts_links or (x.type == "numeric" and not x.feature) for x in labels)


def _coalesced(data: Dataset, directed: bool, keep_repeats: bool) -> Dataset:
    """Coalesce the edges of each type on their own, so that two nodes may be joined by several types."""
    whole = coalesce(data, directed=directed, keep_repeats=keep_repeats)
    if len(data.graph.edge_types) < 2:
        return whole
    types = []
    for edges in data.graph.edge_types:
        own = coalesce(data.with_edges(edges.edges, edges.features), directed=directed, keep_repeats=keep_repeats)
        types.append(replace(edges, edges=own.edges, features=own.edge_features))
    return replace(whole, graph=replace(data.graph, edge_types=tuple(types)))


def check_reading(reading: Mapping[str, Any]) -> None:
    """Raise an `InputError` if a saved model's schema or encoders are damaged."""
    try:
        Schema.model_validate({x: reading[x] for x in OF_THE_GRAPH & {*reading}})
        schema = Schema.model_validate(reading.get("schema", {}))
        for table, states in reading.get("encoders", {}).items():
            for name, state in states.items():
                encoder_class(schema.tables[table].columns[name], name).model_validate(state)
    except ValidationError as error:
        raise InputError(explain(error)) from None
    except (KeyError, AttributeError):
        raise InputError("its encoders do not fit its schema") from None


def read_dataset(path: str | PathLike[str] | None = None, **options: object) -> Dataset:
    """Read a named data set, a file or folder that holds a whole one, or tables.

    A table is a path or a DataFrame, or a list of those whose rows are read in turn. Column names are matched in any
    letter case, and a column without a title is "column 1", "column 2" and so on. Whatever no option states is
    inferred, and input that has two readings is refused with a message that names the option for each.

    Args:
        path: The name of a known set, a data set's file or folder, or a schema file that ends in `.toml`.
        **options: The data options of `egt train`.

    Keyword Args:
        edges: A table with a row for each edge, a matrix, lists of neighbours, or a graph file.
        nodes: A table with a row for each node. Its other columns are features.
        features: A table of numbers with a row for each node, or with the columns node, feature and value.
        graphs: A table with a row for each graph or molecule.
        tables: Several tables with keys and dates: a folder, a workbook, a database, a dict of DataFrames, or
            a heterograph of PyG or DGL.
        targets: For `tables`, a table with a key, a date and a label in each row.
        horizon: For `tables`, how far beyond its date a label looks, such as "30d".
        task: "node", "graph" or "link". The default is "graph" with `graphs`, "entity" with `tables`, or "node".
        label: The column to predict, or several. For links it is the column that tells them from non-links.
        regression: Whether the labels are numbers to regress on, and not classes.
        multi_label: Whether each label is a list, such as `a;b`.
        missing_labels: Further labels that mean unknown, such as `["NA", "-1"]`. With "" there are none.
        split: A column, three masks or a file; or "random", "public" or "scaffold".
        time: The column by whose order the rows are split. By default it is the table's one column of dates.
        id: The column of the nodes' or molecules' ids.
        source: The column of the edges' sources.
        target: The column of the edges' targets.
        relation: The column that names each edge's type.
        graph: The column that names a node's graph.
        smiles: The column of the molecules, or a list in which further ones, such as a solvent, follow it.
        numeric: Columns to read as numbers or vectors. One of another table is written `edges:NAME` or `graphs:NAME`.
        categorical: Columns to read as categories.
        dates: Columns to read as dates.
        text: Columns to read as free text.
        ignore: Columns to leave out.
        edge_features: The columns of the edges that are features.
        feature_columns: The columns of long-form `features`: node, feature and optionally value.
        directed: Whether edges run only as listed. By default each gets its reverse, unless links have types.
        keep_repeats: Whether an edge counts as often as it is listed.
        bipartite: Whether links join two types of node, such as users and items, each with ids of its own.
        all_links: Whether every row of the edges is a link, whatever its other columns say.
        add_nodes: Whether an end that `nodes` lacks becomes a node without features. It is the default for links.
        missing_ids: The ends that name no node, such as "NA", whose edges are left out. With "" there are none.
        sep: What separates the cells: any characters, "tab" or "space". It holds for the files that have it, or as
            `{"nodes": ";"}` for one table.
        skip_rows: How many lines stand above the table. It holds for the files that do not begin with their header,
            or as `{"nodes": 2}` for one table.
        sheet: The sheet of a workbook, for all tables or as `{"nodes": "Members"}` for one.
        header: Whether the edges' first row names the columns.
        layout: "edges", "matrix" or "lists" for the edges, and "long" or "wide" for `features`.
        encoding: The encoding of text that is not UTF-8, UTF-16 or Windows-1252.
        decimal: The decimal mark, "." or ",".
        date_order: "dmy", "mdy" or "ymd", for dates such as 01/02/03.
        exact_case: Whether `Co` and `CO` are two categories.
        censored: Whether `>10000` counts as that "bound", or as "unknown".

    Returns:
        The data set. Its `schema` gives each column's role and type, and its `notes` say what was changed.
    """
    return Source.of(path=path, **options).load()


def from_networkx(graph: "nx.Graph", **options: object) -> Dataset:
    """Read a NetworkX graph, whose node and edge attributes are the columns.

    Args:
        graph: The graph. Unless the options say otherwise, a `DiGraph` stays directed, and a `MultiGraph` keeps its
            repeated edges.
        **options: The options of `read_dataset`.

    Returns:
        The data set.
    """
    if not is_networkx(graph):
        raise InputError(f"graph must be one NetworkX graph, not {type(graph).__name__}")
    own = {"directed": graph.is_directed(), "keep_repeats": graph.is_multigraph()}
    return Source.of(edges=graph, **{**own, **options}).load()
