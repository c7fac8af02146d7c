"""A typed graph: node types with their features, and edge types with theirs.

A plain graph is the case of one type of each, and a graph of users and items that of two node types. Models that know
nothing of types read the homogeneous view, in which the types lie end to end, as in PyG's `to_homogeneous`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from egt_dgl.datasets.features import SIDES, Features
from egt_dgl.datasets.groups import first_copies, refined, row_hashes


@dataclass(frozen=True, eq=False)
class NodeType:
    """The nodes of one type.

    Attributes:
        name: The name of the type, such as that of the table whose rows these nodes are.
        features: A row for each node.
        ids: The user's id for each node. Different types may use the same ids.
        times: When each node came to be, as float64 seconds since 1970 or in the user's own unit. NaN is unknown.
    """

    name: str
    features: Features
    ids: np.ndarray | None = None
    times: np.ndarray | None = None

    def __len__(self) -> int:
        return self.features.values.shape[0]


@dataclass(frozen=True, eq=False)
class EdgeType:
    """The edges of one type.

    Attributes:
        name: The name of the type.
        edges: `[2, edges]` int64 node indices, sources then destinations. An undirected edge stands once each way.
        features: A row for each edge.
        times: When each edge came to be, as for `NodeType`.
        source: The node type within which the sources are counted. With None they count through all nodes.
        target: The same for the destinations.
    """

    name: str
    edges: np.ndarray
    features: Features | None = None
    times: np.ndarray | None = None
    source: str | None = None
    target: str | None = None

    def __len__(self) -> int:
        return self.edges.shape[1]


@dataclass(frozen=True, eq=False)
class Collection:
    """The many small graphs, such as molecules, that lie end to end in one `Graph`.

    Attributes:
        node_ptr: Where each graph's nodes start, and then the number of nodes.
        ids: The user's id for each graph.
        features: A row for each graph.
        smiles: Each molecule's canonical SMILES.
        scaffolds: Each molecule's scaffold, if the split was made from them.
    """

    node_ptr: np.ndarray
    ids: np.ndarray | None = None
    features: Features | None = None
    smiles: np.ndarray | None = None
    scaffolds: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Graph:
    """Node types and edge types, with a homogeneous view that is built only when it is first read.

    Attributes:
        node_types: The node types, in the order in which the homogeneous view numbers their nodes.
        edge_types: The edge types, likewise.
        collection: For many small graphs, which nodes form each of them.
    """

    node_types: tuple[NodeType, ...]
    edge_types: tuple[EdgeType, ...]
    collection: Collection | None = None

    @classmethod
    def plain(
        cls,
        edges: np.ndarray,
        features: Features,
        edge_features: Features | None = None,
        ids: np.ndarray | None = None,
        collection: Collection | None = None,
    ) -> "Graph":
        """Build a graph with one node type and one edge type."""
        return cls((NodeType("node", features, ids),), (EdgeType("edge", edges, edge_features),), collection)

    @classmethod
    def bipartite(
        cls,
        edges: np.ndarray,
        features: Features,
        num_sources: int,
        edge_features: Features | None = None,
        ids: np.ndarray | None = None,
    ) -> "Graph":
        """Build a graph of the node types "source" and "target" from arrays over all nodes, the sources first."""
        types = (
            NodeType(name, features.rows(rows), None if ids is None else ids[rows])
            for name, rows in zip(SIDES, (slice(num_sources), slice(num_sources, None)), strict=True)
        )
        return cls(tuple(types), (EdgeType("edge", edges, edge_features),))

    def node_type(self, name: str) -> NodeType:
        """Return the node type of this name."""
        return {nodes.name: nodes for nodes in self.node_types}[name]

    def nodes_of(self, name: str | None) -> range:
        """Return the numbers that the nodes of a type have in the homogeneous view, or with None all numbers."""
        if name is None:
            return range(self.num_nodes)
        nodes = self.node_type(name)
        start = sum(map(len, self.node_types[: self.node_types.index(nodes)]))
        return range(start, start + len(nodes))

    @property
    def num_nodes(self) -> int:
        """The number of nodes of all types."""
        return sum(map(len, self.node_types))

    @property
    def type_of_node(self) -> np.ndarray:
        """The name of each node's type."""
        return np.repeat([x.name for x in self.node_types], [len(x) for x in self.node_types])

    @cached_property
    def features(self) -> Features:
        """The features of all nodes. Types with the same columns share them, and other types each keep their own."""
        first, *others = parts = [nodes.features for nodes in self.node_types]
        if not others:
            return first
        if any(part.names != first.names for part in others):
            return Features.of_types({x.name: x.features for x in self.node_types}, list(map(len, self.node_types)))
        blocks = [part.values for part in parts]
        is_sparse = any(map(sparse.issparse, blocks))
        values = sparse.vstack(list(map(sparse.csr_matrix, blocks)), "csr") if is_sparse else np.vstack(blocks)
        return replace(first, values=values)

    @cached_property
    def node_ids(self) -> np.ndarray | None:
        """The user's id for each node, or None if no type has ids."""
        if all(nodes.ids is None for nodes in self.node_types):
            return None
        return _end_to_end([np.arange(len(x)) if x.ids is None else x.ids for x in self.node_types])

    @cached_property
    def node_times(self) -> np.ndarray | None:
        """The time of each node, or None if no type has times."""
        return _times(self.node_types)

    @cached_property
    def edges(self) -> np.ndarray:
        """The `[2, edges]` edges of all types, with nodes numbered through all types."""
        starts = ([[self.nodes_of(x.source).start], [self.nodes_of(x.target).start]] for x in self.edge_types)
        blocks = [x.edges + at if np.any(at) else x.edges for x, at in zip(self.edge_types, starts, strict=True)]
        return _end_to_end(blocks or [np.zeros((2, 0), np.int64)])

    @cached_property
    def edge_features(self) -> Features | None:
        """The features of all edges. If there are several edge types, these include a one-hot code of the type."""
        if len(self.edge_types) < 2:
            return self.edge_types[0].features if self.edge_types else None
        return Features.of_types({x.name: x.features for x in self.edge_types}, list(map(len, self.edge_types)))

    @cached_property
    def edge_times(self) -> np.ndarray | None:
        """The time of each edge, or None if no type has times."""
        return _times(self.edge_types)

    @property
    def graph_features(self) -> Features | None:
        """The features that belong to each graph of a collection as a whole."""
        return self.collection.features if self.collection else None

    @cached_property
    def node_hashes(self) -> tuple[np.ndarray, np.ndarray]:
        """A hash of each node's features, and one that also covers its neighbourhood."""
        own = row_hashes(self.features.values)
        return own, refined(own, self.edges, None)

    @cached_property
    def repeated_graphs(self) -> np.ndarray | None:
        """For each graph of a collection, the first that is the same molecule or is isomorphic. None if all differ."""
        if not (graphs := self.collection):
            return None
        edge_values = self.edge_features and self.edge_features.values
        return first_copies(graphs.smiles, graphs.node_ptr, self.edges, self.features.values, edge_values)

    def with_edges(
        self, edges: np.ndarray, features: Features | None = None, times: np.ndarray | None = None
    ) -> "Graph":
        """Replace all edges by these, which are given in the homogeneous view and form one type."""
        return replace(self, edge_types=(EdgeType("edge", edges, features, times),))

    def with_features(self, features: Features) -> "Graph":
        """Replace the features of all nodes by these, which are given in the homogeneous view."""
        if len(self.node_types) == 1:  # slicing would copy a sparse matrix
            return replace(self, node_types=(replace(self.node_types[0], features=features),))
        spans = {nodes: self.nodes_of(nodes.name) for nodes in self.node_types}
        types = (replace(nodes, features=features.rows(slice(x.start, x.stop))) for nodes, x in spans.items())
        return replace(self, node_types=tuple(types))


def _end_to_end(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Join arrays along their last axis. A single one is not copied, and different dtypes become objects."""
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate(arrays, axis=-1, dtype=None if len({x.dtype for x in arrays}) == 1 else object)


def _times(types: Sequence[NodeType | EdgeType]) -> np.ndarray | None:
    if all(x.times is None for x in types):
        return None
    return _end_to_end([np.full(len(x), np.nan) if x.times is None else x.times.astype(np.float64) for x in types])
