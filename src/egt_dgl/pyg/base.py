"""Decide when a call of a replacement for a PyG layer can be fused, and fit such classes into PyG."""

from functools import reduce
from typing import TypeGuard

import torch
from torch import Tensor, nn
from torch_geometric.nn import MeanAggregation, MessagePassing, SumAggregation

from egt_dgl.interop.fusing import as_class
from egt_dgl.interop.replacement import Replacement, weighting_of
from egt_dgl.native import dispatch
from egt_dgl.nn.stock import is_plain, is_stock

PairOrTensor = Tensor | tuple[Tensor, Tensor]

STEPS = ("message", "aggregate", "message_and_aggregate", "update", "edge_update")
SUMS = {"add": SumAggregation, "sum": SumAggregation, "SumAggregation()": SumAggregation}  # by a layer's `aggr`
MEANS = {"mean": MeanAggregation, "MeanAggregation()": MeanAggregation}

_HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
)


class DropIn(Replacement, MessagePassing):
    """The first base class of a replacement for a message-passing layer."""

    egt_aggregations = SUMS

    def egt_why_slow(self) -> str | None:
        """Return why every call must run the original's code at present, or None if it need not."""
        return why_pass_messages(self, self.egt_aggregations) or super().egt_why_slow()

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Let a replacement inherit the `propagate` that PyG writes for the original, and a subclass get its own."""
        kind, original = type(self), self.egt_original
        if kind is self.egt_replacement:
            self.inspector._cls, self.inspector._source_dict = original, {}
            as_class(self, self.egt_original)._set_jittable_templates(raise_on_error)
            return
        if kind.__name__ != original.__name__:
            # PyG keeps sources by class name, and would take the replacement's for that of its namesake.
            self.inspector.get_source(original)
        super()._set_jittable_templates(raise_on_error)

    def __prepare_scriptable__(self) -> nn.Module:
        """Give TorchScript, which cannot run our kernels, PyG's layer with the same parameters."""
        if type(self) is not self.egt_replacement or weighting_of(self) is not None:
            raise RuntimeError(
                f"torch.jit.script cannot compile {self!r}, which differs from PyG's own layer; use torch.compile"
            )
        return as_class(self, self.egt_original)


def why_pass_messages(conv: MessagePassing, aggregations: dict[str, type[nn.Module]]) -> str | None:
    """Return why a named kernel cannot stand in for `propagate`, even if the steps that it calls are the usual ones."""
    if conv.flow != "source_to_target":
        return f"its flow is {conv.flow}"
    if conv.node_dim not in (0, -2):
        return "it has a node_dim of its own"
    if str(conv.aggr) not in aggregations:
        return f"it aggregates by {conv.aggr}"
    if not is_plain(conv.aggr_module, aggregations[str(conv.aggr)]):
        return "its aggr_module is replaced or has hooks"
    return why_own_passing(conv, type(conv))


def why_own_passing(conv: MessagePassing, kind: type) -> str | None:
    """Return why `propagate` does more for this layer of the class `kind` than gather, call its steps and scatter."""
    if conv.explain:
        return "an explainer is masking its messages"
    if conv.decomposed_layers != 1:
        return "it has decomposed_layers"
    for hooks in _HOOKS:
        if getattr(conv, hooks):
            return "it has hooks on message passing"
    for name in ("propagate", "edge_updater"):
        # An explainer leaves the class's own method behind on the instance.
        own = name in conv.__dict__ and conv.__dict__[name] != getattr(type(conv), name).__get__(conv)
        if own or not written_by_pyg(kind, name):
            return f"its {name} is overridden"
    return None


@dispatch.constant_when_compiled
def written_by_pyg(kind: type, name: str) -> bool:
    """Return whether the method of this name is PyG's own, or one that PyG has generated for the class."""
    method = getattr(kind, name)
    generated = str(getattr(method, "__module__", "")).endswith(f"_{name}") and not hasattr(method, "__wrapped__")
    return generated or is_stock(method, MessagePassing)


def sides(x: PairOrTensor) -> tuple[Tensor, Tensor]:
    """Return the sources' and the destinations' features."""
    return (x, x) if isinstance(x, Tensor) else (x[0], x[1])


def is_matrix(x: object, rows: int | None = None) -> TypeGuard[Tensor]:
    """Return whether it is a dense, floating-point matrix that is not empty, and has so many rows."""
    if not (isinstance(x, Tensor) and x.layout == torch.strided and x.dim() == 2 and x.is_floating_point()):
        return False
    return torch.jit.is_tracing() or (x.numel() > 0 and (rows is None or x.shape[0] == rows))


def common_type(*tensors: Tensor | None) -> torch.dtype:
    """Return the type that PyG's messages get from these tensors, which differ under autocast."""
    return reduce(torch.promote_types, [x.dtype for x in tensors if x is not None])


def as_matrix(edge_attr: Tensor) -> Tensor:
    """Return edge features as a matrix, in which a vector is one column."""
    return edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
