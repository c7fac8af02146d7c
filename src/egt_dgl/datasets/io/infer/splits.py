"""Find the columns that say how a table's rows are split: by named sets, or in order of time."""

import numpy as np

from egt_dgl.datasets.ambiguity import ambiguous
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.cells.dates import looks_like_dates
from egt_dgl.datasets.io.cells.numbers import is_missing
from egt_dgl.datasets.io.cells.splits import split_columns
from egt_dgl.datasets.io.columns import Column, matches
from egt_dgl.datasets.io.registry import split_file
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import Schema, listed
from egt_dgl.errors import InputError

_FEW_TIMES = 3  # one for each of training, validation and test
_MOST_GAPS = 0.1  # the share of labelled rows that may lack a time


def take_split_columns(table: Table, schema: Schema) -> None:
    """Move `schema.split` to the table's columns, if it names some. A column comes before a file or a kind of split."""
    is_elsewhere = split_file(schema.split) or str(schema.split).lower() in ("random", "public", "scaffold")
    if schema.split and (table.has(schema.split) or not is_elsewhere):
        table.schema.assign("split", *(table.column(x, "the split") for x in table.several(schema.split)), note="")
        schema.split = None


def own_split(table: Table) -> list[str]:
    """Return the columns without a role or a type that plainly hold a split."""
    return split_columns(table, [x for x in table.unassigned if not table.type_of(x)])


def infer_split(table: Table, schema: Schema, *, is_feature: bool, has_own: bool = True) -> None:
    """Find the split of the rows that are predicted, unless one is stated: the table's own, or else by its dates.

    Args:
        table: The table of those rows.
        schema: The schema, whose `split` may name columns of the table.
        is_feature: Whether the column of times is a feature too, as it is among the nodes.
        has_own: Whether to look for a column of train, validation and test.
    """
    take_split_columns(table, schema)
    if schema.split and (own := table.schema.having("split", "time")):
        raise InputError(f"{table.about(own[0])}: splits the rows, and so does split = {schema.split!r}; keep one")
    if not (schema.split or table.schema.having("split", "time") or table.is_for_model):
        if own := own_split(table) if has_own else []:
            table.schema.assign("split", *own, note="split (--split random ignores it)")
        else:
            _infer_time(table, is_feature)
    for name in table.schema.having("time") if not table.is_for_model else ():
        table.schema.columns[name].note = "time, whose latest rows are held out (see --split random)"


def _infer_time(table: Table, is_feature: bool) -> None:
    """Take the one column that dates nearly every labelled row for the time. A year counts only if no other does."""
    labels = table.schema.having("label")
    labelled = ~np.all([table[x].blank for x in labels], axis=0) if labels else np.ones(len(table), bool)
    dated = [x for x in table.unassigned if holds_times(table, x)]
    found = [x for x in dated if _gaps(table[x])[labelled].sum() <= _MOST_GAPS * bool(labels) * labelled.sum()]
    found = [x for x in found if not names.is_year(x)] or found
    if len(found) == 1:
        table.schema.assign("time", found[0], feature=is_feature)
    elif found:
        ambiguous(
            f"{table.name}: its rows have dates in {listed(found)}. Pass --time {found[0]!r} or another of "
            "them to score the model on the latest rows, as it will be used on later ones; or pass --split random"
        )
    elif dated:
        table.notes.append(f"not split by time, as many rows lack a date in {listed(dated)} (see --time)")


def holds_times(table: Table, column: str) -> bool:
    """Return whether the column holds dates, years or Unix times, of which enough differ for a split."""
    cells, title = table[column], table.title(column)
    stated = table.type_of(column)
    if stated not in (None, "date") or names.is_code(title) or names.is_birthday(title):
        return False
    if names.is_timestamp(title):
        pattern = names.NUMBER.pattern
    elif names.is_year(title):
        pattern = r"[12]\d{3}(\.0)?"
    elif names.is_time(title):
        pattern = f"{names.UNIX_TIME}|{names.OTHER_TIME}"
    else:  # such as the last column of an edge list without a header
        pattern = names.UNIX_TIME if not title and table.schema.having("source") else ""
    are_times = stated or (pattern and matches(cells.sample, f"({pattern})?").all()) or looks_like_dates(table, column)
    return bool(are_times) and len(cells.distinct) - bool(_gaps(cells).any()) >= _FEW_TIMES


def _gaps(cells: Column) -> np.ndarray:
    is_typed = cells.is_whole or (cells.stored is not None and cells.stored.dtype.kind != "O")
    return cells.blank if is_typed else is_missing(cells.values)[cells.codes]
