"""The command line of the benchmarks, and the real graphs that they run on."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.timing import Table
from egt_dgl import native
from egt_dgl.datasets import Dataset, load_dataset
from egt_dgl.errors import InputError, MissingData
from egt_dgl.training.devices import announce, choose_device, describe
from egt_dgl.utils import machine

NODE_SETS = ("Cora", "Pubmed", "CS", "Physics", "Computer", "Photo")
THREADS = sorted({1, torch.get_num_threads()})
"""Each method is timed on one thread and on all, as some are faster on one."""


def parse(parser: ArgumentParser) -> Namespace:
    """With the two options that every benchmark has: `device` and `out`."""
    parser.add_argument("--device", default="auto")
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks"))
    options = parser.parse_args()
    try:
        options.device = choose_device(options.device)
    except InputError as error:
        parser.error(str(error))
    if options.device.type == "mps":
        parser.error("the benchmarks measure our kernels, which run on cpu and cuda")
    if options.device.type == "cuda":
        torch.cuda.set_device(options.device)
    announce(options.device)
    # glibc then keeps freed memory, which spares the peers the page faults of their per-edge tensors.
    machine.keep_freed_memory()
    torch.manual_seed(0)
    return options


def arguments(names: Sequence[str]) -> tuple[list[Dataset], torch.device, Path]:
    """The data sets that could be had, the device, and the output folder."""
    parser = ArgumentParser()
    parser.add_argument("--datasets", default=",".join(names))
    options = parse(parser)
    try:
        return list(available(options.datasets.split(","))), options.device, options.out
    except InputError as error:
        parser.error(str(error))


def available(names: Sequence[str]) -> Iterator[Dataset]:
    """Load the data sets in turn, and say which could not be had."""
    for name in names:
        try:
            yield load_dataset(name)
        except MissingData as error:
            print(f"Left out: {error}", file=sys.stderr)


def table_for(path: Path, device: torch.device) -> Table:
    """Each of its rows names the hardware."""
    on_cpu = device.type == "cpu"
    return Table(path, machine=f"{machine.processor()}, {native.instruction_set()}" if on_cpu else describe(device))


def sorted_edges(data: Dataset, device: torch.device, loops: bool = True) -> tuple[Tensor, int]:
    """The edges and node count of the graph, or of its first 256. Order by destination suits the peers best."""
    nodes = int(data.sizes[:256].sum())
    edges = data.edges[:, (data.edges[0] != data.edges[1]) & (data.edges[1] < nodes)]
    if loops:
        edges = np.hstack([edges, np.tile(np.arange(nodes), (2, 1))])
    return torch.from_numpy(edges[:, np.lexsort(edges)]).contiguous().to(device), nodes
