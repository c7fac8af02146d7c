"""`python -m benchmarks.conv [--layers 'GAT*,APPNP']` measures those layers, and keeps the file's other rows."""

import copy
import warnings
from argparse import ArgumentParser
from collections.abc import Sequence
from fnmatch import fnmatch
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

import egt_dgl
from benchmarks.conv.layers import LAYERS, NARROW, NOT_RUN, inputs
from benchmarks.conv.table import write_page
from benchmarks.models.generated import stand_in
from benchmarks.real import parse, sorted_edges, table_for
from benchmarks.timing import Call, Row, extra_mb, interleaved
from egt_dgl.datasets import load_dataset
from egt_dgl.errors import PerformanceWarning
from egt_dgl.interop.plan import plan
from egt_dgl.interop.report import outcome_of

WIDTH, TOLERANCE = 64, 1e-3


def step(layer: nn.Module, given: Sequence[Any], features: Tensor) -> Call:
    """Return a call that runs the layer forward and backward, and gives its output and its gradients."""

    def call() -> list[Tensor]:
        torch.manual_seed(0)  # some layers sample edges
        out = layer(*given)
        out = out["node"] if isinstance(out, dict) else out
        upstream = torch.linspace(-1, 2, out.shape[-1], device=out.device).expand_as(out).contiguous()
        gradients = torch.autograd.grad(out, [features, *layer.parameters()], upstream, materialize_grads=True)
        return [out.detach(), torch.cat([gradient.flatten() for gradient in gradients])]

    return call


def compare(name: str, edges: Tensor, nodes: int, width: int) -> tuple[Row, dict[str, Call]]:
    """Return what became of the layer and how far its results differ, and a call of each version."""
    build, names, _ = LAYERS[name]
    known, original = inputs(edges, nodes, width), build(width).to(edges.device)
    given, features = [known[key] for key in names.split()], known["history" if "history" in names else "x"]
    with warnings.catch_warnings(action="ignore", category=PerformanceWarning):
        converted = egt_dgl.convert(copy.deepcopy(original))
        calls = {"pyg": step(original, given, features), "ours": step(converted, given, features)}
        expected, found = calls["pyg"](), calls["ours"]()
    outputs, gradients = (float((a - b).norm() / b.norm()) for a, b in zip(found, expected, strict=True))
    outcomes = {x.why_left or outcome_of(x.layer, was_tried=True) for x in plan(converted)}
    row = {
        "layer": name,
        "width": width,
        "fused": outcomes == {"swapped"},
        "why": "; ".join(sorted(outcome.rpartition(", as ")[2] for outcome in outcomes - {"swapped"})),
        "equal": outputs <= TOLERANCE and gradients <= TOLERANCE,
        "outputs_differ": f"{outputs:.0e}",
        "gradients_differ": f"{gradients:.0e}",
    }
    return row, calls


def measure(name: str, edges: Tensor, nodes: int, rounds: int) -> Row:
    """Return the layer's row of the table. The comparison before the timing warms both versions up."""
    if name in NOT_RUN:
        return {"layer": name, "fused": False, "why": f"not run: {NOT_RUN[name]}"}
    torch.manual_seed(0)
    row, calls = compare(name, edges, nodes, NARROW if LAYERS[name].is_narrow else WIDTH)
    timed = interleaved(calls, rounds, warm_up=0)
    row |= {f"{method}_ms": round(times["ms"], 1) for method, times in timed.items()}
    row["speedup"] = round(timed["pyg"]["ms"] / timed["ours"]["ms"], 2)
    return row | {f"{method}_mb": extra_mb(call, edges.device) for method, call in calls.items()}


def main() -> None:
    """Measure the layers, write conv.csv after each, and conv.md at the end."""
    parser = ArgumentParser()
    parser.add_argument("--layers", default="*", help="names or patterns, with commas between them")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--generated", action="store_true", help="use a random graph of Photo's size")
    options = parse(parser)
    table = table_for(options.out / f"conv{'-generated' * options.generated}.csv", options.device)
    if table.path.exists():
        table.rows = [*pd.read_csv(table.path, dtype=str, keep_default_na=False).to_dict("records")]
    names = [x for x in sorted({*LAYERS, *NOT_RUN}) if any(fnmatch(x, each) for each in options.layers.split(","))]
    if not names:
        parser.error("--layers matches no layer of torch_geometric.nn.conv")
    edges, nodes = sorted_edges((stand_in if options.generated else load_dataset)("Photo"), options.device, loops=False)
    for name in names:
        row = measure(name, edges, nodes, options.rounds)
        table.rows = [old for old in table.rows if old["layer"] != name]
        table.add([row | {"threads": torch.get_num_threads()}])
        print(*(f"{key}={value}" for key, value in row.items()), flush=True)
    print(write_page(table.path, "a random graph of Photo's size" if options.generated else "Photo"))
    rows = pd.read_csv(table.path).reindex(columns=["layer", "equal"])
    if unequal := [*rows.loc[rows["equal"].eq(False), "layer"]]:
        raise SystemExit(f"These give other results than PyG's: {', '.join(unequal)}")


if __name__ == "__main__":
    main()
