"""The `egt` command. It parses and prints; the work is done elsewhere."""

import gc
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import ModuleType

from egt_dgl.cli.arguments import build_parser
from egt_dgl.errors import InputError, MissingPackage
from egt_dgl.utils.machine import keep_freed_memory

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `egt` command, and return its exit status."""
    options = build_parser().parse_args(arguments)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    keep_freed_memory()
    try:
        return _load(options.command).main(options) or 0
    except (InputError, MissingPackage, FloatingPointError) as error:
        print(f"egt: {error}", file=sys.stderr)
    except OSError as error:
        print(f"egt: {error.filename}: {error.strerror}" if error.filename else f"egt: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        kept = "; the same command continues from here" * (options.command in ("run", "compare", "tune"))
        print(f"\negt: interrupted{kept}", file=sys.stderr)
        return 130
    return 1


@cache
def _load(command: str) -> ModuleType:
    """Import a command only when it runs, as torch takes seconds to load and `--help` does not need it.

    The libraries' objects live until the end, so the garbage collector is spared walking through them.
    """
    gc.disable()
    try:
        return import_module(f"egt_dgl.cli.{command}")
    finally:
        gc.freeze()
        gc.enable()
