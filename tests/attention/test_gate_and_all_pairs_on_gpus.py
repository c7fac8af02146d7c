"""Their Triton kernels compile for real GPUs, and a call launches only binaries that its first-use check has run."""

import subprocess
import sys
from importlib import import_module

import pytest
import torch
from support import WITH_TESTS, random_edges

from egt_dgl.attention.all_pairs import all_pairs_attention
from egt_dgl.attention.all_pairs import call as all_pairs
from egt_dgl.attention.backends import checked, operator
from egt_dgl.attention.gate import call as gate
from egt_dgl.attention.gate import gated_sum

triton = pytest.importorskip("triton")
KERNELS = {"gate_forward", "gate_backward", "merge", "all_pairs_forward", "all_pairs_by_query", "all_pairs_by_key"}
SHARED_MEMORY = 64 * 1024  # the least that a GPU since Turing gives a program


def pretend_gpu(capability):
    binaries = import_module("test_triton").pretend_gpu(capability)
    triton.runtime.driver.active.get_current_device = lambda: capability  # Triton keeps each device's binaries
    return binaries


def compile_for(capability, cases):
    binaries = pretend_gpu(capability)
    for case in cases:
        case.run(torch.device("cpu"), "triton", case.dtype)
    assert {compiled.name for compiled in binaries} == KERNELS
    for compiled in binaries:
        assert compiled.asm["cubin"] and f".target sm_{capability}" in compiled.asm["ptx"]
        assert "atom." not in compiled.asm["ptx"] and compiled.metadata.shared <= SHARED_MEMORY


def compare_binaries():
    from unittest.mock import Mock

    binaries, of_checks, of_calls = pretend_gpu(80), set(), set()
    triton.compiler.compile = lambda *_, **__: Mock()  # Triton asks for a new one where it would compile one
    operator.choose_backend, operator.is_interpreted = lambda *_: "triton", lambda: True

    def check(case, device):
        of_calls.update(binaries)
        binaries.clear()
        case.run(device, "triton", case.dtype)
        of_checks.update(binaries)
        binaries.clear()

    def shifted(*shape):
        return torch.ones(torch.Size(shape).numel() + 1)[1:].view(shape)

    def apart(rows, *shape):
        return torch.ones(rows, 3, *shape)[:, 1]

    checked._check = check
    for nodes, edges, width in [(1, 1, 1), (16, 256, 16), (200, 300, 16), (7, 900, 7), (5, 0, 7)]:
        for make, is_rich in [(torch.ones, False), (shifted, True), (apart, True)]:
            x, extra = make(nodes, width).requires_grad_(), make(edges, width) if is_rich else None
            gated_sum(random_edges(nodes, nodes, edges), x, x, x, edge_feat=extra, normalise=is_rich).sum().backward()
            x, ptr = make(nodes, 2, width).requires_grad_(), shifted(2).long() * torch.tensor([0, nodes])
            options = {"bias": make(2, nodes**2), "dropout": 0.5, "activation": "softmax"} if is_rich else {}
            all_pairs_attention(ptr, x, x, x, **options).sum().backward()
    of_calls.update(binaries)
    assert not checked.failures and len(of_calls) > 30 and of_calls <= of_checks


def test_on_gpus(tmp_path):
    environment = {**WITH_TESTS, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.check_call([sys.executable, __file__], env=environment)


if __name__ == "__main__":
    compile_for(86, [gate.CASES[1], all_pairs.Case("softmax", bias=True, dropout=True)])
    compile_for(
        90, [gate.Case(dtype=torch.bfloat16), all_pairs.Case("sigmoid", dtype=torch.bfloat16, small_graphs=False)]
    )
    compare_binaries()
