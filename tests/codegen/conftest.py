import warnings

import pytest

from egt_dgl.attention.codegen import propagation
from egt_dgl.errors import PerformanceWarning


@pytest.fixture(scope="package", autouse=True)
def kernel_cache(tmp_path_factory):
    """The tests compile their own kernels, and leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as changes:
        changes.setenv("EGT_KERNEL_CACHE", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True)
def no_silent_fallback():
    """The fallback gives right answers too, so a test that does not expect its warning must fail on it."""
    propagation._warn_once.cache_clear()
    with warnings.catch_warnings():
        warnings.simplefilter("error", PerformanceWarning)
        warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton")  # of the interpreter's idle lanes
        yield


@pytest.fixture
def may_fall_back(no_silent_fallback):
    warnings.filterwarnings("ignore", ".* on blocks of edges, as the kernels lack", PerformanceWarning)
