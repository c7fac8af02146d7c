"""The fused CPU op beside DGL and gather-and-scatter (op.csv), and against the machine's limits (op-limits.csv)."""

import ctypes
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import peers
from benchmarks.real import NODE_SETS, arguments
from benchmarks.timing import (
    HEADS,
    WIDTH,
    Attend,
    add_speedups,
    compare,
    interleaved,
    memory_mb,
    milliseconds,
    write_rows,
)
from egt_dgl import edge_attention, machine, native
from egt_dgl.attention.adjacency import Adjacency
from egt_dgl.datasets import Dataset
from egt_dgl.errors import import_dgl

ROW = HEADS * WIDTH * 4


def with_loops(data: Dataset) -> tuple[Tensor, int]:
    """The graph, or a batch of the first 256 graphs, with one self-loop on each node."""
    nodes = int(data.sizes[:256].sum())
    edges = data.edges[:, (data.edges[0] != data.edges[1]) & (data.edges[1] < nodes)]
    return torch.from_numpy(np.hstack([edges, np.tile(np.arange(nodes), (2, 1))])), nodes


def extra_mb(call: Callable[[], object]) -> float:
    """By how much the call raises the resident memory, results and gradients included."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = memory_mb("VmRSS")
    call()
    return round(memory_mb("VmHWM") - before, 1)


def against_peers(data: Dataset, activation: str) -> list[dict[str, Any]]:
    edges, nodes = with_loops(data)
    graph = import_dgl().graph(tuple(edges), num_nodes=nodes)
    contenders: dict[str, Attend] = {
        "ours": partial(edge_attention, graph, activation=activation, backend="cpu"),
        "dgl": partial(peers.on_dgl, graph, activation=activation),
        "gather-scatter": partial(peers.gather_scatter, edges, activation=activation),
    }
    rows, calls = compare(contenders, nodes, 7 if edges.shape[1] > 200_000 else 15, torch.zeros(()), 1e-4)
    add_speedups(rows)
    about = {"graph": data.name, "nodes": nodes, "edges": edges.shape[1], "activation": activation}
    print(about, {name: row["ms"] for name, row in rows.items()}, f"{rows['ours']['speedup']}×", flush=True)
    return [{**about, "method": name, **row, "extra_mb": extra_mb(calls[name])} for name, row in rows.items()]


def limits() -> list[dict[str, Any]]:
    """Sigmoid, on generated graphs. The first is the usual; the next four tell size from cache effects."""
    n, m, hub = 20_000, 500_000, 1_000_000

    def uniform(nodes: int, edges: int) -> Tensor:
        return torch.randint(nodes, (2, edges))

    def nearby(nodes: int, edges: int) -> Tensor:
        dst = torch.randint(nodes, (edges,))
        return torch.stack([(dst + torch.randint(n, (edges,))) % nodes, dst])

    spokes = torch.stack([torch.arange(1, hub + 1), torch.zeros(hub, dtype=torch.long)])
    repeated = spokes % n
    graphs = {
        "usual": (n, uniform(n, m)),
        "10x edges": (n, uniform(n, 10 * m)),
        "10x edges and nodes": (10 * n, uniform(10 * n, 10 * m)),
        "10x edges and nodes, neighbours nearby": (10 * n, nearby(10 * n, 10 * m)),
        "hub of a million edges from the usual nodes": (n, torch.cat([repeated, repeated.flip(0)], 1)),
        "hub of a million neighbours": (hub + 1, torch.cat([spokes, spokes.flip(0)], 1)),
    }
    rows, most = [], torch.get_num_threads()
    for threads in sorted({2**i for i in range(most.bit_length())} | {most}):
        torch.set_num_threads(threads)
        for _ in range(20):  # threads that have slept take a while to spread over the cores
            copy_rate(2**26)
        for name, (nodes, edges) in graphs.items():
            attend = partial(edge_attention, Adjacency(edges[0], edges[1], nodes, nodes), backend="cpu")
            timed, calls = compare({"ours": attend}, nodes, 7, torch.zeros(()), 0)
            # An edge reads four rows and two indices, and updates a row; a node has eight rows read or written.
            moved, row = edges.shape[1] * (6 * ROW + 8) + nodes * 8 * ROW, timed["ours"]
            rates = {"ns_per_edge": 1e6 * row["ms"] / edges.shape[1], "gb_per_s": moved / row["ms"] / 1e6}
            rates |= {"copy_gb_per_s": copy_rate(min(4 * nodes * ROW, 2**29)), "extra_mb": extra_mb(calls["ours"])}
            about = {"graph": name, "nodes": nodes, "edges": edges.shape[1], "threads": threads}
            rows.append({**about, **row, **{key: round(x, 1) for key, x in rates.items()}})
            print(rows[-1], flush=True)
    return rows


def copy_rate(size: int) -> float:
    """Bytes read plus written, for a copy that spans as much memory as the op's eight tensors."""
    source, target = torch.ones(size // 4), torch.ones(size // 4)
    return 2 * size / milliseconds(interleaved({"copy": lambda: target.copy_(source)}, 7)["copy"])["ms"] / 1e6


def main() -> None:
    datasets, out = arguments([*NODE_SETS, "NCI1"])
    torch.manual_seed(0)
    facts = {"threads": torch.get_num_threads(), "machine": f"{machine.processor()}, {native.instruction_set()}"}
    rows: list[dict[str, Any]] = []
    # First as any Python process comes. Then with glibc keeping freed memory, which spares the peers
    # the page faults of their per-edge tensors.
    for allocator in ("default", "keeps memory"):
        if allocator != "default":
            machine.keep_freed_memory()
        for activation in ("sigmoid", "softmax") if datasets else ():
            found = [row for data in datasets for row in against_peers(data, activation)]
            rows += [{**row, "allocator": allocator, **facts} for row in found]
            ratios = [row["speedup"] for row in found if row["method"] == "ours"]
            mean = f"{geometric_mean(ratios):.1f}× the faster peer (geometric mean), at least {min(ratios)}×"
            print(f"{activation}, allocator {allocator}: {mean}")
    write_rows(out / "op.csv", rows)
    write_rows(out / "op-limits.csv", limits())


if __name__ == "__main__":
    main()
