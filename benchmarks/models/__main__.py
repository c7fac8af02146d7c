"""`python -m benchmarks.models [--cases 'dgl-*,*-nci1']` measures those cases, and keeps the file's other rows."""

import sys
from argparse import ArgumentParser
from fnmatch import fnmatch

import pandas as pd
import torch

from benchmarks.models.cases import CASES
from benchmarks.models.measure import METHODS, load, measure
from benchmarks.models.summary import report
from benchmarks.real import parse, table_for
from egt_dgl.attention.backends.choice import dgl_runs_on
from egt_dgl.errors import MissingData, MissingPackage


def main() -> None:
    """Measure the cases, write the file after each, and print the summary."""
    parser = ArgumentParser()
    parser.add_argument("--cases", default="*", help="names or patterns, with commas between them")
    parser.add_argument("--methods", nargs="+", choices=METHODS[1:], help="beside eager; by default all")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--quick", action="store_true", help="leave out torch.compile, which takes most of the time")
    parser.add_argument("--generated", action="store_true", help="use random graphs of the real sets' sizes")
    options = parse(parser)
    methods = options.methods or [name for name in METHODS[1:] if name != "compiled" or not options.quick]
    cases = [case for case in CASES if any(fnmatch(case.name, pattern) for pattern in options.cases.split(","))]
    if not cases:
        parser.error(f"--cases matches none of: {', '.join(case.name for case in CASES)}")
    table = table_for(options.out / f"models{'-generated' * options.generated}.csv", options.device)
    if table.path.exists():
        table.rows = [*pd.read_csv(table.path, dtype=str, keep_default_na=False).to_dict("records")]
    for case in cases:
        if case.model.library == "DGL" and not dgl_runs_on(options.device):
            print(f"Left out: {case.name}, as there is no DGL for {options.device}", file=sys.stderr)
            continue
        torch.manual_seed(0)
        try:
            timed = measure(case, load(case, options.generated), ["eager", *methods], options.device, options.rounds)
        except (MissingData, MissingPackage) as error:
            print(f"Left out: {error}", file=sys.stderr)
            continue
        table.rows = [row for row in table.rows if row["case"] != case.name]
        table.add_case({"case": case.name, "group": case.group, "layers": case.layers}, timed)
    if table.rows:
        report(table.path)


if __name__ == "__main__":
    main()
