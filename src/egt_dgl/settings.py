"""The settings hold every choice that shapes a run, apart from its model, data and seed."""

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
from egt_dgl.utils.user_code import UserFunction

Count = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Values = Mapping[str, Any]  # by name, as a user or a file gives them
Schema = TypeVar("Schema", bound=BaseModel)

ACTIVATIONS = ("sigmoid", "tanh", "relu", "squared_relu", "softplus", "softmax", "softmax_plus_one")
"""The op has these by name. They are listed here too, as reports read settings without importing torch."""


class Group(BaseModel):
    """A group of settings configures one thing. A model declares the groups that it takes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ModelSettings(Group):
    """These settings apply to every model."""

    width: Count = 64
    """The width of the hidden layers."""
    layers: Count = 2
    """The number of layers. For NAGphormer it is the number of hops, and the encoder has two layers."""
    dropout: Rate = 0.1
    """The dropout rate in the feed-forward network, or after a baseline's ReLU. (Our choice.)"""
    table_embedding: bool = True
    """Whether the embedding of one-hot inputs is drawn from N(0, 1). (Our choice.)"""
    random_walks: int = Field(default=0, ge=0)
    """In graph tasks, the number of steps of the random-walk encoding that each node is given."""
    fingerprints: bool = False
    """Whether each graph's fingerprints and descriptors are added to its readout. `egt train` sets it."""


class StackSettings(Group):
    """These settings shape the stack of layers, in every model but Graphormer and NAGphormer."""

    feature_dropout: Rate = 0.0
    """The dropout rate on the embedding and on each layer's output."""
    virtual_node: bool = False
    """Whether graph tasks use OGB's virtual node."""
    readout: Literal["mean", "sum"] = "mean"
    """How a graph task pools its nodes: "mean" or "sum". (Our choice.)"""
    label_inputs: bool = False
    """Whether known labels are inputs, as in UniMP (Shi et al. 2021). `egt train` sets it, up to 256 classes."""
    degree_profile: bool = False
    """Whether statistics of the degrees are inputs. `egt train` sets it for nodes without features."""


class BlockSettings(Group):
    """These settings shape the block around a convolution, in EGT, GCN, GAT, GATv2, GraphSAGE, GIN and MLP."""

    batch_norm: bool = False
    """Adds a BatchNorm to EGT's FFN, and replaces the baselines' LayerNorm. (Our choice in the graph studies.)"""
    linear_skip: bool = False
    """Puts a linear map in the baselines' skip connection. EGT then takes their block in place of its FFN."""


class AttentionSettings(Group):
    """These settings apply to attention over edges, in EGT, GAT, GATv2 and GT."""

    heads: Count = 4
    """The number of attention heads, which must divide `width`."""
    attention_dropout: Rate = 0.0
    """The dropout rate on the attention weights."""


class TransformerSettings(Group):
    """These settings apply to the transformers: EGT, GT, Graphormer and NAGphormer."""

    heads: Count = 4
    """The number of attention heads, which must divide `width`."""
    ffn_ratio: Count = 2
    """The hidden width of the feed-forward network (FFN), as a multiple of `width`. (Our choice.)"""


class PositionSettings(Group):
    """These settings give the positional encodings of GT and NAGphormer."""

    eigenvectors: int = Field(default=8, ge=0)
    """The number of Laplacian eigenvectors, computed from the edges that the model sees. (Our choice.)"""


