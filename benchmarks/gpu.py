"""On a GPU: the Triton op beside its peers (gpu.csv), and EGT's epoch beside plain PyG's (gpu-epoch.csv).

PyG, a CUDA build of DGL and anemoi-models take part if they are installed.
"""

from argparse import ArgumentParser
from collections.abc import Callable, Collection, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks import contest, generated, peers
from benchmarks.real import available, parse
from benchmarks.timing import Row, Table, check_agreement, extra_mb, interleaved, with_gradients
from egt_dgl import edge_attention
from egt_dgl.attention.backends.choice import dgl_runs_on
from egt_dgl.datasets import Dataset
from egt_dgl.errors import import_dgl
from egt_dgl.training.capture import WARM_UP

# Nodes, edges, and how strongly the edges crowd on the first nodes.
GRAPHS = {
    "molecules": (8_000, 25_000, 1),
    "citations": (20_000, 110_000, 2),
    "products": (14_000, 500_000, 2),
    "social": (90_000, 1_000_000, 2),
    "large": (500_000, 10_000_000, 2),
    "hubs": (500_000, 5_000_000, 8),
}
SETS = ("Cora", "MUTAG", "Pubmed", "NCI1", "Computer", "PROTEINS", "Photo", "PTC", "CS", "Physics")


class Form(NamedTuple):
    heads: int
    width: int
    activation: str = "sigmoid"
    dtype: torch.dtype = torch.float32
    edge_features: bool = False


FORMS = [
    Form(4, 16),
    Form(4, 64, "softmax", edge_features=True),
    Form(4, 16, "softmax"),
    Form(8, 32, dtype=torch.bfloat16),
    Form(6, 12),
    Form(16, 4),
    Form(1, 128),
]


def _anemoi(edges: Tensor, nodes: int) -> Callable[..., Tensor]:
    """Its kernel has softmax only, and always takes edge features."""
    from anemoi.models.triton.gt import graph_transformer_attention_conv
    from anemoi.models.triton.utils import edge_index_to_csc

    csc, _, reverse = edge_index_to_csc(edges, (nodes, nodes), edges_are_dst_sorted=True)
    return partial(graph_transformer_attention_conv, csc=csc, reverse=reverse)


def measure_op(edges: Tensor, nodes: int, form: Form, rounds: int) -> dict[str, Row]:
    def ours(q: Tensor, k: Tensor, v: Tensor, edge_feat: Tensor | None = None) -> Tensor:
        return edge_attention(edges, q, k, v, edge_feat=edge_feat, activation=form.activation, backend="triton")

    torch.compiler.reset()
    methods: dict[str, Callable[..., Tensor]] = {
        "ours": ours,
        "gather-scatter": partial(peers.gather_scatter, edges, activation=form.activation),
        "compiled": partial(torch.compile(peers.gather_scatter, dynamic=False), edges, activation=form.activation),
    }
    if form.dtype == torch.float32 and not form.edge_features and dgl_runs_on(edges.device):
        graph = import_dgl().graph(tuple(edges), num_nodes=nodes)
        methods["dgl"] = partial(peers.on_dgl, graph, activation=form.activation)
    if form.edge_features and find_spec("anemoi") and find_spec("anemoi.models"):
        methods["anemoi"] = _anemoi(edges, nodes)
    counts = [nodes] * 4 + ([edges.shape[1]] if form.edge_features else [])
    upstream, *inputs = (
        torch.randn(count, form.heads, form.width, dtype=form.dtype, device=edges.device, requires_grad=True)
        for count in counts
    )
    calls = {name: with_gradients(method, inputs, upstream) for name, method in methods.items()}
    if form.dtype == torch.float32:  # in bfloat16 the peers lose most of a hub's sum
        check_agreement(calls, 1e-3)
    timed = interleaved(calls, rounds)
    return {name: {**row, "extra_mb": extra_mb(calls[name], edges.device)} for name, row in timed.items()}


def measure_epoch(data: Dataset, device: torch.device, rounds: int) -> dict[str, Row]:
    present = {"pyg": find_spec("torch_geometric"), "dgl": dgl_runs_on(device)}
    epochs = contest.epochs("EGT", data, [name for name, is_there in present.items() if is_there], device)
    return interleaved(epochs, rounds, warm_up=WARM_UP + 2)


def cases(out: Path, quick: bool, parts: Collection[str]) -> Iterator[tuple[Table, Row, Callable[[], dict[str, Row]]]]:
    """Yield each case's table, its description, and the call that measures it."""
    op, epoch = (Table(out / name, gpu=torch.cuda.get_device_name()) for name in ("gpu.csv", "gpu-epoch.csv"))
    for data in available(SETS) if "epoch" in parts else ():
        yield epoch, {"data": data.name, "task": data.task}, partial(measure_epoch, data, torch.device("cuda"), 9)
    for form, name in product(FORMS[:3] if quick else FORMS, GRAPHS) if "op" in parts else ():
        nodes, count, crowding = GRAPHS[name]
        with torch.device("cuda"):
            edges = generated.symmetric_edges(nodes, count, crowding)
        about = {"graph": name, "nodes": nodes, "edges": count, **form._asdict()}
        yield op, about, partial(measure_op, edges, nodes, form, 20)


def main() -> None:
    """Measure every case, and write each as it finishes."""
    parser = ArgumentParser()
    parser.add_argument("--quick", action="store_true", help="three forms of the op, in place of seven")
    parser.add_argument("--parts", default="epoch,op")
    options = parse(parser)
    if options.device.type != "cuda":
        raise SystemExit("no GPU works here; `make bench` measures the CPU")
    for table, about, measure in cases(options.out, options.quick, options.parts.split(",")):
        try:
            timed = measure()
        except torch.cuda.OutOfMemoryError:
            print(*about.values(), "| left out: a method ran out of memory", flush=True)
            continue
        for row in timed.values():
            row["over_ours"] = round(row["ms"] / timed["ours"]["ms"], 2)
        table.add({**about, "method": method, **row} for method, row in timed.items())
        print(*about.values(), "| ms |", {method: row["ms"] for method, row in timed.items()}, flush=True)


if __name__ == "__main__":
    main()
