"""Remove or report the rows that are unlike the others: totals, the header again, and edges that lack an end."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from egt_dgl.datasets.ambiguity import ambiguous
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.cells.numbers import MISSING
from egt_dgl.datasets.io.columns import matches
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import INDEX, listed

TOTAL = (
    r"(grand |sub)?totals?|sum|average|mean|gesamt(summe|ergebnis)?|summe|total général|totale|totaal|итого|合计|合計"
)
_CLOSING = 3  # how many rows at the end may be such
_NO_NODE = "|".join([*map(re.escape, MISSING - {""}), r"[-–—.?]+", "#ref!", "#value!", "unknown"])


def without_extra_rows(table: Table, tables: Collection[Table]) -> Table:
    """Remove closing totals and repeated headers. Total is a node if any of the `tables` names it again."""
    if table.schema.keep_all_rows or len(table) < 2 or table.layout:
        return table
    end = len(table)
    while end > max(1, len(table) - _CLOSING) and _is_total(table, end - 1, tables):
        end -= 1
    extra = _repeats_header(table) | _are_blank(table)
    extra[end:] = True
    if not extra.any():
        return table
    note = f"skipped, as totals, empty or the header again: {table.unit} {listed(table.lines[extra], 5)}"
    return replace(table.rows(~extra), notes=[*table.notes, note])


def _are_blank(table: Table) -> np.ndarray:
    """Mark a frame's empty rows. Those of text are gone already, and a lone column of molecules keeps them."""
    columns = [cells for x, cells in zip(table.columns, table.content, strict=True) if x != INDEX]
    blank = np.full(len(table), len(columns) > 1 and columns[0].stored is not None)
    for cells in columns:
        if blank.any():
            blank &= cells.blank
    return blank


def _repeats_header(table: Table) -> np.ndarray:
    """Mark the rows that repeat the header, unless its cells also stand in other rows, as an edge's do."""
    titled = [(title, cells) for title, cells in zip(table.titles, table.content, strict=True) if title]
    nothing = np.zeros(len(table), bool)
    if not titled or any(x.is_whole or x.stored is not None or names.NUMBER.fullmatch(title) for title, x in titled):
        return nothing
    title, first = titled[0]
    if not (found := first.among([title])).any():
        return nothing
    whole = np.all([cells.among([title]) for title, cells in titled], axis=0)
    return whole if (whole == found).all() and table.header != "rarely" else nothing


def _is_total(table: Table, row: int, tables: Collection[Table]) -> bool:
    filled = [(cells, text) for cells in table.content[:100] if (text := cells.cell(row))]
    filled = filled[1:] if filled and filled[0][0].is_whole and table.columns[0] in table.unnamed else filled
    if not filled:
        return False
    (column, word), others = filled[0], [text for _, text in filled[1:]]
    if not re.fullmatch(rf"({TOTAL})\b" + (r"[\s:\d.,()]*" if others else ".*"), word, re.IGNORECASE):
        return False
    is_among_numbers = np.count_nonzero(~matches(column.values, r"\d*")) <= _CLOSING < len(column.values) / 2
    if not is_among_numbers and not all(re.match(rf"\W*\d|\W*$|({TOTAL})\b", text, re.IGNORECASE) for text in others):
        return False
    elsewhere = (cells.among([word])[:-_CLOSING].any() for other in tables for cells in other.content[: _CLOSING * 3])
    return not any(elsewhere)


def without_missing_ends(table: Table, ends: Sequence[str], listed_nodes: pd.Index | None, bipartite: bool) -> Table:
    """Blank the ends that are among the `missing_ids`. If none are stated, stop at a placeholder."""
    missing = table.schema.missing_ids
    for end in ends:
        if missing != []:
            _check_rounding(table, end)
        if missing is None:
            _check_placeholders(table, end, listed_nodes, bipartite)
    if not missing:
        return table
    lacking = np.zeros(len(table), bool)
    for end in ends:
        table[end] = table[end].blanked(table.row_ids(end).isin(table.keys(missing)))
        lacking |= table[end].blank
    note = f"{lacking.sum():,} rows lack an end, and make no edge"
    return replace(table, has_lone_nodes=True, notes=[*table.notes, note])


def _check_rounding(table: Table, end: str) -> None:
    """Stop at ids that have lost digits: floats beyond their exact range, 1.2E+15, and ids cut off after 15 digits."""
    cells = table[end]
    long = cells.sample[matches(cells.sample, r"\d{16,30}")]
    if cells.stored is not None and cells.stored.dtype.kind == "f":
        values = cells.stored.fillna(0).to_numpy()
        rounded = np.spacing(np.abs(values)) > 1
    elif len(long) > (0 if table.has_own_numbers else 2) and all(map(_has_15_digits, long)):
        rounded = cells.among(long)
    elif cells.is_whole:
        return
    else:
        rounded = matches(cells.values, r"\d(\.\d{1,9})?e\+1[1-5]|\d(\.\d+)?e\+(1[6-9]|[2-9]\d)")[cells.codes]
    if rounded.any():
        cause = "is an id that was rounded, as by a spreadsheet or a column of floats, which splits and merges nodes"
        ambiguous(table.fault(rounded, end, cause, "export the ids as text, or pass --missing-ids '' to go on"))


def _has_15_digits(text: str) -> bool:
    """Return whether a longer whole number is what a spreadsheet leaves of one, as text or as a float."""
    kept = round(int(text), 15 - len(text))
    return int(text) in (kept, int(float(kept)))


def _check_placeholders(table: Table, end: str, listed_nodes: pd.Index | None, bipartite: bool) -> None:
    """Stop at ends such as - or NA, at -1 among numbers from 0, and at a few words among numbers."""
    cells = table[end]
    if cells.is_whole:
        return
    values = cells.values[cells.values != ""]
    odd, words = matches(values, _NO_NODE), ~matches(values, r"\d+(\.0)?")
    is_stray = not bipartite and 0 < words.sum() <= len(values) // 10
    if is_stray or values[words & ~odd][:2].tolist() in (["-1"], ["-1.0"]):
        odd = words
    found = values[odd] if listed_nodes is None else values[odd][~table.keys(values[odd]).isin(listed_nodes)]
    if len(found) and (listed_nodes is None or matches(found, f"{_NO_NODE}|-1").all()):
        named = shlex.quote(",".join(found[:5]))
        advice = f"pass --missing-ids={named} to leave out such edges, or --missing-ids '' if it is a node"
        ambiguous(table.fault(cells.among(found), end, "may stand for a missing node", advice))
