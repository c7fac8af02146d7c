"""The study file that `egt tune` writes. Nothing that an earlier one held is ever lost."""

import re
import shutil
from collections.abc import Collection
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import tomli_w

from egt_dgl.errors import InputError
from egt_dgl.studies.spec import Toml, parse_study, read_toml
from egt_dgl.studies.tuning import Budget
from egt_dgl.utils.files import write_text

_MARK = "# Written by `egt tune`"


class TunedStudy(NamedTuple):
    header: list[str]  # the comment that opens the file
    content: Toml

    @classmethod
    def of(cls, budget: Budget, models: list[str], sources: Toml, settings: Toml, scores: list[str]) -> "TunedStudy":
        limits = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in budget._asdict().items())
        header = [f"{_MARK} with {limits}."]
        header.append("# The search saw validation scores alone, on the one split that this study uses. Its best:")
        content = {"title": "Tuned models", "datasets": list(settings), "models": models, "seeds": 3}
        content |= {key: table for key, table in (("data", sources), ("settings_for", settings)) if table}
        return cls(header + [f"#   {score}" for score in scores], content)

    @classmethod
    def to_extend(cls, path: Path, models: list[str], datasets: Collection[str]) -> "TunedStudy":
        content = read_toml(path)
        study = parse_study(content, path)
        if set(study.models) != set(models):
            raise InputError(f"--append: {path} compares {', '.join(study.models)}; give the same --models")
        if shared := [name for name in datasets if name in study.datasets]:
            raise InputError(f"--append: {path} already holds {', '.join(shared)}")
        return cls(list(takewhile(lambda line: line.startswith("#"), _lines(path))), content)

    def extended(self, other: "TunedStudy") -> "TunedStudy":
        content = {**other.content, **self.content, "datasets": self.content["datasets"] + other.content["datasets"]}
        for key in other.content.keys() & {"data", "settings_for"}:
            content[key] = self.content.get(key, {}) | other.content[key]
        return TunedStudy(self.header + other.header, content)

    @property
    def text(self) -> str:
        return "\n".join(self.header) + "\n\n" + tomli_w.dumps(self.content)

    def is_all_of(self, path: Path) -> bool:
        """Whether the file holds this and nothing else, not even a comment."""
        return _lines(path) == self.text.splitlines()

    def write(self, path: Path, keep_old: bool) -> Path | None:
        """With `keep_old`, the file that is there is first copied to a name that is free, which is returned."""
        kept = None
        if keep_old:
            kept = next(x for number in count(1) if not (x := path.with_stem(f"{path.stem}-old{number}")).exists())
            shutil.copy2(path, kept)
        write_text(path, self.text)
        return kept


def trials_behind(path: Path) -> int | None:
    """The number of trials that a file of `egt tune` says it is from."""
    found = re.match(rf"{_MARK} with --trials (\d+)", "".join(_lines(path)[:1]))
    return int(found[1]) if found else None


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
