"""This module writes the study file of `egt tune`, without ever losing what an earlier file held."""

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
    """A tuned study is the content of a study file, with the comment lines that open it."""

    header: list[str]  # the comment that opens the file
    content: Toml

    @classmethod
    def of(cls, budget: Budget, models: list[str], sources: Toml, settings: Toml, scores: list[str]) -> "TunedStudy":
        """Build the study from the settings that the searches chose."""
        limits = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in budget._asdict().items())
        header = [f"{_MARK} with {limits}."]
        header.append("# The search saw validation scores alone, on the one split that this study uses. Its best:")
        content = {"title": "Tuned models", "datasets": list(settings), "models": models, "seeds": 3}
        content |= {key: table for key, table in (("data", sources), ("settings_for", settings)) if table}
        return cls(header + [f"#   {score}" for score in scores], content)

    @classmethod
    def to_extend(cls, path: Path, models: list[str], datasets: Collection[str]) -> "TunedStudy":
        """Read a file to which these data sets are to be added, and check that they can be."""
        content = read_toml(path)
        study = parse_study(content, path)
        if set(study.models) != set(models):
            raise InputError(f"--append: {path} compares {', '.join(study.models)}; give the same --models")
        if shared := [name for name in datasets if name in study.datasets]:
            raise InputError(f"--append: {path} already holds {', '.join(shared)}")
        return cls(list(takewhile(lambda line: line.startswith("#"), _lines(path))), content)

    def extended(self, other: "TunedStudy") -> "TunedStudy":
        """Return this study with the other's data sets added."""
        content = {**other.content, **self.content, "datasets": self.content["datasets"] + other.content["datasets"]}
        for key in other.content.keys() & {"data", "settings_for"}:
            content[key] = self.content.get(key, {}) | other.content[key]
        return TunedStudy(self.header + other.header, content)

    @property
    def text(self) -> str:
        """Return the contents of the study file, with its header of comments."""
        return "\n".join(self.header) + "\n\n" + tomli_w.dumps(self.content)

    def matches_file(self, path: Path) -> bool:
        """Return whether the file holds this study and nothing else, not even another comment."""
        return _lines(path) == self.text.splitlines()

    def write(self, path: Path, keep_old: bool) -> Path | None:
        """Write the file. With `keep_old`, first copy the existing one to an unused name, and return that."""
        kept = None
        if keep_old:
            kept = next(x for number in count(1) if not (x := path.with_stem(f"{path.stem}-old{number}")).exists())
            shutil.copy2(path, kept)
        write_text(path, self.text)
        return kept


def recorded_trials(path: Path) -> int | None:
    """Return the number of trials in the header of a file from `egt tune`, or None for any other file."""
    found = re.match(rf"{_MARK} with --trials (\d+)", "".join(_lines(path)[:1]))
    return int(found[1]) if found else None


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
