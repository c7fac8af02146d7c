"""The link task, which predicts whether an edge joins a pair of nodes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.splits import SplitData
from egt_dgl.datasets.targets import Split
from egt_dgl.metrics import METRICS
from egt_dgl.settings import Settings
from egt_dgl.tasks.link_splits import has_directed_links, link_parts, split_links
from egt_dgl.tasks.node import LIGHT
from egt_dgl.tasks.split_summary import SplitSummary, sizes_of
from egt_dgl.tasks.task import Changes, Task

if TYPE_CHECKING:
    from egt_dgl.nn.models.model import Model
    from egt_dgl.tasks.loader import Loader

# Close to matrix factorisation. Deeper models learn the items' popularity, and then stall.
_SHALLOW = {**LIGHT, "layers": 1, "batch_norm": True, "table_embedding": False, "patience": 50}
_BIPARTITE: Mapping[str, Changes] = {
    "plain": {**_SHALLOW, "optimiser": "adamw", "weight_decay": 1},
    "decay": {**_SHALLOW, "feature_dropout": 0, "weight_decay": 1e-3, "learning_rate": 0.01},
    "deep": {},
}
_ONE_TYPE: Mapping[str, Changes] = {"plain": {}, "wide": {"width": 128}, "deep": {"layers": 3}}
_RANKING: Changes = {"ranking_decoder": True, "learning_rate": 0.01, "epochs": 100, "patience": 15}
_BASE = {"epochs": 200, "patience": 30, "learning_rate": 0.003, "feature_dropout": 0.2}


class LinkTask(Task):
    """Link prediction and recommendation. The labels come from the split, which holds out some of the edges."""

    name = unit = "link"
    predicts_links = True
    own_settings = ("directed_scores", "id_embedding", "ranking_decoder")
    base_settings = _BASE
    other_models = ("GCN plain", "GraphSAGE plain", "EGT-softmax plain")
    without_graph = "popularity"
    to_save_memory = "take fewer links at a time with batch_size, use fewer layers"

    @property
    def head(self) -> type[Model]:
        from egt_dgl.nn.models.model import LinkModel

        return LinkModel

    @property
    def loader(self) -> type[Loader]:
        from egt_dgl.tasks.link_loader import LinkLoader

        return LinkLoader

    def recipes(self, data: Dataset) -> Mapping[str, Changes]:
        recipes, directed = _BIPARTITE if data.is_bipartite else _ONE_TYPE, has_directed_links(data)
        return {name: {**recipe, "directed_scores": directed} for name, recipe in recipes.items()}

    def fitted_settings(self, data: Dataset, changes: Changes) -> Changes:
        metric = Settings().updated({"metric": changes.get("metric")}).metric or data.metric
        ranks = changes.get("ranking_decoder", METRICS[metric].is_ranking)
        return {"id_embedding": data.is_bipartite, **(_RANKING if ranks else {})}

    def label_kind(self, data: Dataset) -> str:
        return "link"

    def split_defaults(self, data: Dataset, changes: Changes) -> Changes:
        return {"validation": 0.05, "test": 0.1, "directed_scores": has_directed_links(data)}

    def split(self, data: Dataset, settings: Settings, seed: int, fold: int) -> SplitData:
        return split_links(data, settings, seed, fold)

    def check_labels(self, data: Dataset) -> None:
        """Accept any data, as the labels come from its edges."""

    def split_kind(self, data: Dataset, settings: Settings) -> str:
        if given := data.links and data.links.given:
            return "the given split" if given.time is None else "a split by time"
        return super().split_kind(data, settings)

    def summarise_split(self, data: Dataset, settings: Settings, seed: int) -> SplitSummary:
        self.check_folds(data, settings)
        parts = link_parts(data, settings, seed)
        notes, given = list(parts.notes), [pairs.shape[1] for pairs in parts.non_links]
        if any(given):
            notes.append("the given non-links: {:,} to train on, {:,} for validation, {:,} to test".format(*given))
        if not all(given[1:]):
            how = "have the same sources as its links" if data.matches_non_links else "are random unlinked pairs"
            notes.append(f"a held-out part's non-links{', where none are given,' * any(given)} {how}")
        if data.matches_non_links and (new := int(parts.is_new[parts.links[0, parts.split.test]].sum())):
            source = "user" if data.is_bipartite else "source"
            notes.append(
                f"{new:,} of the {len(parts.split.test):,} test links have a new {source}: one with no training link"
            )
        return SplitSummary(self.split_kind(data, settings), "links", sizes_of(parts.split), 0, notes)

    def split_table(self, data: Dataset, loader: Loader, split: Split) -> pd.DataFrame:
        """Return a row for each pair of nodes, with whether an edge joins them and the set that it is in."""
        items, parts = np.concatenate(split), np.repeat(Split._fields, [len(part) for part in split])
        (source, target), linked = data.item_ids[loader.pairs[:, items]], loader.data.labels[items, 0].astype(int)
        return pd.DataFrame({"source": source, "target": target, "link": linked, "split": parts})

    def new_items(self, data: Dataset, loader: Loader, split: Split, test: np.ndarray) -> np.ndarray | None:
        """Return a mask of the pairs whose source has no training link."""
        is_new = ~np.isin(loader.pairs[0, test], loader.data.edges)
        return is_new if data.matches_non_links and is_new.any() else None

    def known_and_new(self, bipartite: bool) -> tuple[str, str]:
        sources = "users" if bipartite else "sources"
        return f"known {sources}", f"new {sources}"

    def training_nodes(self, data: Dataset, train: np.ndarray) -> np.ndarray:
        return np.arange(data.num_nodes)


def __getattr__(name: str) -> object:  # until the loader's last users have moved
    if not name.endswith("Loader"):
        raise AttributeError(name)
    import importlib

    return getattr(importlib.import_module("egt_dgl.tasks.link_loader"), name)
