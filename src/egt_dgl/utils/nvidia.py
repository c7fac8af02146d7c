"""NVIDIA's GPUs as their driver lists them, and the build of torch that runs on them.

`make` runs this file before anything is installed, so it needs the standard library alone.
"""

import subprocess
from typing import NamedTuple

INDEX = "https://download.pytorch.org/whl"


class GPU(NamedTuple):
    name: str
    driver: int
    capability: float


class Build(NamedTuple):
    """A CUDA build of the torch that `constraints.txt` pins, and what it needs."""

    name: str
    driver: int
    oldest: float
    newest: float


BUILDS = (Build("pypi", 580, 7.5, float("inf")), Build("cu126", 525, 5.0, 9.0))
"""The best first. PyPI's is built with CUDA 13."""


def listed_gpus() -> list[GPU]:
    """None where the driver is absent or does not answer."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, check=True, timeout=20).stdout.splitlines()
        rows = [line.rsplit(",", 2) for line in lines]
        return [GPU(name, int(driver.split(".")[0]), float(capability)) for name, driver, capability in rows]
    except (OSError, ValueError, subprocess.SubprocessError):
        return []


def build_for(gpus: list[GPU]) -> str | None:
    """The best build that runs on the newest of these GPUs. Without one it is PyPI's, which runs on a CPU too."""
    if not gpus:
        return BUILDS[0].name
    gpu = max(gpus, key=lambda gpu: gpu.capability)
    return next((b.name for b in BUILDS if gpu.driver >= b.driver and b.oldest <= gpu.capability <= b.newest), None)


if __name__ == "__main__":
    print(build_for(listed_gpus()) or BUILDS[0].name)
