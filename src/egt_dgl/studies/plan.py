"""From a study and the command's options to its runs, all checked before any starts."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from egt_dgl.attention.op import choose_backend
from egt_dgl.datasets.catalogue import load_dataset
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import InputError, MissingData, match_name
from egt_dgl.nn.architectures import MODELS, Architecture
from egt_dgl.settings import Settings
from egt_dgl.studies.own_layer import OwnLayer
from egt_dgl.studies.probes import PROBES
from egt_dgl.studies.run import Run
from egt_dgl.studies.spec import KERNEL, REFINEMENT, Study
from egt_dgl.training.devices import check_dgl, parse_device
from egt_dgl.training.problem import check_fit
from egt_dgl.training.wl_kernel import check_kernel


@dataclass(frozen=True)
class Options:
    """What `egt run` may narrow or change. An empty filter takes everything."""

    datasets: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    epochs: int | None = None
    seeds: int | None = None
    device: str = "cpu"
    backend: str = "auto"


@dataclass
class Plan:
    runs: list[Run] = field(default_factory=list)
    data: dict[str, Dataset] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # a message for each data set that could not be had

    def seconds(self, run: Run) -> float:
        """A rough cost on one core, fitted to the reference runs."""
        data, s = self.data[run.dataset], run.settings
        per_edge = {"GAT": 0.8e-6, "GATv2": 1.6e-6}.get(run.base, 0.2e-6)
        edges = data.edges.shape[1] * (1 + s.noise) + data.num_nodes
        layer = 4e-6 * data.num_nodes * (s.width / 64) ** 2 + per_edge * edges * s.width / 64
        return (
            (1 if data.metric in PROBES else s.epochs)
            * s.layers
            * (layer + 0.002)
            * {"Graphormer": 4, "NAGphormer": 3}.get(run.base, 1)
        )


def chosen(kind: str, names: tuple[str, ...], valid: list[str]) -> list[str]:
    return list(dict.fromkeys(match_name(kind, name, valid) for name in names)) or valid


def make_plan(
    study: Study, folder: Path, options: Options, *, remote: bool = False, loaded: dict[str, Dataset] | None = None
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
        except MissingData as error:
            plan.missing.append(str(error))
    runs = {}
    for cell in study.cells():
        if cell.dataset not in plan.data or cell.model not in models:
            continue
        data, architecture = plan.data[cell.dataset], architectures.get(cell.model)
        trained = architecture and data.metric not in PROBES
        settings = cell.settings.updated({"epochs": options.epochs} if options.epochs and trained else {})
        where = _where(cell.model, study.base(cell.model), architecture, data, settings, backend, device)
        for seed in range(options.seeds or study.seeds):
            for fold in range(settings.folds or 1):
                base, layer = study.base(cell.model), own.get(cell.model)
                run = Run(cell.dataset, cell.model, base, settings, seed, fold, *where, data.fingerprint, layer)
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
    if base == KERNEL:
        check_kernel(data)
        return "grakel", "cpu"
    if architecture is None:
        if data.metric != "pairs":
            raise InputError(f"{model} compares unlabelled graphs, such as a graph6 file's; {data.name} holds none")
        return "numpy", "cpu"
    check_fit(data, architecture, settings, model, labels=data.metric not in PROBES)
    if data.metric in PROBES:  # in float64, which only the CPU backends take
        backend, device = choose_backend("auto", torch.device("cpu")), torch.device("cpu")
    return backend if architecture.has_backend else "dgl" if architecture.needs_dgl else "torch", device.type
