"""`egt compare`: a study of some activations beside sigmoid and softmax, from a command line."""

from argparse import Namespace
from pathlib import Path

from egt_dgl.automl.recipes import base_settings
from egt_dgl.cli.arguments import setting_options
from egt_dgl.cli.data_options import source_options
from egt_dgl.cli.run import run_studies
from egt_dgl.cli.train import read_labelled
from egt_dgl.datasets.catalogue import load_dataset
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import InputError, match_name
from egt_dgl.settings import ACTIVATIONS, EGTSettings
from egt_dgl.studies.plan import Loaded, RunOptions, data_key
from egt_dgl.studies.spec import REFINEMENT, Toml, find_study, parse_study, read_study
from egt_dgl.training.metrics import metric_setting
from egt_dgl.utils.user_code import names_code

_BUILT_IN = {"sigmoid": "EGT", "softmax": "EGT-softmax", "tanh": "EGT-tanh"}
_BASELINES = ["EGT", "EGT-softmax"]
_RUNS = 5
_GRAPHS = "connected8"


def main(arguments: Namespace) -> int:
    pinned, models = setting_options(arguments), _models(arguments.activations)
    if "activation" in pinned:
        raise InputError("name the activations with --activation, not with --set")
    datasets, sources, loaded = _datasets(arguments)
    content: Toml = {
        "title": f"{', '.join(models)} beside sigmoid (EGT) and softmax",
        "datasets": list(datasets),
        "models": list(dict.fromkeys([*_BASELINES, *models])),
        "baselines": _BASELINES,
        "seeds": arguments.seeds or _RUNS,
        "max_runs": {} if arguments.seeds else dict.fromkeys(datasets, _RUNS),
        "data": sources,
        "model": {name: {"base": "EGT", "activation": x} for name, x in models.items() if x not in _BUILT_IN},
        "settings_for": {name: _settings(data, name not in sources, pinned) for name, data in datasets.items()},
    }
    if arguments.expressivity:
        _add_small_graphs(content, pinned)
    path = Path("-".join(["compare", *(name.removeprefix("EGT-") for name in models)]) + ".toml")
    study = parse_study(content, path, where="egt compare")
    return run_studies({path: study}, RunOptions(backend=arguments.backend), arguments, loaded)


def _models(activations: list[str]) -> dict[str, str]:
    """For each, a model's name and the value of its setting `activation`."""
    taken = {f"EGT-{name.replace('_', '-')}" for name in ACTIVATIONS}
    models: dict[str, str] = {}
    for given in dict.fromkeys(activations):
        if not names_code(given):
            name = match_name("activation", given.replace("-", "_"), [*ACTIVATIONS, "FILE.py:NAME"])
            models[_BUILT_IN.get(name, f"EGT-{name.replace('_', '-')}")] = name
            continue
        file, _, name = given.rpartition(":")
        choices = [f"EGT-{name}", *(f"EGT-{Path(file).stem}-{name}{suffix}" for suffix in ("", f"-{len(models)}"))]
        models[next(x for x in choices if x.casefold() not in map(str.casefold, [*taken, *models]))] = given
    return models


def _datasets(arguments: Namespace) -> tuple[dict[str, Dataset], Toml, Loaded]:
    """The data sets by name, the sources of those that are not just named, and what need not be read again."""
    has_options = bool(source_options(arguments))
    if not arguments.data and not has_options:
        raise InputError("give --data, such as --data cora photo, or your own data as for egt train")
    datasets, sources, loaded = {}, {}, Loaded()
    for given in dict.fromkeys(arguments.data) or [None]:
        source = None
        if given and not has_options and not (Path(given).suffix or len(Path(given).parts) > 1 or Path(given).exists()):
            data = load_dataset(given)
        else:
            source, data = read_labelled(Namespace(**{**vars(arguments), "path": given}))
            sources[data.name] = source
        if data.name in datasets:
            raise InputError(f"--data: two data sets are called {data.name}")
        datasets[data.name] = loaded[data_key(data.name, source, Path())] = data
    return datasets, sources, loaded


def _settings(data: Dataset, is_named: bool, pinned: Toml) -> Toml:
    """The paper's on its own sets, so that its tables share their runs, and elsewhere those of `egt train`."""
    for table in (read_study(find_study(name)) for name in ("table4", "table2")):
        if is_named and data.name in table.datasets:
            return {**table.settings, **pinned}
    metric = {} if is_named else metric_setting(data, base_settings(data, pinned), seed=0)
    return {**base_settings(data, {**metric, **pinned}).changes(), **pinned}


def _add_small_graphs(content: Toml, pinned: Toml) -> None:
    """The count of the study `expressivity`, with those of the user's settings that shape the attention."""
    of_attention = {key: value for key, value in pinned.items() if key in EGTSettings.model_fields}
    content["settings_for"][_GRAPHS] = {**read_study(find_study("expressivity")).settings, **of_attention}
    content["model"][REFINEMENT] = {"except_on": list(content["datasets"])}
    content["max_runs"][_GRAPHS] = 1
    content["datasets"].append(_GRAPHS)
    content["models"].append(REFINEMENT)
