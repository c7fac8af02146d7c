"""Which columns are an edge's ends and a node's id. Names come before positions, and a doubt stops the reading."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import FEW
from egt_dgl.datasets.doubts import doubt
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.columns import Column, locate
from egt_dgl.datasets.io.names import NUMBER, Evidence
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import listed
from egt_dgl.errors import InputError

NodeShare = Callable[[Sequence[str]], float]
"""The share of these cells that are nodes."""

_CYTOSCAPE = re.compile(r"(.+?) \([^()]+\) (.+)")
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[./]\d\d?[./]\d\d(\d\d)?\b.*|\d\d?:\d\d(:\d\d)?|")


def row_indices(table: Table) -> list[str]:
    """The columns that hold a saved row index: those without a name, and a first one that is named so and counts."""
    first = table.columns[:1]
    if first and names.squashed(first[0]) in ("", "index", "level0", "x", "row") and first[0] not in table.unnamed:
        cells = table.content[0]
        if cells.is_whole and any((cells.distinct[cells.codes] == np.arange(len(table)) + x).all() for x in (0, 1)):
            return [*first, *table.unnamed]
    return table.unnamed


def begins_with_a_node(nodes: Table) -> bool:
    """Whether a table's first row is mostly numbers, from its first cell on, that do not merely count the columns."""
    are_numbers = [bool(NUMBER.fullmatch(title)) for title in nodes.titles]
    counts = nodes.titles == [str(index) for index in range(len(nodes.titles))]
    return nodes.header != "certain" and are_numbers[0] and 2 * sum(are_numbers) > len(are_numbers) and not counts


def node_share(nodes: Table, id_column: str | None) -> NodeShare:
    """For use before the id is known, so any column that could be it counts."""
    leading = [x for x in nodes.columns if x not in nodes.unnamed][:1]
    likely = [x for x in nodes.columns if x in (*leading, *nodes.unnamed) or names.is_like_an_id(x) or names.is_id(x)]

    def share(cells: Sequence[str]) -> float:
        shares = (nodes.keys(cells).isin(nodes.ids(x)).mean() for x in ([id_column] if id_column else likely))
        return max(shares, default=0) if len(cells) else 1

    return share


def settle_header(table: Table, share: NodeShare | None, named: Collection[str | None]) -> Table:
    """A table of edges, with its first row as an edge if it plainly is one. `named` are columns that options name."""
    usual = max((ends.evidence for ends in names.named_ends(table.columns)), default=Evidence.ALIKE)
    if table.header == "certain" or usual == Evidence.SURE or sum(map(table.has, named)) >= 2:
        return table
    titles = [title for title in table.titles if title][:2]
    numbers = [str(title).isdecimal() for title in table.keys(titles)]
    known = [
        share([x]) > 0 if share else any(table.keys([x])[0] in table.keys_of(c) for c in table.content[:2])
        for x in titles
    ]
    are_numbers = all(NUMBER.fullmatch(cell) for column in table.content[:2] for cell in column.sample)
    if any(numbers) or any(known):
        is_of_pandas = table.titles == [str(index) for index in range(len(table.titles))]
        if table.header == "rarely" and usual == Evidence.ALIKE:
            return table.without_header()
        if table.separator == "\t" and all(numbers) and not is_of_pandas and all(table.titles):
            return table.without_header()
    elif table.header == "usually" or share or usual == Evidence.LIKELY or are_numbers:
        return table
    raise InputError(
        f"{table.name}, {table.unit} {table.header_line}: the first row ({', '.join(titles)}) may be an edge; "
        "pass --no-header if it is, or --header if it names the columns"
    )


def with_cytoscape_ends(table: Table) -> Table:
    """Cytoscape's table of edges has their ends only in names such as "a (binds) b"."""
    column = next(filter(table.has, ("shared name", "name")), None)
    if column is None or not len(table) or any(x.evidence for x in names.named_ends(table.columns)):
        return table
    cells = table[column]
    if not all(map(_CYTOSCAPE.fullmatch, cells.sample)):
        return table
    matches = [match for value in cells.values if (match := _CYTOSCAPE.fullmatch(value))]
    if len(matches) < len(cells.values):
        return table
    ends: list[Column] = [cells.renamed([match.group(end) for match in matches]) for end in (1, 2)]
    return replace(table, titles=["source", "target", *table.titles], content=[*ends, *table.content])


