"""The fused op on generated graphs, against the rate at which the machine copies memory: op-limits.csv."""

from functools import partial

import torch
from torch import Tensor

from benchmarks.real import THREADS
from benchmarks.timing import Table, extra_mb, interleaved, with_gradients
from egt_dgl import edge_attention
from egt_dgl.attention.graph.adjacency import Adjacency

HEADS, WIDTH = 4, 16
ROW_BYTES = HEADS * WIDTH * 4


def graphs() -> dict[str, tuple[int, Tensor]]:
    """Node counts and edges. The first is the usual; the next three tell size from cache effects."""
    n, m, hub = 20_000, 500_000, 1_000_000
    dst = torch.randint(10 * n, (10 * m,))
    nearby = torch.stack([(dst + torch.randint(n, dst.shape)) % (10 * n), dst])
    spokes = torch.stack([torch.arange(1, hub + 1), torch.zeros(hub, dtype=torch.long)])
    return {
        "usual": (n, torch.randint(n, (2, m))),
        "10x edges": (n, torch.randint(n, (2, 10 * m))),
        "10x edges and nodes": (10 * n, torch.randint(10 * n, (2, 10 * m))),
        "10x edges and nodes, neighbours nearby": (10 * n, nearby),
        "hub of a million edges from the usual nodes": (n, torch.cat([spokes % n, spokes.flip(0) % n], 1)),
        "hub of a million neighbours": (hub + 1, torch.cat([spokes, spokes.flip(0)], 1)),
    }


def copy_rate(size: int, device: torch.device) -> float:
    """GB/s read plus written, for a copy of this many bytes."""
    source, target = torch.ones(2, size // 4, device=device)
    return 2 * size / interleaved({"copy": lambda: target.copy_(source)}, 7)["copy"]["ms"] / 1e6


def measure(table: Table, device: torch.device) -> None:
    for name, (nodes, edges) in graphs().items():
        *inputs, upstream = (torch.randn(nodes, HEADS, WIDTH, device=device, requires_grad=True) for _ in range(4))
        attend = partial(edge_attention, Adjacency(edges[0].to(device), edges[1].to(device), nodes, nodes))
        call = with_gradients(attend, inputs, upstream)
        # An edge reads six rows and two indices, and writes two rows; a node has eight rows read or written.
        moved = edges.shape[1] * (8 * ROW_BYTES + 16) + nodes * 8 * ROW_BYTES
        for threads in THREADS:
            torch.set_num_threads(threads)
            row = interleaved({name: call}, 7)[name]
            row["ns_per_edge"] = round(1e6 * row["ms"] / edges.shape[1], 1)
            row["gb_per_s"] = round(moved / row["ms"] / 1e6, 1)
            row["copy_gb_per_s"] = round(copy_rate(min(4 * nodes * ROW_BYTES, 2**29), device), 1)
            row["extra_mb"] = extra_mb(call, device)
            table.add_case({"graph": name, "nodes": nodes, "edges": edges.shape[1]}, {("ours", threads): row})
