"""`gated_sum`, forward and backward, beside eager and compiled gather and scatter: gate.csv."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.real import THREADS, parse, table_for
from benchmarks.timing import Row, check_agreement, extra_mb, interleaved, on_threads
from egt_dgl.attention.gate import gated_sum
from egt_dgl.datasets import load_dataset

GRAPHS = "NCI1:32,NCI1:256,PROTEINS:32,PROTEINS:256,Cora,Pubmed,Photo"
CASES = [("ResGatedGraphConv", 64), ("GatedGCN", 64), ("GatedGCN", 70)]


def options_with(graphs: str) -> Namespace:
    parser = ArgumentParser()
    parser.add_argument("--graphs", default=graphs, help="NAME, or NAME:N for a random batch of N graphs")
    parser.add_argument("--rounds", type=int, default=9, help="beyond three; a tenth as many on large graphs")
    return parse(parser)


def load_batch(graph: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """The edges in order of destination, which suits the peers best, and the graphs' sizes."""
    name, _, count = graph.partition(":")
    data = load_dataset(name)
    chosen = np.sort(np.random.default_rng(0).permutation(len(data.sizes))[: int(count or 1)])
    is_chosen = np.isin(np.repeat(np.arange(len(data.sizes)), data.sizes), chosen)
    edges = (is_chosen.cumsum() - 1)[data.edges[:, is_chosen[data.edges[1]]]]
    return torch.from_numpy(edges[:, np.lexsort(edges)]).contiguous().to(device), torch.tensor(
        data.sizes[chosen], device=device
    )


def compare(
    methods: Mapping[str, tuple[Callable[..., Any], Sequence[Tensor]]], rounds: int
) -> dict[tuple[str, int], Row]:
    """Times each function on its inputs, with a gradient for each result. The first is ours."""
    ours, inputs = next(iter(methods.values()))
    upstream = [torch.randn_like(y) for y in ours(*inputs)]

    def step(function: Callable[..., Any], inputs: Sequence[Tensor]) -> list[Tensor]:
        results = function(*inputs)
        return [*(y.detach() for y in results), *torch.autograd.grad(results, inputs, upstream)[:3]]

    calls = {(name, n): on_threads(n, partial(step, *method)) for name, method in methods.items() for n in THREADS}
    check_agreement(calls, 1e-4)
    timed = interleaved(calls, rounds, warm_up=0)
    for name in methods:
        timed[name, THREADS[-1]]["extra_mb"] = extra_mb(calls[name, THREADS[-1]], inputs[0].device)
    return timed


def gather_scatter(
    edges: Tensor, a: Tensor, b: Tensor, v: Tensor, e: Tensor | None = None, *, by_index_add: bool = False
) -> tuple[Tensor, ...]:
    """With edge features it is GatedGCN's sum: normalised, and with the edges' output."""
    src, dst = edges

    def total(x: Tensor) -> Tensor:
        zeros = torch.zeros_like(a)
        return zeros.index_add_(0, dst, x) if by_index_add else zeros.scatter_add_(0, dst[:, None].expand_as(x), x)

    score = a.index_select(0, dst) + b.index_select(0, src)
    score = score if e is None else score + e
    gate = score.sigmoid()
    out = total(gate * v.index_select(0, src))
    return (out,) if e is None else (out / (total(gate) + 1e-6), score)


def fused(edges: Tensor, a: Tensor, b: Tensor, v: Tensor, e: Tensor | None = None) -> tuple[Tensor, ...]:
    if e is None:
        return (gated_sum(edges, a, b, v),)
    return gated_sum(edges, a, b, v, edge_feat=e, normalise=True, get_edges=True)


def main() -> None:
    options = options_with(GRAPHS)
    table = table_for(options.out / "gate.csv", options.device)
    functions: dict[str, Callable[..., Any]] = {
        "ours": fused,
        "scatter_add": gather_scatter,
        "index_add": partial(gather_scatter, by_index_add=True),
        "compiled": torch.compile(gather_scatter, dynamic=False),
    }
    for graph in options.graphs.split(","):
        edges, sizes = load_batch(graph, options.device)
        nodes, count = int(sizes.sum()), edges.shape[1]
        for layer, width in CASES:
            rows = [nodes] * 3 + [count] * (layer == "GatedGCN")
            inputs = [torch.randn(n, width, device=options.device, requires_grad=True) for n in rows]
            for x in (edges, *inputs):  # compiled for the width, and for any numbers of nodes and edges
                torch._dynamo.mark_dynamic(x, int(x is edges))
            methods = {name: (partial(function, edges), inputs) for name, function in functions.items()}
            timed = compare(methods, 3 + options.rounds // (10 if count > 50_000 else 1))
            table.add_case({"graph": graph, "edges": count, "layer": layer, "width": width}, timed)


if __name__ == "__main__":
    main()
