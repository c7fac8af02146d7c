"""`python -m benchmarks.relational` scores every task on several tables, and writes tables.csv and tables.md.

Each run is kept as it ends, and what the file holds is not run again.
"""

import time
import warnings
from argparse import ArgumentParser
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.relational.expert import FEATURES, expert_scores
from benchmarks.relational.page import DEFAULT, DEFAULT_NETWORK, EXPERT, NETWORKS, page
from benchmarks.relational.sets import TASKS, Task
from egt_dgl import train
from egt_dgl.automl.recipes import settings_for
from egt_dgl.datasets import Dataset, read_dataset
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.nn.models.model import Model
from egt_dgl.training.loop import fit
from egt_dgl.training.metrics import score
from egt_dgl.training.preparation import PreparedData, prepare
from egt_dgl.utils.files import write_csv, write_text

Row = dict[str, object]


def default_rows(data: Dataset, task: Task, seed: int) -> list[Row]:
    """Return what `egt train` reports with no metric named to it, and the scores of the network that it trained."""
    model = train(data, seed=seed, device="cpu", refit=False)
    scores = model.metrics.loc[task.metric, ["validation", "test", "low", "high"]]
    network = model.tried.iloc[0][["validation", "test"]]
    return [
        {"method": DEFAULT, "metric": task.metric, **scores, "selected": model.metadata.delivered},
        {"method": DEFAULT_NETWORK, "metric": data.metric, **network},
    ]


@torch.no_grad()
def _score(network: Model, prepared: PreparedData, items: np.ndarray) -> float | None:
    outputs = prepared.scalings.in_units(prepared.loader.outputs(network.eval(), items).numpy())
    return score(prepared.unscaled.metric, outputs, prepared.unscaled.labels[items])


def network_row(data: Dataset, method: str, seed: int) -> Row:
    """Return the scores of one network alone, which is trained and stopped as that of `egt train` is."""
    model, changes = NETWORKS[method]
    prepared = prepare(data, MODELS[model], settings_for(data, changes, model), seed, 0, torch.device("cpu"))
    network = prepared.new_model()
    fit(network, prepared, with_test=False)
    scores = {part: _score(network, prepared, getattr(prepared.split, part)) for part in ("validation", "test")}
    return {"method": method, "metric": data.metric, **scores}


def runs(name: str, work: list[tuple[str, int]]) -> Iterator[Row]:
    """Run each method and seed of `work` on one task, and yield the rows."""
    task = TASKS[name]()
    data = read_dataset(**task.options)
    features = FEATURES[name](task) if any(method == EXPERT for method, _ in work) else pd.DataFrame()
    for method, seed in work:
        started = time.process_time()
        if method == EXPERT:
            rows: list[Row] = [{"method": method, "metric": task.metric, **expert_scores(features, task, seed)}]
        else:
            rows = default_rows(data, task, seed) if method == DEFAULT else [network_row(data, method, seed)]
        rows[0]["seconds"] = round(time.process_time() - started)
        yield from ({"task": name, "seed": seed, **row} for row in rows)


def main() -> None:
    """Run what the table lacks."""
    parser, methods = ArgumentParser(description=__doc__), [DEFAULT, EXPERT, *NETWORKS]
    methods.remove(DEFAULT_NETWORK)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks"))
    options = parser.parse_args()
    path = options.out / "tables.csv"
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    done = {(row["task"], row["method"], row["seed"]) for row in rows}
    warnings.simplefilter("ignore")
    for name in options.tasks:
        work = [x for x in product(options.methods, options.seeds) if (name, *x) not in done]
        for row in runs(name, work) if work else ():
            print(*row.values(), sep=", ", flush=True)
            rows.append(row)
            write_csv(path, pd.DataFrame(rows), "%.5g")
    write_text(path.with_suffix(".md"), page(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
