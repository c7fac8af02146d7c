"""This benchmark asks how well `train` suggests links that repeat, and how long suggestions take for a large shop.

    python -m benchmarks.links repeats
    python -m benchmarks.links speed

For `repeats`, a model is trained with the defaults on the first 90% of the rows in order of time, saved and loaded.
Its 20 suggestions for each source, and those of two simple rules, are held against the last 10%. A rule lists a
source's own most frequent or most recent targets, and fills up with those that were most popular in the last tenth of
the known rows. The score is recall@20 in %: the mean over the sources, of whom some have no earlier link.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.in_use.scenarios import shop
from egt_dgl import load_model, train
from egt_dgl.datasets import read_dataset

TOP, ENDS = 20, ["source", "target"]


def own_targets(known: pd.DataFrame, sources: np.ndarray, order: list[str], bipartite: bool) -> pd.DataFrame:
    """Suggest each source's own targets, by "count" and "last" in this `order`, and then the popular ones."""
    own = known.groupby(ENDS)["time"].agg(count="size", last="max").reset_index().sort_values(order, ascending=False)
    popular = known["target"][-len(known) // 10 :].value_counts().index[: TOP + 1]
    rest = pd.MultiIndex.from_product([sources, popular], names=ENDS).to_frame(index=False)
    both = pd.concat([own[ENDS], rest]).drop_duplicates()
    return (both if bipartite else both[both["source"] != both["target"]]).groupby("source").head(TOP)


def recalls(suggested: pd.DataFrame, known: pd.DataFrame, later: pd.DataFrame) -> dict[str, float]:
    """Return the recall of all later pairs, of those that repeat a known one, and of the others."""
    pairs = pd.MultiIndex.from_frame(later[ENDS].drop_duplicates())
    is_found, is_repeat = (pairs.isin(pd.MultiIndex.from_frame(x[ENDS])) for x in (suggested, known))
    groups = {"all": is_repeat | True, "repeated pairs": is_repeat, "new pairs": ~is_repeat}
    found = pd.Series(is_found, pairs)
    return {name: 100 * found[rows].groupby(level="source").mean().mean() for name, rows in groups.items()}


def compare(rows: pd.DataFrame, seed: int, **options: Any) -> list[dict[str, Any]]:
    """Return a row of recalls for the trained model and for each rule."""
    known, later = rows[: len(rows) * 9 // 10], rows[len(rows) * 9 // 10 :]
    sources, bipartite = later["source"].unique(), options["bipartite"]
    with tempfile.TemporaryDirectory() as folder:
        train(read_dataset(edges=known, task="link", time="time", **options), seed=seed).save(folder)
        model = load_model(folder)
    suggestions = {
        "egt train": model.predict(model.read(edges=known), top=TOP, ids=sources),
        "most frequent": own_targets(known, sources, ["count", "last"], bipartite),
        "most recent": own_targets(known, sources, ["last", "count"], bipartite),
    }
    reported = {"egt train": model.metrics["test"][f"recall@{TOP}"]}
    return [{"method": x, **recalls(y, known, later), "reported": reported.get(x)} for x, y in suggestions.items()]


def repeats(messages: Path, seeds: int) -> pd.DataFrame:
    """Compare on the messages, where the seed changes the training, and on a shop, where it also draws the data."""
    sent = pd.read_csv(messages, usecols=["u", "i", "ts"]).set_axis([*ENDS, "time"], axis=1)
    found = []
    for seed in range(seeds):
        bought = shop(np.random.default_rng(seed), 2000).set_axis([*ENDS, "time"], axis=1)
        for name, rows, bipartite in (("messages", sent, False), ("shop", bought, True)):
            options = {"bipartite": bipartite, "directed": not bipartite}
            found += [{"data": name, "seed": seed, **row} for row in compare(rows, seed, **options)]
    return pd.DataFrame(found)


def speed(users: int = 40_000, items: int = 28_000) -> pd.DataFrame:
    """Time the suggestions for all users, and for ten, by a loaded model that was trained for one epoch."""
    rng = np.random.default_rng(0)
    user = rng.integers(users, size=20 * users)
    taste = np.where(rng.random(len(user)) < 0.7, user % 100, rng.integers(100, size=len(user)))
    item = 100 * (items // 100 * rng.random(len(user)) ** 3).astype(int) + taste
    data = read_dataset(edges=pd.DataFrame({"user": user, "item": item}), bipartite=True)
    with tempfile.TemporaryDirectory() as folder:
        train(data, epochs=1).save(folder)
        model, found = load_model(folder), []
    for ids in (None, range(10)):
        started, busy = time.perf_counter(), time.process_time()
        sources = model.predict(data, top=TOP, ids=ids)["source"].nunique()
        row = {"users": sources, "items": len(data.destinations), "seconds": time.perf_counter() - started}
        found.append(row | {"CPU seconds": time.process_time() - busy, "model": model.metadata.delivered})
    return pd.DataFrame(found)


def main() -> None:
    """Run one of the two comparisons, and write its table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["repeats", "speed"])
    parser.add_argument("--messages", type=Path, default=Path("../shared/data/relational/messages.csv.gz"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks"), help="the folder for the table")
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        table = (speed() if options.what == "speed" else repeats(options.messages, options.seeds)).round(2)
    options.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.out / f"link-{options.what}.csv", index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
