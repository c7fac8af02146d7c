"""What other devices need of the op, as far as a CPU can show it."""

import re
import weakref
from importlib.resources import files

import pytest
import torch
from family_formula import CASES, make_operands
from support import dense_attention, random_edges
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from egt_dgl import edge_attention
from egt_dgl.attention import as_adjacency, family
from egt_dgl.attention.backends.choice import choose_backend
from egt_dgl.attention.graph import cache, indexing, kept_copy
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.scores import SCORES
from egt_dgl.attention.spec import Operands, Variant
from egt_dgl.native import dispatch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class SeemsOnGpu(torch.Tensor):
    is_cpu = False


@pytest.mark.parametrize(
    "place", [lambda x: x, lambda x: x.as_subclass(SeemsOnGpu), pytest.param(torch.Tensor.cuda, marks=needs_gpu)]
)
def test_a_write_through_data_is_seen(place, monkeypatch):
    monkeypatch.setattr(dispatch, "may_keep", lambda *_: True)
    edges = place(random_edges(6, 6, 15))
    first = as_adjacency(edges, 6, 6)
    assert as_adjacency(edges, 6, 6) is first
    edges.data[1] = 5
    assert as_adjacency(edges, 6, 6).dst.tolist() == [5] * 15


class Layers(torch.nn.Module):
    """Three layers that return the graph that they would attend over, with `between` called after the first."""

    def __init__(self, between=lambda edges: None):
        super().__init__()
        self.between, self.layer = between, torch.nn.Identity()
        self.layer.forward = lambda edges: as_adjacency(edges, 6, 6)

    def forward(self, edges):
        first = self.layer(edges)
        self.between(edges)
        return [first, self.layer(edges), self.layer(edges)]


@pytest.fixture(params=[lambda x: x.as_subclass(SeemsOnGpu), pytest.param(torch.Tensor.cuda, marks=needs_gpu)])
def edges_on_gpu(request, monkeypatch):
    monkeypatch.setattr(dispatch, "may_keep", lambda *_: True)
    return request.param(random_edges(6, 6, 15))


def test_a_step_waits_once_for_a_graph(edges_on_gpu, monkeypatch):
    waits = []
    monkeypatch.setattr(kept_copy, "is_same", lambda *tensors: waits.append(1) or torch.equal(*tensors))
    for step in range(3):  # the first waits as it checks the ids
        assert len(set(Layers()(edges_on_gpu))) == 1 and len(waits) == step
    edges_on_gpu.data[1] = 5
    assert [graph.dst.tolist() for graph in Layers()(edges_on_gpu)] == [[5] * 15] * 3


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("change", [lambda x: x[1].fill_(5), lambda x: setattr(x, "data", torch.full_like(x, 5))])
def test_a_change_between_two_layers_is_followed(edges_on_gpu, change, inference):
    with torch.inference_mode(inference):
        first, *later = Layers(change)(edges_on_gpu.clone())
    assert first.dst.tolist() != later[0].dst.tolist() == later[1].dst.tolist() == [5] * 15


def test_an_untracked_change_between_two_layers_is_refused(monkeypatch):
    monkeypatch.setattr(dispatch, "may_keep", lambda *_: True)
    with pytest.raises(RuntimeError, match="changed during a model's forward pass"):
        Layers(lambda edges: edges.data[1].fill_(5))(random_edges(6, 6, 15).as_subclass(SeemsOnGpu))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("sizes", [(6, 9, 40), (9, 1, 3), (300, 200, 5000)])
def test_one_sort_groups_by_both_ends(device, sizes):
    edges = random_edges(*sizes)
    expected = Adjacency(*edges, *sizes[:2])
    _, by_dst, by_src, longest_row = indexing.group_both_ways(edges.to(device), *sizes[:2])
    torch.testing.assert_close([*by_dst, *by_src], [*expected.rows("dst"), *expected.rows("src")], check_device=False)
    assert longest_row == max(expected.in_degrees.max(), expected.out_degrees.max())
    for end, node in [(0, -1), (1, -1), (0, sizes[0]), (1, sizes[1]), (0, 2**32), (1, -(2**32))]:
        bad = edges.clone()
        bad[end, 1] = node
        with pytest.raises(ValueError, match="out of range"):
            indexing.group_both_ways(bad.to(device), *sizes[:2])


