"""PyG's tools would take our layers in DGL's style for ones that ignore the edges."""

import pytest
import torch
from support import random_edges

from egt_dgl import EGTLayer
from egt_dgl.nn import GCNLayer

pytest.importorskip("torch_geometric")
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer
from torch_geometric.nn import GATConv, to_hetero

from egt_dgl.pyg import EGTConv

EDGES, X = random_edges(12, 12, 40), torch.linspace(-1, 1, 96).view(12, 8)
CONFIG = {"mode": "regression", "task_level": "node", "return_type": "raw"}


class Mixed(torch.nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.theirs, self.ours = GATConv(8, 8, add_self_loops=False), ours

    def forward(self, x, edge_index):
        x = self.theirs(x, edge_index)
        return self.ours(x, edge_index) if isinstance(self.ours, EGTConv) else self.ours(edge_index, x)


def explain(layer, algorithm, **masks):
    return Explainer(Mixed(layer), algorithm, "model", CONFIG, **masks)(X, EDGES)


@pytest.mark.parametrize("layer", [EGTLayer(8, 8, 2), GCNLayer(8)], ids=["EGT", "GCN"])
def test_they_are_refused(layer):
    with pytest.raises(TypeError, match=r"to_hetero .* egt_dgl\.pyg\.EGTConv"):
        to_hetero(Mixed(layer), (["a"], [("a", "to", "a")]))
    for algorithm in (GNNExplainer(epochs=1), AttentionExplainer()):
        with pytest.raises(TypeError, match=r"explainers .* egt_dgl\.pyg\.EGTConv"):
            explain(layer, algorithm, edge_mask_type="object")


def test_what_is_right_still_works():
    assert explain(EGTLayer(8, 8, 2), GNNExplainer(epochs=2), node_mask_type="attributes").node_mask.any()
    assert explain(EGTConv(8, 8, 2), GNNExplainer(epochs=2), edge_mask_type="object").edge_mask.any()


def test_a_model_that_lists_its_parameters_compiles_whole():
    layer = EGTLayer(8, 8, 2)
    decay = torch.compile(lambda x: x * sum(p.sum() for p in layer.parameters()), backend="eager", fullgraph=True)
    torch.testing.assert_close(decay(X), X * sum(p.sum() for p in layer.parameters()))
