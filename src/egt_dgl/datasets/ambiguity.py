"""Reading stops where input has two sensible readings, with a message that names the option for each."""

from collections.abc import Callable
from contextvars import ContextVar

from egt_dgl.errors import InputError


class AmbiguousInput(InputError):
    """The input has two sensible readings, and the message says how to choose one."""


def _stop(message: str) -> None:
    raise AmbiguousInput(message)


handler: ContextVar[Callable[[str], None]] = ContextVar("handler", default=_stop)
"""The function that `ambiguous` calls. If it returns, reading goes on with the first of the two readings."""


def ambiguous(message: str) -> None:
    """Report input that has two readings, which by default raises `AmbiguousInput`."""
    handler.get()(message)
