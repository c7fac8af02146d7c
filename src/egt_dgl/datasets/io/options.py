"""The options that describe a user's data, in `egt train`, `read_dataset` and study files alike.

An option is a short way to state a part of the schema, and `ReadOptions.state` writes it there.
"""

import sys
from collections.abc import Collection, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError, ValidationInfo, field_validator

from egt_dgl.datasets.io.names import key
from egt_dgl.datasets.schema import ColumnSchema, Dialect, Layout, Role, Schema, TableSchema
from egt_dgl.errors import InputError
from egt_dgl.settings import check_keys, explain

TABLES = ("nodes", "edges", "features", "graphs")
_TYPE_OPTIONS = {"text": "text", "dates": "date", "categorical": "categorical", "numeric": "numeric"}
_LONG_FORM: tuple[Role, ...] = ("id", "name", "value")
_SINGLE_ROLES: tuple[Role, ...] = ("id", "source", "target", "graph", "relation", "time")

TableInput = Any
"""A `Path`, a DataFrame or a tuple of those. The edges may also be a NetworkX graph."""


def is_networkx(value: object) -> bool:
    """Return whether the value is a NetworkX graph, without importing NetworkX, which is slow."""
    return "networkx" in sys.modules and isinstance(value, sys.modules["networkx"].Graph)


