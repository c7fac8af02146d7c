"""A node model has an ensemble for each of three conditions: as many labels nearby as in training, few, and none.

Each is selected and calibrated on the validation nodes with the training labels thinned to match. When the model
predicts, each node's own `label_coverage` says which ensemble it gets.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from egt_dgl.automl.candidates.base import Candidate, MaskedData
from egt_dgl.automl.candidates.propagation import MOST_STEPS, label_coverage
from egt_dgl.automl.ensemble import Ensemble, Result
from egt_dgl.automl.held_out import HeldOut
from egt_dgl.automl.inductive import CrossFitted, inductive_folds
from egt_dgl.automl.selection import Attempt, select

_THINNING = 8  # One label in so many is kept for the second condition.
_HOPS = (3, 6, MOST_STEPS)
_TEST_FOLDS = 4  # With one for all other labels, those are as many as any candidate's `out_of_fold` keeps apart.
_FEWEST_NODES = 30  # for inductive validation
_LEAST_LEAK = 0.1  # of the loss. Less than that is put down to the labels that a fold's fit must do without.


class Conditions(NamedTuple):
    """The conditions hold a model's ensembles, and say how the last of them is to be scored.

    Attributes:
        ensembles: The ensembles, by falling `min_label_coverage`.
        hops: The number of hops over which coverage is measured.
        stand_ins: Where validation is inductive, the cross-fitted candidates by their names.
        nodes: The held-out nodes for which those can predict.
    """

    ensembles: list[Ensemble]
    hops: int = 0
    stand_ins: Mapping[str, Candidate] = {}
    nodes: np.ndarray | None = None


@torch.no_grad()
def select_for_conditions(
    attempts: Sequence[Attempt], selected: Ensemble, data: MaskedData, validation: HeldOut, test_nodes: np.ndarray
) -> Conditions:
    """Select an ensemble for each condition, unless the one that was `selected` does not depend on nearby labels."""
    fitted = {x.candidate.name: x for x in attempts}
    stand_ins, nodes = _inductive_candidates(fitted, data, validation, test_nodes)
    if not stand_ins and not any(fitted[x.name].candidate.uses_labels for x in selected.members):
        return Conditions([selected])

    def ensemble(shown: MaskedData, rows: np.ndarray, **condition: object) -> Ensemble:
        part, results, others = validation.subset(rows), list[Result](), {} if shown is data else stand_ins
        for name in others or fitted:
            candidate = others.get(name, fitted[name].candidate)
            is_unchanged = not others and (shown is data or not candidate.uses_labels)
            with suppress(*candidate.recoverable if results else ()):  # One result at least is needed.
                outputs = fitted[name].outputs[rows] if is_unchanged else candidate.predict(shown, part.items)
                results.append(part.calibrate(candidate.as_member(), outputs))
        shown.cache.clear()
        return select(part, results).ensemble.model_copy(update=condition)

    # Coverage is measured as far as nearly all validation nodes that can reach a label must go for one.
    reached = {hops: np.count_nonzero(label_coverage(data, validation.items, hops)) for hops in _HOPS}
    hops = next(hops for hops, count in reached.items() if count >= 0.99 * reached[MOST_STEPS])
    is_scored, ensembles = np.isin(validation.items, validation.items if nodes is None else nodes), list[Ensemble]()
    for shown, rows in ((data, True), (data.keeping(slice(len(data.known) // _THINNING)), is_scored)):
        coverage = label_coverage(shown, validation.items, hops) * rows
        # An ensemble serves down to half of the least coverage that is usual in its condition.
        least = float(np.quantile(coverage[coverage > 0], 0.05)) / 2 if coverage.any() else np.inf
        if least < (ensembles[-1].min_label_coverage if ensembles else np.inf):
            ensembles.append(ensemble(shown, coverage >= least, min_label_coverage=least))
    ensembles.append(ensemble(data.keeping(slice(0)), is_scored, hides_labels=True))
    return Conditions(ensembles, hops, stand_ins, nodes)


def with_held_out_labels(data: MaskedData, validation: HeldOut, test: HeldOut) -> MaskedData:
    """Show the test nodes as many labels as a refitted model shows a blank node, but never their own.

    Those are the validation labels too, and the labels of the test nodes in the other folds. Under a split by time
    no test label is shown, as a newcomer has only earlier labels around it.
    """
    earlier, copies = np.r_[data.known, validation.items], test.data.copies
    shown = test.items if test.data.targets.times is None else test.items[:0]
    folds = 1 + pd.factorize(shown if copies is None else copies[shown])[0] % _TEST_FOLDS
    known = np.r_[earlier, shown]
    return data.with_labels(known, test.data.labels[known], np.r_[np.zeros_like(earlier), folds])


def _inductive_candidates(
    fitted: Mapping[str, Attempt], data: MaskedData, validation: HeldOut, test_nodes: np.ndarray
) -> tuple[dict[str, Candidate], np.ndarray | None]:
    """Return the candidates and the nodes for inductive validation, if a linear model recalls labels that are hidden.

    Only the candidates that are quick to fit many times then take part, as the others' scores would flatter them.
    """
    quick = [x for x in fitted.values() if x.candidate.is_cross_fitted]
    if not quick or data.unscaled.features.are_constant:
        return {}, None
    probe, *others = quick
    folds = inductive_folds(data, np.r_[validation.items, test_nodes])
    rows = np.isin(validation.items, nodes := np.concatenate([test_nodes[:0], *folds]))
    if rows.sum() < _FEWEST_NODES or not np.isin(test_nodes, nodes).any():
        return {}, None
    part, stand_ins = validation.subset(rows), dict[str, Candidate]()

    def calibrated(outputs: np.ndarray) -> Result:
        return part.calibrate(probe.candidate.as_member(), outputs)

    with suppress(*probe.candidate.recoverable):  # as when a fold is left with no label of some target
        first = CrossFitted.of(probe.candidate, folds).fit(data)
        losses = part.losses(calibrated(first.predict(data, part.items)))
        leak = losses - part.losses(calibrated(probe.outputs[rows]))
        if leak.mean() > max(_LEAST_LEAK * losses.mean(), 2 * leak.std() / np.sqrt(len(leak))):
            stand_ins = {name: x.candidate for name, x in fitted.items() if x.candidate.is_inductive}
            stand_ins[first.name] = first
            stand_ins |= {x.candidate.name: CrossFitted.of(x.candidate, folds).fit(data) for x in others}
    return stand_ins, nodes if stand_ins else None
