"""A model's step makes the host wait once for its graph, however many layers it has."""

import warnings

import pytest
import torch

import egt_dgl


class Stack(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(egt_dgl.EGTLayer(16, 16, 2) for _ in range(4))

    def forward(self, x, edges):
        for layer in self.layers:
            x = layer(edges, x)
        return x


def converted(name, **options):
    models = pytest.importorskip("torch_geometric.nn")
    return egt_dgl.convert(getattr(models, name)(16, 16, 4, **options))


def waits(work):
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("build", [Stack, lambda: converted("GAT", heads=2), lambda: converted("GCN")])
def test_a_step_waits_once(build, launched):
    model, x, edges = build().cuda(), torch.randn(500, 16).cuda(), torch.randint(500, (2, 3000)).cuda()
    model(x, edges).sum().backward()
    assert waits(lambda: model(x, edges).sum().backward()) == 1
    assert "grads" in launched
