"""The Triton kernels launch little, and are checked on first use. `test_family.py` has their values."""

import subprocess

import pytest
import torch
from support import random_edges, values_and_grads

from egt_dgl import edge_attention
from egt_dgl.attention import family
from egt_dgl.attention.backends import checked, choice
from egt_dgl.attention.backends.accuracy import Errors
from egt_dgl.attention.graph import convert, indexing
from egt_dgl.errors import InputError, PerformanceWarning

triton = pytest.importorskip("triton")
launch = pytest.importorskip("egt_dgl.attention.backends.triton.launch")
launcher = pytest.importorskip("egt_dgl.attention.backends.triton.launcher")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
GPU = torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("options", "hub", "expected"),
    [
        ({}, 0, "sums grads grads"),
        ({"activation": "softmax"}, 0, "sums softmax_terms grads grads"),
        ({"activation": "softmax", "dropout": 0.1, "clamp": 5}, 0, "sums softmax_terms grads grads"),
        ({}, 300, "sums merge grads merge grads merge"),
    ],
)
def test_a_graph_without_hubs_takes_half_the_launches(monkeypatch, options, hub, expected):
    launched, edges = [], random_edges(50, 50, 600)
    edges[:, :hub] = 0
    monkeypatch.setattr(launcher, "launch", lambda kernel, *_: launched.append(kernel.fn.__name__))
    if DEVICE.type == "cpu":  # the indices are built as on a GPU
        monkeypatch.setattr(convert, "checked_copy", indexing.group_both_ways)
    x = torch.randn(50, 4, 16, device=DEVICE, requires_grad=True)
    edge_attention(edges.to(DEVICE), x, x, x, backend="triton", **options).sum().backward()
    assert launched == expected.split()


@pytest.fixture
def auto(monkeypatch, tmp_path):
    """Runs the op as "auto" does on a GPU, on a new machine, and compares it with the plain formula."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(checked, "verdicts", {})
    monkeypatch.setattr(family, "choose_backend", lambda asked, *_: "triton" if asked == "auto" else asked)
    edges = random_edges(3, 3, 30)

    def run(width=4, wrap=lambda function: function):
        def attend(backend):
            return lambda *x: edge_attention(edges, *x[:3], edge_bias=x[3], activation="softmax", backend=backend)

        inputs = *torch.randn(3, 3, 2, width, device=DEVICE), torch.randn(30, 2, device=DEVICE)
        found = values_and_grads(wrap(attend("auto")), *inputs)
        torch.testing.assert_close(found, values_and_grads(attend("torch"), *inputs), atol=1e-4, rtol=1e-4)

    return run


@pytest.fixture
def measured(monkeypatch):
    """The cases that get checked. All pass."""
    cases = []
    monkeypatch.setattr(checked, "measure", lambda case, *_: cases.append(case) or Errors(0, 0, 1))
    return cases


def test_each_variant_is_checked_once_on_a_machine(auto, measured, monkeypatch):
    auto()
    assert [(case.heads, case.width, case.grads) for case in measured] == [
        (2, 4, None),
        (2, 4, ("v", "q", "k", "bias")),
    ]
    auto()
    checked.verdicts.clear()
    auto()
    assert len(measured) == 2
    auto(width=5)
    assert len(measured) == 4
    checked.verdicts.clear()
    monkeypatch.setattr(triton, "__version__", "99")
    auto()
    assert len(measured) == 6
    monkeypatch.setenv("EGT_CHECK_KERNELS", "0")
    auto(width=6)
    assert len(measured) == 6


def test_a_kernel_that_fails_its_check_falls_back_alone(auto, monkeypatch, tmp_path):
    right, widths = launch.backward, []

    def wrong_at_one_width(call, saved, upstream, grads):
        right(call, saved, upstream, grads)
        widths.append(call.operands.width)
        if call.operands.width == 4:
            grads[2].mul_(1.01)

    monkeypatch.setattr(launch, "backward", wrong_at_one_width)
    with pytest.warns(PerformanceWarning, match=r"failed its check \(dot softmax \+bias, 2 × 4.*differs") as caught:
        auto()
        auto()
        auto(width=5)
    assert len(caught) == 1 and len(list(tmp_path.rglob("passed"))) == 3
    assert widths == [4, 5, 5]  # the failed check; then the other width's check, and its call
    monkeypatch.setattr(choice, "why_no_triton", lambda: None)
    assert choice.choose_backend("auto", GPU) == "triton"


@pytest.mark.skipif(torch.__version__ < "2.6", reason="tracing is supported from torch 2.6")
def test_a_compiled_model_falls_back_too(auto, monkeypatch):
    monkeypatch.setattr(launcher, "launch", lambda *_: 1 / 0)
    with pytest.warns(PerformanceWarning, match="division by zero"):
        auto(wrap=lambda function: torch.compile(function, backend="aot_eager", fullgraph=True))


def test_a_capture_launches_nothing_unchecked(auto, measured, monkeypatch):
    captures = iter([True])  # the forward pass alone, so Triton goes backward from the plain formula's outputs
    monkeypatch.setattr(checked, "dispatch", type("", (), {"is_capturing": lambda _: next(captures, False)}))
    auto()
    assert [case.grads for case in measured] == [("v", "q", "k", "bias")]


def test_auto_takes_triton_where_it_fits(monkeypatch):
    monkeypatch.setattr(choice, "why_no_triton", lambda: None)
    assert choice.choose_backend("auto", GPU) == "triton"
    assert choice.choose_backend("auto", GPU, torch.float64) == "torch"


@pytest.mark.parametrize("error", [RuntimeError("Failed to find C compiler"), subprocess.CalledProcessError(1, "gcc")])
def test_without_a_compiler_auto_warns_once(monkeypatch, error):
    def build(_):
        raise error

    monkeypatch.setattr(triton.runtime, "driver", type("", (), {"active": property(build)})())
    monkeypatch.setattr(choice, "why_no_triton", choice.why_no_triton.__wrapped__)
    with pytest.warns(PerformanceWarning, match="C compiler and Python.h") as caught:
        assert [choice.choose_backend("auto", GPU) for _ in range(2)] == ["torch", "torch"]
    assert len(caught) == 1
    with pytest.raises(InputError, match="C compiler"):
        choice.choose_backend("triton", GPU)


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_layer_trains_on_a_gpu_with_its_edges_on_the_cpu():
    from egt_dgl import EGTLayer

    layer, edges, x = EGTLayer(8, 64, 4), torch.randint(50, (2, 900)), torch.randn(50, 8)
    expected = layer(edges, x)
    found = layer.cuda()(edges, x.cuda())
    found.square().sum().backward()
    torch.testing.assert_close(found.cpu(), expected, atol=1e-3, rtol=1e-3)
