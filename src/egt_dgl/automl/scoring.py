"""Score a saved model on new labels or new links, by the code that scored its test split."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from egt_dgl.automl.ensemble import Result
from egt_dgl.automl.held_out import HeldOut
from egt_dgl.automl.link_prediction import LinkPrediction
from egt_dgl.automl.prediction import Prediction
from egt_dgl.automl.report.evaluation import reported_metrics, score_with_interval
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import InputError, warn
from egt_dgl.metrics import METRICS


def score_labels(prediction: Prediction, labelled: Dataset, items: np.ndarray) -> pd.DataFrame:
    """Return the table of `Predictor.evaluate` for those of `items` that have a label in `labelled`."""
    metadata, name = prediction.metadata, labelled.name
    if not labelled.labelled.any():
        raise InputError(f"{name} has no labels to score; name their column with --label")
    labels, names = _in_the_models_terms(labelled, metadata.objective, metadata.label_names)
    data = prediction.data.unscaled.with_targets(labels=labels, names=names, metric=metadata.metric)
    if not len(items := items[data.labelled[items]]):
        raise InputError(f"{name} has no label that the model did not learn from; to score some anyway, pass --ids")
    prediction.warn_of_drift(items)
    result, unseen = prediction.result(items), len(names) - len(metadata.label_names)
    if unseen and result.outputs.ndim == 2:  # Those classes are never predicted.
        logits = np.pad(result.outputs, ((0, 0), (0, unseen)), constant_values=-100)
        adjustments = [[*x.logit_adjustment, *[0] * unseen] if x.logit_adjustment else [] for x in result.ensembles]
        ensembles = [
            x.model_copy(update={"logit_adjustment": y}) for x, y in zip(result.ensembles, adjustments, strict=True)
        ]
        result = Result(logits, ensembles, result.choice)
    part = HeldOut(data, items, metadata.scalings, metadata.plain_settings)
    return _table(prediction, part, result, reported_metrics(part), len(items))


def _in_the_models_terms(data: Dataset, objective: str, trained: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Return the labels and their names, in the model's order. Classes that it does not know come last."""
    own = list(data.label_names)
    if objective == data.objective == "classes":
        unseen = [own[index] for index in np.unique(data.labels[data.labelled]) if own[index] not in trained]
        if unseen:
            warn(f"{data.name}: the model has never seen the class {unseen[0]!r}, so those items count as errors")
        codes = pd.Index([*trained, *unseen]).get_indexer(pd.Index(own))
        return np.where(data.labelled, codes[data.labels], -1), [*trained, *unseen]
    if "classes" in (objective, data.objective) or not (len(own) == len(trained) == 1 or set(own) & set(trained)):
        raise InputError(
            f"{data.name}: its labels are not the model's, which are {', '.join(trained[:5])}; see --label"
        )
    table = pd.DataFrame(data.labels, columns=own if len(trained) > 1 or own[1:] else trained)
    return table.reindex(columns=trained).to_numpy(float), list(trained)


def score_links(prediction: LinkPrediction, pairs: np.ndarray) -> pd.DataFrame:
    """Return the table of `Predictor.evaluate` for those of `pairs` that the model could suggest."""
    part = prediction.held_out(pairs)
    result, metrics = prediction.result(part.items), [x for x in reported_metrics(part) if METRICS[x].is_ranking]
    return _table(prediction, part, result, metrics, len(part.answers(result, metrics[0]).labels))


def _table(prediction: Prediction, part: HeldOut, result: Result, metrics: Sequence[str], count: int) -> pd.DataFrame:
    reported = {prediction.metadata.metric: prediction.metadata.scores} | prediction.metadata.metrics
    rows = {x: score_with_interval(part, result, x) | {"reported": reported.get(x, {}).get("test")} for x in metrics}
    return pd.DataFrame(rows, dtype=float).T.assign(items=count)
