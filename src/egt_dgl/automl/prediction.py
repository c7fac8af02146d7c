"""A trained model at work on one data set. Only the members of its blend are run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from torch import Tensor

from egt_dgl.automl.metadata import ModelMetadata
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import InputError
from egt_dgl.methods.blend import NETWORK, Blend, Member
from egt_dgl.methods.method import Arrays, Evidence, Outputs
from egt_dgl.methods.scorer import weighted_sum
from egt_dgl.nn.models.architectures import find_architecture
from egt_dgl.nn.models.model import Model
from egt_dgl.tasks import find_task
from egt_dgl.tasks.link import LinkLoader
from egt_dgl.tasks.loader import Loader
from egt_dgl.tasks.objectives import OBJECTIVES
from egt_dgl.tasks.suggestions import checked_pairs, suggest_links
from egt_dgl.tasks.task import item_table
from egt_dgl.training.memory import has_many_classes, likeliest_classes
from egt_dgl.training.preparation import evidence_of, label_inputs

SHARED = "shared"
"""The group of a model's arrays that holds `Evidence.shared`. The others are named after their methods."""


@dataclass(eq=False)
class Prediction:
    metadata: ModelMetadata
    network: Model
    arrays: Mapping[str, Arrays]
    blend: Blend
    data: Dataset  # as in training, and unscaled
    known: np.ndarray  # the nodes whose labels are inputs

    @cached_property
    def loader(self) -> Loader:
        metadata, architecture = self.metadata, find_architecture(self.metadata.model)
        settings = self.network.settings.updated({"noise": 0, "sampled_evaluation": False})
        labels = label_inputs(self.data, self.known, metadata.scalings, architecture, settings)
        arguments = metadata.scalings.apply(self.data), architecture, settings, (metadata.seed, 0)
        return find_task(metadata.task).loader(*arguments, next(self.network.parameters()).device, known_labels=labels)

    @cached_property
    def vectors(self) -> Tensor:
        vectors = self.loader.embed_all(self.network, self.known)
        self._check(bool(vectors.isfinite().all()))
        return vectors

    @cached_property
    def _evidence(self) -> Evidence:
        evidence = evidence_of(self.data, self.known, self.metadata.scalings)
        return replace(evidence, shared=self.arrays.get(SHARED, {}), directed=self.network.settings.directed_scores)

    def _of_method(self, member: Member, items: np.ndarray) -> Outputs:
        method = next(x for x in find_task(self.metadata.task).methods if x.name == member.name)
        return method.outputs(self.arrays.get(member.name, {}), member.option, self._evidence, items)

    def outputs(self, items: np.ndarray | None = None) -> np.ndarray:
        """The blend's, for all items; or in one pass for some, whose labels are not known."""
        found = {}
        for member in self.blend.members:
            if member.name != NETWORK:
                found[member.name] = self._of_method(
                    member, np.arange(len(self.data.item_ids)) if items is None else items
                )
            else:
                vectors = self.vectors if items is None else self.loader.embed(self.network, items)
                found[NETWORK] = self.network.classifier(vectors).float().cpu().numpy()
        outputs = self.blend.of(self.metadata.objective, found)
        self._check(bool(np.isfinite(outputs).all()))
        return outputs

    def table(self, pairs: ArrayLike | None, top: int) -> pd.DataFrame:
        metadata, data = self.metadata, self.data
        if not find_task(metadata.task).has_labels:
            return self._links(pairs, top)
        if pairs is not None:
            raise InputError(f"pairs are for link models, but this is a {metadata.task} model")
        first, *others = self.blend.members
        is_large = has_many_classes(metadata.objective, len(data.item_ids), len(metadata.label_names))
        if not is_large or others or first.name != NETWORK:
            columns = OBJECTIVES[metadata.objective].columns
            return item_table(data, columns(self.outputs(), metadata.label_names, self.blend, metadata.scalings))
        classes, chances = likeliest_classes(self.network.classifier, self.vectors, 3, first.scale)
        names, found = np.array(metadata.label_names, object), dict[str, np.ndarray]()
        for rank, end in enumerate(("", "_2", "_3")):
            found |= {f"prediction{end}": names[classes[:, rank]], f"probability{end}": chances[:, rank]}
        return item_table(data, found)

    def _links(self, pairs: ArrayLike | None, top: int) -> pd.DataFrame:
        assert isinstance(self.loader, LinkLoader)
        members = self.blend.members
        scorers = [
            self.loader.scorer(self.network, self.vectors) if x.name == NETWORK else self._of_method(x, self.known)
            for x in members
        ]
        scorer = weighted_sum(scorers, [self.blend.scale * x.weight for x in members], self.blend.shift)
        if pairs is None:
            pairs, scores = suggest_links(self.data, self.network.settings, scorer, top)
        else:
            scores = scorer.pairs(pairs := checked_pairs(np.asarray(pairs), self.data)).numpy()
        source, target = self.data.item_ids[pairs]
        return pd.DataFrame({"source": source, "target": target, "probability": special.expit(scores.astype(float))})

    def _check(self, is_finite: bool) -> None:
        if not is_finite:
            cause = "its features lie far outside those of training"
            raise InputError(f"{self.data.name}: the model's output is not finite; {cause}")
