"""A case is timed as it is, on CSR, compiled and converted, all from the same weights and on the same batches."""

import copy
from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import egt_dgl
from benchmarks.models.batches import Batch, bibliography
from benchmarks.models.cases import BLOCKS, GENERATED, MOLECULES, Case
from benchmarks.models.generated import stand_in
from benchmarks.models.networks import WIDTH, Sizes
from benchmarks.real import THREADS
from benchmarks.timing import Call, Row, check_agreement, extra_mb, interleaved, on_threads
from egt_dgl.datasets import load_dataset

METHODS = ("eager", "csr", "compiled", "ours")
WARM_UP = 1


class Input(NamedTuple):
    """A batch in the form that one method takes."""

    graphs: list[Any]
    inputs: dict[str, Tensor]
    labels: Tensor


def load(case: Case, generated: bool = False) -> Iterator[Batch]:
    """Return the case's batches, from the real data set or from a generated one of its size."""
    if case.graph == GENERATED:
        return bibliography(WIDTH, 4)
    return case.batches(stand_in(case.graph) if generated else load_dataset(case.graph))


def measure(
    case: Case, source: Iterator[Batch], methods: Sequence[str], device: torch.device, rounds: int | None = None
) -> dict[tuple[str, int], Row]:
    """Time each method. Small batches and compiled models, which may be faster on one thread, are timed on one too."""
    is_small = case.group in (BLOCKS, MOLECULES)
    on_cpu = device.type == "cpu"
    rounds = rounds or (40 if is_small or not on_cpu else 5)
    batches = list(islice(source, WARM_UP + rounds + 1 if is_small else 1))
    original = case.model.build(_sizes(case, batches)).to(device)
    models = {method: copy.deepcopy(original) for method in methods if method != "csr" or case.model.takes_csr}
    if "ours" in models:
        egt_dgl.convert(models["ours"])

    def inputs(method: str) -> Iterator[Input]:
        made = [_input(case, batch, method, device) for batch in batches]
        return iter(made) if is_small else repeat(made[0])

    # Without dropout. The compiled model is the eager one, and would have to be compiled again for this.
    first = {method: _input(case, batches[0], method, device) for method in models if method != "compiled"}
    check_agreement({method: _outputs_and_gradients(models[method], first[method]) for method in first}, 1e-3)
    if "compiled" in models:
        torch.compiler.reset()
        models["compiled"].compile(dynamic=is_small)
    steps = {
        (method, threads): on_threads(threads, _training_step(model, inputs(method)))
        for method, model in models.items()
        for threads in (THREADS if on_cpu and (is_small or method == "compiled") else THREADS[-1:])
    }
    timed = interleaved(steps, rounds, WARM_UP)
    for method in models:
        timed[method, THREADS[-1]]["extra_mb"] = extra_mb(steps[method, THREADS[-1]], device)
    return timed


def _sizes(case: Case, batches: Sequence[Batch]) -> Sizes:
    widths = {name: x.shape[-1] for name, x in batches[0].inputs.items()}
    classes = 1 + max(int(batch.labels.max()) for batch in batches)
    return Sizes(widths.get("x", WIDTH), widths.get("edge_attr", 0), classes, case.layers)


def _input(case: Case, batch: Batch, method: str, device: torch.device) -> Input:
    form = "dgl" if case.model.library == "DGL" else "csr" if method == "csr" else "edges"
    graphs = [graph.as_new(form, device) for graph in batch.graphs]
    if case.group == BLOCKS and form != "dgl":
        graphs = [(graph, block.num_dst) for graph, block in zip(graphs, batch.graphs, strict=True)]
    return Input(graphs, {name: x.to(device) for name, x in batch.inputs.items()}, batch.labels.to(device))


def _outputs_and_gradients(model: nn.Module, batch: Input) -> Call:
    out = model.eval()(batch.graphs, **batch.inputs)
    gradients = torch.autograd.grad(F.cross_entropy(out, batch.labels), [*model.parameters()], materialize_grads=True)
    results = [out.detach(), torch.cat([gradient.flatten() for gradient in gradients])]
    return lambda: results


def _training_step(model: nn.Module, batches: Iterator[Input]) -> Call:
    optimiser = torch.optim.Adam(model.train().parameters(), fused=True)

    def step() -> None:
        graphs, inputs, labels = next(batches)
        optimiser.zero_grad()
        F.cross_entropy(model(graphs, **inputs), labels).backward()
        optimiser.step()

    return step
