"""EGT's epoch beside the plain one on DGL, on PyG, and on PyG under `torch.compile`: epoch.csv."""

from benchmarks import contest, summary
from benchmarks.real import NODE_SETS, THREADS, arguments, table_for
from benchmarks.timing import interleaved, on_threads
from egt_dgl.attention.backends.choice import dgl_runs_on


def main() -> None:
    datasets, device, out = arguments([*NODE_SETS, "PROTEINS", "NCI1"])
    table = table_for(out / "epoch.csv", device)
    peers = ["pyg", "compiled", *(["dgl"] if dgl_runs_on(device) else [])]
    for data in datasets:
        epochs = contest.epochs("EGT", data, peers, device)
        calls = {(name, threads): on_threads(threads, epoch) for name, epoch in epochs.items() for threads in THREADS}
        table.add_case({"graph": data.name, "task": data.task}, interleaved(calls, 7, warm_up=2))
    summary.report(out)


if __name__ == "__main__":
    main()
