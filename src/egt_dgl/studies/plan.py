"""From a study and the command's options to its runs, all checked before any starts."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from egt_dgl.attention.op import choose_backend, dgl_runs_on
from egt_dgl.datasets.catalogue import load_dataset
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import InputError, MissingData, import_dgl, match_name
from egt_dgl.nn.architectures import MODELS, Architecture
from egt_dgl.studies.own_layer import OwnLayer
from egt_dgl.studies.run import Run
from egt_dgl.studies.spec import KERNEL, Study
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
        return s.epochs * s.layers * (layer + 0.002) * {"Graphormer": 4, "NAGphormer": 3}.get(run.base, 1)


def chosen(kind: str, names: tuple[str, ...], valid: list[str]) -> list[str]:
    return list(dict.fromkeys(match_name(kind, name, valid) for name in names)) or valid


def parse_device(name: str) -> torch.device:
    try:
        device = torch.device(name.lower())
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"unknown device {name!r}; choose from: cpu, cuda, cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name!r} was asked for, but torch sees {torch.cuda.device_count()} GPUs")
    return device


def check_dgl(architectures: dict[str, Architecture], device: torch.device) -> None:
    needy = [name for name, architecture in architectures.items() if architecture.needs_dgl]
    if needy and import_dgl() and not dgl_runs_on(device):
        others = [name for name in architectures if name not in needy] or ["EGT"]
        raise InputError(
            f"{', '.join(needy)} need a CUDA build of DGL to run on {device} (see environment-cuda.yml); "
            f"without one, choose among {', '.join(others)}"
        )


def make_plan(study: Study, folder: Path, options: Options, *, remote: bool = False) -> Plan:
    """`folder` holds the study file. With `remote`, the runs go to machines whose GPUs cannot be checked here."""
    datasets, models = (
        chosen("data set", options.datasets, study.datasets),
        chosen("model", options.models, study.models),
    )
    own = {name: OwnLayer.read(study.model[name], folder) for name in models if not study.base(name)}
    architectures = {
        name: own[name].architecture() if name in own else MODELS[study.base(name)]
        for name in models
        if study.base(name) != KERNEL
    }
    if remote and options.device == "cuda":
        device, backend = torch.device("cuda"), "triton" if options.backend == "auto" else options.backend
    else:
        device = parse_device(options.device)
        check_dgl(architectures, device)
        backend = choose_backend(options.backend, device)

    plan = Plan()
    for name in datasets:
        try:
            data = study.data[name].load(folder) if name in study.data else load_dataset(name)
            plan.data[name] = replace(data, name=name)
        except MissingData as error:
            plan.missing.append(str(error))
    runs = {}
    for cell in study.cells():
        if cell.dataset not in plan.data or cell.model not in models:
            continue
        data, architecture = plan.data[cell.dataset], architectures.get(cell.model)
        settings = cell.settings.updated(
            {"epochs": options.epochs} if options.epochs and architecture else {}
        )
        if architecture:
            check_fit(data, architecture, settings, cell.model)
            where = (
                backend if architecture.has_backend else "dgl" if architecture.needs_dgl else "torch",
                device.type,
            )
        else:
            check_kernel(data)
            where = "grakel", "cpu"
        for seed in range(options.seeds or study.seeds):
            for fold in range(settings.folds or 1):
                base, layer = study.base(cell.model), own.get(cell.model)
                run = Run(
                    cell.dataset, cell.model, base, settings, seed, fold, *where, data.fingerprint, layer
                )
                runs[run.id] = run
    size = {name: data.num_nodes + data.edges.shape[1] / 10 for name, data in plan.data.items()}
    plan.runs = sorted(runs.values(), key=lambda run: (size[run.dataset], models.index(run.model)))
    return plan
