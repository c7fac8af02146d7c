"""The command `egt run` runs studies, or resumes them."""

import sys
from argparse import Namespace
from dataclasses import fields
from itertools import combinations
from pathlib import Path

from egt_dgl.compat.reading_studies import with_stored_reading
from egt_dgl.datasets.sources import Source
from egt_dgl.errors import InputError, match_name
from egt_dgl.records.runs import write_layout
from egt_dgl.reports.report import terminal, write_report
from egt_dgl.studies.cluster import ray_executor
from egt_dgl.studies.plan import Loaded, RunOptions, make_plan
from egt_dgl.studies.resources import device_for, estimated_seconds, worker_devices
from egt_dgl.studies.runner import execute_plan, remaining_runs
from egt_dgl.studies.spec import EXPERIMENTS, Study, find_study, read_study
from egt_dgl.studies.workers import local_executor
from egt_dgl.training.devices import announce

ALL = ("expressivity", "table4", "table5", "noise", "hyperparameters", "table2", "ablation")


def main(arguments: Namespace) -> int:
    """Run the named studies, write their reports, and return the exit status."""
    paths = [find_study(name) for given in arguments.studies for name in (ALL if given.lower() == "all" else [given])]
    studies = {path: _with_graphs(read_study(path), arguments.graphs) for path in paths}
    options = {field.name: getattr(arguments, field.name) for field in fields(RunOptions)}
    for key, kind in (("datasets", "data set"), ("models", "model")):
        valid = dict.fromkeys(name for study in studies.values() for name in getattr(study, key))
        options[key] = tuple(match_name(kind, name, valid) for name in options[key])
    for key in filter(options.get, ("datasets", "models")):
        studies = {path: study for path, study in studies.items() if set(options[key]) & set(getattr(study, key))}
    if not studies:
        raise InputError("no study has both those data sets and those models")
    for first, second in combinations(studies, 2):
        if first.stem == second.stem:
            raise InputError(f"{first} and {second} would share the folder {arguments.out / first.stem}; rename one")
    studies = {path: with_stored_reading(x, path.parent, arguments.out / path.stem) for path, x in studies.items()}
    return run_studies(studies, RunOptions(**options), arguments, {})


def run_studies(studies: dict[Path, Study], options: RunOptions, arguments: Namespace, loaded: Loaded) -> int:
    """Run the studies and print their tables, and return the exit status.

    Each study is keyed by its file's path, which names its results and against which its own paths are resolved.
    """
    plans = {path: make_plan(study, path.parent, options, loaded) for path, study in studies.items()}
    all_gpus = arguments.device in ("auto", "cuda")
    device = None  # a cluster's own machines settle those two names
    if not all_gpus or arguments.ray in (None, "local"):
        device = device_for(arguments.device, {arguments.backend, *(x.backend for p in plans.values() for x in p.runs)})
        announce(device, arguments.backend)
    executors, total, jobs = {}, 0.0, 0
    for path, plan in plans.items():
        layout = studies[path].layout(built_in=path.parent == EXPERIMENTS)
        write_layout(arguments.out / path.stem, layout._replace(command=arguments.command))
        work = remaining_runs(plan, arguments.out / path.stem, arguments.force)
        print(f"{path.stem}: {len(work)} of {len(plan.runs)} runs to do", file=sys.stderr)
        if arguments.ray or device is None:
            executors[path] = ray_executor(arguments.ray, device.type if device else arguments.device, arguments.jobs)
        else:
            workers = worker_devices(device, all_gpus, arguments.jobs, work)
            executors[path], jobs = local_executor(workers), len(workers)
            total += sum(estimated_seconds(run, data) for run, data in work if device.type == "cpu")
    if total:
        print(f"Roughly {max(1, total / jobs / 60):,.0f} min with {jobs} at a time", file=sys.stderr)

    problems = [message for plan in plans.values() for message in plan.missing]
    for path in () if arguments.estimate else plans:
        folder = arguments.out / path.stem
        try:
            problems += execute_plan(plans[path], folder, executors[path], arguments.force)
        except KeyboardInterrupt:
            write_report(folder)
            raise
        print(f"\n{terminal(write_report(folder))}\nWritten to {folder}", flush=True)
    for message in dict.fromkeys(problems):
        print(f"egt: {message}", file=sys.stderr)
    return int(bool(problems))


def _with_graphs(study: Study, files: list[Path]) -> Study:
    if files and "connected8" not in study.datasets:
        raise InputError("--graphs is for the expressivity study")
    added = {file.stem: Source(path=file.absolute()) for file in files}
    if len(added) < len(files) or added.keys() & set(study.datasets):
        raise InputError(f"--graphs: each file needs a name of its own, and none of: {', '.join(study.datasets)}")
    return study.model_copy(update={"datasets": [*study.datasets, *added], "data": {**study.data, **added}})
