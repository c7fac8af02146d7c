"""Read cells as numbers, with either decimal mark, thousands marks, currencies and percentages."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from egt_dgl.datasets.ambiguity import ambiguous
from egt_dgl.datasets.io.columns import matches
from egt_dgl.datasets.io.table import Table
from egt_dgl.errors import InputError

MISSING = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nat", "\\n"))
LARGEST = np.finfo(np.float32).max
CENSORED = "pass --censored bound to take each bound as the number, or --censored unknown to leave those out"
_COLUMNS_ASKED = 20
_OTHER = {".": ",", ",": "."}
_SPACES = "'’ \xa0\u2009\u202f"  # which group thousands, whatever the decimal mark is
_CURRENCY = "[$€£¥₹]"
_BOUND = r"(?:[<>]=?|[≤≥~≈])\s*"
_PLAIN = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)"


def number_pattern(mark: str) -> str:
    """Return the pattern of a number with this decimal mark. The lakh, as in 1,00,000, goes with the dot."""
    whole = rf"\d+|[1-9]\d{{0,2}}([{_OTHER[mark]}{_SPACES}]\d{{3}})+" + r"|[1-9]\d?(,\d\d)+,\d{3}" * (mark == ".")
    return rf"[-+]?((({whole})([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf(inity)?)"


_NUMBER = f"{number_pattern('.')}|{number_pattern(',')}"


def is_missing(values: np.ndarray) -> np.ndarray:
    """Return which texts are blank, or NA or its kin."""
    return matches(values, "|".join(map(re.escape, MISSING)))


def _replaced(values: np.ndarray, *changes: tuple[str, str]) -> np.ndarray:
    text = pa.array(values, pa.large_string())
    for pattern, replacement in changes:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text.to_numpy(zero_copy_only=False)


def _bare(values: np.ndarray) -> np.ndarray:
    """Remove a bound's sign, a currency and a percent sign. (5) is an accountant's minus five."""
    if matches(values, r"[-+\d.,e]*").all():
        return values
    unit = rf"^{_BOUND}|[{_SPACES}]*({_CURRENCY}|%)[{_SPACES}]*"
    return _replaced(values, ("−", "-"), (unit, ""), (r"^\((.*)\)$", r"-\1"))


def is_number(values: np.ndarray) -> np.ndarray:
    """Return which texts are numbers, with either decimal mark."""
    return matches(_bare(values), _NUMBER)


def is_bound(values: np.ndarray) -> np.ndarray:
    """Return which texts are bounds such as >10000, which stand for a number beyond what was measured."""
    return matches(values, _BOUND + ".*") & is_number(values)


def _is_quick(table: Table, column: str) -> bool:
    """Return whether a first look shows numbers as a program writes them, which Arrow parses quickly."""
    cells = table[column]
    if cells.stored is not None or cells.is_whole:
        return cells.is_whole or (cells.stored is not None and cells.stored.dtype.kind in "iuf")
    has_fraction = matches(cells.sample, r"[-+]?((0|\d{4,})\.\d+|\d+\.(\d\d?|\d{4,}))(e[-+]?\d+)?").any()
    return table.setting(column, "decimal") != "," and bool(
        has_fraction and matches(cells.sample, f"({_PLAIN})?").all()
    )


def looks_numeric(table: Table, column: str) -> bool:
    """Return whether half of the filled cells are numbers. Codes such as 007 are not, nor bands such as <30."""
    cells = table[column]
    if _is_quick(table, column):
        return cells.stored is None or bool(cells.stored.notna().any())
    if cells.stored is not None and cells.stored.dtype == "category":
        return False
    found, bounds = is_number(cells.values), matches(cells.values, _BOUND + ".*")
    if np.count_nonzero(found & ~bounds) < 3:
        found &= ~bounds
    counts = cells.counts
    is_enough = 0 < counts[~is_missing(cells.values)].sum() <= 2 * counts[found].sum()
    return is_enough and not matches(cells.values, r"0\d+").any()


def numbers(table: Table, column: str, advice: str = "") -> np.ndarray:
    """Return each row as float64, with NaN for a blank or NA, and note the decimal mark in `table.formats`."""
    cells = table[column]
    parsed = cells.plain_numbers() if _is_quick(table, column) else None
    if parsed is None:
        parsed = _distinct_numbers(table, column, advice)[cells.codes]
    elif not cells.is_whole:
        table.formats[column] = "."
    table.refuse((parsed > LARGEST) | (parsed < -LARGEST), column, "is infinite, or too large for float32")
    return parsed


def _distinct_numbers(table: Table, column: str, advice: str) -> np.ndarray:
    values, codes = table[column].values, table[column].codes
    unknown, bare = is_missing(values), _bare(values)
    if bare is not values:
        bounds = is_bound(values)
        if (censored := table.setting(column, "censored")) is None:
            table.refuse(bounds[codes], column, "is a bound, and not a number", CENSORED)
        unknown |= bounds & (censored == "unknown")
        _check_one_currency(table, column, values)
    fits = {mark: matches(bare, number_pattern(mark)) & ~unknown for mark in ".,"}
    mark = _decimal_mark(table, column, bare, fits)
    wrong = ~fits[mark] & ~unknown
    if wrong.any() and fits[_OTHER[mark]][wrong].all():
        advice = f"the column's decimal mark is {mark!r} (see --decimal)"
    table.refuse(wrong[codes], column, "is not a plain number", advice)
    plain = _replaced(np.where(unknown, "nan", bare), (f"[{_OTHER[mark]}{_SPACES}]", ""), (",", "."))
    return plain.astype(np.float64) / np.where(matches(values, ".*%.*"), 100, 1)


def _check_one_currency(table: Table, column: str, values: np.ndarray) -> None:
    signs = sorted(set(re.findall(_CURRENCY, "".join(values))))
    if len(signs) > 1:
        raise InputError(f"{table.about(column)}: holds sums in {' and '.join(signs)}; convert them to one currency")


def _decimal_mark(table: Table, column: str, bare: np.ndarray, fits: dict[str, np.ndarray]) -> str:
    """Return the stated mark, or else the one that more cells allow. `fits` says which cells those are."""
    marked = bare[(fits["."] | fits[","]) & matches(bare, ".*[.,].*")]
    is_native = table.has_own_numbers and not matches(marked, ".*,.*|.*0").any()
    if (stated := table.setting(column, "decimal")) and not is_native:
        return stated
    if not len(marked):
        return "."
    if (fits["."] != fits[","]).any():
        mark = "." if fits["."].sum() >= fits[","].sum() else ","
    else:
        mark = _ambiguous_mark(table, column, bare[fits["."]], marked)
    table.formats[column] = mark
    return mark


def _ambiguous_mark(table: Table, column: str, values: np.ndarray, marked: np.ndarray) -> str:
    """Choose the mark where each is followed by three digits, so that 1.050 may be a thousand and fifty."""
    mark = "." if "." in marked[0] else ","
    is_usual = (mark == ",") == (table.separator == ";")
    lengths = {len(x.lstrip("-+")) for x in values if mark not in x}
    has_hundreds = max(lengths, default=0) == 3 and bool(table.separator)
    is_like_thousands = has_hundreds and (table.separator in ";\t" or any(x.endswith("0") for x in marked))
    remembered = table.formats.get(column)
    if is_usual and not is_like_thousands:
        return _OTHER[mark] if remembered == _OTHER[mark] and _mark_of_table(table) != mark else mark
    if max(lengths, default=0) > 3 and mark == ".":  # 12000 beside it would have been grouped too
        return mark
    if (shown := _mark_of_table(table)) and not (is_like_thousands and shown == mark):
        return shown
    if remembered in _OTHER:
        return str(remembered)
    advice = (
        f"pass --decimal '{_OTHER[mark]}' if {mark!r} groups thousands, or --decimal '{mark}' if it is the decimal mark"
    )
    cells = table[column]
    row = int((_bare(cells.values) == marked[0])[cells.codes].argmax())
    cause = f"may be {marked[0].replace(mark, '')} or a fraction"
    if is_like_thousands or mark == ",":
        table.fail(row, column, f"{cause}; {advice}")
    ambiguous(table.fault(np.arange(len(table)) == row, column, cause, advice))
    return mark


def _mark_of_table(table: Table) -> str | None:
    """Return the decimal mark, if those of the first columns that show one agree."""
    found = set()
    for cells in table.content[:_COLUMNS_ASKED]:
        bare = _bare(cells.sample[~is_missing(cells.sample)])
        fitting = [mark for mark in ".," if matches(bare, number_pattern(mark)).all()]
        found |= set(fitting) if len(fitting) == 1 else set()
    return found.pop() if len(found) == 1 and not table.has_own_numbers else None
