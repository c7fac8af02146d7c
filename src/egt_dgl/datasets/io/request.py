"""What is known of a table before it is read."""

from collections.abc import Sequence

from egt_dgl.datasets.io.names import Evidence, named_ends, untyped, user_and_item
from egt_dgl.datasets.io.options import OF_EDGES, TABLES, ReadOptions
from egt_dgl.datasets.io.table import Table, key


class Request:
    """What a reader is asked for, and what the options say of that table.

    `role` is edges, nodes, graphs or features. `nodes` is the user's own table of those. The header is known by the
    columns that the options name in such a table, or for a table that they do not describe, by those `named`.
    """

    def __init__(self, role: str, options: ReadOptions, nodes: Table | None = None, named: Sequence[str] | None = None):
        self.role, self.options, self.nodes = role, options, nodes
        labels = (options.label if isinstance(options.label, str) else ",".join(options.label or ())).split(",")
        features = [x for x in (*options.numeric, *options.categorical) if not x.startswith(OF_EDGES)]
        by_role: dict[str, Sequence[str | None]] = {
            "edges": [options.source, options.target, options.time, *options.edge_features],
            "nodes": [options.id, options.graph, *features, *(labels if options.graphs is None else ())],
            "graphs": [options.smiles, *labels],
            "features": options.feature_columns,
        }
        self.names = [name for name in by_role[role] if name] if named is None else named
        self.header = options.header if role == "edges" and named is None else None
        self.layout = next((x for x in options.layout if (x in ("long", "wide")) == (role == "features")), None)
        if role not in ("edges", "features") or named is not None:
            self.layout = None
        self._is_described = named is None
        own = role if named is None else "all"
        self.sep, self.sheet = (x.get(own, x.get("all")) for x in (options.sep, options.sheet))
        self.skip_rows = options.skip_rows.get(own, options.skip_rows.get("all")) if named is None else None

    def insists_on(self, option: str) -> bool:
        """Whether the option is meant for this very table. One for all tables holds where it fits."""
        tables = [x for x in TABLES if getattr(self.options, x) is not None]
        return (
            self._is_described
            and option in self.options.given
            and (self.role in getattr(self.options, option) or tables == [self.role])
        )

    def is_header(self, cells: Sequence[str]) -> bool:
        found, names = ({untyped(key(name)).lstrip("#% ") for name in group} for group in (cells, self.names))
        if names and len(found & names) >= min(2, len(names)):
            return True
        if self.role == "edges":
            is_of_items = all(user_and_item(cells[:50]))
            return is_of_items or any(ends.evidence == Evidence.SURE for ends in named_ends(cells[:50]))
        return not names and "id" in found
