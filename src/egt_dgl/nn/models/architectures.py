"""The models by name. A new one is a layer and an entry here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import Tensor, nn

from egt_dgl import settings as groups
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import to_dgl
from egt_dgl.errors import SettingsWarning, match_name, warn
from egt_dgl.nn.baselines import ConvBlock, GATLayer, GCNLayer, GINLayer, GraphSAGELayer, GTLayer, MLPLayer
from egt_dgl.nn.egt import EGTLayer
from egt_dgl.nn.models.activation import is_mean, new_activation
from egt_dgl.nn.models.embedding import Embedding
from egt_dgl.nn.models.gps import GPSLayer
from egt_dgl.nn.models.graphormer import Graphormer
from egt_dgl.nn.models.nagphormer import NAGphormer
from egt_dgl.nn.models.score import new_score
from egt_dgl.nn.models.stack import Stack, Traits
from egt_dgl.nn.parts import Features
from egt_dgl.settings import DEFAULTS, Group, Settings, Values

STACK, BLOCK, POSITIONS = groups.StackSettings, groups.BlockSettings, groups.PositionSettings
ATTENTION, TRANSFORMER, EGT = groups.AttentionSettings, groups.TransformerSettings, groups.EGTSettings
SOFTMAX, SCORE = groups.SoftmaxSettings, groups.ScoreSettings


def _names(taken: Iterable[type[Group]]) -> set[str]:
    return {name for group in taken for name in group.model_fields}


OPTIONAL_SETTINGS = _names([STACK, BLOCK, POSITIONS, ATTENTION, TRANSFORMER, EGT, SOFTMAX, SCORE])
"""The settings that only some models take."""


@dataclass(frozen=True)
class Architecture:
    """A kind of model, which is either a `layer` to stack or a whole `encoder`.

    A layer is made from the width and, by name, `dropout` and the settings that it `takes`, bar those of the stack and
    the positions; `heads` is called `num_heads`. It gets `backend` and `edge_feats` if it has a use for them.
    """

    layer: Callable[..., nn.Module] | None = None
    takes: tuple[type[Group], ...] = (STACK, BLOCK)
    also_takes: tuple[str, ...] = ()  # single settings, from other groups
    traits: Traits = field(default_factory=Traits)
    encoder: Callable[[Embedding, Settings, str], nn.Module] | None = None
    fixed: Values = field(default_factory=dict)  # settings that the name decides
    per_node: bool = True  # it can give a vector for each node
    per_graph: bool = True  # and one for each graph
    distances: bool = False
    needs_dgl: bool = False
    has_backend: bool = True  # it passes messages through our op

    @property
    def positions(self) -> bool:
        """Whether the model reads positional encodings."""
        return POSITIONS in self.takes

    @property
    def purpose(self) -> str:
        """For messages: the tasks of an architecture that cannot serve them all."""
        return "node and link" if self.per_node else "graph"

    def lists_pairs(self, s: Settings) -> bool:
        """Return whether a user's function needs all pairs of nodes listed as edges, which waits for the device."""
        return self.traits.sizes and bool(s.score or (s.replace_softmax and not isinstance(s.activation, str)))

    def ignored_settings(self, given: Values, *, pools: bool = True) -> list[str]:
        """Return the names in `given` that change nothing in this model. It `pools` if its task is on whole graphs.

        One that is given its default asks for nothing, and is left out unless the model's name overrules it.
        """
        unread = OPTIONAL_SETTINGS - _names(self.takes) - set(self.also_takes)
        if SOFTMAX in self.takes and given.get("replace_softmax"):
            unread -= {"activation"}
        if SCORE in self.takes and given.get("score"):
            unread |= {"scale"}
        if not pools:
            unread |= {"readout"}
        if given.get("linear_skip") and BLOCK in self.takes:
            unread |= {"ffn_ratio", "eps"}
        used = {**given, **{key: DEFAULTS[key] for key in unread}, **self.fixed}
        return [key for key, value in given.items() if value != used[key]]

    def build(self, embedding: Embedding, s: Settings, backend: str, edge_feats: int | None) -> nn.Module:
        """Build the encoder, with those of the settings that this architecture takes."""
        if self.encoder:
            return self.encoder(embedding, s, backend)
        assert self.layer
        names = _names(self.takes) - _names([STACK, POSITIONS, SOFTMAX]) | {"dropout", *self.also_takes}
        options = {"num_heads" if name == "heads" else name: getattr(s, name) for name in names}
        if self.has_backend:
            options["backend"] = backend
        if self.traits.edge_feat:
            options["edge_feats"] = edge_feats
        if replaces_softmax := SOFTMAX in self.takes and s.replace_softmax:
            options["activation"] = s.activation
        layers = []
        for _ in range(s.layers):
            if "activation" in options:
                options["activation"] = new_activation(s)
            if "score" in options:
                options["score"] = new_score(s)
            layers.append(self.layer(s.width, **options))
        traits = self.traits
        if EGT in self.takes or (replaces_softmax and self.per_node):
            # A mean needs no rescaling of a sample. A user's activation may look at any edge, so none is skipped.
            used = s.updated({"aggregate": "sum"}) if replaces_softmax else s
            sums = used.aggregate == "sum" and not is_mean(used)
            traits = replace(traits, sums=sums, pairs=isinstance(s.activation, str))
        return Stack(embedding, layers, traits, s)


