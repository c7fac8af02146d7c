"""Run a program on one block of edges after another, so that its memory does not grow with the graph.

A block holds all the in-edges of some destinations, so a softmax or a maximum never spans two blocks.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.codegen.edges import PlainEdges, widened
from egt_dgl.attention.codegen.program import DST, SHARED, SRC, Program
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.native import dispatch

NUMBERS_IN_A_BLOCK = {"cpu": 2**19, "other": 2**24}
"""The widest tensor of a block has about this many numbers. A GPU needs large blocks to hide its launches."""


class _Block(NamedTuple):
    rows: slice
    dst: Tensor
    src: Tensor
    ids: Tensor
    edges: PlainEdges


def forward(
    program: Program, graph: Adjacency, inputs: Sequence[Tensor], seeds: Tensor | None, outputs: Sequence[Tensor]
) -> None:
    """Fill the program's results."""
    for block in _blocks(program, graph, seeds):
        parts = program.on_rows(program.gather(inputs, block.dst, block.src, block.ids), block.edges)
        for output, part, how in zip(outputs, parts, program.reduce, strict=True):
            output[block.rows if how else block.ids] = part.to(output.dtype)


def backward(
    program: Program,
    graph: Adjacency,
    inputs: Sequence[Tensor],
    seeds: Tensor | None,
    upstream: Sequence[Tensor | None],
    grads: Sequence[Tensor | None],
) -> None:
    """Fill the gradients that are not None, by running each block again."""
    totals = {index: widened(x.zero_()) for index, x in enumerate(grads) if x is not None}
    for block in _blocks(program, graph, seeds):
        rows = program.gather(inputs, block.dst, block.src, block.ids)
        rows = [x.detach().requires_grad_(index in totals) for index, x in enumerate(rows)]
        with torch.enable_grad():
            results = zip(program.on_rows(rows, block.edges), upstream, program.reduce, strict=True)
        used = [
            (y, up[block.rows if how else block.ids]) for y, up, how in results if up is not None and y.requires_grad
        ]
        if not used:
            break
        found = torch.autograd.grad(
            [y for y, _ in used], [rows[i] for i in totals], [g for _, g in used], allow_unused=True
        )
        for (index, total), part in zip(totals.items(), found, strict=True):
            home = program.slots[program.inputs[index]].home
            if part is not None and home == SHARED:
                total += part
            elif part is not None:
                total.index_add_(0, {DST: block.dst, SRC: block.src}.get(home, block.ids), widened(part))
    for index, x in enumerate(grads):
        if x is not None and x is not totals[index]:
            x.copy_(totals[index])


def _blocks(program: Program, graph: Adjacency, seeds: Tensor | None) -> Iterator[_Block]:
    if dispatch.is_capturing(graph.dst):  # a CUDA graph cannot wait for the host to cut them
        ids = torch.arange(graph.num_edges, device=graph.dst.device)
        yield _Block(slice(None), graph.dst, graph.src, ids, PlainEdges(graph, seeds))
        return
    indptr, sources, edge_ids = graph.rows("dst")
    widest = max(prod(slot.shape) for slot in program.slots if slot.home != SHARED)
    size = max(1, NUMBERS_IN_A_BLOCK["cpu" if indptr.is_cpu else "other"] // max(1, widest))
    marks = torch.arange(0, graph.num_edges, size, device=indptr.device)
    starts = sorted({*torch.searchsorted(indptr, marks).tolist(), graph.num_dst})
    for (first, begin), (last, end) in pairwise(zip(starts, indptr[starts].tolist(), strict=True)):
        own = torch.repeat_interleave(indptr[first : last + 1].diff(), output_size=end - begin)
        src, ids = sources[begin:end].long(), edge_ids[begin:end].long()
        edges = PlainEdges(Adjacency(src, own, graph.num_src, last - first), seeds, ids)
        yield _Block(slice(first, last), own + first, src, ids, edges)
