"""Any input as tables: a file by its format's usual library, a DataFrame or NetworkX graph as it is."""

import codecs
import gzip
import math
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer
import networkx as nx
import pandas as pd

from egt_dgl.datasets.diagnostics import warn_of_totals
from egt_dgl.datasets.formats.checks import reading, refuse_impostor
from egt_dgl.datasets.formats.npz import read_matrix
from egt_dgl.datasets.memory import check_memory, machine_memory
from egt_dgl.datasets.tables import frames, networks
from egt_dgl.datasets.tables.layout import Expected
from egt_dgl.datasets.tables.table import Table
from egt_dgl.datasets.tables.text import sif_tables, text_table
from egt_dgl.errors import InputError

WITH_NODES = (".graphml", ".gexf", ".gml")
"""Formats that hold the nodes' columns too."""

WHOLE_GRAPHS = (*WITH_NODES, ".mtx", ".sif", ".edgelist")
"""Formats that can only be a graph, so that `--data` takes them as well as `--edges`."""

_BYTES_PER_BYTE = 15  # of text, while it is being read
_CHUNK = 2**24


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@dataclass(frozen=True)
class Opener:
    """Relative paths start at `folder`. `Table` explains `decimal` and `as_typed`."""

    folder: Path = Path()
    encoding: str | None = None
    decimal: str | None = None
    as_typed: bool = False

    def table(self, given: Path | pd.DataFrame, expected: Expected) -> Table:
        if isinstance(given, pd.DataFrame):
            return self._marked(frames.indexed_table(expected.role, given, expected.role))
        path, suffix = self.folder / given, suffix_of(given)
        if suffix in (".parquet", ".pq"):
            return self._marked(frames.parquet_table(path, expected.role))
        if suffix in (".xlsx", ".xlsm"):
            text = unicodedata.normalize("NFC", frames.sheet_as_csv(path, expected))
            table = self._marked(text_table(str(path), text, expected))
            table.unit, table.decimal = "row", None
            return table
        if suffix in (".xls", ".ods", ".npy", ".npz", ".zip"):
            raise InputError(f"{path}: {expected.role} are not read from {suffix}; save them as CSV, xlsx or Parquet")
        text, notes = self._text(path)
        if suffix == ".json" and expected.role != "features":
            raise InputError(f"{path}: JSON is read only for --features; save the {expected.role} as a table")
        if text.startswith(("%%MatrixMarket", "%MatrixMarket")):
            raise InputError(f"{path}: is a Matrix Market file, which is read as the edges if its name ends in .mtx")
        table = frames.feature_lists(str(path), text) if suffix == ".json" else text_table(str(path), text, expected)
        table.notes += notes
        return self._marked(table)

    def graph(self, given: Any, expected: Expected, nodes: Table | None, directed: bool) -> tuple[Table, Table | None]:
        """The edges, and the nodes if the same input lists them. `nodes` is the user's own table of those."""
        suffix = suffix_of(given) if isinstance(given, Path) else ""
        path = self.folder / given if suffix else Path()
        if isinstance(given, nx.Graph):
            tables = networks.graph_tables("graph", given, directed)
        elif suffix in (".graphml", ".gexf"):
            with reading(path):
                check_memory(path, _BYTES_PER_BYTE * path.stat().st_size)
            tables = networks.graph_tables(str(path), networks.read_xml(path, suffix), directed)
        elif suffix == ".gml":
            tables = networks.graph_tables(str(path), networks.parse_gml(path, self._text(path)[0]), directed)
        elif suffix in (".mtx", ".npz"):
            matrix = networks.read_matrix_market(path) if suffix == ".mtx" else read_matrix(path)
            tables = networks.matrix_tables(str(path), matrix, nodes)
        elif suffix == ".sif":
            tables = sif_tables(str(path), self._text(path)[0])
        else:
            return self.table(given, expected), None
        return self._marked(tables[0]), self._marked(tables[1])

    def _marked(self, table: Table) -> Table:
        table.decimal, table.as_typed = self.decimal, self.as_typed
        warn_of_totals(table)
        return table

    def _text(self, path: Path) -> tuple[str, list[str]]:
        """The file's text, and a note if it is not Unicode."""
        content = _content(path)
        refuse_impostor(path, content)
        try:
            encodings = ["utf_8", "utf_16", codecs.lookup(self.encoding or "cp1252").name]
        except LookupError:
            raise InputError(f"--encoding: {self.encoding!r} is unknown; try cp1252, cp1251 or shift_jis") from None
        # No threshold: the library would take a table with many symbols for a wrong guess.
        readings = charset_normalizer.from_bytes(
            content, threshold=math.inf, cp_isolation=encodings, preemptive_behaviour=False
        )
        texts = [reading for reading in readings if "\0" not in str(reading)]
        if not texts:
            tried = f"UTF-8, UTF-16 or {encodings[-1]}"
            raise InputError(f"{path}: is not text in {tried}; save it as UTF-8, or name its encoding in --encoding")
        best = min(texts, key=lambda reading: "utf_8" not in reading.could_be_from_charset)
        is_unicode = any(name.startswith("utf") for name in best.could_be_from_charset)
        text = unicodedata.normalize("NFC", str(best)).replace("\r\n", "\n").replace("\r", "\n")
        return text, [] if is_unicode else [f"not UTF-8, so read as {best.encoding} (see --encoding)"]


def _content(path: Path) -> bytes:
    with reading(path):
        check_memory(path, _BYTES_PER_BYTE * path.stat().st_size)
        if path.suffix.lower() != ".gz":
            return path.read_bytes()
        with gzip.open(path) as file:
            parts, size, room = [], 0, machine_memory() / _BYTES_PER_BYTE
            while part := file.read(_CHUNK):
                size += len(part)
                if size <= room:  # beyond that it is only measured, for the message
                    parts.append(part)
        check_memory(path, _BYTES_PER_BYTE * size)
        return b"".join(parts)
