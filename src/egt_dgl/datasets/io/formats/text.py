"""Text as a table: CSV in its many dialects, edge lists separated by spaces, NetworkX's edge lists, and SIF."""

import ast
import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from egt_dgl.datasets.io.files import read_text
from egt_dgl.datasets.io.formats.frames import frame_table
from egt_dgl.datasets.io.formats.layout import COMMENT, Layout, Request, find_layout, first_lines, is_comment, split
from egt_dgl.datasets.io.names import NUMBER
from egt_dgl.datasets.io.table import Column, Table, objects
from egt_dgl.datasets.schema import listed
from egt_dgl.errors import InputError, warn

_WITH_ATTRIBUTES = re.compile(r"\s*([^{}]+?)([ ,;\t|])\s*([^{}]+?)\2\s*(\{(?:'.*)?\})\s*")


def read_table(path: Path, request: Request) -> Table:
    text, notes = read_text(path, request.options.encoding)
    if text.startswith(("%%MatrixMarket", "%MatrixMarket")):
        raise InputError(f"{path}: is a Matrix Market file, which is read as the edges if its name ends in .mtx")
    table = _text_table(str(path), text, request)
    table.notes += notes
    return table


def _text_table(name: str, text: str, request: Request) -> Table:
    lines = first_lines(text)
    if not lines:
        raise InputError(f"{name}: is empty")
    rows = [line.text for line in lines if not is_comment(line)]
    if request.role == "edges" and rows and all(map(_WITH_ATTRIBUTES.fullmatch, rows)):
        return _networkx_table(name, text)
    layout = find_layout(lines, request)
    first, separator = layout.first, layout.separator
    has_header = layout.comment_header is None and request.header is not False
    titles = split(first.text, separator) if has_header else layout.comment_header or []
    body, comments = _without_comments(name, text[first.start :], layout)
    content, numbers = _parse(name, body, layout, has_header)
    table = _titled(name, titles, content, numbers, layout)
    if not table.content:
        raise InputError(f"{name}: is empty but for comments")
    table.header_line, table.separator = first.number, separator
    if has_header and request.header is None:
        bare = separator == " " or any(map(is_comment, layout.above))
        table.header = "rarely" if bare and separator in " \t" else "usually"
    if separator == " ":
        _check_even(table, layout, request)
    skipped = [x for x in layout.above if layout.comment_header is None or x is not layout.above[-1]]
    if skipped:
        table.notes.append(
            f"skipped above the table, as titles or comments: line {listed([x.number for x in skipped])}"
        )
    if comments:
        table.notes.append(f"{comments:,} comments in the table skipped")
    return table


def _without_comments(name: str, body: str, layout: Layout) -> tuple[str, int]:
    """Comments become empty lines, so that the others keep their numbers."""
    if "#" not in body and "%" not in body:
        return body, 0
    spaced = layout.separator == " "
    pattern = r"^[ \t]*[#%].*|[ \t]# .*" if spaced else rf"^ *(?:{COMMENT}).*"
    found: list[str] = []
    quotes = counted_to = 0

    def blank(match: re.Match[str]) -> str:
        nonlocal quotes, counted_to
        quotes, counted_to = quotes + body.count('"', counted_to, match.start()), match.start()
        is_row = not spaced and len(split(match.group(), layout.separator)) == layout.width  # such as "% voters,a"
        if quotes % 2 or is_row:
            return match.group()
        found.append(match.group())
        counted_to = match.end()
        return ""

    cleaned = re.sub(pattern, blank, body, flags=re.MULTILINE)
    like_rows = [x for x in found if re.match(r"\s*[#%]+[^\W\d]", x) and len(x.split()) == layout.width]
    if spaced and like_rows:
        warn(
            f"{name}: {len(like_rows):,} lines such as {like_rows[0]!r} were skipped as comments. "
            "If they are rows, separate the columns by commas or tabs"
        )
    return cleaned, len(found)


