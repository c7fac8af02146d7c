"""The attention layers work inside PyG's containers and explainers, and `EGTConv` equals `EGTLayer`."""

import copy
import pickle

import pytest
import torch
from support import random_edges

from egt_dgl import EGTLayer

geometric = pytest.importorskip("torch_geometric")
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer  # noqa: E402

from egt_dgl import pyg  # noqa: E402
from tests.pyg.cases import MESSAGE_PASSING, is_fused, pair  # noqa: E402


@pytest.fixture(params=["EGTConv", "GATConv", "GATv2Conv", "TransformerConv"])
def make(request, monkeypatch):
    """Return a function that builds a layer of output width 8."""

    monkeypatch.setattr("egt_dgl.pyg.attention.AttentionDropIn.egt_least_work", 0)

    def make(in_channels, **options):
        if request.param.startswith("GAT"):
            options["add_self_loops"] = False
        getattr(geometric.nn, request.param, geometric.nn.GCNConv)(1, 1)  # its first instance changes the parent class
        return getattr(pyg, request.param)(in_channels, 8 if request.param == "EGTConv" else 4, 2, **options)

    return make


class Net(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


@pytest.mark.parametrize("options", [{}, {"aggregate": "normalised"}, {"pre_norm": True, "aggregate_scale": 0.5}])
@pytest.mark.parametrize("edge_dim", [None, 3, 70])
def test_egtconv_is_egtlayer_on_both_paths(options, edge_dim):
    layer, conv = (
        EGTLayer((5, 6), 8, 2, edge_feats=edge_dim, **options),
        pyg.EGTConv((5, 6), 8, 2, edge_dim=edge_dim, **options),
    )
    conv.load_state_dict({k if k.startswith("project") else f"layer.{k}": x for k, x in layer.state_dict().items()})
    x, edges, weight = (torch.randn(9, 5), torch.randn(7, 6)), random_edges(9, 7, 40), torch.rand(40)
    edge_attr = torch.randn(40, edge_dim) if edge_dim else None
    expected, weights = layer(edges, x, weight, get_attention=True, edge_feat=edge_attr)
    for _ in ("fused", "with a hook"):
        found = conv(x, edges, edge_attr, return_attention_weights=True, edge_weight=weight)
        torch.testing.assert_close(found, (expected, (edges, weights[..., 0])), atol=1e-4, rtol=1e-4)
        conv.register_message_forward_hook(lambda *_: None)


def test_lazy_sizes_copy_pickle_and_load(make):
    conv, edges = make((-1, -1), edge_dim=-1), random_edges(9, 7, 40)
    fresh, inputs = copy.deepcopy(conv), ((torch.randn(9, 5), torch.randn(7, 3)), edges, torch.randn(40, 2))
    out = conv(*inputs)
    assert out.shape == (7, 8)
    fresh.load_state_dict(conv.state_dict())
    torch.testing.assert_close([fresh(*inputs), pickle.loads(pickle.dumps(conv))(*inputs)], [out, out])


def test_sequential_and_gps(make):
    conv, x, edges = make(8), torch.randn(9, 8), random_edges(9, 9, 30)
    model = geometric.nn.Sequential("x, edge_index", [(conv, "x, edge_index -> x"), torch.nn.ReLU()])
    torch.testing.assert_close(model(x, edges), conv(x, edges).relu())
    gps = geometric.nn.GPSConv(8, conv, heads=2)
    gps.reset_parameters()
    gps(x, edges).square().sum().backward()
    assert any(parameter.grad.any() for parameter in conv.parameters())
    assert not torch.allclose(gps(x, edges), gps(x, edges[:, :10]))


def test_heterogeneous_graphs(make):
    x = {"user": torch.randn(9, 5), "item": torch.randn(7, 3)}
    buys, sells, knows = ("user", "buys", "item"), ("item", "sells", "user"), ("user", "knows", "user")
    edges = {buys: random_edges(9, 7, 30), sells: random_edges(7, 9, 25), knows: random_edges(9, 9, 20)}

    def by_hand(convs):
        parts = {key: convs[key]((x[key[0]], x[key[2]]), edges[key]) for key in edges}
        return {"item": parts[buys], "user": parts[sells] + parts[knows]}

    convs = {key: make((-1, -1)) for key in edges}
    torch.testing.assert_close(geometric.nn.HeteroConv(convs)(x, edges), by_hand(convs))
    model = geometric.nn.to_hetero(Net(make((-1, -1))), (list(x), list(edges)))
    torch.testing.assert_close(model(x, edges), by_hand({key: model.conv["__".join(key)] for key in edges}))


@pytest.mark.parametrize("algorithm", [GNNExplainer(epochs=5), AttentionExplainer()], ids=["GNN", "attention"])
def test_explainers_find_the_edges_into_the_node(make, algorithm):
    model, x, edges = Net(make(5)), torch.randn(9, 5), random_edges(9, 9, 30)
    before = model(x, edges)
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    mask = Explainer(model, algorithm, "model", config, edge_mask_type="object")(x, edges, index=2).edge_mask
    assert torch.equal(mask > 0, edges[1] == 2)
    torch.testing.assert_close(model(x, edges), before)


def test_a_masked_edge_is_a_missing_edge():
    from torch_geometric.explain.algorithm.utils import set_masks

    conv, x, edges, kept = pyg.EGTConv(5, 8, 2), torch.randn(9, 5), random_edges(9, 9, 30), torch.rand(30) < 0.5
    expected = conv(x, edges[:, kept])
    set_masks(conv, kept.float(), edges, apply_sigmoid=False)
    torch.testing.assert_close(conv(x, edges), expected)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="compiling is supported from torch 2.6")
def test_compiles_whole(make):
    conv, x, edges, edge_attr = make(5, edge_dim=3), torch.randn(9, 5), random_edges(9, 9, 30), torch.randn(30, 3)
    compiled = torch.compile(conv, fullgraph=True, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x, edges, edge_attr), conv(x, edges, edge_attr))


def test_egtconv_names_what_is_wrong():
    conv, x, edges = pyg.EGTConv(5, 8, 2, edge_dim=3), torch.randn(9, 5), random_edges(9, 9, 30)
    for arguments, message in [
        ((edges, x), "features come first"),
        ((x, edges), "edge_attr must be given"),
        ((x, edges, torch.randn(30, 4)), r"edge_attr must have shape \[edges, 3\]"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            conv(*arguments)


@pytest.mark.parametrize("name", [name for name in MESSAGE_PASSING if name != "HGTConv"])
def test_a_layer_leaves_small_graphs_to_pyg(name):
    _, conv = pair(name)
    for count, expected in ((40, False), (140_000, True)):
        attr = [torch.randn(count, 8)] if name == "GINEConv" else []
        assert is_fused(conv, torch.randn(9, 8), random_edges(9, 9, count), *attr) == expected


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*deprecated")
@pytest.mark.parametrize("width", [5, 8])
def test_egtconv_takes_sparse_features_and_can_be_quantised(width):
    conv, edges = pyg.EGTConv(width, 8, 2, edge_dim=3), random_edges(9, 9, 30)
    x, edge_attr = torch.randn(9, width), torch.randn(30, 3)
    expected = conv(x, edges, edge_attr)
    torch.testing.assert_close(conv(x.to_sparse(), edges, edge_attr.to_sparse()), expected)
    small = torch.ao.quantization.quantize_dynamic(conv, {torch.nn.Linear})
    assert 0 < (small(x, edges, edge_attr) - expected).norm() < 0.05 * expected.norm()
