"""The page of results on several tables, with its verdicts, from the rows of the runs."""

from collections.abc import Collection, Iterator

import pandas as pd
from scipy import stats

from egt_dgl.metrics import METRICS, Metric
from egt_dgl.reports.tables import pipe_table

DEFAULT, EXPERT, DEFAULT_NETWORK = "egt train", "expert", "sigmoid with counts"
NETWORKS = {
    "sigmoid": ("EGT", {"degree_profile": False}),
    "softmax": ("EGT-softmax", {"degree_profile": False}),
    "sigmoid with counts": ("EGT", {"degree_profile": True}),
    "softmax with counts": ("EGT-softmax", {"degree_profile": True}),
}
"""The arms of the study, as a model and its settings."""

PUBLISHED = {"f1 dnf": 73.2, "f1 top3": 82.1, "f1 position": 3.76}
"""The best reruns of RelBench's tasks on the frozen tables, from PriorLabs' RelArena, with one seed each."""

_COMPARISONS = [
    ("sigmoid", "softmax"),
    ("sigmoid with counts", "softmax with counts"),
    ("softmax with counts", "softmax"),
    ("sigmoid with counts", "sigmoid"),
]
_FEWEST_TASKS = 6
_KEY = """\
`python -m benchmarks.relational` writes this page. Each cell is a test score, as the mean ± its standard error over the
seeds. The split is in order of time and the same for all seeds, so that error leaves out the chance in the test rows,
which the 95% interval shows. A positive lead is better. The models learn from the training set alone.
The expert is LightGBM on aggregates that were written for each task. It minimises the task's own metric, with four
settings and early stopping on validation. Formula 1's tables end on 2010-01-01, as in RelBench, and the published
figures are the best reruns in PriorLabs' RelArena. The defaults were chosen on these tasks' validation sets, with one
exception: the rule that leaves out a season which training covers only in part came from the test scores of student
churn, where `egt train` scores 75.1 without it.
So neither that row nor the verdict over all tasks is an independent test."""
_STUDY = """\
Each network predicts alone, from at most 16 of the latest rows along each path. With counts, it is also given the
number of rows in each window and the time since the first and the last, for the whole of every history."""


def _cell(values: pd.Series, metric: Metric, sign: str = "") -> str:
    return f"{values.mean():{sign}.{metric.decimals}f} ± {values.sem():.{metric.decimals}f}"


def _tasks(rows: pd.DataFrame, methods: Collection[str]) -> Iterator[tuple[str, Metric, pd.DataFrame]]:
    """Yield each task on which all the methods ran, with its metric and their test scores by seed."""
    for name, runs in rows[rows["method"].isin(methods)].groupby("task", sort=False):
        test = runs.pivot(index="seed", columns="method", values="test").dropna()
        if len(test.columns) == len(methods):
            yield str(name), METRICS[runs["metric"].iloc[0]], test


def _tally(rows: pd.DataFrame, method: str, rival: str) -> str:
    """Say on how many tasks a method leads, and on how many its lead's 95% interval over the seeds excludes zero."""
    leads = [metric.direction * (x[method] - x[rival]) for _, metric, x in _tasks(rows, (method, rival))]
    margins = [stats.t.ppf(0.975, len(x) - 1) * x.sem() for x in leads]
    above, below = (sum(sign * x.mean() > margin for x, margin in zip(leads, margins, strict=True)) for sign in (1, -1))
    return (
        f"*{method}* is ahead of *{rival}* on {sum(x.mean() > 0 for x in leads)} of {len(leads)} tasks. "
        f"Beyond the 95% interval over the seeds, it is ahead on {above} and behind on {below}."
    )


def _verdict(rows: pd.DataFrame, method: str, rival: str) -> str:
    """Judge a comparison over all tasks, by the Wilcoxon signed-rank test of the relative falls in the error."""
    errors = [x.mean() if metric.direction < 0 else 100 - x.mean() for _, metric, x in _tasks(rows, (method, rival))]
    falls = pd.Series([1 - x[method] / x[rival] for x in errors])
    p = stats.wilcoxon(falls).pvalue
    verdict = "No clear difference" if p > 0.05 else "Better" if falls.median() > 0 else "Worse"
    change = f"The median task's error changes by {-falls.median():+.1%} (Wilcoxon's p = {p:.2g} over the tasks)."
    return f"**{verdict}:** {_tally(rows, method, rival)} {change}"


def page(rows: pd.DataFrame) -> str:
    """Return Markdown with the default against the expert, and sigmoid against softmax."""
    parts, against = ["# Several tables", _KEY], []
    for name, metric, test in _tasks(rows, (DEFAULT, EXPERT)):
        interval = rows[(rows["task"] == name) & (rows["method"] == DEFAULT)][["low", "high"]].mean()
        own = _cell(test[DEFAULT], metric), " to ".join(map(metric.text, interval))
        lead = _cell(metric.direction * (test[DEFAULT] - test[EXPERT]), metric, "+")
        against.append([name, metric.unit, *own, _cell(test[EXPERT], metric), lead, str(PUBLISHED.get(name, "–"))])
    if against:
        headers = ["task", "metric", "`egt train`", "its 95% interval", "the expert", "lead", "published"]
        parts += ["## `egt train` against an expert", pipe_table(against, headers), _verdict(rows, DEFAULT, EXPERT)]
    if study := [
        [name, metric.unit, *(_cell(test[x], metric) for x in NETWORKS)]
        for name, metric, test in _tasks(rows, NETWORKS)
    ]:
        verdicts = "\n".join(f"- {_verdict(rows, *pair)}" for pair in _COMPARISONS)
        if lacking := [x for x in rows["task"].unique() if x not in {row[0] for row in study}]:
            verdicts += f"\n\nThe study was not run on {', '.join(lacking)}."
        if len(study) < _FEWEST_TASKS:
            verdicts += (
                f" On fewer than {_FEWEST_TASKS} tasks, Wilcoxon's p cannot fall below 0.05, so read the tallies."
            )
        parts += ["## Sigmoid against softmax", _STUDY, pipe_table(study, ["task", "metric", *NETWORKS]), verdicts]
    return "\n\n".join(parts) + "\n"