def _egt(width: int, num_heads: int, scale: str, **options: Any) -> nn.Module:
    return EGTLayer(width, width, num_heads, scale=num_heads**-0.5 if scale == "heads" else None, **options)


_GAT = Architecture(GATLayer, (STACK, BLOCK, ATTENTION, SOFTMAX, SCORE), traits=Traits(attention=True))
_EGT = Architecture(
    _egt, (STACK, BLOCK, ATTENTION, TRANSFORMER, EGT, SCORE), traits=Traits(sums=True, edge_feat=True, attention=True)
)
_GRAPH_TRANSFORMER = (STACK, ATTENTION, TRANSFORMER, POSITIONS, SOFTMAX, SCORE)
MODELS = {
    "GCN": Architecture(GCNLayer, traits=Traits(sums=True)),
    "GAT": _GAT,
    "GATv2": replace(_GAT, layer=partial(GATLayer, v2=True)),
    "GraphSAGE": Architecture(GraphSAGELayer),
    "GIN": Architecture(GINLayer, traits=Traits(sums=True, edge_feat=True)),
    "GT": Architecture(GTLayer, _GRAPH_TRANSFORMER, traits=Traits(attention=True)),
    "GPS": Architecture(GPSLayer, _GRAPH_TRANSFORMER, traits=Traits(edge_feat=True, sizes=True), per_node=False),
    "Graphormer": Architecture(
        encoder=Graphormer, takes=(TRANSFORMER,), per_node=False, distances=True, has_backend=False
    ),
    "NAGphormer": Architecture(encoder=NAGphormer, takes=(TRANSFORMER, POSITIONS), per_graph=False),
    "EGT-softmax": replace(_EGT, fixed={"activation": "softmax"}),
    "EGT-tanh": replace(_EGT, fixed={"activation": "tanh"}),
    "EGT": _EGT,
    "MLP": Architecture(MLPLayer, has_backend=False),
}


def find_architecture(model: "str | Architecture") -> Architecture:
    """Return the architecture that has this name, or `model` itself if it is one."""
    return model if isinstance(model, Architecture) else MODELS[match_name("model", model, MODELS)]


def warn_of_ignored(model: str, given: Values, *, pools: bool = True) -> None:
    """Warn if the model of that name ignores any of the settings that a user has `given` it."""
    name = match_name("model", model, MODELS)
    if ignored := MODELS[name].ignored_settings(given, pools=pools):
        warn(f"{name} ignores these settings: {', '.join(ignored)}", SettingsWarning)


class _OnDGLGraph(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, graph: Adjacency, feat: Features) -> Tensor:
        return self.layer(to_dgl(graph).local_var(), feat)


def own_architecture(make: Callable[[int, Values], nn.Module], block: bool, wanted: tuple[str, ...]) -> Architecture:
    """Make a stack of a user's layer in DGL's style. With `block`, each layer is put into a `ConvBlock`.

    `make` gets the width, and settings among which are the `wanted` ones.
    """

    def layer(width: int, **options: Any) -> nn.Module:
        own = make(width, {"heads": options.get("num_heads"), **options})
        if not block:
            return _OnDGLGraph(own)
        return ConvBlock(own, width, **{key: options[key] for key in ("dropout", *BLOCK.model_fields)})

    takes = (STACK, BLOCK) if block else (STACK,)
    return Architecture(layer, takes, wanted, Traits(pairs=False), needs_dgl=True, has_backend=False)
