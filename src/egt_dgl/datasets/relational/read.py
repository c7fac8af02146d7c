"""Several tables and their targets are read as a data set: roles, then joins, then targets, then features."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.io.encode import Encoders, load_or_fit_encoders, saved_state
from egt_dgl.datasets.io.stated import StatedSource
from egt_dgl.datasets.relational.database import TARGETS, Database, DatedTargets, Rows
from egt_dgl.datasets.relational.features import build_rows, fit_features
from egt_dgl.datasets.relational.fitted import Fitted
from egt_dgl.datasets.relational.joins import Joins
from egt_dgl.datasets.relational.labels import label_rows
from egt_dgl.datasets.relational.roles import find_inputs, open_tables
from egt_dgl.datasets.relational.scaling import TableScaling
from egt_dgl.datasets.relational.sources import open_input
from egt_dgl.datasets.relational.targets import fit_time_scales, read_targets, with_roles
from egt_dgl.datasets.relational.times import check_undated, is_calendar_time
from egt_dgl.datasets.schema import ColumnSchema, Schema, TableSchema
from egt_dgl.errors import InputError


def read_relational(source: StatedSource, folder: Path) -> Dataset:
    """Read the tables that `source` names as a typed graph, in which rows are nodes and references are edges.

    Args:
        source: The options, and for new data the model's saved state.
        folder: The folder at which relative paths start.

    Returns:
        The data set of an entity task. Without targets it has none, and serves to show the schema.
    """
    schema, tables, asked = open_tables(source, folder)
    is_training, saved = source.trained is None, source.saved.get("encoders", {})
    fitted, joins = Fitted.model_validate(source.saved.get("relational", {})), Joins(tables, asked)
    times = joins.times(tables)
    if is_training and (asked is None or asked in times):
        check_undated(tables, source.stated_schema(folder)[0])
    encoders: dict[str, Encoders] = {name: {} for name in tables}
    targets, rows = DatedTargets(np.zeros(0, int), node_type=TARGETS), list[Rows]()
    if asked:
        encoders[asked] = load_or_fit_encoders(with_roles(tables[asked], "label"), saved.get(asked, {}))
        targets = read_targets(asked, tables[asked], encoders[asked], times, is_random=bool(schema.split))
        if is_training and targets.labelled.any():
            is_calendar = all(is_calendar_time(x, time) for x in tables.values() for time in x.schema.having("time"))
            fitted = fit_time_scales(targets, tables[asked], joins, times, schema, is_calendar)
        targets = replace(targets, horizon=fitted.horizon, period=fitted.period, span=fitted.span)
        rows.append(label_rows(tables[asked], targets, fitted, joins, times))
    for name, table in tables.items():
        if is_training:
            is_cut = name in times and fitted.cutoff is not None
            early = np.flatnonzero(times[name] <= fitted.cutoff) if is_cut else np.arange(len(table))
            own, fitted.scalings[name] = fit_features(name, table, early)
        else:
            own = load_or_fit_encoders(with_roles(table, "feature"), saved.get(name, {}))
        encoders[name] |= own
        rows.append(build_rows(name, table, own, fitted.scalings[name], joins, times.get(name)))
    implied = {name: size for name, size in {TARGETS: 0, **joins.sizes}.items() if name not in tables}
    rows += [Rows(name, TableScaling().transform([], size)) for name, size in implied.items()]
    schema.tables = {name: table.final_schema() for name, table in tables.items()}
    reading = saved_state(schema, encoders) | {"relational": fitted.model_dump()}
    name, graph = tables[asked or next(iter(tables))].stem, Database(tuple(rows), tuple(joins.edges))
    return Dataset(name, "entity", graph, targets, schema, reading, str(schema).split("\n"))


def draft_relational(source: StatedSource, folder: Path) -> Schema:
    """Return the files and columns of tables that cannot be read yet, for the user to state what is unclear."""
    schema, inputs = find_inputs(source, folder)
    schema.task = "entity"
    for name, given in inputs.items():
        stated = schema.tables.setdefault(name, TableSchema())
        stated.path = list(map(str, given.given if isinstance(given.given, list) else [given.given]))
        with suppress(InputError):
            table = open_input(name, given, stated, None)
            table.schema.columns = {x: table.schema.columns.get(x, ColumnSchema()) for x in table.columns}
            schema.tables[name] = table.schema
    return schema
