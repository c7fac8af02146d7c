"""Validation scores of `egt train`'s plain default, of `--auto`, and of the baselines, on every real data set.

A set that is already in the CSV file is not run again. No test score is written.
"""

import sys
from argparse import ArgumentParser
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd

from benchmarks.real import parse
from egt_dgl import machine, train
from egt_dgl.datasets import Dataset, from_arrays, load_dataset, read_dataset
from egt_dgl.datasets.catalogue import data_folder
from egt_dgl.datasets.dataset import dense
from egt_dgl.errors import InputError
from egt_dgl.files import write_csv
from egt_dgl.studies.run import one_thread

_BASELINES = ("no_graph", "common_neighbours", "popularity")
_TOX21 = "NR-AR,NR-AR-LBD,NR-AhR,NR-Aromatase,NR-ER,NR-ER-LBD,NR-PPAR-gamma,SR-ARE,SR-ATAD5,SR-HSE,SR-MMP,SR-p53"


def as_tables(name: str) -> Dataset:
    """As a user would have it: a column for each feature, and no split."""
    data = load_dataset(name)
    nodes = pd.DataFrame(dense(data.features.values)).add_prefix("f")
    nodes = pd.concat([pd.DataFrame({"id": np.arange(data.num_nodes), "label": data.labels}), nodes], axis=1)
    return read_dataset(edges=pd.DataFrame(data.edges.T, columns=["source", "target"]), nodes=nodes, label="label")


def twitch(**options: str) -> Dataset:
    folder = data_folder() / "csv" / "twitch"
    return read_dataset(edges=folder / "edges.csv", **options)


def twitch_nodes() -> Dataset:
    folder = data_folder() / "csv" / "twitch"
    return twitch(nodes=str(folder / "target.csv"), features=str(folder / "features.csv"), label="target")


def tox21() -> Dataset:
    return read_dataset(graphs=data_folder() / "smiles" / "tox21.csv.gz", smiles="smiles", label=_TOX21)


def papers_and_words() -> Dataset:
    """Which of Cora's papers holds which word: a real bipartite graph."""
    return from_arrays(load_dataset("Cora").features.values, bipartite=True)


_NAMED = "Cora Pubmed CS Physics Computer Photo minesweeper tolokers MUTAG PTC PROTEINS NCI1 ogbg-molbace ogbg-molesol"
SETS: dict[str, Callable[[], Dataset]] = {
    **{name: partial(read_dataset, name) for name in _NAMED.split()},
    "Cora as tables": partial(as_tables, "Cora"),
    "Twitch": twitch_nodes,
    "Tox21": tox21,
    "Cora's links": partial(read_dataset, "Cora", task="link"),
    "Twitch's links": partial(twitch, task="link"),
    "Cora's papers and words": papers_and_words,
}


def measure(name: str, minutes: float, device: str) -> pd.DataFrame:
    machine.keep_freed_memory()
    with one_thread():
        model = train(SETS[name](), auto=True, device=device, minutes=minutes)
    baselines = [
        {"model": key, "recipe": model.metadata.no_graph, "validation": model.scores[f"{key}_validation"]}
        for key in _BASELINES
        if key in model.scores
    ]
    rows = pd.concat([model.tried, pd.DataFrame(baselines)], ignore_index=True)
    return rows.assign(data=name, metric=model.metadata.metric, minutes=minutes)[["data", "metric", "minutes", *rows]]


def main() -> None:
    parser = ArgumentParser()
    parser.add_argument("--datasets", default=",".join(SETS))
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    options = parse(parser)
    path = options.out / "defaults.csv"
    done = set(pd.read_csv(path)["data"]) if path.exists() else set()
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        names = [name for name in options.datasets.split(",") if name not in done]
        runs = [pool.submit(measure, name, options.minutes, str(options.device)) for name in names]
        for run in as_completed(runs):
            try:
                rows = run.result()
            except InputError as error:
                print(f"Left out: {error}", file=sys.stderr)
                continue
            print(rows.to_string(index=False), flush=True)
            write_csv(path, pd.concat([pd.read_csv(path), rows]) if path.exists() else rows, "%.5g")


if __name__ == "__main__":
    main()
