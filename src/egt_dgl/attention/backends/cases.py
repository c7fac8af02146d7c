"""The cases of the edge kernel that `egt check` runs."""

from egt_dgl.attention.activations import ACTIVATIONS
from egt_dgl.attention.backends.call import Case
from egt_dgl.attention.scores import DOT, GAT, GATV2, GIVEN, NO_SCORE, Score


def _bare(score: Score, activation: str) -> Case:
    return Case(score.name, activation, ("v", *score.needs))


def _full(score: Score, activation: str) -> Case:
    operands = ("v", *score.needs, *score.takes, "edge_weight")
    return Case(score.name, activation, operands, dropout=True, clamp=score.formula is not None, gives="both")


CASES = [
    *(_bare(DOT, activation) for activation in ACTIVATIONS),
    *(_bare(score, activation) for score in (GAT, GATV2) for activation in ("sigmoid", "softmax")),
    *(_full(score, activation) for score in (DOT, GAT, GATV2) for activation in ("sigmoid", "softmax")),
    *(_bare(score, "identity")._replace(gives="weights") for score in (DOT, GAT, GATV2)),
    _bare(GIVEN, "softmax")._replace(gives="weights"),
    *(make(score, "identity") for score in (GIVEN, NO_SCORE) for make in (_bare, _full)),
]
"""Each activation; each score, bare and with all that it takes; and the steps of `steps.py`."""
