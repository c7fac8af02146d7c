"""This module writes files atomically, and CSV files in which a spreadsheet finds no formulas."""

import hashlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from filelock import BaseFileLock, FileLock

if TYPE_CHECKING:
    from pandas import DataFrame

Value = TypeVar("Value")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces it if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)


def lock_on(path: Path) -> BaseFileLock:
    """Return a lock on `path` among this user's processes.

    It ends with its process, and leaves no file beside `path`.
    """
    key = hashlib.sha256(os.fsencode(Path.home()) + os.fsencode(path.resolve())).hexdigest()[:16]
    return FileLock(Path(tempfile.gettempdir()) / f"egt-{key}.lock")


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_csv(path: Path, table: "DataFrame", float_format: str | None = None) -> None:
    """Write a table atomically, as `csv_text` formats it."""
    write_text(path, csv_text(table, float_format))


def csv_text(table: "DataFrame", float_format: str | None = None) -> str:
    """Format a table as CSV, without its index and with all text passed through `as_text`."""
    table = table.rename(columns=as_text)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biufc":
            table.isetitem(position, table.iloc[:, position].map(as_text).array)
    return table.to_csv(index=False, float_format=float_format, lineterminator="\n")


def as_text(value: Value) -> Value | str:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    if not (isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))):
        return value
    is_number = value[0] in "+-" and value[1:].replace(".", "", 1).isdecimal()
    return value if is_number or value in ("+", "-") else f"'{value}"
