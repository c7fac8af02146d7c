"""Apple's `mps` has none of our kernels, no float64, and in many versions no `embedding_bag`. `meta` stands in."""

import pytest
import torch
from support import random_edges
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from egt_dgl.nn import GraphModel, LinkModel, NodeModel
from egt_dgl.nn.fused.sparse_linear import bag_sums
from egt_dgl.nn.models.architectures import MODELS


class PlainFloat32(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        for x in tree_leaves(result):
            if isinstance(x, torch.Tensor) and x.is_meta:
                assert x.dtype != torch.float64 and "embedding_bag" not in str(operator), operator
                assert operator.namespace == "aten" or not x.is_floating_point(), operator
        return result


@pytest.mark.parametrize(
    ("kind", "name"),
    [(kind, name) for kind in (NodeModel, GraphModel, LinkModel) for name in MODELS if kind.takes(MODELS[name])],
)
def test_a_step_is_plain_pytorch(kind, name):
    if MODELS[name].traits.sizes:
        pytest.skip("plain attention over all pairs reads the graphs' sizes, which a meta tensor does not hold")
    model = kind(name, 5, 3, width=16, batch_norm=True, attention_dropout=0.1, virtual_node=kind.pools).to("meta")
    edges, x, positions = random_edges(9, 9, 30), torch.ones(9, 5, device="meta"), torch.ones(9, 8, device="meta")
    extra = {"pairs": edges.to("meta")} if kind is LinkModel else {}
    if MODELS[name].distances:
        extra["distances"] = [torch.zeros(9, 9)]
    with PlainFloat32():
        model(edges, x, positions=positions, **extra).sum().backward()
    assert model.encoder.embedding.weight.grad.is_meta


@pytest.mark.parametrize("weights", [None, torch.tensor([1.0, -2, 3, 0.5])])
def test_sums_without_embedding_bag(weights):
    class Elsewhere(torch.Tensor):
        is_cpu = False

    table, bags = torch.randn(5, 3), [torch.tensor(x) for x in ([4, 0, 0, 2], [0, 3, 3], [0, 0, 0, 2])]
    found = bag_sums(table.as_subclass(Elsewhere), *bags, weights).as_subclass(torch.Tensor)
    torch.testing.assert_close(found, bag_sums(table, *bags, weights))
