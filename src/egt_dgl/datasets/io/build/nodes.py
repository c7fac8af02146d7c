"""An index of nodes numbers the nodes of a graph's tables, and finds the node that each row names.

Nodes and graphs are numbered in the order of their ids, so that the order of the rows changes nothing.
"""

import numpy as np
import pandas as pd

from egt_dgl.datasets.features import SIDES
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.columns import Column, as_text, encode, inverse, locate, objects, text_order
from egt_dgl.datasets.io.table import Table
from egt_dgl.errors import InputError, warn

_LEAVE_OUT = "--missing-ids NA leaves out the edges with a blank or NA"
_ADD = "pass --add-nodes to add such nodes without features"


class NodeIndex:
    """A node index numbers the nodes, and maps the ids in a table to those numbers.

    Attributes:
        ids: The user's id for each node.
        rows: Each node's row in the table of nodes, or -1 if it has none.
        listed: The nodes in the order of the user's file.
    """

    ids: np.ndarray
    rows: np.ndarray
    listed: np.ndarray

    def find(self, table: Table, column: str) -> np.ndarray:
        """Return the node that each row of a table names in the column, and refuse a row that names none."""
        raise NotImplementedError

    def find_ends(self, edges: Table) -> np.ndarray:
        """Return the `[2, rows]` ends of the edges."""
        found = np.empty((2, len(edges)), np.int64)
        for side, end in enumerate(edges.schema.having("source", "target")):
            found[side] = self.find(edges, end)
        return found


class NamedNodes(NodeIndex):
    """Without a table of nodes, the nodes are all that the edges and the features name, in order of appearance."""

    def __init__(self, edges: Table, features: Table | None) -> None:
        columns = [edges[end] for end in edges.schema.having("source", "target")]
        columns += [features[x] for x in features.schema.having("id")] if features is not None else []
        rows = [column.first_rows.astype(np.int64) for column in columns]
        places = np.concatenate([2 * rows[0], 2 * rows[1] + 1, *(2 * len(edges) + x for x in rows[2:])])
        are_whole = all(column.is_whole for column in columns)
        cells = edges.merge(Column(*encode(np.concatenate([x.distinct if are_whole else x.values for x in columns]))))
        order = text_order(cells.distinct)[0 if are_whole else np.count_nonzero(cells.values == "") :]
        if not len(order):
            raise InputError(f"{edges.name}: lists no edges")
        first = np.full(len(cells.distinct), places.max())
        np.minimum.at(first, cells.codes, places)
        stored = [x.stored.to_numpy()[at] for x, at in zip(columns, rows, strict=True) if x.stored is not None]
        if len(stored) == len(columns) and len({x.dtype for x in stored}) == 1:
            self.ids = np.concatenate(stored)[cells.first_rows[order]]
        else:
            self.ids = as_text(cells.distinct[order])
        self.rows, self.listed = np.full(len(order), -1), np.argsort(first[order])
        nodes = np.full(len(cells.distinct), -1)
        nodes[order] = np.arange(len(order))
        self._cells, self._order = cells, order
        self._nodes = dict(zip(columns, np.split(nodes[cells.codes], np.cumsum(list(map(len, rows)))), strict=False))

    def find(self, table: Table, column: str) -> np.ndarray:
        """Return the node that each row names, and refuse a blank."""
        table.refuse_blanks(column, "must name a node", _LEAVE_OUT * bool(table.schema.having("source")))
        if (cells := table[column]) in self._nodes:  # which saves looking up millions of ids again
            return self._nodes[cells][cells.codes]
        return table.positions(column, table.keys_of(self._cells)[self._order])


