"""Where a target has few validation labels, its prediction intervals come from cross-validation (Vovk 2015).

A few labels say little of the errors, and the model that was selected on them fits them too well. So every training
and validation item is predicted by members that were fitted without it, and all those errors give the interval.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from egt_dgl.automl.candidates.base import Candidate, MaskedData
from egt_dgl.automl.conformal import fit_margins
from egt_dgl.automl.ensemble import NETWORK, Ensemble
from egt_dgl.automl.held_out import HeldOut
from egt_dgl.automl.selection import Attempt
from egt_dgl.datasets.splits import item_groups

_ENOUGH_LABELS, _FOLDS = 100, 5


def needs_cross_validation(validation: HeldOut) -> bool:
    """Say whether some numeric target has too few validation labels for split conformal prediction."""
    return bool(_sparse_targets(validation).any())


def _sparse_targets(validation: HeldOut) -> np.ndarray:
    if validation.data.links or validation.is_binary is None:
        return np.zeros(0, bool)
    return ~validation.is_binary & ((~np.isnan(validation.labels)).sum(0) < _ENOUGH_LABELS)


def with_cross_conformal_margins(
    ensembles: Sequence[Ensemble], attempts: Sequence[Attempt], data: MaskedData, validation: HeldOut
) -> list[Ensemble]:
    """Return the ensembles with new margins for the targets that have few validation labels.

    The network is too slow to fit again for each fold, so the best quick candidate stands in for it. Where the folds
    thus differ from the model's use, or ignore the order of time, the margin from validation is kept if it is wider.

    Args:
        ensembles: The selected ensembles. All but the first predict where few or no labels are near.
        attempts: The quick candidates that were fitted, of which there is at least one.
        data: The data with its training labels.
        validation: The validation split.
    """
    fitted = {x.candidate.name: x.candidate for x in attempts}
    scores = {x.candidate: validation.selection_score(x.result) for x in attempts if x.result}
    fitted[NETWORK] = max(scores, key=scores.__getitem__)
    items = np.random.default_rng(data.seed).permutation(np.r_[data.known, validation.items])
    labels, is_sparse = validation.data.labels, _sparse_targets(validation)
    outputs = np.full((len(ensembles), *labels.shape), np.nan, np.float32)
    needed = dict.fromkeys(fitted[member.name] for ensemble in ensembles for member in ensemble.members)
    for held_out, rest in _folds(items, item_groups(validation.data)):
        shown = data.with_labels(rest, labels[rest])
        with suppress(*Candidate.recoverable):  # as when a fold is left with no label of some target
            refitted = {candidate: candidate.fit(shown) for candidate in needed}
            for index, ensemble in enumerate(ensembles):
                inputs = shown.without_labels if index else shown
                own = {x.name: refitted[fitted[x.name]].predict(inputs, held_out) for x in ensemble.members}
                outputs[index, held_out] = ensemble.combine(own, validation.is_binary)

    found = []
    for index, ensemble in enumerate(ensembles):
        margins = np.array(fit_margins(outputs[index], data.scalings.standardised(labels)))
        has_network = any(member.name == NETWORK for member in ensemble.members)
        if has_network or index or validation.data.targets.times is not None:
            margins = np.maximum(margins, ensemble.margins)
        found.append(ensemble.model_copy(update={"margins": np.where(is_sparse, margins, ensemble.margins).tolist()}))
    return found


def _folds(items: np.ndarray, groups: np.ndarray | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each fold's items in order, and all the others. A group stays in one fold, as it does in the split."""
    folds = pd.factorize(items if groups is None else groups[items])[0] % _FOLDS
    for fold in np.unique(folds):
        yield np.sort(items[folds == fold]), items[folds != fold]
