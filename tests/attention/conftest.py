import os
from functools import cache
from importlib.util import find_spec

import pytest
import torch

from egt_dgl import native
from egt_dgl.attention.backends.choice import dgl_runs_on

GPU = torch.cuda.is_available()


@pytest.fixture(params=["portable", "avx2", "avx512", "dgl", "dgl-cuda", "torch", "torch-cuda", "triton"])
def place(request, monkeypatch):
    """Each backend and its device in turn, and each build of the CPU kernel."""
    backend, _, device = request.param.partition("-")
    if device and not GPU:
        pytest.skip("needs a GPU")
    if backend == "triton":
        pytest.importorskip("triton")
        return backend, "cuda" if GPU else "cpu"  # without a GPU, through Triton's interpreter
    if backend == "dgl" and not dgl_runs_on(torch.device(device or "cpu")):
        pytest.skip(f"DGL cannot run on {device or 'cpu'} here")
    if backend in ("dgl", "torch"):
        return backend, device or "cpu"
    if backend not in native.instruction_sets():
        pytest.skip(f"this machine cannot run the {backend} build")
    monkeypatch.setattr(native, "instruction_set", lambda: backend)
    return "cpu", "cpu"


@pytest.fixture(scope="session", autouse=True)
def quicker_interpreter():
    """Triton's interpreter patches its language anew at each call within a kernel. Once in each launch is enough."""
    if not os.environ.get("TRITON_INTERPRET") or not find_spec("triton"):
        yield
        return
    from triton.runtime import interpreter

    patch, launch = cache(interpreter._patch_lang), interpreter.GridExecutor.__call__

    def launch_afresh(*arguments, **options):
        patch.cache_clear()
        return launch(*arguments, **options)

    with pytest.MonkeyPatch.context() as changes:
        changes.setattr(interpreter, "_patch_lang", patch)
        changes.setattr(interpreter.GridExecutor, "__call__", launch_afresh)
        yield
