"""How the layer's time and memory grow with the graph: forward and backward, at one mean degree and six sizes."""

from argparse import ArgumentParser

import torch

from benchmarks.real import parse
from benchmarks.timing import Call, Table, extra_mb, interleaved, with_gradients
from egt_dgl import EGTLayer
from egt_dgl.training.devices import describe
from egt_dgl.utils import machine

DEGREE, WIDTH, HEADS = 20, 64, 4


def one_step(nodes: int, device: torch.device) -> Call:
    torch.manual_seed(0)
    layer, edges = EGTLayer(WIDTH, WIDTH, HEADS).to(device), torch.randint(nodes, (2, DEGREE * nodes), device=device)
    inputs = [torch.randn(nodes, WIDTH, device=device, requires_grad=True), *layer.parameters()]
    return with_gradients(lambda feat, *_: layer(edges, feat), inputs, torch.randn_like(inputs[0]))


def main() -> None:
    parser = ArgumentParser()
    parser.add_argument("--nodes", type=int, default=400_000, help="in the largest graph")
    options = parse(parser)
    processor = machine.processor() if options.device.type == "cpu" else describe(options.device)
    table = Table(options.out / "growth.csv", threads=torch.get_num_threads(), processor=processor)
    for halvings in reversed(range(6)):
        nodes = options.nodes // 2**halvings
        step = one_step(nodes, options.device)
        times = interleaved({"layer": step}, rounds=5)["layer"]  # its warm-up builds the graph's indices
        table.add([{"nodes": nodes, "edges": DEGREE * nodes, **times, "extra_mb": extra_mb(step, options.device)}])
        print(table.rows[-1], flush=True)


if __name__ == "__main__":
    main()
