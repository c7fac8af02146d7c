"""The package as a whole: what ships, how make sets it up, and the manual's examples."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from support import ROOT, write_communities

from egt_dgl.settings import Settings


def test_without_a_compiler_the_wheel_builds_from_the_sdist_and_runs(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "data", "records", "*.so", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, tmp_path / "checkout", ignore=ignored)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, tmp_path / "checkout"]
    subprocess.run(build, env={**os.environ, "CC": "false", "CXX": "false"}, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("*.tar.gz")), tmp_path / "sdist")
    assert len(list((tmp_path / "sdist").rglob("*.h"))) == len(list((ROOT / "src").rglob("*.h")))
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert "egt_dgl/reference/table2/summary.csv" in wheel.namelist()
    # Without site processing, the editable install cannot fill a gap in the wheel.
    packages = Path(pytest.__file__).parents[1]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (tmp_path / "site", packages)))}
    command = [
        sys.executable,
        "-S",
        "-m",
        "egt_dgl",
        "run",
        "table2",
        "--datasets=MUTAG",
        "--models=EGT",
        "--epochs=1",
        "--jobs=1",
    ]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count("uses the slower backend 'torch'") == 1, done.stderr
    assert ",torch,cpu," in (tmp_path / "results/table2/runs.csv").read_text()
    info = subprocess.check_output([*command[:4], "info"], cwd=tmp_path, env=environment, text=True)
    assert re.search(r"auto on the CPU +torch\nCPU kernel +was not compiled", info)


def test_no_pin_has_a_local_version():
    """PyPI holds no version like 2.13.0+cpu, though a machine that has such a file would never notice."""
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    assert "torch" in [pin.name for pin in pins]
    assert [str(pin) for pin in pins if Version(str(pin.specifier).removeprefix("==")).local] == []


def test_make_can_use_the_active_environment():
    planned = subprocess.check_output(["make", "-nB", "--no-print-directory", "controls", "VENV="], cwd=ROOT, text=True)
    assert planned.startswith("egt run") and "pip" not in planned


@pytest.mark.parametrize(
    ("listed", "stamp", "options", "build", "replaces"),
    [
        ("RTX 4090, 580.65.06, 8.9", None, [], None, False),
        ("RTX 4090, 550.54.15, 8.9", None, [], "cu126", False),
        ("GTX 1080, 580.65.06, 6.1", None, [], "cu126", False),
        ("RTX 4090, 550.54.15, 8.9", None, ["TORCH=cpu"], "cpu", True),
        ("RTX 4090, 550.54.15, 8.9", "cpu", [], "cpu", False),
        ("RTX 4090, 550.54.15, 8.9", "cpu", ["TORCH=pypi"], None, True),
    ],
)
def test_make_takes_a_torch_that_the_driver_runs(listed, stamp, options, build, replaces, tmp_path):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listed}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    if stamp:
        (tmp_path / f".torch-{stamp}").touch()
    command = ["make", "-nB", "install", f"VENV={tmp_path}", f"PYTHON={sys.executable}", *options]
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    planned = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    assert re.findall(r"/whl/(\w+) torch", planned) == [build] * bool(build)
    assert ("uninstall" in planned) == replaces


BRIEFLY = {
    "run": "--epochs 1 --seeds 1",
    "compare": "--epochs 1 --seeds 2 --no-expressivity",
    "train": "--epochs 1",
    "tune": "--trials 1 --max-epochs 1",
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, egt, monkeypatch):
    """Python runs as it is, and commands with one epoch. A block that starts with a file's name is saved."""
    for link in re.findall(r"\]\((?!http)([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text())):
        assert (page.parent / link).exists(), link
    if re.search(r"^import dgl", page.read_text(), re.MULTILINE):
        pytest.importorskip("dgl")
    write_communities(".")
    names = {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if file := re.match(r"# (\S+\.(?:py|toml))\n", code):
            Path(file.group(1)).write_text(code)
        elif language == "python":
            exec(compile(code, str(page), "exec"), names)
        for line in code.replace("\\\n", "").splitlines() if language == "sh" else ():
            line = line.partition("  #")[0]
            if line.startswith("make "):
                planned = subprocess.check_output(["make", "-n", *line.split()[1:]], cwd=ROOT, text=True)
                line = next(iter(re.findall(r"bin/(egt run .*MUTAG.*|egt run .*Cora.*)", planned)), "")
            if line.startswith("egt "):
                egt(f"{line[4:]} {BRIEFLY.get(line.split()[1], '')}")


def test_every_setting_is_documented():
    manual = (ROOT / "docs" / "settings.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in manual] == []
