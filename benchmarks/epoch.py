"""A training epoch plus evaluation, and peak memory: our EGT beside the plain one on DGL and on PyG."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch

from benchmarks.plain_egt import OnDGL, OnPyG, Training
from benchmarks.plot import plot_speedups
from benchmarks.real import NODE_SETS, arguments
from benchmarks.timing import add_speedups, memory_mb, milliseconds, write_rows
from egt_dgl import machine, native
from egt_dgl.datasets import Dataset
from egt_dgl.nn.architectures import MODELS
from egt_dgl.settings import Settings
from egt_dgl.studies.spec import find_study, read_toml
from egt_dgl.training.loop import fit
from egt_dgl.training.problem import Problem

LIBRARIES = {"dgl": OnDGL, "pyg": OnPyG}
EPOCHS = 7  # the first warms up


def prepare(data: Dataset) -> Problem:
    study = read_toml(find_study("table2" if data.task == "graph" else "table4"))
    settings = Settings(**study.get("settings", {}), epochs=EPOCHS)
    return Problem.prepare(data, MODELS["EGT"], settings, 0, 0, torch.device("cpu"))


@torch.no_grad()
def check_same_function(method: str, data: Dataset) -> None:
    problem = prepare(data)
    ours, items = problem.new_model("cpu").eval(), problem.split.test
    for parameter in ours.parameters():  # so that none stays at a neutral start
        parameter.add_(0.02 * torch.randn_like(parameter))
    plain = Training(LIBRARIES[method](), data, problem.split, problem.feed.settings)
    plain.model.eval().copy_from(ours)
    found = torch.cat([output for output, _ in plain.outputs(items)])
    torch.testing.assert_close(found, ours.classifier(problem.feed.embed(ours, items)), atol=2e-3, rtol=2e-3)


def measure(method: str, data: Dataset) -> dict[str, Any]:
    machine.keep_freed_memory()  # for the peers too
    problem, ends = prepare(data), []
    if method == "ours":
        fit(problem.new_model("cpu"), problem, lambda _: ends.append(time.perf_counter()))
    else:
        split, settings = problem.split, problem.feed.settings
        del problem
        plain = Training(LIBRARIES[method](), data, split, settings)
        for _ in range(EPOCHS):
            plain.epoch()
            ends.append(time.perf_counter())
    row = {**milliseconds(np.diff(ends).tolist()), "peak_mb": round(memory_mb("VmHWM"))}
    if method != "ours":
        del plain
        check_same_function(method, data)
    return row


def main() -> None:
    datasets, out = arguments([*NODE_SETS, "PROTEINS", "NCI1"])
    facts = {"threads": torch.get_num_threads(), "machine": f"{machine.processor()}, {native.instruction_set()}"}
    rows = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for data in datasets:
            found = {method: pool.submit(measure, method, data).result() for method in ("ours", *LIBRARIES)}
            add_speedups(found)
            print(data.name, found, flush=True)
            rows += [{"graph": data.name, "method": method, **row, **facts} for method, row in found.items()]
    write_rows(out / "epoch.csv", rows)
    if ratios := [row["speedup"] for row in rows if row["method"] == "ours" and row["graph"] in NODE_SETS]:
        print(f"Node sets: {geometric_mean(ratios):.1f}× the faster peer (geometric mean), at least {min(ratios)}×")
    if rows and (out / "op.csv").exists():
        plot_speedups(out)


if __name__ == "__main__":
    main()
