"""The models, trainings and studies of earlier releases go on reading their files as those releases did.

Format 2 is that of release 4776546, and format 1 that of the releases before it. Their models saved no encoders, so
encoders are fitted to the new file, and `automl.alignment` matches the features by name.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import PrivateAttr

from egt_dgl.datasets import ambiguity
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.build.graph import build_graph
from egt_dgl.datasets.io.build.molecules import build_molecules
from egt_dgl.datasets.io.cells.numbers import looks_numeric, number_pattern
from egt_dgl.datasets.io.cells.vectors import vectors
from egt_dgl.datasets.io.columns import Column, id_keys, matches
from egt_dgl.datasets.io.encode import Encoders
from egt_dgl.datasets.io.encode.features import FEW_VALUES, Categorical, Numeric, Text
from egt_dgl.datasets.io.infer.splits import holds_times, own_split
from egt_dgl.datasets.io.options import TableInput
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import Schema, TableSchema
from egt_dgl.datasets.sources import Source
from egt_dgl.errors import warn

Json = dict[str, Any]

_TYPES = {"numeric": "numeric", "categorical": "categorical", "dates": "date", "text": "text"}


def upgrade_reading(content: Json) -> Json:
    """Return the `reading` of a model.json of format 1 or 2 in today's form, with the schema that it implies."""
    old, printed = content["reading"], (content.get("schema") or {}).get("tables", {})
    schema = Schema(**{x: old[x] for x in ("task", "directed", "keep_repeats", "bipartite", "all_links") if x in old})
    for name in {*printed, *(["graphs"] if "smiles" in old else ["edges", "nodes"] if "task" in old else [])}:
        schema.tables[name] = TableSchema()
    if old.get("feature_columns"):
        schema.tables["features"] = TableSchema()
    for name, table in schema.tables.items():
        about = printed.get(name, {})
        table.name, table.rows, table.notes = about.get("name", name), about.get("rows", 0), about.get("notes", [])
        table.assign("ignore", *about.get("columns", ()))
        for role, columns in about.get("roles", {}).items():
            table.assign(None, *columns, note=role)
        for setting in ("encoding", "decimal", "date_order", "exact_case", "censored", "missing_ids"):
            setattr(table, setting, old.get(setting))
        table.exact_case = content["format"] == 1 or table.exact_case
        table.sep = old.get("sep", {}).get(name, old.get("sep", {}).get("all"))
        layouts = {"edges": ("matrix", "lists", "edges"), "features": ("long", "wide")}.get(name, ())
        table.layout = next((x for x in old.get("layout", ()) if x in layouts), None)
        _upgrade_columns(table, name, old, about)
    schema.tables = {
        name: schema.tables[name] for name in ("nodes", "edges", "features", "graphs") if name in schema.tables
    }
    as_typed = content["format"] == 1 and content.get("reading_rules", 1) == 1
    reading = {x: old[x] for x in ("directed", "keep_repeats", "bipartite") if x in old}
    reading["former"] = {"format": content["format"], "as_typed": as_typed, "objective": content["objective"]}
    if schema.tables:
        reading["schema"] = schema.model_dump(exclude_defaults=True)
    return reading


def _upgrade_columns(table: TableSchema, name: str, old: Json, about: Json) -> None:
    of_molecules = ("id", "smiles") if "smiles" in old else ()
    roles: Any = {"nodes": ("id", "graph"), "edges": ("source", "target", "label"), "graphs": of_molecules}.get(
        name, ()
    )
    for role in roles:
        by_position = about.get("roles", {}).get(role, ()) if name != "graphs" else ()
        for column in [old[role]] if old.get(role) else by_position[:1]:
            is_smiles = role == "smiles" and column == old.get("id")
            table.assign("id" if is_smiles else role, column, type="smiles" if is_smiles else None)
    for option, kind in _TYPES.items():
        columns = [x for x in old.get(option, ()) if name == ("edges" if x.startswith("edges:") else "nodes")]
        columns += about.get("roles", {}).get(option, ()) if name == "features" else ()
        for column in (x.removeprefix("edges:") for x in columns):
            is_label = table.role(column) == "label"
            table.assign(None if is_label else "feature", column, type=kind, feature=is_label)
    long_form: Any = ("id", "name", "value")
    for role, column in zip(long_form, old.get("feature_columns", ()), strict=False):
        if name == "features":
            table.assign(role, column)
    for column, mark in old.get("formats", {}).get(name, {}).items():
        table.assign(None, column, **{"decimal" if mark in ".," else "date_order": mark})
    for column, remark in about.get("remarks", {}).items():
        table.assign(None, column, note=remark)


def former_sources(source: Source) -> dict[int, Source]:
    """Return, for each earlier format, a source that reads the same files for training as its releases did."""
    found: dict[int, Source] = {}
    for number in (2, 1):
        found[number] = former = FormerSource(**{x: getattr(source, x) for x in source.model_fields_set})
        former._format = number
    return found


class _ExactTable(Table):
    """The earliest models took ids and categories exactly as typed, so that 1 and 1.0 differ."""

    def merge(self, cells: Column) -> Column:
        return cells

    def keys(self, values: Any) -> pd.Index:
        return id_keys(values, exact=True)

    def keys_of(self, cells: Column) -> pd.Index:
        return self.keys(cells.values)


