"""Study files: which models run on which data, and at which settings."""

import tomllib
import warnings
from collections.abc import Iterator, Mapping
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from egt_dgl.datasets.catalogue import NAMED
from egt_dgl.datasets.formats.checks import reading
from egt_dgl.datasets.generated import GENERATED
from egt_dgl.datasets.sources import Source
from egt_dgl.errors import InputError, match_name
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.settings import Count, Settings, check_keys, validated

EXPERIMENTS = Path(str(files("egt_dgl.experiments")))
KERNEL, REFINEMENT = "WL-SVM", "1-WL"
_NAMES = [*MODELS, KERNEL, REFINEMENT]
_MODEL_KEYS = ("base", "layer", "options", "block", "except_on")


class Cell(NamedTuple):
    """One figure of a study's table. `point` is a swept setting and its value."""

    dataset: str
    model: str
    point: tuple[str, Any] | None
    settings: Settings


class Study(BaseModel):
    """The contents of a study file; `docs/studies.md` describes each key."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    title: str = ""
    paper_table: int | None = None
    datasets: list[str] = Field(min_length=1)
    models: list[str] = Field(min_length=1)
    seeds: Count = 3
    max_runs: dict[str, Count] = {}
    rule: Literal["validation", "gin", "train"] = "validation"
    settings: dict[str, Any] = {}
    sweep: dict[str, list[Any]] = {}
    model: dict[str, dict[str, Any]] = {}
    data: dict[str, Source] = {}
    settings_for: dict[str, dict[str, Any]] = {}

    def base(self, model: str) -> str:
        """The built-in model that `model` is, or is a variant of; empty for a user's own layer."""
        options = self.model.get(model, {})
        return "" if "layer" in options else match_name("model", str(options.get("base", model)), _NAMES)

    def cells(self) -> Iterator[Cell]:
        points: list[Any] = [(key, value) for key, values in self.sweep.items() for value in values]
        for dataset, model in product(self.datasets, self.models):
            options, here = self.model.get(model, {}), self.settings_for.get(dataset, {})
            if dataset.casefold() in map(str.casefold, options.get("except_on", [])):
                continue
            settings = {
                **self.settings,
                **{key: value for key, value in here.items() if not isinstance(value, dict)},
                **{key: value for key, value in options.items() if key not in _MODEL_KEYS},
                **here.get(model, {}),
            }
            for point in points or [None]:
                changes = {**settings, **dict([point] if point else [])}
                yield Cell(dataset, model, point, Settings().updated(changes, f"{model} on {dataset}"))

    def layout(self, built_in: bool) -> dict[str, Any]:
        """All that a report needs to know of the study."""
        cells = [{**cell._asdict(), "settings": cell.settings.changes()} for cell in self.cells()]
        about = {"title": self.title, "paper_table": self.paper_table, "built_in": built_in, "rule": self.rule}
        counts = {"seeds": self.seeds, **({"max_runs": self.max_runs} if self.max_runs else {})}
        return {**about, **counts, "sweep": list(self.sweep), "cells": cells}


def built_in_studies() -> list[str]:
    return sorted(path.stem for path in EXPERIMENTS.glob("*.toml"))


def find_study(name: str) -> Path:
    if name.lower().endswith(".toml"):
        return Path(name)
    return EXPERIMENTS / f"{match_name('study', name, built_in_studies())}.toml"


def read_toml(path: Path) -> dict[str, Any]:
    with reading(path):
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def parse_study(content: Mapping[str, Any], path: Path) -> Study:
    """Check every key and name, and give the names their proper letter case."""
    check_keys(content, {"extends": None, **Study.model_fields}, str(path))
    content = _extended(content)
    for name, source in content["data"].items() if isinstance(content.get("data"), dict) else ():
        if isinstance(source, dict):
            check_keys(source, Source.model_fields, f"{path}: [data.{name}]")
    study = validated(Study, content, str(path))
    try:
        study = _with_proper_names(study)
        for name, options in study.model.items():
            check_keys(options, {**dict.fromkeys(_MODEL_KEYS), **Settings.model_fields}, f"[model.{name}]")
            study.base(name)
        check_keys(study.settings, Settings.model_fields, "[settings]")
        check_keys(study.sweep, Settings.model_fields, "[sweep]")
        for key, values in study.sweep.items():
            if not values or len({repr(value) for value in values}) < len(values):
                raise InputError(f"[sweep]: {key} needs a list of distinct values")
        list(study.cells())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return study


def _extended(content: Mapping[str, Any]) -> Mapping[str, Any]:
    """With all that it takes over from the built-in study that it `extends`."""
    if "extends" not in content:
        return content
    name = match_name("study", str(content["extends"]), built_in_studies())
    base = _extended(read_toml(EXPERIMENTS / f"{name}.toml"))
    base = {key: value for key, value in base.items() if key not in ("title", "paper_table")}
    both = [key for key in ("settings", "model") if isinstance(content.get(key), dict)]
    merged = {**base, **content, **{key: {**base.get(key, {}), **content[key]} for key in both}}
    return {key: value for key, value in merged.items() if key != "extends"}


def warn_of_ignored_settings(study: Study, content: Mapping[str, Any], path: Path) -> None:
    """A setting for one model should change that model, and a shared one at least one of the study's.

    `content` is the study's own file: what it takes over through `extends` is not the user's doing.
    """

    def warn(where: str, models: list[str], given: Mapping[str, Any]) -> None:
        bases = [study.base(model) for model in models]
        if not all(base in MODELS for base in bases):
            return
        ignored = [key for key in given if all(key in MODELS[base].ignored_settings(given) for base in bases)]
        if ignored:
            who = f"{models[0]} ignores" if len(models) == 1 else "all of the study's models ignore"
            warnings.warn(f"{path}: {where}: {who} these settings: {', '.join(ignored)}", stacklevel=1)

    for table in ("settings", "sweep"):
        warn(f"[{table}]", study.models, content.get(table, {}))
    for model, given in study.model.items():
        if model.casefold() in map(str.casefold, content.get("model", {})):
            warn(f"[model.{model}]", [model], given)
    for dataset, by_model in study.settings_for.items():
        for model, given in by_model.items():
            if isinstance(given, dict):
                warn(f"[settings_for.{dataset}.{model}]", [model], given)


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
        "max_runs": {dataset(name): count for name, count in study.max_runs.items()},
        "model": {model(name): options for name, options in study.model.items()},
        "settings_for": {
            dataset(name): {model(key) if isinstance(value, dict) else key: value for key, value in table.items()}
            for name, table in study.settings_for.items()
        },
    }
    return study.model_copy(update=names)
