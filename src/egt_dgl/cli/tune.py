"""The command `egt tune` searches for settings by validation scores, and writes a study file."""

import os
from argparse import Namespace
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from tqdm import tqdm

from egt_dgl.cli.arguments import setting_options
from egt_dgl.cli.data_options import source_options
from egt_dgl.cli.train import read_labelled
from egt_dgl.datasets.catalogue import load_dataset
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.splits import official_splits
from egt_dgl.errors import InputError, match_name
from egt_dgl.nn.models.architectures import MODELS, warn_of_ignored
from egt_dgl.studies.plan import try_user_functions
from egt_dgl.studies.spec import Toml
from egt_dgl.studies.tuned_file import TunedStudy, recorded_trials
from egt_dgl.studies.tuning import Budget, Search, fixed_settings
from egt_dgl.tasks import find_task
from egt_dgl.training.devices import announce, choose_device
from egt_dgl.training.metrics import metric_setting
from egt_dgl.training.preparation import check_fit
from egt_dgl.utils.files import lock_on
from egt_dgl.utils.user_code import CODE_SETTINGS, Code


def main(arguments: Namespace) -> None:
    """Search each model's settings by validation, and write the best ones as a study file."""
    out, device, pinned = arguments.out, choose_device(arguments.device), setting_options(arguments)
    if out.suffix != ".toml":
        raise InputError(f"--out must name a .toml file, not {out}")
    models = list(dict.fromkeys(match_name("model", name, MODELS) for name in arguments.models))
    budget = Budget(*(getattr(arguments, key) for key in Budget._fields))
    datasets, sources = _datasets(arguments)
    searches: dict[tuple[str, str], Search] = {}
    for name, data in datasets.items():
        fixed = fixed_settings(data, pinned)
        for model in models:
            try_user_functions(MODELS[model], data, fixed)
            check_fit(data, MODELS[model], fixed, model)
            warn_of_ignored(model, pinned, pools=find_task(data.task).head.pools)
        official_splits(data, fixed)
        metric = metric_setting(data, fixed, seed=0) if name in sources else {}
        searches |= {(name, x): Search(data, x, pinned | metric, budget, arguments.journal) for x in models}
    study_after = partial(_study, searches, sources, out.parent.resolve())
    _earlier(arguments, models, datasets, study_after)  # refused now, not after the search
    announce(device)
    for (name, model), search in searches.items():
        with tqdm(total=budget.trials, desc=f"{model} on {name}", unit="trial", disable=None) as bar:
            search.run(device, partial(_show, bar, search.metric.text))
    new = study_after(budget.trials)
    assert new
    with lock_on(out):
        earlier, keep_old = _earlier(arguments, models, datasets, study_after)  # it may have changed meanwhile
        if kept := (earlier.extended(new) if earlier else new).write(out, keep_old):
            print(f"What {out} held is kept as {kept}")
    print(*new.header[1:], f"Written to {out}; score it on the test set with: egt run {out}", sep="\n")


def _show(bar: tqdm, text: Callable[[float], str], done: int, best: float | None) -> None:
    bar.set_postfix_str("" if best is None else f"best validation {text(best)}")
    bar.update(min(done, bar.total) - bar.n)


def _study(searches: dict[tuple[str, str], Search], sources: Toml, folder: Path, trials: int) -> TunedStudy | None:
    """Return the study that the journals give after so many trials, or None if they hold fewer.

    The study's paths are relative to `folder`.
    """
    settings: Toml = {}
    scores = []
    for (name, model), search in searches.items():
        if not (best := search.best(trials)):
            return None
        settings.setdefault(name, search.fixed.changes())[model] = best[0]
        for key in CODE_SETTINGS:
            if isinstance(code := getattr(getattr(search.fixed, key), "origin", None), Code):
                settings[name][key] = f"{os.path.relpath(code.path, folder)}:{code.name}"
        scores.append(f"{model} on {' '.join(name.split())}: {search.metric.text(best[1])}")
    models = list(dict.fromkeys(model for _, model in searches))
    return TunedStudy.of(search.budget._replace(trials=trials), models, sources, settings, scores)


def _earlier(
    arguments: Namespace, models: list[str], datasets: Collection[str], study_after: Callable[[int], TunedStudy | None]
) -> tuple[TunedStudy | None, bool]:
    """Return the study to add to, if any, and whether overwriting the file would lose something.

    A resumed search may update its own file, as long as that holds only what its journals give.
    """
    out = arguments.out
    if not out.exists():
        return None, False
    if arguments.append:
        earlier = TunedStudy.to_extend(out, models, datasets)
        return earlier, not earlier.matches_file(out)
    trials = recorded_trials(out)
    if trials and trials <= arguments.trials and (own := study_after(trials)) and own.matches_file(out):
        return None, False
    if arguments.force:
        return None, True
    cause = "it holds another search, more trials or edits" if trials else "egt tune did not write it"
    raise InputError(f"{out} exists, and {cause}; choose another --out, or pass --append, or --force to set it aside")


def _datasets(arguments: Namespace) -> tuple[dict[str, Dataset], Toml]:
    if bool(arguments.datasets) == bool(source_options(arguments)):
        raise InputError("give either --datasets, or your own data as for egt train")
    if arguments.datasets:
        return {data.name: data for data in map(load_dataset, arguments.datasets)}, {}
    (source, data), folder = read_labelled(arguments), arguments.out.parent.resolve()  # where a study's paths start
    options = source.model_dump(mode="json", exclude_defaults=True)
    for key, given in source:
        if key == "split" and source.split_file and source.split_file.exists():
            given = source.split_file
        if isinstance(given, Path) and (given.exists() or given.suffix):
            options[key] = os.path.relpath(given.resolve(), folder)
        elif isinstance(given, tuple) and given and isinstance(given[0], Path):
            options[key] = [os.path.relpath(path.resolve(), folder) for path in given]
    return {data.name: data}, {data.name: options}