class FormerSource(Source):
    """A source that reads as an earlier release did."""

    _format: int = PrivateAttr(2)

    @property
    def _former(self) -> Json:
        return self.saved.get("former", {"format": self._format})

    @contextmanager
    def _as_lenient_as_then(self) -> Iterator[None]:
        """Take the first of two readings with a warning, except for a model of format 2, which stopped there too."""
        is_strict = self.saved and self._former["format"] == 2
        token = ambiguity.handler.set(ambiguity.handler.get() if is_strict else warn)
        try:
            yield
        finally:
            ambiguity.handler.reset(token)

    def load(self, folder: Path = Path()) -> Dataset:
        """Read the data, and record in its `reading` which format it was read as."""
        with self._as_lenient_as_then():
            data = super().load(folder)
        return replace(data, reading={**data.reading, "former": {**self._former, "objective": data.objective}})

    def read_pairs(self, path: Path, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Read the pairs to score, and stop at ambiguous input only if that release did."""
        with self._as_lenient_as_then():
            return super().read_pairs(path, data)

    def _parse(self, schema: Schema, inputs: dict[str, TableInput], folder: Path) -> dict[str, Table]:
        for table in schema.tables.values() if self.saved and not schema.predicts_links else ():
            labels, objective = table.having("label"), self._former["objective"]
            kinds = {"classes": "categorical", "regression": "numeric", "binary": "binary" if labels[1:] else "tags"}
            table.assign("label", *labels, type=kinds[objective])
        schema.directed = bool(schema.directed)
        if self._former["format"] == 1:  # It knew no other layouts, sides, non-links, letter cases or totals.
            schema.bipartite, schema.all_links = bool(schema.bipartite), not self.label
            for name, table in schema.tables.items():
                table.layout = table.layout or {"edges": "edges", "features": "long"}.get(name)  # type: ignore[assignment]
                table.exact_case, table.keep_all_rows = table.exact_case is not False, True
        tables = super()._parse(schema, inputs, folder)
        if not self._former.get("as_typed"):
            return tables
        return {
            name: _ExactTable(**{x.name: getattr(own, x.name) for x in fields(own)}) for name, own in tables.items()
        }

    def _infer(self, tables: dict[str, Table], schema: Schema) -> None:
        if self.saved:
            return super()._infer(tables, schema)
        is_plain, stated = self._format == 1, {name: {*table.schema.columns} for name, table in tables.items()}
        for name, table in tables.items():  # No date chose the split, and only nodes had features unasked.
            splits = [] if is_plain else own_split(table)
            for column in table.unassigned:
                is_key = (
                    column == "smiles"
                    or names.is_like_an_id(column)
                    or column in (*splits, *table.several(schema.split))
                )
                if name == "nodes" and holds_times(table, column):
                    table.schema.assign("feature", column)
                elif (name == "graphs" and not is_key) or (
                    name == "edges" and (not table.title(column) or holds_times(table, column))
                ):
                    table.schema.assign("ignore", column)
        super()._infer(tables, schema)
        for name, table in tables.items():
            _type_columns_as_then(table, name, stated[name], is_plain, has_split=bool(self.split))

    def _build(self, tables: dict[str, Table], schema: Schema, encoders: dict[str, Encoders]) -> Dataset:
        def as_written(molecule: Any) -> Any:
            return molecule._replace(order=np.arange(len(molecule.order)))

        for encoder in (x for own in encoders.values() for x in own.values() if isinstance(x, Numeric)):
            encoder.origin = 0
        for table in tables.values():
            _read_cells_as_then(table, self._former)
        if "edges" in tables:
            data = build_graph(tables, schema, encoders, earliest_first=False)
        else:
            data = build_molecules(tables["graphs"], schema, encoders["graphs"], as_written)
        return data if data.objective == "classes" or self.saved else data.with_labels(data.labels.astype(np.float32))


def _read_cells_as_then(table: Table, former: Json) -> None:
    """In format 1, 1.050 was a fraction. In format 2, the year of 13-Mar-70 lay within 50 years of today."""
    for name, column in table.schema.columns.items():
        if column.type == "numeric" and former["format"] == 1 and not table.setting(name, "decimal"):
            marks: Any = ".," if former.get("as_typed") and table.separator == ";" else "."
            values = table[name].values[matches(table[name].values, r".*\d.*")]
            is_like_thousands = table.separator == ";" and matches(values, r"-?\d{3}").any()
            if former.get("as_typed") or not is_like_thousands:
                column.decimal = next((x for x in marks if matches(values, number_pattern(x)).all()), None)
        elif column.type == "date" and table[name].stored is None:
            short = r"(?i)(?<=[a-z]{3}[-/ ])(69|7[0-5])\b|(?<=, )(69|7[0-5])\b"
            table[name] = table[name].renamed([re.sub(short, r"20\g<0>", x) for x in table[name].values])


def _type_columns_as_then(table: Table, name: str, stated: set[str], is_plain: bool, has_split: bool) -> None:
    """Undo the types that came later. With `is_plain`, those are all but numbers and categories."""
    schema, labels = table.schema, table.schema.having("label")
    if "numeric" in (schema.columns[x].type for x in labels):
        schema.assign("label", *labels, type="numeric")
    schema.assign("ignore", *schema.having("relation"), type=None)
    free = [x for x in schema.having("feature", "ignore") + schema.having("split") * (not has_split) if x not in stated]
    for column in schema.features if name == "edges" else free if name == "nodes" else ():
        if is_plain and (column not in stated or schema.columns[column].type in ("date", "text", "duration")):
            is_numeric = vectors(table, column, False) is not None or looks_numeric(table, column)
            has_few = len(table.merged(column).distinct) <= max(FEW_VALUES, 0.9 * len(table))
            kind = "numeric" if is_numeric else "categorical" if has_few and not table[column].blank.all() else None
        elif schema.columns[column].type == "duration":
            kind = next((x.type for x in (Text, Categorical) if x.detect(table, column)), None)
        else:
            continue
        schema.assign("feature" if kind else "ignore", column, type=kind)
