"""A request tells a format's reader what is known of a table before it is read."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from egt_dgl.datasets.io.names import Confidence, key, named_ends, untyped, user_and_item
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import TableSchema


@dataclass
class Request:
    """A request asks a reader for one table.

    Attributes:
        name: The table's name, such as "edges" or "nodes".
        stated: What is stated of the table. The reader finds out the rest of the dialect.
        trained: The table's schema in a saved model, whose columns are expected too.
        nodes: The table of nodes, when edges are read.
        directed: Whether the direction of edges is kept.
        bipartite: Whether the edges are stated to join two types of node.
        folder: The folder at which relative paths start.
    """

    name: str
    stated: TableSchema = field(default_factory=TableSchema)
    trained: TableSchema | None = None
    nodes: Table | None = None
    directed: bool | None = None
    bipartite: bool | None = None
    folder: Path = field(default_factory=Path)

    @cached_property
    def columns(self) -> list[str]:
        """The columns that the header is expected to name."""
        found = [*self.stated.columns.items(), *(self.trained.columns.items() if self.trained else ())]
        names = [
            name
            for name, column in found
            if column.role != "ignore" and (column.role or column.type) and not name.startswith(("column ", "("))
        ]
        labels = {*self.stated.having("label")}
        return [part for name in names for part in (name.split(",") if name in labels else [name])]

    @property
    def ends(self) -> list[str]:
        """The columns that are stated to be an edge's ends."""
        return self.stated.having("source", "target")

    def insists_on(self, setting: str) -> bool:
        """Return whether a setting of the dialect was stated for this very table."""
        return getattr(self.stated, setting) is not None and setting not in self.stated.where_fitting

    def is_header(self, cells: list[str]) -> bool:
        """Return whether a row names the expected columns, or those that such a table usually has."""
        found, names = ({untyped(key(name)).lstrip("#% ") for name in group} for group in (cells, self.columns))
        if names and len(found & names) >= min(2, len(names)):
            return True
        if self.name == "edges":
            is_of_items = all(user_and_item(cells[:50]))
            return is_of_items or any(ends.confidence == Confidence.SURE for ends in named_ends(cells[:50]))
        return (not names and "id" in found) or (self.name == "graphs" and "smiles" in found)
