"""The Triton kernels compile for real GPUs, launch little, and are checked on first use.

`test_family.py` has their values.
"""

import subprocess
import sys

import pytest
import torch
from family_formula import CASES, make_operands
from support import WITH_TESTS, random_edges, values_and_grads

from egt_dgl import edge_attention
from egt_dgl.attention import family
from egt_dgl.attention.backends import checked, choice
from egt_dgl.attention.backends.accuracy import Errors
from egt_dgl.attention.backends.call import Call
from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.attention.spec import Operands, Variant, cast
from egt_dgl.errors import InputError, PerformanceWarning

triton = pytest.importorskip("triton")
launch = pytest.importorskip("egt_dgl.attention.backends.triton.launch")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
GPU = torch.device("cuda", 0)


def run_without_data(
    case, activation="sigmoid", shape=(4, 16), dtype=torch.float32, dropout=0.0, longest_row=600, **options
):
    """Forward and backward on the meta device, where any read of a value raises."""
    score, names = CASES[case]
    inputs = {name: x.to("meta", torch.float32) for name, x in make_operands(score, names, 9, 9, 600, *shape).items()}
    variant, ids = (
        Variant(score, activation, dropout=dropout, **options),
        torch.zeros(600, dtype=torch.long, device="meta"),
    )
    inputs["v"] = inputs["v"] if variant.gives_sums else inputs["v"][..., :0]
    operands, graph = cast(Operands(**inputs), score, dtype, torch.float32), Adjacency(ids, ids, 9, 9)
    seed = ids[0] if dropout else None
    call = Call(operands, seed, graph.rows("dst"), graph.rows("src"), variant, longest_row, "triton")
    outputs = call.empty_outputs()
    launch.forward(call, outputs)
    launch.backward(call, outputs, call.empty_grads(Operands._fields))


def pretend_gpu(capability):
    """Launches then take Triton's own way to a binary, and stop there. Returns the list that gets the binaries."""
    from types import SimpleNamespace

    from triton.backends.compiler import GPUTarget

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    binaries = []
    launch.launch = lambda kernel, grid, **arguments: binaries.append(kernel.run(grid=grid, warmup=True, **arguments))
    return binaries


def compile_for(capability):
    binaries = pretend_gpu(capability)
    for case in {
        86: [("dot", "sigmoid"), ("gat-all", "softmax", (3, 7), torch.float16, 0.2), ("gine", "sigmoid", (1, 1))],
        90: [("dot-attr", "softmax", (4, 16), torch.bfloat16, 0.2), ("gatv2-all", "tanh", (3, 70)), ("dot-feat",)],
    }[capability]:
        run_without_data(*case)
    for case, activation, options in {
        86: [("given", "softmax", {"gives": "weights"}), ("dot", "softplus", {"clamp": 5, "gives": "both"})],
        90: [("dot", "identity", {"gives": "weights"}), ("given-all", "softmax_plus_one", {"clamp": 5})],
    }[capability]:
        run_without_data(case, activation, longest_row=100 if activation == "softplus" else 600, **options)
    for compiled in binaries:
        assert compiled.asm["cubin"] and f".target sm_{capability}" in compiled.asm["ptx"]
        assert "atom." not in compiled.asm["ptx"] and "red.global" not in compiled.asm["ptx"]
        print(compiled.name)


def compare_binaries():
    """Whatever the graph and the tensors' layout, Triton picks a binary that the call's check has launched."""
    from unittest.mock import Mock

    binaries, of_checks, of_calls = pretend_gpu(86), set(), set()
    triton.compiler.compile = lambda *_, **__: Mock()  # Triton asks for a new one where it would compile one

    def check(case, device):
        case.run(device, "triton", case.dtype)
        of_checks.update(binaries)
        binaries.clear()

    def shifted(x):
        return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)

    def apart(x):
        return torch.stack([x, x, x], 1)[:, 0] if x.dim() == 3 else x

    def padded(x):
        return torch.cat([x, x[:, :1]], 1)[:, :-1] if x.dim() > 1 else x

    checked._check = check
    graphs = [(1, 1, 1), (16, 32, 256), (7, 900, 800), (900, 7, 3000), (5, 5, 0)]
    for case, shape, dtype in [
        ("dot", (4, 16), torch.float32), ("dot-attr", (3, 7), torch.float16), ("gat-all", (1, 1), torch.bfloat16),
        ("gatv2-all", (3, 70), torch.float32), ("gine", (2, 4), torch.float32),
    ]:  # fmt: skip
        score, names = CASES[case]
        for *nodes, edges in graphs:
            graph = Adjacency(*(torch.randint(count, (edges,)) for count in nodes), *nodes)
            operands = cast(Operands(**make_operands(score, names, *nodes, edges, *shape)), score, dtype, torch.float32)
            for layout, wanted in [(torch.clone, Operands._fields), (shifted, ()), (apart, ["bias"]), (padded, ())]:
                rows = (CSR(*map(shifted, graph.rows(by))) for by in ("dst", "src"))
                seed, variant = shifted(torch.tensor(3)) if wanted else None, Variant(score, "softmax", dropout=0.5)
                variant = variant._replace(clamp=1, gives="both") if wanted == ["bias"] else variant
                call = Call(
                    Operands(*(x if x is None else layout(x) for x in operands)), seed, *rows, variant, edges, ""
                )
                outputs = call.empty_outputs()
                checked.forward(call, outputs)
                of_calls.update(binaries)
                binaries.clear()
                checked.backward(call, outputs._replace(out=layout(outputs.out)), call.empty_grads(wanted))
                of_calls.update(binaries)
                binaries.clear()
                assert not checked.failures and of_calls <= of_checks, (case, nodes, edges, layout)
    print(len(of_calls))


