"""The page of results on several tables, with its verdicts, from the rows of the runs."""

import pandas as pd
from scipy import stats

from egt_dgl.metrics import METRICS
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
]
_KEY = """\
Test scores, as the mean ± its standard error over the seeds. The split is in order of time and the same for all seeds,
so that error leaves out the chance in the test rows, which the 95% interval shows. A positive lead is better.
The expert is LightGBM on aggregates written for each task, with four settings and early stopping on validation.
Formula 1's tables end on 2010-01-01, as in RelBench. The defaults were chosen on these tasks' validation sets."""


def _cell(values: pd.Series, metric: str, sign: str = "") -> str:
    decimals = METRICS[metric].decimals
    return f"{values.mean():{sign}.{decimals}f} ± {values.sem():.{decimals}f}"


def _tally(leads: list[pd.Series]) -> str:
    """Count the tasks on which a lead's 95% interval over the seeds lies above zero, and below it."""
    margins = [stats.t.ppf(0.975, len(x) - 1) * x.sem() for x in leads]
    above, below = (sum(sign * x.mean() > margin for x, margin in zip(leads, margins, strict=True)) for sign in (1, -1))
    ahead, count = sum(x.mean() > 0 for x in leads), len(leads)
    return f"ahead on {ahead} of {count} tasks; beyond the 95% interval, ahead on {above} and behind on {below}"


def page(rows: pd.DataFrame) -> str:
    """Return Markdown with the default against the expert, and sigmoid against softmax."""
    against, study, leads = [], [], dict[tuple[str, str], list[pd.Series]]()
    for name, runs in rows.groupby("task", sort=False):
        metric, test = runs["metric"].iloc[0], runs.pivot(index="seed", columns="method", values="test")
        found, unit = {}, METRICS[metric].unit
        for pair in [x for x in [(DEFAULT, EXPERT), *_COMPARISONS] if {*x} <= {*test}]:
            found[pair] = METRICS[metric].direction * (test[pair[0]] - test[pair[1]]).dropna()
            leads.setdefault(pair, []).append(found[pair])
        if (DEFAULT, EXPERT) in found:
            interval = " to ".join(map(METRICS[metric].text, runs[runs["method"] == DEFAULT][["low", "high"]].mean()))
            scores = [_cell(test[DEFAULT], metric), interval, _cell(test[EXPERT], metric)]
            against.append(
                [
                    str(name),
                    unit,
                    *scores,
                    _cell(found[DEFAULT, EXPERT], metric, "+"),
                    str(PUBLISHED.get(str(name), "–")),
                ]
            )
        if {*NETWORKS} <= {*test}:
            study.append([str(name), unit, *(_cell(test[x], metric) for x in NETWORKS)])
    verdicts = {pair: f"Against {pair[1]}, {pair[0]} is {_tally(x)}." for pair, x in leads.items()}
    parts = ["# Several tables", _KEY]
    if against:
        headers = ["task", "metric", "`egt train`", "its 95% interval", "the expert", "lead", "best published rerun"]
        parts += ["## `egt train` against an expert", verdicts[DEFAULT, EXPERT], pipe_table(against, headers)]
    if study:
        lines = "\n".join(f"- {verdicts[pair]}" for pair in _COMPARISONS)
        parts += [
            "## Sigmoid against softmax, each network alone",
            lines,
            pipe_table(study, ["task", "metric", *NETWORKS]),
        ]
    return "\n\n".join(parts) + "\n"
