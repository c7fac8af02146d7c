"""Read cells as dates, times and durations. A column as a whole settles the order of day and month."""

import re
import warnings

import numpy as np
import pandas as pd

from egt_dgl.datasets.ambiguity import AmbiguousInput
from egt_dgl.datasets.dataset import FEW
from egt_dgl.datasets.io.cells.numbers import is_missing, looks_numeric, numbers
from egt_dgl.datasets.io.columns import matches
from egt_dgl.datasets.io.table import Table

_CLOCK = r"(?i)(?:(?<=\d)T|,? |^)(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?: ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)\b)?)"
_ISO = r"\d{4}-\d\d(-\d\d([T ].*)?)?|(19|20)\d{6}"
_NUMERIC = r"\d{1,4}[-/]\d\d?[-/]\d\d(\d\d)?|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_NAMED = rf"([a-z]{{3,9}},? )?({_DAY}[-/ ]?{_MONTH}|{_MONTH} +{_DAY}),?[-/ ]?\d\d(\d\d)?|{_MONTH}[- ]\d{{4}}"
_ISO_DURATION = r"(?-i:P\d+D|P(\d+D)?T(\d+H)?(\d+M)?([\d.]+S)?)"
_DURATION = rf"-?\d+ days?(,? \+?\d+:\d\d:\d\d(\.\d+)?)?|-?\d+:\d\d:\d\d(\.\d+)?|{_ISO_DURATION}"
_UNIT = r"(day|hr|hour|min|minute|sec|second)s?|h|(?-i:d|s|ms)"  # A lone m may be metres.
_LOOSE_DURATION = rf"\d+:[0-5]\d|(\d+(\.\d+)? ?({_UNIT}) ?)+(\d+ ?[ms] ?)*|\d+m ?\d+s"
_ORDERS = {"dmy": ("%d-%m-%Y", "%d-%m-%y"), "mdy": ("%m-%d-%Y", "%m-%d-%y"), "ymd": ("%y-%m-%d",)}
_EXAMPLES = {"dmy": "the day is first", "mdy": "the month is first", "ymd": "the year is first"}
_LIKE_A_DATE = rf".{{0,4}}\d([-/.] ?\d+[-/.] ?\d.{{0,40}}|-\d\d)|(19|20)\d{{6}}|.{{0,20}}{_MONTH}.{{0,20}}\d\d.{{0,30}}"


def looks_like_dates(table: Table, column: str) -> bool:
    """Return whether half of the first distinct cells are dates, or all if they could be numbers."""
    cells = table[column]
    if cells.stored is not None and cells.stored.dtype.kind == "M":
        return True
    values = cells.sample[~_is_unknown(cells.sample)]
    if not len(values) or 2 * matches(values, _LIKE_A_DATE).sum() < len(values):
        return False
    share = max(np.isfinite(found).mean() for found in _readings(values).values())
    return share >= (1 if matches(values, r"\d+(-\d+)?").all() else 0.5)


def seconds(table: Table, column: str, advice: str = "") -> np.ndarray:
    """Return the seconds since 1970, with NaN for a blank, and note the order of day and month in `table.formats`."""
    cells = table[column]
    if cells.stored is not None and cells.stored.dtype.kind == "M":
        return _since_1970(pd.to_datetime(cells.stored, utc=True))
    readings = _readings(cells.values)
    found = readings[_order(table, column, readings)]
    wrong = np.isnan(found) & ~_is_unknown(cells.values)
    table.refuse(wrong[cells.codes], column, "is not a date like the column's others, or like 2024-12-31 18:30", advice)
    return found[cells.codes]


def times(table: Table, column: str) -> np.ndarray:
    """Return each row's time: a number as it is, or a date as seconds since 1970. A blank is NaN."""
    stated = table.type_of(column)
    is_number = stated == "numeric" or (stated != "date" and looks_numeric(table, column))
    return numbers(table, column) if is_number else seconds(table, column)


def looks_like_durations(table: Table, column: str) -> bool:
    """Return whether the first cells are all durations, such as "3 days 04:00:00", "1:30:00" or "PT90M"."""
    cells = table[column]
    if cells.is_whole or (cells.stored is not None and cells.stored.dtype.kind in "mMiuf"):
        return cells.stored is not None and cells.stored.dtype.kind == "m"
    values = cells.sample[~is_missing(cells.sample)]
    pattern = _DURATION + f"|{_LOOSE_DURATION}" * (len(values) > FEW)
    return bool(len(values) and matches(values, pattern).all() and np.isfinite(_duration_seconds(values)).all())


