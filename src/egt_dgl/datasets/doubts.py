"""Input that has two sensible readings. Reading stops there, and names the option for each."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from egt_dgl.errors import InputError, warn

_only_warn = ContextVar("only_warn", default=False)


def doubt(message: str) -> None:
    """This returns only under `warning_of_doubts`. The caller then goes on as earlier releases did."""
    if not _only_warn.get():
        raise InputError(message)
    warn(message)


@contextmanager
def warning_of_doubts(enabled: bool) -> Iterator[None]:
    """For stored models and studies, which keep the reading that they were made with."""
    token = _only_warn.set(enabled)
    try:
        yield
    finally:
        _only_warn.reset(token)
