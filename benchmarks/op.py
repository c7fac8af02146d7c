"""The fused op, forward and backward, beside DGL, PyG and compiled gather and scatter: op.csv."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks import limits, on_pyg, peers, summary
from benchmarks.real import NODE_SETS, THREADS, arguments, sorted_edges, table_for
from benchmarks.timing import Row, check_agreement, extra_mb, interleaved, on_threads, with_gradients
from egt_dgl import edge_attention
from egt_dgl.attention.backends.choice import dgl_runs_on
from egt_dgl.errors import import_dgl

# Heads, head width and activation.
CASES = [
    *((heads, width, "sigmoid") for heads, width in [(4, 16), (8, 8), (6, 12), (16, 4), (3, 20), (1, 128), (4, 64)]),
    (4, 16, "softmax"),
]


def measure(edges: Tensor, nodes: int, heads: int, width: int, activation: str) -> dict[tuple[str, int], Row]:
    methods: dict[str, Callable[..., Any]] = {
        "ours": partial(edge_attention, edges, activation=activation),
        "compiled": partial(torch.compile(peers.gather_scatter, dynamic=False), edges, activation=activation),
        "pyg": partial(on_pyg.Attention(activation).forward, edges),
    }
    if dgl_runs_on(edges.device):
        methods["dgl"] = partial(peers.on_dgl, import_dgl().graph(tuple(edges), num_nodes=nodes), activation=activation)
    *inputs, upstream = (torch.randn(nodes, heads, width, device=edges.device, requires_grad=True) for _ in range(4))
    calls = {
        (name, threads): on_threads(threads, with_gradients(method, inputs, upstream))
        for name, method in methods.items()
        for threads in THREADS
    }
    torch.compiler.reset()  # so that each case gets code of its own
    check_agreement(calls, 1e-4)
    timed = interleaved(calls, 5 if edges.shape[1] * heads * width > 10**7 else 15, warm_up=0)
    for name in methods:
        timed[name, THREADS[-1]]["extra_mb"] = extra_mb(calls[name, THREADS[-1]], edges.device)
    return timed


def main() -> None:
    datasets, device, out = arguments([*NODE_SETS, "NCI1"])
    table = table_for(out / "op.csv", device)
    for data in datasets:
        edges, nodes = sorted_edges(data, device)
        for heads, width, activation in CASES:
            about = {"graph": data.name, "edges": edges.shape[1], "heads": heads, "width": width}
            table.add_case({**about, "activation": activation}, measure(edges, nodes, heads, width, activation))
    limits.measure(table_for(out / "op-limits.csv", device), device)
    summary.report(out)


if __name__ == "__main__":
    main()
