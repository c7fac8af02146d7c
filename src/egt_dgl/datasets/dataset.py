"""The one form in which every reader returns its data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from egt_dgl.datasets.fingerprints import Fingerprint
from egt_dgl.datasets.groups import first_copies
from egt_dgl.datasets.schema import Schema
from egt_dgl.errors import InputError

SIDES = ("source", "target")
FEW = 10  # below this many rows, nodes or edges, any shape may be chance
SPARSE_BELOW = 0.4  # the share of filled entries under which a sparse matrix multiplies faster

Matrix = Any
"""A float32 NumPy matrix, or a SciPy CSR one."""

Objective = Literal["classes", "binary", "regression"]

_POINT_ZERO = re.compile(r"-?(0|[1-9][0-9]*)\.0")


def canonical_id(text: str) -> str:
    """The rule for ids, classes and categories: they are text, but 1.0 is 1, which went through a column of floats."""
    return text[:-2] if text.endswith(".0") and _POINT_ZERO.fullmatch(text) else text


class Split(NamedTuple):
    """The indices of the nodes, graphs or pairs in each part."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


class GivenLinks(NamedTuple):
    """The user's own split of the links: each has either a part or a time. A link may stand here several times."""

    pairs: np.ndarray  # [2, pairs]
    part: np.ndarray | None = None  # an index into `Split`
    time: np.ndarray | None = None
    linked: np.ndarray | None = None  # false for a pair that the user gives as a non-link


@dataclass(frozen=True, eq=False)
class Features:
    """A row for each node or edge.

    The first `numeric` columns are measurements, which a run standardises; NaN there means missing.
    With `numeric=None` the values are used as stored. `categorical` says that all columns are one-hot.
    With an `offset` for each column, the features are `values - offset`: so centred columns can stay sparse.
    `has_offset` then says for each row whether that holds for it, if it does not for all.
    """

    values: Matrix
    names: Sequence[str]
    numeric: int | None = None
    categorical: bool = False
    offset: np.ndarray | None = None
    has_offset: np.ndarray | None = None

    @classmethod
    def stored(cls, values: Matrix) -> "Features":
        return cls(by_density(values), [str(column) for column in range(values.shape[1])])

    @classmethod
    def constant(cls, rows: int) -> "Features":
        return cls(np.ones((rows, 1), np.float32), ["(constant)"], categorical=True)

    @classmethod
    def one_hot(cls, name: str, values: ArrayLike) -> "Features":
        return cls.of_codes(name, *np.unique(values, return_inverse=True))

    @classmethod
    def of_codes(cls, name: str, categories: np.ndarray, codes: np.ndarray) -> "Features":
        parts = np.ones(len(codes), np.float32), codes, np.arange(len(codes) + 1)
        matrix = sparse.csr_matrix(parts, shape=(len(codes), len(categories)))
        return cls(matrix, [f"{name}={category}" for category in categories], categorical=True)

    @classmethod
    def of_sides(cls, num_sources: int, num_targets: int) -> "Features":
        return cls.of_codes("(side)", np.array(SIDES), np.repeat([0, 1], [num_sources, num_targets]))

    @classmethod
    def measured(cls, names: Sequence[str], values: np.ndarray) -> "Features":
        return cls(values.astype(np.float32), list(names), numeric=len(names))

    @classmethod
    def join(cls, parts: Sequence["Features"]) -> "Features":
        parts = sorted(parts, key=lambda part: not part.numeric)
        if len(parts) == 1:
            return parts[0]
        scaled = [part.numeric for part in parts if part.numeric is not None]
        return cls(
            side_by_side([part.values for part in parts]),
            [name for part in parts for name in part.names],
            sum(scaled) if scaled else None,
            all(part.categorical for part in parts),
        )

    @classmethod
    def join_any(cls, parts: Sequence["Features"]) -> "Features | None":
        return cls.join(parts) if parts else None

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def are_constant(self) -> bool:
        """Whether they only stand in for features that the data lacks."""
        return set(self.names) <= {"(constant)", *(f"(side)={side}" for side in SIDES)}

    def rows(self, index: np.ndarray) -> "Features":
        has_offset = None if self.has_offset is None else self.has_offset[index]
        return replace(self, values=self.values[index], has_offset=has_offset)

    def with_columns(self, values: Matrix, names: Sequence[str]) -> "Features":
        """With further columns, which are used as they are."""
        joined = sparse.hstack([sparse.csr_matrix(self.values), sparse.csr_matrix(values)], "csr", np.float32)
        offset = None if self.offset is None else np.pad(self.offset, (0, len(names)))
        return replace(self, values=joined, names=[*self.names, *names], offset=offset)

    def rows_with_offset(self) -> np.ndarray:
        return np.ones(self.values.shape[0], bool) if self.has_offset is None else self.has_offset

    def without_offset(self) -> "Features":
        """The same features with the offset subtracted, which makes them dense."""
        if self.offset is None:
            return self
        values = dense(self.values) - self.rows_with_offset()[:, None] * self.offset
        return replace(self, values=values, offset=None, has_offset=None)


