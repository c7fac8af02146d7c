"""The one list of file formats. A new format is a reader in `formats/`, and a line in `FORMATS`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.io.files import reading, refuse_impostor
from egt_dgl.datasets.io.formats import (
    chemistry,
    frames,
    gin,
    graph6,
    lines,
    networks,
    npz,
    planetoid,
    sheets,
    text,
    tu,
)
from egt_dgl.datasets.io.options import ReadOptions, is_networkx
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table
from egt_dgl.errors import InputError


class Format(NamedTuple):
    """A format holds the readers of one kind of file, by what the file may hold."""

    table: Callable[[Path, Request], Table] | None = None
    graph: Callable[[Path, Request], tuple[Table, Table]] | None = None  # the edges and the nodes
    dataset: Callable[[Path], Dataset] | None = None
    always_a_graph: bool = False  # so `--data` takes it as well as `--edges`
    of_molecules: bool = False  # so `--data` takes it as well as `--graphs`


TEXT = Format(text.read_table)
FORMATS = {
    **dict.fromkeys((".csv", ".tsv"), TEXT),
    **dict.fromkeys((".parquet", ".pq"), Format(frames.read_parquet)),
    **dict.fromkeys((".xlsx", ".xlsm"), Format(sheets.read_sheet)),
    **dict.fromkeys((".smi", ".smiles", ".ism", ".cxsmiles"), Format(chemistry.read_smi, of_molecules=True)),
    **dict.fromkeys((".sdf", ".sd", ".mol"), Format(chemistry.read_sdf, of_molecules=True)),
    ".txt": Format(text.read_table, dataset=gin.read_gin),
    ".json": Format(frames.read_feature_lists),
    ".edgelist": Format(text.read_table, always_a_graph=True),
    ".adjlist": Format(text.read_lists, always_a_graph=True),
    ".sif": Format(graph=lines.read_sif, always_a_graph=True),
    ".mtx": Format(graph=networks.read_matrix_market, always_a_graph=True),
    ".graphml": Format(graph=networks.read_graphml, always_a_graph=True),
    ".gexf": Format(graph=networks.read_gexf, always_a_graph=True),
    ".gml": Format(graph=networks.read_gml, always_a_graph=True),
    ".npz": Format(graph=networks.read_sparse_matrix, dataset=npz.read_npz),
    ".g6": Format(dataset=graph6.read_graph6),
    **dict.fromkeys((".xls", ".ods", ".npy", ".zip"), Format()),  # known not to be text, but not read
}


def suffix_of(path: Path) -> str:
    """Return a file's suffix in lower case, without any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def format_of(path: Path) -> Format:
    """Return a file's format. One with an unknown suffix is text."""
    return FORMATS.get(suffix_of(path), TEXT)


def split_file(split: str | None) -> Path | None:
    """Return the name of a split as a path, if it is named like a file."""
    path = Path(split or "")
    return path if suffix_of(path) in FORMATS or path.suffix.lower() == ".gz" else None


def lists_nodes(given: object) -> bool:
    """Return whether a file or a graph holds a table of nodes beside its edges."""
    return is_networkx(given) or (isinstance(given, Path) and format_of(given).graph is not None)


def open_table(given: Any, request: Request) -> tuple[Table, Table | None]:
    """Read one file, DataFrame or NetworkX graph with the reader of its format.

    Args:
        given: The input.
        request: What is known of the table.

    Returns:
        The table, and the table of nodes if edges were asked for and the input lists the nodes too.
    """
    folder = request.folder
    if isinstance(given, pd.DataFrame):
        return frames.indexed_table(request.name, given, request.name), None
    if is_networkx(given):
        edges, nodes = networks.graph_tables("graph", given, request)
    elif request.name == "edges" and (read_graph := format_of(given).graph):
        edges, nodes = read_graph(folder / given, request)
    elif read := format_of(given).table:
        return read(folder / given, request), None
    else:
        raise InputError(
            f"{folder / given}: {request.name} are not read from {suffix_of(given)}; save them as CSV, xlsx or Parquet"
        )
    nodes.id_column, edges.layout = "id", "edges"
    return edges, nodes


def open_dataset(path: Path, options: ReadOptions) -> Dataset:
    """Read a file or folder that holds a whole data set. A layout of several files is known by their names."""
    if path.is_dir() and not (path / "adj_full.npz").exists() and not any(path.glob("*_A.txt")):
        inside = [x for pattern in ("ind.*.graph", "*.txt", "*.npz") for x in path.glob(pattern)]
        if len(inside) != 1:
            names = ", ".join(sorted(x.name for x in inside)[:8]) or "none"
            raise InputError(f"{path}: not a TU folder (no NAME_A.txt); name one data file in it (found: {names})")
        path = inside[0]
    is_tu = any(path.glob("*_A.txt")) or (path.name.endswith("_A.txt") and path.exists())
    options.allow_for_whole_set(*["label"] * is_tu)
    if (path / "adj_full.npz").exists():
        return npz.read_graphsaint(path)
    if is_tu:
        return tu.read_tu(path if path.is_dir() else path.parent, options.label)
    if stem := re.match(r"ind\.[^.]+", path.name):
        return planetoid.read_planetoid(
            path.with_name(stem.group()), public_split=str(options.split).lower() == "public"
        )
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.suffix.lower() != ".gz" and (read := format_of(path).dataset):
        return read(path)
    with reading(path):
        refuse_impostor(path)
    raise InputError(
        f"{path}: not a TU folder, nor a .txt (GIN), .npz, .g6, ind.* or graph file; a table goes to --edges"
    )
