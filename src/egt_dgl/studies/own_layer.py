"""A user's layer, named in a study file as "file.py:Class"."""

import hashlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from egt_dgl.datasets.io.files import reading
from egt_dgl.errors import InputError
from egt_dgl.nn.models.architectures import Architecture, own_architecture
from egt_dgl.studies.spec import Toml


@dataclass(frozen=True)
class OwnLayer:
    """Carries the file's text, so that a worker needs no copy of it and an edit during a study changes nothing."""

    path: str
    source: str
    name: str
    options: Toml
    block: bool

    @classmethod
    def read(cls, table: Toml, folder: Path) -> "OwnLayer":
        file, _, name = str(table["layer"]).rpartition(":")
        if not file.endswith(".py"):
            raise InputError(f'layer = {table["layer"]!r} must have the form "file.py:Class"')
        path = (folder / file).resolve()
        with reading(path):
            source = path.read_text(encoding="utf-8-sig")
        return cls(str(path), source, name, table.get("options", {}), bool(table.get("block", True)))

    @property
    def digest(self) -> str:
        content = json.dumps([self.source, self.name, self.options, self.block], sort_keys=True, default=str)
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def architecture(self) -> Architecture:
        module = ModuleType(f"egt_own_{self.digest}")
        module.__file__, sys.modules[module.__name__] = self.path, module
        if str(Path(self.path).parent) not in sys.path:
            sys.path.append(str(Path(self.path).parent))
        try:
            exec(compile(self.source, self.path, "exec"), module.__dict__)
        except Exception as error:
            raise InputError(f"{self.path}: {type(error).__name__}: {error}") from error
        if not callable(getattr(module, self.name, None)):
            raise InputError(f"{self.path} defines no class or function {self.name!r}")
        return own_architecture(lambda width: getattr(module, self.name)(width, **self.options), self.block)
