"""These tests cover the package as a whole: what ships, and how make sets it up."""

import configparser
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
from support import ROOT


def test_without_a_compiler_the_wheel_builds_from_the_sdist_and_runs(tmp_path):
    ignored = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "__pycache__")
    large = {ROOT: ["build", "data"]}  # packages deeper down may have these names
    shutil.copytree(ROOT, tmp_path / "checkout", ignore=lambda at, x: [*ignored(at, x), *large.get(Path(at), ())])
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


@pytest.mark.parametrize(("python", "admitted"), [("3.11", False), ("3.12", False), ("3.13", True)])
def test_pip_cannot_put_a_pyarrow_that_needs_numpy_2_beside_numpy_1(python, admitted):
    (config := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    needs = map(Requirement, config["options"]["install_requires"].strip().splitlines())
    needs = [
        x for x in needs if x.name == "pyarrow" and (not x.marker or x.marker.evaluate({"python_version": python}))
    ]
    assert all("26.0.0" in need.specifier for need in needs) == admitted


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
