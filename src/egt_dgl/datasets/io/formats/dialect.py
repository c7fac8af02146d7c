"""Find where the table in a text file begins, and what separates its cells."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from statistics import median_low, multimode
from typing import NamedTuple

from egt_dgl.datasets.io.names import NUMBER, is_id, key
from egt_dgl.datasets.io.request import Request

COMMENT = r"[#%]+ +[^\s,;|]|[#%]{2}|[#%] *$|```\w* *$"
"""The pattern with which a comment begins. Without the space, it may as well be a hashtag, or a column named #.

The fences around a table that was copied from Markdown count too.
"""

_QUOTED = r'(?:^|(?<=[,;\t| \x01]))"(?:[^"]|"")*+"'
_RECORD = re.compile(rf'(?:^ *(?:{COMMENT}).*|(?:{_QUOTED}|[^\n"]++|")*+)\n?', re.MULTILINE)
_DECIMAL_COMMAS = re.compile(r"[^,;\t]+(?:,\d+)?(?:([;\t])-?\d+,\d+){2,}")
_WORD = re.compile(r"[^\W\d]\w*")
SEPARATORS = ",;\t|"
LINES, TITLES = 60, 20  # how many lines are looked at, and how many of those may be titles


class Line(NamedTuple):
    """A line has its number, its offset in the file's text, and its own text."""

    number: int
    start: int
    text: str


class TextLayout(NamedTuple):
    """The separator, the first line and the width of the table in a text."""

    separator: str  # " " stands for any run of spaces and tabs
    first: Line  # the header, or else the first row
    above: list[Line]  # comments and titles
    comment_header: list[str] | None  # the last comment's words, if they name the columns
    width: int  # the most cells in any row that was looked at


def split(text: str, separator: str) -> list[str]:
    """Split one line into its cells."""
    if separator == " ":
        text = " ".join(text.split()).partition(" # ")[0]
    if '"' not in text:
        return [cell.strip() for cell in text.split(separator)]
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    cells = csv.reader([text.replace("\n", " ")], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(cells)]


def first_lines(text: str) -> list[Line]:
    """Return the first lines that hold anything, and the comments among them. A quoted cell may span lines."""
    lines: list[Line] = []
    number, rows = 1, 0
    for match in _RECORD.finditer(text):
        if re.search(r"[^\s,;|]", match.group()):
            lines.append(Line(number, match.start(), match.group().removesuffix("\n")))
            rows += not is_comment(lines[-1])
        number += match.group().count("\n")
        if rows == LINES:
            break
    return lines


def is_comment(line: Line) -> bool:
    """Return whether the line is a comment."""
    return bool(re.match(COMMENT, line.text.lstrip()))


def find_dialect(lines: list[Line], request: Request, separator: str | None, at_top: bool) -> TextLayout:
    """Find the table's layout. `separator` is the stated one, and `at_top` says that no titles are left."""
    rows = [line for line in lines if not is_comment(line)] or lines[-1:]
    if separator == " ":
        found = _spaced(rows, request) or (" ", rows[0])
    elif separator:
        found = _delimited(rows, request, separator) or (separator, rows[0])
    else:
        found = _delimited(rows, request, SEPARATORS) or _spaced(rows, request) or _one_column(rows, request)
    separator, first = found[0], rows[0] if at_top else found[1]
    above, cells = lines[: lines.index(first)], [split(x.text, separator) for x in rows if x.number >= first.number]
    header = None
    if above and above[-1].text.lstrip()[0] in "#%" and request.stated.header is not False:
        header = _comment_header(above[-1].text, separator, cells, request)
    return TextLayout(separator, first, above, header, max(map(len, cells)))


def main_separator(line: Line, among: str = SEPARATORS) -> str:
    """Return the separator that a line holds most often outside quotes."""
    if (found := _DECIMAL_COMMAS.fullmatch(line.text)) and found[1] in among:
        return found[1]
    return max(among, key=re.sub(r'"[^"]*"', "", line.text).count)


