"""Every choice that shapes a run, apart from its model, data and seed."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from egt_dgl.errors import InputError
from egt_dgl.metrics import metric_name
from egt_dgl.utils.user_code import OwnActivation

Count = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Values = Mapping[str, Any]  # by name, as a user or a file gives them
Schema = TypeVar("Schema", bound=BaseModel)

ACTIVATIONS = ("sigmoid", "tanh", "relu", "squared_relu", "softplus", "softmax", "softmax_plus_one")
"""Those that the op has by name. They are listed here too, as reports read settings without importing torch."""


class Group(BaseModel):
    """Settings that configure one thing. A model declares the groups that it takes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ModelSettings(Group):
    width: Count = 64
    layers: Count = 2
    dropout: Rate = 0.1
    table_embedding: bool = True
    random_walks: int = Field(default=0, ge=0)
    fingerprints: bool = False


class StackSettings(Group):
    feature_dropout: Rate = 0.0
    virtual_node: bool = False
    readout: Literal["mean", "sum"] = "mean"
    label_inputs: bool = False
    degree_profile: bool = False


class BlockSettings(Group):
    batch_norm: bool = False
    linear_skip: bool = False


class AttentionSettings(Group):
    heads: Count = 4
    attention_dropout: Rate = 0.0


class TransformerSettings(Group):
    heads: Count = 4
    ffn_ratio: Count = 2


class PositionSettings(Group):
    eigenvectors: int = Field(default=8, ge=0)


class EGTSettings(Group):
    activation: str | InstanceOf[OwnActivation] = "sigmoid"
    scale: Literal["width", "heads"] = "width"
    eps: float = 0.0
    aggregate: Literal["sum", "times-degree", "normalised"] = "sum"
    score_bias: bool = False
    aggregate_scale: float | None = None
    pre_norm: bool = False
    degree_power: float = Field(default=0.0, ge=0, le=1)
    clamp: float | None = Field(default=None, gt=0)

    @field_validator("activation", mode="before")
    @classmethod
    def _activation(cls, value: object) -> object:
        """No text leads to code here, so stored settings are safe to open. `user_code.with_code` reads a user's."""
        if callable(value):
            return OwnActivation(value)
        if not isinstance(value, OwnActivation) and value not in ACTIVATIONS:
            own = "a function or a module, which a command or a study file names as file.py:name"
            raise ValueError(f"choose from: {', '.join(ACTIVATIONS)}; or give {own}")
        return value

    @field_serializer("activation", when_used="json")
    def _label(self, value: str | OwnActivation) -> str:
        return str(value)


class LinkSettings(Group):
    directed_scores: bool = False
    id_embedding: bool = False
    ranking_decoder: bool = False


class GraphSettings(Group):
    self_loops: bool = True
    normalise_features: bool = False
    keep_zeros: bool = False
    noise: float = Field(default=0.0, ge=0)
    fanouts: tuple[Count, ...] = ()
    resample: bool = True
    rescale: bool = True
    sampled_evaluation: bool = False


class SplitSettings(Group):
    folds: int | None = Field(default=None, ge=2)
    validation: Fraction = 0.2
    test: Fraction = 0.2
    scaffold_shares: tuple[Fraction, Fraction] = (0.1, 0.1)
    stratified: bool = False
    split_seed: int | None = Field(default=None, ge=0)
    leak_weights: bool = False


class TrainingSettings(Group):
    metric: str | None = None
    class_weights: bool = False
    optimiser: Literal["adam", "adamw"] = "adam"
    schedule: Literal["constant", "cosine"] = "constant"
    warmup_epochs: int = Field(default=0, ge=0)
    clip_norm: float | None = Field(default=None, gt=0)
    epochs: Count = 100
    learning_rate: float = Field(default=0.001, gt=0)
    halve_at: Count | None = None
    weight_decay: float = Field(default=0.0, ge=0)
    batch_size: Count | None = None
    patience: Count | None = None
    precision: Literal["float32", "bf16"] = "float32"

    @field_validator("metric")
    @classmethod
    def _metric(cls, name: str | None) -> str | None:
        return None if name is None else metric_name(name)


class _ListedFirst:
    """Records and tables list these settings first, in an order that cuts across their groups."""

    __annotations__ = dict.fromkeys((
        "width", "heads", "layers", "dropout", "feature_dropout", "attention_dropout", "batch_norm", "linear_skip",
        "ffn_ratio", "table_embedding", "eigenvectors", "random_walks", "virtual_node", "readout",
    ), object)  # fmt: skip


class Settings(
    TrainingSettings, SplitSettings, GraphSettings, LinkSettings, EGTSettings, PositionSettings,
    TransformerSettings, AttentionSettings, BlockSettings, StackSettings, ModelSettings, _ListedFirst,
):  # fmt: skip
    """All groups, as one flat table. The defaults are the paper's on nodes; `docs/settings.md` explains each.

    Run records name only the settings that differ from these defaults, so a default never changes.
    """

    @model_validator(mode="after")
    def _consistent(self) -> "Settings":
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        if not self.folds and self.validation + self.test >= 1:
            raise ValueError("validation and test together leave nothing to train on")
        if self.leak_weights and not self.folds:
            raise ValueError("leak_weights carries weights from fold to fold, so it needs folds")
        if self.fanouts and len(self.fanouts) != self.layers:
            raise ValueError(f"fanouts has {len(self.fanouts)} entries for {self.layers} layers")
        if self.pre_norm and self.linear_skip:
            raise ValueError("pre_norm and linear_skip are two kinds of block; choose one")
        return self

    def updated(self, changes: Values, where: str = "settings") -> "Settings":
        """A checked copy; `where` names the source of the changes in errors."""
        return validated(Settings, {**dict(self), **changes}, where)

    def changes(self) -> dict[str, Any]:
        """The settings that differ from the defaults, as JSON: a user's activation is there by its label alone."""
        return {key: value for key, value in self.model_dump(mode="json").items() if value != DEFAULTS[key]}


DEFAULTS = Settings().model_dump(mode="json")


def validated(schema: type[Schema], content: Values, where: str) -> Schema:
    check_keys(content, schema.model_fields, where)
    try:
        return schema(**content)
    except ValidationError as error:
        raise InputError(f"{where}: {explain(error)}") from None


def check_keys(given: Values, valid: Values, where: str) -> None:
    for key in given:
        if key not in valid:
            raise InputError(f"{where}: unknown key {key!r}; choose from: {', '.join(valid)}")


def explain(error: ValidationError) -> str:
    first = error.errors()[0]
    cause = first["msg"].removeprefix("Value error, ")
    if not first["loc"]:
        return cause
    key = ".".join(map(str, first["loc"]))
    return f"{key}: {cause}" if first["type"] == "missing" else f"{key} = {first['input']!r}: {cause}"
