"""The options that describe a user's data, in `egt train`, `read_dataset` and study files alike."""

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, Self

import networkx as nx
import pandas as pd
from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError, ValidationInfo, field_validator

from egt_dgl.errors import InputError
from egt_dgl.settings import check_keys, explain

OF_EDGES = "edges:"
"""Before a name in `numeric` or `categorical`, marks a column of the edges."""

RULES = 2
"""The version of the rules by which cells are read. A saved model keeps those that it was trained under."""

NAMED_SPLITS = ("random", "public", "scaffold")


class Options(BaseModel):
    """Either `path`, or tables, or a table of molecules. `docs/own-data.md` describes each option."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    path: Path | None = None
    # Each table is a `Path` or a DataFrame; the edges may also be a NetworkX graph.
    edges: Any = None
    nodes: Any = None
    features: Any = None
    graphs: Any = None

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

    exact_ids: bool = False
    assume_decimal: bool = False

    _for_model: bool = PrivateAttr(False)
    _rules: int = PrivateAttr(RULES)
    _typed: frozenset[str] = PrivateAttr(frozenset())

    @field_validator("edges", "nodes", "features", "graphs")
    @classmethod
    def _table(cls, value: Any, about: ValidationInfo) -> Any:
        if isinstance(value, str | PathLike):
            return Path(value)
        if value is None or isinstance(value, pd.DataFrame):
            return value
        if about.field_name == "edges" and isinstance(value, nx.Graph):
            return value
        raise ValueError("must be a path or a pandas DataFrame; for arrays, see from_arrays")

    @field_validator("split", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return ",".join(map(str, value))
        return fspath(value) if isinstance(value, PathLike) else value

    @field_validator("missing_labels", mode="before")
    @classmethod
    def _words(cls, value: Any) -> Any:
        words = value.split(",") if isinstance(value, str) else value
        if not isinstance(words, list | tuple | set):
            return words
        return tuple(text for word in words if (text := str(word).strip()))

    @classmethod
    def of(cls, **options: Any) -> Self:
        check_keys(options, cls.model_fields, "data options")
        if isinstance(options.get("path"), nx.Graph):
            options = {**options, "path": None, "edges": options["path"]}
        if isinstance(options.get("path"), pd.DataFrame):
            raise InputError("a DataFrame goes to edges=, nodes=, features= or graphs=")
        try:
            return cls(**options)
        except ValidationError as error:
            raise InputError(explain(error)) from None

    @classmethod
    def of_model(cls, reading: Mapping[str, Any], rules: int, options: Mapping[str, Any]) -> Self:
        """The `options` given now, over the `reading` that a model remembers from its training."""
        found = cls.of(**{**reading, **options})
        found._rules, found._typed = rules, frozenset(options)
        return found

    def is_recalled(self, option: str) -> bool:
        return option not in self._typed

    @property
    def is_for_links(self) -> bool:
        return self.task == "link" or (self.task is None and self.bipartite)

    @property
    def as_typed(self) -> bool:
        return self._rules < 2 or self.exact_ids

    @property
    def given(self) -> list[str]:
        """The options that differ from their defaults."""
        defaults = {key: field.default for key, field in type(self).model_fields.items()}
        return [key for key, value in self if (value is not None if defaults[key] is None else value != defaults[key])]

    @property
    def split_file(self) -> Path | None:
        suffixes = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".xlsx", ".npz")
        return Path(self.split) if self.split and self.split.lower().endswith(suffixes) else None

    @property
    def names_a_split(self) -> bool:
        """Whether `split` is a file or a kind of split. A column of the same name comes first."""
        return self.split_file is not None or str(self.split).lower() in NAMED_SPLITS
