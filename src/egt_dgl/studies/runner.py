"""This module executes a plan. It skips the runs that are done, and stores each record as it arrives."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import warn
from egt_dgl.records.runs import RecordIndex, write_record
from egt_dgl.studies.plan import Plan
from egt_dgl.studies.resources import estimated_seconds
from egt_dgl.studies.run import Run
from egt_dgl.studies.workers import Executor

_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


def remaining_runs(plan: Plan, folder: Path, force: bool) -> list[tuple[Run, Dataset]]:
    """Return the runs that have no record yet, or with `force` all runs, each with its data."""
    index = RecordIndex(folder)
    return [(x, plan.data[x.dataset]) for x in plan.runs if force or not index.reuse(x.related_ids, x.is_done_by)]


def execute_plan(plan: Plan, folder: Path, executor: Executor, force: bool = False) -> list[str]:
    """Execute the remaining runs, and return a message for each that failed. Each warning is shown once."""
    work, failures, reported = remaining_runs(plan, folder, force), [], set[tuple]()
    epochs, finished = Counter[str](), set[str]()
    total = sum(estimated_seconds(run, data) for run, data in work) * (1 + 1e-9)
    bar = tqdm(desc=folder.name, total=total, bar_format=_BAR, disable=not work or None, mininterval=1, smoothing=0)

    def advance(run: Run, count: int = 1) -> None:
        epochs[run.id()] += count
        bar.set_postfix_str(f"{len(finished)}/{len(work)} runs, {run.model} on {run.dataset}", refresh=False)
        bar.update(estimated_seconds(run, plan.data[run.dataset]) * count / run.settings.epochs)

    def finish(run: Run) -> None:
        finished.add(run.id())
        if bar.disable:  # in a log, a line for each run takes the bar's place
            print(f"{folder.name}: {len(finished)}/{len(work)} runs, {run.model} on {run.dataset}", file=sys.stderr)
        advance(run, max(0, run.settings.epochs - epochs[run.id()]))

    def pending() -> Iterator[tuple[Run, Dataset]]:
        for run, data in work:
            if not force and RecordIndex(folder).reuse(run.related_ids, run.is_done_by):  # another command has done it
                finish(run)
            else:
                yield run, data

    with bar, closing(executor(pending(), advance)) as outcomes:
        for run, result, warnings in outcomes:
            if isinstance(result, str):
                failures.append(f"{run} failed: {result}")
            else:
                write_record(folder, result)
            for message, category in set(warnings) - reported:
                warn(message, category)
            reported.update(warnings)
            finish(run)
    return failures
