"""The options that describe a user's data, in `egt train`, `read_dataset` and study files alike."""

import sys
from collections.abc import Collection, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd
from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeInt,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from egt_dgl.errors import InputError
from egt_dgl.settings import check_keys, explain

OF_EDGES = "edges:"
"""Before a name in `numeric`, `categorical`, `dates` or `text`, marks a column of the edges."""

TABLES = ("nodes", "edges", "features", "graphs")
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "\\s+": " ", "comma": ",", "semicolon": ";"}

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
    bipartite: bool | None = None
    all_links: bool = False

    label: str | tuple[str, ...] | None = None
    regression: bool | None = None
    multi_label: bool | None = None
    missing_labels: tuple[str, ...] | None = None
    missing_ids: tuple[str, ...] | None = None
    censored: Literal["bound", "unknown"] | None = None
    split: str | None = None
    time: str | None = None
    id: str | None = None
    source: str | None = None
    target: str | None = None
    graph: str | None = None
    smiles: str | None = None
    header: bool | None = None
    layout: tuple[Literal["edges", "matrix", "lists", "long", "wide"], ...] = ()
    sep: dict[str, str] = {}  # these three by table, or under "all"
    skip_rows: dict[str, NonNegativeInt] = {}
    sheet: dict[str, str] = {}
    encoding: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    exact_case: bool | None = None
    decimal: Literal[".", ","] | None = None
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    edge_features: tuple[str, ...] = ()
    feature_columns: tuple[str, ...] = ()

    # For a model, which reads as in its training:
    only_named_features: bool = False
    formats: dict[str, dict[str, str]] = {}  # by table, as in `TableSchema`; they settle what a file leaves in doubt

    # For what earlier releases stored:
    exact_ids: bool = False  # 1 and 1.0 differ
    assume_decimal: bool = False  # 1.050 is a fraction, and never questioned
    plain_columns: bool = False  # none is taken for dates, free text, identifiers or a split
    keep_all_rows: bool = False  # even a closing total, or the header again
    warn_of_doubts: bool = False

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

    @field_validator("missing_labels", "missing_ids", "layout", mode="before")
    @classmethod
    def _words(cls, value: object) -> object:
        words = value.split(",") if isinstance(value, str) else value
        if not isinstance(words, list | tuple | set):
            return words
        return tuple(text for word in words if (text := str(word).strip()))

    @field_validator("layout")
    @classmethod
    def _one_layout_each(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        if len({*value} - {"long", "wide"}) > 1 or {"long", "wide"} <= {*value}:
            raise ValueError("takes one of edges, matrix and lists, and one of long and wide")
        return value

    @field_validator("sep", "skip_rows", "sheet", mode="before")
    @classmethod
    def _by_table(cls, value: object, about: ValidationInfo) -> object:
        """From one value for all tables, a dictionary, or texts such as "nodes:2"."""
        found = dict(value) if isinstance(value, Mapping) else {}
        for item in () if isinstance(value, Mapping | None) else value if isinstance(value, list | tuple) else [value]:
            table, colon, rest = str(item).partition(":")
            found |= {table: rest} if colon and table in TABLES else {"all": item}
        check_keys(found, dict.fromkeys(("all", *TABLES)), str(about.field_name))
        if about.field_name != "sep":
            return found
        if not all(isinstance(x, str) and x and not {*x} & {*'"\n\r'} for x in found.values()):
            raise ValueError("must be some characters other than quotes and line breaks, or tab, or space")
        return {table: _SEPARATORS.get(x, x) for table, x in found.items()}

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

    def remembering(self, reading: Mapping[str, object]) -> Self:
        """With those of `reading` that the user has not given. A remembered option holds only where it fits."""
        given = {key: getattr(self, key) for key in self.given}
        options = self.of(**{**{key: getattr(self, key) for key in self._remembered}, **reading, **given})
        options._remembered = self._remembered | {*reading} - {*given}
        return options

    def split_is(self, *kinds: str) -> bool:
        return str(self.split).lower() in kinds

    def allow(self, allowed: Collection[str], what: object) -> None:
        if unused := [key for key in self.given if key not in allowed and getattr(self, key) is not False]:
            raise InputError(f"--{unused[0].replace('_', '-')} is not for {what}")

    def allow_for_whole_set(self, *further: str) -> None:
        self.allow({"path", "task", "directed", "keep_repeats", "split", *further}, self.path)
