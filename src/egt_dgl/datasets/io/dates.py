"""Cells as dates and times. A column as a whole settles the order of day and month."""

import warnings

import numpy as np
import pandas as pd

from egt_dgl.datasets.io.columns import matches
from egt_dgl.datasets.io.numbers import is_missing, looks_numeric, numbers
from egt_dgl.datasets.io.table import Table
from egt_dgl.errors import InputError

_CLOCK = r"(?i)(?:(?<=\d)T|,? |^)(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?: ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)\b)?)"
_ISO = r"\d{4}-\d\d(-\d\d([T ].*)?)?|(19|20)\d{6}"
_NUMERIC = r"\d{1,4}[-/]\d\d?[-/]\d\d(\d\d)?|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_NAMED = rf"([a-z]{{3,9}},? )?({_DAY}[-/ ]?{_MONTH}|{_MONTH} +{_DAY}),?[-/ ]?\d\d(\d\d)?|{_MONTH}[- ]\d{{4}}"
_ORDERS = {"dmy": ("%d-%m-%Y", "%d-%m-%y"), "mdy": ("%m-%d-%Y", "%m-%d-%y"), "ymd": ("%y-%m-%d",)}
_EXAMPLES = {"dmy": "the day is first", "mdy": "the month is first", "ymd": "the year is first"}
_LIKE_A_DATE = rf".{{0,4}}\d([-/.] ?\d+[-/.] ?\d.{{0,40}}|-\d\d)|(19|20)\d{{6}}|.{{0,20}}{_MONTH}.{{0,20}}\d\d.{{0,30}}"


def looks_like_dates(table: Table, column: str) -> bool:
    """Whether half of the first distinct cells are dates. All must be, if they could be numbers, as 20240131 is."""
    cells = table[column]
    if cells.stored is not None and cells.stored.dtype.kind == "M":
        return True
    values = cells.sample[~_is_unknown(cells.sample)]
    if not len(values) or 2 * matches(values, _LIKE_A_DATE).sum() < len(values):
        return False
    share = max(np.isfinite(found).mean() for found in _readings(values).values())
    return share >= (1 if matches(values, r"\d+(-\d+)?").all() else 0.5)


def seconds(table: Table, column: str, advice: str = "") -> np.ndarray:
    """Since 1970, with NaN for a blank. The order of day and month is noted in `table.formats`."""
    cells = table[column]
    if cells.stored is not None and cells.stored.dtype.kind == "M":
        return _since_1970(pd.to_datetime(cells.stored, utc=True))
    readings = _readings(cells.values)
    found = readings[_order(table, column, readings)]
    wrong = np.isnan(found) & ~_is_unknown(cells.values)
    table.refuse(wrong[cells.codes], column, "is not a date like the column's others, or like 2024-12-31 18:30", advice)
    return found[cells.codes]


def times(table: Table, column: str) -> np.ndarray:
    """Numbers as they are, or dates as seconds."""
    is_number = looks_numeric(table, column)
    found = numbers(table, column) if is_number else seconds(table, column)
    table.refuse(np.isnan(found), column, "is neither a number nor a date, but every link needs a time")
    return found


def _is_unknown(values: np.ndarray) -> np.ndarray:
    return is_missing(values) | matches(values, "0000-00-00.*")


def _since_1970(dates: pd.Series) -> np.ndarray:
    return (dates - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def _parsed(texts: pd.Series, form: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # of time zones that it does not know, whose dates are refused
        return _since_1970(pd.to_datetime(texts, format=form, utc=True, errors="coerce"))


def _readings(values: np.ndarray) -> dict[str, np.ndarray]:
    """The seconds under each order; NaN where a cell is no date in it."""
    texts, is_iso = pd.Series(values, dtype=object), matches(values, _ISO)
    common = _parsed(texts.where(is_iso), "ISO8601")
    rest = np.flatnonzero(np.isnan(common) & matches(values, r".{6,60}"))
    texts = texts.iloc[rest]
    clock_codes, clocks = pd.factorize(texts.str.extract(_CLOCK, expand=False).fillna("0:00"))
    day_codes, days = pd.factorize(texts.str.replace(_CLOCK, "", n=1, regex=True).to_numpy(object))
    time_of_day = _parsed(pd.Series([f"1970-01-01 {x}" for x in clocks], dtype=object), "mixed")[clock_codes]
    dashed = pd.Series(days, dtype=object).where(matches(days, _NUMERIC)).replace(r"[./] ?", "-", regex=True)
    certain = np.fmax(_parsed(dashed, "%Y-%m-%d"), _parsed(pd.Series(days).where(matches(days, _NAMED)), "mixed"))
    readings = {}
    for order, forms in _ORDERS.items():
        readings[order] = common.copy()
        readings[order][rest] = np.fmax.reduce([certain, *(_parsed(dashed, x) for x in forms)])[day_codes] + time_of_day
    return readings


def _order(table: Table, column: str, readings: dict[str, np.ndarray]) -> str:
    """The one under which most cells are dates. Dots go with the day first, and only dashes with a short year first."""
    if all(np.array_equal(found, readings["dmy"], equal_nan=True) for found in readings.values()):
        return "dmy"
    counts = {order: np.isfinite(found).sum() for order, found in readings.items()}
    best, values = [order for order in counts if counts[order] == max(counts.values())], table[column].values
    example = values[next(i for i in range(len(values)) if len({str(x[i]) for x in readings.values()}) > 1)]
    if len(best) > 1 and table.options.date_order in best:
        best = [str(table.options.date_order)]
    elif table.formats.get(column) in best:
        best = [table.formats[column]]
    elif "dmy" in best and example[:3].count("."):
        best = ["dmy"]
    elif len(best) > 1 and "-" not in example[:3]:
        best = [order for order in best if order != "ymd"]
    if any(not np.array_equal(readings[order], readings[best[0]], equal_nan=True) for order in best):
        choices = ", or ".join(f"--date-order {order} if {_EXAMPLES[order]}" for order in best)
        raise InputError(f"{table.about(column)}: no cell shows the order of dates such as {example!r}; pass {choices}")
    table.formats[column] = best[0]
    return best[0]
