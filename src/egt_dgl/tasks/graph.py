"""The graph task predicts a label for each of many graphs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.settings import Settings
from egt_dgl.tasks.task import Changes, Task

if TYPE_CHECKING:
    from egt_dgl.nn.models.model import Model
    from egt_dgl.tasks.loader import Loader

_BASE = {"epochs": 200, "patience": 40, "layers": 4, "virtual_node": True, "batch_norm": True, "batch_size": 64}
_COSINE: Changes = {"learning_rate": 0.003, "schedule": "cosine", "warmup_epochs": 3, "epochs": 60, "clip_norm": 1}
_WALKS = {**_COSINE, "optimiser": "adamw", "weight_decay": 0.05, "linear_skip": True, "virtual_node": False}
_STEPS = 1400  # over all graphs, of which some are held out
_LARGEST_FOR_WALKS = 500  # nodes in a graph; the time for random walks grows with their square


class GraphTask(Task):
    """The graph task covers classification and regression, and so the properties of molecules."""

    name = unit = "graph"
    many_graphs = True
    own_settings = ("virtual_node", "random_walks", "fingerprints", "degree_profile")
    base_settings = _BASE
    other_models = ("GIN plain", "GCN plain", "GraphSAGE plain", "EGT-softmax plain", "GIN walks")
    to_save_memory = "take fewer graphs at a time with batch_size"

    @property
    def head(self) -> type[Model]:
        """Return the network that pools each graph's nodes."""
        from egt_dgl.nn.models.model import GraphModel

        return GraphModel

    @property
    def loader(self) -> type[Loader]:
        """Return the loader that cuts batches of graphs."""
        from egt_dgl.tasks.graph_loader import GraphLoader

        return GraphLoader

    def recipes(self, data: Dataset) -> Mapping[str, Changes]:
        """Return the recipes. The default has a cosine schedule, with fewer epochs for more graphs."""
        walks = {**_WALKS, "random_walks": 16 if data.sizes.max() <= _LARGEST_FOR_WALKS else 0}
        steps = math.ceil(data.labelled.sum() / _BASE["batch_size"]) or 1
        cosine = {
            **_COSINE,
            "epochs": int(np.clip(_STEPS // steps, 40, 120)),
            "optimiser": "adamw",
            "weight_decay": 0.05,
        }
        return {"cosine": cosine, "plain": {}, "walks": walks, "sum": {"readout": "sum", "virtual_node": False}}

    def further_inputs(self, data: Dataset) -> Changes:
        """Show the network the fingerprints, and the degrees where the nodes have no features."""
        return {"fingerprints": True, "degree_profile": data.features.are_constant}

    def noun(self, data: Dataset) -> str:
        """Return what the graphs are called."""
        return "graphs" if data.smiles is None else "molecules"

    def training_nodes(self, data: Dataset, train: np.ndarray) -> np.ndarray:
        """Return the nodes of the training graphs."""
        return np.flatnonzero(np.isin(data.graph_of_node, train))

    def batch_share(self, data: Dataset, settings: Settings) -> float:
        """Return the share of the graphs that a batch holds."""
        return min(1, settings.batch_size / len(data.sizes)) if settings.batch_size else 1
