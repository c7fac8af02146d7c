"""`egt info`."""

from argparse import Namespace

import torch
from tabulate import tabulate

from egt_dgl import machine, native
from egt_dgl.attention.backends.choice import available_backends, choose_backend
from egt_dgl.datasets.catalogue import data_folder


def main(_: Namespace) -> None:
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    facts = {
        **machine.versions("torch", "dgl", "triton", "numpy", "scipy"),
        "processor": f"{machine.processor()}, {machine.cores()} cores",
        "GPUs": ", ".join(gpus) or "none",
        "backends": ", ".join(available_backends()),
        "auto on the CPU": "cpu" if native.instruction_set() else "torch",
        **({"auto on a GPU": choose_backend("auto", torch.device("cuda"))} if gpus else {}),
        "CPU kernel": native.instruction_set() or native.why_absent(),
        "data folder": str(data_folder()),
    }
    print(tabulate(facts.items(), tablefmt="plain", disable_numparse=True))