def without_interpreter(tmp_path, argument):
    environment = {**WITH_TESTS, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    return subprocess.check_output([sys.executable, __file__, str(argument)], env=environment, text=True)


def test_the_checked_binary_is_the_launched_one(tmp_path):
    assert int(without_interpreter(tmp_path, "compare")) > 50


@pytest.mark.parametrize("capability", [86, 90])
def test_compiles_for_real_gpus(capability, tmp_path):
    assert set(without_interpreter(tmp_path, capability).split()) == {
        "sums",
        "weights",
        "softmax_terms",
        "grads",
        "merge",
    }


@pytest.mark.parametrize(
    ("case", "longest_row", "expected"),
    [
        ("dot", 100, "sums softmax_terms grads grads"),
        ("dot-attr", 100, "sums softmax_terms grads grads"),
        ("sum", 100, "sums grads"),
        ("dot", 600, "sums merge softmax_terms merge grads merge grads merge"),
    ],
)
def test_launches(monkeypatch, case, longest_row, expected):
    launched = []
    monkeypatch.setattr(launch, "launch", lambda kernel, *_, **__: launched.append(kernel.fn.__name__))
    run_without_data(case, "softmax", longest_row=longest_row)
    assert launched == expected.split()


@pytest.fixture
def auto(monkeypatch, tmp_path):
    """Runs the op as "auto" does on a GPU, on a new machine, and compares it with the plain formula."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(checked, "failures", [])
    monkeypatch.setattr(checked, "_passed", set())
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
    assert [(case.heads, case.width, case.grads) for case in measured] == [(2, 4, None), (2, 4, ("bias",))]
    auto()
    checked._passed.clear()
    auto()
    assert len(measured) == 2
    auto(width=5)
    assert len(measured) == 4
    checked._passed.clear()
    monkeypatch.setattr(triton, "__version__", "99")
    auto()
    assert len(measured) == 6
    monkeypatch.setenv("EGT_CHECK_KERNELS", "0")
    auto(width=6)
    assert len(measured) == 6


def test_a_wrong_gradient_is_caught(auto, monkeypatch, tmp_path):
    right = launch.backward

    def wrong(*arguments):
        right(*arguments)
        arguments[-1].k.mul_(1.01)

    monkeypatch.setattr(launch, "backward", wrong)
    with pytest.warns(PerformanceWarning, match=r"failed its check \(dot softmax \+bias, 2 × 4.*differs") as caught:
        auto()
        auto(width=5)
    assert len(caught) == 1 and len(list(tmp_path.rglob("passed"))) == 1  # the forward pass was right
    monkeypatch.setattr(choice, "why_no_triton", lambda: None)
    assert choice.choose_backend("auto", GPU) == "torch"


@pytest.mark.skipif(torch.__version__ < "2.6", reason="tracing is supported from torch 2.6")
def test_a_compiled_model_falls_back_too(auto, monkeypatch):
    monkeypatch.setattr(launch, "launch", lambda *_, **__: 1 / 0)
    with pytest.warns(PerformanceWarning, match="division by zero"):
        auto(wrap=lambda function: torch.compile(function, backend="aot_eager", fullgraph=True))


def test_a_capture_launches_nothing_unchecked(auto, measured, monkeypatch):
    captures = iter([True])  # the forward pass alone, so Triton goes backward from the plain formula's outputs
    monkeypatch.setattr(checked, "dispatch", type("", (), {"is_capturing": lambda _: next(captures, False)}))
    auto()
    assert [case.grads for case in measured] == [("bias",)]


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


if __name__ == "__main__":
    compare_binaries() if sys.argv[1] == "compare" else compile_for(int(sys.argv[1]))
