"""Summarise the benchmark's rows as a table in Markdown."""

import pandas as pd

from benchmarks.defaults.measure import AUTO, DEFAULT, SIMPLE
from egt_dgl.metrics import METRICS
from egt_dgl.reports.tables import pipe_table

_HEADERS = [
    *("data", "metric", "seeds", "`egt train`", "the best simple method", "lead ± standard error"),
    *("`--auto` less the default", "calibration error", "CPU seconds"),
]
_KEY = """\
Test scores, as means over the seeds. A seed draws the split, or numbers the official one. The best simple method is
that with the best mean on test, which favours it. The lead is over the same splits; for RMSE it is the fall. The time
is that of `train` on one core. – was not run, or does not apply."""


def table(rows: pd.DataFrame) -> str:
    """Return the page, with a line for each data set and a count of the leads."""
    lines, leads = [], []
    for name, of_set in rows.groupby("data", sort=False):
        ours, simple, auto = (of_set[of_set["kind"] == x].set_index("seed") for x in (DEFAULT, SIMPLE, AUTO))
        if not len(seeds := ours.index.intersection(simple.index)):
            continue
        ours, metric = ours.loc[seeds], METRICS[ours["metric"].iloc[0]]
        others = simple.loc[seeds].pivot(columns="method", values="test")
        best = (metric.direction * others.mean()).idxmax()
        lead, gain = (metric.direction * x.dropna() for x in (ours["test"] - others[best], auto["test"] - ours["test"]))
        leads.append((lead.mean(), lead.sem()))
        seconds, error = ours["seconds"].mean(), ours["calibration_error"].mean()
        lines.append(
            [
                *(str(name), metric.unit, str(len(seeds)), metric.text(ours["test"].mean())),
                f"{metric.text(others[best].mean())}, {best}",
                f"{lead.mean():+.{metric.decimals}f} ± {metric.text(lead.sem())}",
                f"{gain.mean():+z.{metric.decimals}f} ({len(gain)} seeds)" if len(gain) else "–",
                "–" if pd.isna(error) else f"{error:.3f}",
                f"{seconds:.0f}",
            ]
        )
    above, below = sum(lead > error for lead, error in leads), sum(lead < -error for lead, error in leads)
    verdict = (
        f"Of {len(leads)} sets, `egt train` is above the best simple method by more than a standard error on {above}, "
        f"within one of it on {len(leads) - above - below}, and below by more on {below}. The defaults were chosen on "
        "the validation sets of some of these, so expect a smaller lead on other data."
    )
    return "\n\n".join(["# `egt train` against ten-line methods", verdict, pipe_table(lines, _HEADERS), _KEY]) + "\n"
