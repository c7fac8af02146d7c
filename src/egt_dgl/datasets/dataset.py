"""A data set, which is a typed graph plus what is to be predicted on it. Every reader returns one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from egt_dgl.datasets.features import Features
from egt_dgl.datasets.fingerprints import Fingerprint
from egt_dgl.datasets.graph import Collection, Graph
from egt_dgl.datasets.repeats import repeated_nodes
from egt_dgl.datasets.schema import Schema
from egt_dgl.datasets.targets import Links, Objective, Split, Targets
from egt_dgl.errors import InputError

FEW = 10
"""Below this many rows, nodes or edges, any pattern in them may be chance."""


@dataclass(frozen=True, eq=False)
class FileRows:
    """How the nodes, or the graphs of a collection, stood in the user's file.

    Attributes:
        listed: Their indices, in the order of the file.
        skipped: The ids of the graphs that are empty or could not be read, by their place in the file.
        skip_reasons: Why each of those was skipped, by the same keys.
    """

    listed: np.ndarray | None = None
    skipped: Mapping[int, object] = field(default_factory=dict)
    skip_reasons: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A graph, or a collection of graphs, with what is to be predicted.

    The properties `edges`, `features` and `edge_features` give the graph's homogeneous view, and `labels`,
    `label_names`, `objective`, `metric` and `splits` are those of the targets.

    Attributes:
        name: What messages and reports call the data.
        task: The name of the task: "node", "graph", "link" or "entity".
        graph: The node types and edge types, with their features.
        targets: The labels and their official splits.
        schema: For data that was read from tables, the role of each column.
        reading: The options under which other files are read in the same way.
        notes: What the reader found and changed, a line each.
        file_rows: The order of the user's file, in which predictions are written.
    """

    name: str
    task: str
    graph: Graph
    targets: Targets
    schema: Schema | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    file_rows: FileRows = FileRows()

    @classmethod
    def of(cls, name: str, graph: Graph, targets: Targets | None = None) -> "Dataset":
        """Build a data set whose task follows from its graph and targets. By default no label is known."""
        if targets is None:
            targets = Targets.unknown(len(graph.collection.node_ptr) - 1 if graph.collection else graph.num_nodes)
        return cls(name, "link" if targets.links else "graph" if graph.collection else "node", graph, targets)

    @classmethod
    def unlabelled(
        cls,
        name: str,
        edges: np.ndarray,
        features: Features,
        node_ptr: np.ndarray | None = None,
        edge_features: Features | None = None,
    ) -> "Dataset":
        """Build a data set of one plain graph, or with `node_ptr` of several, in which no label is known."""
        collection = None if node_ptr is None else Collection(node_ptr)
        return cls.of(name, Graph.plain(edges, features, edge_features, collection=collection))

    @property
    def edges(self) -> np.ndarray:
        """The `[2, edges]` int64 edges, sources then destinations. An undirected edge stands once each way."""
        return self.graph.edges

    @property
    def features(self) -> Features:
        """The features of the nodes. Their `values` are a NumPy or SciPy matrix with a row for each node."""
        return self.graph.features

    @property
    def edge_features(self) -> Features | None:
        """The features of the edges, if they have any."""
        return self.graph.edge_features

    @property
    def num_nodes(self) -> int:
        """The number of nodes."""
        return self.graph.num_nodes

    @property
    def node_ids(self) -> np.ndarray | None:
        """The user's id for each node, if the nodes have ids."""
        return self.graph.node_ids

    @property
    def smiles(self) -> np.ndarray | None:
        """Each molecule's canonical SMILES, if the graphs were read from SMILES."""
        return self.graph.collection.smiles if self.graph.collection else None

    @property
    def scaffolds(self) -> np.ndarray | None:
        """Each molecule's scaffold, if the split was made from them."""
        return self.graph.collection.scaffolds if self.graph.collection else None

    @property
    def labels(self) -> np.ndarray:
        """The class of each node or graph, -1 if unknown; or a column for each target, NaN if unknown."""
        return self.targets.labels

    @property
    def label_names(self) -> Sequence[str]:
        """The names of the classes, or of the columns of `labels`."""
        return self.targets.names

    @property
    def labelled(self) -> np.ndarray:
        """A mask of the nodes or graphs that have any label."""
        return self.targets.labelled

    @property
    def objective(self) -> Objective:
        """The kind of labels: "classes", "binary", "regression" or "mixed"."""
        return self.targets.objective

    @property
    def metric(self) -> str:
        """The metric that is used unless the user chooses another."""
        return self.targets.metric

    @property
    def splits(self) -> tuple[Split, ...]:
        """The official splits. Without any, the task draws its own."""
        return self.targets.splits

    @property
    def links(self) -> Links | None:
        """What is given about the links, if links are to be predicted."""
        return self.targets.links

    @property
    def sources(self) -> range:
        """The nodes at which a predicted link may start."""
        return self.graph.nodes_of((self.links.source or self.graph.node_types[0].name) if self.links else None)

    @property
    def destinations(self) -> range:
        """The nodes at which a predicted link may end."""
        return self.graph.nodes_of((self.links.target or self.graph.node_types[-1].name) if self.links else None)

    @property
    def is_bipartite(self) -> bool:
        """Whether a predicted link joins nodes of two different types."""
        return self.sources != self.destinations

    @property
    def sizes(self) -> np.ndarray:
        """The number of nodes in each graph."""
        return np.diff(self.graph.collection.node_ptr) if self.graph.collection else np.array([self.num_nodes])

    @property
    def graph_of_node(self) -> np.ndarray:
        """The index of each node's graph."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def item_ids(self) -> np.ndarray:
        """The user's id for each node or graph that the targets are about, or without ids its number."""
        if self.graph.collection:
            ids, count = self.graph.collection.ids, len(self.sizes)
        elif self.targets.node_type:
            ids, count = (nodes := self.graph.node_type(self.targets.node_type)).ids, len(nodes)
        else:
            ids, count = self.node_ids, self.num_nodes
        return np.arange(count) if ids is None else ids

    @property
    def in_file_order(self) -> np.ndarray:
        """The indices of the nodes or graphs, in the order of the user's file."""
        return np.arange(len(self.item_ids)) if self.file_rows.listed is None else self.file_rows.listed

    @property
    def is_symmetric(self) -> bool:
        """Whether every edge also runs the other way."""
        source, target = self.edges
        return bool(np.isin(source * self.num_nodes + target, target * self.num_nodes + source).all())

    @cached_property
    def copies(self) -> np.ndarray | None:
        """For each graph or node, the first of which it is a copy, or None if there are no copies."""
        if self.graph.collection or self.links or self.targets.node_type:
            return self.graph.repeated_graphs
        return repeated_nodes(self.graph, self.targets)

    @property
    def matches_non_links(self) -> bool:
        """Whether a held-out link is scored against a non-link of the same source, and not against any pair."""
        return bool(self.links and not self.targets.plain_split and (self.is_bipartite or self.links.given))

    def with_edges(
        self, edges: np.ndarray, features: Features | None = None, times: np.ndarray | None = None
    ) -> "Dataset":
        """Return a copy with other edges, which are given in the homogeneous view."""
        return replace(self, graph=self.graph.with_edges(edges, features, times))

    def with_features(self, features: Features) -> "Dataset":
        """Return a copy with other node features, which are given in the homogeneous view."""
        return replace(self, graph=self.graph.with_features(features))

    def with_collection(self, **changes: Any) -> "Dataset":
        """Return a copy in which these fields of the graph's `Collection` are changed."""
        assert self.graph.collection
        return replace(self, graph=replace(self.graph, collection=replace(self.graph.collection, **changes)))

    def with_targets(self, **changes: Any) -> "Dataset":
        """Return a copy in which these fields of the `Targets` are changed."""
        return replace(self, targets=replace(self.targets, **changes))

    def with_labels(
        self,
        labels: np.ndarray,
        names: Sequence[str] | None = None,
        objective: Objective | None = None,
        is_binary: Sequence[bool] = (),
    ) -> "Dataset":
        """Return a copy with other labels. With an `objective`, it also gets that objective's dtype and metric."""
        data = self.with_targets(labels=labels, names=self.label_names if names is None else names)
        if objective is None:
            return data
        new = Targets.of(labels, data.label_names, objective, is_binary)
        return data.with_targets(labels=new.labels, objective=objective, metric=new.metric, is_binary=new.is_binary)

    def with_splits(self, splits: Sequence[Split]) -> "Dataset":
        """Return a copy with these official splits, which also replace a scaffold split."""
        data = self.with_targets(splits=tuple(splits))
        return data.with_collection(scaffolds=None) if self.graph.collection else data

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes with anything that a run reads, but not with sparse or dense storage."""
        graph, links = self.graph, self.links or Links()
        digest = Fingerprint((self.task, self.objective, self.metric, len(self.label_names)))
        for array in (self.edges, self.labels, self.sizes, *(part for split in self.splits for part in split)):
            digest.add_array(array)
        for nodes in graph.node_types[:-1]:
            digest.update(f"{len(nodes)} sources".encode())
        times = {"label times": self.targets.times, "node times": graph.node_times, "edge times": graph.edge_times}
        exact = {"labels": np.nan_to_num(self.labels) if self.labels.dtype == np.float64 else None}
        for key, given in {**(links.given._asdict() if links.given else {}), **times, **exact}.items():
            if given is not None:
                digest.update(key.encode() + given.astype(np.float64).tobytes())
        of_types = [*(x.features for x in graph.node_types), *(x.features for x in graph.edge_types)]
        matrices = of_types if self.targets.node_type else [self.features, self.edge_features]
        for edges in graph.edge_types[:-1] if self.targets.node_type else ():
            digest.update(f"{len(edges)} edges".encode())
        for features in filter(None, (*matrices, graph.graph_features)):
            digest.add_matrix(features.values, features.numeric, features.categorical)
        if links.non_links is not None:
            digest.add_array(links.non_links)
        if self.matches_non_links:
            digest.update(b"matched non-links")
        if (
            not self.targets.plain_split
            and not self.splits
            and self.labelled.any()
            and graph.repeated_graphs is not None
        ):
            digest.add_array(graph.repeated_graphs)
        return str(digest)


def as_task(data: Dataset, task: str | None) -> Dataset:
    """Return the data for the task of this name. Any single graph can serve for link prediction."""
    if task == "link" and not data.graph.collection:
        targets = replace(Targets.of_links(data.links or Links()), plain_split=data.targets.plain_split)
        return replace(data, task=task, targets=targets)
    if task not in (None, data.task):
        raise InputError(f"{data.name} is a {data.task} task, and cannot serve as a {task} task")
    return data
