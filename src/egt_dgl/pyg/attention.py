"""The replacements for PyG's attention layers share the fused call, and the activation on PyG's own path."""

import threading
import weakref
from typing import Any, Optional

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.typing import Adj, Size

from egt_dgl.attention.activations import takes_graph
from egt_dgl.attention.backends import plain
from egt_dgl.attention.family import attend
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.scores import GIVEN, Score
from egt_dgl.attention.spec import Operands, Variant, as_type
from egt_dgl.compat import pickled_layers
from egt_dgl.interop.replacement import AttentionReplacement, Weighting, attend_as, set_weighting, weighting_of
from egt_dgl.native import dispatch
from egt_dgl.nn.parts import degree_scale
from egt_dgl.nn.stock import plain_weight
from egt_dgl.pyg.base import DropIn, common_type

Output = Tensor | tuple[Tensor, tuple[Tensor, Tensor]]  # with `return_attention_weights`, the edges and their weights
OptInt = Optional[int]  # noqa: UP045  (PyG reads the signatures of a layer's steps, and fails on `int | None`)

_passing = threading.local()  # the graph over which PyG is passing messages


class AttentionDropIn(AttentionReplacement, DropIn):
    """The first base class of a replacement for an attention layer, whose step with the softmax calls `weigh`."""

    egt_least_work = 2_000  # scores, for `is_tiny`; where a step on a new graph broke even on one CPU core

    def reset_parameters(self) -> None:
        """Initialise the parameters again."""
        super().reset_parameters()
        if (weighting := weighting_of(self)) is not None:
            weighting.reset_parameters()

    def __repr__(self) -> str:
        return with_weighting(super().__repr__(), self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        activation: Any = pickled_layers.pop_activation(state, self.egt_replacement)
        super().__setstate__(state)
        if activation is not None:
            set_weighting(self, Weighting(activation, degree_power=0))

    def _check_input(self, edge_index: Adj, size: Size) -> list[int | None]:
        """Note the edges before any step, since the steps do not get the sources and an activation may ask for them."""
        sizes, weighting = super()._check_input(edge_index, size), weighting_of(self)
        if weighting is not None and takes_graph(weighting.activation):
            _passing.edges, _passing.sizes = weakref.ref(edge_index), sizes  # PyG fills in the sizes
        return sizes


def is_tiny(conv: AttentionDropIn, edge_index: Adj) -> bool:
    """Return whether there are so few scores that PyG's softmax on the CPU is quicker than indexing the graph."""
    if type(edge_index) is not Tensor or not edge_index.is_cpu or edge_index.layout != torch.strided:
        return False
    return (
        not dispatch.is_traced()
        and edge_index.numel() // 2 * conv.heads < conv.egt_least_work
        and weighting_of(conv) is None
    )


def with_weighting(text: str, layer: torch.nn.Module) -> str:
    """Return PyG's `repr` of the layer, with the activation among its arguments."""
    weighting = weighting_of(layer)
    return text if weighting is None else f"{text[:-1]}, {weighting.extra_repr()})"


def weigh(conv: AttentionDropIn, weighting: Weighting, scores: Tensor, index: Tensor, num_dst: int | None) -> Tensor:
    """Return the weights, in the place where PyG's steps have `softmax(scores, index)`."""
    assert num_dst is not None
    graph = Adjacency(index, index, num_dst, num_dst)  # the destinations are enough, unless the activation asks
    if takes_graph(weighting.activation):
        end = int(conv.flow != "source_to_target")
        num_src = _passing.sizes[end]
        src = conv._lift(torch.arange(num_src, device=index.device), _passing.edges(), end)
        graph = Adjacency(src, index, num_src, num_dst)
    weights = plain.activate(graph, scores, Variant(GIVEN, weighting.activation, clamp=weighting.clamp))
    return weights * degree_scale(graph.in_degrees, weighting.degree_power, weights.dtype)[graph.dst, None]


def split_heads(conv: AttentionDropIn, x: Tensor) -> Tensor:
    """Reshape rows to `[rows, heads, width]`."""
    return x.reshape(-1, conv.heads, conv.out_channels)


def join_heads(conv: AttentionDropIn, out: Tensor) -> Tensor:
    """Concatenate the heads or take their mean, as the layer's `concat` says."""
    return out.flatten(1) if conv.concat else out.mean(1)


def edge_weight_by_head(conv: AttentionDropIn) -> Tensor | None:
    """Return the weight of `lin_edge` as `[heads, head width, features]`, if a call would only multiply by it."""
    weight = plain_weight(conv.lin_edge, bias=False)
    return None if weight is None else weight.unflatten(0, (conv.heads, -1))


def in_pygs_type(operands: Operands) -> Operands:
    """Cast the values to the type of PyG's result, since the operator returns the type of the values."""
    dtype = common_type(operands.v, operands.q, operands.k, operands.att, operands.edge_feat, operands.bias)
    if dispatch.autocast_enabled(operands.v):  # which on some devices takes sums, and so scores, in float32
        dtype = operands.v.new_empty(0, dtype=dtype).sum().dtype
    return operands if operands.v.dtype == dtype else operands._replace(v=as_type(operands.v, dtype))


def dropout_rate(conv: AttentionDropIn) -> float:
    """Return the rate of attention dropout, which is zero in evaluation mode."""
    return float(conv.dropout) if conv.training else 0.0


def attend_and_weigh(
    conv: AttentionDropIn, graph: Adjacency, operands: Operands, score: Score, linked: bool, **constants: float
) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    """Return the two sums of `attend`, and the weights before and after dropout.

    If `linked`, the sums can be differentiated with respect to the weights, as PyG's can.
    """
    out, edge_out, weights = attend_as(conv, graph, operands, score, get_attention=True, **constants)
    assert weights is not None
    weights, rate = weights[..., 0], dropout_rate(conv)
    if not rate and not (linked and weights.requires_grad):
        return out, edge_out, weights, weights

    def summed(of_weights: Tensor, fused: Tensor) -> Tensor:
        """Return, where there is no dropout, the same bits as a call that does not ask for the weights."""
        return of_weights if rate else fused.detach() + (of_weights - of_weights.detach())

    dropped = F.dropout(weights, rate)
    edge_feat = operands.edge_feat if score.adds_to_message else None
    messages = Operands(v=operands.v, edge_feat=edge_feat, edge_attr=operands.edge_attr, bias=dropped)
    total, edge_total, _ = attend(graph, messages, Variant(GIVEN, "identity"))
    edge_out = None if edge_total is None or edge_out is None else summed(edge_total, edge_out)
    return summed(total, out), edge_out, weights, dropped
