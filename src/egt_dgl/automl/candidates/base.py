"""A candidate is a model that selection may choose. It sees the data with the held-out labels masked."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, ClassVar, Concatenate, ParamSpec, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from torch import Tensor

from egt_dgl.automl.ensemble import Member, Outputs
from egt_dgl.automl.neighbourhood import k_hop_subgraph
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.tasks.scalings import Scalings

Arrays = dict[str, np.ndarray]
Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
Rows = TypeVar("Rows", np.ndarray, Tensor)


class Skipped(Exception):
    """A candidate does not suit the data, or would exceed its budget. The message says which."""


@dataclass(frozen=True, eq=False)
class MaskedData:
    """Masked data is a data set in which every label is blank but those of the `known` items.

    Attributes:
        unscaled: The data in the user's units. For links, its edges are the known links alone.
        known: The indices of the items whose labels may be used. In training their order is random.
        folds: A number for each of `known`, from which `out_of_fold` takes its fold.
        scalings: The scalings of the features and the targets, which were fitted to the training split.
        shared: Statistics of the features that several candidates use. Training fits them, and the model saves them.
        seed: The seed for a candidate's own random choices.
        directed: Whether a link from u to v differs from one from v to u.
        is_local: Whether so few nodes are wanted that `around` should cut their neighbourhoods out of the graph.
    """

    unscaled: Dataset
    known: np.ndarray
    folds: np.ndarray
    scalings: Scalings = field(default_factory=Scalings)
    shared: Arrays = field(default_factory=dict)
    seed: int = 0
    directed: bool = False
    is_local: bool = False
    label_free_cache: dict[Hashable, Any] = field(default_factory=dict)
    cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, data: Dataset, known: np.ndarray, **fields: Any) -> "MaskedData":
        """Blank all labels of `data` but those of `known`."""
        return cls(data, known, np.arange(len(known)), **fields).with_labels(known, data.labels[known])

    def with_labels(self, known: np.ndarray, labels: np.ndarray, folds: np.ndarray | None = None) -> "MaskedData":
        """Return the same graph with these `labels`, in the user's units, on the items `known` and on no others."""
        masked = np.full(self.unscaled.labels.shape, -1 if labels.ndim == 1 else np.nan, labels.dtype)
        masked[known] = labels
        folds = np.arange(len(known)) if folds is None else folds
        return replace(self, unscaled=self.unscaled.with_labels(masked), known=known, folds=folds)

    def keeping(self, kept: np.ndarray | slice) -> "MaskedData":
        """Return the same graph with only the labels of `known[kept]`."""
        return self.with_labels(self.known[kept], self.unscaled.labels[self.known[kept]], self.folds[kept])

    @property
    def without_labels(self) -> "MaskedData":
        """Return the same graph with no label known."""
        return _blank(self) if len(self.known) else self

    @cached_property
    def labels(self) -> np.ndarray:
        """Return the masked labels, with numeric targets standardised."""
        return self.scalings.standardised(self.unscaled.labels)

    @property
    def scaled(self) -> Dataset:
        """Return the data with its features scaled, and with no labels."""
        return _scaled(self)

    @property
    def seconds(self) -> float:
        """Return a quick candidate's budget on one core: about a fifth of a network's time on the same graph.

        A candidate plans its work to fit that and never reads the clock, so that a seed repeats its result.
        """
        return float(np.clip(self.unscaled.num_nodes / 5000 + self.unscaled.edges.shape[1] / 200_000, 0.8, 120))

    def fitted(self, name: str, fit: Callable[[], np.ndarray], dtype: DTypeLike = np.float32) -> np.ndarray:
        """Return the shared statistic `name`, which `fit` computes the first time that training asks for it."""
        if name not in self.shared:
            self.shared[name] = np.asarray(fit(), dtype)
        return self.shared[name]

    def out_of_fold(self, compute: Callable[[np.ndarray], Rows], items: np.ndarray, count: int) -> Rows:
        """Compute a row for each of `items` from labels among which its own is never one.

        Args:
            compute: Gives a row for each of `items`, without the labels of the nodes that it is passed.
            items: The wanted nodes. Those that are known get their rows a fold at a time.
            count: The number of folds.
        """
        rows: Any = compute(self.known[:0])
        for hidden in (self.known[self.folds % count == fold] for fold in range(count)):
            is_hidden: Any = np.isin(items, hidden)  # It indexes an array or a tensor.
            if is_hidden.any():
                rows[is_hidden] = compute(hidden)[is_hidden]
        return rows

    def around(self, nodes: np.ndarray, hops: int) -> tuple["MaskedData", np.ndarray]:
        """Return a graph that has every edge of each node within `hops` of `nodes`, and their indices in it."""
        found = k_hop_subgraph(self.unscaled, nodes, hops) if self.is_local else None
        if found is None:
            return self, nodes
        subgraph, kept = found
        has_label = np.isin(self.known, kept)
        known, folds = np.searchsorted(kept, self.known[has_label]), self.folds[has_label]
        local = replace(self, unscaled=subgraph, known=known, folds=folds, is_local=False, label_free_cache={})
        return local, np.searchsorted(kept, nodes)


