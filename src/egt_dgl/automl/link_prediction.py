"""A link model scores the pairs that it is given, or suggests each source's likeliest new links."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from egt_dgl.automl.ensemble import Ensemble, Result
from egt_dgl.automl.prediction import Prediction
from egt_dgl.tasks.scorer import weighted_sum
from egt_dgl.tasks.suggestions import checked_pairs, suggest_links


class LinkPrediction(Prediction):
    """This is a trained link model at work on one graph, whose edges are the known links."""

    def result(self, items: np.ndarray, ensembles: Sequence[Ensemble] | None = None) -> Result:
        """Return the ensemble's scorer of all pairs, before calibration, whatever the `items`."""
        ensembles = ensembles or self.metadata.ensembles
        members = ensembles[0].members
        scorers = [self.outputs_of(member, np.zeros(0, np.int64)) for member in members]
        return Result(weighted_sum(scorers, [member.weight for member in members]), ensembles)

    def table(self, items: np.ndarray | None, pairs: ArrayLike | None, top: int) -> pd.DataFrame:
        """Score `pairs`, or without them suggest `top` links for each of the sources `items`, by default for all."""
        data, result = self.data.unscaled, self.result(self.data.known)
        self.warn_of_drift(None)
        if pairs is None:
            pairs, scores = suggest_links(data, self.metadata.plain_settings, result.outputs, top)
            wanted = np.isin(pairs[0], pairs[0] if items is None else items)
            pairs, scores = pairs[:, wanted], scores[wanted]
        else:
            scores = result.outputs.pairs(pairs := checked_pairs(np.asarray(pairs), data)).numpy()
        self.check_finite(scores)
        source, target = data.item_ids[pairs]
        logits = result.ensemble.scale * scores.astype(float) + result.ensemble.shift
        return pd.DataFrame({"source": source, "target": target, "probability": special.expit(logits)})
