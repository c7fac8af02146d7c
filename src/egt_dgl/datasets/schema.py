"""The schema states how each of a user's tables is written, and the role and type of each column.

A schema may be partial. Whatever is None is left to inference, and whatever is stated stands.
"""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, field_validator, model_validator

Role = Literal[
    "feature",
    "label",
    "ignore",
    "id",  # the table's key
    "reference",  # the key of a row in another table
    "time",
    "split",
    "source",
    "target",
    "relation",  # the type of an edge
    "graph",  # the graph that a row belongs to
    "side",  # the side of a bipartite graph that a node lies on
    "smiles",
    "name",  # the feature that a row of long-form features is about
    "value",  # that feature's value
]
Layout = Literal["edges", "matrix", "lists", "long", "wide"]

INDEX = "(index)"
"""The name of the column that holds a DataFrame's unnamed index."""

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "\\s+": " ", "comma": ",", "semicolon": ";"}


class CellFormat(BaseModel):
    """A cell format says how values are written, in one column or by default in a whole table.

    Attributes:
        decimal: The decimal mark. The other mark groups thousands.
        date_order: The order of day, month and year in dates such as 01/02/03.
        exact_case: Whether `Red` and `red` are two categories.
        censored: Whether a value such as `>10000` counts as its bound or as unknown.
        missing: Further cells that mean a missing value.
    """

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    exact_case: bool | None = None
    censored: Literal["bound", "unknown"] | None = None
    missing: list[str] | None = None


class ColumnSchema(CellFormat):
    """A column's schema says what it is used for and what its cells hold.

    Attributes:
        role: What the column is used for.
        type: The name of the encoder for its cells, such as "numeric" or "categorical".
        references: The table that a column with the role "reference" points to.
        feature: Whether a column with another role, such as the time, is also a feature.
        note: What reading found in the column. It is only printed.
    """

    role: Role | None = None
    type: str | None = None
    references: str | None = None
    feature: bool = False
    note: str = ""

    @model_validator(mode="after")
    def _has_one_role(self) -> Self:
        self.feature &= self.role not in ("ignore", "feature")  # as when a user changes only the role of a time
        return self

    def __str__(self) -> str:
        if self.note:
            return self.note
        names = {"feature": self.type, "ignore": "ignored", "reference": f"reference to {self.references}"}
        return str(names.get(str(self.role), self.role))


class Dialect(BaseModel):
    """A dialect says how a table is laid out in its file.

    Attributes:
        encoding: The encoding of text that is not Unicode.
        sheet: The sheet of a workbook, or the table of a database.
        sep: What separates the cells. A space stands for any run of spaces and tabs.
        skip_rows: How many lines stand above the table.
        header: Whether the first row names the columns.
        layout: For edges "edges", "matrix" or "lists", and for a table of features "long" or "wide".
        keep_all_rows: Whether a closing total and a repeated header are rows like any other.
    """

    model_config = ConfigDict(extra="forbid")

    encoding: str | None = None
    sheet: str | None = None
    sep: str | None = None
    skip_rows: NonNegativeInt | None = None
    header: bool | None = None
    layout: Layout | None = None
    keep_all_rows: bool = False

    @field_validator("sep")
    @classmethod
    def check_separator(cls, text: str | None) -> str | None:
        """Turn a separator's name, such as "tab", into its characters, and refuse one that cannot separate cells."""
        if text is not None and (not text or {*text} & {*'"\n\r'}):
            raise ValueError("must be some characters other than quotes and line breaks, or tab, or space")
        return text and SEPARATOR_NAMES.get(text, text)


