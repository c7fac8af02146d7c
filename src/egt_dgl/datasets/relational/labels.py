"""The known labels as a table of the graph, in which each is dated by when it became known."""

import base64
import io
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from egt_dgl.datasets.features import Features
from egt_dgl.datasets.io.columns import Column
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.relational.database import LABELS, TARGETS, DatedTargets, Rows
from egt_dgl.datasets.relational.fitted import Fitted
from egt_dgl.datasets.relational.joins import Joins
from egt_dgl.datasets.relational.scaling import TableScaling
from egt_dgl.datasets.targets import Targets, canonical_id
from egt_dgl.errors import warn

_MOST_COLUMNS = 32


def label_features(targets: Targets, names: list[str]) -> Features:
    """Return the labels as numbers, with NaN for an unknown one.

    Args:
        targets: The targets, which need not have labels.
        names: The classes or the label columns of training. Any other class is unknown.
    """
    values = np.full((len(targets.labels), min(len(names), _MOST_COLUMNS)), np.nan)
    if targets.objective == "classes":
        known = targets.labelled & (targets.labels < len(names))
        values[known] = targets.labels[known, None] == np.arange(values.shape[1])
    elif len(targets.names) == len(names):
        values[:] = targets.labels[:, :_MOST_COLUMNS]
    return Features.measured(names[:_MOST_COLUMNS], values)


def label_rows(
    table: Table, targets: DatedTargets, fitted: Fitted, joins: Joins, times: Mapping[str, np.ndarray]
) -> Rows:
    """Return the known labels as rows, and join them to what their targets refer to.

    Args:
        table: The table of the targets.
        targets: The targets.
        fitted: The state of reading. In training, the labels and their scaling are added to it.
        joins: The references, to which those of the labels are added.
        times: The times of the rows of each dated table.
    """
    features, references = label_features(targets, fitted.label_names), sorted(table.schema.having("reference"))
    known = np.flatnonzero(~np.isnan(features.values).all(1))
    keys, dates, values = [table[x].rows(known) for x in references], targets.as_of[known], features.values[known]
    if targets.node_type == TARGETS and targets.is_dated:
        frame = _frame(keys, dates, values)
        if not table.is_for_model:
            fitted.remembered = base64.b64encode(frame.to_parquet(compression="zstd")).decode()
        elif fitted.remembered:
            old, identity = (
                pd.read_parquet(io.BytesIO(base64.b64decode(fitted.remembered))),
                list(frame)[: len(keys) + 1],
            )
            is_replaced = pd.MultiIndex.from_frame(old[identity]).isin(pd.MultiIndex.from_frame(frame[identity]))
            frame = pd.concat([old[~is_replaced], frame]) if len(frame) else old
            keys = [Column.of(frame[x].to_numpy(object)) for x in identity[:-1]]
            dates, values = frame["date"].to_numpy(), frame.drop(columns=identity).to_numpy()
    elif table.is_for_model and references and not len(known):
        warn(f"{table.name}: has no labels, but the model reads those of earlier rows; give those rows too")
    for column, cells in zip(references, keys, strict=True):
        joins.add(LABELS, column, cells, str(table.schema.columns[column].references))
    features = Features.measured(features.names, values)
    if not table.is_for_model:
        early = np.flatnonzero(dates <= (np.inf if fitted.cutoff is None else fitted.cutoff))
        scaling = fitted.scalings[LABELS] = TableScaling.fit([(LABELS, features.rows(early))], len(early))
        if targets.objective == "classes" and len(scaling.numbers) == len(targets.names) == 2:
            del scaling.numbers[0]  # the second class says all
    events = [x for name, x in times.items() if name != TARGETS and fitted.labels_follow_tables]
    scaled = fitted.scalings[LABELS].transform([(LABELS, features)], len(dates))
    return Rows(LABELS, scaled, times=_known_from(dates, fitted.horizon, events))


def _frame(keys: list[Column], dates: np.ndarray, values: np.ndarray) -> pd.DataFrame:
    """Return what a model remembers of its labels. It saves that as a Parquet file in Base64."""
    texts = {f"key {i}": np.array(list(map(canonical_id, x.values)), object)[x.codes] for i, x in enumerate(keys)}
    return pd.DataFrame({**texts, "date": dates, **{f"label {i}": x for i, x in enumerate(values.T)}})


def _known_from(dates: np.ndarray, horizon: float, events: Iterable[np.ndarray]) -> np.ndarray:
    """Return the time after which each label may be an input, which is when its window has closed.

    Args:
        dates: The labels' dates.
        horizon: The length of their windows.
        events: The times of the tables' rows, if the labels sum those up. A label then also waits until the tables
            reach its date, so that tables which stop at some date hide all that came later, labels included.
    """
    known = np.maximum(dates, np.nextafter(dates + horizon, -np.inf))
    reached = [np.append(moments, np.nan)[moments.searchsorted(dates)] for moments in map(np.sort, events)]
    return np.maximum(known, np.fmin.reduce(reached)) if reached else known
