"""The inference of each table's key and references, from the names and the values of its columns.

A column whose role is stated is left alone. A reference may name a table that has no file, such as the users of a
table of ratings; the rows of that table are then its distinct values.
"""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from egt_dgl.datasets.ambiguity import AmbiguousInput
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.cells.dates import looks_like_dates
from egt_dgl.datasets.io.cells.numbers import is_missing, looks_numeric
from egt_dgl.datasets.io.columns import Column, locate
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.relational.database import TARGETS
from egt_dgl.datasets.schema import INDEX, listed
from egt_dgl.errors import InputError

HOW_TO_STATE = "in the schema file that `egt inspect --tables ... --write FILE.toml` writes"

_SUFFIX = re.compile(r"(uuid|id|key|code|no|nr|number)$")
_DECORATION = re.compile(r"(dim|fact|fct|tbl|stg|raw)_|_(dataset|table|data|master)$")
_PARTIES = [
    ("sender", "receiver"),
    ("sender", "recipient"),
    ("payer", "payee"),
    ("buyer", "seller"),
    ("rater", "ratee"),
]
_MOST_CATEGORIES = 255  # a column of ids with more values than this names the rows of a table that has no file
_FEWEST_NUMBERS = 20  # a column with fewer different numbers fits some table's keys by chance, and stays a category


def infer_keys(tables: Mapping[str, Table]) -> None:
    """Give the roles "id" and "reference" to the columns that have them, in the schema of each table."""
    for find_key in (_key_by_name, _key_by_use):
        for name, table in tables.items():
            if name != TARGETS and not table.schema.having("id"):
                others = {other: x for other, x in tables.items() if x is not table}
                free = [x for x in _free(table) if not any(_is_named_for(x, other) for other in others)]
                if column := find_key(name, table, free, others):
                    table.schema.assign("id", column)
    parents = {name: x for name, x in tables.items() if x.schema.having("id")}
    for name, table in tables.items():
        for column in _free(table):
            if parent := _parent(name, column, tables, parents):
                table.schema.assign("reference", column, references=parent)
    _imply_tables(tables)


def _free(table: Table) -> list[str]:
    """Return the columns of which nothing is stated or inferred yet."""
    indices = table.row_indices
    return [x for x in table.unassigned if table.type_of(x) is None and x not in indices]


def _singular(word: str) -> str:
    """Reduce a singular and its plural to one spelling, which need not be a word."""
    return re.sub("y$", "i", re.sub("s?e?s?$", "", word.replace("people", "person")))


def _kind(column: str) -> str:
    return _singular(_SUFFIX.sub("", names.squashed(column)))


def _is_named_for(column: str, table: str, any_prefix: bool = False) -> bool:
    """Tell whether the names are such as `customer_id` and `dim_customers`, or with `any_prefix` `shop_customers`."""
    words = re.split(r"[\W_]", _DECORATION.sub("", table))
    spellings = [table, *("".join(words[start:]) for start in range(len(words) if any_prefix else 1))]
    return bool(_kind(column)) and _kind(column) in {_singular(names.squashed(x)) for x in spellings}


def _is_like_a_key(table: Table, column: str) -> bool:
    title = table.title(column)
    is_joined = names.squashed(title).endswith("id") and (len(title) > 6 or (title.islower() and len(title) in (3, 6)))
    is_word = names.squashed(title) in ("bid", "mid", "unpaid", "hybrid", "prepaid", "invalid", "android", "covid")
    return names.is_code(title) or names.is_serial(title) or (is_joined and not is_word) or bool(_ends(table, column))


def _ends(table: Table, column: str) -> tuple[str, str] | None:
    """Return the pair of columns, such as source and target, of which this is one."""
    pairs = [(x.source, x.target) for x in names.named_ends(table.columns) if x.confidence == names.Confidence.SURE]
    kinds = {_kind(x): x for x in table.columns}
    pairs += [(kinds[a], kinds[b]) for a, b in (map(_singular, x) for x in _PARTIES) if a in kinds and b in kinds]
    return next((pair for pair in pairs if column in pair), None)


