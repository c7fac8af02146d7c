"""The baseline: aggregates that are written for each task, in LightGBM that is tuned on validation."""

from collections.abc import Callable
from itertools import product

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.relational.sets import FROZEN, Task
from egt_dgl.metrics import METRICS
from egt_dgl.training.metrics import score

Columns = dict[str, pd.Series]


def _at_each_date(targets: pd.DataFrame, key: str, columns: Callable[[pd.Timestamp], Columns]) -> pd.DataFrame:
    parts = [
        pd.DataFrame(columns(pd.Timestamp(str(date)))).reindex(asked[key]).set_axis(asked.index)
        for date, asked in targets.groupby("date")
    ]
    return pd.concat(parts).sort_index().astype(float)


def _formula_1(task: Task) -> pd.DataFrame:
    """Describe a driver's form, experience, standing and team. The form is that of the latest races on record."""
    dates = pd.to_datetime(task.tables["races"].set_index("raceId")["date"])
    results, standings, teams, qualifying = (
        task.tables[name].assign(date=lambda x: x["raceId"].map(dates)).sort_values("date", kind="stable")
        for name in ("results", "driver_standings", "constructor_standings", "qualifying")
    )
    results = results.assign(dnf=results["statusId"] != 1, retired=results["position"].isna())
    results = results.assign(podium=results["positionOrder"] <= 3)
    qualifying = qualifying.assign(top3=qualifying["position"] <= 3)
    born = pd.to_datetime(task.tables["drivers"].set_index("driverId")["dob"])
    form = ["positionOrder", "grid", "points", "dnf", "retired", "podium"]

    def columns(date: pd.Timestamp) -> Columns:
        past, now = results[results["date"] < date], min(date, pd.Timestamp(FROZEN))
        driver, year = past.groupby("driverId"), past[past["date"] >= now - pd.Timedelta(days=365)]
        team, laps = driver["constructorId"].last(), qualifying[qualifying["date"] < date]
        found = {"age": (date - born).dt.days, "races": driver.size(), "idle": (now - driver["date"].max()).dt.days}
        found |= {"races this year": year.groupby("driverId").size(), "best": driver["positionOrder"].min()}
        for count in (1, 3, 10, 1000):
            found |= dict(driver.tail(count).groupby("driverId")[form].mean().add_suffix(f" {count}").items())
            latest = laps.groupby("driverId").tail(count).groupby("driverId")[["position", "top3"]].mean()
            found |= dict(latest.add_suffix(f" in qualifying {count}").items())
        for name, values in year.groupby("constructorId")[form].mean().items():
            found[f"team {name}"] = team.map(values)
        for name in ("position", "points", "wins"):
            found[f"standing {name}"] = standings[standings["date"] < date].groupby("driverId")[name].last()
            found[f"team standing {name}"] = team.map(teams[teams["date"] < date].groupby("constructorId")[name].last())
        found |= {f"field {name}": pd.Series(year[name].mean(), born.index) for name in ("dnf", "positionOrder")}
        return found | {"month": pd.Series(date.month, born.index)}

    return _at_each_date(task.targets, "driverId", columns)


def _activity(task: Task, table: str, key: str, windows: tuple[int, ...]) -> pd.DataFrame:
    """Give recency, frequency, active days, partners and ratings in each window, for both directions."""
    events = task.tables[table].assign(day=lambda x: x["date"].dt.floor("D"))
    sides = [("source", "target"), ("target", "source")] if key == "source" else [(key, "userId")]

    def columns(date: pd.Timestamp) -> Columns:
        past, found = events[events["date"] < date], Columns()
        for own, other in sides:
            dates = past.groupby(own)["date"]
            found |= {f"{own} {x}": (date - dates.agg(x)).dt.total_seconds() for x in ("min", "max")}
            for days in (*windows, 10_000):
                recent = past[past["date"] >= date - pd.Timedelta(days=days)].groupby(own)
                found[f"{own} count {days}"] = recent.size().reindex(dates.size().index, fill_value=0)
                found |= {f"{own} {x} {days}": recent[x].nunique() for x in ("day", other)}
                if "rating" in events:
                    found |= {f"{own} {x} {days}": recent["rating"].agg(x) for x in ("mean", "min")}
            found[f"{own} trend"] = found[f"{own} count {windows[1]}"] / (1 + found[f"{own} count {windows[2]}"])
        return found

    found = _at_each_date(task.targets, key, columns)
    return found.join(_films(task)) if key == "movieId" else found