class EGTSettings(Group):
    """These settings apply to EGT alone."""

    activation: str | InstanceOf[UserFunction] = "sigmoid"
    """What turns scores into weights: a name, a function, a module or `file.py:name`."""
    scale: Literal["width", "heads"] = "width"
    """Scores are divided by the square root of the head's "width", or of the number of "heads". (Our choice.)"""
    eps: float = 0.0
    """The initial value of the learned ε in the skip connections. (Our choice.)"""
    aggregate: Literal["sum", "times-degree", "normalised"] = "sum"
    """The "sum" of the messages, that sum "times-degree", or the sum "normalised" by the total weight."""
    score_bias: bool = False
    """Whether the query and key projections have biases."""
    aggregate_scale: float | None = None
    """The initial value of a learned factor on each head's sum, if there is to be one."""
    pre_norm: bool = False
    """Whether to normalise before the attention and before the FFN, and leave the skip connections plain."""
    degree_power: float = Field(default=0.0, ge=0, le=1)
    """The sum of the messages is divided by this power of the in-degree."""
    clamp: float | None = Field(default=None, gt=0)
    """Limits the scores to [-clamp, clamp] before the activation."""

    @field_validator("activation", mode="before")
    @classmethod
    def _activation(cls, value: object) -> object:
        """Accept a name or a function. No text is imported here, so stored settings are safe to open."""
        if callable(value):
            return UserFunction(value)
        if not isinstance(value, UserFunction) and value not in ACTIVATIONS:
            own = "a function or a module, which a command or a study file names as file.py:name"
            raise ValueError(f"choose from: {', '.join(ACTIVATIONS)}; or give {own}")
        return value

    @field_serializer("activation", when_used="json")
    def _label(self, value: str | UserFunction) -> str:
        return str(value)


class SoftmaxSettings(Group):
    """This setting asks the paper's question of the other attention models: GAT, GATv2, GT and GPS."""

    replace_softmax: bool = False
    """Whether the model takes `activation`, by default a sigmoid, in place of its softmax."""


class ScoreSettings(Group):
    """This setting applies to EGT, GAT, GATv2, GT and GPS, in studies and in `egt compare`."""

    score: InstanceOf[UserFunction] | None = None
    """Your own `score(q, k, e)` in place of the model's: a function, a module, a module's class or `file.py:name`."""

    @field_validator("score", mode="before")
    @classmethod
    def _score(cls, value: object) -> object:
        """Wrap a function. As for `activation`, no text leads to code here."""
        if not (value is None or callable(value) or isinstance(value, UserFunction)):
            raise ValueError("give a function or a module, which a command or a study file names as file.py:name")
        return UserFunction(value) if callable(value) else value

    @field_serializer("score", when_used="json-unless-none")
    def _score_label(self, value: UserFunction) -> str:
        return str(value)


class LinkSettings(Group):
    """These settings apply to link prediction."""

    directed_scores: bool = False
    """Whether each direction of a link has its own score. `egt train` sets it for directed graphs."""
    id_embedding: bool = False
    """Whether each node has a learned vector. `egt train` sets it for bipartite graphs."""
    ranking_decoder: bool = False
    """Scores by dot product and common neighbours, under a sampled softmax. Ranking metrics turn it on."""
    repeated_links: bool = False
    """Whether a linked pair can be predicted again. `egt train` sets it where links with times often repeat."""
    relations: tuple[str, ...] = ()
    """The edge types that are predicted apart. `egt train` sets them where the edges have a relation column."""


class GraphSettings(Group):
    """These settings change the graph and the features that the model sees."""

    self_loops: bool = True
    """Whether each node gets exactly one self-loop, added after sampling, or none. (Our choice.)"""
    normalise_features: bool = False
    """Whether each node's features are row-normalised. (Our choice.)"""
    keep_zeros: bool = False
    """Whether a table's columns of mostly zeros stay uncentred, with a mean square of 1 for their other values."""
    clip_inputs: bool = False
    """Whether inputs are clipped to their training range, widened by half its width, and `predict` reports drift."""
    noise: float = Field(default=0.0, ge=0)
    """The share of absent edges to add, drawn uniformly, both ways, once for training and test. (Our choice.)"""
    fanouts: tuple[Count, ...] = ()
    """The number of neighbours to sample at each hop, the first hop first. Empty means no sampling."""
    resample: bool = True
    """Whether each epoch draws a new sample. NAGphormer keeps one in Table 5. (Our choice.)"""
    rescale: bool = True
    """Whether sampled edges are weighted by the degree divided by the sample size. It is off in Table 5."""
    sampled_evaluation: bool = False
    """Whether evaluation uses one fixed sample of the neighbours. (Our choice in Table 5.)"""