def cached(
    build: Callable[Concatenate[MaskedData, Arguments], Value],
) -> Callable[Concatenate[MaskedData, Arguments], Value]:
    """Make `build(data, ...)` run once for all the candidates that ask it the same of the same `MaskedData`."""

    @wraps(build)
    def lookup(data: MaskedData, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        key = build, *(x.tobytes() if isinstance(x, np.ndarray) else x for x in (*arguments, *options.items()))
        if key not in data.cache:
            data.cache[key] = build(data, *arguments, **options)
        return data.cache[key]

    return lookup


def cached_without_labels(build: Callable[[MaskedData], Value]) -> Callable[[MaskedData], Value]:
    """Make `build(data)` run once for a graph, whichever of its labels are known. It is shown none of them."""

    @wraps(build)
    def lookup(data: MaskedData) -> Value:
        if lookup not in data.label_free_cache:
            data.label_free_cache[lookup] = build(data.without_labels)
        return data.label_free_cache[lookup]

    return lookup


@cached
def _blank(data: MaskedData) -> MaskedData:
    return data.keeping(slice(0))


@cached_without_labels
def _scaled(data: MaskedData) -> Dataset:
    return data.scalings.of_features(data.unscaled)


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate:
    """A candidate is a model that can be fitted, can predict, and has a state to save.

    Attributes:
        name: Saved models know it by this, so what a name computes from a given state never changes.
        grid: The values of its one hyperparameter, among which the validation split chooses.
        baseline: A key of the predictor's scores, under which the best candidate with this key is reported.
        uses_labels: Whether it reads the known labels of a node's neighbours.
        is_inductive: Whether it learns nothing from a node's neighbours, so that a held-out node is as new to it.
        is_cross_fitted: Whether it is quick enough to be fitted for each fold of an inductive validation. Where that
            is needed, a candidate that is neither does not predict for nodes with few labels nearby.
        hyperparameter: The value from `grid` with which it is fitted.
        state: All that it has learned, as finite numeric arrays whose keys hold no slash. A saved model restores only
            this and `hyperparameter`.
    """

    recoverable: ClassVar[tuple[type[Exception], ...]] = (Exception,)
    """After one of these errors, training goes on without this candidate."""

    name: str
    grid: Sequence[float] = (0,)
    baseline: str | None = None
    uses_labels: bool = False
    is_inductive: bool = False
    is_cross_fitted: bool = False
    hyperparameter: float = 0
    state: Arrays = field(default_factory=dict)

    def fit(self, data: MaskedData) -> Self:
        """Return a copy that has learned from the known items, or raise `Skipped`."""
        raise NotImplementedError

    def refit(self, data: MaskedData) -> Self:
        """Return a copy of this fitted candidate that has learned from the held-out labels too."""
        return self.fit(data)

    def predict(self, data: MaskedData, items: np.ndarray) -> Outputs:
        """Return `[items, outputs]` logits or standardised values, or for links a `Scorer`.

        A known item's own label must not reach its row.
        """
        raise NotImplementedError

    def checked(self) -> Self:
        """Return this candidate, or raise an error if its state could not be saved and loaded."""
        for key, array in self.state.items():
            if "/" in key or np.asarray(array).dtype.kind not in "biuf" or not np.isfinite(array).all():
                raise ValueError(f"its state {key!r} must be finite numbers, under a key without a slash")
        return self

    def as_member(self) -> Member:
        """Describe it for an ensemble, before any calibration."""
        return Member(name=self.name, hyperparameter=self.hyperparameter)
