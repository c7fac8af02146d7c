"""Decide whether a table's first row names its columns, or is a row like the others."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from egt_dgl.datasets.ambiguity import AmbiguousInput
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.cells.numbers import is_missing, is_number
from egt_dgl.datasets.io.columns import Column, matches
from egt_dgl.datasets.io.names import NUMBER, Confidence
from egt_dgl.datasets.io.table import Table

NodeShare = Callable[[Sequence[str]], float]
"""A function that returns the share of some cells that are nodes."""

_CYTOSCAPE = re.compile(r"(.+?) \([^()]+\) (.+)")


def node_share(nodes: Table, id_column: str | None) -> NodeShare:
    """Return a `NodeShare` for a table of nodes. While the id is unknown, any column that could be it counts."""
    leading = [x for x in nodes.columns if x not in nodes.unnamed][:1]
    likely = [x for x in nodes.columns if x in (*leading, *nodes.unnamed) or names.is_like_an_id(x) or names.is_id(x)]

    def share(cells: Sequence[str]) -> float:
        shares = (nodes.keys(cells).isin(nodes.ids(x)).mean() for x in ([id_column] if id_column else likely))
        return max(shares, default=0) if len(cells) else 1

    return share


def end_share(edges: Table) -> NodeShare:
    """Return a `NodeShare` for a graph without a table of nodes, whose edges' first two columns name them."""
    return lambda cells: max(edges.keys(cells).isin(edges.keys_of(x)).mean() for x in edges.content[:2])


def begins_with_data(table: Table) -> bool:
    """Return whether the first row of a table other than the edges has cells like those below it.

    It has if its id is a number, or is numbered like the others, and no column of numbers has a word above it.
    A header may hold numbers too, such as years, or 0, 1, 2 as pandas writes them.
    """
    titles = table.titles
    counts = table.header == "usually" and titles == [str(index) for index in range(len(titles))]
    if table.header == "certain" or counts or not all(titles[:1]) or not len(table):
        return False
    are_numbers = [bool(NUMBER.fullmatch(title)) for title in titles]
    if are_numbers[0] and 2 * sum(are_numbers) > len(are_numbers):
        return True
    hold_numbers = [matches(x.sample, f"({NUMBER.pattern})?").all() and any(x.sample) for x in table.content[:50]]
    if any(title and held and not own for title, held, own in zip(titles, hold_numbers, are_numbers, strict=False)):
        return False
    repeats = sum(title in cells.sample for title, cells in zip(titles, table.content[:50], strict=False) if title)
    has_fraction = any(own and "." in title for title, own in zip(titles, are_numbers, strict=True))
    is_like_the_rest = has_fraction and 0 < repeats < len(titles) and not names.is_like_an_id(titles[0])
    return is_like_the_rest or _is_numbered_alike(titles[0], table.content[0])


def _is_numbered_alike(title: str, cells: Column) -> bool:
    """Return whether the title and the cells are the same text before a number, as S7 and S12 are."""
    stem = re.fullmatch(r"(\D*)\d+", title)
    return bool(stem and matches(cells.sample, re.escape(stem[1]) + r"\d+").all())


def is_named_by_edges(nodes: Table, edges: Table) -> bool:
    """Return whether the header of a table of nodes is a node, as the edges name it and no other row holds it."""
    if nodes.header == "certain" or nodes.schema.header is not None or not len(nodes):
        return False
    for title, cells in zip(nodes.titles[:3], nodes.content, strict=False):
        for ends in edges.content[:3]:
            is_end = title and not (ends.is_whole and not title.isdecimal()) and ends.among([title]).any()
            if is_end and not cells.among([title]).any() and cells.all_differ():
                return edges.keys_of(ends).isin(nodes.keys_of(cells)).mean() > 0.5
    return False


def features_begin_with_data(table: Table, known: NodeShare) -> bool:
    """Return whether features begin with a node, or with numbers that do not just count the columns."""
    if table.header == "certain":
        return False
    titles = np.array(table.titles, object)
    counts = any(table.titles[1:] == [str(i + start) for i in range(len(titles) - 1)] for start in (0, 1))
    is_pandas_header = counts and (
        not titles[0] or (titles[0] == "0" and titles[1:2].tolist() == ["1"] and len(titles) > 3)
    )
    are_numbers = bool(titles[0]) and bool((is_number(titles) | is_missing(titles)).all())
    return not is_pandas_header and (are_numbers or known(table.titles[:1]) > 0)


def settle_header(table: Table, share: NodeShare | None, named: Collection[str | None]) -> Table:
    """Return a table of edges with its first row as an edge, if it plainly is one.

    Args:
        table: The edges.
        share: Tells which cells are nodes, if there is a table of those.
        named: The columns that are expected to be the ends.
    """
    usual = max((ends.confidence for ends in names.named_ends(table.columns)), default=Confidence.ALIKE)
    if table.header == "certain" or usual == Confidence.SURE or sum(map(table.has, named)) >= 2:
        return table
    titles = [title for title in table.titles if title][:2]
    numbers = [str(title).isdecimal() for title in table.keys(titles)]
    known = [
        share([x]) > 0 if share else any(table.keys([x])[0] in table.keys_of(c) for c in table.content[:2])
        for x in titles
    ]
    are_numbers = all(NUMBER.fullmatch(cell) for column in table.content[:2] for cell in column.sample)
    if any(numbers) or any(known) or (len(table) and all(map(_is_numbered_alike, table.titles[:2], table.content))):
        is_of_pandas = table.titles == [str(index) for index in range(len(table.titles))]
        if table.header == "rarely" and usual == Confidence.ALIKE:
            return table.without_header()
        if table.separator == "\t" and all(numbers) and not is_of_pandas and all(table.titles):
            return table.without_header()
    elif table.header == "usually" or share or usual == Confidence.LIKELY or are_numbers:
        return table
    raise AmbiguousInput(
        f"{table.name}, {table.unit} {table.header_line}: the first row ({', '.join(titles)}) may be an edge; "
        "pass --no-header if it is, or --header if it names the columns"
    )


def with_twins_numbered(table: Table) -> Table:
    """Rename the second of two columns of edges that have one name, as pandas does: `page` and `page.1`.

    Two columns named like `source` keep their names and are refused later, as either may be the end.
    """
    if len(set(table.columns)) == len(table.columns):
        return table
    counts = [table.columns[:index].count(name) for index, name in enumerate(table.columns)]
    titles = [
        f"{x}.{count}" if count and not names.side(x) else x for x, count in zip(table.titles, counts, strict=True)
    ]
    return replace(table, titles=titles)


def with_cytoscape_ends(table: Table) -> Table:
    """Add the ends to Cytoscape's table of edges, which has them only in names such as "a (binds) b"."""
    column = next(filter(table.has, ("shared name", "name")), None)
    if column is None or not len(table) or any(x.confidence for x in names.named_ends(table.columns)):
        return table
    cells = table[column]
    if not all(map(_CYTOSCAPE.fullmatch, cells.sample)):
        return table
    found = [match for value in cells.values if (match := _CYTOSCAPE.fullmatch(value))]
    if len(found) < len(cells.values):
        return table
    ends: list[Column] = [cells.renamed([match.group(end) for match in found]) for end in (1, 2)]
    return replace(table, titles=["source", "target", *table.titles], content=[*ends, *table.content])
