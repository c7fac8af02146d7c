"""A backend refuses what it does not know, and `accuracy` tells a right backend from a wrong one."""

import pytest
import torch
from support import random_edges

from egt_dgl.attention import activations, family, spec
from egt_dgl.attention.backends import choice, cpu, load, plain, reference
from egt_dgl.attention.backends.accuracy import CASES, measure
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import Operands, Variant

NEW = [Variant("new"), Variant("dot", "new")]
CPU = torch.device("cpu")


@pytest.fixture
def attend(monkeypatch):
    """With a score and an activation that `spec.py` has, but that no backend was taught."""
    monkeypatch.setitem(spec.SCORES, "new", spec.SCORES["dot"])
    monkeypatch.setattr(activations, "ACTIVATIONS", (*activations.ACTIVATIONS, "new"))

    def attend(variant, backend, device):
        graph, x = Adjacency(*random_edges(4, 4, 9).to(device), 4, 4), torch.randn(4, 2, 4, device=device)
        return family.attend(graph, Operands(x, x, x), variant, backend=backend)

    return attend


@pytest.mark.parametrize("variant", NEW)
def test_every_backend_refuses(attend, place, variant):
    with pytest.raises(ValueError, match=f"backend '{place[0]}' has no (score|activation) 'new'"):
        attend(variant, *place)


@pytest.mark.parametrize("variant", NEW)
def test_the_formulas_themselves_refuse(attend, place, variant, monkeypatch):
    """Even if the backend's own list claims it."""
    backend = load(place[0])
    monkeypatch.setattr(backend, "SCORES", (*backend.SCORES, "new"))
    monkeypatch.setattr(backend, "ACTIVATIONS", (*backend.ACTIVATIONS, "new"))
    with pytest.raises(Exception, match="'new'" if backend in (plain, reference) else "no such (score|activation)"):
        attend(variant, *place)


@pytest.mark.parametrize("variant", NEW)
def test_auto_passes_over_a_kernel_that_lacks_the_variant(variant):
    assert choice.choose_backend("auto", CPU, torch.float32, variant.score, variant.activation) == "torch"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_case_passes(instructions, dtype):
    assert len({case.name for case in CASES}) == len(CASES)
    for case in CASES:
        errors = measure(case._replace(dtype=dtype), CPU, "cpu")
        assert errors.passes and errors.forward < 1e-5 and errors.backward < 1e-5, case


@pytest.mark.parametrize("factor", [1.001, torch.nan])
def test_a_wrong_kernel_does_not_pass(instructions, monkeypatch, factor):
    right = cpu.backward
    monkeypatch.setattr(cpu, "backward", lambda *x: right(*x) or x[-1].k.mul_(factor))
    errors = measure(CASES[0], CPU, "cpu")
    assert errors.forward < errors.tolerance < errors.backward and not errors.passes