def choose_ends(
    table: Table, source: str | None, target: str | None, share: NodeShare | None, taken: Collection[str | None] = ()
) -> tuple[str, str]:
    """The source and target columns. Those given stand; `taken` columns have another role."""
    source, target = (None if x is None else table.column(x, "an edge's end") for x in (source, target))
    if source and source == target:
        raise InputError(f"{table.name}: --source and --target both name the column {source!r}")
    if source and target:
        return source, target
    free = [x for x in table.columns if x not in taken or x in (source, target)]
    for unlikely in (table.unnamed.__contains__, names.is_never_an_end):
        free = _without(free, unlikely, source or target)
    if len(free) < 2:
        found = f"only {table.describe(free[0])}" if free and table.title(free[0]) else f"{len(free)} left for those"
        raise InputError(
            f"{table.name}: needs a column for the source and one for the target, but has {found}. "
            "Name what separates the columns in --sep, or see --layout"
        )
    if given := source or target:
        pairs = sorted(names.named_ends(free), key=lambda pair: -pair.evidence)
        partners = [second if first == given else first for first, second, _ in pairs if given in (first, second)]
        other = next(x for x in (*partners, *free) if x != given)
        return (given, other) if source else (other, given)
    return _infer_ends(table, free, share)


def _without(columns: list[str], unlikely: Callable[[str], bool], kept: str | None = None) -> list[str]:
    """Unless that would leave too few for the two ends."""
    left = [x for x in columns if x == kept or not unlikely(x)]
    return left if len(left) >= 2 else columns


def _infer_ends(table: Table, free: list[str], share: NodeShare | None) -> tuple[str, str]:
    """Among the `free` columns: a pair that is named like ends, else the first two that look like nothing else."""

    def could_be(ends: Sequence[str]) -> bool:
        """Whether most of their cells are nodes; without a table of nodes, whether they are not just dates."""
        samples = [table[column].sample.tolist() for column in ends]
        if share is None:
            return not any(sample and all(map(_DATE.fullmatch, sample)) for sample in samples)
        return all(share(sample) >= 0.5 for sample in samples)

    def either(*choices: Sequence[str]) -> str:
        found = " or ".join(f"({source}, {target})" for source, target in choices)
        unnamed = ' (a column without a title is "column 1" and so on)' * any(x[0] in table.unnamed for x in choices)
        return f"{table.name}: an edge's ends may be {found}; name them with --source and --target{unnamed}"

    likely, pairs, first_two = _without(free, names.is_rarely_an_end), names.named_ends(free), (free[0], free[1])
    user, item = names.user_and_item(free)
    if user and item and not table.options.plain_columns and not any(x.evidence for x in pairs):
        pairs.append(names.Ends(user, item, Evidence.LIKELY))
    if len(likely) > 2 and _numbers_the_edges(table, likely, pairs):
        likely = likely[1:]
    leading = next((x for x in pairs if {x.source, x.target} == set(likely[:2])), None)
    ends = leading[:2] if leading else (likely[0], likely[1])
    if leading and leading.evidence == Evidence.SURE and set(ends) == set(first_two):
        return ends
    if named := [x for x in pairs if x.evidence > Evidence.ALIKE and could_be(x[:2])]:
        best = [x for x in named if x.evidence == max(x.evidence for x in named)]
        if leading in best:
            return ends
        if len(best) > 1:
            raise InputError(either(*(x[:2] for x in best)))
        if leading in named or (best[0].evidence < Evidence.SURE and could_be(ends)):
            raise InputError(either(ends, best[0][:2]))
        return best[0][:2]
    is_settled = leading is not None and (leading.evidence or set(ends) == set(free[1:3]))
    if set(ends) != set(first_two) and not is_settled and could_be(first_two):
        if could_be(ends):
            raise InputError(either(first_two, ends))
        ends = first_two
    if names.squashed(ends[0]) == "id" and names.side(ends[1]) == "source":
        doubt(f"{table.name}: has a column for the source, but none for the target; name that with --target")
    elif leading is None and len(likely) > 2 and _is_relation(table, *likely[:3]):
        doubt(either(ends, (likely[0], likely[2])))
    is_reversed = names.side(ends[0]) == "target" or names.side(ends[1]) == "source"
    return (ends[1], ends[0]) if is_reversed else ends


