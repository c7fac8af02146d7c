"""The Triton kernels compile for real GPUs, launch little, and are checked on first use.

`test_family.py` has their values.
"""

import subprocess
import sys
from importlib import import_module

import pytest
import torch
from family_formula import CASES, make_operands
from support import WITH_TESTS

from egt_dgl.attention import family
from egt_dgl.attention.backends import fused
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import Operands, Problem, Variant

triton = pytest.importorskip("triton")
backend, launch, check = (
    import_module(f"egt_dgl.attention.backends.triton{name}") for name in ("", ".launch", ".check")
)
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def run_without_data(case, activation="sigmoid", shape=(4, 16), dtype=torch.float32, dropout=0.0, longest_row=600):
    """Forward and backward on the meta device, where any read of a value raises."""
    score, names = CASES[case]
    inputs = {name: x.to("meta", torch.float32) for name, x in make_operands(score, names, 9, 9, 600, *shape).items()}
    variant, ids = Variant(score, activation, dropout=dropout), torch.zeros(600, dtype=torch.long, device="meta")
    operands, graph = family._cast(Operands(**inputs), variant, dtype, torch.float32), Adjacency(ids, ids, 9, 9)
    problem = Problem(operands, variant, ids[0] if dropout else None, graph.rows("dst"), graph.rows("src"), longest_row)
    results = fused._empty_results(*fused._flatten(problem))
    backend.forward(problem, results)
    grads = fused._empty_grads(operands, [name != "edge_weight" or case != "sum" for name in Operands._fields])
    backend.backward(problem, results, results.out, results.edge_out, grads)


def compile_for(capability):
    """Compiles just what the launchers launch."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import mangle_type

    def compile_only(kernel, grid, *arguments, warps):
        given = list(zip(kernel.params, arguments, strict=True))
        constants = {p.name: x for p, x in given if p.is_constexpr or x is None}
        signature = {p.name: "constexpr" if p.name in constants else mangle_type(x) for p, x in given}
        source = triton.compiler.ASTSource(kernel, signature, constants)
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": warps})
        assert compiled.asm["cubin"] and f".target sm_{capability}" in compiled.asm["ptx"]
        assert "atom." not in compiled.asm["ptx"] and "red.global" not in compiled.asm["ptx"]
        print(kernel.__name__)

    launch.launch = compile_only
    for case in {
        86: [("dot", "sigmoid"), ("gat-all", "softmax", (3, 7), torch.float16, 0.2), ("gine", "sigmoid", (1, 1))],
        90: [("dot-attr", "softmax", (4, 16), torch.bfloat16, 0.2), ("gatv2-all", "tanh", (3, 70)), ("dot-feat",)],
    }[capability]:
        run_without_data(*case)


@pytest.mark.parametrize("capability", [86, 90])
def test_compiles_for_real_gpus(capability, tmp_path):
    environment = {**WITH_TESTS, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    compiled = subprocess.check_output([sys.executable, __file__, str(capability)], env=environment, text=True)
    assert set(compiled.split()) == {"forward", "backward", "merge"}


@pytest.mark.parametrize(
    ("case", "longest_row", "expected"),
    [
        ("dot", 100, "forward backward backward"),
        ("dot-attr", 100, "forward backward backward"),
        ("sum", 100, "forward backward"),
        ("dot", 600, "forward merge backward merge backward merge"),
    ],
)
def test_launches(monkeypatch, case, longest_row, expected):
    launched = []
    monkeypatch.setattr(launch, "launch", lambda kernel, *_, **__: launched.append(kernel.fn.__name__))
    run_without_data(case, "softmax", longest_row=longest_row)
    assert launched == expected.split()


@pytest.fixture
def fresh_check(monkeypatch):
    verdicts = {}
    monkeypatch.setattr(check, "_verdicts", lambda: verdicts)
    return lambda score="gat": backend.passes_check(DEVICE, torch.float32, score, "softmax", True, ("v", "q", "k"))


def test_each_variant_is_checked_once(fresh_check, monkeypatch):
    with torch.inference_mode():
        assert fresh_check()
    right = backend.backward

    def wrong(*arguments):
        right(*arguments)
        arguments[-1].k.mul_(1.1)

    monkeypatch.setattr(backend, "backward", wrong)
    assert fresh_check()
    with pytest.warns(UserWarning, match="failed its check .*score 'dot'"):
        assert not fresh_check("dot")
    monkeypatch.setenv("EGT_CHECK_KERNELS", "0")
    assert fresh_check("dot")


@pytest.mark.parametrize(("passes", "expected"), [(True, "triton"), (False, "torch")])
def test_auto_follows_the_check(monkeypatch, passes, expected):
    monkeypatch.setattr(backend, "passes_check", lambda *_: passes)
    with torch._subclasses.FakeTensorMode():
        v, exact = (torch.empty(3, 1, 4, device="cuda", dtype=dtype) for dtype in (torch.float32, torch.float64))
    assert family._backend_for("auto", Operands(v), Variant("none")) == expected
    assert family._backend_for("auto", Operands(exact), Variant("none")) == "torch"


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_layer_trains_on_a_gpu_with_its_edges_on_the_cpu():
    from egt_dgl import EGTLayer

    layer, edges, x = EGTLayer(8, 64, 4), torch.randint(50, (2, 900)), torch.randn(50, 8)
    expected = layer(edges, x)
    found = layer.cuda()(edges, x.cuda())
    found.square().sum().backward()
    torch.testing.assert_close(found.cpu(), expected, atol=1e-3, rtol=1e-3)


if __name__ == "__main__":
    compile_for(int(sys.argv[1]))
