"""This module reads study files, which say which models run on which data and with which settings."""

import tomllib
from collections.abc import Iterator
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from egt_dgl.datasets.catalogue import NAMED
from egt_dgl.datasets.generated import GENERATED
from egt_dgl.datasets.io.files import reading
from egt_dgl.datasets.sources import Source
from egt_dgl.errors import InputError, SettingsWarning, match_name, warn
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records.runs import MARGIN, Cell, Layout, Point, Rule, SettingValues
from egt_dgl.settings import DEFAULTS, Count, Settings, check_keys, validated
from egt_dgl.studies.user_layer import UserLayer
from egt_dgl.utils.user_code import UserFunction, read_function, with_code

EXPERIMENTS = Path(str(files("egt_dgl.experiments")))
KERNEL, REFINEMENT = "WL-SVM", "1-WL"
_NAMES = [*MODELS, KERNEL, REFINEMENT]
_MODEL_KEYS = ("base", "layer", "options", "block", "except_on")

Toml = dict[str, Any]


class Study(BaseModel):
    """A study holds the contents of a study file. `docs/guides/studies.md` describes each key."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    title: str = ""
    paper_table: int | None = None
    datasets: list[str] = Field(min_length=1)
    models: list[str] = Field(min_length=1)
    seeds: Count = 3
    max_runs: dict[str, Count] = {}
    rule: Rule = "validation"
    baselines: list[str] = []
    margin: float = Field(default=MARGIN, ge=0, allow_inf_nan=False)
    settings: SettingValues = {}
    sweep: dict[str, list] = {}
    model: dict[str, Toml] = {}
    data: dict[str, Source] = {}
    settings_for: dict[str, Toml] = {}
    _user_layers: dict[str, UserLayer] = PrivateAttr(default_factory=dict)

    def user_layer(self, model: str) -> UserLayer | None:
        """Return the user's layer of this model, or None for a built-in model."""
        return self._user_layers.get(model)

    def base(self, model: str) -> str:
        """Return the built-in model that `model` is or varies, or an empty string for a user's layer."""
        options = self.model.get(model, {})
        return "" if "layer" in options else match_name("model", str(options.get("base", model)), _NAMES)

    def cells(self) -> Iterator[Cell]:
        """Yield the cells, each with its checked settings that differ from the defaults."""
        for dataset, model, point, changes in self.changes():
            yield Cell(dataset, model, point, Settings().updated(changes, f"{model} on {dataset}").changes())

    def changes(self) -> Iterator[Cell]:
        """Yield the cells with their settings as the file gives them, less those that a user's layer does not take."""
        points: list[Point | None] = [(key, value) for key, values in self.sweep.items() for value in values]
        for dataset, model in product(self.datasets, self.models):
            options, here = self.model.get(model, {}), self.settings_for.get(dataset, {})
            if dataset.casefold() in map(str.casefold, options.get("except_on", [])):
                continue
            settings = {
                **self.settings,
                **_shared(here),
                **{key: value for key, value in options.items() if key not in _MODEL_KEYS},
                **here.get(model, {}),
            }
            for point in points or [None]:
                changes = {**settings, **dict([point] if point else [])}
                if own := self.user_layer(model):
                    changes = _used_by(own, changes, f"{model} on {dataset}")
                if point and isinstance(point[1], UserFunction):
                    point = point[0], point[1].name
                yield Cell(dataset, model, point, changes)

    def layout(self, built_in: bool) -> Layout:
        """Return what the study asks for, as reports read it.

        If a user's study names no baselines, they are its built-in models, or the first model if all or none are built
        in.
        """
        about, baselines = (self.title, self.paper_table, built_in, self.rule), self.baselines
        if not baselines and not built_in:
            plain = [name for name in self.models if name in _NAMES]
            baselines = plain if 0 < len(plain) < len(self.models) else self.models[:1]
        return Layout(*about, self.seeds, self.max_runs, list(self.sweep), list(self.cells()), baselines, self.margin)


def _shared(table: Toml) -> Toml:
    """Return those settings of a data set's table in `settings_for` that apply to all models."""
    return {key: value for key, value in table.items() if not isinstance(value, dict)}


def _used_by(layer: UserLayer, changes: Toml, where: str) -> Toml:
    settings = Settings().updated(changes, where)
    unused = set(layer.unused(changes, settings.virtual_node))
    if settings.width % DEFAULTS["heads"]:  # no settings are valid with this width and the default
        unused.discard("heads")
    return {key: value for key, value in changes.items() if key not in unused}


def built_in_studies() -> list[str]:
    """Return the names of the studies that ship with the package."""
    return sorted(path.stem for path in EXPERIMENTS.glob("*.toml"))


def find_study(name: str) -> Path:
    """Return the path of a TOML file, or of the built-in study of this name."""
    if name.lower().endswith(".toml"):
        return Path(name)
    return EXPERIMENTS / f"{match_name('study', name, built_in_studies())}.toml"


def read_toml(path: Path) -> Toml:
    """Read a TOML file, and name it in any error."""
    with reading(path):
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def read_study(path: Path) -> Study:
    """Read and check a study file, and warn of settings that change nothing."""
    study = parse_study(content := read_toml(path), path)
    _check_settings_are_used(study, content, path)
    return study


