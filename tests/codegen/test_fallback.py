"""What happens when a function cannot be compiled, and what is kept on disk when it can."""

import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from written import assert_same, features, graph, node_by_node, tensors

from egt_dgl import edge_attention
from egt_dgl.attention import as_adjacency
from egt_dgl.attention.codegen import NotFusable, blocks, cache, formulas, propagate, recording
from egt_dgl.errors import PerformanceWarning
from egt_dgl.native import dispatch

EDGES = graph(200)


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(recording, "_roots", {})
    monkeypatch.setattr(blocks, "NUMBERS_IN_A_BLOCK", {"cpu": 100, "other": 100})


def dot(q, k, e):
    return (q * k).sum(-1)


def median(q, k, e):
    return (q * k).median(-1).values


def check(score, edges=EDGES):
    *qkv, _ = features(edges)
    assert_same(edge_attention(edges, *qkv, score=score), node_by_node(edges, *qkv, score=score), qkv)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_blocks_are_right_and_warn_once(reduce):
    *qkv, e = features(EDGES)
    (a,) = tensors((2, 4))
    options = {
        "score": lambda q, k, e: median(q * a, k + e, None),
        "edge_feat": e,
        "activation": "softmax",
        "reduce": reduce,
    }
    with pytest.warns(PerformanceWarning, match="on blocks of edges, as the kernels lack `median`") as caught:
        for _ in range(2):
            assert_same(edge_attention(EDGES, *qkv, **options), node_by_node(EDGES, *qkv, **options), [*qkv, e, a])
    assert len(caught) == 1


@pytest.mark.usefixtures("may_fall_back")
def test_blocks_drop_the_same_weights_going_backward():
    *qkv, _ = features(EDGES)
    results = []
    for backend in ("auto", "torch"):
        torch.manual_seed(0)
        results.append(edge_attention(EDGES, *qkv, score=median, dropout=0.5, get_attention=True, backend=backend))
    assert_same(*results, qkv)


@pytest.mark.usefixtures("may_fall_back")
@pytest.mark.parametrize("score", [dot, median, lambda q, k, e: q - k], ids=["fused", "blocks", "each column"])
def test_nothing_is_made_for_each_edge_and_column(score, monkeypatch):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    *qkv, _ = features(EDGES, 2, 16)
    run = lambda: edge_attention(EDGES, *qkv, score=score, activation="softmax").sum().backward()  # noqa: E731
    run()
    monkeypatch.setattr(dispatch, "is_watched", lambda: False)
    with Largest() as largest:
        run()
    assert qkv[0].numel() <= largest.size < 200 * 2 * 16 / 3


def test_the_reason_can_be_asked_for():
    q, k, _, _ = features(EDGES)
    adjacency = as_adjacency(EDGES, 9, 9, q.device)
    with pytest.raises(NotFusable, match="`median`") as caught:
        propagate(
            adjacency, lambda x: [median(x.dst["q"], x.src["k"], None)], dst={"q": q}, src={"k": k}, fallback=False
        )
    assert not caught.value.is_transient


@pytest.mark.parametrize(("compiler", "cause"), [("no-such-compiler", "there is no C.. compiler"), ("false", "failed")])
def test_without_a_working_compiler(compiler, cause, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("EGT_KERNEL_CACHE", str(tmp_path))
    with pytest.warns(PerformanceWarning, match=cause):
        check(dot, EDGES.cpu())
    *qkv, _ = features(EDGES.cpu())  # a user's activation on a named score needs none, and says nothing
    expected = node_by_node(EDGES.cpu(), *qkv, score=dot, activation=torch.cos)
    assert_same(edge_attention(EDGES.cpu(), *qkv, scale=1, activation=torch.cos), expected, qkv)


@pytest.mark.parametrize(("operator", "which"), [("sin", "forward"), ("cos", "backward")])
def test_a_wrong_kernel_is_not_trusted(operator, which, monkeypatch):
    monkeypatch.setitem(formulas.ELEMENTWISE, operator, lambda x: x.apply(operator) * 1.01)
    with pytest.warns(PerformanceWarning, match=f"its {which} kernel failed the check"):
        check(lambda q, k, e: dot(q, k, e).sin())


def test_a_compiled_kernel_is_found_again_unless_it_is_damaged(monkeypatch, tmp_path):
    def run():
        monkeypatch.setattr(recording, "_roots", {})
        with torch.no_grad():
            edge_attention(EDGES.cpu(), *features(EDGES.cpu())[:3], score=dot)

    monkeypatch.setenv("EGT_KERNEL_CACHE", str(tmp_path))
    run()
    monkeypatch.setenv("CXX", "no-such-compiler")
    run()
    (library,) = tmp_path.glob("*.so")
    content = library.read_bytes()
    library.unlink()  # this process has mapped the file
    library.write_bytes(content[:1000])
    with pytest.warns(PerformanceWarning, match="no C.. compiler"):
        run()


def test_processes_share_the_cache(monkeypatch, tmp_path):
    program = f"""
import runpy, time
def write(path):
    print("writing")
    path.write_text("half")
    time.sleep(0.3)
    path.write_text("whole")
print(runpy.run_path({cache.__file__!r})["cached_file"]("key", ".txt", write).read_text())
"""
    monkeypatch.setenv("EGT_KERNEL_CACHE", str(tmp_path))
    processes = [subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert sorted(word for x in processes for word in x.communicate()[0].split()) == ["whole"] * 3 + ["writing"]


def test_a_cache_that_cannot_be_written(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("EGT_KERNEL_CACHE", str(tmp_path / "file" / "kernels"))
    assert cache.cached_file("key", ".txt", lambda path: path.write_text("kept")).read_text() == "kept"
