"""The command line and data of the benchmarks on real graphs."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from egt_dgl.datasets import Dataset, load_dataset
from egt_dgl.errors import InputError, MissingData

NODE_SETS = ("Cora", "Pubmed", "CS", "Physics", "Computer", "Photo")


def arguments(names: Sequence[str]) -> tuple[list[Dataset], Path]:
    """The data sets that could be had, and the output folder."""
    parser = ArgumentParser()
    parser.add_argument("--datasets", default=",".join(names))
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks"))
    options, found = parser.parse_args(), []
    for name in options.datasets.split(","):
        try:
            found.append(load_dataset(name))
        except MissingData as error:
            print(f"Left out: {error}", file=sys.stderr)
        except InputError as error:
            parser.error(str(error))
    return found, options.out
