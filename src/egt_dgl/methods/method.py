"""What a method is, and what it may see."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from egt_dgl.datasets.dataset import Dataset

Arrays = dict[str, np.ndarray]

Outputs = Any
"""As a network's: `[items, outputs]` logits, or standardised values. For links, a `Scorer`."""


class Skipped(Exception):
    """The method does not suit the data, or would exceed its budget. The message says which."""


@dataclass(eq=False)
class Evidence:
    """The scaled `data`, whose labels are blank but for the `known` items. Of links, it holds the known ones alone.

    `shared` is what the methods fit to the features, such as a basis. Training fills it, and predicting is given it.
    """

    data: Dataset
    known: np.ndarray
    shared: Arrays = field(default_factory=dict)
    seed: int = 0
    directed: bool = False  # for links: one from u to v is not one from v to u
    _cache: dict[Hashable, Any] = field(default_factory=dict)

    def cached(self, build: Callable[["Evidence"], Any]) -> Any:
        """`build(self)`, made once for all methods."""
        if build not in self._cache:
            self._cache[build] = build(self)
        return self._cache[build]

    def fitted(self, name: str, fit: Callable[[], np.ndarray]) -> np.ndarray:
        if name not in self.shared:
            self.shared[name] = np.asarray(fit(), np.float32)
        return self.shared[name]

    @property
    def seconds(self) -> float:
        """One method's budget on one core: about a fifth of a network's time on the same data.

        A method plans its work to fit that, and never reads the clock, so a seed repeats its result.
        """
        return float(np.clip(self.data.num_nodes / 5000 + self.data.edges.shape[1] / 200_000, 0.8, 120))


class Method(Protocol):
    """Saved models name their methods, so what a name computes never changes."""

    @property
    def name(self) -> str: ...

    @property
    def options(self) -> Sequence[float]:
        """The values of its one hyperparameter, among which the validation part chooses."""

    @property
    def reported_as(self) -> str | None:
        """A key of the scores. Of the methods with one key, the best by validation stands there."""

    @property
    def uses_labels(self) -> bool:
        """As inputs, so that it is of no use on a graph whose labels are all unknown."""

    def fit(self, evidence: Evidence, option: float) -> Arrays: ...

    def outputs(self, arrays: Arrays, option: float, evidence: Evidence, items: np.ndarray) -> Outputs: ...
