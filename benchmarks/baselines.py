"""Each convolution baseline's epoch beside the same model on `dgl.nn`: baselines.csv."""

from itertools import product

from benchmarks import contest, summary
from benchmarks.plain.models import BASELINES
from benchmarks.real import NODE_SETS, THREADS, arguments, table_for
from benchmarks.timing import interleaved, on_threads
from egt_dgl.attention.backends.choice import dgl_runs_on


def main() -> None:
    datasets, device, out = arguments([*NODE_SETS, "NCI1"])
    if not dgl_runs_on(device):
        print(f"The baselines were left out, as no DGL here runs on {device}; see docs/install.md")
        return
    table = table_for(out / "baselines.csv", device)
    for data, model in product(datasets, BASELINES):
        epochs = contest.epochs(model, data, ["dgl"], device)
        calls = {(name, threads): on_threads(threads, epoch) for name, epoch in epochs.items() for threads in THREADS}
        table.add_case({"graph": data.name, "model": model}, interleaved(calls, 5))
    summary.report(out)


if __name__ == "__main__":
    main()
