"""All tasks derive from `Task`. Its defaults serve items that carry the user's labels, as nodes and graphs do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.masks import check_disjoint
from egt_dgl.datasets.splits import SplitData, official_splits, split_items, with_scaffold_shares
from egt_dgl.datasets.targets import Split
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings
from egt_dgl.tasks.scalings import Scalings
from egt_dgl.tasks.split_summary import (
    SplitSummary,
    absent_labels,
    copied_labels,
    has_copy_in,
    repeats,
    sizes_of,
    undated,
)

if TYPE_CHECKING:
    from egt_dgl.nn.models.model import Model
    from egt_dgl.tasks.loader import Loader

Changes = Mapping[str, Any]
"""Changes give the values of some settings by their names."""


class Task:
    """A task decides all that depends on what is predicted: the split, the network's head, loader and settings.

    Attributes:
        name: The name that `Dataset.task` and saved models hold.
        unit: What one prediction is about, such as "node". The baselines are chosen by it.
        many_graphs: Whether the data is a collection of graphs.
        predicts_links: Whether a prediction is about a pair of nodes, whose label comes from the graph itself.
        own_settings: The settings that are refused for every task that does not list them.
        base_settings: The settings under all recipes. Tuning's journals are named after them, so they never change.
        other_models: What `auto` tries beside EGT, each as "MODEL RECIPE".
        without_graph: The key of the score that tells whether the graph helped.
        to_save_memory: Advice that completes the sentence "To use less, ...".
    """

    name: str
    unit: str
    many_graphs = False
    predicts_links = False
    own_settings: tuple[str, ...] = ()
    base_settings: Changes
    other_models: tuple[str, ...] = ()
    without_graph = "no_graph"
    to_save_memory: str

    @property
    def head(self) -> type[Model]:
        """Return the class of the network. A subclass imports it here, so that splitting needs no torch."""
        raise NotImplementedError

    @property
    def loader(self) -> type[Loader]:
        """Return the class that cuts the data into batches, which is imported as late as `head`."""
        raise NotImplementedError

    def recipes(self, data: Dataset) -> Mapping[str, Changes]:
        """Return the named sets of settings that suit the data. The first is the default."""
        return {"plain": {}}

    def further_inputs(self, data: Dataset) -> Changes:
        """Return the settings that show a network what the baselines see, in every recipe."""
        return {}

    def fitted_settings(self, data: Dataset, changes: Changes) -> Changes:
        """Return the settings that the data or the user's `changes` call for, whatever the recipe."""
        return {}

    def label_kind(self, data: Dataset) -> str:
        """Return the kind of labels, which decides the metrics that apply. See `Metric.suits`."""
        return data.objective

    def noun(self, data: Dataset) -> str:
        """Return the plural by which messages call the items."""
        return f"{self.unit}s"

    def split_defaults(self, data: Dataset, changes: Changes) -> Changes:
        """Return the split settings for a user's data, over which the user's own `changes` are laid."""
        has_classes = data.objective == "classes" and data.labelled.any()
        is_uneven = data.objective != "classes" and bool(
            data.targets.binary_columns.any() or np.isnan(data.labels[data.labelled]).any()
        )
        defaults = {
            "stratified": bool(has_classes and np.bincount(data.labels[data.labelled]).min() >= 5),
            "stratified_targets": is_uneven,
            "group_repeated_nodes": not self.many_graphs and data.copies is not None,
        }
        return with_scaffold_shares(data, {**defaults, **changes})

    def split(self, data: Dataset, settings: Settings, seed: int, fold: int) -> SplitData:
        """Divide the labelled items into a training, a validation and a test set."""
        return SplitData(data, split_items(data, settings, seed, fold))

    def check_folds(self, data: Dataset, settings: Settings) -> None:
        """Refuse cross-validation where the data fixes its split."""
        if settings.folds and (data.splits or (data.links and data.links.given)):
            raise InputError(f"{data.name} has a fixed split, so it takes no folds; use seeds, or --split random")

    def check_labels(self, data: Dataset) -> None:
        """Refuse labels, or official splits of them, that nothing can be trained on."""
        if not data.labelled.any():
            raise InputError(f"{data.name} has no labels to train on")
        if data.objective == "classes" and len(data.label_names) < 2:
            raise InputError(f"{data.name} has a single class, {data.label_names[0]!r}; training needs at least two")
        for index, split in enumerate(data.splits if data.scaffolds is None else ()):
            where = f"{data.name}, split {index}" if len(data.splits) > 1 else data.name
            check_disjoint(split, where)
            for name, items in split._asdict().items():
                if not len(items):
                    raise InputError(f"{where}: its {name} set has no labelled {self.unit}; see --split")

    def split_kind(self, data: Dataset, settings: Settings) -> str:
        """Say in a few words how the split is made."""
        if len(data.splits) > 1:
            return f"split {official_splits(data, settings)[0]} of the given 0 to {len(data.splits) - 1}"
        if data.splits:
            return "the given split" if data.scaffolds is None else "a scaffold split"
        if data.targets.times is not None:
            return f"the latest of {settings.folds} folds by time" if settings.folds else "a split by time"
        return f"the first of {settings.folds} folds" if settings.folds else "a random split"

    def summarise_split(self, data: Dataset, settings: Settings, seed: int) -> SplitSummary:
        """Describe the split, or the first of several, with any leak in it."""
        self.check_folds(data, settings)
        if not data.labelled.any():
            raise InputError(f"{data.name} has no labels to train on")
        split = self.split(data, settings, seed, next(iter(official_splits(data, settings)), 0)).split
        repeated, notes = repeats(data, split, self.noun(data))
        notes += copied_labels(data) + absent_labels(data, split) + undated(data)
        return SplitSummary(self.split_kind(data, settings), self.noun(data), sizes_of(split), repeated, notes)

    def split_table(self, data: Dataset, loader: Loader, split: Split) -> pd.DataFrame:
        """Return a row for each item with its set in each fold, which is blank if it is in none."""
        columns = {}
        for fold in range(loader.settings.folds or 1):
            parts = columns[f"split_{fold}" if fold else "split"] = np.full(len(data.labels), "", object)
            of_fold = self.split(data, loader.settings, loader.seed[0], fold).split if fold else split
            for name, items in of_fold._asdict().items():
                parts[items] = name
        return _in_file_order(data, columns)

    def new_items(self, data: Dataset, loader: Loader, split: Split, test: np.ndarray) -> np.ndarray | None:
        """Return a mask of the `test` items that are new to the model, or None unless those are scored apart."""
        is_known = has_copy_in(data, test, np.concatenate(split[:2]))
        return ~is_known if is_known.any() else None

    def known_and_new(self, bipartite: bool) -> tuple[str, str]:
        """Return the report's names for the two groups of `new_items`."""
        return f"{self.unit}s repeated from an earlier set", f"the other {self.unit}s"

    def training_nodes(self, data: Dataset, train: np.ndarray) -> np.ndarray:
        """Return the nodes to which the scaling of the features is fitted."""
        return train

    def fit_scalings(self, data: Dataset, train: np.ndarray, settings: Settings) -> Scalings:
        """Fit the scaling of the features and the labels to the training items."""
        return Scalings.fit(data, train, self.training_nodes(data, train), settings)

    def new_model(self, loader: Loader, scalings: Scalings, backend: str) -> Model:
        """Build a network with fresh weights for the loader's data."""
        data = loader.data
        return self.head(
            loader.architecture,
            data.features.width,
            len(data.label_names),
            categorical=data.features.categorical,
            edge_feats=data.edge_features.width if data.edge_features else None,
            backend=backend,
            **scalings.model_arguments,
            **dict(loader.settings),
        )

    def batch_share(self, data: Dataset, settings: Settings) -> float:
        """Return the share of the data that a step of training holds in memory."""
        return 1


def _in_file_order(data: Dataset, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
    keys = pd.DataFrame({"id": data.item_ids}) if data.targets.keys is None else data.targets.keys
    table = pd.concat([keys.reset_index(drop=True), pd.DataFrame(columns)], axis=1)
    return table.iloc[data.in_file_order].reset_index(drop=True)


def item_table(data: Dataset, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Return the items' ids and these columns, in the order of the user's file.

    A graph that was skipped keeps its row, with its id and the reason.
    """
    table, skipped = _in_file_order(data, columns), data.file_rows.skipped
    if not skipped:
        return table
    table.index = pd.Index(np.setdiff1d(np.arange(len(table) + len(skipped)), list(skipped)))
    reasons = {row: data.file_rows.skip_reasons.get(row, "the graph is empty or unreadable") for row in skipped}
    return pd.concat([table, pd.DataFrame({"id": pd.Series(skipped), "reason": pd.Series(reasons)})]).sort_index()
