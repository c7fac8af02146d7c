"""`python -m benchmarks.models.summary models.csv` prints each case's speed-up and memory."""

import sys
from pathlib import Path

import pandas as pd
from scipy.stats import gmean

from benchmarks.models.cases import BLOCKS, MOLECULES


def compared(rows: pd.DataFrame) -> pd.DataFrame:
    """Set ours on all threads beside the fastest peer on any number. `peer_mb` is that of the leanest peer."""
    is_ours = rows["method"] == "ours"
    ours = rows[is_ours].sort_values("threads", kind="stable").groupby("case", sort=False).last()
    peers = rows[~is_ours].sort_values("ms").groupby("case")
    table = ours[["group", "ms"]].assign(peer=peers["method"].first(), peer_ms=peers["ms"].first())
    table = table.assign(speedup=table["peer_ms"] / table["ms"], mb=ours["extra_mb"], peer_mb=peers["extra_mb"].min())
    return table.reindex(rows["case"].unique()).dropna()


def report(path: Path) -> None:
    """Print each group's mean speed-up, and its cases."""
    table = compared(pd.read_csv(path))
    for group, cases in table.groupby("group", sort=False):
        ratios = cases["speedup"]
        print(f"\n{group}: {gmean(ratios):.2f}×, from {ratios.min():.2f}× to {ratios.max():.2f}×\n")
        print(cases.drop(columns="group").round(2).to_string())
    if len(small := table.loc[table["group"].isin([BLOCKS, MOLECULES]), "speedup"]):
        print(f"\nblocks and molecules together: {gmean(small):.2f}×, with {sum(small < 1)} of {len(small)} below 1×")


if __name__ == "__main__":
    report(Path(sys.argv[1]))
