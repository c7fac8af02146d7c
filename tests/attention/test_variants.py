"""A new score needs only its formula, and `accuracy` tells a right backend from a wrong one."""

from dataclasses import replace

import pytest
import torch
from support import random_edges

from egt_dgl.attention import activations, family, spec
from egt_dgl.attention.backends import cpu
from egt_dgl.attention.backends.accuracy import measure
from egt_dgl.attention.backends.cases import CASES
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.scores import DOT
from egt_dgl.attention.spec import Operands, Variant

CPU = torch.device("cpu")
DOUBLED = replace(DOT, name="doubled", formula=lambda *arguments: 2 * DOT.formula(*arguments), kernel=None)


def attend(variant, backend, device):
    x = torch.linspace(-1, 1, 32, device=device).view(4, 2, 4)
    graph = Adjacency(*random_edges(4, 4, 9).to(device), 4, 4)
    return family.attend(graph, Operands(x, x, x), variant, backend=backend).out


def test_a_score_without_kernels_runs_by_its_formula(place):
    backend, device = place
    if backend in ("cpu", "triton"):
        with pytest.raises(ValueError, match=f"backend '{backend}' has no kernel for the score 'doubled'"):
            attend(Variant(DOUBLED), *place)
        backend = "auto"
    torch.testing.assert_close(attend(Variant(DOUBLED), backend, device), attend(Variant(DOT, scale=2), *place))


@pytest.mark.parametrize("variant", [Variant(replace(DOT, name="new", kernel=99)), Variant(DOT, "new")])
def test_the_kernels_refuse_what_they_were_not_taught(place, variant, monkeypatch):
    if place[0] not in ("cpu", "triton"):
        pytest.skip("it has no kernels")
    monkeypatch.setattr(activations, "ACTIVATIONS", (*activations.ACTIVATIONS, "new"))
    for module in (spec, cpu):
        monkeypatch.setattr(module, "NAMED", (*module.NAMED, "new"))
    with pytest.raises(Exception) as raised:
        attend(variant, *place)
    assert "no such" in str(raised.getrepr(style="short"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_case_passes(instructions, dtype):
    assert len({case.name for case in CASES}) == len(CASES)
    for case in CASES:
        errors = measure(case._replace(dtype=dtype), CPU, "cpu")
        assert errors.passes and errors.forward < 1e-5 and errors.backward < 1e-5, case


@pytest.mark.parametrize("factor", [1.001, torch.nan])
def test_a_wrong_kernel_does_not_pass(instructions, monkeypatch, factor):
    right = cpu.backward
    monkeypatch.setattr(cpu, "backward", lambda *x: right(*x) or x[-1][2].mul_(factor))
    errors = measure(CASES[0], CPU, "cpu")
    assert errors.forward < errors.tolerance < errors.backward and not errors.passes