@pytest.mark.parametrize(("edges", "count", "kept"), [(10_000, 60, 24), (100_000, 12, 8), (3, 300, 256)])
def test_the_indices_of_many_snapshots_are_bounded(edges, count, kept, monkeypatch):
    monkeypatch.setattr(cache, "_entries", {})
    snapshots = [torch.randint(500, (2, edges)) for _ in range(count)]
    graphs = [weakref.ref(as_adjacency(x, 500, 500)) for x in snapshots]
    assert [graph() is not None for graph in graphs] == [False] * (count - kept) + [True] * kept
    snapshots.clear()
    assert not any(graph() for graph in graphs)


def test_a_capture_records_the_indexing_and_reads_nothing_back(monkeypatch):
    edges = random_edges(6, 6, 15)
    known = as_adjacency(edges, 6, 6)
    monkeypatch.setattr(dispatch, "is_capturing", lambda _: True)
    assert as_adjacency(edges, 6, 6) is not known
    indexing._check_edges(*(x.to("meta") for x in (edges, torch.empty(6, 0), torch.empty(6, 0))))
    for bad in (edges - 1, edges + torch.tensor([[6], [0]]), edges + torch.tensor([[0], [6]])):
        with pytest.raises(RuntimeError, match="nonzero"):
            as_adjacency(bad, 6, 6)


@needs_gpu
def test_a_replay_follows_new_edges():
    edges, new, x = random_edges(9, 9, 40).cuda(), random_edges(9, 9, 40, seed=1), torch.randn(9, 2, 4, device="cuda")
    edge_attention(edges, x, x, x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = edge_attention(edges, x, x, x)
    edges.copy_(new)
    graph.replay()
    torch.testing.assert_close(out.cpu(), dense_attention(new, *[x.cpu()] * 3, "sigmoid"), atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(torch.__version__ < "2.5", reason="MPS has autocast from torch 2.5")
@pytest.mark.parametrize("switched_on", ["cpu", "cuda", "mps", "xpu"])
def test_autocast_is_asked_of_the_tensors_own_device(switched_on):
    kinds = ["cpu", "cuda", "mps", "xpu", "meta"]
    tensors = [type("", (), {"device": torch.device(kind), "is_cpu": kind == "cpu"}) for kind in kinds]
    torch.set_autocast_enabled(switched_on, True)
    try:
        assert [dispatch.autocast_enabled(x) for x in tensors] == [kind == switched_on for kind in kinds]
    finally:
        torch.set_autocast_enabled(switched_on, False)


@pytest.mark.skipif(torch.__version__ < "2.8", reason="MPS lacked operators before")
def test_the_plain_backend_needs_nothing_that_mps_lacks():
    """By PyTorch's own table of which devices have each operator."""
    assert choose_backend("auto", torch.device("mps")) == "torch"
    used = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), options=None):
            result = op(*arguments, **options or {})
            assert all(x.dtype != torch.float64 for x in tree_leaves(result) if torch.is_tensor(x)), op
            used.add(op.name().removeprefix("aten::"))
            return result

    edges = random_edges(5, 5, 20)
    for score, names in CASES.values():
        inputs = {name: x.requires_grad_() for name, x in make_operands(score, names, 5, 5, 20, 2, 4).items()}
        for activation in ("sigmoid", "tanh", "softmax"):
            with Recorder():
                graph = Adjacency(*indexing._check_edges(edges, inputs["v"], inputs["v"]), 5, 5)
                variant = Variant(SCORES[score], activation, dropout=0.1)
                family.attend(graph, Operands(**inputs), variant, backend="torch").out.sum().backward()
                assert graph.in_degrees.sum() == 20

    table = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    entries = {entry.partition("(")[0]: entry for entry in table.split("\n- func: ")}

    def runs_on_mps(name):
        entry = re.sub("#.*", "", entries[name])
        delegate = re.search(r"structured_delegate: (\S+)", entry)
        return (
            runs_on_mps(delegate[1]) if delegate else re.search(r"\bMPS\b|Composite", entry) or "dispatch:" not in entry
        )

    assert not runs_on_mps("cudnn_convolution")
    assert len(used) > 20 and [name for name in used if not runs_on_mps(name)] == []
