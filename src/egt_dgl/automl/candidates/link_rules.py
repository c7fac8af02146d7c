"""Learn which paths of one or two relations imply another, as AMIE does (Galárraga et al. 2013).

A step is a relation, followed along or against its direction, or else staying in place. A rule is two steps and the
relation that they imply. Its confidence is the share of such paths whose ends have that relation.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.automl.candidates.base import Candidate, MaskedData, Skipped, cached_without_labels
from egt_dgl.automl.candidates.link_scorers import of_product, space_of
from egt_dgl.tasks.known_links import known_links
from egt_dgl.tasks.scorer import Scorer

_RULES_OF_A_RELATION, _PRIOR_PATHS = 40, 10
_MOST_STEPS = 4 * 10**6  # from the ends of the sampled links, in the search for rules


@cached_without_labels
def _steps(data: MaskedData) -> sparse.csr_matrix:
    """Return a matrix whose row `step * nodes + node` holds the nodes that the step leads to. The last step stays."""
    space = space_of(data)
    links = known_links(data.unscaled, space)
    blocks = [space.matrix(links), *[space.matrix(space.reversed(links))] * space.ordered]
    return sparse.vstack([*blocks, sparse.identity(space.num_nodes, bool)], "csr", np.float32)


def _by_node(steps: sparse.csr_matrix) -> sparse.csr_matrix:
    """Rearrange `_steps`, so that a node's row holds `step * nodes + other` for each step from it to another."""
    entries, nodes = steps.tocoo(), steps.shape[1]
    start = entries.row % nodes
    return sparse.csr_matrix((entries.data, (start, entries.row - start + entries.col)), steps.shape[::-1])


@dataclass(frozen=True, eq=False, kw_only=True)
class PathRules(Candidate):
    """Path rules score a triple by the confidences of the rules that imply it, summed over their paths."""

    def fit(self, data: MaskedData) -> Self:
        """Find each relation's best rules, from the paths between the ends of a sample of the links."""
        if not (space := space_of(data)).num_relations:
            raise Skipped("the links have no relations")
        nodes, steps, relations = space.num_nodes, _steps(data), space.num_relations
        leaving, arriving, stay = _by_node(steps), steps.T.tocsr(), steps.shape[0] // nodes - 1
        links = np.random.default_rng(data.seed).permutation(np.array(steps[: relations * nodes].nonzero()), axis=1)
        costs = leaving.getnnz(1)[links[0] % nodes] + arriving.getnnz(1)[links[1]]
        sample = links[:, : max(1, np.searchsorted(costs.cumsum(), _MOST_STEPS))]

        def table(name: str, rows: sparse.csr_matrix) -> pd.DataFrame:
            link, cell = rows.nonzero()
            return pd.DataFrame({"link": link, "middle": cell % nodes, name: cell // nodes})

        paths = table("first", leaving[sample[0] % nodes]).merge(table("second", arriving[sample[1]]))
        paths["relation"] = sample[0, paths["link"]] // nodes
        is_itself = (paths["first"] == paths["relation"]) & (paths["second"] == stay)
        rules = paths[(paths["first"] != stay) & ~is_itself].value_counts(["relation", "first", "second"], sort=False)
        rules = rules[rules > 1].reset_index(name="support")
        if rules.empty:
            raise Skipped("no path of relations implies another")
        # All paths of two steps are counted by their middle nodes.
        by_step = sparse.csr_matrix(steps.getnnz(1).reshape(-1, nodes), dtype=float)
        back = np.r_[np.roll(np.arange(stay), relations if space.ordered else 0), stay]
        counts = np.ravel((by_step[back] @ by_step.T)[rules["first"], rules["second"]])
        rules["confidence"] = rules["support"] / (counts * sample.shape[1] / links.shape[1] + _PRIOR_PATHS)
        best = rules.sort_values("confidence", ascending=False, kind="stable").groupby("relation")
        best = best.head(_RULES_OF_A_RELATION)
        return replace(self, state={x: best[x].to_numpy() for x in ("relation", "first", "second", "confidence")})

    def predict(self, data: MaskedData, items: np.ndarray) -> Scorer:
        """Return a scorer for all triples, whatever the `items`."""
        nodes, steps, rules = data.unscaled.num_nodes, _steps(data), self.state
        shape, numbers = (space_of(data).num_relations, len(rules["relation"])), np.arange(len(rules["relation"]))
        of_relation = sparse.csr_matrix((rules["confidence"], (rules["relation"], numbers)), shape, np.float32)

        def first_steps(queries: np.ndarray) -> sparse.csr_matrix:
            applied = of_relation[queries // nodes].tocoo()
            reached = steps[rules["first"][applied.col] * nodes + queries[applied.row] % nodes].tocoo()
            cells = applied.row[reached.row], rules["second"][applied.col[reached.row]] * nodes + reached.col
            return sparse.csr_matrix((applied.data[reached.row], cells), (len(queries), steps.shape[0]))

        return of_product(data, first_steps, steps.T.tocsr(), 0.02)