class ReadOptions(BaseModel):
    """The options name a user's data and say how to read it. `read_dataset` describes each."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    path: Path | None = None
    edges: TableInput = None
    nodes: TableInput = None
    features: TableInput = None
    graphs: TableInput = None
    tables: Any = None
    targets: TableInput = None

    task: Literal["node", "graph", "link", "entity"] | None = None
    directed: bool | None = None
    keep_repeats: bool = False
    bipartite: bool | None = None
    all_links: bool = False
    add_nodes: bool | None = None
    split: str | None = None
    horizon: str | None = None

    header: bool | None = None
    layout: tuple[Layout, ...] = ()
    sep: dict[str, str] = {}  # these three are given by table, or under "all"
    skip_rows: dict[str, NonNegativeInt] = {}
    sheet: dict[str, str] = {}
    encoding: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    exact_case: bool | None = None
    decimal: Literal[".", ","] | None = None
    censored: Literal["bound", "unknown"] | None = None
    missing_ids: tuple[str, ...] | None = None

    label: str | tuple[str, ...] | None = None
    regression: bool | None = None
    multi_label: bool | None = None
    missing_labels: tuple[str, ...] | None = None
    time: str | None = None
    id: str | None = None
    source: str | None = None
    target: str | None = None
    relation: str | None = None
    graph: str | None = None
    smiles: str | tuple[str, ...] | None = None
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    edge_features: tuple[str, ...] = ()
    feature_columns: tuple[str, ...] = ()

    @field_validator(*TABLES, "targets")
    @classmethod
    def _table(cls, value: object, about: ValidationInfo) -> object:
        if value is None or (about.field_name == "edges" and is_networkx(value)):
            return value
        items: Any = value if isinstance(value, list | tuple) else [value]
        if not items or not all(isinstance(x, str | PathLike | pd.DataFrame) for x in items):
            raise ValueError("must be a path or a pandas DataFrame, or a list of those; for arrays, see from_arrays")
        found = tuple(x if isinstance(x, pd.DataFrame) else Path(x) for x in items)
        return found[0] if len(found) == 1 else found

    @field_validator("tables")
    @classmethod
    def _path(cls, value: object) -> object:
        return Path(value) if isinstance(value, str | PathLike) else value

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
        """Accept one value for all tables, a dictionary, or texts such as "nodes:2"."""
        found = dict(value) if isinstance(value, Mapping) else {}
        for item in () if isinstance(value, Mapping | None) else value if isinstance(value, list | tuple) else [value]:
            table, colon, rest = str(item).partition(":")
            found |= {table: rest} if colon and table in TABLES else {"all": item}
        check_keys(found, dict.fromkeys(("all", *TABLES)), str(about.field_name))
        return {table: Dialect.check_separator(x) for table, x in found.items()} if about.field_name == "sep" else found

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Check the options, and raise an `InputError` that names a wrong one."""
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
    def given(self) -> list[str]:
        """The names of the options that were set to something other than their defaults."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        return [name for name, x in self if (x is not None if defaults[name] is None else x != defaults[name])]

    @property
    def is_for_links(self) -> bool:
        """Whether the options ask for link prediction."""
        return self.task == "link" or (self.task is None and bool(self.bipartite))

    @property
    def excluded_label_types(self) -> set[str]:
        """The options rule these types of label out, without naming the right one."""
        return {kind for kind, x in (("numeric", self.regression), ("tags", self.multi_label)) if x is False}

    def allow(self, allowed: Collection[str], what: object) -> None:
        """Refuse any option that was given but is not among those `allowed` for `what`."""
        if unused := [name for name in self.given if name not in allowed and getattr(self, name) is not False]:
            raise InputError(f"--{unused[0].replace('_', '-')} is not for {what}")

    def allow_for_whole_set(self, *further: str) -> None:
        """Refuse the options for tables, as the data is a whole data set."""
        self.allow({"path", "task", "directed", "keep_repeats", "split", *further}, self.path)

    def apply_to(self, schema: Schema, names: Collection[str]) -> Schema:
        """Write the options into a schema, over what that states.

        Args:
            schema: The schema from a file, or an empty one. It is not changed.
            names: The names of the tables that are read.

        Returns:
            A new schema. Its columns are named as the user typed them, but in lower case.
        """
        given = {x: getattr(self, x) for x in self.model_fields_set & {*Schema.model_fields} - {"tables"}}
        schema = schema.model_copy(update={name: x for name, x in given.items() if x is not None}, deep=True)
        if schema.task is None and schema.bipartite:
            schema.task = "link"
        if schema.task is None and names:
            schema.task = "graph" if "graphs" in names or self.graph else "node"
        for name in names:
            self._state_format(schema.tables.setdefault(name, TableSchema()), name, is_alone=len(names) == 1)
        if {*names} & {*TABLES}:
            self._state_columns(schema, names)
        if self.time:
            schema.split = self.split
        return schema

    def _state_format(self, table: TableSchema, name: str, is_alone: bool) -> None:
        settings = {x: getattr(self, x) for x in ("encoding", "decimal", "date_order", "exact_case", "censored")}
        for option in ("sep", "skip_rows", "sheet"):
            by_table = getattr(self, option)
            settings[option] = by_table.get(name, by_table.get("all"))
            if "all" in by_table and name not in by_table and not is_alone:
                table.where_fitting.add(option)
        if name in ("edges", "features"):
            settings["layout"] = next((x for x in self.layout if (x in ("long", "wide")) == (name == "features")), None)
        if name == "edges":
            settings["header"] = self.header
            settings["missing_ids"] = None if self.missing_ids is None else list(self.missing_ids)
        for option, value in settings.items():
            if value is not None:
                setattr(table, option, value)
                for column in table.columns.values() if option in ColumnSchema.model_fields else ():
                    setattr(column, option, None)

    def _state_columns(self, schema: Schema, names: Collection[str]) -> None:
        main = "nodes" if "edges" in names else "graphs"
        has_nodes = "nodes" in names or "edges" not in names
        labelled = schema.labelled_table if has_nodes or schema.many_graphs else "edges"
        named: dict[tuple[str, str], Role] = {}

        def table(name: str) -> TableSchema:
            return schema.tables.setdefault(name, TableSchema())

        def place(name: str) -> tuple[TableSchema, str]:
            owner, colon, rest = name.partition(":")
            if colon and owner in TABLES:
                return table(owner), key(rest)
            return table(main if has_nodes else "edges"), key(name)

        def state_role(owner: str, role: Role, *columns: str, **settings: Any) -> None:
            stated = table(owner)
            for old in {*stated.having(role)} - {*map(key, columns)}:
                stated.assign("feature" if stated.columns[old].feature else "ignore", old, feature=False)
            for name in map(key, columns):
                other = named.setdefault((owner, name), role)
                if {role, other} == {"id", "smiles"}:
                    stated.assign("id", name, type="smiles")
                elif other != role:
                    raise InputError(f"--{other} and --{role} both name the column {name!r}")
                elif stated.role(name) == role:
                    stated.assign(role, name, **settings)
                else:
                    is_feature = name in stated.features and (role != "label" or schema.predicts_links)
                    is_feature |= role == "time" and owner == "nodes" and stated.role(name) != "ignore"
                    kept = {} if is_feature or role == "time" else {"type": None}
                    stated.assign(role, name, **{"feature": is_feature, "note": "", **kept, **settings})

        for name in self.edge_features:
            table("edges").assign("feature", key(name))
        for option, kind in _TYPE_OPTIONS.items():
            for stated, name in map(place, getattr(self, option)):
                stated.assign("feature" if stated.role(name) == "ignore" else None, name, type=kind)
        for stated, name in map(place, self.ignore):
            stated.assign("ignore", name, feature=False)
        owners = {"id": main, "graph": "nodes", "time": labelled}
        for role in _SINGLE_ROLES:
            if name := getattr(self, role):
                state_role(owners.get(role, "edges"), role, name)
        if self.smiles:
            first, *further = [self.smiles] if isinstance(self.smiles, str) else self.smiles
            state_role("graphs", "smiles", first)
            table("graphs").assign("feature", *map(key, further), type="smiles")
        for role, name in zip(_LONG_FORM, self.feature_columns, strict=False):
            state_role("features", role, name)
        if self.label:
            state_role(labelled, "label", *([self.label] if isinstance(self.label, str) else self.label))
        for stated in schema.tables.values():
            stated.assign(None, *stated.having("label"), **self.label_settings())
            if self.split or self.time:  # either takes the place of the split that a schema file states
                stated.assign("ignore", *stated.having("split"), note="")
            for name in stated.having("time") if self.split and not self.time else ():
                stated.assign("feature" if stated.columns[name].feature else "ignore", name, feature=False)

    def label_settings(self) -> dict[str, Any]:
        """Return what the options state of each label column, as settings of its `ColumnSchema`."""
        if self.multi_label and self.regression:
            raise InputError("--multi-label is for one column of lists; it does not go with --regression")
        settings: dict[str, Any] = {} if self.missing_labels is None else {"missing": list(self.missing_labels)}
        if self.multi_label is not None or self.regression is not None:
            settings["type"] = "tags" if self.multi_label else "numeric" if self.regression else None
        return settings
