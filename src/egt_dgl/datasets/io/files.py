"""Read a file's bytes, text or numbers, with errors that name the file."""

import codecs
import gzip
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.features import Matrix
from egt_dgl.datasets.limits import MAX_LINE, check_expansion
from egt_dgl.datasets.memory import check_memory
from egt_dgl.errors import InputError

_PICKLED = "holds pickled Python objects, which are never read, as they could run code; save plain arrays or tables"
_IMPOSTORS = {  # how a file begins, and what it then is
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)\b": (
        "is a web page, saved in place of the data; download the raw file"
    ),
    rb"version https://git-lfs": "is a Git LFS pointer, not the data; fetch that with git lfs pull",
    rb"\x80[\x02-\x05]": _PICKLED,
    rb"PK\x03\x04.{26}[^/]*/data\.pkl": _PICKLED,  # torch.save
}
_BYTES_PER_BYTE_OF_NUMBERS, BYTES_PER_BYTE = 3, 6  # the least that such a file takes while it is being read


def refuse_impostor(path: Path, content: bytes | None = None, *, pickles: bool = False) -> None:
    """Refuse a file that is not data at all, such as a web page. With `pickles`, it may be a pickle."""
    if content is None:
        with path.open("rb") as file:
            content = file.read(1024)
    for start, what in _IMPOSTORS.items():
        if re.match(start, content[:1024], re.IGNORECASE | re.DOTALL) and not (pickles and what == _PICKLED):
            raise InputError(f"{path}: {what}")


@contextmanager
def reading(path: Path, *, expansion: int = 0, pickles: bool = False) -> Iterator[None]:
    """Turn whatever a parser raises on a damaged file into an `InputError` that names the file.

    The file is refused at once if `expansion` times its size would not fit into memory.
    """
    try:
        if expansion:
            check_memory(path, expansion * path.stat().st_size)
        yield
    except (InputError, ImportError, Warning):
        raise
    except Exception as error:
        if not isinstance(error, OSError) and path.is_file():
            refuse_impostor(path, pickles=pickles)
        if isinstance(error, UnicodeDecodeError):
            raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
        if "allow_pickle" in str(error):  # NumPy's advice, which must not be passed on
            raise InputError(f"{path}: {_PICKLED}") from None
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}".strip()) from error


def read_text(path: Path, encoding: str | None, *, lines: bool = True) -> tuple[str, list[str]]:
    """Return a file's text and notes on it. Unless it is Unicode, it is read in `encoding` or as Windows-1252."""
    content = read_bytes(path, lines=lines)
    refuse_impostor(path, content)
    try:
        other = codecs.lookup(encoding or "cp1252").name
    except LookupError:
        raise InputError(f"--encoding: {encoding!r} is unknown; try cp1252, cp1251 or shift_jis") from None
    for name in ("utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig", other):
        with suppress(UnicodeError, LookupError):
            if "\0" not in (text := content.decode(name)):
                text = unicodedata.normalize("NFC", text)
                if "\r" in text:
                    text = text.replace("\r\n", "\n").replace("\r", "\n")
                return text, [] if name.startswith("utf") else [f"not UTF-8, so read as {name} (see --encoding)"]
    raise InputError(
        f"{path}: is not text in UTF-8, UTF-16 or {other}; save it as UTF-8, or name its encoding in --encoding"
    )


def read_bytes(path: Path, *, lines: bool = True) -> bytes:
    """Return a file's bytes, unpacked if it is a .gz. With `lines`, a line that is too long is refused."""
    parts: list[bytes] = []
    size = line = 0
    with (
        reading(path, expansion=BYTES_PER_BYTE),
        (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file,
    ):
        while part := file.read(MAX_LINE // 16):
            parts.append(part)
            end = max(part.rfind(b"\n"), part.rfind(b"\r"))
            size, line = size + len(part), len(part) - end - 1 + line * (end < 0)
            if lines and line > MAX_LINE:
                raise InputError(f"{path}: has a line of more than {MAX_LINE:,} characters, which is the limit")
            if isinstance(file, gzip.GzipFile):
                check_expansion(path, path.stat().st_size, size)
                check_memory(path, BYTES_PER_BYTE * size)
    return b"".join(parts)


def unpacked_size(path: Path, *, arrays: bool = False) -> int:
    """Return the unpacked size of a zip archive, such as a workbook, and refuse one that passes the limit."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_expansion(path, path.stat().st_size, size, arrays=arrays)
    return size


def read_numbers(path: Path, *, rows: int | None = None, whole: bool = False, gaps: bool = False) -> np.ndarray:
    """Read a comma-separated table without a header, as int64 if `whole`. With `gaps`, a blank is NaN."""
    with reading(path, expansion=_BYTES_PER_BYTE_OF_NUMBERS):
        refuse_impostor(path)
        try:
            table = pd.read_csv(path, header=None, skipinitialspace=True, skip_blank_lines=not gaps)
        except pd.errors.EmptyDataError:
            table = pd.DataFrame(np.zeros((0, 2)))
    if not gaps and len(table):
        table = table.dropna(how="all").dropna(how="all", axis=1)
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy(np.float64)
    wrong = ~(np.abs(values) <= (2**53 if whole else np.finfo(np.float32).max))
    if whole:
        wrong |= values != values.round()
    if gaps:
        wrong &= table.notna().to_numpy()
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        kind = "a whole number" if whole else "a finite number"
        raise InputError(f"{path}, row {row + 1}, column {column + 1}: '{table.iat[row, column]!s}' is not {kind}")
    if rows is not None and len(values) != rows:
        raise InputError(f"{path}: has {len(values):,} rows, but {rows:,} are needed")
    return values.astype(np.int64) if whole else values


def check_ids(path: Path | str, ids: np.ndarray, count: int, kind: str = "node", first: int = 0) -> None:
    """Refuse ids that are not among the `count` which start at `first`."""
    wrong = ids[(ids < first) | (ids >= first + count)]
    if len(wrong):
        raise InputError(f"{path}: {kind} {wrong[0]} does not exist; they run from {first} to {first + count - 1}")


def check_finite(path: Path | str, values: Matrix) -> None:
    """Refuse features that hold an infinite or missing value."""
    if not np.isfinite(values.data if sparse.issparse(values) else values).all():
        raise InputError(f"{path}: the features hold an infinite or missing value")