def _values(cells: Column) -> pd.Index:
    return cells.keys if cells.is_whole else cells.keys[~is_missing(cells.values)]


def _key_by_name(name: str, table: Table, free: list[str], others: Mapping[str, Table]) -> str | None:
    """Return the column of distinct values that is named for its table, unless it is a measure such as `price`."""

    def is_shared(column: str) -> bool:
        return any(x.has(column) for x in others.values())

    named = [x for x in free if names.squashed(x) == "id"] + [x for x in free if _is_named_for(x, name, True)]
    named = [x for x in named if _is_like_a_key(table, x) or is_shared(x) or not looks_numeric(table, x)]
    named.sort(key=lambda x: (not is_shared(x), not _is_like_a_key(table, x)))
    return next((x for x in named if _is_unique(table, x)), None)


def _key_by_use(name: str, table: Table, free: list[str], others: Mapping[str, Table]) -> str | None:
    """Return a column of distinct values that other tables repeat, or a first column that looks like a key."""

    def is_referred_to(column: str) -> bool:
        if looks_numeric(table, column) or not _is_unique(table, column):
            return False
        texts = ((x, y) for x in others.values() for y in _free(x) if not looks_like_dates(x, y))
        return any(_fits_by_value(x, y, table.ids(column), False) for x, y in texts)

    free = [x for x in free if not looks_like_dates(table, x)]
    shared = [x for x in free if any(y.has(x) for y in others.values())]
    shared = [x for x in shared if _is_like_a_key(table, x) or not looks_numeric(table, x)]
    first = [x for x in free[:1] if _is_like_a_key(table, x) or is_referred_to(x)]
    return next((x for x in shared + first if _is_unique(table, x) and _is_the_whole_list(table, x, others)), None)


def _is_unique(table: Table, column: str) -> bool:
    return table[column].all_differ() and not table[column].blank.any() and table.ids(column).is_unique


def _is_the_whole_list(table: Table, column: str, others: Mapping[str, Table]) -> bool:
    """Tell whether no other table has a better claim to list this column's values."""
    rivals = [x for name, x in others.items() if name != TARGETS and x.has(column)]
    if any(x.schema.role(column) == "id" or (len(x) > len(table) and _is_unique(x, column)) for x in rivals):
        return False
    own = table.ids(column)
    return all(_share(x, column, own) >= 0.5 for x in rivals) and (_is_like_a_key(table, column) or len(table) > 1)


def _share(table: Table, column: str, keys: pd.Index) -> float:
    """Return the share of the column's distinct values that are among the distinct `keys`."""
    values = _values(table[column])
    return float(np.mean(locate(keys, values) >= 0)) if len(values) else 1.0


def _parent(name: str, column: str, tables: Mapping[str, Table], parents: Mapping[str, Table]) -> str | None:
    """Return the table that the column refers to, if its name or its values show one."""
    table, is_like_a_key = tables[name], _is_like_a_key(tables[name], column)
    exact, partial, keys = [], [], {}
    for other, parent in parents.items():
        own = parent.schema.having("id")[0]
        keys[other] = parent.ids(own).unique()
        if other != name and (
            _is_named_for(column, other) or (_kind(own) and names.squashed(own) == names.squashed(column))
        ):
            exact.append(other)
        elif is_like_a_key and _kind(column).endswith(_kind(own) or _kind(other)):
            partial.append(other)
    if named := exact or partial:
        found = [x for x in named if _share(table, column, keys[x]) >= 0.5]
        if not found and exact and is_like_a_key:
            raise AmbiguousInput(
                f"{table.about(column)}: is named like a reference to {exact[0]}, but most of its values, such as "
                f"{table[column].sample[0]!r}, are not keys of that table. Spell the keys alike, or state the "
                f"column's role {HOW_TO_STATE}"
            )
    elif looks_like_dates(table, column) and not is_like_a_key:
        return None
    else:
        is_id = is_like_a_key and not names.is_serial(table.title(column))
        found = [x for x in keys if (x != name or is_id) and _fits_by_value(table, column, keys[x], is_id)]
    if len(found) > 1:
        raise AmbiguousInput(
            f"{table.about(column)}: may refer to any of the tables {listed(found)}. State which, as "
            f'[tables.{name}.columns] {column} = {{ role = "reference", references = "{found[0]}" }}, {HOW_TO_STATE}'
        )
    return found[0] if found else None


