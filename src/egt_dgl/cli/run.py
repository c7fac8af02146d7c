"""`egt run`."""

import sys
from argparse import Namespace
from itertools import cycle, islice
from pathlib import Path

import torch

from egt_dgl import machine
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.sources import Source
from egt_dgl.errors import InputError, match_name
from egt_dgl.records import write_layout
from egt_dgl.reports.report import write_report
from egt_dgl.reports.tables import terminal
from egt_dgl.studies.cluster import ray_executor
from egt_dgl.studies.costs import runs_per_gpu
from egt_dgl.studies.plan import Plan, RunOptions, make_plan
from egt_dgl.studies.runner import carry_out, still_to_do
from egt_dgl.studies.spec import EXPERIMENTS, Study, find_study, parse_study, read_toml, warn_of_ignored_settings
from egt_dgl.studies.workers import local_executor

ALL = ("expressivity", "table4", "table5", "noise", "hyperparameters", "table2", "ablation")


def main(arguments: Namespace) -> int:
    arguments.device = "cpu" if arguments.device == "auto" else arguments.device
    paths = [find_study(name) for given in arguments.studies for name in (ALL if given.lower() == "all" else [given])]
    studies = {path: _with_graphs(parse_study(read_toml(path), path), arguments.graphs) for path in paths}
    for path, study in studies.items():
        warn_of_ignored_settings(study, read_toml(path), path)
    options = RunOptions(**{key: getattr(arguments, key) for key in RunOptions.__dataclass_fields__})
    loaded: dict[str, Dataset] = {}
    plans = {
        path: make_plan(studies[path], path.parent, own, remote=arguments.ray not in (None, "local"), loaded=loaded)
        for path, own in _narrowed(studies, options).items()
    }
    devices = {path: _devices(arguments.device, arguments.jobs, plan) for path, plan in plans.items()}
    seconds = 0.0
    for path, plan in plans.items():
        folder = arguments.out / path.stem
        write_layout(folder, studies[path].layout(built_in=path.parent == EXPERIMENTS))
        left = still_to_do(plan, folder, arguments.force)
        seconds += sum(map(plan.seconds, left))
        print(f"{path.stem}: {len(left)} of {len(plan.runs)} runs to do", file=sys.stderr)
    if seconds and arguments.device == "cpu" and not arguments.ray:
        jobs = max(map(len, devices.values()))
        print(f"Roughly {max(1, seconds / jobs / 60):,.0f} min with {jobs} at a time", file=sys.stderr)

    problems = list(dict.fromkeys(message for plan in plans.values() for message in plan.missing))
    for path, plan in {} if arguments.estimate else plans.items():
        folder = arguments.out / path.stem
        if arguments.ray:
            executor = ray_executor(arguments.ray, arguments.device, arguments.jobs)
        else:
            executor = local_executor(devices[path])
        try:
            problems += carry_out(plan, folder, executor, arguments.force)
        except KeyboardInterrupt:
            write_report(folder)
            raise
        print(f"\n{terminal(write_report(folder))}\nWritten to {folder}", flush=True)
    for message in problems:
        print(f"egt: {message}", file=sys.stderr)
    return int(bool(problems))


def _with_graphs(study: Study, files: list[Path]) -> Study:
    if not files:
        return study
    if "connected8" not in study.datasets:
        raise InputError("--graphs is for the expressivity study")
    added = {file.stem: Source(path=file.absolute()) for file in files}
    if len(added) < len(files) or added.keys() & set(study.datasets):
        raise InputError(f"--graphs: each file needs a name of its own, and none of: {', '.join(study.datasets)}")
    return study.model_copy(update={"datasets": [*study.datasets, *added], "data": {**study.data, **added}})


def _narrowed(studies: dict[Path, Study], options: RunOptions) -> dict[Path, RunOptions]:
    """Each study's share of the filters. A study that has none of a filter's names is left out."""
    narrowed = dict.fromkeys(studies, options)
    for key, kind in (("datasets", "data set"), ("models", "model")):
        valid = dict.fromkeys(name for study in studies.values() for name in getattr(study, key))
        if wanted := [match_name(kind, name, valid) for name in getattr(options, key)]:
            shares = {path: tuple(x for x in wanted if x in getattr(studies[path], key)) for path in narrowed}
            narrowed = {
                path: RunOptions(**{**vars(narrowed[path]), key: share}) for path, share in shares.items() if share
            }
    if not narrowed:
        raise InputError("no study has both those data sets and those models")
    return narrowed


def _devices(device: str, jobs: int | None, plan: Plan) -> list[str]:
    """One for each worker."""
    device = device.lower()
    if device == "cpu":
        return [device] * (jobs or machine.cores())
    gpus = [f"cuda:{index}" for index in range(max(1, torch.cuda.device_count()))] if device == "cuda" else [device]
    if not jobs:
        sharing = min((runs_per_gpu(run, plan.data[run.dataset]) for run in plan.runs), default=1)
        jobs = max(len(gpus), min(sharing * len(gpus), machine.cores()))
    return list(islice(cycle(gpus), jobs))
