"""A data set made ready for one run: checked, split, scaled, and given to its task's loader."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.label_inputs import label_matrix
from egt_dgl.datasets.ranking import Ranking
from egt_dgl.datasets.targets import Split
from egt_dgl.errors import InputError
from egt_dgl.nn.models.architectures import Architecture
from egt_dgl.nn.models.graphormer import check_sizes
from egt_dgl.nn.models.model import Model
from egt_dgl.settings import Settings
from egt_dgl.tasks import TASKS, find_task
from egt_dgl.tasks.loader import Loader
from egt_dgl.tasks.scalings import Scalings
from egt_dgl.training.memory import check_outputs
from egt_dgl.training.metrics import check_metric, metric_of


@dataclass(frozen=True)
class PreparedData:
    """The loader for one run, with the split and the scalings from which it was made."""

    loader: Loader
    split: Split
    scalings: Scalings
    unscaled: Dataset  # for links, without the held-out ones
    rankings: Mapping[str, Ranking]  # for links

    def with_all_labels(self) -> "PreparedData":
        """Move the held-out sets into the training set, and keep the scalings."""
        loader, everything = self.loader, np.unique(np.concatenate(self.split))
        known_labels = label_inputs(self.unscaled, everything, self.scalings, loader.architecture, loader.settings)
        loader = replace(loader, data=self.scalings.apply(self.unscaled), known_labels=known_labels)
        return replace(self, loader=loader, split=self.split._replace(train=everything))

    def new_model(self, backend: str = "auto") -> Model:
        """Build a fresh model, whose weights follow from the seed and the fold."""
        loader = self.loader
        torch.manual_seed(int(np.random.SeedSequence(loader.seed).generate_state(1)[0]))
        return find_task(loader.data.task).new_model(loader, self.scalings, backend).to(loader.device)


def prepare(
    data: Dataset, architecture: Architecture, settings: Settings, seed: int, fold: int, device: torch.device
) -> PreparedData:
    """Check, split and scale the data, and move it to the device."""
    check_fit(data, architecture, settings, "this model")
    task = find_task(data.task)
    data, split, pairs, rankings = task.split(data.with_targets(metric=metric_of(data, settings)), settings, seed, fold)
    scalings = task.fit_scalings(data, split.train, settings)
    known_labels = label_inputs(data, split.train, scalings, architecture, settings)
    loader = task.loader(scalings.apply(data), architecture, settings, (seed, fold), device, pairs, known_labels)
    return PreparedData(loader, split, scalings, data, rankings)


def label_inputs(
    data: Dataset, known: np.ndarray, scalings: Scalings, architecture: Architecture, settings: Settings
) -> np.ndarray | None:
    """Return the labels of the `known` nodes as input columns, if the settings and the model take those."""
    if not (settings.label_inputs and architecture.layer):
        return None
    return label_matrix(data.with_labels(scalings.standardised(data.labels)), known)


def check_fit(data: Dataset, architecture: Architecture, settings: Settings, model: str, labels: bool = True) -> None:
    """Refuse what cannot train, before any training."""
    task = find_task(data.task)
    if not task.head.takes(architecture):
        raise InputError(f"{model} is for {architecture.purpose} tasks, but {data.name} is a {task.name} task")
    for other in TASKS.values():
        for key in other.own_settings:
            if getattr(settings, key) and key not in task.own_settings:
                raise InputError(f"the setting {key} is for {other.name} tasks, but {data.name} is a {task.name} task")
    check_metric(data, settings)
    if settings.directed_scores and data.is_symmetric and not settings.relations:
        raise InputError(
            f"directed_scores needs links that run one way, but all of {data.name}'s run both; see --directed"
        )
    task.check_folds(data, settings)
    if architecture.distances:
        check_sizes(data.sizes)
    if labels:
        task.check_labels(data)
        check_outputs(data, metric_of(data, settings))
