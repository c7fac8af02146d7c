"""The third step of reading fits one encoder for each column. A saved model loads its own instead."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from egt_dgl.datasets.features import Features, by_density
from egt_dgl.datasets.io.cells.dates import times
from egt_dgl.datasets.io.cells.numbers import looks_numeric
from egt_dgl.datasets.io.encode.features import ENCODERS, Encoder
from egt_dgl.datasets.io.encode.labels import LABEL_ENCODERS, LabelEncoder
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.limits import MAX_FEATURES, check_limit
from egt_dgl.datasets.schema import ColumnSchema, Schema, listed
from egt_dgl.datasets.targets import Targets
from egt_dgl.errors import InputError

__all__ = [
    "ENCODERS",
    "LABEL_ENCODERS",
    "Encoders",
    "encoder_class",
    "fit_encoders",
    "infer_types",
    "load_or_fit_encoders",
    "saved_state",
    "times",
    "transform_features",
    "transform_labels",
]

Encoders = dict[str, Encoder | LabelEncoder]
"""A table's fitted encoders, by the names of their columns."""


def infer_types(table: Table, columns: Iterable[str]) -> None:
    """Make the columns features, and detect the type of each that has none. A column of no type is left out."""
    for name in sorted(columns):
        column = table.schema.columns.get(name) or ColumnSchema()
        if column.type is None and table[name].blank.all():
            column = column.model_copy(update={"note": "ignored, being empty"})
        elif kind := column.type or next((x for x, found in ENCODERS.items() if found.detect(table, name)), None):
            table.schema.assign(column.role or "feature", name, type=kind)
            continue
        option = "--numeric" if looks_numeric(table, name) else "--categorical or --text"
        note = column.note or f"left out as an identifier, since nearly every value differs ({option} includes it)"
        table.schema.assign(column.role if column.feature else "ignore", name, feature=False, note=note)


def encoder_class(column: ColumnSchema, where: str) -> type[Encoder] | type[LabelEncoder]:
    """Return the class of the encoder that a column's role and type ask for."""
    known = LABEL_ENCODERS if column.role == "label" and not column.feature else ENCODERS
    if column.type is None or column.type not in known:
        raise InputError(f"{where}: has the unknown type {column.type!r}; choose from: {listed(list(known))}")
    return known[column.type]


def fit_encoders(table: Table) -> Encoders:
    """Fit an encoder to each feature and each label of the table, by the types in its schema."""
    return load_or_fit_encoders(table, {})


def load_or_fit_encoders(table: Table, saved: Mapping[str, Mapping[str, Any]]) -> Encoders:
    """Return the table's encoders from their `saved` states. Only a column that has none gets one fitted."""
    encoders: Encoders = {}
    for name, column in table.schema.columns.items():
        if column.type and (column.feature or column.role in ("feature", "label", "relation", "name")):
            found, state = encoder_class(column, table.about(name)), saved.get(table.saved_as.get(name, name))
            encoders[name] = found.fit(table, name) if state is None else found.model_validate(state)
    return encoders


def saved_state(schema: Schema, encoders: Mapping[str, Encoders]) -> dict[str, Any]:
    """Return all that a model needs to read new files, as JSON. The paths of the user's files are left out."""
    return {
        "schema": schema.model_dump(exclude_defaults=True, exclude={"split": True, "tables": {"__all__": {"path"}}}),
        "encoders": {table: {name: x.model_dump() for name, x in own.items()} for table, own in encoders.items()},
    }


def _rows_with_gaps(values: Any) -> int:
    if not sparse.issparse(values):
        return int(np.isnan(values).any(1).sum())
    entries = values.tocoo()
    return len(np.unique(entries.row[np.isnan(entries.data)]))


def transform_features(table: Table, encoders: Encoders, prefix: str = "") -> Features | None:
    """Apply the encoders of the table's features, and note in its schema what each found.

    Args:
        table: The table.
        encoders: Its fitted encoders.
        prefix: The text to put before the name of each feature.

    Returns:
        A row for each row of the table, with the numeric features first, or None if it has no features.
    """
    own = {name: x for name in table.schema.features if isinstance(x := encoders[name], Encoder)}
    numeric, others = list[Features](), list[Features]()
    for name in sorted(own, key=lambda name: (own[name].rank, name)):
        part = own[name].transform(table, name)
        (numeric if part.numeric else others).append(part)
        gaps = _rows_with_gaps(part.values)
        note = own[name].describe(table, name) + f", with {gaps:,} missing values set to the training mean" * bool(gaps)
        column = table.schema.columns[name]
        column.note = f"{column.note or column.role}; also {note}" if column.feature else note
    check_limit(table.name, sum(part.width for part in (*numeric, *others)), MAX_FEATURES, "features")
    if numeric:
        blocks, names = [part.values for part in numeric], [name for part in numeric for name in part.names]
        is_sparse = any(map(sparse.issparse, blocks))
        values = (
            by_density(sparse.hstack(list(map(sparse.csc_matrix, blocks)), "csc")) if is_sparse else np.hstack(blocks)
        )
        others.append(Features(values, names, numeric=len(names)))
    found = Features.join_any(others)
    return replace(found, names=[prefix + name for name in found.names]) if found and prefix else found


def transform_labels(table: Table, encoders: Encoders) -> Targets:
    """Apply the encoders of the table's labels, and note in its schema what each found.

    Returns:
        Targets with a row for each row of the table, and the usual metric. Without label columns, all are unknown.
    """
    own = {name: x for name in table.schema.having("label") if isinstance(x := encoders.get(name), LabelEncoder)}
    if not own:
        return Targets.unknown(len(table))
    if len(own) > 1 and (alone := [x for x in own if own[x].type in ("categorical", "tags")]):
        raise InputError(f"{table.about(alone[0])}: classes, and lists for --multi-label, must be the only label")
    parts = {name: x.transform(table, name) for name, x in own.items()}
    objectives = [own[column].objective for column, (_, names) in parts.items() for _ in names]
    names = [name for _, found in parts.values() for name in found]
    objective = next(iter(own.values())).objective if len({*objectives}) < 2 else "mixed"
    labels = np.concatenate([found for found, _ in parts.values()], axis=-1)
    is_binary = tuple(x == "binary" for x in objectives) if objective == "mixed" else ()
    targets = Targets.of(labels, names, objective, is_binary)
    for name, encoder in own.items():
        unknown = np.count_nonzero(~Targets(*parts[name], encoder.objective).labelled)
        table.schema.columns[name].note = f"{encoder.describe(table, name)}, {unknown:,} unknown"
    return targets
