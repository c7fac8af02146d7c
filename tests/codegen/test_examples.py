import pytest
import torch
from written import DEVICE, NODES, assert_same, graph, tensors

from examples import exphormer, gated_gcn, grit, pna, san

EDGES = graph(60)
NODE, WIDE_NODE, EDGE = (NODES, 2, 4), (NODES, 2, 8), (60, 2, 4)


@pytest.mark.parametrize(
    ("model", "shapes", "others"),
    [
        (exphormer, [NODE, NODE, NODE, EDGE], []),
        (san, [WIDE_NODE, WIDE_NODE, NODE, EDGE], [torch.arange(60, device=DEVICE) % 3 == 0]),
        (grit, [NODE, NODE, NODE, EDGE, EDGE, (2, 4), (2, 4, 4)], []),
        (gated_gcn, [NODE, NODE, NODE, EDGE], []),
        (pna, [NODE, NODE, EDGE], []),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_fused_form_equals_plain_form(model, shapes, others):
    inputs = tensors(*shapes)
    assert_same(model.fused(EDGES, *inputs, *others), model.plain(EDGES, *inputs, *others), inputs)