def _overlap(table: Table, first: str, second: str) -> float:
    """The share of the first column's distinct cells that the second holds too."""
    return table.ids(first).isin(table.ids(second)).mean()


def _numbers_the_edges(table: Table, columns: list[str], pairs: list[names.Ends]) -> bool:
    """Whether the first column differs in every row, and its name or the next two columns suggest an edge's id."""
    first, second, third = columns[:3]
    if not table[first].all_differ():
        return False
    if names.squashed(first) in ("id", "key", "index", "idx") or first in row_indices(table):
        return True
    if table.options.plain_columns or len(table) < FEW or any(first in pair[:2] for pair in pairs):
        return False
    is_pair = any({second, third} == {*pair[:2]} for pair in pairs) or names.may_be_two_kinds(second, third)
    are_alike = min(_overlap(table, second, third), _overlap(table, third, second)) >= 0.5
    return is_pair or are_alike or not _overlap(table, second, first)


def _is_relation(table: Table, first: str, second: str, third: str) -> bool:
    """Whether the middle column is the kind of edge, as in "ann knows bob"."""
    is_few = len(table) >= FEW and 2 * len(table[second].distinct) <= len(table[third].distinct)
    return (
        is_few
        and not table[second].is_whole
        and not _overlap(table, second, first)
        and _overlap(table, third, first) > 0.3
    )


def choose_id(
    table: Table, wanted: pd.Index, taken: Collection[str | None], *, within: str | None = None, graphs: bool = False
) -> str:
    """The column of a table of nodes, or of `graphs`, that holds the `wanted` ids, which another table refers to.

    With `within`, an id need only be unique among the rows that agree in that column.
    """
    indices, free = row_indices(table), [x for x in table.columns if x not in taken]
    if not free:
        raise InputError(f"{table.name}: has no column left for the id")
    first = next((x for x in free if x not in indices), None)

    def rank(column: str) -> int:
        if column in indices:
            return 3
        return 0 if names.is_id(column, graphs) else 1 if column == first or names.is_like_an_id(column) else 2

    def fit(column: str) -> float:
        """The share of the wanted ids that it holds. A column with a fitting name may have faults, named later."""
        cells = table[column]
        if (
            rank(column) > 0
            and cells.stored is not None
            and cells.stored.dtype.kind == "f"
            and (cells.stored % 1).any()
        ):
            return 0
        distinct = len(cells.distinct)
        if within is not None:
            distinct = len(pd.unique(table[within].codes.astype(np.int64) * distinct + cells.codes))
        if distinct < (0, 0.9, 1, 1)[rank(column)] * len(table):
            return 0
        held = (locate(table.ids(column).unique(), wanted) >= 0).mean() if len(wanted) else 1
        return held if held >= (0.5 if rank(column) < 2 else 1) else 0

    for level in range(4):
        candidates = [x for x in free if rank(x) == level]
        fits = {x: fit(x) for x in candidates}
        if not any(fits.values()):
            continue
        best, *rivals = (x for x in candidates if fits[x] == max(fits.values()))
        if rivals := [x for x in rivals if len(wanted) and _differ(table, best, x)]:
            raise InputError(
                f"{table.name}: the id may be any of the columns {listed([best, *rivals])}; "
                f"name it with {'--graph' if graphs else '--id'}"
            )
        passed = [x for x in free if rank(x) > level and (x == free[0] or names.is_like_an_id(x))]
        if names.is_id(best, graphs) or names.is_like_an_id(best):
            passed = [x for x in passed if x not in indices]
        if other := next((x for x in passed if len(wanted) and fit(x) == 1 and _differ(table, best, x)), None):
            options = f"--id {best!r} or --id {other!r}"
            doubt(f"{table.name}: the id may be {table.describe(best)} or {table.describe(other)}; pass {options}")
        return best
    # None fits. The nearest is taken, so that the error which follows names an id that it lacks.
    return min(free, key=lambda x: (rank(x) > 0, -wanted.isin(table.ids(x)).sum(), rank(x)))


def _differ(table: Table, first: str, second: str) -> bool:
    return not table.row_ids(first).equals(table.row_ids(second))
