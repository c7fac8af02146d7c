"""Inductive validation scores a node as if it and its neighbours had not been in the graph of training.

Hiding the known labels does not make a held-out node new: a model that has enough features recognises the neighbours
that it was trained on, and so recalls their labels. Nodes of a new graph have no such neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from egt_dgl.automl.candidates.base import Candidate, MaskedData
from egt_dgl.automl.candidates.nodes import degree_columns
from egt_dgl.automl.candidates.propagation import neighbour_mean
from egt_dgl.automl.ensemble import binary_targets, scale_logits
from egt_dgl.datasets.edges import keep_edges

_FOLDS, _CUT_SHARE, _MOST_NODES = 8, 0.25, 3000


def inductive_folds(data: MaskedData, nodes: np.ndarray) -> list[np.ndarray]:
    """Deal as many of `nodes` as fit into folds, so that a fold and its neighbours are at most a quarter of all."""
    near, most = neighbour_mean(data), _CUT_SHARE * data.unscaled.num_nodes
    folds: list[list[int]] = [[]]
    cut: set[int] = set()
    for node in np.random.default_rng(data.seed).permutation(nodes)[:_MOST_NODES].tolist():
        own = {node, *near.indices[near.indptr[node] : near.indptr[node + 1]].tolist()}
        if len(own) > most:
            continue
        if len(cut) + len(own - cut) > most:
            if len(folds) == _FOLDS:
                break
            folds.append([])
            cut = set()
        folds[-1].append(node)
        cut |= own
    return [np.sort(fold) for fold in folds if fold]


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossFitted(Candidate):
    """A cross-fitted candidate stands in for another on the nodes of `folds`, with a copy fitted for each fold.

    Attributes:
        candidate: The candidate that it stands in for.
        folds: What `inductive_folds` returned.
        copies: The copies, each fitted with its fold's nodes and their neighbours cut out of the graph.
        scale: Brings the copies' logits to the spread of the candidate's, so that one temperature suits both.
    """

    candidate: Candidate
    folds: Sequence[np.ndarray]
    copies: Sequence[Candidate] = ()
    scale: float = 1

    @classmethod
    def of(cls, candidate: Candidate, folds: Sequence[np.ndarray]) -> Self:
        """Stand in for `candidate`, under its name."""
        own = {key: getattr(candidate, key) for key in ("name", "hyperparameter", "uses_labels")}
        return cls(candidate=candidate, folds=folds, **own)

    def fit(self, data: MaskedData) -> Self:
        """Fit a copy for each fold. It is shown the degrees of the whole graph, as the cut lowers them all."""
        copies = []
        for fold in self.folds:
            is_kept = np.ones(data.unscaled.num_nodes, bool)
            is_kept[np.r_[fold, neighbour_mean(data)[fold].indices]] = False
            rest = data.keeping(is_kept[data.known])
            graph = keep_edges(rest.unscaled, is_kept[rest.unscaled.edges].all(0))
            cut = replace(rest, unscaled=graph, label_free_cache={degree_columns: degree_columns(data)})
            copies.append(self.candidate.refit(cut))
        fitted, nodes = replace(self, copies=copies), np.concatenate(self.folds)
        own, wanted = (_spread(x.predict(data, nodes), data.unscaled.objective) for x in (fitted, self.candidate))
        return replace(fitted, scale=wanted / own if own else 1)

    def predict(self, data: MaskedData, items: np.ndarray) -> np.ndarray:
        """Predict on the whole graph, for each of `items` with the copy of its fold."""
        outputs = np.full((len(items), len(data.unscaled.label_names)), np.nan, np.float32)
        for fold, copy in zip(self.folds, self.copies, strict=True):
            if (rows := np.isin(items, fold)).any():
                outputs[rows] = copy.predict(data, items[rows])
        return scale_logits(outputs, self.scale, binary_targets(data.unscaled.targets))


def _spread(logits: np.ndarray, objective: str) -> float:
    return float((logits - logits.mean(1, keepdims=True) if objective == "classes" else logits).std(0).mean())
