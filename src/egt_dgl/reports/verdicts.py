"""This module writes the claims as tables: a line for each on the results page, and a page with every comparison."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from egt_dgl.reports.effects import Claim, Comparison
from egt_dgl.reports.figures import plot_forest
from egt_dgl.reports.tables import MARK, NOT_RUN, listed, pipe_table, span
from egt_dgl.utils.files import write_csv, write_text

FOLDER = "comparisons"
_KEY = """\
Each effect is a paired difference in points, with its 95% interval. In the plots, the grey band is the margin of no
practical difference, and a dashed line is a claim's own bound. A comparison contradicts its claim only if it still does
so when its interval is widened for their number. [`effects.csv`](effects.csv) has each data set's figures."""


def claims_table(claims: Sequence[Claim]) -> str:
    """Return a table in Markdown with each claim's verdict and its least favourable comparison."""
    rows = []
    for claim in claims:
        label = f"[{claim.label}]({FOLDER}/README.md#claim-{claim.label.lower()})" if claim.has_runs else claim.label
        known = [(x.pooled.mean, f"{x.name}: {x.pooled}") for x in claim.comparisons if x.pooled]
        least_favourable = min(known, key=lambda entry: entry[0])[1] if known else ""
        rows.append([label, claim.statement, f"**{claim.verdict}**", least_favourable, _runs(claim)])
    return pipe_table(rows, ["", "what was tested", "verdict", "least favourable comparison", "runs on each set"])


def _runs(claim: Claim) -> str:
    if not claim.has_runs:
        return NOT_RUN
    if claim.missing:
        return f"too few on {listed(claim.missing)}"
    return runs_of_planned([len(sample) for sample in claim.samples], [sample.planned for sample in claim.samples])


def runs_of_planned(runs: Sequence[int], planned: Sequence[int]) -> str:
    """Format the numbers of finished runs, and those planned if any are missing."""
    short = any(count < wanted for count, wanted in zip(runs, planned, strict=True))
    return f"{span(runs)}, of {span(planned)} planned" if short else span(runs)


def write_comparisons(folder: Path, claims: Sequence[Claim]) -> None:
    """Write a page, the forest plots and a CSV file into a folder of their own under `folder`."""
    claims, folder = [claim for claim in claims if claim.has_runs], folder / FOLDER
    if not claims:
        return
    parts = [MARK, "# Every comparison", _KEY]
    for claim in claims:
        axis = f"{claim.effect}, in points"
        plot_forest(claim.comparisons, lambda x: f"{x.name}\n{x.verdict()}", axis, folder / f"{claim.label}.png")
        rows = [_row(comparison) for comparison in claim.comparisons]
        parts += [
            f"## Claim {claim.label}",
            f"{claim.statement}: **{claim.verdict}**. Runs on each set: {_runs(claim)}.",
            pipe_table(rows, ["comparison", claim.effect, "verdict", "sets whose mean favours the claim"]),
            f"![Forest plot of claim {claim.label}]({claim.label}.png)",
        ]
    write_text(folder / "README.md", "\n\n".join(parts) + "\n")
    write_csv(folder / "effects.csv", _effects(claims), "%.3f")


def _row(comparison: Comparison) -> list[str]:
    means = [sample.estimate.mean for sample in comparison.sets.values() if sample.estimate]
    favourable = f"{sum(mean > comparison.bound for mean in means)} of {len(means)}"
    pooled = str(comparison.pooled or f"too few runs on {listed(comparison.missing)}")
    return [comparison.name, pooled, comparison.verdict(), "" if comparison.subtracted else favourable]


def _effects(claims: Sequence[Claim]) -> pd.DataFrame:
    rows = []
    for claim in claims:
        for comparison in claim.comparisons:
            for name, sample in comparison.samples.items():
                if one := sample.estimate:
                    rows.append([claim.label, comparison.name, name, len(sample), one.mean, *one.interval(), ""])
            if pooled := comparison.pooled:
                runs = sum(map(len, comparison.samples.values()))
                about = [claim.label, comparison.name, "pooled", runs]
                rows.append([*about, pooled.mean, *pooled.interval(), comparison.verdict()])
    return pd.DataFrame(rows, columns=["claim", "comparison", "dataset", "runs", "effect", "low", "high", "verdict"])
