"""This module loads a user's own code, which is named as "file.py:name".

Only names that a user has typed are loaded, and never those in a stored model or record.
"""

import ast
import hashlib
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from egt_dgl.errors import InputError

CODE_SETTINGS = ("activation", "score")
"""These settings may hold a user's own function."""


def names_code(value: object) -> bool:
    """Return whether the value has the form "file.py:name"."""
    return isinstance(value, str) and value.rpartition(":")[0].endswith(".py")


def digest_of(*parts: object) -> str:
    """Return 16 hexadecimal digits of the hash of some values that can be written as JSON."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Code:
    """A `Code` is a name in a user's file, together with that file's text.

    A worker therefore needs no copy of the file, and an edit during a study changes nothing.
    """

    path: Path
    name: str
    source: str = field(repr=False)
    imported: tuple[str, ...] = field(repr=False)  # The texts of the local files that it imports, at any depth.

    @classmethod
    def read(cls, text: str, folder: Path) -> "Code":
        """Read the file of "file.py:name", relative to `folder`, without running it."""
        if not names_code(text):
            raise InputError(f'{text!r} must have the form "file.py:name"')
        file, _, name = text.rpartition(":")
        path = (folder / Path(file).expanduser()).resolve()
        source, *imported = _sources(path).values()
        return cls(path, name, source, tuple(imported))

    def load(self) -> Callable[..., Any]:
        """Run the file, once in each process, and return what it defines under the name."""
        key = f"egt_own_{digest_of(self.path, self.source, self.imported)}"
        if key not in sys.modules:
            module = sys.modules[key] = ModuleType(key)
            module.__file__ = str(self.path)
            if str(self.path.parent) not in sys.path:
                sys.path.append(str(self.path.parent))
            try:
                exec(compile(self.source, self.path, "exec"), module.__dict__)
            except Exception as error:
                del sys.modules[key]
                raise InputError(f"{self.path}: {type(error).__name__}: {error}") from error
        if not callable(found := getattr(sys.modules[key], self.name, None)):
            raise InputError(f"{self.path} defines no class or function {self.name!r}")
        return found


def _sources(path: Path) -> dict[Path, str]:
    """Return the text of the file, followed by those of the files in its folder that it imports."""
    sources, pending = {}, [path]
    for file in pending:
        try:
            sources[file] = file.read_text(encoding="utf-8-sig")
            tree = ast.parse(sources[file], file.name)
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"{file}: cannot be read: {getattr(error, 'strerror', error)}") from None
        pending += [x for x in dict.fromkeys(_imports(tree, file, path.parent)) if x not in pending and x.is_file()]
    return sources


def _imports(tree: ast.AST, file: Path, root: Path) -> Iterator[Path]:
    """Yield the paths that the modules imported by a file would have under `root`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = (node.level, node.module or "") if isinstance(node, ast.ImportFrom) else (0, "")
            for alias in node.names:
                place = file.parents[level - 1] if 0 < level <= len(file.parents) else root
                for part in filter(None, f"{package}.{alias.name}".split(".")):
                    place /= part
                    yield from (place.with_suffix(".py"), place / "__init__.py")


@dataclass(frozen=True)
class UserFunction:
    """A `UserFunction` holds a function, a module or a module's class as the value of a setting."""

    origin: Code | Callable[..., Any]

    @property
    def name(self) -> str:
        """The name is what tables and messages call the function."""
        if isinstance(self.origin, Code):
            return f"{self.origin.path.name}:{self.origin.name}"
        return f"python:{getattr(self.origin, '__name__', type(self.origin).__name__)}"

    def __str__(self) -> str:
        """Return the label that stored files hold in its place. For a file, the label changes with the code."""
        if isinstance(self.origin, Code):
            return f"{self.name}@{digest_of(self.origin.source, self.origin.imported)[:12]}"
        return self.name

    __repr__ = __str__

    def load(self) -> Callable[..., Any]:
        """Return the function, module or class itself."""
        return self.origin.load() if isinstance(self.origin, Code) else self.origin


def is_label(activation: object) -> bool:
    """Return whether a stored value of a setting stands for a user's own code."""
    return isinstance(activation, str) and ":" in activation


def read_function(value: object, folder: Path) -> object:
    """Return a `UserFunction` for "file.py:name", and any other value unchanged. The file is not yet run."""
    return UserFunction(Code.read(str(value), folder)) if names_code(value) else value


def with_code(settings: Mapping[str, Any], folder: Path = Path()) -> dict[str, Any]:
    """Return a user's settings, in which each "file.py:name" has been read from `folder`."""
    return {key: read_function(value, folder) if key in CODE_SETTINGS else value for key, value in settings.items()}
