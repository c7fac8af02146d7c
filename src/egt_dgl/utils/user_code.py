"""A user's own code, named as "file.py:name". Only what a user has typed is read here, never what we stored."""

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


def names_code(value: object) -> bool:
    """Whether it has the form "file.py:name"."""
    return isinstance(value, str) and value.rpartition(":")[0].endswith(".py")


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Code:
    """Carries the file's text, so that a worker needs no copy of it and an edit during a study changes nothing."""

    path: Path
    name: str
    source: str = field(repr=False)
    imported: tuple[str, ...] = field(repr=False)  # the texts of the files beside it that it imports, at any depth

    @classmethod
    def read(cls, text: str, folder: Path) -> "Code":
        if not names_code(text):
            raise InputError(f'{text!r} must have the form "file.py:name"')
        file, _, name = text.rpartition(":")
        path = (folder / Path(file).expanduser()).resolve()
        source, *imported = _sources(path).values()
        return cls(path, name, source, tuple(imported))

    def load(self) -> Callable[..., Any]:
        """Runs the file, once in each process, and gives what it defines under the name."""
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
    """The file's text, and then those of the files in its folder that it imports."""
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
    """Where the modules that a file imports would lie, if they are under `root`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = (node.level, node.module or "") if isinstance(node, ast.ImportFrom) else (0, "")
            for alias in node.names:
                place = file.parents[level - 1] if 0 < level <= len(file.parents) else root
                for part in filter(None, f"{package}.{alias.name}".split(".")):
                    place /= part
                    yield from (place.with_suffix(".py"), place / "__init__.py")


@dataclass(frozen=True)
class OwnActivation:
    """A function, a module or a module's class, as the value of the setting `activation`."""

    origin: Code | Callable[..., Any]

    @property
    def name(self) -> str:
        if isinstance(self.origin, Code):
            return f"{self.origin.path.name}:{self.origin.name}"
        return f"python:{getattr(self.origin, '__name__', type(self.origin).__name__)}"

    def __str__(self) -> str:
        """The label that stored files hold in its place. That of a file changes with the code."""
        if isinstance(self.origin, Code):
            return f"{self.name}@{digest_of(self.origin.source, self.origin.imported)[:12]}"
        return self.name

    __repr__ = __str__

    def load(self) -> Callable[..., Any]:
        return self.origin.load() if isinstance(self.origin, Code) else self.origin


def is_label(activation: object) -> bool:
    """Whether a stored value of `activation` stands for a user's own code."""
    return isinstance(activation, str) and ":" in activation


def read_activation(value: object, folder: Path) -> object:
    """An `OwnActivation` for "file.py:name"; any other value as it is. The file is read, but not yet run."""
    return OwnActivation(Code.read(str(value), folder)) if names_code(value) else value


def with_code(settings: Mapping[str, Any], folder: Path = Path()) -> dict[str, Any]:
    """A user's settings, with the file that their `activation` names read from `folder`."""
    return {key: read_activation(value, folder) if key == "activation" else value for key, value in settings.items()}
