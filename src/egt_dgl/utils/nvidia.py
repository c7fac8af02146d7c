"""This module lists NVIDIA's GPUs as their driver reports them, and chooses a build of torch that runs on them.

`make` runs this file before anything is installed, so it needs only the standard library.
"""

import subprocess
import sys
from typing import NamedTuple

INDEX = "https://download.pytorch.org/whl"
TORCH = "2.13.0"
"""This is the release that `constraints.txt` pins and `BUILDS` describes. From 2.15 on, torch has no cu126 build."""


class GPU(NamedTuple):
    """A GPU has a name, its driver's major version, and a compute capability, which old drivers do not report."""

    name: str
    driver: int
    capability: float | None


class Build(NamedTuple):
    """A CUDA build of torch needs at least this driver, and a compute capability from `oldest` to `newest`."""

    name: str
    driver: int
    oldest: float
    newest: float

    def runs_on(self, gpu: GPU) -> bool:
        """Return whether the build supports the GPU. Where the capability is unknown, the driver decides alone."""
        return gpu.driver >= self.driver and (gpu.capability is None or self.oldest <= gpu.capability <= self.newest)


BUILDS = (Build("cu130", 580, 7.5, float("inf")), Build("cu126", 525, 5.0, 9.0))
"""The best build comes first. PyPI holds that one for Linux, but for Windows only a build without CUDA."""


def _query(fields: str) -> list[str]:
    """Return nvidia-smi's line for each GPU, or no lines if it is absent, fails or does not know a field."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout.splitlines()
    except (OSError, ValueError, subprocess.SubprocessError):
        return []


def listed_gpus() -> list[GPU]:
    """Return the GPUs that the driver lists, or none if there is no driver."""
    # Driver 470 refuses the whole query, as it has no field compute_cap.
    lines = _query("name,driver_version,compute_cap") or [f"{line}," for line in _query("name,driver_version")]
    rows = [row for line in lines if len(row := line.rsplit(",", 2)) == 3]
    return [GPU(name, int(_version(driver) or 0), _version(capability)) for name, driver, capability in rows]


def _version(text: str) -> float | None:
    """Return the first two parts of a version as a number, or None for text such as "[N/A]"."""
    try:
        return float(".".join(text.split(".")[:2]))
    except ValueError:
        return None


def build_for(gpus: list[GPU]) -> str | None:
    """Return the name of the best build that runs on the newest of the GPUs, or None if the driver is too old.

    The name is "pypi" where PyPI holds that build, and otherwise that of a folder of PyTorch's own index.
    """
    newest = max(gpus, key=lambda gpu: gpu.capability or 0, default=None)
    name = next((build.name for build in BUILDS if newest is None or build.runs_on(newest)), None)
    return "pypi" if name == BUILDS[0].name and sys.platform != "win32" else name


def install_advice(build: str) -> str:
    """Return a sentence with the commands that install this build of torch on this operating system."""
    index = "" if build == "pypi" else f" --index-url {INDEX}/{build}"
    make = "" if sys.platform == "win32" else f"`make install TORCH={build}` or "
    return (
        f"Install a build of torch that supports it, with {make}`pip install --force-reinstall torch=={TORCH}{index}`"
    )


if __name__ == "__main__":
    print(build_for(listed_gpus()) or "pypi")
