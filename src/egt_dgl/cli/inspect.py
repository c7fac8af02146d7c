"""`egt inspect` shows what `egt train` would make of the data. It imports no torch, and so answers in seconds."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from egt_dgl.cli.arguments import setting_options
from egt_dgl.cli.data_options import source_options
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.io.schema_file import write_schema
from egt_dgl.datasets.schema import listed
from egt_dgl.datasets.sources import Source
from egt_dgl.errors import InputError
from egt_dgl.tasks import summarise_split


def describe(data: Dataset) -> None:
    """Print the counts, the schema, and what was changed."""
    if data.targets.node_type:
        summary = f"an {data.task} task: {len(data.labels):,} targets" if len(data.labels) else "related tables"
    else:
        counts = f"{len(data.sizes):,} graphs, " if data.graph.collection else ""
        counts += f"{len(data.sources):,} sources, {len(data.destinations):,} targets, " * data.is_bipartite
        width = "no" if data.features.are_constant else f"{data.features.width:,}"
        summary = f"a {data.task} task: {counts}{width} node feature{'s' * (width != '1')}"
    print(f"Read {summary}", *data.notes, sep="\n  ", flush=True)


def main(arguments: Namespace) -> None:
    """Read the data, print its schema, labels and split, and write the schema file if one is asked for."""
    path: Path | None = arguments.write
    if path and path.suffix.lower() != ".toml":
        raise InputError(f"--write {path}: a schema file's name ends in .toml")
    if path and path.exists() and not arguments.force:
        raise InputError(f"{path} exists, and may hold your edits; choose another file, or pass --force")
    source = Source.of(**source_options(arguments))
    try:
        data = source.load()
    except InputError as error:
        if not path or path.exists() or not (draft := source.draft_schema()).tables:
            raise
        write_schema(draft, path)
        raise InputError(f"{error}. Or state it in {path}, which holds what is known so far") from None
    describe(data)
    if path:
        if data.schema is None:
            raise InputError(f"--write is for tables, but {data.name} is a whole data set, which needs no schema")
        write_schema(data.schema, path)
        print(f"Wrote the schema to {path}; edit it if need be, and pass --data {path}")
    if not data.links and not data.labelled.any():
        print(
            "There are no labels, and so no split; see --label,",
            "and --targets" if data.task == "entity" else "or --task link",
        )
        return
    if not data.links:
        print(f"Labels: {listed(_label_counts(data), 12)}")
    print(*summarise_split(data, setting_options(arguments), arguments.seed).lines(), sep="\n")


def _label_counts(data: Dataset) -> list[str]:
    if data.objective == "classes":
        counts = np.bincount(data.labels[data.labelled], minlength=len(data.label_names))
        return [f"{count:,} of {name!r}" for name, count in zip(data.label_names, counts, strict=True)]
    known = (x[~np.isnan(x)] for x in data.labels.T)
    return [
        f"{name!r} is positive in {int(x.sum()):,} of {len(x):,}"
        if is_binary
        else f"{name!r} runs from {x.min():g} to {x.max():g}"
        for name, x, is_binary in zip(data.label_names, known, data.targets.binary_columns, strict=True)
        if is_binary or len(x)
    ]
