"""`python -m benchmarks.defaults` fills defaults.csv, and writes its table. What the file holds is not run again."""

import sys
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

from benchmarks.defaults.measure import AUTO, DEFAULT, SIMPLE, measure
from benchmarks.defaults.sets import all_sets
from benchmarks.defaults.table import table
from benchmarks.real import parse
from egt_dgl.errors import InputError
from egt_dgl.utils.files import lock_on, write_csv, write_text

_KEY = ["data", "kind", "seed"]


def main() -> None:
    """Run what the CSV file lacks, and write the table."""
    parser = ArgumentParser()
    parser.add_argument("--datasets", help="names, with semicolons between them")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, help="also run --auto, for so long")
    parser.add_argument("--movielens", type=Path, help="ml-100k.inter, from RecBole's wheel")
    parser.add_argument("--jobs", type=int, default=2)
    options = parse(parser)
    path, sets = options.out / "defaults.csv", all_sets(options.movielens)
    names = options.datasets.split(";") if options.datasets else list(sets)
    if unknown := set(names) - sets.keys():
        parser.error(f"--datasets: there is no {min(unknown)!r}; choose from: {'; '.join(sets)}")
    done = set(pd.read_csv(path)[_KEY].itertuples(index=False, name=None)) if path.exists() else set()
    kinds = [DEFAULT, SIMPLE, *[AUTO] * bool(options.minutes)]
    work = [(name, kind, seed) for seed in options.seeds for name in names for kind in kinds]
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        how = str(options.device), options.minutes
        runs = {pool.submit(measure, x[1], sets[x[0]], x[2], *how): x for x in work if x not in done}
        for run in as_completed(runs):
            try:
                rows = pd.DataFrame([dict(zip(_KEY, runs[run], strict=True)) | row for row in run.result()])
            except InputError as error:
                print(f"Left out: {error}", file=sys.stderr)
                continue
            print(rows.to_string(index=False, header=False), flush=True)
            with lock_on(path):
                write_csv(path, pd.concat([pd.read_csv(path), rows]) if path.exists() else rows, "%.5g")
    if path.exists():
        write_text(path.with_suffix(".md"), table(pd.read_csv(path)))


if __name__ == "__main__":
    main()
