"""`egt tune`."""

import os
from argparse import Namespace
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product, takewhile
from pathlib import Path

import tomli_w
from tqdm import tqdm

from egt_dgl.cli.arguments import setting_options
from egt_dgl.cli.data_options import source_options
from egt_dgl.cli.train import read_labelled
from egt_dgl.datasets.catalogue import load_dataset
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.splits import official_splits
from egt_dgl.devices import announce, choose_device
from egt_dgl.errors import InputError, match_name
from egt_dgl.files import write_text
from egt_dgl.metrics import METRICS
from egt_dgl.nn.models.architectures import MODELS, warn_of_ignored
from egt_dgl.studies.spec import Toml, parse_study, read_toml
from egt_dgl.studies.tuning import Budget, fixed_settings, journal_path, tune
from egt_dgl.tasks import find_task
from egt_dgl.training.metrics import metric_of, warn_of_skew
from egt_dgl.training.preparation import check_fit

_MARK = "# Written by `egt tune`"


def main(arguments: Namespace) -> None:
    out, device, pinned = arguments.out, choose_device(arguments.device), setting_options(arguments)
    if out.suffix != ".toml":
        raise InputError(f"--out must name a .toml file, not {out}")
    if out.exists() and not arguments.force and not out.read_bytes().removeprefix(BOM_UTF8).startswith(_MARK.encode()):
        raise InputError(f"{out} exists, and egt tune did not write it; choose another --out, or pass --force")
    models = list(dict.fromkeys(match_name("model", name, MODELS) for name in arguments.models))
    datasets, sources = _datasets(arguments)
    fixed = {name: fixed_settings(data, pinned) for name, data in datasets.items()}
    for name, data in datasets.items():
        for model in models:
            check_fit(data, MODELS[model], fixed[name], model)
            warn_of_ignored(model, pinned, pools=find_task(data.task).head.pools)
        official_splits(data, fixed[name])
        warn_of_skew(data, fixed[name])
    if arguments.append:
        _earlier(out, models, datasets)  # refused now, not after the search
    budget = Budget(*(getattr(arguments, key) for key in Budget._fields))
    limits = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in budget._asdict().items())
    lines = [f"{_MARK} with {limits}."]
    lines.append("# The search saw validation scores alone, on the one split that this study uses. Its best:")
    chosen: dict[str, Toml] = {name: fixed[name].changes() for name in datasets}
    announce(device)
    for (name, data), model in product(datasets.items(), models):
        text = METRICS[metric_of(data, fixed[name])].text
        with tqdm(total=budget.trials, desc=f"{model} on {name}", unit="trial") as bar:
            log = journal_path(data, model, pinned, budget, arguments.journal)
            chosen[name][model], score = tune(data, model, pinned, budget, log, device, partial(_show, bar, text))
        lines.append(f"#   {model} on {' '.join(name.split())}: {text(score)}")
    header, study = _earlier(out, models, datasets) if arguments.append else ([], {})
    study = {"title": "Tuned models", "datasets": [], "models": models, "seeds": 3, **study}
    study["datasets"] += datasets
    study |= {key: study.get(key, {}) | new for key, new in (("data", sources), ("settings_for", chosen)) if new}
    write_text(out, "\n".join(header + lines) + "\n\n" + tomli_w.dumps(study))
    print(*lines[1:], f"Written to {out}; score it on the test part with: egt run {out}", sep="\n")


def _show(bar: tqdm, text: Callable[[float], str], done: int, best: float | None) -> None:
    bar.set_postfix_str("" if best is None else f"best validation {text(best)}")
    bar.update(min(done, bar.total) - bar.n)


def _earlier(out: Path, models: list[str], datasets: Iterable[str]) -> tuple[list[str], Toml]:
    """The opening comment and the contents of the study to add to; empty if there is none yet."""
    if not out.exists():
        return [], {}
    content = read_toml(out)
    study = parse_study(content, out)
    if set(study.models) != set(models):
        raise InputError(f"--append: {out} compares {', '.join(study.models)}; give the same --models")
    if shared := [name for name in datasets if name in study.datasets]:
        raise InputError(f"--append: {out} already holds {', '.join(shared)}")
    header = takewhile(lambda line: line.startswith("#"), out.read_text(encoding="utf-8-sig").splitlines())
    return list(header), content


def _datasets(arguments: Namespace) -> tuple[dict[str, Dataset], Toml]:
    if bool(arguments.datasets) == bool(source_options(arguments)):
        raise InputError("give either --datasets, or your own data as for egt train")
    if arguments.datasets:
        return {data.name: data for data in map(load_dataset, arguments.datasets)}, {}
    (source, data), folder = read_labelled(arguments), arguments.out.parent.resolve()  # where a study's paths start
    options = source.model_dump(mode="json", exclude_defaults=True)
    paths = {key: path for key, path in source if isinstance(path, Path) and (path.exists() or path.suffix)}
    if source.split_file and source.split_file.exists():
        paths["split"] = source.split_file
    options |= {key: os.path.relpath(path.resolve(), folder) for key, path in paths.items()}
    return {data.name: data}, {data.name: options}
