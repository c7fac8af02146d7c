"""The Triton kernels compile for real GPUs, and are checked on first use. `test_backends.py` has their values."""

import os
import subprocess
import sys

import pytest
import torch

pytest.importorskip("triton")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def compile_for(capability):
    """Compiles just what the launchers launch, over every activation, precision and kind of edge weight."""
    import triton
    from triton.backends.compiler import GPUTarget

    from egt_dgl.attention import triton as backend
    from egt_dgl.attention.adjacency import Adjacency

    names = {
        torch.float32: "fp32",
        torch.bfloat16: "bf16",
        torch.float16: "fp16",
        torch.int32: "i32",
        torch.int64: "i64",
    }

    def launch(kernel, pieces, like, short_rows, *arguments, **constants):
        constants |= backend.tiling(*like.shape[1:], short_rows)
        options = {"num_warps": constants.pop("num_warps")}
        given = dict(zip(kernel.arg_names, (pieces, *arguments), strict=False))
        constants |= {name: None for name, x in given.items() if x is None}
        types = {name: f"*{names[x.dtype]}" if torch.is_tensor(x) else "fp32" for name, x in given.items()}
        signature = {name: "constexpr" if name in constants else types[name] for name in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, signature, constants)
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        assert compiled.asm["cubin"] and f".target sm_{capability}" in compiled.asm["ptx"]
        assert "atom." not in compiled.asm["ptx"] and "red.global" not in compiled.asm["ptx"]
        print(kernel.__name__)

    backend._launch = launch
    for activation, dtype, shape, edges, weight_heads in (
        ("sigmoid", torch.float32, (4, 16), 40, 0),
        ("tanh", torch.float16, (3, 7), 4, 1),
        ("softmax", torch.bfloat16, (4, 16), 4, 4),
        ("softmax", torch.float32, (1, 1), 40, 0),
    ):
        ids, x = torch.zeros(edges, dtype=torch.long), torch.zeros(2, *shape, dtype=dtype)
        weight, d_weight = (torch.ones(edges, n) if weight_heads else None for n in (weight_heads, shape[0]))
        operands = Adjacency(ids, ids, 2, 2), activation, 0.25, x, x, x, weight
        out, stats = backend.forward(*operands)
        backend.backward(*operands, stats, out if activation == "softmax" else None, x, d_weight)


@pytest.mark.parametrize("capability", [86, 90])
def test_compiles_for_real_gpus(capability, tmp_path):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    compiled = subprocess.check_output([sys.executable, __file__, str(capability)], env=environment, text=True)
    assert set(compiled.split()) == {"forward", "backward", "merge"}


def test_first_use_check(monkeypatch):
    from egt_dgl.attention import triton as backend

    with torch.inference_mode():
        assert backend.passes_check.__wrapped__(DEVICE)
    right = backend.backward
    monkeypatch.setattr(backend, "backward", lambda *arguments: [1.1 * x for x in right(*arguments)])
    with pytest.warns(UserWarning, match="failed its check"):
        assert not backend.passes_check.__wrapped__(DEVICE)


@pytest.mark.parametrize(("passes", "expected"), [(True, "triton"), (False, "torch")])
def test_auto_follows_the_check(monkeypatch, passes, expected):
    from egt_dgl.attention import op
    from egt_dgl.attention import triton as backend

    monkeypatch.setattr(backend, "passes_check", lambda _: passes)
    monkeypatch.setattr(op, "dgl_runs_on", lambda _: False)
    assert op.choose_backend("auto", torch.device("cuda")) == expected
    assert op.choose_backend("auto", torch.device("cuda"), torch.float64) == "torch"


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
