"""`python -m benchmarks.relational` scores every task on several tables, and writes tables.csv and tables.md.

Each run is kept as it ends, and what the file holds is not run again.
"""

import time
import warnings
from argparse import ArgumentParser
from pathlib import Path

import pandas as pd
import torch

from benchmarks.relational.expert import expert_scores
from benchmarks.relational.page import DEFAULT, EXPERT, NETWORKS, page
from benchmarks.relational.sets import TASKS, Task
from egt_dgl import train
from egt_dgl.automl.recipes import settings_for
from egt_dgl.datasets import Dataset, read_dataset
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records.runs import best_epoch
from egt_dgl.training.loop import fit
from egt_dgl.training.preparation import prepare
from egt_dgl.utils.files import write_csv, write_text

_KEY = ["task", "method", "seed"]


def default_scores(data: Dataset, task: Task, seed: int) -> dict[str, object]:
    """Return what `egt train` reports, in the task's metric but with none named to it."""
    model = train(data, seed=seed, device="cpu", refit=False)
    scores = model.metrics.loc[task.metric, ["validation", "test", "low", "high"]]
    return {**scores, "selected": model.metadata.delivered}


def network_scores(data: Dataset, task: Task, method: str, seed: int) -> dict[str, float]:
    """Return the scores of one network alone, at its best epoch on validation."""
    model, changes = NETWORKS[method]
    settings = settings_for(data, {"metric": task.metric, **changes}, model)
    prepared = prepare(data, MODELS[model], settings, seed, 0, torch.device("cpu"))
    curves = fit(prepared.new_model(), prepared)
    return {part: curves[part][best_epoch(curves, task.metric)] for part in ("validation", "test")}


def main() -> None:
    """Run what the table lacks."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument(
        "--methods", nargs="+", choices=[DEFAULT, EXPERT, *NETWORKS], default=[DEFAULT, EXPERT, *NETWORKS]
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks"))
    options = parser.parse_args()
    path = options.out / "tables.csv"
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    done = {tuple(row[x] for x in _KEY) for row in rows}
    warnings.simplefilter("ignore")
    for name in options.tasks:
        work = [
            (method, seed) for method in options.methods for seed in options.seeds if (name, method, seed) not in done
        ]
        if not work:
            continue
        task = TASKS[name]()
        data = read_dataset(**task.options)
        for method, seed in work:
            started = time.process_time()
            if method == EXPERT:
                scores: dict = expert_scores(name, task, seed)
            else:
                scores = (
                    default_scores(data, task, seed) if method == DEFAULT else network_scores(data, task, method, seed)
                )
            row = {"task": name, "method": method, "seed": seed, "metric": task.metric, **scores}
            rows.append(row | {"seconds": round(time.process_time() - started)})
            print(*rows[-1].values(), sep=", ", flush=True)
            write_csv(path, pd.DataFrame(rows), "%.5g")
    write_text(path.with_suffix(".md"), page(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