class SplitSettings(Group):
    """These settings divide the data into training, validation and test sets."""

    folds: int | None = Field(default=None, ge=2)
    """The number of cross-validation folds, if any."""
    validation: Fraction = 0.2
    """The validation share of all items, or with `folds` of the training set. (Our choice with folds: 0.1.)"""
    test: Fraction = 0.2
    """The test share of all items."""
    scaffold_shares: tuple[Fraction, Fraction] = (0.1, 0.1)
    """The validation and test shares of a scaffold split. Setting `validation` or `test` sets it too."""
    stratified: bool = False
    """Whether the split keeps the classes' proportions. (Our choice for the paper's folds.)"""
    stratified_targets: bool = False
    """Whether the split gives each set its share of every target's labels, and of each binary label's positives."""
    group_repeated_nodes: bool = False
    """Whether a random split keeps the nodes that are copies of each other in one set."""
    split_seed: int | None = Field(default=None, ge=0)
    """Fixes one split for all seeds: the seed of a random split, or the number, from 0, of an official one."""
    leak_weights: bool = False
    """Starts each fold from the previous fold's weights. This is a control, and gives no valid result."""


class TrainingSettings(Group):
    """These settings control the training loop."""

    metric: str | None = None
    """The metric that chooses the epoch and the model. By default it follows from the data."""
    class_weights: bool = False
    """Whether every class counts equally in the loss."""
    optimiser: Literal["adam", "adamw"] = "adam"
    """The optimiser: "adam" or "adamw"."""
    schedule: Literal["constant", "cosine"] = "constant"
    """After the warm-up the learning rate is "constant", or falls along a "cosine" to zero at `epochs`."""
    warmup_epochs: int = Field(default=0, ge=0)
    """The number of epochs over which the learning rate rises linearly."""
    clip_norm: float | None = Field(default=None, gt=0)
    """The largest norm of the gradient, if it is to be clipped."""
    epochs: Count = 100
    """The largest number of epochs."""
    learning_rate: float = Field(default=0.001, gt=0)
    """The learning rate. (Our choice: the paper gives a "batch size of 0.001".)"""
    halve_at: Count | None = None
    """The epoch at which the learning rate is halved, if any."""
    weight_decay: float = Field(default=0.0, ge=0)
    """The optimiser's weight decay."""
    batch_size: Count | None = None
    """The number of items in a batch, or None for all of them. (Our choice on nodes: all.)"""
    patience: Count | None = None
    """Training stops after this many epochs without a better validation score."""
    precision: Literal["float32", "bf16"] = "float32"
    """Either "float32" or "bf16" to train under autocast to bfloat16 while the weights stay float32."""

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
    TrainingSettings, SplitSettings, GraphSettings, LinkSettings, ScoreSettings, SoftmaxSettings, EGTSettings,
    PositionSettings, TransformerSettings, AttentionSettings, BlockSettings, StackSettings, ModelSettings,
    _ListedFirst,
):  # fmt: skip
    """The settings of all groups form one flat table. The defaults are those of the paper's node tasks.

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
        """Return a checked copy with these changes. `where` names the source of the changes in errors."""
        return validated(Settings, {**dict(self), **changes}, where)

    def changes(self) -> dict[str, Any]:
        """Return the settings that differ from the defaults as JSON, with a user's function by its label alone."""
        return {key: value for key, value in self.model_dump(mode="json").items() if value != DEFAULTS[key]}


DEFAULTS = Settings().model_dump(mode="json")


def validated(schema: type[Schema], content: Values, where: str) -> Schema:
    """Build a pydantic model from the content, or raise an `InputError` that begins with `where`."""
    check_keys(content, schema.model_fields, where)
    try:
        return schema(**content)
    except ValidationError as error:
        raise InputError(f"{where}: {explain(error)}") from None


def check_keys(given: Values, valid: Values, where: str) -> None:
    """Refuse any key that is not valid, and list those that are."""
    for key in given:
        if key not in valid:
            raise InputError(f"{where}: unknown key {key!r}; choose from: {', '.join(valid)}")


def explain(error: ValidationError) -> str:
    """Put pydantic's first complaint into one line."""
    first = error.errors()[0]
    cause = first["msg"].removeprefix("Value error, ")
    if not first["loc"]:
        return cause
    key = ".".join(map(str, first["loc"]))
    return f"{key}: {cause}" if first["type"] == "missing" else f"{key} = {first['input']!r}: {cause}"