class ListedNodes(NodeIndex):
    """The nodes are the rows of a table. Of one graph, they may also be the further ends that the edges name.

    Attributes:
        node_ptr: For many graphs, where each graph's nodes start, and then the number of nodes.
    """

    node_ptr: np.ndarray

    def __init__(self, nodes: Table, edges: Table, graph_keys: pd.Index | None, add_nodes: bool | None) -> None:
        self.table, self.id, self.graph_keys = nodes, nodes.schema.having("id")[0], graph_keys
        self.ids_restart, self.may_add = bool(edges.schema.having("graph")), graph_keys is None
        nodes.refuse_blanks(self.id, "every row needs an id")
        cells = nodes.merged(self.id)
        self.keys, order = nodes.keys_of(cells), text_order(cells.distinct)
        if self.ids_restart or len(cells.distinct) < len(nodes):
            graph = nodes.schema.first("graph")
            advice = f"if ids restart in each graph, give the edges a column {graph!r} too" if graph else ""
            nodes.refuse(pd.Index(self._codes(nodes, self.id)).duplicated(), self.id, "is a repeated id", advice)
            self.rows = np.argsort(inverse(order)[cells.codes], kind="stable")
        else:
            self.rows = inverse(cells.codes.astype(np.int64))[order]
        if graph_keys is not None:
            graphs = nodes.positions(nodes.schema.having("graph")[0], graph_keys)
            self.rows = self.rows[np.argsort(graphs[self.rows], kind="stable")]
            self.node_ptr = np.concatenate([[0], np.bincount(graphs).cumsum()])
        if self.ids_restart:
            self.pairs = pd.Index(self._codes(nodes, self.id)[self.rows])
        else:
            self.keys = self.keys[cells.codes[self.rows]]
        self.ids, self.listed = nodes.as_given(self.id, self.rows), inverse(self.rows)
        if self.may_add and add_nodes is not False:
            ends = edges.schema.having("source", "target")
            self.keys, self.ids = _with_unlisted(self.keys, self.ids, edges, ends, nodes.name, add_nodes)
            added = np.arange(len(self.rows), len(self.ids))
            self.rows, self.listed = np.append(self.rows, np.full(len(added), -1)), np.append(self.listed, added)

    def _codes(self, table: Table, column: str) -> np.ndarray:
        """Return a number for each row's id, or for its graph and id. It is negative for an unknown id."""
        codes = table.positions(column, self.keys)
        if not self.ids_restart or self.graph_keys is None:
            return codes
        graphs = table.positions(table.schema.having("graph")[0], self.graph_keys)
        return np.where(codes < 0, -1, graphs * len(self.keys) + codes)

    def find(self, table: Table, column: str) -> np.ndarray:
        """Return the node that each row names, and refuse an id that is not listed."""
        found, is_of_edges = self._codes(table, column), bool(table.schema.having("source"))
        if self.ids_restart:
            found = locate(self.pairs, pd.Index(found))
        if found.min(initial=0) < 0:
            table.refuse_blanks(column, "must name a node", _LEAVE_OUT * is_of_edges)
            advice = f"its ids were read from {self.table.describe(self.id)} (see --id, --source and --target)"
            advice += f"; or {_ADD}" * (is_of_edges and self.may_add)
            table.refuse(found < 0, column, f"is not a node of {self.table.name}", advice)
        return found


