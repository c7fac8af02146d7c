"""The rows of one table become targets, each with its date, and settle the time scales of the task."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from itertools import product

import numpy as np
import pandas as pd

from egt_dgl.datasets.io.build.targets import build_targets
from egt_dgl.datasets.io.encode import Encoders
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.relational.database import DAY, TARGETS, DatedTargets
from egt_dgl.datasets.relational.fitted import Fitted
from egt_dgl.datasets.relational.horizon import estimate_horizon, format_horizon, parse_horizon, steps_of_activity
from egt_dgl.datasets.relational.joins import Joins
from egt_dgl.datasets.relational.labels import label_features
from egt_dgl.datasets.relational.paths import Timeline
from egt_dgl.datasets.schema import Role, Schema

_PERIODS = 50  # in the time before the cut-off, where the targets' dates have no step to give a period
_MOST_STEPS = 10_000  # in that time; targets that lie closer are events, and not a series


def with_roles(table: Table, *roles: Role) -> Table:
    """Return the table with a schema of only the columns that have these roles."""
    columns = {name: x for name, x in table.schema.columns.items() if x.role in roles}
    return replace(table, schema=table.schema.model_copy(update={"columns": columns}))


def read_targets(
    name: str, table: Table, encoders: Encoders, times: Mapping[str, np.ndarray], is_random: bool
) -> DatedTargets:
    """Return a target for each row of the table.

    Args:
        name: The table's name.
        table: The table.
        encoders: The encoders of its labels.
        times: The times of the rows of each dated table.
        is_random: Whether the user asks for a random split. Targets that all have one date get one too.
    """
    found = build_targets(with_roles(table, "label", "split"), encoders, np.arange(len(table)))
    values = {x.name: getattr(found, x.name) for x in fields(found)}
    if name in times:
        as_of = times[name]
        table.refuse(np.isnan(as_of), table.schema.having("time", "reference")[0], "gives the target no date")
        is_random |= len(pd.unique(as_of[found.labelled])) == 1
    else:
        # Each then sees the labels that come before it in a random order, as in CatBoost's ordered target statistics.
        part, is_random = np.where(found.labelled, 0, 3), False
        for index, rows in enumerate(found.splits[0] if found.splits else ()):
            part[rows] = index
        end = max((np.nanmax(x, initial=0) for x in times.values()), default=0)
        as_of = end + 1 + part + np.random.default_rng(0).random(len(part))
    shown = [x for x in table.columns if table.schema.role(x) in ("id", "reference", "time")]
    keys = {table.title(x) or x: table[x].cells if table[x].stored is None else table[x].stored for x in shown}
    values |= {"times": None if is_random else as_of, "node_type": name, "keys": pd.DataFrame(keys) if keys else None}
    if found.objective == "classes" and len(found.names) == 2:
        values["metric"] = "rocauc"
    return DatedTargets(**values, as_of=as_of, is_dated=name in times)


def _activities(joins: Joins, times: Mapping[str, np.ndarray]) -> Iterator[tuple[Timeline, np.ndarray]]:
    """Yield the dated rows that refer to what the targets refer to, each time with the targets' entities."""
    for asked, edges in product(joins.edges, joins.edges):
        if asked.source == TARGETS != edges.source and edges.source in times and edges.target == asked.target:
            entities = np.full(joins.sizes[TARGETS], -1)
            entities[asked.edges[0]] = asked.edges[1]
            yield Timeline(edges.edges[1], times[str(edges.source)][edges.edges[0]]), entities


def fit_time_scales(
    targets: DatedTargets,
    table: Table,
    joins: Joins,
    times: Mapping[str, np.ndarray],
    schema: Schema,
    is_calendar: bool,
) -> Fitted:
    """Settle the cut-off for all fitting, and from the rows before it the horizon and the period.

    The cut-off is the last training date of a given split, and otherwise the date by which half of the labels lie.

    Args:
        targets: The targets, of which some have labels.
        table: Their table.
        joins: The references of all tables.
        times: The times of the rows of each dated table.
        schema: The schema, which gets an estimated horizon if it states none.
        is_calendar: Whether the times are dates, and not numbers in a unit of the user's own.
    """
    as_of, known, names = targets.as_of, np.flatnonzero(targets.labelled), list(targets.names)
    cutoff = as_of[targets.splits[0].train].max() if targets.splits else np.quantile(as_of[known], 0.5, method="lower")
    early, step, steps = known[as_of[known] <= cutoff], 0.0, 1
    if targets.node_type == TARGETS and targets.is_dated:
        keys = pd.DataFrame({x: table[x].codes[early] for x in table.schema.having("reference")})
        entities = keys.groupby(list(keys)).ngroup().to_numpy()
        labels = label_features(targets, names).values[early]
        step, steps = estimate_horizon(entities, as_of[early], labels)
        for events, owners in _activities(joins, times) if steps > 1 and schema.horizon is None else ():
            steps = steps_of_activity(events, owners[early], as_of[early], labels[:, 0], step, steps)
        if not step and (as_of > cutoff).any():
            step = float(as_of[as_of > cutoff].min() - cutoff)
    if schema.horizon is None and step:
        schema.horizon = format_horizon(step * steps, is_calendar)
        table.notes.append(f"a label is taken to be known {schema.horizon} after its date (see --horizon)")
    horizon = parse_horizon(schema.horizon or "0", is_calendar)
    span = cutoff - min((np.nanmin(x, initial=cutoff) for x in times.values()), default=cutoff)
    period = max(step, horizon / 3) if targets.node_type == TARGETS else 0
    if period <= span / _MOST_STEPS:
        period = max(1, round(span / _PERIODS / DAY)) * DAY if is_calendar and span > 10 * DAY else span / _PERIODS
    others = (x for name, x in times.items() if TARGETS in times and name != TARGETS)
    follows = any(((x >= as_of[early].min()) & (x < cutoff)).any() for x in others)
    lengths = {"horizon": horizon, "period": period or 1, "span": cutoff - as_of[early].min()}
    return Fitted(cutoff=cutoff, **lengths, label_names=names, labels_follow_tables=follows)
