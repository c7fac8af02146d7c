import os
import shlex
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import REAL_DATA

import egt_dgl  # noqa: F401  (sets DGLBACKEND before any test imports DGL)
from egt_dgl import native

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def few_trees_and_resamples(monkeypatch):
    """Makes training quick, and lets a candidate's failure fail the test."""
    from egt_dgl.automl.candidates.base import Candidate, Skipped

    monkeypatch.setattr("egt_dgl.automl.candidates.learners._MOST_TREES", 10)
    monkeypatch.setattr("egt_dgl.automl.candidates.learners._MOST_ROUNDS", 20)
    monkeypatch.setattr("egt_dgl.automl.report.intervals._RESAMPLES", 10)
    monkeypatch.setattr(Candidate, "recoverable", (Skipped,))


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


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """The real data sets are looked up where they lie, and only a local server is ever asked for one."""
    monkeypatch.setenv("EGT_DATA", str(REAL_DATA))
    connect = socket.getaddrinfo

    def local_only(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost", None):
            raise socket.gaierror("the tests are offline")
        return connect(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", local_only)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))  # between a download's attempts


@pytest.fixture
def rendered():
    """Rendering is slow, so without this `egt` builds its plots but saves them as empty files."""


@pytest.fixture
def egt(monkeypatch, tmp_path, capsys, request, few_trees_and_resamples):
    """Runs the command in a scratch folder, and its runs in this process. Checks its status, returns its output."""
    from egt_dgl.cli import main
    from egt_dgl.studies.workers import attempt

    def in_process(work, _):
        for run, data in work:
            yield attempt(run, data, "cpu")

    if "rendered" not in request.fixturenames:
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, to, **__: isinstance(to, Path) and to.touch())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("egt_dgl.cli.run.local_executor", lambda _: in_process)

    def egt(line, status=0):
        found = main(shlex.split(line))
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return egt
