"""The inference of the column that dates each table's rows, and the reading of those times."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from egt_dgl.datasets.ambiguity import AmbiguousInput
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.cells.dates import looks_like_dates, times
from egt_dgl.datasets.io.cells.numbers import looks_numeric
from egt_dgl.datasets.io.columns import matches
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.relational.database import DAY, TARGETS, take
from egt_dgl.datasets.relational.keys import HOW_TO_STATE
from egt_dgl.datasets.schema import Schema, TableSchema, listed
from egt_dgl.errors import warn

_PLAIN_NAMES = ("date", "time", "timestamp", "datetime", "ts", "created", "createdat", "createdon", "creationdate")
_CALENDAR_UNIT = re.compile(r"(year|season|quarter|month|week|day|date|time|period|step)(id|key|no|nr|num|number)?")
_UNIX_TIME = r"(\d{9}|1\d{9})(\d{3})*(\.\d*)?|"


def read_times(table: Table, column: str) -> np.ndarray:
    """Return a column's dates and Unix times in seconds since 1970, or its plain numbers, with NaN for a blank."""
    if column not in table.parsed:
        found = times(table, column)
        while (is_fine := np.abs(found) >= 1e11).any():  # milliseconds or finer
            found = np.where(is_fine, found / 1000, found)
        table.parsed[column] = found
    return table.parsed[column]


def is_calendar_time(table: Table, column: str) -> bool:
    """Tell whether a column of times holds dates or Unix times, and not numbers in a unit of the user's own."""
    is_date = table.schema.columns[column].type == "date"
    return is_date or not len(table) or bool(np.nanmax(read_times(table, column), initial=0) > 1e8)


def reserve_times(tables: Mapping[str, Table], named: str | None) -> None:
    """Give a type to the columns that are named like the targets' time, so that none, such as `year_id`, is a key."""
    for table in tables.values():
        if (column := table.find(named)) and column in table.unassigned and _may_be_times(table, column):
            _give_type(table, column)


def _may_be_times(table: Table, column: str) -> bool:
    return looks_like_dates(table, column) or looks_numeric(table, column)


def _give_type(table: Table, column: str) -> None:
    if table.type_of(column) is None:
        table.schema.assign(None, column, type="date" if looks_like_dates(table, column) else "numeric")


def infer_times(tables: Mapping[str, Table], named: str | None) -> None:
    """Give the role "time" to the column that says when each row came to be, in each table that has one.

    Args:
        tables: The tables, whose keys and references are known.
        named: The name of the targets' column of times, if the user gave it. It settles a choice in other tables too.
    """
    referred = {x.references for table in tables.values() for x in table.schema.columns.values()}
    for name in sorted(tables, key=lambda name: name in referred):
        table = tables[name]
        dates = [x for x in table.unassigned if _holds_times(table, x, named)]
        for column in [*dates, *table.schema.having("time")]:
            _give_type(table, column)
        for column in [x for x in dates if name in referred and _is_often_later(name, x, tables)]:
            table.schema.assign("ignore", column, type=None, note="ignored, as it is later than rows that refer to it")
            dates.remove(column)
        if not table.schema.having("time") and (chosen := _choose(name, table, dates, named)):
            table.schema.assign("time", chosen)


def _holds_times(table: Table, column: str, named: str | None) -> bool:
    title, stated = table.title(column), table.schema.columns.get(column)
    if column == table.find(named) and _may_be_times(table, column):
        return not table[column].blank.all()
    if names.is_code(title) or table[column].blank.all() or (stated and stated.type not in (None, "date")):
        return False
    if (stated and stated.type) or looks_like_dates(table, column):
        return True
    is_named = names.is_time(title) or column.endswith("_at")
    return bool(is_named and matches(table[column].sample, _UNIX_TIME).all())


def _is_often_later(name: str, column: str, tables: Mapping[str, Table]) -> bool:
    """Tell whether a date, such as that of a last purchase, was written after the row was first in use."""
    parent, earlier, known = tables[name], 0, 0
    for other, table in tables.items():
        for reference in table.schema.having("reference") if other != TARGETS else ():
            time = table.schema.first("time")
            if time and table.schema.columns[reference].references == name:
                rows = table.positions(reference, parent.row_ids(parent.schema.having("id")[0]))
                ages = read_times(table, time) - take(read_times(parent, column), rows)
                slack = DAY * is_calendar_time(table, time)
                earlier, known = earlier + np.sum(ages < -slack), known + np.sum(~np.isnan(ages))
    return bool(earlier > 0.1 * known)


def _choose(name: str, table: Table, dates: list[str], named: str | None) -> str | None:
    """Return the one of `dates` that dates the rows. A date that many rows lack dates only a table of events."""
    dates = [x for x in dates if not names.is_birthday(table.title(x))]
    filled = {x: np.mean(~np.isnan(read_times(table, x))) for x in dates}
    dates = [x for x in dates if filled[x] >= 0.9] or dates * bool(table.schema.having("reference"))
    own = [f"{names.kind(name)}{word}" for word in _PLAIN_NAMES]
    plain = [x for x in dates if x == table.find(named)] or [
        x for x in dates if names.squashed(x) in (*_PLAIN_NAMES, *own)
    ]
    if len(plain or dates) > 1:
        how = f"Pass --time {dates[0]!r} or another of them" if name == TARGETS else "State which"
        raise AmbiguousInput(
            f"{table.name}: any of {listed(plain or dates)} may say from when a row and all its cells were known. "
            f'{how}, as [tables.{name}.columns] {dates[0]} = {{ role = "time" }}, {HOW_TO_STATE}'
        )
    return next(iter(plain or dates), None)


def check_undated(tables: Mapping[str, Table], stated: Schema) -> None:
    """Refuse a table of events that seems to have a time which was not recognised, as targets would see its future.

    A date that its rows take from an entity, such as the day on which a customer joined, hides none of that future.

    Args:
        tables: The tables.
        stated: What the user states. A column that has a role there is left as it is.
    """
    parents = {name: {x.references for x in table.schema.columns.values()} - {None} for name, table in tables.items()}
    entities = parents.get(TARGETS, set())
    events = [name for name in tables if parents[name] and name not in (TARGETS, *entities)]

    def dated_among(some: Collection[str]) -> set[str]:
        found = {x for x in some if tables[x].schema.having("time")}
        for _ in some:
            found |= {x for x in some if parents[x] & found}
        return found

    for name in sorted({*events} - dated_among(events)):
        table, own = tables[name], stated.tables.get(name, TableSchema())
        for column in (x for x in table.columns if not own.role(x) and table.schema.role(x) not in ("ignore", "label")):
            is_named = _CALENDAR_UNIT.fullmatch(names.squashed(column)) or names.is_time(table.title(column))
            is_lookup = table.schema.role(column) == "reference" and table.schema.columns[column].references in tables
            if is_named and not is_lookup and table.type_of(column) != "date" and not table[column].blank.all():
                raise AmbiguousInput(
                    f"{table.about(column)}: may date the rows, whose later ones a target must not see. State it as "
                    f'[tables.{name}.columns] {column} = {{ role = "time" }}, or else as "feature", {HOW_TO_STATE}'
                )
    if entities and events and not {*events} & dated_among({*tables} - entities - {TARGETS}):
        warn(f"no row of {listed(events)} has a date of its own, so a target sees even those from after its date")