def _delimited(rows: list[Line], request: Request, among: str) -> tuple[str, Line] | None:
    """Return a separator and the first line that it divides as it does most lines below, and that is no title."""

    def names_columns(line: Line) -> bool:
        return request.is_header(split(line.text, main_separator(line, among)))

    for index, line in enumerate(rows[:TITLES]):
        separator = main_separator(line, among)
        cells, *below = (split(row.text, separator) for row in rows[index:])
        if names_columns(line) and len(cells) > 1:
            return separator, line
        if names_columns(line) or (len(cells) == 1 and is_id(cells[0])):
            return None
        if is_title(cells, below, map(names_columns, rows[index + 1 : TITLES]), request):
            continue
        numbers_alone = all(NUMBER.fullmatch(word) for row in rows[index:] for word in row.text.split())
        if request.name == "edges" and numbers_alone and " " in cells[0] + cells[1]:
            return " ", line  # tabs and spaces in turn
        return separator, line
    return None


def is_title(cells: list[str], below: list[list[str]], are_headers: Iterable[bool], request: Request) -> bool:
    """Return whether a row stands above the table. `are_headers` says which next rows name the expected columns."""
    if not any(cells[1:]) or (below and 2 * sum(len(row) > 1 for row in below) < len(below)):
        return True
    is_plain_header = bool(below) and len(cells) == len(below[0]) and all(map(_WORD.fullmatch, cells))
    if request.stated.header is not False and (not is_plain_header or _heads_numbers(below)) and any(are_headers):
        return True
    is_shorter = bool(below) and (len(cells) < len(below[0]) or (not all(cells[1:]) and all(below[0][1:])))
    return is_shorter and _heads_numbers(below)


def _spaced(rows: list[Line], request: Request) -> tuple[str, Line] | None:
    """Find a table that spaces separate. Nodes may have one column of names with spaces, so theirs needs a header."""
    rows = [line for line in rows if line.text.lstrip()[0] not in "#%"] or rows
    cells = [split(line.text, " ") for line in rows]
    for line, words in islice(zip(rows, cells, strict=True), TITLES):
        if request.is_header([line.text]) or is_id(line.text):
            return None
        if len(words) > 1 and request.is_header(words) and len(words) <= median_low(map(len, cells)):
            return (" ", line) if request.columns or request.name == "edges" or key(words[0]) == "id" else None
    if request.name not in ("edges", "features"):
        return None
    width = multimode(map(len, reversed(cells)))[0]
    if request.name == "features" and width > 2 and cells[0][1:] == [str(width - 1)]:  # word2vec's rows and columns
        rows, cells = rows[1:], cells[1:]
    for line, words in islice(zip(rows, cells, strict=True), TITLES):
        is_data = all(map(NUMBER.fullmatch, words))
        if len(words) > 1 and (len(words) == width or is_data or line.text.startswith('"')):
            return " ", line
    return None


def _one_column(rows: list[Line], request: Request) -> tuple[str, Line]:
    named = (line for line in rows[:TITLES] if request.is_header([line.text]))
    first = rows[0] if is_id(rows[0].text) else next(named, rows[0])
    return main_separator(first), first


def _heads_numbers(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether the first row holds only words, above a column of numbers."""
    is_number = NUMBER.fullmatch
    columns = zip(*rows[1:], strict=False)
    return not any(map(is_number, rows[0])) and any(any(x) and all(map(is_number, filter(None, x))) for x in columns)


def _comment_header(comment: str, separator: str, rows: list[list[str]], request: Request) -> list[str] | None:
    """Return the words of a comment that names the columns, as SNAP and NumPy write it."""
    if request.is_header(rows[0]) or _heads_numbers(rows):
        return None
    if separator != " " and len(split(comment, separator)) == len(rows[0]):
        words = split(comment, separator)
        is_remark = any(len(word.lstrip("#% ").split()) > 3 or NUMBER.fullmatch(word) for word in words)
        return words if request.is_header(words) or not is_remark else None
    words = split(comment.lstrip("#% "), " ")
    return words if len(words) == len(rows[0]) and request.is_header(words) else None
