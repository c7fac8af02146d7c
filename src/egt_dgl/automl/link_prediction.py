"""A link model scores the pairs that it is given, or suggests each source's likeliest links."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from egt_dgl.automl.candidates.links import TIMED
from egt_dgl.automl.ensemble import Ensemble, Result
from egt_dgl.automl.link_ensemble import HeldOutLinks
from egt_dgl.automl.prediction import Prediction
from egt_dgl.datasets.ranking import ranking_of
from egt_dgl.errors import InputError, warn
from egt_dgl.tasks.known_links import known_links, link_table, pair_space
from egt_dgl.tasks.scorer import Scorer, by_source, weighted_sum
from egt_dgl.tasks.suggestions import checked_pairs, suggest_links, taken_pairs

_MOST_RANKED = 10**9  # links times targets; of more, a sample of the sources is scored


class LinkPrediction(Prediction):
    """A link prediction applies a trained link model to one graph, whose edges are the known links."""

    def result(self, items: np.ndarray, ensembles: Sequence[Ensemble] | None = None) -> Result:
        """Return the ensemble's scorer of all pairs, before calibration, whatever the `items`."""
        ensembles, data = ensembles or self.metadata.ensembles, self.data.unscaled
        usual, scorer = ensembles[0], self._scorer(ensembles[0])
        if not (other := usual.for_new_sources):
            return Result(scorer, ensembles)
        space, is_new = pair_space(data, self.metadata.plain_settings), np.ones(data.num_nodes, bool)
        is_new[known_links(data, space) % data.num_nodes] = False
        scale, shift = other.scale / usual.scale, (other.shift - usual.shift) / usual.scale
        both = by_source(scorer, weighted_sum([self._scorer(other)], [scale], shift), lambda x: is_new[x % len(is_new)])
        if space.is_undirected:  # either order of a pair then gives one score
            return Result(
                both._replace(pairs=lambda x: both.pairs(np.where(is_new[x[1]], space.reversed(x), x))), ensembles
            )
        return Result(both, ensembles)

    def _scorer(self, ensemble: Ensemble) -> Scorer:
        scorers = [self.outputs_of(member, np.zeros(0, np.int64)) for member in ensemble.members]
        return weighted_sum(scorers, [member.weight for member in ensemble.members])

    def table(self, items: np.ndarray | None, pairs: ArrayLike | None, top: int) -> pd.DataFrame:
        """Score `pairs`, or without them suggest `top` links for each of the sources `items`, by default for all."""
        data, settings, result = self.data.unscaled, self.metadata.plain_settings, self.result(self.data.known)
        self._check_times()
        self.warn_of_drift(None)
        if pairs is None:
            pairs, scores = suggest_links(data, settings, result.outputs, top, items)
        else:
            pairs, scores = self._scores(result.outputs, np.asarray(pairs))
        self.check_finite(scores)
        logits = result.ensemble.scale * scores.astype(float) + result.ensemble.shift
        return link_table(data, settings, pairs).assign(probability=special.expit(logits))

    def _scores(self, scorer: Scorer, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Score a user's pairs. If links have types and the pairs name none, each gets its likeliest relation."""
        data, settings = self.data.unscaled, self.metadata.plain_settings
        if not (settings.relations and rows.shape[:-1] == (2,)):
            return (pairs := checked_pairs(rows, data, settings)), scorer.pairs(pairs).numpy()
        pairs = checked_pairs(np.vstack([rows, np.zeros_like(rows[0])]), data, settings)
        steps = np.outer(np.arange(len(settings.relations)), [data.num_nodes, 0])[:, :, None]
        scores = np.stack([scorer.pairs(pairs + step).numpy() for step in steps])
        return pairs + steps[scores.argmax(0), :, 0].T, scores.max(0)

    def held_out(self, rows: np.ndarray) -> HeldOutLinks:
        """Return links that came after this graph, to be ranked as the test links were."""
        metadata, settings, data = self.metadata, self.metadata.plain_settings, self.data.unscaled
        self._check_times()
        space, taken = pair_space(data, settings), taken_pairs(data, settings)
        wanted = space.without_loops(checked_pairs(rows, data, settings))
        if not (wanted := wanted[:, ~np.isin(space.keys(wanted), space.keys(taken))]).size:
            raise InputError(f"all of the pairs are links of {data.name} already; give the graph as it was before them")
        ranking = ranking_of(space, wanted, known_links(data, space), taken, _MOST_RANKED, np.random.default_rng(0))
        part = HeldOutLinks(data.with_targets(metric=metadata.metric), self.data.known, metadata.scalings, settings)
        return replace(part, ranking=ranking)

    def _check_times(self) -> None:
        """Refuse, or warn of, links without times where a member of the ensemble reads them."""
        data = self.data.unscaled
        given = data.links and data.links.given
        if (given and given.time is not None and not np.isnan(given.time).all()) or not TIMED & {
            *self.metadata.members
        }:
            return
        cause = f"the model reads the time of each link, which {data.name} lacks"
        if self.metadata.plain_settings.repeated_links:
            raise InputError(f"{cause}; give every row with its time, as in training")
        warn(f"{cause}; all links now count as equally recent, so the reported scores may not hold")
