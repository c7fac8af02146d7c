"""Rows that are not what the others are: totals, the header again, missing ends, and pairs marked as unlinked."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from egt_dgl.datasets.doubts import doubt
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.columns import matches
from egt_dgl.datasets.io.numbers import MISSING, looks_numeric, numbers
from egt_dgl.datasets.io.parts import YES_OR_NO
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import INDEX, listed

TOTAL = (
    r"(grand |sub)?totals?|sum|average|mean|gesamt(summe|ergebnis)?|summe|total général|totale|totaal|итого|合计|合計"
)
_CLOSING = 3  # how many rows at the end may be such
_NO_NODE = "|".join([*map(re.escape, MISSING - {""}), r"[-–—.?]+", "#ref!", "#value!", "unknown"])
_LINKED = YES_OR_NO | {"-1": False, "neg": False, "negative": False, "pos": True, "positive": True}


def without_extra_rows(table: Table, tables: Collection[Table]) -> Table:
    """Without closing totals, and the headers that joining files leaves. Total is a node if `tables` name it again."""
    if table.options.keep_all_rows or len(table) < 2 or table.layout:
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
    """A frame's empty rows. Those of text are gone already, and a lone column of molecules keeps them."""
    columns = [cells for x, cells in zip(table.columns, table.content, strict=True) if x != INDEX]
    blank = np.full(len(table), len(columns) > 1 and columns[0].stored is not None)
    for cells in columns:
        if blank.any():
            blank &= cells.blank
    return blank


def _repeats_header(table: Table) -> np.ndarray:
    """Not in a file without a header, where the first row's cells stand in other rows too."""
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


def without_missing_ends(table: Table, ends: Sequence[str], listed_nodes: pd.Index | None) -> Table:
    """A row whose end is among the `missing_ids` makes no edge. If none are named, a placeholder stops the reading."""
    missing = table.options.missing_ids
    for end in ends if missing is None else ():
        _doubt_placeholders(table, end, listed_nodes)
    if not missing:
        return table
    lacking = np.zeros(len(table), bool)
    for end in ends:
        table[end] = table[end].blanked(table.row_ids(end).isin(table.keys(missing)))
        lacking |= table[end].blank
    note = f"{lacking.sum():,} rows lack an end, and make no edge"
    return replace(table, has_lone_nodes=True, notes=[*table.notes, note])


def _doubt_placeholders(table: Table, end: str, listed_nodes: pd.Index | None) -> None:
    """Such as - or NA; -1 among numbers from 0; or a few words among numbers."""
    cells = table[end]
    if cells.is_whole:
        return
    values = cells.values[cells.values != ""]
    odd, words = matches(values, _NO_NODE), ~matches(values, r"\d+(\.0)?")
    if rounded := values[matches(values, r"\d(\.\d{1,9})?e\+(1[1-9]|[2-9]\d)")].tolist():
        cause = "is an id that was rounded, as by a spreadsheet, which splits and merges nodes"
        doubt(
            table.fault(cells.among(rounded), end, cause, "export the ids as text, or pass --missing-ids '' to go on")
        )
        return
    is_stray = not table.options.bipartite and 0 < words.sum() <= len(values) // 10
    if is_stray or values[words & ~odd][:2].tolist() in (["-1"], ["-1.0"]):
        odd = words
    found = values[odd] if listed_nodes is None else values[odd][~table.keys(values[odd]).isin(listed_nodes)]
    if len(found) and (listed_nodes is None or matches(found, f"{_NO_NODE}|-1").all()):
        named = shlex.quote(",".join(found[:5]))
        advice = f"pass --missing-ids={named} to leave out such edges, or --missing-ids '' if it is a node"
        doubt(table.fault(cells.among(found), end, "may stand for a missing node", advice))


def link_label(table: Table, free: Sequence[str]) -> str | None:
    """The column among the `free` that tells links from non-links, if there is one."""
    likely = [column for column in free if _may_mark_non_links(table, column)]
    sure = [x for x in likely if names.is_link_label(x) and set(_link_words(table[x].values)) <= {"", *_LINKED}]
    if len(sure) == 1:
        return sure[0]
    if likely:
        doubt(
            f"{table.about(likely[0])}: may tell links from pairs that are not linked. Pass --label {likely[0]!r} "
            "if rows with 0 or no there are not links, or --all-links if every row is one"
        )
    return None


def _link_words(values: np.ndarray) -> list[str]:
    """With one spelling for each number, and a blank for NA."""
    words = ("" if value.lower() in MISSING else value.lower() for value in values)
    return [f"{float(word):g}" if names.NUMBER.fullmatch(word) else word for word in words]


def _may_mark_non_links(table: Table, column: str) -> bool:
    cells = table[column]
    if set(_link_words(cells.sample)) <= {"", *_LINKED}:
        answers = {_LINKED.get(word) for word in _link_words(cells.values) if word}
        if answers == {True, False}:
            return True
    return names.is_strength(column) and 0.05 <= cells.among(["0", "0.0"]).mean() < 1


def read_linked(table: Table, column: str) -> np.ndarray:
    """For each row: 1 for a link, 0 for a non-link, and NaN if that is unknown. A number above 0 is a link."""
    if looks_numeric(table, column):
        values = numbers(table, column)
        return np.where(np.isnan(values), np.nan, values > 0)
    meanings = {**_LINKED, "": np.nan}
    linked = np.array([meanings.get(x, -1) for x in _link_words(table[column].values)], float)[table[column].codes]
    table.refuse(linked < 0, column, "is neither a number, nor yes or no, so it does not tell links from non-links")
    return linked
