"""The `torch` backend: gather and scatter. It runs anywhere, and can be differentiated any number of times."""

import torch
from torch import Tensor
from torch.nn import functional as F

from egt_dgl.attention.dropout import dropout_factors
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import Operands, Variant
from egt_dgl.native import dispatch


def attend(graph: Adjacency, x: Operands, variant: Variant, seed: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """`out`, and `edge_out` if there is `edge_attr`; see `operands.py`."""
    weight, message = weights(graph, x, variant, seed), x.v.index_select(0, graph.src)
    if x.edge_feat is not None and variant.score == "dot":
        message = message + x.edge_feat
    elif x.edge_feat is not None and variant.score == "none":
        message = (message + x.edge_feat).relu()
    if weight is None:
        return _sum_by_destination(graph, message), None
    out = _sum_by_destination(graph, weight[..., None] * message)
    if x.edge_attr is None:
        return out, None
    return out, _sum_by_destination(graph, weight[..., None] * x.edge_attr[:, None])


def weights(graph: Adjacency, x: Operands, variant: Variant, seed: Tensor | None) -> Tensor | None:
    """`[edges, heads]` or `[edges, 1]` in the order of the edge ids; None if all are one."""
    weight = None
    if variant.is_softmax:
        weight = _softmax(graph, _scores(graph, x, variant))
    elif variant.score != "none":
        score = _scores(graph, x, variant)
        weight = score.sigmoid() if variant.activation == "sigmoid" else score.tanh()
    return times_edge_factors(weight, graph, x, variant, seed)


def times_edge_factors(
    weight: Tensor | None, graph: Adjacency, x: Operands, variant: Variant, seed: Tensor | None
) -> Tensor | None:
    """Activated weights, times `edge_weight` and dropout."""
    if x.edge_weight is not None:
        weight = x.edge_weight if weight is None else weight * x.edge_weight
    if seed is not None:
        kept = dropout_factors(seed, variant.dropout, graph.num_edges, x.v.shape[1], x.v.dtype)
        weight = kept if weight is None else weight * kept
    return weight


def _scores(graph: Adjacency, x: Operands, variant: Variant) -> Tensor:
    assert x.q is not None and x.k is not None
    q, k = x.q.index_select(0, graph.dst), x.k.index_select(0, graph.src)
    if variant.score == "gat":
        return F.leaky_relu(q + k if x.bias is None else q + k + x.bias, variant.negative_slope)
    if x.edge_feat is not None:
        k = k + x.edge_feat
    if x.att is not None:
        score = (F.leaky_relu(q + k, variant.negative_slope) * x.att).sum(-1)
    else:
        score = (q * k).sum(-1)
        if x.q_edge is not None and x.edge_attr is not None:
            score = score + (x.q_edge.index_select(0, graph.dst) * x.edge_attr[:, None]).sum(-1)
        score = score * variant.scale
    return score if x.bias is None else score + x.bias


def _softmax(graph: Adjacency, score: Tensor) -> Tensor:
    lowest = score.new_full((graph.num_dst, score.shape[1]), torch.finfo(score.dtype).min)
    peak = lowest.scatter_reduce(0, graph.dst[:, None].expand_as(score), score.detach(), "amax")
    weight = (score - peak.index_select(0, graph.dst)).exp()
    # The peak's term is one, so the floor only matters where every score is -inf, and gives zeros there.
    return weight / _sum_by_destination(graph, weight).clamp(min=0.5).index_select(0, graph.dst)


def _sum_by_destination(graph: Adjacency, per_edge: Tensor) -> Tensor:
    zeros = per_edge.new_zeros((graph.num_dst, *per_edge.shape[1:]))
    if dispatch.is_exporting_to_onnx():  # where index_add is not safe for repeated indices
        index = graph.dst.view(-1, *[1] * (per_edge.dim() - 1))
        return zeros.scatter_add(0, index.expand_as(per_edge), per_edge)
    return zeros.index_add(0, graph.dst, per_edge)
