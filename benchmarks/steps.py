"""What an activation of one's own, the three steps and the returned weights cost, forward and backward: steps.csv."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks import peers
from benchmarks.real import THREADS, arguments, sorted_edges, table_for
from benchmarks.timing import Row, check_agreement, interleaved, on_threads, with_gradients
from egt_dgl.attention import aggregate, edge_attention, edge_scores, edge_softmax

HEADS, WIDTH = 4, 16


def in_steps(edges: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return aggregate(edges, edge_softmax(edges, edge_scores(edges, q, k)), v)


def measure(edges: Tensor, nodes: int, activation: str) -> dict[tuple[str, int], Row]:
    """All methods compute one function: the custom activation is `torch.sigmoid`, passed as a function."""
    fused = partial(edge_attention, edges, activation=activation)
    methods: dict[str, Callable[..., Any]] = {
        "fused": fused,
        "with weights": lambda *x: fused(*x, get_attention=True)[0],
        "gather and scatter": partial(peers.gather_scatter, edges, activation=activation),
    }
    if activation == "softmax":
        methods["three steps"] = partial(in_steps, edges)
    else:
        methods["custom"] = partial(edge_attention, edges, activation=torch.sigmoid)
    *inputs, upstream = (torch.randn(nodes, HEADS, WIDTH, device=edges.device, requires_grad=True) for _ in range(4))
    calls = {
        (name, threads): on_threads(threads, with_gradients(method, inputs, upstream))
        for name, method in methods.items()
        for threads in THREADS
    }
    check_agreement(calls, 1e-4)
    return interleaved(calls, 7, warm_up=0)


def main() -> None:
    datasets, device, out = arguments(["Photo", "Computer", "Pubmed"])
    table = table_for(out / "steps.csv", device)
    for data in datasets:
        edges, nodes = sorted_edges(data, device)
        # Order by destination suits all methods best. PyG's data sets come in order of source.
        by_source = edges[:, edges[0].argsort(stable=True)]
        for order, ordered, activation in [
            ("destination", edges, "sigmoid"),
            ("source", by_source, "sigmoid"),
            ("destination", edges, "softmax"),
        ]:
            about = {"graph": data.name, "edges": edges.shape[1], "order": order, "activation": activation}
            table.add_case(about, measure(ordered, nodes, activation))


if __name__ == "__main__":
    main()
