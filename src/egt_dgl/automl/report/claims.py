"""A claim is a sentence on what a model achieved. Each says no more than the test split shows."""

import math

from egt_dgl.automl.conformal import COVERAGE
from egt_dgl.automl.metadata import ModelMetadata
from egt_dgl.metrics import METRICS
from egt_dgl.tasks import find_task

_FEWEST_ITEMS, _FEWEST_OF_A_CLASS = 100, 10  # from which calibration can be judged
_FEWEST_VALUES = 20  # from which the share within their intervals means something
_CALIBRATED = 0.05  # the largest expected calibration error that deserves the word


def beats_trivial(metadata: ModelMetadata) -> bool:
    """Say whether the whole interval of the test score is better than the score of the best constant."""
    trivial, ends = metadata.scores["trivial"], metadata.intervals.get("test")
    direction = METRICS[metadata.metric].direction
    return trivial is not None and ends is not None and min(direction * (x - trivial) for x in ends) > 0


def of_the_graph(metadata: ModelMetadata) -> str:
    """Say whether the graph helped. A model that is no better than a constant has not been helped by anything."""
    assert metadata.lead_of_graph is not None
    low, high = sorted(METRICS[metadata.metric].direction * x for x in metadata.lead_of_graph)
    if high <= 0:
        return "The graph did not help"
    return "The graph helped" if low > 0 and beats_trivial(metadata) else "The graph made no clear difference"


def of_probabilities(metadata: ModelMetadata) -> list[str]:
    """Say how far the probabilities can be taken at face value."""
    if find_task(metadata.task).predicts_links:
        return ["The probabilities rank the pairs; they are not the chances that the links will form"]
    error, bins = metadata.diagnostics.calibration_error, metadata.diagnostics.reliability
    if error is None:
        return []
    count = sum(items for items, _, _ in bins)
    if metadata.objective == "classes":
        rarer = sorted([0, 0, *(row["items"] for row in metadata.by_class)])[-2]
    else:
        positives = round(sum(items * share for items, _, share in bins))
        rarer = min(positives, count - positives)
    if count < _FEWEST_ITEMS or rarer < _FEWEST_OF_A_CLASS:
        return ["There are too few test labels of each class to tell whether the probabilities are calibrated"]
    if error <= _CALIBRATED:
        return [f"The probabilities are calibrated: on test they are off by {error:.3f} on average"]
    by_chance = sum(math.sqrt(2 / math.pi * items * said * (1 - said)) for items, said, _ in bins) / count
    if error <= 2 * by_chance:
        return [
            f"On test the probabilities are off by {error:.3f} on average, which chance can explain on so few labels"
        ]
    return [f"The probabilities are not calibrated: on test they are off by {error:.3f} on average"]


def of_prediction_intervals(metadata: ModelMetadata) -> list[str]:
    """Say how many test values the prediction intervals held, and for several targets how far those differ."""
    coverage, name = metadata.diagnostics.coverage, f"{COVERAGE:.0%} prediction intervals"
    if coverage is None:
        return []
    targets = [row for row in metadata.by_class if row.get("coverage") is not None]
    count = sum(row["items"] for row in targets)
    if targets and count < _FEWEST_VALUES:
        return [f"The {name} hold {round(coverage * count)} of the {count} test values, which are too few to judge by"]
    shares = [row["coverage"] for row in targets]
    spread = f", from {min(shares):.0f}% to {max(shares):.0f}% by target" if shares[1:] else ""
    return [f"The {name} hold {coverage:.0%} of the test values{spread}"]
