import os

import pytest
import torch

import egt_dgl  # noqa: F401  (sets DGLBACKEND before any test imports DGL)
from egt_dgl import native

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    """`torch.set_num_threads`, undone after the test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(params=["portable", "avx2", "avx512"])
def instructions(request, monkeypatch):
    """Each build of the C++ kernels in turn."""
    if request.param not in native.instruction_sets():
        pytest.skip(f"this machine cannot run the {request.param} build")
    monkeypatch.setattr(native, "instruction_set", lambda: request.param)
