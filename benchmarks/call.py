"""The cost of one call, forward and backward, on graphs so small that the kernels take next to no time: call.csv.

"floor" is one elementwise operation of PyTorch on the same three inputs, which shows what autograd itself costs. This
needs only `egt_dgl.edge_attention`, so it can time an earlier release too.
"""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import torch
from torch import Tensor

from benchmarks import peers
from benchmarks.timing import Row, Table, check_agreement, interleaved, with_gradients
from egt_dgl import edge_attention

NODES, EDGES, HUB = 64, 400, 300


def measure(edges: Tensor, activation: str, rounds: int) -> dict[str, Row]:
    """Time our call on a known graph and on a new one, beside gather and scatter."""
    upstream, *inputs = (torch.randn(NODES, 4, 16, device=edges.device, requires_grad=True) for _ in range(4))
    methods: dict[str, Callable[..., object]] = {
        "ours": partial(edge_attention, edges, activation=activation),
        "ours, new graph": lambda *x: edge_attention(edges.clone(), *x, activation=activation),
        "gather-scatter": partial(peers.gather_scatter, edges, activation=activation),
    }
    calls = {name: with_gradients(method, inputs, upstream) for name, method in methods.items()}
    check_agreement(calls, 1e-4)
    return interleaved({**calls, "floor": with_gradients(torch.addcmul, inputs, upstream)}, rounds, warm_up=20)


def main() -> None:
    """Measure each activation on a graph with a hub and on one without."""
    parser = ArgumentParser()
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", type=torch.device)
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks"))
    options = parser.parse_args()
    torch.manual_seed(0)
    on_gpu = options.device.type == "cuda"
    facts = {"gpu": torch.cuda.get_device_name(options.device)} if on_gpu else {"threads": torch.get_num_threads()}
    table = Table(options.out / ("gpu-call.csv" if on_gpu else "call.csv"), **facts)
    for has_hub, activation in product([False, True], ["sigmoid", "softmax"]):
        edges = torch.randint(NODES, (2, EDGES), device=options.device)
        edges[:, : HUB * has_hub] = 0
        timed = measure(edges, activation, 500)
        table.add({"hub": has_hub, "activation": activation, "method": name, **row} for name, row in timed.items())
        print("hub" if has_hub else "no hub", activation, "| ms |", {name: row["ms"] for name, row in timed.items()})


if __name__ == "__main__":
    main()
