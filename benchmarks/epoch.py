"""EGT's epoch beside the plain one on DGL, on PyG, and on PyG under `torch.compile`: epoch.csv."""

import torch

from benchmarks import contest, summary
from benchmarks.real import NODE_SETS, THREADS, arguments, cpu_table
from benchmarks.timing import interleaved, on_threads
from egt_dgl.attention.backends.choice import dgl_runs_on


def main() -> None:
    datasets, out = arguments([*NODE_SETS, "PROTEINS", "NCI1"])
    table = cpu_table(out / "epoch.csv")
    peers = ["pyg", "compiled", *(["dgl"] if dgl_runs_on(torch.device("cpu")) else [])]
    for data in datasets:
        epochs = contest.epochs("EGT", data, peers)
        calls = {(name, threads): on_threads(threads, epoch) for name, epoch in epochs.items() for threads in THREADS}
        table.add_case({"graph": data.name, "task": data.task}, interleaved(calls, 7, warm_up=2))
    summary.report(out)


if __name__ == "__main__":
    main()
