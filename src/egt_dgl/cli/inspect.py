"""`egt inspect`: what `egt train` would make of the data. It imports no torch, and so answers in seconds."""

from argparse import Namespace

import numpy as np

from egt_dgl.cli.arguments import setting_options
from egt_dgl.cli.data_options import source_options
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.leaks import summarise_split
from egt_dgl.datasets.schema import listed
from egt_dgl.datasets.sources import Source


def describe(data: Dataset) -> None:
    """The counts, the schema, and what was changed."""
    counts = "" if data.node_ptr is None else f"{len(data.sizes):,} graphs, "
    if data.num_sources is not None:
        counts = f"{data.num_sources:,} sources, {data.num_nodes - data.num_sources:,} targets, "
    print(
        f"Read a {data.task} task: {counts}{data.features.width:,} node features", *data.notes, sep="\n  ", flush=True
    )


def main(arguments: Namespace) -> None:
    data = Source.of(**source_options(arguments)).load()
    describe(data)
    if data.task != "link" and not data.labelled.any():
        print("There are no labels, and so no split; see --label, or --task link")
        return
    if data.task != "link":
        print(f"Labels: {listed(_label_counts(data), 12)}")
    print(*summarise_split(data, setting_options(arguments), arguments.seed).lines(), sep="\n")


def _label_counts(data: Dataset) -> list[str]:
    if data.objective == "classes":
        counts = np.bincount(data.labels[data.labelled], minlength=len(data.label_names))
        return [f"{count:,} of {name!r}" for name, count in zip(data.label_names, counts, strict=True)]
    known = {name: x[~np.isnan(x)] for name, x in zip(data.label_names, data.labels.T, strict=True)}
    if data.objective == "binary":
        return [f"{name!r} holds for {int(x.sum()):,} of {len(x):,}" for name, x in known.items()]
    return [f"{name!r} runs from {x.min():g} to {x.max():g}" for name, x in known.items() if len(x)]
