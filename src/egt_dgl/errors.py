"""This module defines the errors that are the user's to fix, and the package's warnings.

The command line prints these errors without a traceback.
"""

import sys
import warnings
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A file, name or setting is wrong. The message names it and the cause."""


class MissingData(InputError):
    """A named data set is absent or damaged. The message says where to get it and where to put it."""


class TooLarge(InputError):
    """The data would not fit into this machine's memory. The message says how much it needs."""


class MissingPackage(ImportError):
    """An optional package is absent. The message says how to get it."""


class EGTWarning(UserWarning):
    """All of the package's warnings derive from this class, so one filter covers them."""


class DataWarning(EGTWarning):
    """The input can be read, but looks wrong."""


class SettingsWarning(EGTWarning):
    """A setting changes nothing where it was given."""


class PerformanceWarning(EGTWarning):
    """The result is right, but is computed more slowly than it could be."""


class StorageWarning(EGTWarning):
    """A stored file is damaged and was skipped, so its work will be done again."""


def warn(message: str, category: type[EGTWarning] = DataWarning) -> None:
    """Issue a warning, which the command line prints on standard error."""
    warnings.warn(message, category, stacklevel=2)


def match_name(kind: str, name: str, valid: Iterable[str]) -> str:
    """Return the entry of `valid` that equals `name` in any letter case, or raise an error that lists them."""
    names = list(valid)
    for candidate in names:
        if candidate.casefold() == name.strip().casefold():
            return candidate
    raise InputError(f"unknown {kind} {name!r}; choose from: {', '.join(names)}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional module, or raise an error that names the extra which installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingPackage(f'{error}. In a checkout, install the extra with: pip install ".[{extra}]"') from error


def import_dgl() -> ModuleType:
    """Import DGL, or raise an error that says where to get it."""
    try:
        return import_module("dgl")
    except (ImportError, OSError) as error:
        raise MissingPackage(
            f"this needs DGL, which cannot be imported on this Python {sys.version.split()[0]} ({error}). "
            "PyPI has it for Python 3.11 (pip install 'dgl<2'), and conda-forge for others (environment-cuda.yml)."
        ) from error
