"""This script runs the search behind the study `leaderboard`, and writes the winners as a study file.

It tries the settings in `leaderboard-trials.toml`. A trial trains on the first split, from seed 0, for half of its
epochs, and never evaluates the test set. A trial that is already in the CSV file is not run again.
"""

import json
import time
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import tomli_w
import torch

from benchmarks.real import parse
from egt_dgl.datasets import read_dataset
from egt_dgl.errors import InputError
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records.runs import best_epoch
from egt_dgl.settings import Settings
from egt_dgl.studies.run import one_thread
from egt_dgl.studies.spec import read_toml
from egt_dgl.training.loop import fit
from egt_dgl.training.preparation import prepare
from egt_dgl.utils import machine
from egt_dgl.utils.files import write_csv, write_text

TRIALS = Path(__file__).with_name("leaderboard-trials.toml")
_HEADER = "# Written by `make leaderboard-search`: on each set, the trials with the best validation scores.\n\n"
_KEY = ["data", "model", "settings"]


class Trial(NamedTuple):
    data: str
    model: str
    settings: str  # as JSON


def trials(plan: dict[str, Any]) -> list[Trial]:
    """List the trials. On each set, EGT, EGT with softmax and the classic baselines together get equally many."""
    found = []
    for name, table in plan.items():
        if len(table["attention"]) != len(table["classic"]):
            raise InputError(f"{name}: the budgets must be equal, so `attention` and `classic` need as many trials")
        entries = [*table["classic"]]
        for entry in table["attention"]:
            as_mean = {key: value for key, value in entry.items() if key != "degree_power"}  # softmax divides already
            entries += [{"model": "EGT-softmax", **as_mean}, {"model": "EGT", **entry}]
        for entry in entries:
            settings = {**table["shared"], **entry}
            found.append(Trial(name, settings.pop("model"), json.dumps(settings, sort_keys=True)))
    return found


def measure(trial: Trial, device: torch.device) -> dict[str, Any]:
    machine.keep_freed_memory()
    data, changes = read_dataset(trial.data, split="public"), json.loads(trial.settings)
    settings = Settings().updated({**changes, "epochs": changes["epochs"] // 2})
    started = time.process_time()
    with one_thread():
        prepared = prepare(data, MODELS[trial.model], settings, 0, 0, device)
        curves = fit(prepared.new_model(), prepared, with_test=False)
    best = best_epoch(curves, data.metric)
    return {
        **trial._asdict(),
        "validation": curves["validation"][best],
        "epoch": best + 1,
        "train": curves["train"][-1],
        "cpu_seconds": round(time.process_time() - started),
    }


def study_of(plan: dict[str, Any], scores: pd.DataFrame) -> dict[str, Any]:
    """Return the study of the winners. Of two trials with equal scores, the earlier wins."""
    tried = pd.DataFrame(trials(plan)).merge(scores, on=_KEY)
    family = tried["model"].where(tried["model"].str.startswith("EGT"), "classic")
    winners = tried.loc[tried.groupby([tried["data"], family])["validation"].idxmax()]
    chosen: dict[str, dict[str, Any]] = {name: dict(table["shared"]) for name, table in plan.items()}
    for data, model, settings in winners[_KEY].to_numpy():
        shared = plan[data]["shared"]
        chosen[data][model] = {key: value for key, value in json.loads(settings).items() if value != shared.get(key)}
    models = [model for model in MODELS if model in winners["model"].to_numpy()]
    absent = {model: [name for name in plan if model not in chosen[name]] for model in models}
    return {
        "title": "The leaderboard",
        "datasets": list(plan),
        "models": models,
        "seeds": 3,
        "max_runs": {name: table["runs"] for name, table in plan.items()},
        "data": {name: {"path": name, "split": "public"} for name in plan},
        "model": {model: {"except_on": names} for model, names in absent.items() if names},
        "settings_for": chosen,
    }


def main() -> None:
    parser = ArgumentParser()
    parser.add_argument("--trials", type=Path, default=TRIALS)
    parser.add_argument("--jobs", type=int, default=2)
    options = parse(parser)
    plan, path = read_toml(options.trials), options.out / "leaderboard-search.csv"
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    done = {Trial(*(row[key] for key in _KEY)) for row in rows}
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        for run in as_completed([pool.submit(measure, x, options.device) for x in trials(plan) if x not in done]):
            rows.append(run.result())
            print(*rows[-1].values(), flush=True)
            write_csv(path, pd.DataFrame(rows), "%.5g")
    study = options.out / "leaderboard.toml"
    write_text(study, _HEADER + tomli_w.dumps(study_of(plan, pd.DataFrame(rows))))
    print(f"Score the winners on the test sets with: egt run {study}")


if __name__ == "__main__":
    main()
