"""What the replacements for PyG's message-passing layers share: when a call can be fused, and how they meet PyG."""

from functools import reduce
from typing import TypeGuard

import torch
from torch import Tensor, nn
from torch_geometric.nn import MeanAggregation, MessagePassing, SumAggregation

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
    """The first parent of a replacement for a message-passing layer."""

    egt_aggregations = SUMS

    def egt_why_slow(self) -> str | None:
        return why_pass_messages(self, self.egt_aggregations) or super().egt_why_slow()

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG writes a `propagate` for each class. A replacement inherits the original's, and a subclass gets one."""
        kind, original = type(self), self.egt_original
        if kind is self.egt_replacement:
            self.inspector._cls, self.inspector._source_dict = original, {}
            _as_original(self)._set_jittable_templates(raise_on_error)
            return
        if kind.__name__ != original.__name__:
            # PyG keeps sources by class name, and would take the replacement's for that of its namesake.
            self.inspector.get_source(original)
        super()._set_jittable_templates(raise_on_error)

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript cannot run our kernels, so it gets PyG's layer, with the same parameters."""
        if type(self) is not self.egt_replacement or weighting_of(self) is not None:
            raise RuntimeError(
                f"torch.jit.script cannot compile {self!r}, which differs from PyG's own layer; use torch.compile"
            )
        return _as_original(self)


def _as_original(conv: DropIn) -> MessagePassing:
    twin = object.__new__(conv.egt_original)
    twin.__dict__ = conv.__dict__
    return twin


def why_pass_messages(conv: MessagePassing, aggregations: dict[str, type[nn.Module]]) -> str | None:
    """Why a kernel cannot stand in for `propagate`, even if the steps that it calls are the usual ones."""
    if conv.explain:
        return "an explainer is masking its messages"
    if conv.flow != "source_to_target":
        return f"its flow is {conv.flow}"
    if conv.decomposed_layers != 1 or conv.node_dim not in (0, -2):
        return "it has decomposed_layers or a node_dim of its own"
    if str(conv.aggr) not in aggregations:
        return f"it aggregates by {conv.aggr}"
    if not is_plain(conv.aggr_module, aggregations[str(conv.aggr)]):
        return "its aggr_module is replaced or has hooks"
    for hooks in _HOOKS:
        if getattr(conv, hooks):
            return "it has hooks on message passing"
    for name in ("propagate", "edge_updater"):
        # An explainer leaves the class's own method behind on the instance.
        own = name in conv.__dict__ and conv.__dict__[name] != getattr(type(conv), name).__get__(conv)
        if own or not _written_by_pyg(type(conv), name):
            return f"its {name} is overridden"
    return None


@dispatch.constant_when_compiled
def _written_by_pyg(kind: type, name: str) -> bool:
    method = getattr(kind, name)
    generated = str(getattr(method, "__module__", "")).endswith(f"_{name}") and not hasattr(method, "__wrapped__")
    return generated or is_stock(method, MessagePassing)


def sides(x: PairOrTensor) -> tuple[Tensor, Tensor]:
    """The sources' and the destinations' features."""
    return (x, x) if isinstance(x, Tensor) else (x[0], x[1])


def is_matrix(x: object, rows: int | None = None) -> TypeGuard[Tensor]:
    """Whether it is a dense, floating-point matrix that is not empty, and has so many rows."""
    if not (isinstance(x, Tensor) and x.layout == torch.strided and x.dim() == 2 and x.is_floating_point()):
        return False
    return torch.jit.is_tracing() or (x.numel() > 0 and (rows is None or x.shape[0] == rows))


def common_type(*tensors: Tensor | None) -> torch.dtype:
    """The type that PyG's messages get from these. Autocast makes them differ."""
    return reduce(torch.promote_types, [x.dtype for x in tensors if x is not None])


def as_matrix(edge_attr: Tensor) -> Tensor:
    return edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
