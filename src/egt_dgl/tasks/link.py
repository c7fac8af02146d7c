"""The link task predicts whether an edge joins a pair of nodes."""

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
from egt_dgl.tasks.known_links import has_directed_links, has_repeated_links, link_table, pair_space
from egt_dgl.tasks.link_splits import graph_for_test, link_parts, split_links
from egt_dgl.tasks.node import LIGHT
from egt_dgl.tasks.split_summary import SplitSummary, sizes_of
from egt_dgl.tasks.task import Changes, Task

if TYPE_CHECKING:
    from egt_dgl.nn.models.model import Model
    from egt_dgl.tasks.loader import Loader

# Close to matrix factorisation. Deeper models learn the items' popularity, and then stall.
_SHALLOW = {**LIGHT, "layers": 1, "batch_norm": True, "table_embedding": False, "patience": 50}
_BY_IDS: Mapping[str, Changes] = {
    "plain": {**_SHALLOW, "optimiser": "adamw", "weight_decay": 1},
    "decay": {**_SHALLOW, "feature_dropout": 0, "weight_decay": 1e-3, "learning_rate": 0.01},
    "deep": {},
}
_ONE_TYPE: Mapping[str, Changes] = {"plain": {}, "wide": {"width": 128}, "deep": {"layers": 3}}
_RANKING: Changes = {"ranking_decoder": True, "learning_rate": 0.01, "epochs": 100, "patience": 15}
_BASE = {"epochs": 200, "patience": 30, "learning_rate": 0.003, "feature_dropout": 0.2}


class LinkTask(Task):
    """The link task also recommends items. Its labels come from the split, which holds out some edges."""

    name = unit = "link"
    predicts_links = True
    own_settings = ("directed_scores", "id_embedding", "ranking_decoder", "repeated_links", "relations")
    base_settings = _BASE
    other_models = ("GCN plain", "GraphSAGE plain", "EGT-softmax plain")
    without_graph = "popularity"
    to_save_memory = "take fewer links at a time with batch_size, use fewer layers"

    @property
    def head(self) -> type[Model]:
        """Return the network that scores pairs of nodes."""
        from egt_dgl.nn.models.model import LinkModel

        return LinkModel

    @property
    def loader(self) -> type[Loader]:
        """Return the loader that cuts the links into batches."""
        from egt_dgl.tasks.link_loader import LinkLoader

        return LinkLoader

    def recipes(self, data: Dataset) -> Mapping[str, Changes]:
        """Return shallow recipes where each id gets a vector of its own, and else deeper ones."""
        recipes, directed = _BY_IDS if data.is_bipartite or _relations(data) else _ONE_TYPE, has_directed_links(data)
        return {name: {**recipe, "directed_scores": directed} for name, recipe in recipes.items()}

    def fitted_settings(self, data: Dataset, changes: Changes) -> Changes:
        """Choose the ranking decoder for a ranking metric or for relations, and where ids get vectors of their own."""
        metric = Settings().updated({"metric": changes.get("metric")}).metric or data.metric
        is_typed = bool(changes.get("relations", _relations(data)))
        ranks = changes.get("ranking_decoder", is_typed or METRICS[metric].is_ranking)
        return {"id_embedding": data.is_bipartite or is_typed, **(_RANKING if ranks else {})}

    def label_kind(self, data: Dataset) -> str:
        """Return "link", whatever the data."""
        return "link"

    def split_defaults(self, data: Dataset, changes: Changes) -> Changes:
        """Return the shares of the split, and what counts as one link: its direction, its time and its relation."""
        kind = {"directed_scores": has_directed_links(data), "repeated_links": has_repeated_links(data)}
        return {"validation": 0.05, "test": 0.1, **kind, "relations": _relations(data)}

    def split(self, data: Dataset, settings: Settings, seed: int, fold: int) -> SplitData:
        """Hold out some links, and draw non-links to go with them."""
        return split_links(data, settings, seed, fold)

    def check_labels(self, data: Dataset) -> None:
        """Accept any data, as the labels come from its edges."""

    def split_kind(self, data: Dataset, settings: Settings) -> str:
        """Say in a few words how the links are split."""
        if given := data.links and data.links.given:
            return "the given split" if given.time is None else "a split by time"
        return super().split_kind(data, settings)

    def summarise_split(self, data: Dataset, settings: Settings, seed: int) -> SplitSummary:
        """Describe the split, with its non-links, its new sources and its repeated pairs."""
        self.check_folds(data, settings)
        parts = link_parts(data, settings, seed)
        notes, given = list(parts.notes), [pairs.shape[1] for pairs in parts.non_links]
        is_matched, tested = data.matches_non_links or settings.relations, parts.links[:, parts.split.test]
        if any(given):
            notes.append("the given non-links: {:,} to train on, {:,} for validation, {:,} to test".format(*given))
        if not all(given[1:]):
            how = "have the same sources as its links" if is_matched else "are random unlinked pairs"
            notes.append(f"a held-out set's non-links{', where none are given,' * any(given)} {how}")
        if data.matches_non_links and (new := int(parts.is_new[tested[0] % data.num_nodes].sum())):
            source = "user" if data.is_bipartite else "source"
            notes.append(f"{new:,} of the {tested.shape[1]:,} test links have a new {source}: one with no earlier link")
        if not (data.links and data.links.given):
            notes.append("the scores are for links that are missing at random; to score on later links, see --time")
        if settings.repeated_links:
            keys = pair_space(data, settings).keys(parts.links)
            again = np.isin(keys[parts.split.test], keys[np.concatenate(parts.split[:2])]).sum()
            notes.append(
                f"{again:,} of the {tested.shape[1]:,} test links repeat an earlier one, so linked pairs are suggested "
                "too; for new pairs alone, pass --set repeated_links=false"
            )
        return SplitSummary(self.split_kind(data, settings), "links", sizes_of(parts.split), 0, notes)

    def split_table(self, data: Dataset, loader: Loader, split: Split) -> pd.DataFrame:
        """Return a row for each pair of nodes, with whether an edge joins them and the set that it is in."""
        items, parts = np.concatenate(split), np.repeat(Split._fields, [len(part) for part in split])
        table = link_table(data, loader.settings, loader.pairs[:, items])
        return table.assign(link=loader.data.labels[items, 0].astype(int), split=parts)

    def new_items(self, data: Dataset, loader: Loader, split: Split, test: np.ndarray) -> np.ndarray | None:
        """Return a mask of the pairs whose source has no link in the graph from which they are predicted."""
        known = graph_for_test(data, loader.settings) or loader.data
        is_new = ~np.isin(loader.pairs[0, test] % data.num_nodes, known.edges)
        return is_new if data.matches_non_links and is_new.any() else None

    def known_and_new(self, bipartite: bool) -> tuple[str, str]:
        """Return the report's names for the sources that have links, and for those that have none yet."""
        sources = "users" if bipartite else "sources"
        return f"known {sources}", f"new {sources}"

    def training_nodes(self, data: Dataset, train: np.ndarray) -> np.ndarray:
        """Return all nodes, as only links are held out."""
        return np.arange(data.num_nodes)


def _relations(data: Dataset) -> tuple[str, ...]:
    return data.links.relations.names if data.links and data.links.relations else ()