def parse_study(content: Toml, path: Path, where: str = "") -> Study:
    """Check every key and name, give the names their proper letter case, and read the code that the study names."""
    where = where or str(path)
    check_keys(content, {"extends": None, **Study.model_fields}, where)
    content = _extended(content)
    for name, source in content["data"].items() if isinstance(content.get("data"), dict) else ():
        if isinstance(source, dict):
            check_keys(source, Source.model_fields, f"{where}: [data.{name}]")
    study = validated(Study, content, where)
    try:
        study = _with_user_code(_with_proper_names(study), path.parent)
        for name, options in study.model.items():
            check_keys(options, {**dict.fromkeys(_MODEL_KEYS), **Settings.model_fields}, f"[model.{name}]")
            study.base(name)
        check_keys(study.settings, Settings.model_fields, "[settings]")
        check_keys(study.sweep, Settings.model_fields, "[sweep]")
        for key, values in study.sweep.items():
            if not values or len({repr(value) for value in values}) < len(values):
                raise InputError(f"[sweep]: {key} needs a list of distinct values")
        for name in study.models:
            if not study.base(name):
                given = {key for cell in study.changes() if cell.model == name for key in cell.settings}
                study._user_layers[name] = UserLayer.read(study.model[name], path.parent, given)
        list(study.cells())
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return study


def _extended(content: Toml) -> Toml:
    """Add what the study inherits from the built-in study that it `extends`."""
    if "extends" not in content:
        return content
    name = match_name("study", str(content["extends"]), built_in_studies())
    base = _extended(read_toml(EXPERIMENTS / f"{name}.toml"))
    base = {key: value for key, value in base.items() if key not in ("title", "paper_table")}
    both = [key for key in ("settings", "model") if isinstance(content.get(key), dict)]
    merged = {**base, **content, **{key: {**base.get(key, {}), **content[key]} for key in both}}
    return {key: value for key, value in merged.items() if key != "extends"}


def _with_user_code(study: Study, folder: Path) -> Study:
    """Replace each setting of the form "file.py:name" by its code."""

    def read(table: Toml) -> Toml:
        return {
            key: read(x) if isinstance(x, dict) and key != "options" else x
            for key, x in with_code(table, folder).items()
        }

    tables = {key: read(getattr(study, key)) for key in ("settings", "model", "settings_for")}
    sweep = {key: [read_function(x, folder) for x in values] for key, values in study.sweep.items()}
    return study.model_copy(update={**tables, "sweep": sweep})


def _check_settings_are_used(study: Study, content: Toml, path: Path) -> None:
    """Check that a model's own settings change that model, and that a shared one changes at least one model.

    Only `content`, the study's own file, is checked, as the user did not write what it inherits through `extends`.
    """
    own = [name.casefold() for name in content.get("model", {})]
    tables = [(name, study.models, content.get(name, {})) for name in ("settings", "sweep")]
    tables += [(f"model.{name}", [name], given) for name, given in study.model.items() if name.casefold() in own]
    for dataset, table in study.settings_for.items():
        if dataset.casefold() in map(str.casefold, content.get("settings_for", {})):
            tables.append((f"settings_for.{dataset}", study.models, _shared(table)))
        tables += [(f"settings_for.{dataset}.{name}", [name], x) for name, x in table.items() if isinstance(x, dict)]
    for where, models, given in tables:
        unread = {model: _ignored(study, model, given) for model in models}
        ignored = [key for key in given if all(key in keys for keys in unread.values())]
        for model in filter(study.user_layer, models):
            if refused := ", ".join(unread[model] if where == "sweep" else ignored):
                advice = "give its layer a parameter of that name that its options do not fill, or drop the setting"
                raise InputError(f"{path}: [{where}]: {model} cannot take {refused}; {advice}")
        if ignored:
            who = f"{models[0]} ignores" if len(models) == 1 else "all of the study's models ignore"
            warn(f"{path}: [{where}]: {who} these settings: {', '.join(ignored)}", SettingsWarning)


def _ignored(study: Study, model: str, given: Toml) -> list[str]:
    if own := study.user_layer(model):
        return own.unused(given, any(x.settings.get("virtual_node") for x in study.changes() if x.model == model))
    return MODELS[study.base(model)].ignored_settings(given) if study.base(model) in MODELS else []


def _with_proper_names(study: Study) -> Study:
    own = [name for name, options in study.model.items() if "base" in options or "layer" in options]

    def model(name: str) -> str:
        return match_name("model", name, [*own, *_NAMES])

    def dataset(name: str) -> str:
        is_ogb = name.lower().startswith(("ogbg-", "ogbn-", "ogbl-")) and name not in study.data
        if name.lower().replace("_", "-") in NAMED and name.casefold() not in map(str.casefold, study.data):
            name = name.replace("_", "-")  # as the heterophilous sets' files are named
        return name.lower() if is_ogb else match_name("data set", name, [*study.data, *NAMED, *GENERATED])

    names = {
        "datasets": list(dict.fromkeys(map(dataset, study.datasets))),
        "models": list(dict.fromkeys(map(model, study.models))),
        "baselines": list(dict.fromkeys(match_name("baseline", x, map(model, study.models)) for x in study.baselines)),
        "max_runs": {dataset(name): count for name, count in study.max_runs.items()},
        "model": {model(name): options for name, options in study.model.items()},
        "settings_for": {
            dataset(name): {model(key) if isinstance(value, dict) else key: value for key, value in table.items()}
            for name, table in study.settings_for.items()
        },
    }
    return study.model_copy(update=names)
