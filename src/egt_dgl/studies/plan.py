"""This module expands a study and the command's options into runs, and checks them all before any starts."""

from dataclasses import dataclass, field, replace
from itertools import islice, product
from pathlib import Path

from egt_dgl.compat.fingerprints import former_fingerprints
from egt_dgl.datasets.catalogue import load_dataset
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.sources import Source
from egt_dgl.datasets.splits import official_splits, with_scaffold_shares
from egt_dgl.errors import InputError, MissingData, TooLarge
from egt_dgl.nn.models.activation import try_activation
from egt_dgl.nn.models.architectures import MODELS, SCORE, Architecture
from egt_dgl.nn.models.score import try_score
from egt_dgl.settings import Settings
from egt_dgl.studies.probes import PROBES
from egt_dgl.studies.run import DataFacts, Run
from egt_dgl.studies.spec import KERNEL, Study
from egt_dgl.training.preparation import check_fit
from egt_dgl.training.wl_kernel import check_kernel


@dataclass(frozen=True)
class RunOptions:
    """These options of `egt run` narrow or change a study. An empty filter selects everything."""

    datasets: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    epochs: int | None = None
    seeds: int | None = None
    backend: str = "auto"
    precision: str | None = None


@dataclass
class Plan:
    """A plan holds a study's runs and their data."""

    runs: list[Run] = field(default_factory=list)
    data: dict[str, Dataset] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # a message for each data set that could not be loaded


Loaded = dict[str, Dataset]
"""This maps a `data_key` to a data set that has been read."""


def data_key(name: str, source: Source | None, folder: Path) -> str:
    """Return the key under which a data set is shared between plans."""
    return name if source is None else repr((name, source, folder))


def make_plan(study: Study, folder: Path, options: RunOptions, loaded: Loaded | None = None) -> Plan:
    """Plan the study whose file lies in `folder`. Plans that are given the same `loaded` share their data sets."""
    models = [name for name in study.models if name in (options.models or study.models)]
    own = {name: layer for name in models if (layer := study.user_layer(name))}
    architectures = {name: own[name].architecture() if name in own else MODELS.get(study.base(name)) for name in models}
    plan, loaded, runs = Plan(), {} if loaded is None else loaded, {}
    for name in (name for name in study.datasets if name in (options.datasets or study.datasets)):
        source = study.data.get(name)
        key = data_key(name, source, folder)
        try:
            data = loaded.get(key) or (source.load(folder) if source else load_dataset(name))
            plan.data[name] = loaded[key] = data if data.name == name else replace(data, name=name)
        except (MissingData, TooLarge) as error:
            plan.missing.append(str(error))
    former = {name: former_fingerprints(data) for name, data in plan.data.items()}
    for name, model, _, changes in study.changes():
        if name not in plan.data or model not in models:
            continue
        data, base, architecture, backend = plan.data[name], study.base(model), architectures[model], "auto"
        if architecture and data.metric not in PROBES:
            changes |= {key: value for key in ("epochs", "precision") if (value := getattr(options, key))}
            backend = options.backend if architecture.has_backend else "dgl" if architecture.needs_dgl else "auto"
        settings = Settings().updated(with_scaffold_shares(data, changes))
        _check(model, base, architecture, data, settings)
        official = official_splits(data, settings)
        facts = DataFacts(data.fingerprint, former[name], data.edge_features is not None, len(official))
        repeats = product(range(options.seeds or study.seeds), official or range(settings.folds or 1))
        for seed, fold in islice(repeats, None if options.seeds else study.max_runs.get(name)):
            run = Run(name, model, base, settings, seed, fold, backend, facts, own.get(model))
            runs[run.id()] = run  # the points of a sweep may share one
    size = {name: data.num_nodes + data.edges.shape[1] / 10 for name, data in plan.data.items()}
    plan.runs = sorted(runs.values(), key=lambda run: (size[run.dataset], models.index(run.model)))
    return plan


def try_user_functions(architecture: Architecture, data: Dataset, settings: Settings) -> None:
    """Refuse a user's activation or score that fails when it is called as this model will call it."""
    try_activation(settings)
    if SCORE in architecture.takes:
        traits = architecture.traits  # Attention within whole graphs is over pairs, which have no features.
        try_score(settings, data.edge_features is not None and traits.edge_feat and not traits.sizes)


def _check(model: str, base: str, architecture: Architecture | None, data: Dataset, settings: Settings) -> None:
    if architecture:
        try_user_functions(architecture, data, settings)
        check_fit(data, architecture, settings, model, labels=data.metric not in PROBES)
    elif settings.leak_weights:
        raise InputError(f"{model} has no weights for leak_weights to carry")
    elif base == KERNEL:
        check_kernel(data, settings)
    elif data.metric != "pairs":
        raise InputError(f"{model} compares unlabelled graphs, such as a graph6 file's; {data.name} holds none")
