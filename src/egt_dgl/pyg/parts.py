"""What the layers share: when a call can be fused, and the pieces of PyG's behaviour around the kernel.

PyG generates a `propagate` for each class, from a `propagate_type` comment in its source. So, for a drop-in:

- It repeats its parent's comment, because PyG looks sources up by class name, and the two share theirs.
- It starts from `MessagePassing.propagate`. Explainers switch back to the one that a class started from, and the one
  generated for the parent would ignore their masks.
"""

from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.nn import Linear, MessagePassing

from egt_dgl.attention.backends.choice import check_options
from egt_dgl.attention.spec import Variant

PairOrTensor = Tensor | tuple[Tensor, Tensor]
Output = Tensor | tuple[Tensor, tuple[Tensor, Tensor]]  # with `return_attention_weights`, the edges and their weights
OptInt = Optional[int]  # noqa: UP045  (PyG reads the signatures of a layer's steps, and fails on `int | None`)

_STEPS = ("message", "aggregate", "update", "edge_update")
_HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
)


class DropIn(MessagePassing):
    """The base of a replacement for one of PyG's attention layers, which follows it among the parents."""

    def __init__(self, *arguments: Any, activation: str = "softmax", **options: Any) -> None:
        check_options(activation, "auto", None)
        super().__init__(*arguments, **options)
        self.activation = activation

    def _variant(self, score: str, **constants: float) -> Variant:
        return Variant(score, self.activation, dropout=float(self.dropout) if self.training else 0.0, **constants)

    def _weights(self, score: Tensor) -> Tensor:
        """Sigmoid or tanh where PyG has softmax."""
        return getattr(torch, self.activation)(score)

    def _drop(self, weights: Tensor) -> Tensor:
        return F.dropout(weights, self.dropout, self.training)

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.heads, self.out_channels))

    def _join_heads(self, out: Tensor) -> Tensor:
        return out.flatten(1) if self.concat else out.mean(1)


def as_matrix(edge_attr: Tensor) -> Tensor:
    return edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr


def sides(x: PairOrTensor) -> tuple[Tensor, Tensor]:
    """The sources' and the destinations' features."""
    return (x, x) if isinstance(x, Tensor) else (x[0], x[1])


def can_fuse(conv: MessagePassing, ours: type, x: PairOrTensor, edge_index: object) -> bool:
    """Whether the kernel computes what message passing would, and nobody is watching the messages.

    Explainers, hooks, subclasses with steps of their own, other aggregations and sparse matrices all need PyG's path.
    """
    return (
        isinstance(edge_index, Tensor)
        and edge_index.layout == torch.strided
        and edge_index.dtype in (torch.int32, torch.int64)
        and all(isinstance(side, Tensor) and side.dim() == 2 for side in sides(x))
        and conv.aggr in ("add", "sum")
        and conv.flow == "source_to_target"
        and not conv.explain
        and not any(getattr(conv, hooks) for hooks in _HOOKS)
        and all(getattr(type(conv), step) is getattr(ours, step) for step in _STEPS)
    )


def weight_by_head(linear: Linear, edge_attr: Tensor, heads: int) -> Tensor:
    """The weight that would project `edge_attr`, as `[heads, head width, features]`. A lazy one gets its size now."""
    if isinstance(linear.weight, torch.nn.UninitializedParameter):
        linear(edge_attr[:0])
    if edge_attr.dim() != 2 or edge_attr.shape[1] != linear.weight.shape[1]:
        raise ValueError(f"edge_attr must have shape [edges, {linear.weight.shape[1]}], not {list(edge_attr.shape)}")
    return linear.weight.unflatten(0, (heads, -1))
