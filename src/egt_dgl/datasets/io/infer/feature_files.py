"""The table of `--features` is long, with a row for each node and feature, or wide, with a row for each node."""

from dataclasses import replace

import numpy as np
import pandas as pd

from egt_dgl.datasets.ambiguity import AmbiguousInput
from egt_dgl.datasets.dataset import FEW
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.cells.numbers import is_number
from egt_dgl.datasets.io.columns import StoredColumn, matches
from egt_dgl.datasets.io.infer.sides import SIDE_COLUMNS
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import INDEX, Role, Schema
from egt_dgl.errors import InputError

_LONG_FORM: dict[Role, str] = {"id": "node", "name": "feature", "value": "value"}  # each role, and its usual title


def infer_features_table(tables: dict[str, Table], schema: Schema, graph: str | None) -> Table:
    """Return the table of features with its header, its layout and the role of each column settled.

    Args:
        tables: All tables. The ends of the edges and the id of the nodes are known.
        schema: The schema of the data set.
        graph: The column that names a node's graph, for a graph task.
    """
    table, nodes, edges = tables["features"], tables.get("nodes"), tables["edges"]
    ends = [edges.ids(end) for end in edges.schema.having("source", "target")]
    known = ends[0].append(ends[1]) if nodes is None else nodes.ids(nodes.schema.having("id")[0])
    if edges.schema.having("graph") and not table.schema.having("graph"):
        table.schema.assign("graph", table.column(str(graph), "the graph"))
    if schema.bipartite and not table.schema.having("side"):
        table.schema.assign("side", *[x for x in SIDE_COLUMNS if x in table.unassigned][:1])
    indices = table.row_indices if any(table.titles) else []
    free = [x for x in table.unassigned if x != graph and x not in indices]
    if table.schema.layout is None:
        is_long = table.schema.having("name") or not len(table) or not _is_wide(table, free)
        table.schema.layout = "long" if is_long else "wide"
    if table.schema.layout == "long":
        _infer_long(table, free)
        return table
    if not table.schema.having("id"):
        likely = [*filter(names.is_id, table.columns), *filter(names.is_like_an_id, table.columns), *table.columns[:2]]
        likely.sort(key=lambda x: x in table.unnamed and any(table.titles))  # a saved row index comes last
        found = next((x for x in likely if x not in table.schema.features and _holds_ids(table, x, known)), None)
        table.schema.assign("id", found or INDEX)
    if table.schema.first("id") == INDEX and not table.has(INDEX):
        ids = known if nodes is None else nodes.row_ids(nodes.schema.having("id")[0])
        table = _with_row_numbers(table, ids, nodes is None)
    if not table.is_for_model:  # a copy of the label or the split is no feature
        copies = {table.find(x) for other in tables.values() for x in other.schema.having("label", "split")}
        table.schema.assign(
            "feature", *(x for x in free if x not in copies and not table.schema.role(x)), type="numeric"
        )
    if not table.schema.features:
        raise InputError(f"{table.name}: has no features beside the nodes' ids; see --sep")
    return table


def _titled(free: list[str]) -> list[str | None]:
    """Return the columns that are titled like node, feature and value."""
    return [next((x for x in free if x.startswith(title)), None) for title in _LONG_FORM.values()]


def _is_wide(table: Table, free: list[str]) -> bool:
    titled = _titled(free)
    if None not in titled or len(table.columns) < 2 or matches(table.content[1].sample, r"\[.*\]").all():
        return None in titled
    first, second = table.content[:2] if len(free) < 2 else (table[free[0]], table[free[1]])
    has_fractions = not matches(second.sample, r"-?\d+(\.0)?|").all() and is_number(second.sample).mean() > 0.5
    has_row_each = len(first.distinct) == len(table) >= FEW
    if len(free) > 3 or (has_row_each and has_fractions):
        return True
    if has_row_each and not titled[1] and is_number(second.sample).all():
        raise AmbiguousInput(
            f"{table.name}: has a row for each node, so its second column may name a feature or hold its value; "
            "pass --layout long or --layout wide"
        )
    return False


def _infer_long(table: Table, free: list[str]) -> None:
    """Give the roles of the long form by the columns' titles, or else in their order."""
    schema = table.schema
    if not (schema.having("id") and schema.having("name")):
        own = schema.having(*_LONG_FORM)
        schema.assign("ignore", *own)
        free = [x for x in table.columns if x in (*free, *own)]
        titled = _titled(free)
        free = free if None in titled else [x for x in free if x in titled]
        if not 2 <= len(free) <= 3:
            raise InputError(
                f"{table.name}: has {len(free)} named columns, but long-form features are node, feature and "
                "optionally value. Name those in --feature-columns, or pass --layout wide"
            )
        others = (x for x in free if x not in titled[: len(free)])
        for role, name in zip(_LONG_FORM, titled[: len(free)], strict=False):
            schema.assign(role, name or next(others))
    (name,) = schema.having("name")
    schema.assign("name", name, type="categorical", exact_case=table.setting(name, "exact_case") is not False)


def _holds_ids(table: Table, column: str, known: pd.Index) -> bool:
    cells = table[column]
    is_named = names.is_id(column) or names.is_like_an_id(column)
    is_known = table.keys(cells.sample).isin(known).mean() >= 0.5
    return names.is_id(column) or (is_known and (is_named or len(cells.distinct) > 0.9 * len(table)))


def _with_row_numbers(table: Table, ids: pd.Index, in_any_order: bool) -> Table:
    """Add a column of ids in which row i is node i, if the nodes are numbered so."""
    index = table.index or StoredColumn(pd.Series(np.arange(len(table))))
    own = table.keys_of(index)[index.codes]
    if not (set(own) == set(ids) if in_any_order or not index.is_whole else own.equals(ids)):
        raise InputError(
            f"{table.name}: its first column does not hold the nodes' ids, and the nodes are not numbered like its "
            f"{len(table):,} rows, from 0; add a column of ids. If it is in long form, see --feature-columns"
        )
    titles = [INDEX, *(title or f"column {i + 1}" for i, title in enumerate(table.titles))]
    return replace(table, titles=titles, content=[index, *table.content])
