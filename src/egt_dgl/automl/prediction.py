"""One code path predicts, both for the user and for the scores of the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy import special

from egt_dgl.automl.candidates import CANDIDATES
from egt_dgl.automl.candidates.base import Arrays, Candidate, MaskedData
from egt_dgl.automl.candidates.network import Network
from egt_dgl.automl.candidates.propagation import label_coverage
from egt_dgl.automl.ensemble import NETWORK, Ensemble, Member, Outputs, Result, binary_targets
from egt_dgl.automl.metadata import ModelMetadata
from egt_dgl.errors import InputError, warn
from egt_dgl.tasks import find_task
from egt_dgl.tasks.task import item_table
from egt_dgl.training import memory


@dataclass(frozen=True, eq=False)
class Prediction:
    """A prediction applies a trained model to one data set. It runs only the candidates that it needs, each once.

    Attributes:
        metadata: The model's description, with its ensembles.
        network: Its network, unless that failed in training.
        states: The other candidates' states, by their names.
        data: The data as it was in training, with the labels that are inputs.
        stand_ins: Candidates that take the place of those of their names, for an inductive score.
    """

    metadata: ModelMetadata
    network: Network | None
    states: Mapping[str, Arrays]
    data: MaskedData
    stand_ins: Mapping[str, Candidate] = field(default_factory=dict)
    _outputs: dict[tuple[str, bool, bytes], Outputs] = field(default_factory=dict, init=False)

    def result(self, items: np.ndarray, ensembles: Sequence[Ensemble] | None = None) -> Result:
        """Predict for `items`, which are sorted and distinct, each with the ensemble that suits the labels near it.

        Args:
            items: The indices of the nodes or graphs.
            ensembles: Others than the model's own, such as one candidate alone.
        """
        ensembles, is_binary = ensembles or self.metadata.ensembles, binary_targets(self.metadata)
        if self._has_many_classes:
            return Result(self._likeliest(items, ensembles[0], 1)[0][:, 0], ensembles)
        choice = self.choice(items, ensembles)
        outputs = np.zeros((len(items), len(self.metadata.label_names)), np.float32)
        for index in np.unique(choice):
            ensemble, rows = ensembles[index], choice == index
            of_members = {x.name: self.outputs_of(x, items, ensemble.hides_labels)[rows] for x in ensemble.members}
            outputs[rows] = ensemble.combine(of_members, is_binary)
        self.check_finite(outputs)
        return Result(outputs, ensembles, choice)

    def choice(self, items: np.ndarray, ensembles: Sequence[Ensemble]) -> np.ndarray:
        """Return for each item the index of the first ensemble whose `min_label_coverage` it has."""
        if not (ensembles[1:] and len(self.data.known)):
            return np.full(len(items), len(ensembles) - 1)
        coverage = label_coverage(self.data, items, self.metadata.label_hops)
        return (coverage[:, None] >= [x.min_label_coverage for x in ensembles]).argmax(1)

    def outputs_of(self, member: Member, items: np.ndarray, hides_labels: bool = False) -> Outputs:
        """Return one candidate's raw outputs."""
        candidate = self._candidate(member)
        key = member.name, hides_labels and candidate.uses_labels, items.tobytes()
        if key not in self._outputs:
            self._outputs[key] = candidate.predict(self.data.without_labels if key[1] else self.data, items)
        return self._outputs[key]

    def _candidate(self, member: Member) -> Candidate:
        if member.name in self.stand_ins:
            return self.stand_ins[member.name]
        if member.name == NETWORK and self.network:
            return self.network
        blank = next(x for x in CANDIDATES[find_task(self.metadata.task).unit] if x.name == member.name)
        return replace(blank, hyperparameter=member.hyperparameter, state=self.states.get(member.name, {}))

    def table(self, items: np.ndarray | None, pairs: ArrayLike | None, top: int) -> pd.DataFrame:
        """Return the table of `Predictor.predict`: for these `items` in their order, or for all in the file's."""
        if pairs is not None:
            raise InputError(f"pairs are for link models, but this is a {self.metadata.task} model")
        data = self.data.unscaled
        self.warn_of_drift(items)
        if items is None:
            return item_table(data, self._columns(np.arange(len(data.item_ids))))
        distinct, rows = np.unique(items, return_inverse=True)
        keys = pd.DataFrame({"id": data.item_ids}) if data.targets.keys is None else data.targets.keys
        columns = pd.DataFrame(self._columns(distinct)).iloc[rows]
        return pd.concat([x.reset_index(drop=True) for x in (keys.iloc[items], columns)], axis=1)

    def _columns(self, items: np.ndarray) -> dict[str, np.ndarray]:
        names, is_binary = self.metadata.label_names, binary_targets(self.metadata)
        found: dict[str, np.ndarray] = {}
        if self._has_many_classes:
            classes, chances = self._likeliest(items, self.metadata.ensembles[0], 3)
            for rank, end in enumerate(("", "_2", "_3")):
                found[f"prediction{end}"] = class_values(names)[classes[:, rank]]
                found[f"probability{end}"] = chances[:, rank]
            return found

        def add(kind: str, values: np.ndarray, which: Any = True) -> None:
            for index in np.flatnonzero(np.broadcast_to(which, len(names))):
                found[f"{kind}_{names[index]}" if names[1:] else kind] = values[:, index]

        result, in_units = self.result(items), self.metadata.scalings.in_units
        if is_binary is None:
            found["prediction"] = class_values(names)[result.adjusted.argmax(1)]
            add("probability", special.softmax(result.outputs, 1))
            return found
        add("probability", special.expit(result.outputs), is_binary)
        if result.per_item("logit_adjustment") is not None:  # The answer is then not the likelier one.
            add("prediction", (result.adjusted > 0).astype(int), is_binary)
        add("prediction", in_units(result.outputs), ~is_binary)
        if (margins := result.per_item("margins")) is not None:
            add("low", in_units(result.outputs - margins), ~is_binary)
            add("high", in_units(result.outputs + margins), ~is_binary)
        return found

    @property
    def _has_many_classes(self) -> bool:
        """Say whether all items' logits would not fit into memory. Only a network predicts that many."""
        shape = len(self.data.unscaled.item_ids), len(self.metadata.label_names)
        return memory.has_many_classes(self.metadata.objective, *shape) and self.metadata.members.keys() == {NETWORK}

    def _likeliest(self, items: np.ndarray, ensemble: Ensemble, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `[items, count]` classes, the likeliest first, and their probabilities."""
        assert self.network and self.network.module
        classes, chances = np.zeros((len(items), count), np.int64), np.zeros((len(items), count), np.float32)
        vectors, rows = (
            self.network.embed(self.data, items),
            1 + memory.OUTPUTS_AT_ONCE // len(self.metadata.label_names),
        )
        for block in (slice(start, start + rows) for start in range(0, len(items), rows)):
            logits = self.network.module.classifier(vectors[block]).float().cpu().numpy()
            self.check_finite(logits)
            result = Result(ensemble.combine({NETWORK: logits}, None), [ensemble])
            classes[block] = torch.from_numpy(result.adjusted).topk(count).indices
            chances[block] = np.take_along_axis(special.softmax(result.outputs, 1), classes[block], 1)
        return classes, chances

    def warn_of_drift(self, items: np.ndarray | None) -> None:
        """Warn if the inputs of `items` differ from those of training. By default, look at those without a label."""
        everything = np.arange(len(self.data.unscaled.item_ids))
        items = np.setdiff1d(everything, self.data.known) if items is None else items
        for sentence in self.metadata.scalings.drift(self.data.unscaled, items if len(items) else everything):
            warn(sentence)

    def check_finite(self, outputs: np.ndarray) -> None:
        """Refuse outputs that hold an infinity or a NaN."""
        if not np.isfinite(outputs).all():
            cause = "its features lie far outside those of training"
            raise InputError(f"{self.data.unscaled.name}: the model's output is not finite; {cause}")


def class_values(names: Sequence[str]) -> np.ndarray:
    """Return the classes as text, but true and false as themselves."""
    is_boolean = sorted(name.casefold() for name in names) == ["false", "true"]
    return np.array([name.casefold() == "true" for name in names]) if is_boolean else np.array(names, object)
