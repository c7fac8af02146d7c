"""Before any table is read, the options, a schema file and a saved model state a part of the schema."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr

from egt_dgl.datasets.io import registry
from egt_dgl.datasets.io.options import TABLES, ReadOptions, TableInput
from egt_dgl.datasets.io.schema_file import read_schema
from egt_dgl.datasets.schema import Schema
from egt_dgl.errors import InputError

OF_THE_GRAPH = {"task", "directed", "keep_repeats", "bipartite", "all_links", "add_nodes", "horizon"}


class StatedSource(ReadOptions):
    """A stated source holds the options that describe some data, and the saved state of a model that it is read for."""

    _saved: Mapping[str, Any] | None = PrivateAttr(None)

    @classmethod
    def for_model(cls, reading: Mapping[str, Any], options: Mapping[str, object]) -> Self:
        """Return a source that reads new data as a model's training data was read.

        Args:
            reading: The `Dataset.reading` of the training data, with its schema and its fitted encoders.
            options: The options that name the new data.
        """
        source = cls.of(**options)
        source._saved = reading
        return source

    @property
    def saved(self) -> Mapping[str, Any]:
        """The `reading` of the model that the data is read for. Without a model it is empty."""
        return self._saved or {}

    @property
    def trained(self) -> Schema | None:
        """The schema of the model's training data, or None if the data is not read for a model."""
        if self._saved is None:
            return None
        of_arrays = {name: self.saved[name] for name in OF_THE_GRAPH & {*self.saved}}
        return Schema.model_validate(self.saved.get("schema") or of_arrays)

    def stated_schema(self, folder: Path) -> tuple[Schema, dict[str, TableInput]]:
        """Return what the schema file and the options state, and the input of each table by its name."""
        file = next((x for x in (self.path, self.tables) if isinstance(x, Path) and x.suffix.lower() == ".toml"), None)
        schema = read_schema(folder / file) if file else Schema()
        if (trained := self.trained) is not None:
            schema = _for_model(schema, trained)
        inputs: dict[str, TableInput] = {name: tuple(map(Path, x.path)) for name, x in schema.tables.items() if x.path}
        inputs |= {name: given for name in TABLES if (given := getattr(self, name)) is not None}
        if self.path is not None and not file:
            kind = registry.format_of(self.path)
            if name := "graphs" if kind.of_molecules else "edges" if kind.always_a_graph else None:
                if name in inputs:
                    raise InputError(f"{self.path} takes the place of --{name}; give one of them")
                inputs[name] = self.path
        inputs = {name: x[0] if isinstance(x, tuple) and len(x) == 1 else x for name, x in inputs.items()}
        return self.apply_to(schema, [*inputs, *["nodes"] * registry.lists_nodes(inputs.get("edges"))]), inputs


def _for_model(file: Schema, trained: Schema) -> Schema:
    """Return a schema file's paths, dialects, keys and cell formats. The model decides the task and the features."""
    for table in file.tables.values():
        for name, column in table.columns.items():
            if column.role in ("feature", "label", "ignore", "split", "time", "relation"):
                table.columns[name] = column.model_copy(update={"role": None, "type": None, "feature": False})
    return file.model_copy(update=trained.model_dump(include=OF_THE_GRAPH) | {"split": None})
