"""Text as a table: CSV in its many dialects, and edge lists separated by spaces."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from egt_dgl.datasets.doubts import doubt
from egt_dgl.datasets.io.columns import Column, TextColumn, in_parallel
from egt_dgl.datasets.io.files import read_text
from egt_dgl.datasets.io.formats import lines as by_line
from egt_dgl.datasets.io.formats.dialect import (
    COMMENT,
    SEPARATORS,
    Dialect,
    Line,
    find_dialect,
    first_lines,
    is_comment,
    main_separator,
    split,
)
from egt_dgl.datasets.io.names import NUMBER
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.limits import MAX_COLUMNS, MAX_LINE, check_limit
from egt_dgl.datasets.memory import check_memory
from egt_dgl.datasets.schema import listed
from egt_dgl.errors import InputError

_STAND_IN = "\x01"  # for a separator of several characters, which the parsers do not take
_BYTES_PER_CELL = 8
_LISTS = "If a line lists a node and its neighbours, pass --layout lists"


def read_table(path: Path, request: Request) -> Table:
    text, notes = read_text(path, request.options.encoding)
    if text.startswith(("%%MatrixMarket", "%MatrixMarket")):
        raise InputError(f"{path}: is a Matrix Market file, which is read as the edges if its name ends in .mtx")
    table = text_table(str(path), text, request)
    table.notes += notes
    return table


def read_lists(path: Path, request: Request) -> Table:
    """NetworkX's adjacency lists."""
    request.layout = "lists"
    return read_table(path, request)


def text_table(name: str, text: str, request: Request) -> Table:
    text, at_top = _below_skipped_rows(text, request)
    lines = first_lines(text)
    if not lines:
        raise InputError(f"{name}: is empty" + f" below line {request.skip_rows}" * at_top)
    check_limit(name, max(len(line.text) for line in lines), MAX_LINE, "characters in one row")
    rows = [line for line in lines if not is_comment(line)]
    separator = _stated_separator(name, rows, request)
    if separator and (len(separator) > 1 or not separator.isascii()):
        text, separator = text.replace(separator, _STAND_IN), _STAND_IN
        lines = first_lines(text)
        rows = [line for line in lines if not is_comment(line)]
    if request.role == "edges" and rows:
        if all(by_line.WITH_ATTRIBUTES.fullmatch(line.text) for line in rows):
            return by_line.networkx_table(name, text)
        if by_line.are_lists(rows, separator, request):
            return by_line.lists_table(name, text, rows, separator, request)
    table = _delimited_table(name, text, find_dialect(lines, request, separator, at_top), request)
    if at_top and request.skip_rows:
        table.notes.insert(0, f"the first {request.skip_rows:,} lines skipped")
    return table


def _below_skipped_rows(text: str, request: Request) -> tuple[str, bool]:
    """With those lines emptied, and whether `skip_rows` held. It spares one of several files that needs none."""
    if request.skip_rows is None:
        return text, False
    top = Line(1, 0, text[:MAX_LINE].partition("\n")[0])
    if not request.insists_on("skip_rows") and request.is_header(
        split(top.text, main_separator(top, SEPARATORS + " "))
    ):
        return text, False
    *skipped, rest = text.split("\n", request.skip_rows)
    return "\n" * len(skipped) + rest * (len(skipped) == request.skip_rows), True


