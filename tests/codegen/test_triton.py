"""The generated Triton kernels: on a GPU if there is one, and otherwise interpreted and compiled for one."""

import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F
from written import DEVICE, assert_same, features, graph, tensors

from egt_dgl import edge_attention

pytest.importorskip("triton")

from egt_dgl.attention.backends.triton import launch, launcher


def of_each_head(q, k, e, a):
    return ((q * k * e).tanh() * a).sum(-1) - (q - k).norm(dim=-1) + F.softplus(q * k).max(-1).values


CASES = [
    (of_each_head, {"activation": "softmax", "dropout": 0.3, "get_attention": True}),
    (lambda q, k, e, a: F.gelu(q + k) * a.sum(0) + e.sin(), {"activation": "softmax_plus_one", "reduce": "max"}),
]


def attend(case, edges, inputs, backend):
    (score, options), (q, k, v, e, a) = case, inputs
    torch.manual_seed(0)
    return edge_attention(edges, q, k, v, score=lambda *rows: score(*rows, a), edge_feat=e, backend=backend, **options)


@pytest.mark.parametrize("case", CASES)
def test_whole_rows_and_hubs(case, monkeypatch):
    if DEVICE == "cpu":  # the interpreter is slow
        monkeypatch.setattr(launch, "_SHORTEST_WINDOW", 8)
        monkeypatch.setenv("EGT_CHECK_KERNELS", "0")
    edges = graph(6, hub=9) if DEVICE == "cpu" else graph(200, hub=5000)
    inputs = [*features(edges, 3, 5), *tensors((3, 5))]
    assert_same(attend(case, edges, inputs, "triton"), attend(case, edges, inputs, "torch"), inputs)


def test_a_graph_without_hubs_takes_three_launches(monkeypatch):
    monkeypatch.setenv("EGT_CHECK_KERNELS", "0")
    launches, edges = [], graph()
    monkeypatch.setattr(launcher, "launch", lambda *arguments: launches.append(arguments))
    out, _ = attend(CASES[0], edges, [*features(edges, 3, 6), *tensors((3, 6))], "triton")
    out.sum().backward()
    assert len(launches) == 3


def compile_for_a_gpu():
    from pretend_gpu import check_binary, pretend_gpu

    from egt_dgl.attention.codegen import propagation

    propagation.choose_backend = lambda *_: "triton"
    edges = graph().cpu()
    for capability, case, dtype, shape in (
        (86, CASES[0], torch.float16, (3, 20)),
        (75, CASES[1], torch.float32, (8, 256)),
    ):
        binaries = pretend_gpu(capability)
        inputs = [*features(edges, *shape, dtype), *tensors(shape, dtype=dtype, device="cpu")]
        out = attend(case, edges, inputs, "triton")
        (out[0] if isinstance(out, tuple) else out).sum().backward()
        for binary in binaries:
            check_binary(binary, capability, fp_fusion=False)
        print(len(binaries))


@pytest.mark.skipif(DEVICE == "cuda", reason="the other tests compile for this machine's GPU")
def test_compiles_for_consumer_cards():
    paths = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    environment = {**os.environ, "TRITON_INTERPRET": "0", "EGT_CHECK_KERNELS": "0", "PYTHONPATH": paths}
    program = "import test_triton; test_triton.compile_for_a_gpu()"
    run = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert run.stdout.split() == ["3", "3"], run.stderr
