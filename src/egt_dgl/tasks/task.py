"""What a task decides. As it stands, the class serves items that carry the user's labels, as nodes and graphs do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Dataset, Split
from egt_dgl.datasets.leaks import has_copy_in
from egt_dgl.datasets.splits import SplitData, split_items
from egt_dgl.methods.method import Method
from egt_dgl.nn.models.model import Model
from egt_dgl.settings import Settings
from egt_dgl.tasks.loader import Loader

Changes = Mapping[str, Any]
"""Settings by name."""


class Task:
    name: str
    head: type[Model]
    loader: type[Loader]
    many_graphs = False
    has_labels = True  # the user's, and not ones that the split makes
    own_settings: tuple[str, ...] = ()  # refused for every task that does not list them
    base_settings: Changes  # tuning's journals are named after these, so they never change; the recipes may
    other_models: tuple[str, ...] = ()  # what `auto` tries beside EGT, each as "MODEL RECIPE"
    methods: Sequence[Method]
    without_graph = "no_graph"  # the score that tells whether the graph helped
    to_save_memory: str  # completes "To use less, ..."

    def recipes(self, data: Dataset) -> Mapping[str, Changes]:
        """By name; the first is the default."""
        return {"plain": {}}

    def further_inputs(self, data: Dataset) -> Changes:
        """The settings that show a network what the cheap methods see, in every recipe."""
        return {}

    def fitted_settings(self, data: Dataset, changes: Changes) -> Changes:
        """What the data or the user's `changes` call for, whatever the recipe."""
        return {}

    def label_kind(self, data: Dataset) -> str:
        """Which metrics apply; see `Metric.suits`."""
        return data.objective

    def split(self, data: Dataset, settings: Settings, seed: int, fold: int) -> SplitData:
        return SplitData(data, split_items(data, settings, seed, fold))

    def split_table(self, data: Dataset, loader: Loader, split: Split) -> pd.DataFrame:
        """A row for each item, with its part in each fold; blank if it is in none."""
        columns = {"id": data.item_ids}
        for fold in range(loader.settings.folds or 1):
            parts = columns[f"split_{fold}" if fold else "split"] = np.full(len(data.labels), "", object)
            of_fold = split_items(data, loader.settings, loader.seed[0], fold) if fold else split
            for name, items in of_fold._asdict().items():
                parts[items] = name
        return pd.DataFrame(columns).iloc[data.in_file_order].reset_index(drop=True)

    def new_items(self, data: Dataset, loader: Loader, split: Split, test: np.ndarray) -> np.ndarray | None:
        """Which of the `test` items are new to the model; None unless new and known ones are to be scored apart."""
        is_known = has_copy_in(data, test, np.concatenate(split[:2]))
        return ~is_known if is_known.any() else None

    def known_and_new(self, bipartite: bool) -> tuple[str, str]:
        """The report's names for those two groups."""
        return "graphs repeated from an earlier part", "the other graphs"

    def training_nodes(self, data: Dataset, train: np.ndarray) -> np.ndarray:
        """Those to which the scaling of the features is fitted."""
        return train

    def batch_share(self, data: Dataset, settings: Settings) -> float:
        """The share of the data that a step of training holds in memory."""
        return 1


def item_table(data: Dataset, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """In the order of the user's file. A graph that was skipped keeps its row, with its id and the reason."""
    table = pd.DataFrame({"id": data.item_ids, **columns}).iloc[data.in_file_order].reset_index(drop=True)
    if not data.skipped:
        return table
    table.index = pd.Index(np.setdiff1d(np.arange(len(table) + len(data.skipped)), list(data.skipped)))
    reasons = {row: data.skip_reasons.get(row, "the graph is empty or unreadable") for row in data.skipped}
    return pd.concat([table, pd.DataFrame({"id": pd.Series(data.skipped), "reason": pd.Series(reasons)})]).sort_index()