def dense(values: Matrix) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else values


def _filled(values: Matrix) -> int:
    return values.nnz if sparse.issparse(values) else int(np.count_nonzero(values))


def by_density(values: Matrix) -> Matrix:
    """Sparse or dense, whichever the embedding multiplies faster."""
    if _filled(values) < SPARSE_BELOW * values.shape[0] * values.shape[1]:
        return sparse.csr_matrix(values, dtype=np.float32)
    return np.ascontiguousarray(dense(values), dtype=np.float32)


def side_by_side(blocks: Sequence[Matrix]) -> Matrix:
    """As `by_density` stores it, without taking the other form on the way."""
    if sum(map(_filled, blocks)) < SPARSE_BELOW * sum(block.shape[0] * block.shape[1] for block in blocks):
        return sparse.hstack([sparse.csr_matrix(block) for block in blocks], "csr", np.float32)
    return np.hstack([dense(block) for block in blocks], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Dataset:
    """One graph, or many laid end to end, with what is to be predicted.

    Attributes:
        edges: `[2, edges]` int64, sources then destinations; an undirected edge stands once each way.
        labels: for "classes", an int64 index into `label_names` for each node or graph, -1 if unknown.
            For "binary" and "regression", float32 with a column for each of `label_names`, NaN if unknown.
        node_ptr: for graph tasks, where each graph's nodes start, then the node count.
        split: a fixed split, which then replaces the random one.
        evaluator: the OGB set that prescribes `metric`.
        listed: the nodes, or for graph tasks the graphs, in the order of the user's file.
        reading: the options of `Source` under which other files are read in the same way.
        schema: for data from tables, the role of each column.
        notes: what the reader found and changed, a line each.
        further_splits: the official splits after `split`, if there are several; see `splits`.
        skipped: the graphs of the user's file that could not be read or are empty: their ids, by their place in it.
        skip_reasons: why each of those was skipped, by the same keys.
        num_sources: for a bipartite graph, the size of its first side, whose nodes come first. Each has its own ids.
        given_links: for a link task, a split that replaces the random one.
        non_links: `[2, pairs]`, the pairs of nodes that the user gives as unlinked.
        smiles, scaffolds: each molecule's canonical SMILES; and its scaffold, if `split` was made from those.
        plain_split: random parts are drawn as in the paper: repeated graphs may fall apart, and non-links are uniform.
        graph_features: under the setting `fingerprints`, a row for each graph.
    """

    name: str
    task: str
    edges: np.ndarray
    features: Features
    labels: np.ndarray
    label_names: Sequence[str]
    objective: Objective = "classes"
    metric: str = "accuracy"
    node_ptr: np.ndarray | None = None
    edge_features: Features | None = None
    split: Split | None = None
    evaluator: str | None = None
    node_ids: np.ndarray | None = None
    graph_ids: np.ndarray | None = None
    listed: np.ndarray | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    further_splits: tuple[Split, ...] = ()
    skipped: Mapping[int, object] = field(default_factory=dict)
    num_sources: int | None = None
    given_links: GivenLinks | None = None
    schema: Schema | None = None
    skip_reasons: Mapping[int, str] = field(default_factory=dict)
    non_links: np.ndarray | None = None
    smiles: np.ndarray | None = None
    scaffolds: np.ndarray | None = None
    plain_split: bool = False
    graph_features: Features | None = None

    @classmethod
    def unlabelled(
        cls,
        name: str,
        edges: np.ndarray,
        features: Features,
        node_ptr: np.ndarray | None = None,
        edge_features: Features | None = None,
    ) -> "Dataset":
        """One graph, or with `node_ptr` several."""
        task, count = ("node", features.values.shape[0]) if node_ptr is None else ("graph", len(node_ptr) - 1)
        return cls(name, task, edges, features, np.full(count, -1), [], node_ptr=node_ptr, edge_features=edge_features)

    @property
    def num_nodes(self) -> int:
        return self.features.values.shape[0]

    @property
    def sizes(self) -> np.ndarray:
        """Each graph's node count."""
        return np.array([self.num_nodes]) if self.node_ptr is None else np.diff(self.node_ptr)

    @property
    def graph_of_node(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def item_ids(self) -> np.ndarray:
        """The user's id for each graph of a graph task, or else for each node; without those, its number."""
        ids, count = (self.graph_ids, len(self.sizes)) if self.task == "graph" else (self.node_ids, self.num_nodes)
        return np.arange(count) if ids is None else ids

    @property
    def sides(self) -> np.ndarray:
        """Each node's side in a bipartite graph: "source" or "target"."""
        return np.where(np.arange(self.num_nodes) < (self.num_sources or 0), *SIDES)

    @property
    def is_symmetric(self) -> bool:
        """Whether every edge also runs the other way."""
        source, target = self.edges
        return bool(np.isin(source * self.num_nodes + target, target * self.num_nodes + source).all())

    @property
    def in_file_order(self) -> np.ndarray:
        return np.arange(len(self.item_ids)) if self.listed is None else self.listed

    @property
    def labelled(self) -> np.ndarray:
        return self.labels >= 0 if self.objective == "classes" else ~np.isnan(self.labels).all(1)

    @property
    def splits(self) -> tuple[Split, ...]:
        """All official splits; empty if the parts are to be drawn at random."""
        return () if self.split is None else (self.split, *self.further_splits)

    @cached_property
    def copies(self) -> np.ndarray | None:
        """For each graph, the first that is the same molecule, or the same up to node order. None if all differ."""
        if self.node_ptr is None:
            return None
        edge_values = self.edge_features and self.edge_features.values
        return first_copies(self.smiles, self.node_ptr, self.edges, self.features.values, edge_values)

    @property
    def matches_non_links(self) -> bool:
        """Whether a held-out link is scored against a non-link of the same source, and not against any pair."""
        return self.task == "link" and not self.plain_split and (self.num_sources is not None or bool(self.given_links))

    def with_targets(self, labels: np.ndarray, names: Sequence[str], objective: Objective) -> "Dataset":
        """With "binary" or "regression" targets, and their usual metric."""
        metric = "rocauc" if objective == "binary" else "rmse"
        return replace(self, labels=labels.astype(np.float32), label_names=names, objective=objective, metric=metric)

    def with_splits(self, splits: Sequence[Split]) -> "Dataset":
        return replace(self, split=splits[0] if splits else None, further_splits=tuple(splits[1:]), scaffolds=None)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that a run reads, but not with sparse or dense storage."""
        digest = Fingerprint((self.task, self.objective, self.metric, len(self.label_names)))
        for array in (self.edges, self.labels, self.sizes, *(part for split in self.splits for part in split)):
            digest.add_array(array)
        if self.num_sources is not None:
            digest.update(f"{self.num_sources} sources".encode())
        for key, given in self.given_links._asdict().items() if self.given_links else ():
            if given is not None:
                digest.update(key.encode() + given.astype(np.float64).tobytes())
        for features in filter(None, (self.features, self.edge_features)):
            digest.add_matrix(features.values, features.numeric, features.categorical)
        if self.non_links is not None:
            digest.add_array(self.non_links)
        if self.matches_non_links:
            digest.update(b"matched non-links")
        if not self.plain_split and self.split is None and self.labelled.any() and self.copies is not None:
            digest.add_array(self.copies)
        return str(digest)


def as_task(data: Dataset, task: str | None) -> Dataset:
    """Any one graph can serve for link prediction. Otherwise the task is what the data was read as."""
    if task == "link" and data.task != "graph":
        data = data.with_targets(np.zeros((0, 1)), ["link"], "binary").with_splits([])
        return replace(data, task="link", evaluator=None)
    if task not in (None, data.task):
        raise InputError(f"{data.name} is a {data.task} task, and cannot serve as a {task} task")
    return data


def known_classes(numbers: np.ndarray) -> np.ndarray:
    """Which nodes have a class. A negative one is unknown, unless the classes are just -1 and 1."""
    is_signed = (numbers == 1).any() and np.isin(numbers[numbers == numbers], (-1, 1)).all()
    return numbers >= -int(is_signed)


def class_labels(values: ArrayLike) -> tuple[np.ndarray, list[str]]:
    """Indices into the sorted distinct values, and those values as text."""
    names, codes = np.unique(values, return_inverse=True)
    return codes.astype(np.int64), [str(name) for name in names]