class TableSchema(CellFormat, Dialect):
    """A table's schema holds its dialect, its default cell format and the schema of each column.

    Attributes:
        path: The table's files, whose rows are read one after the other. It is empty for a DataFrame.
        missing_ids: The ends of an edge that name no node, such as NA.
        columns: Each column's schema, by its name in lower case.
        name: The name that is printed for the table.
        rows: The number of rows that were read.
        notes: What was skipped or assumed in reading the table.
        where_fitting: The settings that were given for all tables at once, and so hold only if they fit this one.
    """

    path: list[str] = []
    missing_ids: list[str] | None = None
    columns: dict[str, ColumnSchema] = {}
    name: str = ""
    rows: int = 0
    notes: list[str] = []
    where_fitting: set[str] = Field(default_factory=set, exclude=True)

    @field_validator("path", mode="before")
    @classmethod
    def _as_list(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    def assign(self, role: Role | None, *columns: str, **settings: Any) -> None:
        """Give the columns a role, unless that is None, and any further settings of `ColumnSchema`."""
        for name in columns:
            old = self.columns.get(name) or ColumnSchema()
            self.columns[name] = old.model_copy(update={"role": role or old.role, **settings})

    def having(self, *roles: Role) -> list[str]:
        """Return the columns that have these roles, in the order of the roles."""
        return [name for role in roles for name, column in self.columns.items() if column.role == role]

    def first(self, role: Role) -> str | None:
        """Return the first column that has the role, or None."""
        return next(iter(self.having(role)), None)

    def role(self, column: str) -> Role | None:
        """Return the column's role, or None if it has none yet."""
        return self.columns[column].role if column in self.columns else None

    @property
    def features(self) -> list[str]:
        """The columns that are features, whether or not they have another role too."""
        return [name for name, column in self.columns.items() if column.role == "feature" or column.feature]

    def lines(self) -> list[str]:
        """Return a heading, and then a line for each group of columns that are described alike."""
        alike: dict[str, list[str]] = {}
        for name, column in self.columns.items():
            if name != INDEX or column.role != "ignore":
                alike.setdefault(str(column), []).append(name)
        heading = "; ".join([f"{self.name}: {self.rows:,} rows", *self.notes])
        return [heading, *(f"  {listed(columns, 12)}: {text}" for text, columns in alike.items())]


class Schema(BaseModel):
    """A schema describes all tables of a data set, and the graph that is built from them.

    Attributes:
        task: "node", "graph", "link" or "entity".
        directed: Whether edges run only as listed. By default only links of several types do.
        keep_repeats: Whether an edge counts as often as it is listed.
        bipartite: Whether sources and targets are two types of node, each with ids of its own.
        all_links: Whether every row of the edges is a link, whatever its other columns say.
        add_nodes: Whether an edge's end that the table of nodes lacks becomes a node without features.
        split: "random", "scaffold" or a file. A split in a column is stated by that column's role.
        horizon: How far beyond its date a target's label looks, such as "30d".
        tables: Each table's schema by its name. A graph's tables are nodes, edges, features and graphs.
    """

    model_config = ConfigDict(extra="forbid")

    task: Literal["node", "graph", "link", "entity"] | None = None
    directed: bool | None = None
    keep_repeats: bool = False
    bipartite: bool | None = None
    all_links: bool = False
    add_nodes: bool | None = None
    split: str | None = None
    horizon: str | None = None
    tables: dict[str, TableSchema] = {}

    @property
    def labelled_table(self) -> str:
        """The name of the table whose rows are predicted: "nodes", "graphs" or "edges"."""
        return {"node": "nodes", "graph": "graphs"}.get(str(self.task), "edges")

    @property
    def predicts_links(self) -> bool:
        """Whether the task is link prediction."""
        return self.task == "link"

    @property
    def many_graphs(self) -> bool:
        """Whether the tables hold a collection of graphs, which are predicted as wholes."""
        return self.task == "graph"

    def __str__(self) -> str:
        return "\n".join(line for table in self.tables.values() for line in table.lines())


def listed(names: Sequence[object] | np.ndarray, most: int = 20) -> str:
    """Join the first `most` names with commas for a message, and count the others."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more
