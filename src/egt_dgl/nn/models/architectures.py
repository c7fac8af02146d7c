"""The models by name. A new one is a layer's file and an entry here."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from egt_dgl.attention.graph.convert import to_dgl
from egt_dgl.errors import match_name
from egt_dgl.nn.block import ConvBlock
from egt_dgl.nn.egt import EGTLayer
from egt_dgl.nn.gat import GATLayer
from egt_dgl.nn.gcn import GCNLayer
from egt_dgl.nn.gin import GINLayer
from egt_dgl.nn.gt import GTLayer
from egt_dgl.nn.mlp import MLPLayer
from egt_dgl.nn.models.embedding import Embedding
from egt_dgl.nn.models.graphormer import Graphormer
from egt_dgl.nn.models.nagphormer import NAGphormer
from egt_dgl.nn.models.stack import Stack, Traits
from egt_dgl.nn.sage import GraphSAGELayer
from egt_dgl.settings import DEFAULTS, Settings

LayerMaker = Callable[[Settings, str, int | None], nn.Module]
"""Takes the settings, the backend and the width of the edge features."""

_OF_STACK = frozenset({"feature_dropout", "virtual_node", "readout"})
_OF_BLOCK = _OF_STACK | {"batch_norm", "linear_skip"}
_OF_ATTENTION = frozenset({"heads", "attention_dropout"})
_OF_TRANSFORMER = frozenset({"heads", "ffn_ratio"})
_OF_EGT = frozenset(
    {"activation", "scale", "eps", "aggregate", "score_bias", "aggregate_scale", "pre_norm", "degree_power"}
)
OPTIONAL_SETTINGS = _OF_BLOCK | _OF_ATTENTION | _OF_TRANSFORMER | _OF_EGT | {"eigenvectors"}
"""The settings that only some models read."""


@dataclass(frozen=True)
class Architecture:
    """Either a `layer` to stack, or a whole `encoder`."""

    layer: LayerMaker | None = None
    encoder: Callable[[Embedding, Settings, str], nn.Module] | None = None
    traits: Traits = field(default_factory=Traits)
    fixed: Mapping[str, Any] = field(default_factory=dict)  # settings that the name decides
    tasks: tuple[str, ...] = ("node", "graph", "link")
    reads: frozenset[str] = _OF_BLOCK  # those of OPTIONAL_SETTINGS that change it
    positions: bool = False
    distances: bool = False
    needs_dgl: bool = False
    has_backend: bool = True  # it passes messages through our op

    def ignored_settings(self, given: Mapping[str, Any], task: str | None = None) -> list[str]:
        """The names in `given` that change nothing in this model, or in it on such a task.

        One that is given its default asks for nothing, and is left out unless the model's name overrules it.
        """
        unread = OPTIONAL_SETTINGS - self.reads
        if task not in (None, "graph"):
            unread |= {"readout"}
        if given.get("linear_skip") and "linear_skip" not in unread:
            unread |= {"ffn_ratio", "eps"}
        used = {**given, **{key: DEFAULTS[key] for key in unread}, **self.fixed}
        return [key for key, value in given.items() if value != used[key]]

    def build(self, embedding: Embedding, settings: Settings, backend: str, edge_feats: int | None) -> nn.Module:
        if self.encoder:
            return self.encoder(embedding, settings, backend)
        assert self.layer
        layers = [self.layer(settings, backend, edge_feats) for _ in range(settings.layers)]
        # EGT's variants that divide by the sum of the weights need no rescaling of a sample.
        counts = "aggregate" not in self.reads or (settings.activation != "softmax" and settings.aggregate == "sum")
        return Stack(embedding, layers, replace(self.traits, sums=self.traits.sums and counts), settings)


def _egt(s: Settings, backend: str, edge_feats: int | None) -> nn.Module:
    options = {key: getattr(s, key) for key in _OF_EGT - {"scale"} | {"ffn_ratio", "attention_dropout"}} | _block(s)
    scale = s.heads**-0.5 if s.scale == "heads" else None
    return EGTLayer(s.width, s.width, s.heads, backend=backend, scale=scale, edge_feats=edge_feats, **options)


def _block(s: Settings) -> dict[str, Any]:
    return {"dropout": s.dropout, "batch_norm": s.batch_norm, "linear_skip": s.linear_skip}


def _gat(s: Settings, backend: str, v2: bool) -> nn.Module:
    return GATLayer(s.width, s.heads, v2=v2, attention_dropout=s.attention_dropout, backend=backend, **_block(s))


def _gt(s: Settings, backend: str, _: int | None) -> nn.Module:
    return GTLayer(
        s.width,
        s.heads,
        dropout=s.dropout,
        attention_dropout=s.attention_dropout,
        ffn_ratio=s.ffn_ratio,
        backend=backend,
    )


_EGT = Architecture(
    _egt,
    reads=OPTIONAL_SETTINGS - {"eigenvectors"},
    traits=Traits(sums=True, edge_feat=True, attention=True),
)
MODELS = {
    "GCN": Architecture(
        lambda s, backend, _: GCNLayer(s.width, backend=backend, **_block(s)), traits=Traits(sums=True)
    ),
    "GAT": Architecture(
        lambda s, backend, _: _gat(s, backend, v2=False),
        reads=_OF_BLOCK | _OF_ATTENTION,
        traits=Traits(attention=True),
    ),
    "GATv2": Architecture(
        lambda s, backend, _: _gat(s, backend, v2=True),
        reads=_OF_BLOCK | _OF_ATTENTION,
        traits=Traits(attention=True),
    ),
    "GraphSAGE": Architecture(lambda s, backend, _: GraphSAGELayer(s.width, backend=backend, **_block(s))),
    "GIN": Architecture(
        lambda s, backend, edge_feats: GINLayer(s.width, backend=backend, edge_feats=edge_feats, **_block(s)),
        traits=Traits(sums=True, edge_feat=True),
    ),
    "GT": Architecture(
        _gt,
        traits=Traits(attention=True),
        reads=_OF_STACK | _OF_ATTENTION | _OF_TRANSFORMER | {"eigenvectors"},
        positions=True,
    ),
    "Graphormer": Architecture(
        encoder=lambda embedding, s, _: Graphormer(embedding, s),
        tasks=("graph",),
        reads=_OF_TRANSFORMER,
        distances=True,
        has_backend=False,
    ),
    "NAGphormer": Architecture(
        encoder=NAGphormer,
        tasks=("node", "link"),
        reads=_OF_TRANSFORMER | {"eigenvectors"},
        positions=True,
    ),
    "EGT-softmax": replace(_EGT, fixed={"activation": "softmax"}),
    "EGT-tanh": replace(_EGT, fixed={"activation": "tanh"}),
    "EGT": _EGT,
    "MLP": Architecture(lambda s, *_: MLPLayer(s.width, **_block(s)), has_backend=False),
}


def find_architecture(model: "str | Architecture") -> Architecture:
    return model if isinstance(model, Architecture) else MODELS[match_name("model", model, MODELS)]


def warn_of_ignored(model: str, given: Mapping[str, Any], task: str | None = None) -> None:
    """Warn if the model of that name ignores any of the settings that a user has `given` it."""
    name = match_name("model", model, MODELS)
    if ignored := MODELS[name].ignored_settings(given, task):
        warnings.warn(f"{name} ignores these settings: {', '.join(ignored)}", stacklevel=3)


class _OnDGLGraph(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, graph: Any, feat: Any) -> Any:
        return self.layer(to_dgl(graph).local_var(), feat)


def own_architecture(make: Callable[[int], nn.Module], block: bool) -> Architecture:
    """A stack of `make(width)`, a user's layer in DGL's style; with `block`, each in a `ConvBlock`."""

    def layer(s: Settings, *_: Any) -> nn.Module:
        return ConvBlock(make(s.width), s.width, **_block(s)) if block else _OnDGLGraph(make(s.width))

    reads = _OF_BLOCK if block else _OF_STACK
    return Architecture(layer, traits=Traits(pairs=False), reads=reads, needs_dgl=True, has_backend=False)
