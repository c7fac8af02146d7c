"""The table of `--features`: long, with a row for each node and feature, or wide, with a row for each node."""

from dataclasses import replace

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import FEW
from egt_dgl.datasets.io import names, roles
from egt_dgl.datasets.io.columns import StoredColumn, matches
from egt_dgl.datasets.io.features import infer_features
from egt_dgl.datasets.io.numbers import is_missing, is_number
from egt_dgl.datasets.io.options import ReadOptions
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import INDEX, Role, TableSchema
from egt_dgl.errors import InputError

_LONG_FORM: tuple[Role, ...] = ("node", "feature", "value")


def settle_form(tables: dict[str, Table], of: dict[str, TableSchema], options: ReadOptions) -> Table:
    """The table of features with its header settled, its `layout` set, and if it is wide, a column of ids."""
    table, nodes = tables["features"], tables.get("nodes")
    ends = [tables["edges"].ids(end) for end in of["edges"].having("source", "target")]
    known = ends[0].append(ends[1]) if nodes is None else nodes.ids(of["nodes"].having("id")[0])
    if table.header != "certain" and _first_row_is_data(table, known):
        table = table.without_header()
    if not len(table) or not _is_wide(table, options):
        return table
    table.layout = "wide"
    likely = [*filter(names.is_id, table.columns), *filter(names.is_like_an_id, table.columns), *table.columns[:2]]
    likely.sort(key=lambda x: x in table.unnamed and any(table.titles))  # a saved row index comes last
    table.id_column = next((x for x in likely if _holds_ids(table, x, known)), None)
    if table.id_column:
        return table
    return _with_row_numbers(
        table, known if nodes is None else nodes.row_ids(of["nodes"].having("id")[0]), nodes is None
    )


def _first_row_is_data(table: Table, known: pd.Index) -> bool:
    """If it begins with a node, or is of numbers that do not merely count the columns."""
    titles = np.array(table.titles, object)
    counts = any(table.titles[1:] == [str(i + start) for i in range(len(titles) - 1)] for start in (0, 1))
    is_pandas_header = counts and (
        not titles[0] or (titles[0] == "0" and titles[1:2].tolist() == ["1"] and len(titles) > 3)
    )
    are_numbers = bool(titles[0]) and bool((is_number(titles) | is_missing(titles)).all())
    return not is_pandas_header and (are_numbers or bool(table.keys(titles[:1]).isin(known).any()))


def _long_columns(table: Table, graph: str | None) -> tuple[list[str], list[str | None]]:
    """The columns that may have a role, and those that are titled like node, feature and value."""
    indices = roles.row_indices(table) if any(table.titles) else []
    free = [
        x
        for x in table.columns
        if x != graph and x not in indices and x not in ("side", "bipartite")[: 2 * bool(table.options.bipartite)]
    ]
    titled = [next((x for x in free if x.startswith(kind)), None) for kind in _LONG_FORM]
    return free if None in titled else [x for x in free if x in titled], titled


def _is_wide(table: Table, options: ReadOptions) -> bool:
    if {"long", "wide"} & {*options.layout} or options.feature_columns:
        return "wide" in options.layout
    free, titled = _long_columns(table, None)
    if None not in titled or len(table.columns) < 2 or matches(table.content[1].sample, r"\[.*\]").all():
        return None in titled
    first, second = table.content[:2] if len(free) < 2 else (table[free[0]], table[free[1]])
    has_fractions = not matches(second.sample, r"-?\d+(\.0)?|").all() and is_number(second.sample).mean() > 0.5
    has_row_each = len(first.distinct) == len(table) >= FEW
    if len(free) > 3 + bool(options.graphs is not None or options.graph) or (has_row_each and has_fractions):
        return True
    if has_row_each and not titled[1] and is_number(second.sample).all():
        raise InputError(
            f"{table.name}: has a row for each node, so its second column may name a feature or hold its value; "
            "pass --layout long or --layout wide"
        )
    return False


def _holds_ids(table: Table, column: str, known: pd.Index) -> bool:
    cells = table[column]
    is_named = names.is_id(column) or names.is_like_an_id(column)
    is_known = table.keys(cells.sample).isin(known).mean() >= 0.5
    return names.is_id(column) or (is_known and (is_named or len(cells.distinct) > 0.9 * len(table)))


def _with_row_numbers(table: Table, ids: pd.Index, in_any_order: bool) -> Table:
    """Without a column of ids, row i is node i, if the nodes are numbered so."""
    index = table.index or StoredColumn(pd.Series(np.arange(len(table))))
    own = table.keys_of(index)[index.codes]
    if not (set(own) == set(ids) if in_any_order or not index.is_whole else own.equals(ids)):
        raise InputError(
            f"{table.name}: its first column does not hold the nodes' ids, and the nodes are not numbered like its "
            f"{len(table):,} rows, from 0; add a column of ids. If it is in long form, see --feature-columns"
        )
    titles = [INDEX, *(title or f"column {i + 1}" for i, title in enumerate(table.titles))]
    return replace(table, titles=titles, content=[index, *table.content], id_column=INDEX)


def infer_columns(table: Table, schema: TableSchema, graph: str | None) -> list[str]:
    """Give the columns their roles. Returns those of the long form."""
    if table.layout == "wide":
        _infer_wide(table, schema)
        return []
    (free, titled), named = _long_columns(table, graph), table.options.feature_columns
    if "feature_columns" not in table.options.given and not all(map(table.has, named)):
        named = ()
    if not 2 <= len(named or free) <= 3:
        raise InputError(
            f"{table.name}: has {len(free)} named columns, but long-form features are node, feature and "
            "optionally value. Name those in --feature-columns, or pass --layout wide"
        )
    titled = titled[: len(named or free)]
    others = (x for x in free if x not in titled)
    for kind, name in zip(_LONG_FORM, named or [x or next(others) for x in titled], strict=False):
        schema.assign(kind, table.column(name, kind))
    return schema.having(*_LONG_FORM)


def _infer_wide(table: Table, schema: TableSchema) -> None:
    """Every column but the id is a number, or a vector. A copy of the label or the split is no feature."""
    options, taken = table.options, schema.having(*schema.roles)
    schema.assign("node", node := str(table.id_column))
    others = {table.find(x) for x in (*table.several(options.label), *table.several(options.split))}
    indices = roles.row_indices(table) if any(table.titles) else []
    unwanted = {node, *taken, *others, *indices}
    columns = [x for x in table.columns if x not in unwanted]
    if not columns:
        raise InputError(f"{table.name}: has no features beside the nodes' ids; see --sep")
    infer_features(table, schema, columns, dict.fromkeys(columns, "numeric"))
