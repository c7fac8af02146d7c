"""Blocks keep the names and order of the tensors that they give a layer, on which stored checkpoints depend."""

import subprocess
import sys

import pytest
import torch
from support import dense_attention, random_edges

from egt_dgl.nn import EGTLayer, GCNLayer, GTLayer
from egt_dgl.nn.blocks import Block

QKV = "query.weight key.weight value.weight"
FFN = "ffn.0.weight ffn.0.bias ffn.2.weight ffn.2.bias"
SKIP = "skip.weight skip.bias norm.weight norm.bias"
NORM1 = "norm1.weight norm1.bias norm1.eps"


@pytest.mark.parametrize(
    ("layer", "keys"),
    [
        (EGTLayer(4, 8, 2), f"project.weight project.bias {QKV} {NORM1} {FFN} norm2.weight norm2.bias norm2.eps"),
        (EGTLayer(8, 8, 2, pre_norm=True, aggregate_scale=1), f"gain {QKV} {NORM1} {FFN} norm2.weight norm2.bias"),
        (EGTLayer(8, 8, 2, linear_skip=True, edge_feats=3), f"{QKV} edge_key.weight edge_value.weight {SKIP}"),
        (GCNLayer(8, linear_skip=True), f"conv.weight conv.bias {SKIP}"),
    ],
    ids=["post-norm", "pre-norm", "linear skip", "GCN"],
)
def test_the_released_keys(layer, keys):
    assert list(layer.state_dict()) == [name for name, _ in layer.named_parameters()] == keys.split()


def test_a_checkpoint_with_the_first_releases_batch_norms():
    old, new, inputs = GTLayer(8, 2), GTLayer(8, 2), (random_edges(9, 9, 30), torch.randn(9, 8))
    old(*inputs)  # moves the running moments
    new.load_state_dict({k.replace(".norm.", "."): x for k, x in old.state_dict().items() if "num_batches" not in k})
    torch.testing.assert_close(new.eval()(*inputs), old.eval()(*inputs))


class Gated(Block):
    def add_parts(self, layer):
        layer.gate = torch.nn.GRUCell(self.width, self.width)

    def after(self, layer, x, message):
        return layer.gate(message, x)


def test_a_block_of_ones_own():
    layer, edges, x = EGTLayer(8, 8, 2, block=Gated), random_edges(9, 9, 30), torch.randn(9, 8)
    q, k, v = (linear(x).view(9, 2, 4) for linear in (layer.query, layer.key, layer.value))
    torch.testing.assert_close(layer(edges, x), layer.gate(dense_attention(edges, q, k, v, "sigmoid").flatten(1), x))
    assert "gate.weight_ih" in layer.state_dict()


@pytest.mark.parametrize("other", [{"linear_skip": True}, {"block": Gated}])
def test_two_blocks_are_refused(other):
    with pytest.raises(ValueError, match=f"pre_norm and {next(iter(other))} are different kinds of block"):
        EGTLayer(8, 8, 2, pre_norm=True, **other)


def test_gt_refuses_what_only_egt_takes():
    with pytest.raises(TypeError, match="GTLayer takes no batch_norm"):
        GTLayer(8, 2, batch_norm=True)


def test_the_layer_loads_no_library_but_torch():
    program = (
        "import sys, torch; before = set(sys.modules); from egt_dgl import EGTLayer;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {'torch'})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["egt_dgl"]
