"""Graphormer runs on the all-pairs kernel. `test_baselines.py` holds one graph to the model's equations."""

import pytest
import torch
from support import random_edges

from egt_dgl.attention.all_pairs.pairs import Pairs
from egt_dgl.nn.models.graphormer import GraphormerLayer
from egt_dgl.nn.models.model import GraphModel


def test_the_layer_is_dgls():
    theirs = pytest.importorskip("dgl").nn.GraphormerLayer(
        16, 32, 4, norm_first=True, dropout=0, attn_dropout=0, activation=torch.nn.GELU()
    )
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    ours, ptr = GraphormerLayer(16, 32, 4, 0), torch.tensor([0, 7, 14, 21])
    ours.load_state_dict(theirs.state_dict())
    x, bias = torch.randn(3, 7, 16, requires_grad=True), torch.randn(3, 7, 7, 4, requires_grad=True)

    def with_grads(layer, out):
        return out, torch.autograd.grad(out.sin().sum(), [x, bias, *(y for _, y in sorted(layer.named_parameters()))])

    found = ours(x.flatten(0, 1), Pairs(ptr, ptr), bias.flatten(0, 2).T).view_as(x)
    torch.testing.assert_close(with_grads(ours, found), with_grads(theirs, theirs(x, bias)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("most_pairs", [2**22, 60, 0])
def test_a_batch_in_any_parts_gives_each_graphs_own_result(monkeypatch, backend, most_pairs):
    model, sizes = GraphModel("Graphormer", 5, 3, width=16, backend=backend).eval(), torch.tensor([3, 1, 9, 4, 3])
    graphs, x = [random_edges(n, n, n) for n in sizes.tolist()], torch.randn(20, 5)
    expected = torch.cat([model(edges, rows) for edges, rows in zip(graphs, x.split(sizes.tolist()), strict=True)])
    edges = torch.cat([edges + first for edges, first in zip(graphs, sizes.cumsum(0) - sizes, strict=True)], 1)
    monkeypatch.setattr("egt_dgl.nn.models.distances._MOST_PAIRS", most_pairs)
    torch.testing.assert_close(model(edges, x, sizes), expected)
