"""The entity task predicts a label for an entity or an event as of a date, from several tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.relational.database import DatedTargets
from egt_dgl.datasets.relational.paths import Paths
from egt_dgl.datasets.relational.sampling import own_features, sample_latest
from egt_dgl.datasets.splits import SplitData
from egt_dgl.datasets.targets import Split
from egt_dgl.settings import Settings
from egt_dgl.tasks.scalings import Scalings, label_scaling
from egt_dgl.tasks.task import Changes, Task

if TYPE_CHECKING:
    from egt_dgl.nn.models.model import Model
    from egt_dgl.tasks.loader import Loader

_MOST_VALIDATED = 50_000
_BASE: Changes = {
    "epochs": 12,
    "patience": 4,
    "batch_size": 256,
    "width": 32,
    "dropout": 0.2,
    "aggregate_scale": 0.2,
    "learning_rate": 0.005,
    "schedule": "cosine",
    "optimiser": "adamw",
    "weight_decay": 0.05,
    "clip_norm": 1,
}


class EntityTask(Task):
    """Each target sees the tables as they stood on its date."""

    name = unit = "entity"
    own_settings = ("degree_profile",)
    base_settings = _BASE
    other_models = ("EGT-softmax plain",)
    to_save_memory = "take fewer targets at a time with batch_size"

    @property
    def head(self) -> type[Model]:
        """The network with a projection for each type."""
        from egt_dgl.nn.models.entity import EntityModel

        return EntityModel

    @property
    def loader(self) -> type[Loader]:
        """The loader that samples rows by time."""
        from egt_dgl.tasks.entity_loader import EntityLoader

        return EntityLoader

    def further_inputs(self, data: Dataset) -> Changes:
        """Show the network the counts of each target's rows."""
        return {"degree_profile": True}

    def noun(self, data: Dataset) -> str:
        """Return "targets"."""
        return "targets"

    def split_kind(self, data: Dataset, settings: Settings) -> str:
        """Say how the split is made. The order of targets without dates is random."""
        assert isinstance(data.targets, DatedTargets)
        return super().split_kind(data if data.targets.is_dated else data.with_targets(times=None), settings)

    def split(self, data: Dataset, settings: Settings, seed: int, fold: int) -> SplitData:
        """Split the targets. In order of time, a label is left out if its window is open when the next set begins.

        Of very many targets, an even sample validates.
        """
        found, targets = super().split(data, settings, seed, fold), data.targets
        assert isinstance(targets, DatedTargets)
        sets, times = list(found.split), targets.as_of
        for index in () if data.splits or targets.times is None else (0, 1):
            is_closed = times[sets[index]] + targets.horizon <= times[sets[index + 1]].min()
            sets[index] = sets[index][is_closed] if is_closed.any() else sets[index]
        sets[1] = sets[1][:: 1 + len(sets[1]) // _MOST_VALIDATED]
        return found._replace(split=Split(*sets))

    def fit_scalings(self, data: Dataset, train: np.ndarray, settings: Settings) -> Scalings:
        """Fit the scaling of the labels, as reading has scaled the tables, and note the widths of the inputs."""
        paths = Paths(data, train[:1])
        sample = sample_latest(paths)
        widths = [x.shape[1] for x in (own_features(paths, settings.degree_profile), sample.ages, *sample.rows)]
        return Scalings(targets=label_scaling(data, train), input_widths=widths)

    def new_model(self, loader: Loader, scalings: Scalings, backend: str) -> Model:
        """Build a network with fresh weights, without joining the features of all types."""
        options = {**scalings.model_arguments, **dict(loader.settings)}
        return self.head(loader.architecture, 0, len(loader.data.label_names), backend=backend, **options)