def durations(table: Table, column: str, advice: str = "") -> np.ndarray:
    """Return each row's duration in seconds, with NaN for a blank."""
    cells = table[column]
    if cells.stored is not None and cells.stored.dtype.kind == "m":
        return cells.stored.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    found = _duration_seconds(cells.values)
    wrong = np.isnan(found) & ~is_missing(cells.values)
    table.refuse(wrong[cells.codes], column, "is not a duration like 1:30:00 or 2 days 01:30:00", advice)
    return found[cells.codes]


def _duration_seconds(values: np.ndarray) -> np.ndarray:
    texts = pd.Series(values, dtype=object).where(matches(values, f"{_DURATION}|{_LOOSE_DURATION}"), "")
    spellings = {r"^(\d+:\d\d)$": r"\1:00", r"(?i)(hr|min|sec)s": r"\1", r"(?<![a-z])d(?![a-z])": "D"}
    for old, new in spellings.items():
        texts = texts.str.replace(old, new, regex=True)
    return pd.to_timedelta(texts, errors="coerce").dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def _is_unknown(values: np.ndarray) -> np.ndarray:
    return is_missing(values) | matches(values, "0000-00-00.*")


def _since_1970(dates: pd.Series) -> np.ndarray:
    return (dates - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def _parsed(texts: pd.Series, form: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # of time zones that it does not know, whose dates are refused
        return _since_1970(pd.to_datetime(texts, format=form, utc=True, errors="coerce"))


def _with_century(day: str) -> str:
    """Write a closing year of two digits in full, from 1969 to 2068 as `%y` does. dateutil would go by today's date."""
    return re.sub(r"(?<!\d)\d\d$", lambda year: ("19" if year[0] >= "69" else "20") + year[0], day)


def _readings(values: np.ndarray) -> dict[str, np.ndarray]:
    """Return the seconds under each order of day and month, with NaN where a cell is no date in that order."""
    texts, is_iso = pd.Series(values, dtype=object), matches(values, _ISO)
    common = _parsed(texts.where(is_iso), "ISO8601")
    rest = np.flatnonzero(np.isnan(common) & matches(values, r".{6,60}"))
    texts = texts.iloc[rest]
    clock_codes, clocks = pd.factorize(texts.str.extract(_CLOCK, expand=False).fillna("0:00"))
    day_codes, days = pd.factorize(texts.str.replace(_CLOCK, "", n=1, regex=True).to_numpy(object))
    time_of_day = _parsed(pd.Series([f"1970-01-01 {x}" for x in clocks], dtype=object), "mixed")[clock_codes]
    dashed = pd.Series(days, dtype=object).where(matches(days, _NUMERIC)).replace(r"[./] ?", "-", regex=True)
    named = pd.Series([_with_century(x) for x in days], dtype=object).where(matches(days, _NAMED))
    certain = np.fmax(_parsed(dashed, "%Y-%m-%d"), _parsed(named, "mixed"))
    readings = {}
    for order, forms in _ORDERS.items():
        readings[order] = common.copy()
        readings[order][rest] = np.fmax.reduce([certain, *(_parsed(dashed, x) for x in forms)])[day_codes] + time_of_day
    return readings


def _order(table: Table, column: str, readings: dict[str, np.ndarray]) -> str:
    """Return the order under which most cells are dates. Dots go with the day first, and only dashes with ymd."""
    if all(np.array_equal(found, readings["dmy"], equal_nan=True) for found in readings.values()):
        return "dmy"
    counts = {order: np.isfinite(found).sum() for order, found in readings.items()}
    best, values = [order for order in counts if counts[order] == max(counts.values())], table[column].values
    example = values[next(i for i in range(len(values)) if len({str(x[i]) for x in readings.values()}) > 1)]
    stated = table.setting(column, "date_order")
    if stated in best or getattr(table.schema.columns.get(column), "date_order", None):
        best = [stated]  # A whole table's order yields to a column that shows another.
    elif table.formats.get(column) in best:
        best = [table.formats[column]]
    elif "dmy" in best and example[:3].count("."):
        best = ["dmy"]
    elif len(best) > 1 and "-" not in example[:3]:
        best = [order for order in best if order != "ymd"]
    if any(not np.array_equal(readings[order], readings[best[0]], equal_nan=True) for order in best):
        choices = ", or ".join(f"--date-order {order} if {_EXAMPLES[order]}" for order in best)
        cause = f"no cell shows the order of dates such as {example!r}"
        raise AmbiguousInput(f"{table.about(column)}: {cause}; pass {choices}")
    table.formats[column] = best[0]
    return best[0]
