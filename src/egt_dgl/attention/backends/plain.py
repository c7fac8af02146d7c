"""The `torch` backend: gather and scatter. It runs anywhere, and can be differentiated any number of times."""

from collections.abc import Callable

import torch
from torch import Tensor

from egt_dgl.attention.activations import ELEMENTWISE, call_custom
from egt_dgl.attention.dropout import dropout_factors
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import Attended, Operands, Variant, as_type

_Reduction = Callable[[Tensor], Tensor]  # from [edges, heads] to [destinations, heads]


def attend(graph: Adjacency, x: Operands, variant: Variant, seed: Tensor | None) -> Attended:
    """Compute a member of the family from gathered rows."""
    formula = variant.score.formula
    weight = None if formula is None else activate(graph, variant.score.on_graph(graph, x, variant), variant)
    weight = with_factors(weight, graph, x, variant, seed)
    weights = weight if variant.gives_weights else None
    if not variant.gives_sums:
        return Attended(x.v.new_empty((graph.num_dst, x.v.shape[1], 0)), None, weights)

    message = x.v.index_select(0, graph.src)
    if x.edge_feat is not None and variant.score.adds_to_message:
        message = (message + x.edge_feat).relu() if formula is None else message + x.edge_feat
    if weight is None:
        return Attended(graph.sum(message), None, None)
    edge_out = None if x.edge_attr is None else graph.sum(weight * x.edge_attr[:, None])
    return Attended(graph.sum(weight * message), edge_out, weights)


def activate(
    graph: Adjacency, score: Tensor, variant: Variant, reductions: tuple[_Reduction, _Reduction] | None = None
) -> Tensor:
    """Turn scores into weights. `reductions` take the place of the graph's `max` and `sum`."""
    if variant.clamp is not None:
        score = score.clamp(-variant.clamp, variant.clamp)
    if not isinstance(variant.activation, str):
        return as_type(call_custom(variant.activation, score, graph), score.dtype)
    if variant.activation == "identity":
        return score
    if not variant.is_softmax:
        return ELEMENTWISE[variant.activation](score)
    dst, (row_max, row_sum) = graph.dst, reductions or (graph.max, graph.sum)
    plus_one = variant.activation == "softmax_plus_one"
    largest = row_max(score.detach()).clamp(min=0 if plus_one else torch.finfo(score.dtype).min)
    terms = (score - largest.index_select(0, dst)).exp()
    total = row_sum(terms) + (-largest).exp() if plus_one else row_sum(terms)
    # The largest term is one, so the floor only matters where every score is -inf, and gives zeros there.
    return terms / total.clamp(min=0.5).index_select(0, dst)


def with_factors(
    weight: Tensor | None, graph: Adjacency, x: Operands, variant: Variant, seed: Tensor | None
) -> Tensor | None:
    """Return the weights times `edge_weight` and dropout, `[edges, heads, 1]`, or None if all are one."""
    if weight is None and variant.gives_weights:
        weight = x.v.new_ones((graph.num_edges, x.v.shape[1]))
    if x.edge_weight is not None:
        weight = x.edge_weight if weight is None else weight * x.edge_weight
    if seed is not None:
        kept = dropout_factors(seed, variant.dropout, graph.num_edges, x.v.shape[1], x.v.dtype)
        weight = kept if weight is None else weight * kept
    return None if weight is None else weight[..., None]