class BipartiteNodes(NodeIndex):
    """Each side has ids of its own, and the sources come first. A side that the table of nodes lacks is the edges'.

    Attributes:
        side_keys: The keys of the sources, and those of the targets.
    """

    def __init__(self, edges: Table, nodes: Table | None, add_nodes: bool | None) -> None:
        if not len(edges):
            raise InputError(f"{edges.name}: lists no edges")
        self.ends, self.where = edges.schema.having("source", "target"), "the edges" if nodes is None else nodes.name
        self.side_keys = [edges.ids(end).unique().drop("", errors="ignore") for end in self.ends]
        side_of_row = np.zeros(0, int) if nodes is None else self._sides(nodes, nodes.schema.having("id")[0])
        ids, all_rows = [], []
        for side, end in enumerate(self.ends):
            rows = np.flatnonzero(side_of_row == side)
            table, column = (nodes, nodes.schema.having("id")[0]) if nodes is not None and len(rows) else (edges, end)
            if not table.has_lone_nodes:
                table.refuse_blanks(column, "must name a node", _LEAVE_OUT * (table is edges))
            keys, codes = table.ids(column), table[column].codes
            if table is edges:
                rows = np.sort(table[column].first_rows[keys != ""])
            repeated = keys[codes[rows]].duplicated()
            if table is not edges:
                table.refuse(np.isin(np.arange(len(table)), rows[repeated]), column, "is a repeated id")
            rows = rows[~repeated]
            found = keys[codes[rows]]
            rows = rows[text_order(found.to_numpy() if table[column].is_whole else objects(list(map(str, found))))]
            self.side_keys[side] = keys[codes[rows]]
            ids.append(table.as_given(column, rows))
            all_rows.append(rows if table is nodes else np.full(len(rows), -1))
        is_either_way = nodes is not None and edges.ids(self.ends[0]).isin(self.side_keys[1]).any() and self._are_apart
        for side, end in enumerate(self.ends) if nodes is not None and add_nodes is not False else ():
            if not is_either_way:
                self.side_keys[side], ids[side] = _with_unlisted(
                    self.side_keys[side], ids[side], edges, [end], self.where, add_nodes
                )
                all_rows[side] = np.pad(all_rows[side], (0, len(ids[side]) - len(all_rows[side])), constant_values=-1)
        self.ids, self.rows = _end_to_end(*ids), np.concatenate(all_rows)
        self.listed = np.arange(len(self.ids))

    @property
    def _are_apart(self) -> bool:
        return self.side_keys[0].append(self.side_keys[1]).is_unique

    def _sides(self, table: Table, column: str) -> np.ndarray:
        """Return each row's side, 0 or 1: by a column of sides, the id column's name, or where the ids stand."""
        source, target = self.ends
        if found := table.schema.first("side"):
            words = {names.kind(name): side for pair in (self.ends, SIDES, "01") for side, name in enumerate(pair)}
            sides = np.array([words.get(names.kind(str(x)), -1) for x in table.ids(found)])[table[found].codes]
            table.refuse(sides < 0, found, f"is not a side; write source or {source}, and target or {target}")
            return sides
        if column in self.ends and column not in table.unnamed:
            return np.full(len(table), self.ends.index(column))
        is_source, is_target = (table.positions(column, keys) >= 0 for keys in self.side_keys)
        advice = f"add a column 'side' of source and target, or name this column {source!r} or {target!r}"
        table.refuse(is_source & is_target, column, "is both a source and a target", advice)
        if is_source.any() != is_target.any():
            return np.full(len(table), int(is_target.any()))
        table.refuse(~is_source & ~is_target, column, "has no edge, so its side is unknown", advice)
        return is_target.astype(int)

    def _on_side(self, table: Table, column: str, sides: np.ndarray) -> np.ndarray:
        sources, targets = (table.positions(column, keys) for keys in self.side_keys)
        found, advice = np.where(sides, targets, sources), _ADD * bool(table.schema.having("source"))
        table.refuse(found < 0, column, f"is not a node of its side in {self.where}", advice)
        return found + sides * len(self.side_keys[0])

    def find(self, table: Table, column: str) -> np.ndarray:
        """Return the node that each row names, on the side that the row is about."""
        return self._on_side(table, column, self._sides(table, column))

    def find_ends(self, edges: Table) -> np.ndarray:
        """Return the ends with the source first. If no id is on both sides, an edge may name them either way."""
        source, target = self.ends
        reverse = self._are_apart & (edges.positions(source, self.side_keys[1]) >= 0)
        return np.sort([self._on_side(edges, source, reverse), self._on_side(edges, target, ~reverse)], axis=0)


def _with_unlisted(
    keys: pd.Index, ids: np.ndarray, edges: Table, ends: list[str], where: str, is_asked: bool | None
) -> tuple[pd.Index, np.ndarray]:
    """Append the keys and ids of the ends that the table of nodes lacks.

    Unless that was asked for, most ends must be listed, as otherwise the wrong column was likely taken for the id.
    """
    new: dict[object, object] = {}
    for end in ends:
        found = edges.ids(end)
        if (lacking := np.flatnonzero((locate(keys, found) < 0) & (found != ""))).size:
            new = dict(zip(found[lacking], edges.as_given(end, edges[end].first_rows[lacking]), strict=True)) | new
    if not new or (not is_asked and 2 * len(new) > len(edges.ids(ends[0]).append(edges.ids(ends[-1])).unique())):
        return keys, ids
    order = sorted(new, key=str)
    note = f"{len(new):,} ends, such as {str(order[0])!r}, are not in {where}, and become nodes without features"
    edges.notes.append(note)
    if not is_asked:
        warn(f"{edges.name}: {note} (--no-add-nodes refuses them)")
    added = pd.Series(objects([new[x] for x in order]), dtype=object)
    given = added.to_numpy() if ids.dtype == object else added.infer_objects().to_numpy()
    return keys.append(pd.Index(objects(order), dtype=object)), _end_to_end(ids, given)


def _end_to_end(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.concatenate([first, second], dtype=None if first.dtype == second.dtype else object)
