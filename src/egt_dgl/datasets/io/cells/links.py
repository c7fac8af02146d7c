"""Read a column of the edges as saying which rows are links."""

import numpy as np

from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.cells.numbers import MISSING, looks_numeric, numbers
from egt_dgl.datasets.io.cells.splits import BOOLEANS
from egt_dgl.datasets.io.table import Table

LINKED = {
    **BOOLEANS,
    **dict.fromkeys(("+", "pos", "positive", "like", "trust", "friend"), True),
    **dict.fromkeys(("-", "-1", "neg", "negative", "dislike", "distrust", "foe", "enemy"), False),
}


def link_words(values: np.ndarray) -> list[str]:
    """Return the cells in lower case, with one spelling for each number, and a blank for NA."""
    words = ("" if value.lower() in MISSING else value.lower() for value in values)
    return [f"{float(word):g}" if names.NUMBER.fullmatch(word) else word for word in words]


def read_linked(table: Table, column: str) -> np.ndarray:
    """Return 1 for each link, 0 for a non-link, and NaN where that is unknown. A number above 0 is a link."""
    if looks_numeric(table, column):
        values = numbers(table, column)
        return np.where(np.isnan(values), np.nan, values > 0)
    meanings = {**LINKED, "": np.nan}
    linked = np.array([meanings.get(x, -1) for x in link_words(table[column].values)], float)[table[column].codes]
    table.refuse(linked < 0, column, "is neither a number, nor yes or no, so it does not tell links from non-links")
    return linked
