"""Choose the columns of an edge's ends and of a node's id. Names count before positions."""

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd

from egt_dgl.datasets.ambiguity import AmbiguousInput, ambiguous
from egt_dgl.datasets.dataset import FEW
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.columns import locate
from egt_dgl.datasets.io.names import NUMBER, Confidence
from egt_dgl.datasets.io.parse.headers import NodeShare
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import listed
from egt_dgl.errors import InputError

_DATE = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[./]\d\d?[./]\d\d(\d\d)?\b.*|\d\d?:\d\d(:\d\d)?|")


def choose_ends(
    table: Table, source: str | None, target: str | None, share: NodeShare | None, taken: Collection[str | None] = ()
) -> tuple[str, str]:
    """Return the source and target columns. Those given stand, and the `taken` columns have another role."""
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
        pairs = sorted(names.named_ends(free), key=lambda pair: -pair.confidence)
        partners = [second if first == given else first for first, second, _ in pairs if given in (first, second)]
        other = next(x for x in (*partners, *free) if x != given)
        return (given, other) if source else (other, given)
    return _infer_ends(table, free, share)


def _without(columns: list[str], unlikely: Callable[[str], bool], kept: str | None = None) -> list[str]:
    """Remove the unlikely columns, unless that would leave too few for the two ends."""
    left = [x for x in columns if x == kept or not unlikely(x)]
    return left if len(left) >= 2 else columns


def _infer_ends(table: Table, free: list[str], share: NodeShare | None) -> tuple[str, str]:
    """Choose a pair of `free` columns that is named like ends, or else the first two that look like nothing else."""

    def could_be(ends: Sequence[str]) -> bool:
        """Return whether most cells are nodes, or without a table of nodes, whether they are not dates."""
        samples = [table[column].sample.tolist() for column in ends]
        if share is None:
            return not any(sample and all(map(_DATE.fullmatch, sample)) for sample in samples)
        return all(share(sample) >= 0.5 for sample in samples)

    def either(*choices: Sequence[str]) -> str:
        found = " or ".join(f"({source}, {target})" for source, target in choices)
        unnamed = ' (a column without a title is "column 1" and so on)' * any(x[0] in table.unnamed for x in choices)
        return f"{table.name}: an edge's ends may be {found}; name them with --source and --target{unnamed}"

    likely, first_two = _without(free, names.is_rarely_an_end), (free[0], free[1])
    pairs = [x for x in names.named_ends(table.columns) if {x.source, x.target} <= {*free}]
    user, item = names.user_and_item(free)
    if user and item and not any(x.confidence for x in pairs):
        pairs.append(names.Ends(user, item, Confidence.LIKELY))
    if len(likely) > 2 and _numbers_the_edges(table, likely, pairs):
        likely = likely[1:]
    if len(free) > 2 and not any(x.confidence for x in pairs) and _is_relation(table, *free[:3]):
        first, middle, last = free[:3]
        if table[middle].is_whole or _overlap(table, last, first) <= 0.3:
            ambiguous(either((first, middle), (first, last)) + ", and an edge's type with --relation")
        else:
            table.relation_column = middle
            return first, last
    leading = next((x for x in pairs if {x.source, x.target} == set(likely[:2])), None)
    ends = leading[:2] if leading else (likely[0], likely[1])
    if leading and leading.confidence == Confidence.SURE and set(ends) == set(first_two):
        return ends
    if named := [x for x in pairs if x.confidence > Confidence.ALIKE and could_be(x[:2])]:
        best = [x for x in named if x.confidence == max(x.confidence for x in named)]
        if leading in best:
            return ends
        if len(best) > 1:
            raise AmbiguousInput(either(*(x[:2] for x in best)))
        if leading in named or (best[0].confidence < Confidence.SURE and could_be(ends)):
            raise AmbiguousInput(either(ends, best[0][:2]))
        return best[0][:2]
    is_settled = leading is not None and (leading.confidence or set(ends) == set(free[1:3]))
    if set(ends) != set(first_two) and not is_settled and could_be(first_two):
        if could_be(ends):
            raise AmbiguousInput(either(first_two, ends))
        ends = first_two
    if names.squashed(ends[0]) == "id" and names.side(ends[1]) == "source":
        ambiguous(f"{table.name}: has a column for the source, but none for the target; name that with --target")
    is_reversed = names.side(ends[0]) == "target" or names.side(ends[1]) == "source"
    return (ends[1], ends[0]) if is_reversed else ends


def _overlap(table: Table, first: str, second: str) -> float:
    """Return the share of the first column's distinct cells that the second holds too."""
    return table.ids(first).isin(table.ids(second)).mean()


def _numbers_the_edges(table: Table, columns: list[str], pairs: list[names.Ends]) -> bool:
    """Return whether the first column differs in each row, and looks like an edge's id."""
    first, second, third = columns[:3]
    if not table[first].all_differ():
        return False
    if names.squashed(first) in ("id", "key", "index", "idx") or first in table.row_indices:
        return True
    if len(table) < FEW or any(first in pair[:2] for pair in pairs):
        return False
    is_pair = any({second, third} == {*pair[:2]} for pair in pairs) or names.may_be_two_kinds(second, third)
    are_alike = min(_overlap(table, second, third), _overlap(table, third, second)) >= 0.5
    return is_pair or are_alike or not _overlap(table, second, first)


def _is_relation(table: Table, first: str, second: str, third: str) -> bool:
    """Return whether the middle column may be an edge's type, as in "ann knows bob" or in numbered triples."""
    few, many = (len(table[x].distinct) for x in (second, third))
    if (
        len(table) < FEW
        or 2 * few > many
        or names.is_rarely_an_end(third)
        or all(map(_DATE.fullmatch, table[third].sample))
    ):
        return False
    if table[second].is_whole:
        is_mutual = min(_overlap(table, third, first), _overlap(table, first, third)) >= 0.5
        return 4 * few <= many and is_mutual and not names.is_rarely_an_end(second)
    are_numbers = all(map(NUMBER.fullmatch, table[third].sample))
    is_like_first = _overlap(table, third, first) > 0.3 or (third in table.unnamed and not are_numbers)
    return is_like_first and not _overlap(table, second, first)


def choose_id(
    table: Table, wanted: pd.Index, taken: Collection[str | None], *, within: str | None = None, graphs: bool = False
) -> str:
    """Return the column of a table of nodes, or of `graphs`, that holds the ids `wanted` by another table.

    With `within`, an id need only be unique among the rows that agree in that column.
    """
    indices, free = table.row_indices, [x for x in table.columns if x not in taken]
    if not free:
        raise InputError(f"{table.name}: has no column left for the id")
    first = next((x for x in free if x not in indices), None)

    def rank(column: str) -> int:
        if column in indices:
            return 3
        return 0 if names.is_id(column, graphs) else 1 if column == first or names.is_like_an_id(column) else 2

    def fit(column: str) -> float:
        """Return the share of the wanted ids that a column holds. One with a fitting name may have faults."""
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
            ambiguous(f"{table.name}: the id may be {table.describe(best)} or {table.describe(other)}; pass {options}")
        return best
    # None fits. The nearest is taken, so that the error which follows names an id that it lacks.
    return min(free, key=lambda x: (rank(x) > 0, -wanted.isin(table.ids(x)).sum(), rank(x)))


def _differ(table: Table, first: str, second: str) -> bool:
    return not table.row_ids(first).equals(table.row_ids(second))
