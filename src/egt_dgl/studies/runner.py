"""Carries out a plan: skips what is done, and stores each record as it arrives."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.records import Shelf, write_record
from egt_dgl.studies.plan import Plan
from egt_dgl.studies.run import Run
from egt_dgl.studies.workers import Executor


def still_to_do(plan: Plan, folder: Path, force: bool) -> list[Run]:
    shelf = Shelf(folder)
    return [run for run in plan.runs if force or not shelf.adopt(run.related_ids, run.is_done_by)]


def carry_out(plan: Plan, folder: Path, executor: Executor, force: bool = False) -> list[str]:
    """Returns a message for each run that failed."""
    runs, failures = still_to_do(plan, folder, force), []
    epochs: Counter[str] = Counter()
    form = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    total = sum(map(plan.seconds, runs))
    bar = tqdm(
        desc=folder.name, total=total * (1 + 1e-9), bar_format=form, disable=not runs, mininterval=1, smoothing=0
    )
    finished = 0

    def advance(run: Run, count: int = 1) -> None:
        epochs[run.id] += count
        bar.set_postfix_str(f"{finished}/{len(runs)} runs, {run.model} on {run.dataset}", refresh=False)
        bar.update(plan.seconds(run) * count / run.settings.epochs)

    def finish(run: Run) -> None:
        nonlocal finished
        finished += 1
        advance(run, max(0, run.settings.epochs - epochs[run.id]))

    def work() -> Iterator[tuple[Run, Dataset]]:
        for run in runs:
            # Another command may have done it meanwhile.
            if not force and Shelf(folder).adopt(run.related_ids, run.is_done_by):
                finish(run)
            else:
                yield run, plan.data[run.dataset]

    with bar, closing(executor(work(), advance)) as outcomes:  # type: ignore[type-var]
        for run, outcome in outcomes:
            if isinstance(outcome, str):
                failures.append(f"{run} failed: {outcome}")
            else:
                write_record(folder, outcome)
            finish(run)
    return failures
