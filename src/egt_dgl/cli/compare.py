"""The command `egt compare` trains one model with several activations or scores, and judges the differences."""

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
from egt_dgl.nn.models.architectures import MODELS, warn_of_ignored
from egt_dgl.nn.models.score import try_score
from egt_dgl.settings import EGTSettings, Settings
from egt_dgl.studies.plan import Loaded, RunOptions, data_key
from egt_dgl.studies.spec import REFINEMENT, Toml, find_study, parse_study, read_study
from egt_dgl.studies.variants import VARIED_MODELS, activation_baselines, model_variants
from egt_dgl.training.metrics import metric_setting
from egt_dgl.utils.user_code import with_code

_RUNS = 5
_GRAPHS = "connected8"
_FLAGS = {"activation": "--activation", "score": "--score", "replace_softmax": "--activation"}


def main(arguments: Namespace) -> int:
    """Build the study that the arguments describe, run it, and return the exit status."""
    pinned, model = setting_options(arguments), match_name("model with attention", arguments.model, VARIED_MODELS)
    for key in sorted(pinned.keys() & _FLAGS.keys()):
        raise InputError(f"{key} is chosen with {_FLAGS[key]}, not with --set")
    if model == "EGT" and not (arguments.activations or arguments.scores):
        raise InputError("give something to compare: --activation, --score, or a --model such as GAT")
    warn_of_ignored(model, pinned)
    baselines, variants = activation_baselines(model), model_variants(model, arguments.activations, arguments.scores)
    datasets, sources, loaded = _datasets(arguments)
    beside = f"sigmoid ({next(iter(baselines))}) and softmax"
    content: Toml = {
        "title": f"{', '.join(variants)} beside {beside}" if variants else f"{model} with {beside}",
        "datasets": list(datasets),
        "models": list(baselines | variants),
        "baselines": list(baselines),
        "seeds": arguments.seeds or _RUNS,
        "max_runs": {} if arguments.seeds else dict.fromkeys(datasets, _RUNS),
        "data": sources,
        "model": {name: table for name, table in (baselines | variants).items() if table},
        "settings_for": {name: _settings(model, data, name not in sources, pinned) for name, data in datasets.items()},
    }
    if arguments.expressivity:
        _add_small_graphs(content, pinned)
    names = [model] * (model != "EGT") + [name.removeprefix(f"{model}-") for name in variants if name != model]
    path = Path("-".join(["compare", *(names or [model])]) + ".toml")
    study = parse_study(content, path, where="egt compare")
    return run_studies({path: study}, RunOptions(backend=arguments.backend), arguments, loaded)


def _datasets(arguments: Namespace) -> tuple[dict[str, Dataset], Toml, Loaded]:
    """Return the data sets by name, the sources of those that are the user's own, and all by their `data_key`."""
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


def _settings(model: str, data: Dataset, is_named: bool, pinned: Toml) -> Toml:
    """Return the paper's settings on its own sets, so that its tables share the runs, and else those of `egt train`."""
    for table in (read_study(find_study(name)) for name in ("table4", "table2")):
        if is_named and data.name in table.datasets:
            return {**table.settings, **pinned}
    metric = {} if is_named else metric_setting(data, base_settings(data, pinned), seed=0)
    settings = base_settings(data, {**metric, **pinned}).changes()
    ignored = [] if model == "EGT" else MODELS[model].ignored_settings(settings)
    return {**{key: value for key, value in settings.items() if key not in ignored}, **pinned}


def _add_small_graphs(content: Toml, pinned: Toml) -> None:
    """Add the study `expressivity`'s count of unseparated graphs, with the user's settings for the attention."""
    of_attention = {key: value for key, value in pinned.items() if key in EGTSettings.model_fields}
    content["settings_for"][_GRAPHS] = {**read_study(find_study("expressivity")).settings, **of_attention}
    for name, table in content["model"].items():
        try:
            try_score(
                Settings().updated(with_code({**content["settings_for"][_GRAPHS], "score": table.get("score")})), False
            )
        except InputError:  # The score needs edge features, or fails again when the runs are planned.
            content["model"][name] = {**table, "except_on": [_GRAPHS]}
    content["model"][REFINEMENT] = {"except_on": list(content["datasets"])}
    content["max_runs"][_GRAPHS] = 1
    content["datasets"].append(_GRAPHS)
    content["models"].append(REFINEMENT)