def _fits_by_value(table: Table, column: str, keys: pd.Index, is_like_a_key: bool) -> bool:
    """Tell whether the values alone show a reference.

    Any small whole numbers are among keys that count up from one. So numbers must also be named like a key, and
    reach as near to the last key as a random choice of that many would.
    """
    sample = table[column].sample
    if looks_numeric(table, column):
        if not is_like_a_key or keys.dtype == object or _share(table, column, keys) < 0.95:
            return False
        values = _values(table[column])
        reach = np.mean(keys <= max((x for x in values if not isinstance(x, str)), default=-1))
        return len(values) >= _FEWEST_NUMBERS and (reach > 0.9 or reach ** len(values) > 0.05)
    return bool(table.keys(sample).isin(keys).any()) and len(sample) > 1 and _share(table, column, keys) >= 0.9


def _imply_tables(tables: Mapping[str, Table]) -> None:
    """Let the columns of ids that have no table refer to one of their own, or else make them categories."""
    groups = defaultdict[str, list[tuple[str, str]]](list)
    for name, table in tables.items():
        for column in _free(table):
            is_asked = name == TARGETS and not table.schema.having("reference") and not looks_like_dates(table, column)
            if is_asked and not _is_like_a_key(table, column):
                holders = [(other, column) for other, x in tables.items() if column in _free(x)]
                groups[column] += [x for x in holders if len(holders) > 1 and not _is_like_a_key(tables[x[0]], column)]
            elif _is_like_a_key(table, column) and column != INDEX and not _is_a_small_serial(table, column):
                ends = _ends(table, column)
                groups[" or ".join(ends) if ends else column].append((name, column))
    pairs = [x for x in groups if " or " in x]
    for group in [x for x in groups if x not in pairs]:  # the targets ask about a "source", or an "account_id"
        if {name for name, _ in groups[group]} == {TARGETS}:
            named = [x for x in pairs if group in x.split(" or ")] or pairs
            groups[named[0] if len(named) == 1 else group] += groups.pop(group)
    for group, members in groups.items():
        if _name_entities(members, tables):
            for name, column in members:
                parent = group if group not in tables else f"{group} (values)"
                tables[name].schema.assign("reference", column, references=parent)


def _is_a_small_serial(table: Table, column: str) -> bool:
    """Tell whether a column counts, as `week_no` does, and does not name things, as `invoice_no` does."""
    return names.is_serial(table.title(column)) and len(table[column].distinct) <= _MOST_CATEGORIES


def _name_entities(columns: list[tuple[str, str]], tables: Mapping[str, Table]) -> bool:
    """Tell whether these columns of ids, each given with its table's name, join rows that belong together."""
    repeats = any(name == TARGETS or not tables[name][column].all_differ() for name, column in columns)
    if len(columns) != 1:
        return repeats
    name, column = columns[0]
    is_entity = len(tables[name][column].distinct) > _MOST_CATEGORIES or not tables[name].schema.having("id")
    return repeats and is_entity and name != TARGETS


def check_keys(tables: Mapping[str, Table]) -> None:
    """Refuse a key that does not identify the rows, and a reference that cannot be followed."""
    for table in tables.values():
        if len(keys := table.schema.having("id")) > 1:
            raise InputError(f"{table.name}: {listed(keys)} all have the role id, but a table has one key at most")
        for column in keys:
            table.refuse_blanks(column, "every row needs its key")
            if not _is_unique(table, column):
                table.refuse(table.row_ids(column).duplicated(), column, "is a repeated key")
        for column in table.schema.having("reference"):
            parent = table.schema.columns[column].references
            if parent is None:
                raise InputError(f'{table.about(column)}: is a reference, so it needs references = "TABLE"')
            if parent in tables and not tables[parent].schema.having("id"):
                raise InputError(f"{table.about(column)}: refers to {parent}, of which no column has the role id")
