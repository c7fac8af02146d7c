"""Read edges line by line: lists of neighbours, NetworkX's edge lists, and SIF."""

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import FEW
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.columns import Column
from egt_dgl.datasets.io.files import read_text
from egt_dgl.datasets.io.formats.dialect import COMMENT, SEPARATORS, Line, split
from egt_dgl.datasets.io.formats.frames import frame_table
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table
from egt_dgl.errors import InputError

WITH_ATTRIBUTES = re.compile(r"(?=[^{}]{3,1000}\{.*\}\s*$)\s*([^{}]+?)([ ,;\t|])\s*([^{}]+?)\2\s*(\{(?:'.*)?\})\s*")
_NUMBERED_ID = re.compile(r"[A-Za-z_]*\d+")


def are_lists(rows: list[Line], separator: str | None, request: Request) -> bool:
    """Return whether that layout is stated, or lines of numbered ids differ in length and in their first id."""
    separator = _list_separator(rows, separator)
    if request.ends or request.stated.layout:  # with named ends it may have columns, of which one holds the lists
        has_columns = request.is_header(_cells(rows[0].text, separator)) or {*request.ends} - {"source", "target"}
        is_stated = request.insists_on("layout") and not request.ends
        return request.stated.layout == "lists" and (is_stated or not has_columns)
    cells = [_cells(line.text, separator) for line in rows]
    lengths, filled = {len(row) for row in cells}, [cell for row in cells for cell in row]
    is_ragged = len(cells) >= FEW and len(lengths) > 1 and max(lengths) > 3 and all(map(_NUMBERED_ID.fullmatch, filled))
    is_header_of_matrix = len({len(row) for row in cells[1:]}) == 1
    return is_ragged and len({row[0] for row in cells}) == len(cells) and not is_header_of_matrix


def _list_separator(rows: list[Line], given: str | None) -> str:
    """Return the separator that follows the node, among those that most lines hold."""
    common = [x for x in SEPARATORS if 2 * sum(x in line.text for line in rows) > len(rows)]
    return given or next((x for line in rows for x in line.text if x in common), " ")


def _cells(line: str, separator: str) -> list[str]:
    """Split a line, whose node may end in a colon."""
    return split(re.sub(r"^\s*([^\s:]+):(\s+|$)", lambda node: node[1] + separator, line), separator)


def lists_table(name: str, text: str, rows: list[Line], separator: str | None, request: Request) -> Table:
    """Read lines that each hold a node and then its neighbours."""
    separator = _list_separator(rows, separator)
    lines = [(number, cells) for number, line in numbered_lines(text) if any(cells := _cells(line, separator))]
    top, below = lines[0][1], [cell for _, cells in lines[1:FEW] for cell in cells if cell]
    is_header = names.is_id(top[0]) or bool(names.side(top[0]) or names.user_and_item(top[:1])[0])
    is_header |= bool(below) and all(map(_NUMBERED_ID.fullmatch, below)) and not _NUMBERED_ID.fullmatch(top[0])
    is_header = is_header if request.stated.header is None else request.stated.header
    table = from_lists(name, [number for number, _ in lines[is_header:]], [x for _, x in lines[is_header:]], "line")
    table.schema.header = is_header
    return table


def from_lists(name: str, lines: Sequence[int], rows: Sequence[Sequence[str]], unit: str) -> Table:
    """Return a row for each edge, from rows that each hold a node and its neighbours."""
    others = [[cell for cell in row[1:] if cell] or [""] for row in rows]
    origin = np.arange(len(rows)).repeat([len(cells) for cells in others])
    content = [Column.of([row[0] for row in rows]).rows(origin), Column.of([x for cells in others for x in cells])]
    table = Table(name, ["source", "target"], content, np.array(lines, int)[origin], unit, has_lone_nodes=True)
    table.layout, table.notes = "lists", [f"read as {len(rows):,} lists of a node and its neighbours"]
    return table


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line that is neither empty nor a comment."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not re.match(COMMENT, line.lstrip()):
            yield number, line


def networkx_table(name: str, text: str) -> Table:
    """Read lines such as `0 1 {'weight': 1.5}`. NetworkX's parser would lose their numbers and their order."""
    numbers, ends, attributes = [], [], []
    parsed: dict[str, dict[object, object]] = {}
    for number, line in numbered_lines(text):
        match = WITH_ATTRIBUTES.fullmatch(line)
        if match is None or match.group(2) in match.group(3):
            raise InputError(f"{name}, line {number}: expected two nodes and a dictionary, found {line[:60]!r}")
        source, _, target, literal = match.groups()
        if literal not in parsed:
            try:
                parsed[literal] = dict(ast.literal_eval(re.sub(r"np\.\w+\(([^()]*)\)", r"\1", literal)))
            except (ValueError, SyntaxError, TypeError, RecursionError):
                raise InputError(f"{name}, line {number}: {literal[:60]!r} is not a dictionary of values") from None
        numbers.append(number)
        ends.append((source, target))
        attributes.append(parsed[literal])
    frame = pd.DataFrame(ends, columns=["source", "target"], dtype=object)
    return frame_table(name, frame, attributes=attributes, lines=numbers, unit="line")


def read_sif(path: Path, request: Request) -> tuple[Table, Table]:
    """Return the edges and nodes of Cytoscape's lines: a node, an interaction and its targets, or a lone node."""
    name, (text, _) = str(path), read_text(path, request.stated.encoding)
    separator = "\t" if "\t" in text else None
    numbers, edges, first_line = [], [], dict[str, int]()
    for number, line in numbered_lines(text):
        source, *rest = (word.strip() for word in line.split(separator) if word.strip())
        if len(rest) == 1:
            raise InputError(f"{name}, line {number}: expected a node, an interaction and its targets, or a lone node")
        for node in (source, *rest[1:]):
            first_line.setdefault(node, number)
        edges += [(source, rest[0], target) for target in rest[1:]]
        numbers += [number] * len(rest[1:])
    content = [Column.of([edge[index] for edge in edges]) for index in range(3)]
    nodes = Table(name, ["id"], [Column.of(list(first_line))], np.array(list(first_line.values())))
    return Table(name, ["source", "interaction", "target"], content, np.array(numbers, int)), nodes
