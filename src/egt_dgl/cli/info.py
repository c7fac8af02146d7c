"""The command `egt info` prints the versions, devices and kernels of this installation."""

from argparse import Namespace

from tabulate import tabulate

from egt_dgl import native
from egt_dgl.attention.backends.choice import available_backends, choose_backend
from egt_dgl.datasets.catalogue import data_folder
from egt_dgl.training import devices
from egt_dgl.utils import machine


def facts() -> str:
    """Return the versions, processor, GPUs and kernels of this machine, as lines of text."""
    gpus = devices.usable_gpus()
    found = {
        **machine.versions("torch", "dgl", "triton", "numpy", "scipy"),
        "processor": f"{machine.processor()}, {machine.cores()} cores",
        "GPUs": ", ".join(map(devices.describe, gpus)) or devices.why_no_gpu() or "none",
        "backends": ", ".join(available_backends()),
        "auto on the CPU": "cpu" if native.instruction_set() else "torch",
        **({"auto on a GPU": choose_backend("auto", gpus[0])} if gpus else {}),
        "CPU kernel": native.instruction_set() or native.why_absent(),
        "data folder": str(data_folder()),
    }
    return tabulate(found.items(), tablefmt="plain", disable_numparse=True)


def main(_: Namespace) -> None:
    """Print what a bug report should say about this machine."""
    print(facts())