def _stated_separator(name: str, rows: list[Line], request: Request) -> str | None:
    """The user's, or MovieLens's "::" if that alone divides all rows alike."""
    last = [line.text for line in rows[len(rows) // 2 :]]
    if request.sep and any(request.sep in text or (request.sep == " " and "\t" in text) for text in last):
        return request.sep
    if request.sep and rows and request.insists_on("sep"):
        raise InputError(f"{name}, line {rows[-1].number}: has no {request.sep!r}, which --sep names as the separator")
    regular = [x for x in ("::", *SEPARATORS) if len({text.count(x) for text in last}) == 1 and x in last[0]]
    return "::" if regular == ["::"] and not all(re.fullmatch(r"\S+::\S+ +\S+::\S+", text) for text in last) else None


def _delimited_table(name: str, text: str, dialect: Dialect, request: Request) -> Table:
    first, separator = dialect.first, dialect.separator
    check_limit(name, dialect.width, MAX_COLUMNS, "columns")
    has_header = dialect.comment_header is None and request.header is not False
    titles = split(first.text, separator) if has_header else dialect.comment_header or []
    body, comments = _without_comments(name, text[first.start :], dialect, request)
    if not re.search(r"\S", body):
        raise InputError(f"{name}: is empty but for comments")
    # A molecule whose only cell is blank still gets its row of predictions.
    content, numbers = _parse(name, body, dialect, has_header, request.role == "graphs" and dialect.width == 1)
    table = _titled(name, titles, content, numbers, dialect)
    if not table.content:
        raise InputError(f"{name}: is empty but for comments")
    table.header_line, table.separator = first.number, separator
    if has_header and request.header is None:
        is_bare = separator in (" ", _STAND_IN) or (separator == "\t" and any(map(is_comment, dialect.above)))
        table.header = "rarely" if is_bare else "usually"
    if separator == " ":
        _check_even(table, dialect, request)
    skipped = [x for x in dialect.above if dialect.comment_header is None or x is not dialect.above[-1]]
    if skipped:
        table.notes.append(
            f"skipped above the table, as titles or comments: line {listed([x.number for x in skipped])}"
        )
    if comments:
        table.notes.append(f"{comments:,} comments in the table skipped")
    return table


def _without_comments(name: str, body: str, dialect: Dialect, request: Request) -> tuple[str, int]:
    """Comments become empty lines, so that the others keep their numbers."""
    if not any(body.startswith(mark) or (mark in body and re.search(rf"{mark}(?<=\s.)", body)) for mark in "#%`"):
        return body, 0
    spaced = dialect.separator == " "
    pattern = r"^[ \t]*(?:[#%]|```).*|[ \t]# .*" if spaced and request.sep != " " else rf"^ *(?:{COMMENT}).*"
    found: list[str] = []
    quotes = counted_to = 0

    def blank(match: re.Match[str]) -> str:
        nonlocal quotes, counted_to
        quotes, counted_to = quotes + body.count('"', counted_to, match.start()), match.start()
        is_row = not spaced and len(split(match.group(), dialect.separator)) == dialect.width  # such as "% voters,a"
        if quotes % 2 or (is_row and dialect.width > 1):
            return match.group()
        found.append(match.group())
        counted_to = match.end()
        return ""

    cleaned = re.sub(pattern, blank, body, flags=re.MULTILINE)
    like_rows = [x for x in found if re.match(r"\s*[#%]+[^\W\d]", x) and len(x.split()) == dialect.width]
    if spaced and like_rows:
        doubt(
            f"{name}: {len(like_rows):,} lines such as {like_rows[0]!r} may be rows or comments. "
            "Pass --sep space if they are rows, or put a space after the mark if they are comments"
        )
    return cleaned, len(found)


def _parse(
    name: str, body: str, dialect: Dialect, has_header: bool, keep_blank: bool
) -> tuple[list[Column], np.ndarray]:
    """The columns without the header and the empty rows, and each row's line. `body` begins at `dialect.first`."""
    quoted, separator = '"' in body, dialect.separator
    padded = quoted or not body.isascii() or any(x in body for x in " \t\v\f\x1c\x1d\x1e\x1f" if x != separator)
    if keep_blank:
        body = body.rstrip() + "\n"
    cells = even_cells(body, separator, dialect.width) or uneven_cells(name, body, dialect)
    line = dialect.first.number + has_header * (1 + dialect.first.text.count("\n"))
    count = len(cells[0]) - has_header
    numbers = np.arange(line, line + count, dtype=np.min_scalar_type(-line - len(body)))
    breaks, blank = np.zeros(count if quoted else 0, numbers.dtype), np.ones(count, bool)
    for text in cells if quoted and count else ():
        check_limit(name, pc.max(pc.binary_length(text)).as_py(), MAX_LINE, "characters in one cell")
        breaks += pc.count_substring(text[int(has_header) :], "\n").to_numpy().astype(breaks.dtype)
    content: list[Column] = in_parallel(lambda text: TextColumn(text[int(has_header) :], padded=padded), cells, count)
    del cells
    pa.default_memory_pool().release_unused()
    for column in content:
        if blank.any():
            blank &= column.blank
    if quoted:
        numbers += breaks.cumsum(dtype=breaks.dtype) - breaks
    if keep_blank or not blank.any():
        return content, numbers
    return [column.rows(~blank) for column in content], numbers[~blank]


def even_cells(body: str, separator: str, width: int) -> list[pa.ChunkedArray] | None:
    """By Arrow, which is quick. It cannot read rows of different lengths, runs of spaces, or quotes after spaces."""
    if '"' in body and (
        body.count('"') % 2 or f'{separator} "' in body or '  "' in body or '\n "' in body or body[0] == " "
    ):
        return None
    if separator == " " and (body[0] == " " or body[-1] == " " or any(x in body for x in ("\t", "  ", "\n ", " \n"))):
        return None
    names = [str(index) for index in range(width)]
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(2**20, min(2**10 * width, 2**26))),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values='"' in body, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        ).columns
    except pa.ArrowInvalid:
        return None


