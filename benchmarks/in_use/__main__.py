"""`python -m benchmarks.in_use` runs every scenario over many seeds and writes a table. It can be resumed."""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

from benchmarks.in_use.harness import measure
from benchmarks.in_use.scenarios import SCENARIOS

INTRODUCTION = """# Reported scores, and those found in use

`python -m benchmarks.in_use` trains with the defaults on [generated data](../../../benchmarks/in_use/scenarios.py),
saves and loads the model, and scores its predictions for data that the training never saw. Each seed draws new data.

{verdict}

Scores are means over the seeds. "Within", "better" and "worse" count the seeds by where the found score lay against the
reported 95% interval. The found score has a sampling error of its own, so even exact intervals would hold it in fewer
than 95% of the seeds: "due" is the count that they would reach. A node model's reported score is that for the labels
in reach: all, or none. "Promised" is the mean probability of the predicted class, or the prediction intervals' 90%;
"held" is how often that class was right, or the interval held the value.

{table}
"""
_COUNTS = ["seeds", "due", "within", "better", "worse"]


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each scenario and use."""
    is_above, is_below, is_error = runs["found"] > runs["high"], runs["found"] < runs["low"], runs["metric"] == "rmse"
    half = (runs["high"] - runs["low"]) / 2
    runs = runs.assign(
        seeds=1,
        due=2 * norm.cdf(half / np.hypot(half / norm.ppf(0.975), runs["error"])) - 1,
        within=~(is_above | is_below),
        better=is_below.where(is_error, is_above),
        worse=is_above.where(is_error, is_below),
    )
    how = dict.fromkeys(("reported", "found"), "mean") | dict.fromkeys(_COUNTS, "sum")
    how |= dict.fromkeys(("promised", "held"), "mean")
    keys = ["scenario", "use", "metric"]
    return (
        runs.reindex(columns=[*keys, *how]).groupby(keys, sort=False).agg(how).round(2).round({"due": 1}).reset_index()
    )


def verdict(table: pd.DataFrame) -> str:
    """Add up the counts of all rows."""
    runs, due, within, better, worse = table[_COUNTS].sum()
    return (
        f"Of {runs:.0f} found scores, {within:.0f} lay within the reported interval, where {due:.0f} were due; "
        f"{better:.0f} were better, and {worse:.0f} were worse."
    )


def main() -> None:
    """Run what is not yet in the CSV file beside the table."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", default=list(SCENARIOS), choices=SCENARIOS)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--size", type=int, default=800, help="the nodes in a graph; a multiple of 4")
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks/in-use.md"))
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    stored = options.out.with_suffix(".csv")
    runs = [pd.read_csv(stored)] if stored.exists() else []
    done = set(zip(runs[0]["scenario"], runs[0]["seed"], strict=True)) if runs else set()
    for name, seed in ((name, seed) for seed in range(options.seeds) for name in options.scenarios):
        if (name, seed) not in done:
            runs.append(measure(name, seed, options.size))
            pd.concat(runs).round(4).to_csv(stored, index=False)
    table = summarise(pd.concat(runs, ignore_index=True))
    text = table.astype(object).where(table.notna(), "").to_markdown(index=False)
    options.out.write_text(INTRODUCTION.format(verdict=verdict(table), table=text), encoding="utf-8")
    print(text, verdict(table), sep="\n")


if __name__ == "__main__":
    main()
