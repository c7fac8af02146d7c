"""What a task decides. As it stands, the class serves items that carry the user's labels, as nodes and graphs do."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch import Tensor

from egt_dgl.datasets.dataset import Dataset, Matrix, Split
from egt_dgl.datasets.leaks import has_copy_in
from egt_dgl.datasets.splits import SplitData, split_items
from egt_dgl.errors import InputError
from egt_dgl.nn.models.model import Model
from egt_dgl.settings import Settings
from egt_dgl.tasks.baselines import without_graph
from egt_dgl.tasks.loader import Loader

Changes = Mapping[str, Any]
"""Settings by name."""

Decode = Callable[[Tensor], dict[str, np.ndarray]]
"""From a model's outputs to the columns of its predictions."""


class Task:
    name: str
    head: type[Model]
    loader: type[Loader]
    many_graphs = False
    has_labels = True  # the user's, and not ones that the split makes
    own_settings: tuple[str, ...] = ()  # refused for every task that does not list them
    base_settings: Changes  # tuning's journals are named after these, so they never change; the recipes may
    other_models: tuple[str, ...] = ()  # what `auto` tries beside EGT, each as "MODEL RECIPE"
    baseline_titles: Mapping[str, str] = {"no_graph": "without the graph ({})"}
    to_save_memory: str  # completes "To use less, ..."

    def recipes(self, data: Dataset) -> Mapping[str, Changes]:
        """By name; "plain" is the default. `make defaults` scores them."""
        return {"plain": {}}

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

    def known_and_new(self, data: Dataset) -> tuple[str, str]:
        """The report's names for those two groups."""
        return "graphs repeated from an earlier part", "the other graphs"

    def training_nodes(self, data: Dataset, train: np.ndarray) -> np.ndarray:
        """Those to which the scaling of the features is fitted."""
        return train

    def batch_share(self, data: Dataset, settings: Settings) -> float:
        """The share of the data that a step of training holds in memory."""
        return 1

    def item_features(self, data: Dataset, train: np.ndarray) -> Matrix:
        """A row for each item, for learners that do not see the graph."""
        return data.features.values

    def baselines(self, loader: Loader, train: np.ndarray, items: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
        """A key of `baseline_titles`, a name, and outputs for `items`. Of those with one key, the best is reported."""
        balanced = loader.settings.class_weights or loader.data.metric == "balanced-accuracy"
        for name, outputs in without_graph(loader.data, self.item_features, train, items, balanced):
            yield "no_graph", name, outputs

    def predict(
        self, network: Model, data: Dataset, vectors: Tensor, decode: Decode, pairs: ArrayLike | None, top: int
    ) -> pd.DataFrame:
        """From the `vectors` that the loader's `embed` gave for all items."""
        if pairs is not None:
            raise InputError(f"pairs are for link models, but this is a {self.name} model")
        return item_table(data, decode(network.classifier(vectors)))


def item_table(data: Dataset, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """In the order of the user's file. A graph that was skipped keeps its row, with its id and the reason."""
    table = pd.DataFrame({"id": data.item_ids, **columns}).iloc[data.in_file_order].reset_index(drop=True)
    if not data.skipped:
        return table
    table.index = pd.Index(np.setdiff1d(np.arange(len(table) + len(data.skipped)), list(data.skipped)))
    reasons = {row: data.skip_reasons.get(row, "the graph is empty or unreadable") for row in data.skipped}
    return pd.concat([table, pd.DataFrame({"id": pd.Series(data.skipped), "reason": pd.Series(reasons)})]).sort_index()
