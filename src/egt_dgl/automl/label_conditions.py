"""A node model has an ensemble for each of three conditions: as many labels nearby as in training, few, and none.

Each is selected and calibrated on the validation nodes with the training labels thinned to match. When the model
predicts, each node's own `label_coverage` says which ensemble it gets.
"""

from collections.abc import Sequence

import numpy as np
import torch

from egt_dgl.automl.candidates.base import MaskedData
from egt_dgl.automl.candidates.propagation import MOST_STEPS, label_coverage
from egt_dgl.automl.ensemble import Ensemble
from egt_dgl.automl.held_out import HeldOut
from egt_dgl.automl.selection import Attempt, select

_THINNING = 8  # One label in so many is kept for the second condition.
_HOPS = (3, 6, MOST_STEPS)


@torch.no_grad()
def select_for_conditions(
    attempts: Sequence[Attempt], data: MaskedData, validation: HeldOut
) -> tuple[list[Ensemble], int]:
    """Select an ensemble for each condition that the validation nodes can be put in.

    Returns:
        The ensembles, by falling `min_label_coverage`, and the number of hops over which coverage is measured: the
        fewest within which nearly all validation nodes that can reach a label do so.
    """

    def ensemble(shown: MaskedData, rows: np.ndarray | slice, **condition: object) -> Ensemble:
        part, results = validation.subset(rows), []
        for attempt in attempts:
            is_changed = attempt.candidate.uses_labels and shown is not data
            outputs = attempt.candidate.predict(shown, part.items) if is_changed else attempt.outputs[rows]
            results.append(part.calibrate(attempt.candidate.as_member(), outputs))
        shown.cache.clear()
        return select(part, results).ensemble.model_copy(update=condition)

    reached = {hops: np.count_nonzero(label_coverage(data, validation.items, hops)) for hops in _HOPS}
    hops = next(hops for hops, count in reached.items() if count >= 0.99 * reached[MOST_STEPS])
    ensembles: list[Ensemble] = []
    for shown in (data, data.keeping(slice(len(data.known) // _THINNING))):
        coverage = label_coverage(shown, validation.items, hops)
        # An ensemble serves down to half of the least coverage that is usual in its condition.
        least = float(np.quantile(coverage[coverage > 0], 0.05)) / 2 if coverage.any() else np.inf
        if least < (ensembles[-1].min_label_coverage if ensembles else np.inf):
            ensembles.append(ensemble(shown, coverage >= least, min_label_coverage=least))
    return [*ensembles, ensemble(data.keeping(slice(0)), slice(None), hides_labels=True)], hops
