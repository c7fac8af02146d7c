"""The Triton kernels compile for real GPUs and fit their shared memory, and a call launches only checked binaries.

With EGT_EVERY_BINARY=1 every shipped variant is compiled for every generation, which takes some CPU-minutes.
"""

import os
import subprocess
import sys
from itertools import product

import pytest
import torch
from family_formula import CASES, make_operands
from support import WITH_TESTS, random_edges

from egt_dgl.attention import all_pairs_attention, family, gated_sum
from egt_dgl.attention.all_pairs import call as all_pairs
from egt_dgl.attention.all_pairs.functional import WIDEST_ON_TURING, WIDEST_TRITON_HEAD
from egt_dgl.attention.backends import cases, checked, operator
from egt_dgl.attention.gate import call as gate
from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.attention.scores import SCORES
from egt_dgl.attention.spec import Operands, Variant

triton = pytest.importorskip("triton")
from pretend_gpu import SHARED_MEMORY, check_binary, pretend_gpu  # noqa: E402

from egt_dgl.attention.backends.triton import launcher  # noqa: E402

RICH = {score: next(case for case in cases.CASES[::-1] if case.score == score and case.dropout) for score in SCORES}
RICH_PAIRS = all_pairs.Case("softmax", bias=True, dropout=True)
PAIR_TILES = [(16, True), (16, False), (32, True), (32, False), (64, False), (WIDEST_ON_TURING, False)]
PAIR_TILES += [(WIDEST_TRITON_HEAD, False)]

SOME = {
    75: [RICH_PAIRS._replace(width=WIDEST_ON_TURING)],
    86: [RICH["gat"]._replace(heads=3, width=7, dtype=torch.float16), gate.CASES[1]],
    120: [RICH["dot"]._replace(dtype=torch.bfloat16)],
}
EVERY = [
    *cases.CASES,
    *gate.CASES,
    *all_pairs.CASES,
    *(RICH[score]._replace(heads=1, width=width, features=64) for score in ("dot", "gatv2") for width in (128, 1024)),
    RICH["dot"]._replace(heads=64, width=1, weight_heads=1, dtype=torch.bfloat16),
    *(
        RICH_PAIRS._replace(activation=activation, width=width, small_graphs=small, dtype=dtype)
        for (width, small), (activation, dtype) in product(
            PAIR_TILES, [("softmax", torch.float32), ("sigmoid", torch.float32), ("softmax", torch.bfloat16)]
        )
    ),
]
SHARDS = 4


def compile_cases(capability, shard=None):
    binaries = pretend_gpu(capability)
    for case in SOME[capability] if shard is None else EVERY[shard::SHARDS]:
        if capability == 75 and isinstance(case, all_pairs.Case) and case.width > WIDEST_ON_TURING:
            continue
        case.run(torch.device("cpu"), "triton", case.dtype)
        for compiled in binaries:
            print(case, compiled.name, compiled.metadata.shared)
            check_binary(compiled, capability)
        assert binaries
        binaries.clear()


def shifted(x):
    return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)


def apart(x):
    return torch.stack([x, x, x], 1)[:, 0] if x.dim() > 1 else x


def padded(x):
    return torch.cat([x, x[:, :1]], 1)[:, :-1] if x.dim() > 1 else x


