"""Compiling Triton kernels for GPUs that this machine lacks. It needs a process in which the interpreter is off."""

from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

from egt_dgl.attention.backends.triton import launcher

SHARED_MEMORY = {75: 64 * 1024, 86: 99 * 1024, 89: 99 * 1024, 120: 99 * 1024, 90: 227 * 1024}
"""What one program may have on Turing, on the consumer cards of Ampere, Ada and Blackwell, and on Hopper."""


def pretend_gpu(capability):
    """Launches then take Triton's own way to a binary, and stop there. Returns the list that gets the binaries."""
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability,  # Triton keeps each device's binaries apart
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    binaries = []
    launcher.launch = lambda kernel, _, *rest: binaries.append(launcher.compile_kernel(kernel, *rest))
    return binaries


def check_binary(compiled, capability, fp_fusion=True):
    assert compiled.asm["cubin"] and f".target sm_{capability}" in compiled.asm["ptx"]
    assert "atom." not in compiled.asm["ptx"] and "red.global" not in compiled.asm["ptx"]
    assert compiled.metadata.enable_fp_fusion == fp_fusion
    assert compiled.metadata.shared <= SHARED_MEMORY[capability], (compiled.name, compiled.metadata.shared)
