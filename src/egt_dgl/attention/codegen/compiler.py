"""Compile generated C++ with the machine's own GCC or Clang."""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from egt_dgl import native
from egt_dgl.attention.codegen.cache import cached_file
from egt_dgl.attention.codegen.program import NotFusable

VECTOR_BYTES = {"portable": 16, "avx2": 32, "avx512": 64}
_INSTRUCTIONS = {
    "portable": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"],
}
_FLAGS = ["-std=c++17", "-O2", "-shared", "-fPIC", "-fno-math-errno", "-ffp-contract=off", "-fvisibility=hidden", "-w"]
_HEADERS = [Path(native.__file__).parent / "csrc/simd.h", *sorted(Path(__file__).parent.glob("templates/*.h"))]


def load(source: str, instructions: str) -> ctypes.CDLL:
    """Load the library for this source and instruction set, from the cache if it is there.

    Raises:
        NotFusable: if there is no compiler, or it fails.
    """
    flags = [*_FLAGS, *_INSTRUCTIONS[instructions]]
    # Machines that share a home folder may differ in their C library, so the key names it.
    key = repr((source, flags, _headers(), sys.platform, platform.machine(), platform.libc_ver()))
    try:
        return ctypes.CDLL(str(cached_file(key, ".so", lambda path: _compile(source, flags, path))))
    except OSError as error:
        raise NotFusable(f"its kernel cannot be built or loaded ({error})") from None


@cache
def _headers() -> list[str]:
    return [path.read_text(encoding="utf-8") for path in _HEADERS]


def _compile(source: str, flags: list[str], library: Path) -> None:
    if sys.platform == "win32":
        raise NotFusable("CPU kernels are not compiled on Windows (they are under WSL)")
    named = shlex.split(os.environ.get("CXX", ""))
    command = named or [next(filter(shutil.which, ("c++", "g++", "clang++")), "c++")]
    if not shutil.which(command[0]):
        raise NotFusable(f"there is no C++ compiler `{command[0]}`: install GCC or Clang, or name one in CXX")
    library.with_suffix(".cpp").write_text(source, encoding="utf-8")
    command += [*flags, *(f"-I{path.parent}" for path in _HEADERS[:2]), str(library.with_suffix(".cpp"))]
    # With OpenMP the kernel shares torch's threads. On macOS a second copy of its runtime would end the process.
    for threads in ("-fopenmp", "-pthread") if sys.platform == "linux" else ("-pthread",):
        run = subprocess.run([*command, threads, "-o", str(library)], capture_output=True, text=True, errors="replace")
        if not run.returncode:
            return
    cause = next((line for line in run.stderr.splitlines() if "error" in line), f"exit status {run.returncode}")
    raise NotFusable(f"the C++ compiler `{command[0]}` failed ({cause})")
