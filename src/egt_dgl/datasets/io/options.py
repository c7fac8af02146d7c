"""The options that describe a user's data, in `egt train`, `read_dataset` and study files alike."""

import sys
from collections.abc import Collection
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError, ValidationInfo, field_validator

from egt_dgl.datasets.io.table import Table
from egt_dgl.errors import InputError
from egt_dgl.settings import check_keys, explain

OF_EDGES = "edges:"
"""Before a name in `numeric` or `categorical`, marks a column of the edges."""

TableInput = Any
"""A `Path` or a DataFrame; for the edges, also a NetworkX graph, whose class is too slow to import for this."""


def is_networkx(value: object) -> bool:
    return "networkx" in sys.modules and isinstance(value, sys.modules["networkx"].Graph)


class ReadOptions(BaseModel):
    """Either `path`, or tables, or a table of molecules. `docs/own-data.md` describes each option."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    path: Path | None = None
    edges: TableInput = None
    nodes: TableInput = None
    features: TableInput = None
    graphs: TableInput = None

    task: Literal["node", "graph", "link"] | None = None
    directed: bool = False
    keep_repeats: bool = False
    bipartite: bool = False

    label: str | tuple[str, ...] | None = None
    regression: bool | None = None
    multi_label: bool = False
    missing_labels: tuple[str, ...] | None = None
    split: str | None = None
    time: str | None = None
    id: str | None = None
    source: str | None = None
    target: str | None = None
    graph: str | None = None
    smiles: str | None = None
    header: bool | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    edge_features: tuple[str, ...] = ()
    feature_columns: tuple[str, ...] = ()

    only_named_features: bool = False
    exact_ids: bool = False  # 1 and 1.0 differ
    assume_decimal: bool = False  # 1.050 is a fraction, and never questioned

    _remembered: frozenset[str] = PrivateAttr(frozenset())  # the options that come from a model, not from the user

    @field_validator("edges", "nodes", "features", "graphs")
    @classmethod
    def _table(cls, value: object, about: ValidationInfo) -> object:
        if isinstance(value, str | PathLike):
            return Path(value)
        if value is None or isinstance(value, pd.DataFrame):
            return value
        if about.field_name == "edges" and is_networkx(value):
            return value
        raise ValueError("must be a path or a pandas DataFrame; for arrays, see from_arrays")

    @field_validator("split", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        if isinstance(value, list | tuple):
            return ",".join(map(str, value))
        return fspath(value) if isinstance(value, PathLike) else value

    @field_validator("missing_labels", mode="before")
    @classmethod
    def _words(cls, value: object) -> object:
        words = value.split(",") if isinstance(value, str) else value
        if not isinstance(words, list | tuple | set):
            return words
        return tuple(text for word in words if (text := str(word).strip()))

    @classmethod
    def of(cls, **options: Any) -> Self:
        check_keys(options, cls.model_fields, "data options")
        if is_networkx(options.get("path")):
            options = {**options, "path": None, "edges": options["path"]}
        if isinstance(options.get("path"), pd.DataFrame):
            raise InputError("a DataFrame goes to edges=, nodes=, features= or graphs=")
        try:
            return cls(**options)
        except ValidationError as error:
            raise InputError(explain(error)) from None

    @property
    def edge_input(self) -> TableInput:
        return self.path if self.edges is None else self.edges

    @property
    def wanted_task(self) -> str | None:
        return self.task or ("link" if self.bipartite else None)

    @property
    def is_for_links(self) -> bool:
        return self.wanted_task == "link"

    @property
    def given(self) -> list[str]:
        """The options that the user set to something other than their defaults."""
        defaults = {key: field.default for key, field in type(self).model_fields.items()}
        found = [key for key, value in self if (value is not None if defaults[key] is None else value != defaults[key])]
        return [key for key in found if key not in self._remembered]

    def column_name(self, option: str, table: Table) -> str | None:
        """The column that an option names. What a model remembers holds only where the table has such a column."""
        name = getattr(self, option)
        return name if option in self.given or table.has(name) else None

    def split_is(self, *kinds: str) -> bool:
        return str(self.split).lower() in kinds

    def allow(self, allowed: Collection[str], what: object) -> None:
        if unused := [key for key in self.given if key not in allowed]:
            raise InputError(f"--{unused[0].replace('_', '-')} is not for {what}")

    def allow_for_whole_set(self, *further: str) -> None:
        self.allow({"path", "task", "directed", "keep_repeats", "split", *further}, self.path)