def _parse(name: str, body: str, layout: Layout, has_header: bool) -> tuple[list[Column], np.ndarray]:
    """The columns without the header and the empty rows, and each row's line. `body` begins at `layout.first`."""
    above, advice = layout.first.number - 1, "Is a quote missing, or does a cell hold the separator?"
    try:
        cells = pd.read_csv(
            io.BytesIO(("\n" * above + body).encode()),  # so that pandas' messages name the right line
            sep=r"\s+" if layout.separator == " " else layout.separator,
            skiprows=above,
            skipinitialspace=True,
            names=range(layout.width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
        )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        cause = re.sub(r"row (\d+)", lambda row: f"line {int(row[1]) + 1}", cause)  # pandas counts those from 0
        raise InputError(f"{name}: {cause}. {advice}") from None
    if not isinstance(cells.index, pd.RangeIndex):  # which is what pandas makes of a first row's surplus
        raise InputError(f"{name}, line {layout.first.number}: has more than {layout.width} cells. {advice}")
    cells, line = cells[int(has_header) :], layout.first.number + has_header * (1 + layout.first.text.count("\n"))
    count, quoted = len(cells), '"' in body
    content, filled, breaks = [], np.zeros(count, bool), np.zeros(count, np.int64)
    for _, series in cells.items():
        content.append(column := Column.of(series.to_numpy()))
        filled |= (column.values != "")[column.codes]
        if quoted and "\n" in "".join(column.values):
            breaks += np.array([value.count("\n") for value in column.values])[column.codes]
    numbers = line + np.arange(count) + breaks.cumsum() - breaks
    if filled.all():
        return content, numbers
    return [column.rows(filled) for column in content], numbers[filled]


def _titled(name: str, titles: list[str], content: list[Column], lines: np.ndarray, layout: Layout) -> Table:
    """Without the columns that have neither a title nor a cell."""
    used = [any(column.values) for column in content]
    if titles and any(used[len(titles) :]):
        if not _has_row_names(titles, content, layout):
            beyond = np.any([column.cells != "" for column in content[len(titles) :]], axis=0)
            raise InputError(
                f"{name}, line {lines[beyond.argmax()]}: has more cells than the {len(titles)} of the header in line "
                f"{layout.first.number}. Does a cell hold the separator, or is that line a title? (Begin it with '# '.)"
            )
        titles = ["", *titles]
    titles = titles + [""] * (len(content) - len(titles))
    kept = [index for index in range(len(content)) if titles[index] or used[index]]
    return Table(name, [titles[index] for index in kept], [content[index] for index in kept], lines)


def _has_row_names(titles: list[str], content: list[Column], layout: Layout) -> bool:
    """R's write.table begins each row with its name, but has no cell for that in the header."""
    names = content[0].cells.tolist()
    if len(content) != len(titles) + 1 or len(content[0].values) < len(names):
        return False
    counts_rows = names == [str(row + 1) for row in range(len(names))]
    is_quoted = layout.first.text.startswith('"')
    return (is_quoted or counts_rows) if layout.separator in " \t" else (is_quoted and counts_rows)


def _check_even(table: Table, layout: Layout, request: Request) -> None:
    """Spaces cannot mark an empty cell, so rows of different lengths are not a table."""
    last = table.content[-1]
    short = (last.values == "")[last.codes]
    if short.any() and not layout.first.text.startswith('"'):
        raise InputError(
            f"{table.place(int(short.argmax()))}: has fewer cells than the {len(table.content)} of other lines. "
            "List one edge on each line, and separate the columns by commas or tabs if a name holds a space"
        )
    titles, words = [x for x in layout.above if x.text.lstrip()[0] not in "#%"], split(layout.first.text, " ")
    if titles and not request.is_header(words) and not NUMBER.fullmatch(words[0]):
        warn(f"{table.name}, line {titles[-1].number}: {titles[-1].text[:60]!r} was skipped as a title")


def _numbered(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not re.match(COMMENT, line.lstrip()):
            yield number, line


def _networkx_table(name: str, text: str) -> Table:
    """Lines such as `0 1 {'weight': 1.5}`. NetworkX's own parser would lose their numbers and their order."""
    numbers, ends, attributes = [], [], []
    parsed: dict[str, dict[object, object]] = {}
    for number, line in _numbered(text):
        match = _WITH_ATTRIBUTES.fullmatch(line)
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
    """Cytoscape's format: a node, an interaction and its targets; or a lone node. Returns the edges and the nodes."""
    name, (text, _) = str(path), read_text(path, request.options.encoding)
    separator = "\t" if "\t" in text else None
    numbers, edges, first_line = [], [], dict[str, int]()
    for number, line in _numbered(text):
        source, *rest = (word.strip() for word in line.split(separator) if word.strip())
        if len(rest) == 1:
            raise InputError(f"{name}, line {number}: expected a node, an interaction and its targets, or a lone node")
        for node in (source, *rest[1:]):
            first_line.setdefault(node, number)
        edges += [(source, rest[0], target) for target in rest[1:]]
        numbers += [number] * len(rest[1:])
    content = [Column.of(objects([edge[index] for edge in edges])) for index in range(3)]
    nodes = Table(name, ["id"], [Column.of(objects(list(first_line)))], np.array(list(first_line.values())))
    return Table(name, ["source", "interaction", "target"], content, np.array(numbers, int)), nodes