def varied_calls():
    """Each step runs forward and backward on another graph, or another layout of the tensors."""
    graphs = [(1, 1, 1), (16, 32, 256), (7, 900, 800), (900, 7, 3000), (5, 5, 0)]
    for (case, shape, dtype), (*nodes, edges), layout in product(
        [
            ("dot", (4, 16), torch.float32), ("dot-attr", (3, 7), torch.float16), ("gat-all", (1, 1), torch.bfloat16),
            ("gatv2-all", (3, 70), torch.float32), ("gine", (2, 4), torch.float32),
        ],
        graphs,
        [torch.clone, shifted, apart, padded],
    ):  # fmt: skip
        score, names = CASES[case]
        graph = Adjacency(*random_edges(*nodes, edges), *nodes)
        rows = {f"by_{end}": CSR(*map(shifted, graph.rows(end))) for end in ("dst", "src")}
        graph = Adjacency(graph.src, graph.dst, *nodes, **rows, longest_row=1 if layout is padded else None)
        inputs = {name: layout(x.to(dtype)) for name, x in make_operands(score, names, *nodes, edges, *shape).items()}
        for x in inputs.values() if layout is torch.clone else [inputs["v"]]:
            x.requires_grad_()
        options = {"clamp": 1, "dropout": 0.5} if layout is apart else {}
        variant = Variant(SCORES[score], "softmax", **options)
        out = family.attend(graph, Operands(**inputs), variant, get_attention=layout is apart).out
        out.backward(layout(out.detach()))
        yield case, nodes, edges, layout
    for (nodes, edges, width), layout in product(
        [(1, 1, 1), (16, 256, 16), (200, 300, 16), (7, 900, 7), (5, 0, 7)], [torch.clone, shifted, apart]
    ):
        is_rich = layout is not torch.clone
        x, extra = layout(torch.ones(nodes, width)).requires_grad_(), layout(torch.ones(edges, width))
        options = {"edge_feat": extra, "normalise": True} if is_rich else {}
        gated_sum(random_edges(nodes, nodes, edges), x, x, x, **options).sum().backward()
        x, ptr = layout(torch.ones(nodes, 2, width)).requires_grad_(), shifted(torch.tensor([0, nodes]))
        options = {"bias": layout(torch.ones(2, nodes**2)), "dropout": 0.5, "activation": "softmax"} if is_rich else {}
        all_pairs_attention(ptr, x, x, x, **options).sum().backward()
        yield nodes, edges, width, layout


class Binary:
    """Notes its last launch."""

    def __init__(self, source, **_):
        self.source, self.launched = source, None

    def __getitem__(self, grid):
        return lambda *values: setattr(self, "launched", (grid, list(map(id, values))))

    def __repr__(self):
        return f"{self.source.name}: {self.source.signature}, {self.source.attrs}"


def compare_binaries():
    """Each call launches the binary that Triton would, with its arguments, and that binary has been checked."""
    pretend_gpu(80)
    triton.compiler.compile = Binary  # Triton asks for a new one where it would compile one
    family.choose_backend = operator.choose_backend = lambda *_: "triton"
    operator.is_interpreted = lambda: True
    of_checks, of_calls, kept = set(), set(), {}
    launched = [of_calls]

    def launch(kernel, grid, arguments):
        expected = launcher.compile_kernel(kernel, arguments)
        launched[-1].add(expected)
        expected.launched = None
        kept.setdefault(kernel.fn, launcher._Binaries(kernel)).launch(grid, arguments, launcher.OPTIONS, 0)
        assert expected.launched == ((*grid, 1), [id(arguments[name]) for name in kernel.arg_names])

    def check(case, device):
        launched.append(of_checks)
        case.run(device, "triton", case.dtype)
        launched.pop()

    launcher.launch, checked._check = launch, check
    for step in varied_calls():
        assert all(checked.verdicts.values()) and of_calls <= of_checks, (step, of_calls - of_checks)
    assert len(of_calls) > 80


def without_interpreter(tmp_path, call):
    environment = {**WITH_TESTS, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.check_call([sys.executable, __file__, *map(str, call)], env=environment)


def skip_unless_known(capability):
    if capability == 120 and launcher.TorchVersion(triton.__version__) < "3.3":
        pytest.skip("Triton knows Blackwell from 3.3")


def test_the_checked_binary_is_the_launched_one(tmp_path):
    without_interpreter(tmp_path, [])


@pytest.mark.parametrize("capability", SOME)
def test_some_variants_compile_and_fit(capability, tmp_path):
    skip_unless_known(capability)
    without_interpreter(tmp_path, [capability])


@pytest.mark.skipif(os.environ.get("EGT_EVERY_BINARY") != "1", reason="set EGT_EVERY_BINARY=1")
@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("capability", [capability for capability in SHARED_MEMORY if capability != 90])
def test_every_variant_compiles_and_fits(capability, shard, tmp_path):
    skip_unless_known(capability)
    without_interpreter(tmp_path, [capability, shard])


if __name__ == "__main__":
    compile_cases(*map(int, sys.argv[1:])) if sys.argv[1:] else compare_binaries()
