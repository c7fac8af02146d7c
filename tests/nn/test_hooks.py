"""A projection whose weights are read for speed is called once something hangs on it."""

from copy import deepcopy

import pytest
import torch
from support import random_edges

from egt_dgl import EGTLayer
from egt_dgl.nn import GATLayer, GINLayer


@pytest.mark.parametrize(
    ("layer", "name", "edge_feats"),
    [
        (EGTLayer(8, 8, 2, edge_feats=3), "edge_key", 3),
        (EGTLayer(8, 8, 2, edge_feats=3, aggregate="normalised"), "edge_value", 3),
        (EGTLayer(8, 8, 2, edge_feats=70), "edge_key", 70),
        (GINLayer(8, edge_feats=3), "edge_map", 3),
        (GATLayer(8, 2), "conv.fc", 0),
    ],
)
def test_a_hook_that_doubles_it_equals_doubled_weights(layer, name, edge_feats):
    hooked, doubled = deepcopy(layer), deepcopy(layer)
    hooked.get_submodule(name).register_forward_hook(lambda _, __, out: 2 * out)
    for parameter in doubled.get_submodule(name).parameters():
        parameter.data *= 2
    inputs = random_edges(9, 9, 40), torch.randn(9, 8)
    edge_data = {"edge_feat": torch.randn(40, edge_feats)} if edge_feats else {}
    torch.testing.assert_close(hooked(*inputs, **edge_data), doubled(*inputs, **edge_data), atol=1e-4, rtol=1e-4)
