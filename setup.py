"""Builds the C++ kernels, once for each instruction set. The metadata is in setup.cfg."""

import platform
import sys
from copy import copy
from glob import glob

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

SOURCES = "src/egt_dgl/native/csrc"
FLAGS = ["-std=c++17", "-O3", "-g0", "-fno-math-errno", "-fvisibility=hidden", "-fopenmp-simd", "-Wno-psabi"]
INSTRUCTION_SETS: dict[str, list[str]] = {"portable": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"]


class BuildKernels(build_ext):
    """With OpenMP the kernels share torch's threads. Without it they start their own.

    Only Linux tries OpenMP: on macOS a second copy of its runtime beside torch's ends the process.
    """

    def initialize_options(self) -> None:
        super().initialize_options()
        self.parallel = True

    def build_extension(self, extension: Extension) -> None:
        if sys.platform == "linux":
            try:
                return self.build_with(extension, "-fopenmp")
            except (CompileError, LinkError):
                pass
        return self.build_with(extension, "-pthread")

    def build_with(self, extension: Extension, threads: str) -> None:
        extension.extra_compile_args = [*FLAGS, threads, *INSTRUCTION_SETS[extension.name.rpartition("._")[2]]]
        extension.extra_link_args = [threads]
        builder = copy(self)  # the builds run side by side from the same sources, so each needs a folder of its own
        builder.build_temp = f"{self.build_temp}/{extension.name}"
        build_ext.build_extension(builder, extension)


KERNELS = [
    Extension(
        f"egt_dgl.native._{name}",
        sources=sorted(glob(f"{SOURCES}/*.cpp")),
        depends=sorted(glob(f"{SOURCES}/**/*.h", recursive=True)),
        optional=True,  # without a compiler the package installs, and uses the backend "torch"
    )
    for name in INSTRUCTION_SETS
]

setup(
    packages=[*find_packages("src"), "egt_dgl.experiments", "egt_dgl.reference"],
    # The kernels use the vector types of GCC and Clang, which Microsoft's compiler lacks.
    ext_modules=[] if sys.platform == "win32" else KERNELS,
    cmdclass={"build_ext": BuildKernels},
)