def uneven_cells(name: str, body: str, dialect: Dialect) -> list[pa.ChunkedArray]:
    """By pandas, which fills up short rows, and names the line of a fault."""
    above = dialect.first.number - 1
    advice = f"Is a quote missing, or does a cell hold the separator? (See --sep.) {_LISTS}"
    check_memory(name, 2 * _BYTES_PER_CELL * dialect.width * body.count("\n"))
    try:
        cells = pd.read_csv(
            io.BytesIO(("\n" * above + body).encode()),  # so that pandas' messages name the right line
            sep=r"\s+" if dialect.separator == " " else dialect.separator,
            skiprows=above,
            skipinitialspace=True,
            names=range(dialect.width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
        )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        cause = re.sub(r"row (\d+)", lambda row: f"line {int(row[1]) + 1}", cause)  # pandas counts those from 0
        raise InputError(f"{name}: {cause}. {advice}") from None
    if not isinstance(cells.index, pd.RangeIndex):  # which is what pandas makes of a first row's surplus
        raise InputError(f"{name}, line {dialect.first.number}: has more than {dialect.width} cells. {advice}")
    return [pa.chunked_array([pa.array(column.to_numpy(), pa.large_string())]) for _, column in cells.items()]


def _titled(name: str, titles: list[str], content: list[Column], lines: np.ndarray, dialect: Dialect) -> Table:
    """Without the columns that have neither a title nor a cell."""
    used = [not column.blank.all() for column in content]
    if titles and any(used[len(titles) :]):
        if not _has_row_names(titles, content, dialect):
            beyond = ~np.all([column.blank for column in content[len(titles) :]], axis=0)
            raise InputError(
                f"{name}, line {lines[beyond.argmax()]}: has more cells than the {len(titles)} of the header in line "
                f"{dialect.first.number}. Does a cell hold the separator, or is that line a title? "
                f"(See --sep and --skip-rows.) {_LISTS}"
            )
        titles = ["", *titles]
    titles = titles[: len(content)] + [""] * (len(content) - len(titles))
    kept = [index for index in range(len(content)) if titles[index] or used[index]]
    return Table(name, [titles[index] for index in kept], [content[index] for index in kept], lines)


def _has_row_names(titles: list[str], content: list[Column], dialect: Dialect) -> bool:
    """R's write.table begins each row with its name, but has no cell for that in the header."""
    names = content[0].cells.tolist()
    if len(content) != len(titles) + 1 or len(content[0].values) < len(names):
        return False
    counts_rows = names == [str(row + 1) for row in range(len(names))]
    is_quoted = dialect.first.text.startswith('"')
    return names == titles or (
        (is_quoted or counts_rows) if dialect.separator in " \t" else (is_quoted and counts_rows)
    )


def _check_even(table: Table, dialect: Dialect, request: Request) -> None:
    """Spaces cannot mark an empty cell, so rows of different lengths are not a table."""
    short = table.content[-1].blank
    if short.any() and not dialect.first.text.startswith('"'):
        raise InputError(
            f"{table.place(int(short.argmax()))}: has fewer cells than the {len(table.content)} of other lines. "
            f"{_LISTS}; if a name holds a space, separate the columns by commas or tabs"
        )
    titles, words = [x for x in dialect.above if x.text.lstrip()[0] not in "#%`"], split(dialect.first.text, " ")
    if titles and not request.is_header(words) and not NUMBER.fullmatch(words[0]):
        doubt(
            f"{table.name}, line {titles[-1].number}: {titles[-1].text[:60]!r} may be a title or a row. Pass "
            f"--skip-rows {titles[-1].number} if it is a title; if names hold spaces, separate them by commas or tabs"
        )
