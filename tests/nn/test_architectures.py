import pytest
import torch
from support import random_edges

from egt_dgl.errors import SettingsWarning
from egt_dgl.nn import GraphModel, NodeModel
from egt_dgl.nn.models.architectures import MODELS, OPTIONAL_SETTINGS, warn_of_ignored

OTHER_VALUES = {
    "feature_dropout": 0.5,
    "virtual_node": True,
    "readout": "sum",
    "batch_norm": True,
    "heads": 2,
    "ffn_ratio": 3,
    "activation": "softmax",
    "scale": "heads",
    "eps": 0.5,
    "aggregate": "normalised",
    "score_bias": True,
    "aggregate_scale": 0.3,
    "pre_norm": True,
    "eigenvectors": 3,
    "attention_dropout": 0.5,
    "degree_power": 0.5,
    "linear_skip": True,
    "clamp": 0.01,
    "replace_softmax": True,
    "score": lambda q, k, e: -(q - k).square().sum(-1),
}


def output(name, **settings):
    torch.manual_seed(0)
    architecture, x, positions = MODELS[name], torch.randn(12, 5), torch.randn(12, 8)
    extra = {"positions": positions[:, : settings.get("eigenvectors", 8)]} if architecture.positions else {}
    kind = GraphModel if architecture.per_graph else NodeModel
    return kind(architecture, 5, 3, width=8, **settings)(random_edges(12, 12, 40), x, **extra)


@pytest.mark.parametrize("name", MODELS)
def test_the_settings_called_ignored_are_those_that_change_nothing(name):
    assert OTHER_VALUES.keys() == OPTIONAL_SETTINGS - {"label_inputs", "degree_profile"}  # which a loader supplies
    architecture, values = MODELS[name], dict(OTHER_VALUES)
    if name == "EGT-softmax":
        values["activation"] = "tanh"
    if not architecture.per_graph:
        del values["virtual_node"]  # refused there
    usual = output(name)
    without_effect = [key for key, value in values.items() if torch.equal(output(name, **{key: value}), usual)]
    assert [key for key, value in values.items() if architecture.ignored_settings({key: value})] == without_effect


def test_the_warning_names_the_model_and_the_settings():
    with pytest.warns(SettingsWarning, match="^GCN ignores these settings: pre_norm, readout$"):
        warn_of_ignored("gcn", {"pre_norm": True, "layers": 3, "readout": "sum"}, pools=False)
