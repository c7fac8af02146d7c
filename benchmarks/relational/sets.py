"""The tasks on several tables. The list was fixed before any test set was scored."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from egt_dgl.datasets.catalogue import data_folder

FROZEN = "2010-01-01"
"""RelBench hides every row of Formula 1 after this date."""


class Task(NamedTuple):
    """The tables, and the targets with a column `split`. `labelled` names the table that holds the targets, if any."""

    tables: dict[str, pd.DataFrame]
    targets: pd.DataFrame
    label: str
    metric: str
    labelled: str | None = None

    @property
    def options(self) -> dict[str, Any]:
        """The options of `read_dataset`, which say no more than where the labels are and whether they are numbers."""
        options = {"label": self.label, "time": "date", "regression": self.metric != "rocauc"}
        if self.labelled:
            return {"tables": {**self.tables, self.labelled: self.targets}, **options}
        return {"tables": self.tables, "targets": self.targets, **options}


def _read(name: str, **options: object) -> pd.DataFrame:
    return pd.read_csv(data_folder() / "relational" / f"{name}.csv.gz", na_values=["\\N"], **options)


def formula_1(label: str) -> Task:
    """Return one of RelBench's three tasks, with its split and with the tables frozen as there."""
    names = sorted(x.name.split(".")[0] for x in (data_folder() / "relational/f1").iterdir())
    tables = {name: _read(f"f1/{name}") for name in names}
    races = tables["races"].query("date <= @FROZEN")["raceId"]
    tables = {name: x[x["raceId"].isin(races)] if "raceId" in x else x for name, x in tables.items()}
    tables["drivers"] = tables["drivers"].drop(columns="number")  # it was given out in 2014, and RelBench drops it too
    return Task(tables, _read(f"f1-targets/{label}"), label, "mae" if label == "position" else "rocauc")


def _with_split(targets: pd.DataFrame) -> pd.DataFrame:
    """Split 60/20/20 in order of time, with all rows of one date in one set."""
    ends = targets["date"].quantile([0.6, 0.8], interpolation="lower")
    return targets.assign(split=np.array(["train", "validation", "test"])[ends.searchsorted(targets["date"])])


def _next_counts(events: pd.DataFrame, key: str, days: int, active: int, start: str) -> pd.DataFrame:
    """Count the events in the next `days`, every `days`, for each key with an event in the last `active` days."""
    step, parts = pd.Timedelta(days=days), []
    for date in pd.date_range(start, events["date"].max() - step, freq=step):
        recent = events[events["date"].between(date - pd.Timedelta(days=active), date, "left")]
        counts = events[events["date"].between(date, date + step, "left")][key].value_counts()
        keys = np.unique(recent[key])
        parts.append(pd.DataFrame({key: keys, "date": date, "next": counts.reindex(keys, fill_value=0).to_numpy()}))
    return _with_split(pd.concat(parts, ignore_index=True))


def _dated(frame: pd.DataFrame, column: str) -> pd.DataFrame:
    return frame.assign(date=pd.to_datetime(frame[column], unit="s")).drop(columns=column)


def _movies() -> dict[str, pd.DataFrame]:
    dated = {name: _dated(_read(f"movies/{name}"), "timestamp") for name in ("ratings", "tags")}
    return {"movies": _read("movies/movies"), **dated}


def _trades() -> pd.DataFrame:
    return _dated(_read("bitcoin-alpha", names=["source", "target", "rating", "time"]), "time")


def _stops(targets: pd.DataFrame) -> pd.DataFrame:
    return targets.assign(stops=(targets.pop("next") == 0).astype(int))


def movie_rating() -> Task:
    """Return the task of what rating a user will give to a film."""
    tables = _movies()
    ratings = _with_split(tables.pop("ratings"))
    return Task(tables, ratings, "rating", "rmse", "ratings")


def movie_demand() -> Task:
    """Return the task of how many ratings a film gets in the next year."""
    tables = _movies()
    return Task(tables, _next_counts(tables["ratings"], "movieId", 365, 730, "2001-01-01"), "next", "rmse")


def trade_distrust() -> Task:
    """Return the task of whether one trader's rating of another is negative."""
    trades = _trades()
    return Task({}, _with_split(trades.assign(bad=(trades.pop("rating") < 0).astype(int))), "bad", "rocauc", "trades")


def trader_churn() -> Task:
    """Return the task of whether a trader rates nobody in the next 30 days."""
    trades = _trades()
    return Task({"trades": trades}, _stops(_next_counts(trades, "source", 30, 90, "2011-03-01")), "stops", "rocauc")


def student_churn() -> Task:
    """Return the task of whether a student sends no message in the next week."""
    messages = _dated(_read("messages", usecols=["u", "i", "ts"]), "ts").rename(columns={"u": "source", "i": "target"})
    return Task(
        {"messages": messages}, _stops(_next_counts(messages, "source", 7, 28, "1970-01-15")), "stops", "rocauc"
    )


TASKS: dict[str, Callable[[], Task]] = {
    **{f"f1 {label}": partial(formula_1, label) for label in ("dnf", "top3", "position")},
    "movie rating": movie_rating,
    "movie demand": movie_demand,
    "trade distrust": trade_distrust,
    "trader churn": trader_churn,
    "student churn": student_churn,
}
