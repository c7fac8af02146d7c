"""The metadata describes a trained model, and is saved as model.json."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from egt_dgl.automl.ensemble import NETWORK, Ensemble, Member
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.schema import Schema
from egt_dgl.datasets.targets import Objective
from egt_dgl.errors import match_name
from egt_dgl.metrics import METRICS, metric_name
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.settings import Settings
from egt_dgl.tasks import find_task
from egt_dgl.tasks.scaling import Scaling
from egt_dgl.tasks.scalings import Scalings
from egt_dgl.tasks.split_summary import SplitSummary

_FLOAT32 = np.finfo(np.float32)

Scores = dict[str, float | None]
Row = dict[str, Any]
"""A row of a table holds its cells by their columns' names."""


class Columns(BaseModel):
    """The columns name the features that a model was trained on."""

    names: list[str]
    numeric: int | None
    categorical: bool

    @classmethod
    def of(cls, features: Features) -> "Columns":
        """Describe these features."""
        return cls(names=list(features.names), numeric=features.numeric, categorical=features.categorical)


class Diagnostics(BaseModel):
    """The diagnostics show how the errors fall on the test split."""

    calibration_error: float | None = None  # the expected one, over ten bins of probability
    reliability: list[tuple[int, float, float]] = []  # each bin's items, mean probability, and share that came true
    confused: list[int] = []  # the commonest classes
    confusion: list[list[int]] = []  # a row for each of those as the truth, and a column as the prediction
    coverage: float | None = None  # the share of a regression's targets within their intervals
    points: list[tuple[float, float]] = []  # some predictions of its first target, and the truths


