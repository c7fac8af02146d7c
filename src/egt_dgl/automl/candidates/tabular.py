"""A tabular candidate is a learner on a table of features that is computed from the graph."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from egt_dgl.automl.candidates.base import Arrays, Candidate, MaskedData
from egt_dgl.automl.candidates.learners import Learner, Problem
from egt_dgl.automl.ensemble import binary_targets
from egt_dgl.datasets.features import Matrix, dense

_NEVER = -30.0  # the logit of a class that the known labels lack


@dataclass(frozen=True, eq=False, kw_only=True)
class TabularCandidate(Candidate):
    """A tabular candidate fits one model for classes, or one for each other target, as each has its own gaps.

    Attributes:
        learner: What is fitted. Its grid is the candidate's.
        table: Computes `[items, columns]` float32 features, dense or CSR, for the items that it is given.
        budget: Gives the seconds that a fit may take on one core.
    """

    learner: Learner
    table: Callable[[MaskedData, np.ndarray], Matrix]
    budget: Callable[[MaskedData], float] = lambda data: data.seconds

    def __post_init__(self) -> None:
        object.__setattr__(self, "grid", self.learner.grid)

    def fit(self, data: MaskedData, time_factor: float = 1) -> Self:
        """Fit the learner to each target in turn. The keys of the state start with the target's number."""
        table, targets, state = self.table(data, data.known), list(_targets(data)), Arrays()
        seconds = time_factor * self.budget(data) / len(targets)
        for index, (rows, target, has_classes) in enumerate(targets):
            distinct, codes = np.unique(target, return_inverse=True)
            found: Arrays = {"classes": distinct.astype(np.int64)} if has_classes else {}
            if len(distinct) < 2:  # there is nothing to learn
                found |= {"constant": np.zeros(1, np.float32)} | ({} if has_classes else {"value": distinct})
            else:
                target, classes = (codes, len(distinct)) if has_classes else (target, 0)
                problem = Problem(table[rows], target, classes, seconds, data.seed)
                found |= self.learner.fit(problem, self.hyperparameter)
            state |= {f"{index}.{key}": np.ascontiguousarray(array) for key, array in found.items()}
        return replace(self, state=state)

    def refit(self, data: MaskedData) -> Self:
        """Fit again with twice the budget, as there are nearly twice the rows."""
        return self.fit(data, time_factor=2)

    def predict(self, data: MaskedData, items: np.ndarray) -> np.ndarray:
        """Return the targets' models' outputs side by side."""
        table, states, columns = self.table(data, items), dict[int, Arrays](), []
        for name, array in self.state.items():
            index, key = name.split(".", 1)
            states.setdefault(int(index), {})[key] = array
        for _, state in sorted(states.items()):
            if "constant" in state:
                found = np.full((len(items), 1), state.get("value", np.zeros(0)).sum(), np.float32)
            else:
                found = self.learner.predict(state, table)
            if data.unscaled.objective == "classes":
                return _for_all_classes(found, state["classes"], len(data.unscaled.label_names))
            columns.append(np.diff(_for_all_classes(found, state["classes"], 2)) if "classes" in state else found)
        return np.hstack(columns).astype(np.float32)


def _targets(data: MaskedData) -> Iterator[tuple[np.ndarray | slice, np.ndarray, bool]]:
    """Yield for each target the rows of the known items that have it, their values, and whether those are classes."""
    labels = data.labels[data.known]
    if (mask := binary_targets(data.unscaled.targets)) is None:
        yield slice(None), labels, True
        return
    for values, is_binary in zip(labels.T, np.broadcast_to(mask, labels.shape[1]), strict=True):
        rows = np.flatnonzero(~np.isnan(values))
        yield rows, values[rows], is_binary


def _for_all_classes(logits: np.ndarray, present: np.ndarray, count: int) -> np.ndarray:
    """Widen the logits of the classes that were `present` in training to all `count` classes."""
    if logits.shape[1] < len(present):
        logits = np.pad(logits, ((0, 0), (1, 0)))
    found = np.full((len(logits), count), _NEVER, np.float32)
    found[:, present] = (logits - logits.max(1, keepdims=True))[:, : len(present)]
    return found


def standardise(data: MaskedData, name: str, block: Matrix, each_column: bool = False) -> Matrix:
    """Scale a block of features so that its rows have length 1 on average, and one penalty suits all blocks.

    Args:
        data: Keeps the statistics, which are fitted in training.
        name: The block's name among those statistics.
        block: The features. They are also centred, if they were dense in training.
        each_column: Bring all columns to one spread, and clip their outliers.
    """
    if each_column:
        spread = data.fitted(f"{name} spread", lambda: block.std(0, float))
        centre = data.fitted(f"{name} centre", lambda: block.mean(0, float))
        return ((block - centre) / np.where(spread > 1e-6, spread, 1)).clip(-6, 6) / np.float32(block.shape[1] ** 0.5)
    centre = data.fitted(f"{name} centre", lambda: np.zeros(1) if sparse.issparse(block) else block.mean(0, float))
    block = dense(block) - centre if centre.any() else block
    values = block.data if sparse.issparse(block) else block
    length = data.fitted(f"{name} length", lambda: np.sqrt([np.square(values, dtype=float).sum() / block.shape[0]]))
    return block * np.float32(1 / length[0] if length[0] > 1e-6 else 1)
