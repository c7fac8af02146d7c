"""`HeldOut` for links. Outputs are scorers, and a blend is a weighted sum of their scores."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import optimize, special

from egt_dgl.automl.held_out import Answers, HeldOut, Result, weighted
from egt_dgl.methods.blend import Blend, Member
from egt_dgl.methods.method import Outputs
from egt_dgl.methods.scorer import Scorer, weighted_sum
from egt_dgl.metrics import METRICS
from egt_dgl.nn.models.model import Model
from egt_dgl.tasks.link import LinkLoader
from egt_dgl.tasks.ranking import cells, in_blocks, ranks, without
from egt_dgl.training.preparation import PreparedData

_SHORTLIST = 128  # candidates of a source that count exactly in the fit of a blend; as many stand for all others
_LEAST_SHARE = 0.02  # of the spread of the blend's scores, below which a member is left out


class HeldOutLinks(HeldOut):
    def of_network(self, prepared: PreparedData, network: Model) -> tuple[Member, Outputs]:
        assert isinstance(prepared.loader, LinkLoader)
        with prepared.loader.precision():
            nodes = prepared.loader.embed_all(network, self.items[:0]).float()
        return Member(), prepared.loader.scorer(network, nodes)

    def trivial(self) -> Result:
        targets = self.data.num_nodes - (self.data.num_sources or 0)
        return Result(Blend(), Scorer(lambda x: torch.zeros(x.shape[1]), lambda x: torch.zeros(len(x), targets)))

    def on_part(self, outputs: Outputs, part: str) -> Answers:
        items = getattr(self.split, part)
        return Answers(
            outputs.pairs(self.prepared.loader.pairs[:, items]).cpu().numpy()[:, None], self.data.labels[items]
        )

    def answers(self, result: Result, metric: str, part: str) -> Answers:
        if not METRICS[metric].is_ranking:
            return self.on_part(result.outputs, part)
        if part not in result.ranks:
            result.ranks[part] = Answers(
                *(x.cpu().numpy() for x in ranks(result.outputs, self.prepared.rankings[part]))
            )
        return result.ranks[part]

    def calibrated(self, result: Result, part: str) -> Answers:
        outputs, labels = self.on_part(result.outputs, part)
        return Answers(result.blend.scale * outputs + result.blend.shift, labels)

    def losses(self, result: Result) -> np.ndarray:
        if METRICS[self.metric].is_ranking:
            return np.log(self.answers(result, self.metric, "validation").outputs)
        return super().losses(result)

    def is_new(self) -> np.ndarray | None:
        if (is_new := super().is_new()) is None or not METRICS[self.metric].is_ranking:
            return is_new
        ranking = self.prepared.rankings["test"]
        return ~np.isin(ranking.sources, self.data.edges).repeat(ranking.wanted.getnnz(1))

    def alone(self, member: Member, outputs: Outputs) -> Result:
        return self._calibrated([member], outputs)

    def blended(self, results: Sequence[Result]) -> Result:
        scorers = [result.outputs for result in results]
        if METRICS[self.metric].is_ranking:
            weights, spreads = _ranking_weights(*self._shortlists(scorers))
        else:
            on_validation = [self.on_part(scorer, "validation") for scorer in scorers]
            table = np.hstack([x.outputs for x in on_validation])
            weights, spreads = _logistic(table, on_validation[0].labels[:, 0])[:-1], table.std(0)
        weights = np.where(weights * spreads >= _LEAST_SHARE * (weights @ spreads), weights, 0)
        if np.count_nonzero(weights) < 2:
            return results[int(weights.argmax())]
        weights /= weights.sum()
        total = weighted_sum(
            [x for x, weight in zip(scorers, weights, strict=True) if weight], weights[weights > 0].tolist()
        )
        return self._calibrated(weighted(results, weights), total)

    def _calibrated(self, members: list[Member], scorer: Scorer) -> Result:
        """Platt's scaling, on the validation part's links and non-links."""
        outputs, labels = self.on_part(scorer, "validation")
        scale, shift = _logistic(outputs, labels[:, 0]).tolist()
        return Result(Blend(members=members, scale=max(scale, 1e-3), shift=shift), scorer)

    def _shortlists(self, scorers: Sequence[Scorer]) -> list[np.ndarray]:
        """For each source of the validation part, the members' scores `[sources, candidates, members]` of its best
        candidates and of a sample of the others; the log of how many each stands for; and the mean scores of its links.
        """
        rng, found = np.random.default_rng(0), []
        for block in in_blocks(self.prepared.rankings["validation"]):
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
    """Those under which a softmax over a source's candidates gives its links the most; and the scores' spreads."""

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = listed @ weights + log_counts
        totals = special.logsumexp(logits, 1, keepdims=True)
        expected = np.exp(logits - totals).ravel() @ listed.reshape(-1, len(weights))
        return totals.sum() - of_links.sum(0) @ weights + weights @ weights, expected - of_links.sum(0) + 2 * weights

    members = listed.shape[2]
    fit = optimize.minimize(loss, np.full(members, 1 / members), jac=True, bounds=[(0, None)] * members)
    return fit.x, listed.std(1).mean(0)


def _logistic(table: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """A weight of zero or more for each column, and then a shift."""
    table = np.column_stack([table, np.ones(len(table))])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, penalised = table @ weights, np.r_[weights[:-1], 0]
        total = -special.log_expit(logits * (2 * linked - 1)).sum() + penalised @ penalised / 2
        return total, (special.expit(logits) - linked) @ table + penalised

    bounds = [(0, None)] * (table.shape[1] - 1) + [(-50, 50)]
    return optimize.minimize(loss, np.zeros(table.shape[1]), jac=True, bounds=bounds).x
