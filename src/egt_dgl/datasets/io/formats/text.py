"""Read text as a table: CSV in its many dialects, and edge lists that spaces separate."""

import csv
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from egt_dgl.datasets.ambiguity import ambiguous
from egt_dgl.datasets.io.columns import Column, TextColumn, in_parallel
from egt_dgl.datasets.io.files import read_text
from egt_dgl.datasets.io.formats import lines as by_line
from egt_dgl.datasets.io.formats.dialect import (
    COMMENT,
    SEPARATORS,
    Line,
    TextLayout,
    find_dialect,
    first_lines,
    is_comment,
    main_separator,
    split,
)
from egt_dgl.datasets.io.names import NUMBER, key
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
    """Read a text file as a table."""
    text, notes = read_text(path, request.stated.encoding)
    if text.startswith(("%%MatrixMarket", "%MatrixMarket")):
        raise InputError(f"{path}: is a Matrix Market file, which is read as the edges if its name ends in .mtx")
    table = text_table(str(path), text, request)
    table.notes += notes
    return table


def read_lists(path: Path, request: Request) -> Table:
    """Read NetworkX's adjacency lists."""
    return read_table(path, replace(request, stated=request.stated.model_copy(update={"layout": "lists"})))


def text_table(name: str, text: str, request: Request) -> Table:
    """Parse a text as a table, and note the dialect that was found in its schema."""
    text, at_top = _below_skipped_rows(text, request)
    lines = first_lines(text)
    if not lines:
        raise InputError(f"{name}: is empty" + f" below line {request.stated.skip_rows}" * at_top)
    check_limit(name, max(len(line.text) for line in lines), MAX_LINE, "characters in one row")
    rows = [line for line in lines if not is_comment(line)]
    separator = spelt = _stated_separator(name, rows, request)
    if separator and (len(separator) > 1 or not separator.isascii()):
        text, separator = text.replace(separator, _STAND_IN), _STAND_IN
        lines = first_lines(text)
        rows = [line for line in lines if not is_comment(line)]
    if request.name == "edges" and rows:
        if all(by_line.WITH_ATTRIBUTES.fullmatch(line.text) for line in rows):
            return by_line.networkx_table(name, text)
        if by_line.are_lists(rows, separator, request):
            return by_line.lists_table(name, text, rows, separator, request)
    dialect = find_dialect(lines, request, separator, at_top)
    table = _delimited_table(name, text, dialect, request)
    titles = [x.number for x in dialect.above[: -1 if dialect.comment_header else None] if not is_comment(x)]
    table.schema.sep = spelt or (dialect.separator if dialect.width > 1 else None)
    table.schema.skip_rows = request.stated.skip_rows if at_top else max(titles, default=0)
    if dialect.comment_header and not is_comment(dialect.above[-1]):  # skipping would make it a plain header
        table.schema.skip_rows = None
    if at_top and request.stated.skip_rows:
        table.notes.insert(0, f"the first {request.stated.skip_rows:,} lines skipped")
    return table


def _below_skipped_rows(text: str, request: Request) -> tuple[str, bool]:
    """Empty the lines to skip, and say whether it did. One of several files that needs none is spared."""
    if request.stated.skip_rows is None:
        return text, False
    top = Line(1, 0, text[:MAX_LINE].partition("\n")[0])
    if not request.insists_on("skip_rows") and request.is_header(
        split(top.text, main_separator(top, SEPARATORS + " "))
    ):
        return text, False
    *skipped, rest = text.split("\n", request.stated.skip_rows)
    return "\n" * len(skipped) + rest * (len(skipped) == request.stated.skip_rows), True


