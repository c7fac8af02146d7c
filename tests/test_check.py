"""`egt check` passes on a sound machine, and tells of each kind of fault."""

import pytest
import torch

from egt_dgl import native
from egt_dgl.training import machine_check as checks


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(checks, "NODES", 50)
    monkeypatch.setattr(checks, "EDGES", 400)
    monkeypatch.setattr(checks, "WARM_UP", -1)


def test_every_variant_is_listed_and_passes(egt):
    printed = egt("check --device cpu")
    names = [case.name for kernel in checks.KERNELS for case in kernel.CASES]
    assert all(name in printed for name in names)
    assert f"{len(names) + 2} of {len(names) + 2} checks passed on cpu" in printed


def test_a_kernel_that_raises_fails_every_check_and_is_quoted(egt, monkeypatch):
    def broken(*_):
        raise RuntimeError("illegal\ninstruction")

    monkeypatch.setattr(native, "call", broken)
    printed = egt("check --device cpu", status=1)
    assert "\n0 of " in printed and "RuntimeError: illegal instruction" in printed


def test_a_wrong_value_fails_the_timing(monkeypatch):
    attend = checks.edge_attention
    monkeypatch.setattr(checks, "edge_attention", lambda *x, backend: attend(*x) * (1.1 if backend == "cpu" else 1))
    assert not checks._timing(torch.device("cpu"), "cpu").passed


def test_a_capture_that_did_not_hold_fails():
    assert not checks._captured(torch.device("cpu"), "cpu").passed
