"""This benchmark times a training step of our attention layers beside PyG's, at 8 heads of width 8: pyg.csv."""

from itertools import product
from typing import Any

import torch
import torch_geometric
from torch import Tensor

import egt_dgl.pyg
from benchmarks import summary
from benchmarks.real import THREADS, arguments, sorted_edges, table_for
from benchmarks.timing import Call, Row, check_agreement, extra_mb, interleaved, on_threads

LAYERS = ("TransformerConv", "GATConv", "GATv2Conv")
HEADS, WIDTH, EDGE_DIM, DROPOUT = 8, 8, 8, 0.3


def training_step(conv: Any, x: Tensor, edges: Tensor, edge_attr: Tensor | None) -> Call:
    """Return a call that runs forward, backward to the input and the weights, and Adam."""
    optimiser, upstream = torch.optim.Adam(conv.parameters(), fused=True), torch.randn_like(x)

    def step() -> None:
        optimiser.zero_grad()
        x.grad = None
        conv(x, edges, edge_attr).backward(upstream)
        optimiser.step()

    return step


def measure(layer: str, edges: Tensor, nodes: int, edge_dim: int, dropout: float) -> dict[tuple[str, int], Row]:
    x = torch.randn(nodes, HEADS * WIDTH, device=edges.device, requires_grad=True)
    inputs = x, edges, torch.randn(edges.shape[1], edge_dim, device=edges.device) if edge_dim else None
    convs = {
        name: getattr(home, layer)(HEADS * WIDTH, WIDTH, HEADS, edge_dim=edge_dim or None, dropout=dropout).to(x).eval()
        for name, home in (("ours", egt_dgl.pyg), ("pyg", torch_geometric.nn))
    }
    convs["ours"].load_state_dict(convs["pyg"].state_dict())
    check_agreement({name: lambda conv=conv: [conv(*inputs)] for name, conv in convs.items()}, 1e-4)
    steps = {name: training_step(conv.train(), *inputs) for name, conv in convs.items()}
    calls = {(name, threads): on_threads(threads, step) for name, step in steps.items() for threads in THREADS}
    timed = interleaved(calls, 7)
    for name in steps:
        timed[name, THREADS[-1]]["extra_mb"] = extra_mb(calls[name, THREADS[-1]], edges.device)
    return timed


def main() -> None:
    datasets, device, out = arguments(["Computer", "Photo"])
    table = table_for(out / "pyg.csv", device)
    for data, layer, edge_dim, dropout in product(datasets, LAYERS, (0, EDGE_DIM), (0.0, DROPOUT)):
        about = {"graph": data.name, "layer": layer, "edge_dim": edge_dim, "dropout": dropout}
        table.add_case(about, measure(layer, *sorted_edges(data, device, loops=False), edge_dim, dropout))
    summary.report(out)


if __name__ == "__main__":
    main()
