"""Builds the C++ kernels, once for each instruction set. The metadata is in setup.cfg."""

import platform
import sys
from glob import glob

from setuptools import Extension, setup

if sys.version_info[:2] != (3, 11):
    print(
        "egt_dgl: PyPI's DGL needs Python 3.11. On this Python, EGTLayer and edge_attention work on "
        "edge tensors; for the rest, use Python 3.11 or conda-forge's DGL (environment-cuda.yml).",
        file=sys.stderr,
    )

SOURCES = "src/egt_dgl/native/csrc"
INSTRUCTION_SETS: dict[str, list[str]] = {"portable": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"]
# Apple's compiler has no OpenMP runtime; the kernels then start threads of their own.
THREADS = ["-fopenmp"] if sys.platform == "linux" else ["-pthread"]
FLAGS = ["-std=c++17", "-O3", "-g0", "-fno-math-errno", "-fvisibility=hidden", "-fopenmp-simd"]

setup(
    ext_modules=[
        Extension(
            f"egt_dgl.native._{name}",
            sources=[f"{SOURCES}/kernels.cpp"],
            depends=sorted(glob(f"{SOURCES}/*.h")),
            extra_compile_args=FLAGS + THREADS + flags,
            extra_link_args=THREADS,
            optional=True,  # without a compiler the package installs, and uses DGL
        )
        for name, flags in INSTRUCTION_SETS.items()
    ]
)
