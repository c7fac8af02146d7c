"""From a study and the command's options to its runs, all checked before any starts."""

from dataclasses import dataclass, field, replace
from itertools import islice, product
from pathlib import Path

import torch

from egt_dgl.attention.backends.choice import choose_backend
from egt_dgl.datasets.catalogue import load_dataset
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.splits import official_splits
from egt_dgl.errors import InputError, MissingData, TooLarge, match_name
from egt_dgl.nn.models.architectures import MODELS, Architecture
from egt_dgl.settings import Settings
from egt_dgl.studies import costs
from egt_dgl.studies.own_layer import OwnLayer
from egt_dgl.studies.probes import PROBES
from egt_dgl.studies.run import DataFacts, Run
from egt_dgl.studies.spec import KERNEL, REFINEMENT, Study
from egt_dgl.training.devices import check_dgl, parse_device
from egt_dgl.training.problem import check_fit
from egt_dgl.training.wl_kernel import check_kernel


@dataclass(frozen=True)
class RunOptions:
    """What `egt run` may narrow or change. An empty filter takes everything."""

    datasets: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    epochs: int | None = None
    seeds: int | None = None
    device: str = "cpu"
    backend: str = "auto"
    precision: str | None = None


@dataclass
class Plan:
    runs: list[Run] = field(default_factory=list)
    data: dict[str, Dataset] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # a message for each data set that could not be had

    def seconds(self, run: Run) -> float:
        return costs.seconds(run, self.data[run.dataset])


def chosen(kind: str, names: tuple[str, ...], valid: list[str]) -> list[str]:
    return list(dict.fromkeys(match_name(kind, name, valid) for name in names)) or valid


def make_plan(
    study: Study, folder: Path, options: RunOptions, *, remote: bool = False, loaded: dict[str, Dataset] | None = None
) -> Plan:
    """`folder` holds the study file. With `remote`, the runs go to machines whose GPUs cannot be checked here.

    Plans that are given the same `loaded` share the named data sets through it.
    """
    datasets, models = (
        chosen("data set", options.datasets, study.datasets),
        chosen("model", options.models, study.models),
    )
    own = {name: OwnLayer.read(study.model[name], folder) for name in models if not study.base(name)}
    architectures = {
        name: own[name].architecture() if name in own else MODELS[study.base(name)]
        for name in models
        if study.base(name) not in (KERNEL, REFINEMENT)
    }
    if remote and options.device == "cuda":
        device, backend = torch.device("cuda"), "triton" if options.backend == "auto" else options.backend
    else:
        device = parse_device(options.device)
        check_dgl(architectures, device)
        backend = choose_backend(options.backend, device)

    plan, loaded = Plan(), {} if loaded is None else loaded
    for name in datasets:
        try:
            if name in study.data:
                plan.data[name] = replace(study.data[name].load(folder), name=name)
            else:
                plan.data[name] = loaded[name] = loaded.get(name) or replace(load_dataset(name), name=name)
        except (MissingData, TooLarge) as error:
            plan.missing.append(str(error))
    runs = {}
    for cell in study.cells():
        if cell.dataset not in plan.data or cell.model not in models:
            continue
        data, architecture = plan.data[cell.dataset], architectures.get(cell.model)
        trained = architecture and data.metric not in PROBES
        overrides = {"epochs": options.epochs, "precision": options.precision} if trained else {}
        settings = cell.settings.updated({key: value for key, value in overrides.items() if value})
        base = study.base(cell.model)
        runs_on, kind = _where(cell.model, base, architecture, data, settings, backend, device)
        asked_for = options.backend != "auto" and architecture and architecture.has_backend and trained
        official = official_splits(data, settings)
        repeats = product(range(options.seeds or study.seeds), official or range(settings.folds or 1))
        for seed, fold in islice(repeats, None if options.seeds else study.max_runs.get(cell.dataset)):
            run = Run(
                cell.dataset,
                cell.model,
                base,
                settings,
                seed,
                fold,
                backend=runs_on,
                any_backend=not asked_for,
                device=kind,
                data=DataFacts.of(data, len(official)),
                own=own.get(cell.model),
            )
            runs[run.id] = run
    size = {name: data.num_nodes + data.edges.shape[1] / 10 for name, data in plan.data.items()}
    plan.runs = sorted(runs.values(), key=lambda run: (size[run.dataset], models.index(run.model)))
    return plan


def _where(
    model: str,
    base: str,
    architecture: Architecture | None,
    data: Dataset,
    settings: Settings,
    backend: str,
    device: torch.device,
) -> tuple[str, str]:
    """The backend and the kind of device that such a run really uses, if it can run at all."""
    if settings.leak_weights and architecture is None:
        raise InputError(f"{model} has no weights for leak_weights to carry")
    if base == KERNEL:
        check_kernel(data, settings)
        return "numpy", "cpu"
    if architecture is None:
        if data.metric != "pairs":
            raise InputError(f"{model} compares unlabelled graphs, such as a graph6 file's; {data.name} holds none")
        return "numpy", "cpu"
    check_fit(data, architecture, settings, model, labels=data.metric not in PROBES)
    if data.metric in PROBES:  # in float64, which only the CPU backends take
        backend, device = choose_backend("auto", torch.device("cpu")), torch.device("cpu")
    if not architecture.has_backend:
        backend = "dgl" if architecture.needs_dgl else "torch"
    return backend, device.type


Options = RunOptions
