"""Launch generated sweeps on the CPU."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from math import prod

import torch
from torch import Tensor

from egt_dgl import native
from egt_dgl.attention.codegen import compiler, cpp
from egt_dgl.attention.codegen.program import DST, SHARED
from egt_dgl.attention.codegen.schedule import Sweep
from egt_dgl.attention.graph.adjacency import Adjacency

READS_ANY_TYPE = False
_NUMBERS_FOR_A_THREAD, _PARTS_FOR_A_THREAD = 2**15, 8


def launchers(sweeps: Sequence[Sweep], dtype: torch.dtype, instructions: str, scatters: bool) -> list["Launcher"]:
    """Compile the sweeps, as one library."""
    lanes = compiler.VECTOR_BYTES[instructions] // dtype.itemsize
    source = cpp.source(sweeps, is_double=dtype == torch.float64, lanes=lanes, scatters=scatters)
    library = compiler.load(source, instructions)
    return [Launcher(sweep, getattr(library, f"sweep{number}")) for number, sweep in enumerate(sweeps)]


def readable(x: Tensor, has_rows: bool) -> Tensor:
    """Return `x`, or a copy unless each row is contiguous."""
    return x if x.is_contiguous() or (has_rows and x[:1].is_contiguous()) else x.contiguous()


class Launcher:
    """A launcher runs one compiled sweep, on torch's threads."""

    def __init__(self, sweep: Sweep, function: Callable[[bytes], None]) -> None:
        self.by, self.function = sweep.by, function
        function.argtypes, function.restype = [ctypes.c_char_p], None  # type: ignore[attr-defined]
        self.names = [buffer.name for buffer in sweep.buffers]
        self.scattered = [buffer.name for buffer in cpp.scattered(sweep)]
        self.shared = [buffer.name for buffer in sweep.results if buffer.home == SHARED]
        self.size = max(prod(x.shape) for x in sweep.values)
        self.layout = struct.Struct("4q4P" + "Pq" * (len(self.names) + len(self.scattered)))  # `Call`, in sweep.h

    def __call__(self, graph: Adjacency, tensors: dict[str, Tensor], seeds: Tensor | None) -> None:
        """Run the sweep on these tensors, which are named as its buffers are."""
        rows, others = (graph.rows("dst"), graph.num_src) if self.by == DST else (graph.rows("src"), graph.num_dst)
        threads = max(1, min(torch.get_num_threads(), graph.num_edges * self.size // _NUMBERS_FOR_A_THREAD))
        parts = threads if self.scattered or threads == 1 else threads * _PARTS_FOR_A_THREAD
        # A shared tensor's gradient is a sum over all edges, so each part keeps its own in float64.
        sums = {
            name: tensors[name].new_zeros((parts, tensors[name].numel()), dtype=torch.float64) for name in self.shared
        }
        fields: list[int] = []
        for name in self.names:
            x = sums.get(name, tensors[name])
            stride = x.stride(0) if x.dim() else 0
            fields += native.data_pointer(x), stride * x.element_size() // tensors[name].element_size()
        copies = [x.new_empty(((parts - 1) * others, *x.shape[1:])) for x in map(tensors.__getitem__, self.scattered)]
        for x in copies:
            fields += x.data_ptr(), x.stride(0)
        indices = (*map(native.data_pointer, rows), 0 if seeds is None else native.data_pointer(seeds))
        self.function(self.layout.pack(rows.num_rows, others, threads, parts, *indices, *fields))
        for name, total in sums.items():
            tensors[name].copy_(total.sum(0).view_as(tensors[name]))
