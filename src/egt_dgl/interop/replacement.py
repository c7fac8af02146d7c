"""The replacements for PyG's and DGL's layers derive from the classes here.

A replacement computes what the original does, or runs the original's code. So before it takes its fast path it asks
one question: is everything that this path skips still the library's own code?

It is a subclass of the original with no state of its own, so that `convert` has only to change a layer's class. What
it adds to the class has `egt` in its name, or is a function outside it, so as not to collide with a subclass's names.
"""

from typing import TYPE_CHECKING, Any, ClassVar

from torch import nn

from egt_dgl.attention.activations import Activation, activation_name, is_normalised
from egt_dgl.attention.backends.choice import check_options
from egt_dgl.attention.family import Attended, attend
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.scores import Score
from egt_dgl.attention.spec import Operands, Variant
from egt_dgl.compat import pickled_layers
from egt_dgl.interop.derived import degree_column
from egt_dgl.native.dispatch import constant_when_compiled
from egt_dgl.nn.parts import reset_children
from egt_dgl.nn.stock import is_stock

pickled_layers.keep_module_name(__name__)

DEGREE_POWER = 0.9
"""The default for activations that are not normalised. `benchmarks/borrowed.py` chose it."""


class Replacement(nn.Module):
    """The first base class of a replacement, whose last base class is the original.

    `skips` names the methods that are bypassed:

        class GATConv(AttentionReplacement, library.GATConv, skips=("message",)): ...

    `egt_dgl.pyg` and `egt_dgl.dgl` each list theirs as `REPLACEMENTS`, for `convert`.
    """

    egt_original: ClassVar[type[nn.Module]]
    egt_replacement: ClassVar[type["Replacement"]]  # the class itself, as its subclasses see it
    egt_skips: ClassVar[tuple[str, ...]]

    if TYPE_CHECKING:  # the originals' attributes have no annotations

        def __getattr__(self, name: str) -> Any: ...

    def __init_subclass__(cls, skips: tuple[str, ...] | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if skips is not None:
            cls.egt_original, cls.egt_replacement, cls.egt_skips = cls.__bases__[-1], cls, skips

    @classmethod
    def egt_why_leave(cls, layer: nn.Module) -> str | None:
        """Return why this instance of the original should not be replaced, or None if it should."""
        return None

    def egt_why_slow(self) -> str | None:
        """Return why every call must run the original's code at present, or None if it need not."""
        for name in self.egt_skips:
            if name in self.__dict__:
                return f"its {name} is overridden"
        return _overridden(type(self))


@constant_when_compiled
def _overridden(kind: type[Replacement]) -> str | None:
    """Return a reason if a subclass overrides a skipped method, or someone has patched the library's class."""
    original: Any = kind.egt_original
    if super(kind.egt_replacement, kind).forward is not original.forward or not is_stock(original.forward, original):
        return "its forward is overridden"
    for name in kind.egt_skips:
        method = getattr(kind, name)
        if method is not getattr(kind.egt_replacement, name) or not is_stock(getattr(original, name), original):
            return f"its {name} is overridden"
    return None


class Weighting(nn.Module):
    """A weighting says how an attention layer turns scores into weights, where that is not the original's softmax.

    Args:
        activation: a name, a function or a module, as for `edge_attention`.
        clamp: limit the scores to [-clamp, clamp] first.
        degree_power: divide a node's weights by this power of its in-degree. By default 0 for a normalised
            activation, and `DEGREE_POWER` for the others.
    """

    def __init__(self, activation: Activation, clamp: float | None = None, degree_power: float | None = None) -> None:
        super().__init__()
        check_options(activation, "auto", None, clamp)
        if degree_power is None:
            degree_power = 0.0 if is_normalised(activation) else DEGREE_POWER
        if not 0 <= degree_power <= 1:
            raise ValueError(f"degree_power must lie between 0 and 1, not {degree_power}")
        self.activation, self.degree_power = activation, degree_power
        self.clamp = None if clamp is None else float(clamp)

    def reset_parameters(self) -> None:
        """Initialise the parameters again."""
        reset_children(self)

    def extra_repr(self) -> str:
        """Describe the options for the layer's `repr`."""
        clamp = "" if self.clamp is None else f", clamp={self.clamp}"
        return f"activation={activation_name(self.activation)}{clamp}, degree_power={self.degree_power}"


class AttentionReplacement(Replacement):
    """A replacement that also takes the arguments of `Weighting`."""

    def __init__(
        self,
        *arguments: Any,
        activation: Activation = "softmax",
        clamp: float | None = None,
        degree_power: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        set_weighting(self, Weighting(activation, clamp, degree_power))


def set_weighting(layer: nn.Module, weighting: Weighting) -> None:
    """Give the layer this weighting. A layer with the original's softmax holds none."""
    layer._modules.pop("egt_weighting", None)
    if weighting.activation != "softmax" or weighting.clamp is not None or weighting.degree_power:
        layer.egt_weighting = weighting.train(layer.training)


def weighting_of(layer: nn.Module) -> Weighting | None:
    """Return the layer's weighting, or None for the original's softmax."""
    return layer._modules.get("egt_weighting")  # type: ignore[return-value]


def attend_as(
    layer: nn.Module, graph: Adjacency, operands: Operands, score: Score, get_attention: bool = False, **constants: Any
) -> Attended:
    """Call `attend` under the layer's weighting. `constants` are a `Variant`'s scale, negative_slope and dropout."""
    weighting = weighting_of(layer)
    if weighting is None:
        return attend(graph, operands, Variant(score, "softmax", **constants), get_attention=get_attention)
    variant = Variant(score, weighting.activation, clamp=weighting.clamp, **constants)
    out, edge_out, weights = attend(graph, operands, variant, get_attention=get_attention)
    if not weighting.degree_power:
        return Attended(out, edge_out, weights)
    factor = degree_column(graph, weighting.degree_power, out)
    return Attended(
        out * factor,
        None if edge_out is None else edge_out * factor,
        None if weights is None else weights * factor[graph.dst],
    )
