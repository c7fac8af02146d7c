"""This module reports facts about this machine and installation, and tunes the memory allocator."""

import ctypes
import os
import platform
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

from egt_dgl import __version__


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor() -> str:
    """Return the name of the processor."""
    info = Path("/proc/cpuinfo")
    names = [x for x in info.read_text().splitlines() if x.startswith("model name")] if info.exists() else []
    return names[0].partition(":")[2].strip() if names else platform.processor() or platform.machine()


@cache
def versions(*packages: str) -> dict[str, str]:
    """Return the versions of Python, of this package, and of the named packages or the main dependencies."""
    found = {"python": platform.python_version(), "egt_dgl": __version__}
    for package in packages or ("torch", "dgl", "numpy", "scipy", "scikit-learn"):
        installed = list(metadata.distributions(name=package))
        found[package] = installed[0].version if installed else "not installed"
    return found


@cache
def commit() -> str | None:
    """Return the checkout's commit, with "+" if the source has changed since, or None for an installed package."""
    root = Path(__file__).parents[3]
    if not (root / ".git").exists() or not (root / "setup.cfg").exists():
        return None
    try:
        head, changed = (
            subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True, check=True).stdout.strip()
            for arguments in (("rev-parse", "--short=10", "HEAD"), ("status", "--porcelain", "src"))
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return head + "+" * bool(changed)


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the system, only to fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**28)
        libc.mallopt(trim_threshold, 2**30)
