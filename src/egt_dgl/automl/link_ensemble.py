"""Held-out links score, calibrate and combine results whose outputs are scorers. An ensemble is their weighted sum."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from scipy import optimize, special

from egt_dgl.automl.candidates.links import FOR_NEW_SOURCES
from egt_dgl.automl.ensemble import Ensemble, Member, Outputs, Result, weighted_members
from egt_dgl.automl.held_out import Answers, HeldOut, few_clusters
from egt_dgl.automl.selection import select
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.ranking import Ranking
from egt_dgl.metrics import METRICS
from egt_dgl.tasks.link_splits import graph_for_test, is_by_time
from egt_dgl.tasks.ranking import cells, in_blocks, ranks, without
from egt_dgl.tasks.scorer import Scorer, weighted_sum
from egt_dgl.training.preparation import PreparedData

_SHORTLIST = 128  # targets of a source that count exactly in the fit of an ensemble; as many stand for all others
_LEAST_SHARE = 0.02  # of the spread of the ensemble's scores, below which a member is left out
_ENOUGH_SOURCES = 50


@dataclass(frozen=True, eq=False)
class HeldOutLinks(HeldOut):
    """Held-out links stand beside as many non-links. A result's outputs are a `Scorer`, before calibration.

    Attributes:
        pairs: The `[2, pairs]` nodes that `items` and the data's labels index.
        ranking: The same links as queries, for the ranking metrics.
    """

    pairs: np.ndarray = field(default_factory=lambda: np.zeros((2, 0), np.int64))
    ranking: Ranking | None = None

    @classmethod
    def of(cls, prepared: PreparedData, part: str) -> Self:
        """Take the split named `part`, "validation" or "test", of a training's data."""
        return replace(super().of(prepared, part), pairs=prepared.loader.pairs, ranking=prepared.rankings[part])

    def clusterings(self, metric: str) -> list[np.ndarray]:
        """Cluster ranked links by their target if the split is by time.

        Which targets are in demand changes from one period to the next, so the links to one share their luck.
        """
        if not (self.ranking and is_by_time(self.data) and METRICS[metric].is_ranking):
            return []
        return [few_clusters(self.ranking.wanted.nonzero()[1])]

    def trivial(self) -> Result:
        """Return the result that scores all pairs alike, and ranks the targets at random."""
        order = torch.from_numpy(np.random.default_rng(0).permutation(len(self.data.destinations))).float()
        return Result(Scorer(lambda x: torch.zeros(x.shape[1]), lambda x: order.repeat(len(x), 1)))

    def answers(self, result: Result, metric: str) -> Answers:
        """Return the pairs' scores and labels, or for a ranking metric the links' places and their sources."""
        if not METRICS[metric].is_ranking:
            return Answers(self._scores(result.outputs), self.labels)
        assert self.ranking
        if result.ranks is None:
            result.ranks = Answers(*(x.cpu().numpy() for x in ranks(result.outputs, self.ranking)))
        return result.ranks

    def calibrated(self, result: Result) -> Answers:
        """Return the pairs' calibrated logits and labels."""
        return Answers(result.ensemble.scale * self._scores(result.outputs) + result.ensemble.shift, self.labels)

    def losses(self, result: Result) -> np.ndarray:
        """Return each pair's log loss, or under a ranking metric the log of each link's place."""
        if METRICS[self.metric].is_ranking:
            return np.log(self.answers(result, self.metric).outputs)
        return super().losses(result)

    def by_answer(self, is_new: np.ndarray) -> np.ndarray:
        """Turn a mask of the pairs whose source has no link yet into one of the metric's answers."""
        if not METRICS[self.metric].is_ranking:
            return is_new
        assert self.ranking
        return self.ranking.is_new.repeat(self.ranking.wanted.getnnz(1))

    def further_groups(self) -> dict[str, np.ndarray]:
        """Return masks of the answers that repeat a known link and of the others, if links repeat and are ranked."""
        if not (self.ranking and self.settings.repeated_links and METRICS[self.metric].is_ranking):
            return {}
        is_repeat = np.ravel(self.ranking.known[self.ranking.wanted.nonzero()])
        return {"repeated_pairs": is_repeat, "new_pairs": ~is_repeat}

    def later_graph(self, whole: Dataset) -> Dataset | None:
        """Return the graph from which these test links are predicted, unless that is the graph of training."""
        return graph_for_test(whole, self.settings)

    @torch.no_grad()
    def for_all_sources(self, selected: Result, results: Sequence[Result]) -> Ensemble:
        """Return the `selected` ensemble, with another for the sources that have no link yet.

        That one is selected among the `results` that need no link of the source, on the new sources if there are
        enough and else on all. It is left out only if the new sources show it to be worse.
        """
        results = [x for x in results if x.ensemble.members[0].name in FOR_NEW_SOURCES]
        if not (results and self.ranking and METRICS[self.metric].is_ranking):
            return selected.ensemble
        new = replace(self, ranking=self.ranking.rows(self.ranking.is_new))
        count = int(self.ranking.is_new.sum())  # A copy of a result has no ranks yet.
        other = select(new, [replace(x) for x in results]) if count >= _ENOUGH_SOURCES else select(self, results)
        if count and new.selection_score(replace(selected))[0] > new.selection_score(replace(other))[0]:
            return selected.ensemble
        return selected.ensemble.model_copy(update={"for_new_sources": other.ensemble})

    def calibrate(self, member: Member, outputs: Outputs) -> Result:
        """Calibrate one candidate's scorer."""
        return self._platt([member], outputs)

    def combine(self, results: Sequence[Result]) -> Result:
        """Fit and calibrate a weighted sum of results that each have one member."""
        scorers = [result.outputs for result in results]
        if METRICS[self.metric].is_ranking:
            weights, spreads = _ranking_weights(*self._shortlists(scorers))
        else:
            table = np.hstack([self._scores(scorer) for scorer in scorers])
            weights, spreads = _logistic(table, self.labels[:, 0])[:-1], table.std(0)
        weights = np.where(weights * spreads >= _LEAST_SHARE * (weights @ spreads), weights, 0)
        if np.count_nonzero(weights) < 2:
            return results[int(weights.argmax())]
        weights /= weights.sum()
        kept = [scorer for scorer, weight in zip(scorers, weights, strict=True) if weight]
        return self._platt(weighted_members(results, weights), weighted_sum(kept, weights[weights > 0].tolist()))

    def _scores(self, scorer: Scorer) -> np.ndarray:
        return scorer.pairs(self.pairs[:, self.items]).cpu().numpy()[:, None]

    def _platt(self, members: list[Member], scorer: Scorer) -> Result:
        """Fit Platt scaling to the held-out links and non-links."""
        scale, shift = _logistic(self._scores(scorer), self.labels[:, 0]).tolist()
        return Result(scorer, [Ensemble(members=members, scale=max(scale, 1e-3), shift=shift)])

    def _shortlists(self, scorers: Sequence[Scorer]) -> list[np.ndarray]:
        """Score each source's best targets and a sample of the others.

        Returns:
            The members' scores `[sources, targets, members]`, the log of how many targets each stands for, and the
            mean scores of each source's held-out links.
        """
        assert self.ranking
        rng, found = np.random.default_rng(0), []
        for block in in_blocks(self.ranking):
            scores = torch.stack([scorer.rows(block.sources).float().cpu() for scorer in scorers], 2)
            (rows, links), (count, targets, members) = cells(block.wanted, scores.device), scores.shape
            sample = torch.from_numpy(rng.permutation(targets)[:_SHORTLIST]).expand(count, -1)
            rough = without(scores.sum(2), block.taken).index_put_((rows, links), torch.tensor(torch.inf))
            best = rough.topk(min(_SHORTLIST, targets))
            log_counts = [
                torch.where(best.values > -torch.inf, 0, -torch.inf),
                torch.where(
                    rough.scatter_(1, best.indices, -torch.inf).gather(1, sample) > -torch.inf,
                    np.log(targets / sample.shape[1]),
                    -torch.inf,
                ),
            ]
            listed = scores.gather(1, torch.cat([best.indices, sample], 1)[:, :, None].expand(-1, -1, members))
            means = torch.zeros(count, members).index_add_(0, rows, scores[rows, links]) / rows.bincount()[:, None]
            found.append((listed, torch.cat(log_counts, 1), means))
        return [torch.cat(x).numpy() for x in zip(*found, strict=True)]


def _ranking_weights(listed: np.ndarray, log_counts: np.ndarray, of_links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights under which a softmax over targets gives the links the most, and the scores' spreads."""

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = listed @ weights + log_counts
        totals = special.logsumexp(logits, 1, keepdims=True)
        expected = np.exp(logits - totals).ravel() @ listed.reshape(-1, len(weights))
        return totals.sum() - of_links.sum(0) @ weights + weights @ weights, expected - of_links.sum(0) + 2 * weights

    members = listed.shape[2]
    fit = optimize.minimize(loss, np.full(members, 1 / members), jac=True, bounds=[(0, None)] * members)
    return fit.x, listed.std(1).mean(0)


def _logistic(table: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """Fit a logistic regression, and return a weight of zero or more for each column, and then a shift."""
    table = np.column_stack([table, np.ones(len(table))])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, penalised = table @ weights, np.r_[weights[:-1], 0]
        total = -special.log_expit(logits * (2 * linked - 1)).sum() + penalised @ penalised / 2
        return total, (special.expit(logits) - linked) @ table + penalised

    bounds = [(0, None)] * (table.shape[1] - 1) + [(-50, 50)]
    return optimize.minimize(loss, np.zeros(table.shape[1]), jac=True, bounds=bounds).x
