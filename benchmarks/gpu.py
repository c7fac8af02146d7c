"""The Triton op beside gather-and-scatter, eager and compiled, and CUDA DGL if it is there."""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks import peers
from benchmarks.timing import Attend, add_speedups, compare, write_rows
from egt_dgl import edge_attention
from egt_dgl.attention.op import dgl_runs_on
from egt_dgl.errors import import_dgl

# Nodes, edges, and how strongly the edges crowd on the first nodes.
GRAPHS = {
    "molecules": (8_000, 25_000, 1),
    "citations": (20_000, 110_000, 2),
    "products": (14_000, 500_000, 2),
    "social": (90_000, 1_000_000, 2),
    "large": (500_000, 10_000_000, 2),
    "hubs": (500_000, 5_000_000, 8),
}


def measure(edges: Tensor, nodes: int, activation: str, dtype: torch.dtype, rounds: int) -> dict[str, dict[str, Any]]:
    torch.compiler.reset()
    contenders: dict[str, Attend] = {
        "ours": partial(edge_attention, edges, activation=activation, backend="triton"),
        "gather-scatter": partial(peers.gather_scatter, edges, activation=activation),
        "compiled": partial(torch.compile(peers.gather_scatter, dynamic=False), edges, activation=activation),
    }
    if dtype == torch.float32 and dgl_runs_on(edges.device):
        contenders["dgl"] = partial(
            peers.on_dgl, import_dgl().graph(tuple(edges), num_nodes=nodes), activation=activation
        )
    # The peers sum in bfloat16 and lose most of a hub's sum, so only in float32 can they be held to ours.
    tolerance = 1e-3 if dtype == torch.float32 else float("inf")
    rows, calls = compare(contenders, nodes, rounds, edges.new_zeros((), dtype=dtype), tolerance)
    add_speedups(rows)
    for name, call in calls.items() if edges.is_cuda else ():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        rows[name]["extra_mb"] = round((torch.cuda.max_memory_allocated() - before) / 2**20, 1)
    return rows


def main() -> None:
    parser = ArgumentParser()
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks"))
    out, rows = parser.parse_args().out, []
    if not torch.cuda.is_available():
        raise SystemExit("torch sees no GPU")
    torch.manual_seed(0)
    for name, (nodes, count, crowding) in GRAPHS.items():
        half = (torch.rand(2, count // 2) ** torch.tensor([[1], [crowding]]) * nodes).long().clamp(max=nodes - 1)
        edges = torch.cat([half, half.flip(0)], 1).cuda()
        for activation, dtype in (("sigmoid", torch.float32), ("softmax", torch.float32), ("sigmoid", torch.bfloat16)):
            about = {"graph": name, "nodes": nodes, "edges": count, "activation": activation, "dtype": str(dtype)}
            found = measure(edges, nodes, activation, dtype, 20)
            print(about, {key: row["ms"] for key, row in found.items()}, f"{found['ours']['speedup']}×", flush=True)
            rows += [{**about, "method": key, **row, "gpu": torch.cuda.get_device_name()} for key, row in found.items()]
    write_rows(out / "gpu.csv", rows)


if __name__ == "__main__":
    main()
