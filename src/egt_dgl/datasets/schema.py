"""What a user's tables were taken to mean: a value to print, to check and to save."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

_OfGraph = Literal["source", "target", "id", "graph id", "side", "SMILES"]
_OfLongForm = Literal["node", "feature", "value"]
FeatureRole = Literal["numeric", "categorical", "dates", "text"]
Role = _OfGraph | _OfLongForm | FeatureRole | Literal["label", "split", "time"]
LabelKind = Literal["classes", "regression", "yes or no", "lists", "links"]

INDEX = "(index)"
"""Stands for a DataFrame's index that has no name."""


@dataclass
class TableSchema:
    """`roles` lists the columns of each role. `remarks` say more of a column, such as why it is ignored.

    `formats` has the decimal mark of each column of numbers that shows one, and the order of each of dates: "dmy".
    """

    name: str
    rows: int
    columns: list[str]
    notes: list[str]
    roles: dict[Role, list[str]] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)
    formats: dict[str, str] = field(default_factory=dict)

    def assign(self, role: Role, *columns: str) -> None:
        self.roles.setdefault(role, []).extend(columns)

    def having(self, *roles: Role) -> list[str]:
        return [column for role in roles for column in self.roles.get(role, ())]

    def first(self, role: Role) -> str | None:
        return next(iter(self.having(role)), None)

    def lines(self) -> list[str]:
        said = {column: role for role, columns in self.roles.items() for column in columns} | self.remarks
        alike: dict[str, list[str]] = {}
        for column in self.columns:
            if column in said or column != INDEX:
                alike.setdefault(said.get(column, "ignored"), []).append(column)
        heading = "; ".join([f"{self.name}: {self.rows:,} rows", *self.notes])
        return [heading, *(f"  {listed(columns, 12)}: {text}" for text, columns in alike.items())]


@dataclass
class Schema:
    """`tables` are known by their option, such as "edges". Under `options`, other files are read in the same way."""

    task: str
    tables: dict[str, TableSchema]
    options: dict[str, Any] = field(default_factory=dict)
    labels: LabelKind | None = None

    def __str__(self) -> str:
        return "\n".join(line for table in self.tables.values() for line in table.lines())


def listed(names: Sequence[object] | np.ndarray, most: int = 20) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more
