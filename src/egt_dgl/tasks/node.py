"""The node task predicts a label for the nodes of one graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.label_inputs import MOST_LABEL_INPUTS
from egt_dgl.tasks.task import Changes, Task

if TYPE_CHECKING:
    from egt_dgl.nn.models.model import Model
    from egt_dgl.tasks.loader import Loader

LIGHT: Changes = {"linear_skip": True, "degree_power": 0.5}
"""A light block has attention and a linear skip but no FFN, and divides its sum by the degree's root."""

_BASE = {"epochs": 500, "patience": 50, "learning_rate": 0.003, "feature_dropout": 0.2}
_DROPPING = {**LIGHT, "attention_dropout": 0.3, "dropout": 0.3, "learning_rate": 0.01}
_STEADY: Changes = {"optimiser": "adamw", "weight_decay": 0.01, "warmup_epochs": 10, "clip_norm": 1}
_DEEP = {**_STEADY, "learning_rate": 0.005, "layers": 8, "feature_dropout": 0.1, "epochs": 1000, "patience": 100}
_DENSE = {**_DROPPING, "layers": 3, "batch_norm": True, "feature_dropout": 0, "optimiser": "adamw", "weight_decay": 0.1}


class NodeTask(Task):
    """The node task covers classification and regression."""

    name = unit = "node"
    own_settings = ("fanouts", "noise", "label_inputs", "degree_profile")
    base_settings = _BASE
    other_models = ("GCN light", "GraphSAGE plain", "GAT plain", "EGT-softmax plain", "GraphSAGE deep-light")
    to_save_memory = "sample neighbours with small fanouts and a small batch_size, such as [10, 10] and 1024"

    @property
    def head(self) -> type[Model]:
        """Return the network that gives an output for each node."""
        from egt_dgl.nn.models.model import NodeModel

        return NodeModel

    @property
    def loader(self) -> type[Loader]:
        """Return the loader of the whole graph or of sampled blocks."""
        from egt_dgl.tasks.node_loader import NodeLoader

        return NodeLoader

    def recipes(self, data: Dataset) -> Mapping[str, Changes]:
        """Return the recipes, of which the quickest is the default."""
        return {
            "quick": {"learning_rate": 0.007, "epochs": 300},
            "plain": {},
            "light": {**_DROPPING, "feature_dropout": 0.3, "weight_decay": 5e-4},
            "dense": _DENSE,
            "deep": _DEEP,
            "deep-light": {**_DEEP, "linear_skip": True, "batch_norm": True},
        }

    def further_inputs(self, data: Dataset) -> Changes:
        """Show the network the known labels, and the degrees where the nodes have no features."""
        takes_labels = len(data.label_names) <= MOST_LABEL_INPUTS
        return {"label_inputs": takes_labels, "degree_profile": data.features.are_constant}

    def fitted_settings(self, data: Dataset, changes: Changes) -> Changes:
        """Return a layer for each of the `fanouts` and a batch size, if the user samples neighbours."""
        if isinstance(fanouts := changes.get("fanouts"), list | tuple) and fanouts:
            return {"layers": len(fanouts), "batch_size": 1024, "epochs": 100, "patience": 20}
        return {}