def _films(task: Task) -> pd.DataFrame:
    films = task.tables["movies"].set_index("movieId").reindex(task.targets["movieId"]).set_axis(task.targets.index)
    year = films["title"].str.extract(r"\((\d{4})\)\s*$")[0].astype(float)
    return films["genres"].str.get_dummies().assign(age=task.targets["date"].dt.year - year)


def _earlier_labels(task: Task, keys: list[tuple[list[str], list[str]]]) -> pd.DataFrame:
    """Give the count, mean, latest values and recency of strictly earlier labels, for each (asked, stored) key."""
    events, found = task.targets.sort_values("date", kind="stable"), {}
    for asked, stored in keys:
        labels = events.groupby(stored)[task.label]
        count = labels.cumcount() + 1
        past = events[[*stored, "date"]].set_axis([*asked, "date"], axis=1)
        past = past.assign(count=count, mean=labels.cumsum() / count, last=events[task.label], seen=events["date"])
        past["shrunk"] = (labels.cumsum() + 5 * events.query("split == 'train'")[task.label].mean()) / (count + 5)
        for size in (5, 20):
            totals = labels.cumsum()
            before = totals.groupby([events[x] for x in stored]).shift(size, fill_value=0)
            past[f"last {size}"] = (totals - before) / count.clip(upper=size)
        joined = pd.merge_asof(events[[*asked, "date"]], past, on="date", by=asked, allow_exact_matches=False)
        joined["seen"] = (joined["date"] - joined["seen"]).dt.total_seconds()
        for name, values in joined.drop(columns=[*asked, "date"]).set_axis(events.index).items():
            found[f"{asked} as {stored} {name}"] = values
    return pd.DataFrame(found).sort_index()


_ENDS, _PAIR = (["source"], ["target"]), ["source", "target"]
FEATURES: dict[str, Callable[[Task], pd.DataFrame]] = {
    **dict.fromkeys(("f1 dnf", "f1 top3", "f1 position"), _formula_1),
    "movie rating": lambda x: _earlier_labels(x, [([key], [key]) for key in ("userId", "movieId")]).join(_films(x)),
    "movie demand": lambda x: _activity(x, "ratings", "movieId", (90, 365, 1095)),
    "trade distrust": lambda x: _earlier_labels(x, [*product(_ENDS, _ENDS), (_PAIR, _PAIR[::-1])]),
    "trader churn": lambda x: _activity(x, "trades", "source", (7, 30, 90)),
    "student churn": lambda x: _activity(x, "messages", "source", (2, 7, 28)),
}


def expert_scores(features: pd.DataFrame, task: Task, seed: int) -> dict[str, float]:
    """Return the validation and test scores of the best of four settings, each stopped early on validation."""
    table, labels = features.to_numpy(np.float32), task.targets[task.label].to_numpy(np.float32)
    train, validation, test = ((task.targets["split"] == x).to_numpy() for x in ("train", "validation", "test"))
    objective, metric = {"rocauc": ("binary", "auc"), "mae": ("l1", "l1"), "rmse": ("l2", "l2")}[task.metric]
    common = {"objective": objective, "metric": metric, "learning_rate": 0.03, "seed": seed, "verbose": -1}
    common |= {"feature_fraction": 0.5, "bagging_fraction": 0.8, "bagging_freq": 1, "num_threads": 1}
    found = []
    for leaves, smallest in product((7, 31), (20, 100)):
        booster = lightgbm.train(
            {**common, "num_leaves": leaves, "min_data_in_leaf": smallest},
            lightgbm.Dataset(table[train], labels[train]),
            1000,
            valid_sets=[lightgbm.Dataset(table[validation], labels[validation])],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        found.append(
            {
                part: float(
                    score(task.metric, np.asarray(booster.predict(table[rows]))[:, None], labels[rows, None]) or 0
                )
                for part, rows in (("validation", validation), ("test", test))
            }
        )
    return max(found, key=lambda x: METRICS[task.metric].direction * x["validation"])
