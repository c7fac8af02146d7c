"""The layers give the same answers with hooks, quantised projections and sparse features."""

from copy import deepcopy

import pytest
import torch
from scipy.sparse import csr_matrix
from support import random_edges
from torch import nn

from egt_dgl import EGTLayer
from egt_dgl.attention import as_adjacency
from egt_dgl.nn import GATLayer, GCNLayer, GINLayer, GraphSAGELayer, GTLayer
from egt_dgl.nn.fused.sparse_linear import SparseRows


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


LAYERS = {
    "EGT": lambda: EGTLayer(16, 32, 4),
    "EGT of equal widths": lambda: EGTLayer(16, 16, 4),
    "EGT with edges": lambda: EGTLayer(16, 16, 4, edge_feats=3, batch_norm=True),
    "GT": lambda: GTLayer(16, 4),
    "GAT": lambda: GATLayer(16, 4),
    "GATv2": lambda: GATLayer(16, 4, v2=True, linear_skip=True),
    "GCN": lambda: GCNLayer(16),
    "SAGE": lambda: GraphSAGELayer(16),
    "GINE": lambda: GINLayer(16, edge_feats=3),
}


def layer_and_inputs(name):
    edge_data = {"edge_feat": torch.randn(40, 3)} if name in ("EGT with edges", "GINE") else {}
    return LAYERS[name]().eval(), random_edges(9, 9, 40), torch.randn(9, 16).relu(), edge_data


@pytest.mark.parametrize("name", LAYERS)
def test_a_hook_acts_alike_wherever_it_is_registered(name):
    layer, edges, x, edge_data = layer_and_inputs(name)

    def hook(module, _, out):
        return out.tanh() if type(module) is nn.Linear else out

    with nn.modules.module.register_module_forward_hook(hook):
        found = layer(edges, x, **edge_data)
    for module in layer.modules():
        module.register_forward_hook(hook)
    torch.testing.assert_close(found, layer(edges, x, **edge_data))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*deprecated")
@pytest.mark.parametrize("name", LAYERS)
def test_a_quantised_layer_is_close_to_the_original(name):
    layer, edges, x, edge_data = layer_and_inputs(name)
    small = torch.ao.quantization.quantize_dynamic(layer, {nn.Linear})
    expected = layer(edges, x, **edge_data)
    assert (small(edges, x, **edge_data) - expected).norm() < 0.05 * expected.norm()


def test_a_parametrisation_runs_once_in_a_call():
    layer, edges, x, _ = layer_and_inputs("EGT")
    calls, counted = [], nn.Identity()
    nn.utils.parametrize.register_parametrization(layer.query, "weight", counted)
    counted.register_forward_hook(lambda *_: calls.append(1))
    layer(edges, x)
    assert calls == [1]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_sparse_features_act_as_dense_ones(name, layout):
    layer, edges, x, edge_data = layer_and_inputs(name)
    sparse = {key: value.to_sparse(layout=layout) for key, value in edge_data.items()}
    for graph in (edges, as_adjacency(random_edges(9, 5, 40), 9, 5)):  # the second is a block
        outputs = layer(graph, x.to_sparse(layout=layout), **sparse), layer(graph, x, **edge_data)
        gradients = [torch.autograd.grad(out.sin().sum(), list(layer.parameters())) for out in outputs]
        torch.testing.assert_close(*zip(outputs, gradients, strict=True), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["EGT with edges", "GINE"])
def test_a_hooked_projection_takes_sparse_rows(name):
    layer, edges, x, edge_data = layer_and_inputs(name)
    for module in layer.modules():
        module.register_forward_hook(lambda *_: None)
    rows = SparseRows.from_scipy(csr_matrix(edge_data["edge_feat"].numpy()))
    torch.testing.assert_close(layer(edges, x, edge_feat=rows), layer(edges, x, **edge_data))
