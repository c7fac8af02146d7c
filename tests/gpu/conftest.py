"""These tests need a GPU, and fail if anything falls back to a slower way."""

import warnings

import pytest
import torch

from egt_dgl.errors import PerformanceWarning


@pytest.fixture(autouse=True)
def no_fallback():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with warnings.catch_warnings(action="error", category=PerformanceWarning):
        yield


@pytest.fixture
def launched(monkeypatch):
    """The names of the Triton kernels that have run. The plain formula may not stand in for one on the GPU."""
    from egt_dgl.attention.backends import checked
    from egt_dgl.attention.backends.triton import launcher

    names, launch, passes = set(), launcher.launch, checked.passes
    monkeypatch.setattr(
        launcher, "launch", lambda kernel, *rest: names.add(kernel.fn.__name__) or launch(kernel, *rest)
    )
    monkeypatch.setattr(checked, "passes", lambda case, x: passes(case, x) or pytest.fail(f"{case} fell back"))
    return names
