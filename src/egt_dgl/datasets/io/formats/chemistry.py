"""Read files of molecules as tables with the columns `smiles` and `name`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from egt_dgl.datasets.io.columns import Column
from egt_dgl.datasets.io.files import read_text
from egt_dgl.datasets.io.formats.dialect import SEPARATORS
from egt_dgl.datasets.io.formats.frames import frame_table
from egt_dgl.datasets.io.formats.text import text_table
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.limits import MAX_ATOMS
from egt_dgl.errors import InputError, import_extra

UNREADABLE, TOO_LARGE = "(unreadable)", "(too large)"
"""The texts that stand in place of the SMILES of such a record."""

_EXTENDED = re.compile(r"\S+\s+\|[^|]*\|(?=[\s,;]|$)")  # a CXSMILES, whose block may hold separators
_PROPERTY = re.compile(r"^>[^<\n]*<([^\n]+)>[^\n>]*\n((?:(?!>[^<\n]*<[^\n]+>)[^\n]*\S[^\n]*\n?)*)", re.MULTILINE)


def read_smi(path: Path, request: Request) -> Table:
    """Read lines of a SMILES and perhaps a name. With a header, which begins with "smiles", there may be more."""
    text, notes = read_text(path, request.stated.encoding)
    lines = [(n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()[:1] not in ("", "#")]
    lines = [line for line in lines if line[0] > (request.stated.skip_rows or 0)]
    top = lines[0][1].lower() if lines else ""
    if "smiles" in top and any(x in top for x in SEPARATORS) and not _EXTENDED.match(top):
        return text_table(str(path), text, request)
    titles = lines.pop(0)[1].split() if "smiles" in top.split(" ")[0] else ["smiles", "name"]
    separator = re.escape(request.stated.sep) if request.stated.sep else r"[\s,;]+"  # no SMILES holds these
    rows = [_cells(line, separator, len(titles)) for _, line in lines]
    if len(titles) == 2:  # further columns have no title, and so no use
        rows = [[row[0], *(name.split("\t")[0] for name in row[1:])] for row in rows]
    content = [Column.of([row[i] if i < len(row) else "" for row in rows]) for i in range(len(titles))]
    return Table(str(path), titles, content, np.array([n for n, _ in lines], int), notes=notes)


def _cells(line: str, separator: str, count: int) -> list[str]:
    """Split a line into at most `count` cells, or two. A CXSMILES block stays with its molecule."""
    start = found.end() if (found := _EXTENDED.match(line)) else 0
    first, *rest = re.split(separator, line[start:], maxsplit=count - 1 or 1)
    return [" ".join(line[:start].split(None, 1)) + first, *rest]


def read_sdf(path: Path, request: Request) -> Table:
    """Read an SD file, with its properties as columns. RDKit's own reader would drop those of a faulty record."""
    chem, logs = import_extra("rdkit.Chem", "molecules"), import_extra("rdkit.rdBase", "molecules")
    text, notes = read_text(path, request.stated.encoding)
    records = [x for x in re.split(r"^\$\$\$\$[ \t]*\n?", text, flags=re.MULTILINE) if x.strip()]
    if "M  END" not in text:
        raise InputError(f"{path}: is not an SD file, as no line says 'M  END'")

    def smiles(block: str) -> str:
        claimed = re.search(r"^M  V30 COUNTS +(\d{1,20})", block, re.MULTILINE)
        if claimed and int(claimed[1]) > 3 * MAX_ATOMS:  # hydrogens may be among them
            return TOO_LARGE
        try:
            molecule = chem.MolFromMolBlock(block)
            return UNREADABLE if molecule is None else chem.MolToSmiles(molecule)
        except (ValueError, RuntimeError):
            return UNREADABLE

    with logs.BlockLogs():
        found = pd.DataFrame({"name": [x.partition("\n")[0] for x in records], "smiles": list(map(smiles, records))})
    properties: list[dict[object, object]] = [dict(_PROPERTY.findall(x.partition("M  END")[2])) for x in records]
    table = frame_table(str(path), found, attributes=properties, lines=range(1, len(records) + 1), unit="record")
    table.notes += notes
    return table
