"""Find the columns of the edges that tell links from non-links, and that name an edge's type."""

from collections.abc import Sequence

import numpy as np

from egt_dgl.datasets.ambiguity import ambiguous
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.cells.links import LINKED, link_words
from egt_dgl.datasets.io.columns import matches
from egt_dgl.datasets.io.table import Table

_MOST_RELATIONS = 2000


def link_label(table: Table, free: Sequence[str]) -> str | None:
    """Return the column among the `free` that tells links from non-links, if there plainly is one."""
    likely = [column for column in free if _may_mark_non_links(table, column)]
    sure = [x for x in likely if names.is_link_label(x) and set(link_words(table[x].values)) <= {"", *LINKED}]
    if len(sure) == 1:
        return sure[0]
    if likely:
        ambiguous(
            f"{table.about(likely[0])}: may tell links from pairs that are not linked. Pass --label {likely[0]!r} "
            "if rows with 0, a negative number or no there are not links, or --all-links if every row is one"
        )
    return None


def _may_mark_non_links(table: Table, column: str) -> bool:
    cells = table[column]
    if set(link_words(cells.sample)) <= {"", *LINKED}:
        answers = {LINKED.get(word) for word in link_words(cells.values) if word}
        if answers == {True, False}:
            return True
    if not cells.is_whole and (names.may_be_signed(column) or column in table.unnamed):
        values = cells.plain_numbers()
        negative = matches(cells.values, r"[-−]\d*[.,]?\d+")[cells.codes] if values is None else values < 0
        if 0.01 <= np.mean(negative) < 1:
            return True
    return names.is_strength(column) and 0.05 <= cells.among(["0", "0.0"]).mean() < 1


def relation(table: Table, free: Sequence[str]) -> str | None:
    """Return the column among the `free` that is named like an edge's type and holds a few different ones."""
    named = (x for x in free if names.is_relation(x) or x == table.relation_column)
    return next((x for x in named if 1 < len(table[x].distinct) <= min(_MOST_RELATIONS, len(table) / 2)), None)
