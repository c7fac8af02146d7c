"""Where the table in a text file begins, below any titles and comments, and what separates its cells."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from statistics import median_low, multimode
from typing import NamedTuple

from egt_dgl.datasets.io.names import NUMBER, is_id
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import key

COMMENT = r"[#%]+ +[^\s,;|]|[#%]{2}|[#%] *$|```\w* *$"
"""How a comment begins. Without the space, it may as well be a hashtag, or a column named #.

The fences around a table that was copied from Markdown count too.
"""

_QUOTED = r'(?:^|(?<=[,;\t| \x01]))"(?:[^"]|"")*+"'
_RECORD = re.compile(rf'(?:^ *(?:{COMMENT}).*|(?:{_QUOTED}|[^\n"]++|")*+)\n?', re.MULTILINE)
_DECIMAL_COMMAS = re.compile(r"[^,;\t]+(?:,\d+)?(?:([;\t])-?\d+,\d+){2,}")
_WORD = re.compile(r"[^\W\d]\w*")
SEPARATORS = ",;\t|"
LINES, TITLES = 60, 20  # how many lines are looked at, and how many of those may be titles


class Line(NamedTuple):
    number: int
    start: int
    text: str


class Dialect(NamedTuple):
    separator: str  # " " stands for any run of spaces and tabs
    first: Line  # the header, or else the first row
    above: list[Line]  # comments and titles
    comment_header: list[str] | None  # the last comment's words, if they name the columns
    width: int  # the most cells in any row that was looked at


def split(text: str, separator: str) -> list[str]:
    """One line's cells."""
    if separator == " ":
        text = " ".join(text.split()).partition(" # ")[0]
    if '"' not in text:
        return [cell.strip() for cell in text.split(separator)]
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    cells = csv.reader([text.replace("\n", " ")], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(cells)]


def first_lines(text: str) -> list[Line]:
    """Those that hold anything, up to `LINES` beside the comments. A quoted cell may go on over a line's end."""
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
    return bool(re.match(COMMENT, line.text.lstrip()))


def find_dialect(lines: list[Line], request: Request, separator: str | None, at_top: bool) -> Dialect:
    """`separator` is the user's, if any. With `at_top`, the user has said that no titles are left."""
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
    if above and above[-1].text.lstrip()[0] in "#%" and request.header is not False:
        header = _comment_header(above[-1].text, separator, cells, request)
    return Dialect(separator, first, above, header, max(map(len, cells)))


def main_separator(line: Line, among: str = SEPARATORS) -> str:
    if (found := _DECIMAL_COMMAS.fullmatch(line.text)) and found[1] in among:
        return found[1]
    return max(among, key=re.sub(r'"[^"]*"', "", line.text).count)


def _delimited(rows: list[Line], request: Request, among: str) -> tuple[str, Line] | None:
    """The first line that one of the separators divides as it does most lines below, and is no title."""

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
        if request.role == "edges" and numbers_alone and " " in cells[0] + cells[1]:
            return " ", line  # tabs and spaces in turn
        return separator, line
    return None


def is_title(cells: list[str], below: list[list[str]], are_headers: Iterable[bool], request: Request) -> bool:
    """Whether a row stands above the table. `are_headers` says which of the next rows name the expected columns."""
    if not any(cells[1:]) or (below and 2 * sum(len(row) > 1 for row in below) < len(below)):
        return True
    is_plain_header = bool(below) and len(cells) == len(below[0]) and all(map(_WORD.fullmatch, cells))
    if request.header is not False and (not is_plain_header or _heads_numbers(below)) and any(are_headers):
        return True
    is_shorter = bool(below) and (len(cells) < len(below[0]) or (not all(cells[1:]) and all(below[0][1:])))
    return is_shorter and _heads_numbers(below)


def _spaced(rows: list[Line], request: Request) -> tuple[str, Line] | None:
    """A table of nodes may have one column, of names with spaces. So its header has to show the spaces to separate."""
    rows = [line for line in rows if line.text.lstrip()[0] not in "#%"] or rows
    cells = [split(line.text, " ") for line in rows]
    for line, words in islice(zip(rows, cells, strict=True), TITLES):
        if request.is_header([line.text]) or is_id(line.text):
            return None
        if len(words) > 1 and request.is_header(words) and len(words) <= median_low(map(len, cells)):
            return (" ", line) if request.names or request.role == "edges" or key(words[0]) == "id" else None
    if request.role in ("nodes", "graphs"):
        return None
    width = multimode(map(len, reversed(cells)))[0]
    if request.role == "features" and width > 2 and cells[0][1:] == [str(width - 1)]:  # word2vec's rows and columns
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
    """Whether the first row is words alone, above a column of numbers."""
    is_number = NUMBER.fullmatch
    columns = zip(*rows[1:], strict=False)
    return not any(map(is_number, rows[0])) and any(any(x) and all(map(is_number, filter(None, x))) for x in columns)


def _comment_header(comment: str, separator: str, rows: list[list[str]], request: Request) -> list[str] | None:
    """SNAP and NumPy write the header as a comment."""
    if request.is_header(rows[0]) or _heads_numbers(rows):
        return None
    if separator != " " and len(split(comment, separator)) == len(rows[0]):
        words = split(comment, separator)
        is_remark = any(len(word.lstrip("#% ").split()) > 3 or NUMBER.fullmatch(word) for word in words)
        return words if request.is_header(words) or not is_remark else None
    words = split(comment.lstrip("#% "), " ")
    return words if len(words) == len(rows[0]) and request.is_header(words) else None