def _stated_separator(name: str, rows: list[Line], request: Request) -> str | None:
    """Return the stated separator, or MovieLens's "::" if that alone divides all rows alike."""
    last = [line.text for line in rows[len(rows) // 2 :]]
    if request.stated.sep and any(
        request.stated.sep in text or (request.stated.sep == " " and "\t" in text) for text in last
    ):
        return request.stated.sep
    if request.stated.sep and rows and request.insists_on("sep"):
        raise InputError(
            f"{name}, line {rows[-1].number}: has no {request.stated.sep!r}, which --sep names as the separator"
        )
    regular = [x for x in ("::", *SEPARATORS) if len({text.count(x) for text in last}) == 1 and x in last[0]]
    return "::" if regular == ["::"] and not all(re.fullmatch(r"\S+::\S+ +\S+::\S+", text) for text in last) else None


def _delimited_table(name: str, text: str, dialect: TextLayout, request: Request) -> Table:
    first, separator = dialect.first, dialect.separator
    check_limit(name, dialect.width, MAX_COLUMNS, "columns")
    has_header = dialect.comment_header is None and request.stated.header is not False
    titles = split(first.text, separator) if has_header else dialect.comment_header or []
    body, comments = _without_comments(name, text[first.start :], dialect, request)
    if not re.search(r"\S", body):
        raise InputError(f"{name}: is empty but for comments")
    body, dialect = _with_tags_joined(body, dialect, titles, request)
    # A molecule whose only cell is blank still gets its row of predictions.
    content, numbers = _parse(name, body, dialect, has_header, request.name == "graphs" and dialect.width == 1)
    if _tags_column(request) and len(titles) > dialect.width:
        titles = split(body.partition("\n")[0], separator)
    table = _titled(name, titles, content, numbers, dialect)
    if not table.content:
        raise InputError(f"{name}: is empty but for comments")
    table.header_line, table.separator = first.number, separator
    if has_header and request.stated.header is None:
        is_bare = separator in (" ", _STAND_IN) or (separator == "\t" and any(map(is_comment, dialect.above)))
        table.header = "rarely" if is_bare else "usually"
    if separator == " " and not _tags_column(request):
        _check_even(table, dialect, request)
    skipped = [x for x in dialect.above if dialect.comment_header is None or x is not dialect.above[-1]]
    if skipped:
        table.notes.append(
            f"skipped above the table, as titles or comments: line {listed([x.number for x in skipped])}"
        )
    if comments:
        table.notes.append(f"{comments:,} comments in the table skipped")
    return table


def _without_comments(name: str, body: str, dialect: TextLayout, request: Request) -> tuple[str, int]:
    """Empty the comments, so that the other lines keep their numbers, and count them."""
    if not any(body.startswith(mark) or (mark in body and re.search(rf"{mark}(?<=\s.)", body)) for mark in "#%`"):
        return body, 0
    spaced = dialect.separator == " "
    pattern = r"^[ \t]*(?:[#%]|```).*|[ \t]# .*" if spaced else rf"^ *(?:{COMMENT}).*"
    found: list[str] = []
    quotes = counted_to = 0

    def is_like_row(line: str) -> bool:
        return bool(re.match(r"\s*[#%]+[^\s#%]", line)) and len(split(line, " ")) == dialect.width

    def blank(match: re.Match[str]) -> str:
        nonlocal quotes, counted_to
        quotes, counted_to = quotes + body.count('"', counted_to, match.start()), match.start()
        is_row = not spaced and len(split(match.group(), dialect.separator)) == dialect.width  # such as "% voters,a"
        if quotes % 2 or (is_row and dialect.width > 1) or (request.stated.sep == " " and is_like_row(match.group())):
            return match.group()
        found.append(match.group())
        counted_to = match.end()
        return ""

    cleaned = re.sub(pattern, blank, body, flags=re.MULTILINE)
    like_rows = [x for x in found if re.match(r"\s*[#%]+[^\W\d]", x) and is_like_row(x)]
    if spaced and like_rows:
        ambiguous(
            f"{name}: {len(like_rows):,} lines such as {like_rows[0]!r} may be rows or comments. "
            "Pass --sep space if they are rows, or put a space after the mark if they are comments"
        )
    return cleaned, len(found)


def _tags_column(request: Request) -> str | None:
    """Return the column of labels, if each of its cells is stated to be a list."""
    schemas = filter(None, (request.stated, request.trained))
    return next((name for x in schemas for name in x.having("label") if x.columns[name].type == "tags"), None)


def _with_tags_joined(body: str, dialect: TextLayout, titles: list[str], request: Request) -> tuple[str, TextLayout]:
    """Join the cells at the end of each row into one list, if the labels are lists and rows differ in length."""
    if (column := _tags_column(request)) is None:
        return body, dialect
    numbered = re.fullmatch(r"column (\d+)", column)
    width = int(numbered[1]) if numbered else len(titles) * (key(titles[-1]) == column) if titles else 0
    rows = [split(line, dialect.separator) for line in body.split("\n")]
    lengths = {len(row) for row in rows if any(row)}
    if not width or len(lengths) < 2 or max(lengths) <= width or any(x.count('"') % 2 for x in body.split("\n")):
        return body, dialect
    rows = [[*row[: width - 1], ";".join(filter(None, row[width - 1 :]))] if any(row) else [] for row in rows]
    joined = io.StringIO()
    csv.writer(joined, delimiter=dialect.separator, lineterminator="\n").writerows(rows)
    return joined.getvalue(), dialect._replace(width=width)


def _parse(
    name: str, body: str, dialect: TextLayout, has_header: bool, keep_blank: bool
) -> tuple[list[Column], np.ndarray]:
    """Return the columns without the header and the empty rows, and each row's line. `body` begins at the table."""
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
    """Parse with Arrow, which is quick. Return None for uneven rows, runs of spaces, or quotes after spaces."""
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


def uneven_cells(name: str, body: str, dialect: TextLayout) -> list[pa.ChunkedArray]:
    """Parse with pandas, which fills up short rows and names the line of a fault."""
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


def _titled(name: str, titles: list[str], content: list[Column], lines: np.ndarray, dialect: TextLayout) -> Table:
    """Make a table of the columns that have a title or a cell."""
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


def _has_row_names(titles: list[str], content: list[Column], dialect: TextLayout) -> bool:
    """Return whether each row begins with a name that has no cell in the header, as R writes it."""
    names = content[0].cells.tolist()
    if len(content) != len(titles) + 1 or len(content[0].values) < len(names):
        return False
    counts_rows = names == [str(row + 1) for row in range(len(names))]
    is_quoted = dialect.first.text.startswith('"')
    return names == titles or (
        (is_quoted or counts_rows) if dialect.separator in " \t" else (is_quoted and counts_rows)
    )


def _check_even(table: Table, dialect: TextLayout, request: Request) -> None:
    """Refuse rows of different lengths, as spaces cannot mark an empty cell."""
    short = table.content[-1].blank
    if short.any() and not dialect.first.text.startswith('"'):
        raise InputError(
            f"{table.place(int(short.argmax()))}: has fewer cells than the {len(table.content)} of other lines. "
            f"{_LISTS}; if a name holds a space, separate the columns by commas or tabs"
        )
    titles, words = [x for x in dialect.above if x.text.lstrip()[0] not in "#%`"], split(dialect.first.text, " ")
    if titles and not request.is_header(words) and not NUMBER.fullmatch(words[0]):
        ambiguous(
            f"{table.name}, line {titles[-1].number}: {titles[-1].text[:60]!r} may be a title or a row. Pass "
            f"--skip-rows {titles[-1].number} if it is a title; if names hold spaces, separate them by commas or tabs"
        )