class ModelMetadata(BaseModel):
    """The metadata is all of a model but its weights. `model` names its network, and `ensembles` say what predicts."""

    model_config = ConfigDict(populate_by_name=True)

    model: Annotated[str, AfterValidator(lambda name: match_name("model", name, MODELS))]
    task: Annotated[str, AfterValidator(lambda name: find_task(name).name)]
    objective: Objective
    label_names: list[str]
    is_binary: list[bool] = []  # for each target, where binary labels stand beside numeric ones
    settings: dict[str, Any]
    features: Columns
    edge_features: Columns | None
    graph_features: Columns | None = None  # such as the solvent in which a molecule was measured
    scalings: Scalings
    reading: dict[str, Any]
    metric: Annotated[str, AfterValidator(metric_name)]
    scores: Scores  # in `metric`: the model's, and the baselines'
    epoch: int  # the network's best; 0 if it failed, and was not saved
    seed: int
    versions: dict[str, str]
    device: str | None  # where it was trained, or its training ended
    folds: list[Scores] = []  # each fold's scores in a cross-validation; the model is the first's
    metrics: dict[str, Scores] = {}  # each metric that suits the labels, on validation and test
    by_class: list[Row] = []
    no_graph: str | None = None  # the learner behind the score of that name
    tried: list[Row] = []  # the networks and the other candidates
    interrupted: bool = False
    command: str | None = None  # a hash of the data and the options of `egt train`, by which --resume knows its own
    split_summary: SplitSummary | None = None
    one_way_edges: bool | None = None  # whether the graph of training had any; None where that was not stored
    activation_weights: list[float] = []  # by which a user's own activation is known again
    ensembles: list[Ensemble] = Field(default=[Ensemble()], min_length=1)  # see `label_conditions`
    label_hops: int = Field(default=0, ge=0, le=100)  # over which a node's label coverage is measured
    network_only: bool = False  # whether the user named the network, so that nothing else could be selected
    refitted: bool = False  # to all labels, after it was scored
    intervals: dict[str, tuple[float, float]] = {}  # of the test scores among `scores`
    lead_of_graph: tuple[float, float] | None = None  # the interval of the test score less that of `no_graph`
    diagnostics: Diagnostics = Diagnostics()
    curves: dict[str, list[float]] = {}
    from_smiles: bool = False
    rdkit_counts: bool = False  # see `molecule_descriptors`
    edges: int = 0  # in the data of training

    @property
    def data_schema(self) -> Schema | None:
        """Return the schema of the tables of training, if the data came from tables."""
        return Schema.model_validate(self.reading["schema"]) if "schema" in self.reading else None

    @property
    def members(self) -> dict[str, Member]:
        """Return the candidates that are in any of the ensembles, by name."""
        ensembles = [*self.ensembles, *filter(None, [self.ensembles[0].for_new_sources])]
        return {member.name: member for ensemble in ensembles[::-1] for member in ensemble.members}

    @property
    def plain_settings(self) -> Settings:
        """Return the settings of the training, but for a user's own activation, whose code is not stored."""
        return Settings().updated({**self.settings, "activation": "sigmoid"})

    @property
    def delivered(self) -> str:
        """Say in words what predicts; for a node model, where labels are as near as in training."""
        return self.in_words(self.ensembles[0])

    def in_words(self, ensemble: Ensemble) -> str:
        """Name an ensemble's members and their weights."""
        names = [self.model if x.name == NETWORK else x.name for x in ensemble.members]
        parts = [f"{name} ({x.weight:.0%})" for name, x in zip(names, ensemble.members, strict=True)]
        return names[0] if len(names) == 1 else f"an ensemble of {', '.join(parts[:-1])} and {parts[-1]}"

    @model_validator(mode="after")
    def _parts_agree(self) -> "ModelMetadata":
        if (place := next(_not_finite(self.model_dump(), ""), None)) is not None:
            raise ValueError(f"{place[1:]} holds a number that is not finite")
        if not {"validation", "test", "trivial"} <= self.scores.keys() or not self.metrics.keys() <= METRICS.keys():
            raise ValueError("its scores are incomplete, or in an unknown metric")
        scalings, targets = self.scalings, len(self.label_names)
        if (scalings.nodes is None) != (self.features.numeric is None):
            raise ValueError("scalings.nodes does not go with features.numeric")
        if (scalings.targets is None) == (self.objective in ("regression", "mixed")):
            raise ValueError(f"scalings.targets does not go with the objective {self.objective!r}")
        if (scalings.ids is None) == bool(self.settings.get("id_embedding")):
            raise ValueError("scalings.ids does not go with the setting id_embedding")
        if (scalings.graphs is None) == bool(self.settings.get("fingerprints")):
            raise ValueError("scalings.graphs does not go with the setting fingerprints")
        for ensemble in self.ensembles:
            rows = [ensemble.logit_adjustment, ensemble.margins, *(x.shift for x in ensemble.members)]
            if {len(self.is_binary), *map(len, rows)} - {0, targets}:
                raise ValueError(f"the numbers in its ensemble do not fit {targets:,} classes or targets")
        _check_scaling("targets", scalings.targets, targets, targets)
        _check_scaling("nodes", scalings.nodes, self.features.numeric, len(self.features.names))
        if self.edge_features:
            _check_scaling("edges", scalings.edges, self.edge_features.numeric, len(self.edge_features.names))
        return self


def _not_finite(value: object, place: str) -> Iterator[str]:
    """Yield the keys that lead to each number that is not finite."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _not_finite(item, f"{place}.{key}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _not_finite(item, place)
    elif isinstance(value, float) and not math.isfinite(value):
        yield place


def _check_scaling(name: str, scaling: Scaling | None, numeric: int | None, columns: int) -> None:
    if scaling is None:
        return
    if (len(scaling.centre), len(scaling.spread)) != (numeric, columns) or len(scaling.centre) > columns:
        raise ValueError(
            f"scalings.{name} has {len(scaling.centre):,} centres and {len(scaling.spread):,} spreads, "
            f"which do not fit {columns:,} columns of which {numeric or 0:,} are numeric"
        )
    if min(scaling.spread, default=1) < float(_FLOAT32.smallest_subnormal):
        raise ValueError(f"scalings.{name} has a spread that is not a positive number")
    if max(map(abs, scaling.centre + scaling.spread), default=0) > float(_FLOAT32.max):
        raise ValueError(f"scalings.{name} holds a number that is too large for float32")
