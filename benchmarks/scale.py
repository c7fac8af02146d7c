"""This script times an epoch of sampled training and exact inference, on generated power-law graphs of two sizes."""

import multiprocessing
import time
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import torch

from benchmarks.real import parse, table_for
from benchmarks.timing import memory_mb
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.targets import Split
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.settings import Settings
from egt_dgl.training.loop import fit
from egt_dgl.training.preparation import prepare
from egt_dgl.utils import machine


def power_law(nodes: int, edges: int) -> Dataset:
    """Generate a graph by Chung and Lu's model, with degree exponent 2.5, and train on a tenth of its nodes."""
    rng = np.random.default_rng(0)
    ids = rng.permutation(nodes)
    ends = np.empty((2, edges), np.int64)
    for end in ends:
        end[:] = ids[(rng.random(edges) ** 3 * nodes).astype(np.int64)]
    ends[1].sort()
    values = rng.standard_normal((nodes, 100), np.float32)
    tenth = nodes // 10
    split = Split(np.arange(tenth), np.arange(tenth, 2 * tenth), np.arange(2 * tenth, nodes))
    data = Dataset.unlabelled("power law", ends, Features.stored(values))
    return data.with_labels(values[:, :10].argmax(1), list("0123456789")).with_splits([split])


def measure(nodes: int, edges: int, device: torch.device) -> dict[str, Any]:
    machine.keep_freed_memory()
    settings = Settings(fanouts=(5, 15), batch_size=1024, epochs=1, learning_rate=0.003)
    prepared = prepare(power_law(nodes, edges), MODELS["EGT"], settings, 0, 0, device)
    model, marks = prepared.new_model(), [time.perf_counter()]

    def mark(*_: object) -> None:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        marks.append(time.perf_counter())

    # The classifier runs after each training batch and once after inference, which tells the two apart.
    model.classifier.register_forward_hook(mark)
    curves = fit(model, prepared)
    times = {
        "epoch_seconds": marks[-2] - marks[0],
        "inference_seconds": marks[-1] - marks[-2],
        "seconds": marks[-1] - marks[0],
    }
    row = {"nodes": nodes, "edges": edges, **{key: round(x, 1) for key, x in times.items()}}
    return {
        **row,
        "peak_mb": round(memory_mb("VmHWM")),
        "accuracy": curves["test"][0],
        "threads": torch.get_num_threads(),
    }


def main() -> None:
    parser = ArgumentParser()
    parser.add_argument("--nodes", type=int, default=2_000_000)
    options = parse(parser)
    table = table_for(options.out / "scale.csv", options.device)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for nodes in (options.nodes // 10, options.nodes):
            table.add([pool.submit(measure, nodes, 25 * nodes, options.device).result()])
            print(table.rows[-1], flush=True)


if __name__ == "__main__":
    main()
