"""The `torch` backend: gather and scatter. It runs anywhere, and can be differentiated any number of times."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from egt_dgl.attention.activations import ELEMENTWISE, call_custom
from egt_dgl.attention.backends.call import Call, Outputs
from egt_dgl.attention.dropout import dropout_factors
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import Operands, Variant, sum_type
from egt_dgl.native import dispatch


def attend(graph: Adjacency, x: Operands, variant: Variant, seed: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """`out`, and `edge_out` if there is `edge_attr`; see `spec.py`."""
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
    if variant.score != "none":
        score = _scores(graph, x, variant)
        score = score if variant.clamp is None else score.clamp(-variant.clamp, variant.clamp)
        if not isinstance(variant.activation, str):
            weight = call_custom(variant.activation, score, graph).to(score.dtype)
        elif variant.is_softmax:
            terms, _, row_sum = _softmax_parts(graph, score, variant.activation == "softmax_plus_one")
            weight = terms / row_sum.index_select(0, graph.dst)
        else:
            weight = ELEMENTWISE[variant.activation](score)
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
    if variant.score == "gatv2" and x.att is not None:
        score = (F.leaky_relu(q + k, variant.negative_slope) * x.att).sum(-1)
    elif variant.score == "dot":
        score = (q * k).sum(-1)
        if x.q_edge is not None and x.edge_attr is not None:
            score = score + (x.q_edge.index_select(0, graph.dst) * x.edge_attr[:, None]).sum(-1)
        score = score * variant.scale
    else:
        raise ValueError(f"backend 'torch' has no score {variant.score!r}")
    return score if x.bias is None else score + x.bias


def _softmax_parts(graph: Adjacency, score: Tensor, plus_one: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Each edge's exp(score - row_max), and each destination's row_max and row_sum."""
    lowest = score.new_full((graph.num_dst, score.shape[1]), 0 if plus_one else torch.finfo(score.dtype).min)
    row_max = lowest.scatter_reduce(0, graph.dst[:, None].expand_as(score), score.detach(), "amax")
    terms = (score - row_max.index_select(0, graph.dst)).exp()
    # The largest term is one, so the floor only matters where every score is -inf, and gives zeros there.
    return terms, row_max, (_sum_by_destination(graph, terms) + ((-row_max).exp() if plus_one else 0)).clamp(min=0.5)


def _sum_by_destination(graph: Adjacency, per_edge: Tensor) -> Tensor:
    zeros = per_edge.new_zeros((graph.num_dst, *per_edge.shape[1:]))
    if dispatch.is_exporting_to_onnx():  # where index_add is not safe for repeated indices
        index = graph.dst.view(-1, *[1] * (per_edge.dim() - 1))
        return zeros.scatter_add(0, index.expand_as(per_edge), per_edge)
    return zeros.index_add(0, graph.dst, per_edge)


def formula(call: Call) -> Callable[..., tuple[Tensor, Tensor | None]]:
    """What a fused backend computes for this call, as a function of the operands."""
    graph = call.graph()
    return lambda *operands: attend(graph, _widened(Operands._make(operands)), call.variant, call.seed)


def _widened(operands: Operands) -> Operands:
    return Operands._make(x if x is None else x.to(sum_type(x.dtype)) for x in operands)


def forward(call: Call, outputs: Outputs) -> None:
    """With `backward`, it stands in for a fused backend."""
    out, edge_out = formula(call)(*call.operands)
    outputs.out.copy_(out)
    if edge_out is not None:
        outputs.edge_out.copy_(edge_out)
    if call.variant.is_softmax:  # the backward pass may yet be a fused one
        graph = call.graph()
        _, row_max, row_sum = _softmax_parts(graph, _scores(graph, _widened(call.operands), call.variant))
        torch.stack([row_max, row_sum], 2, out=outputs.softmax_stats)


def backward(call: Call, outputs: Outputs, d_out: Tensor, d_edge_out: Tensor, grads: Operands) -> None:
    def product(inputs: dict[str, Tensor]) -> Tensor:
        out, edge_out = formula(call)(*call.operands._replace(**inputs))
        return (out * d_out).sum() + (0 if edge_out is None else (edge_out * d_edge_out).sum())

    # Inside an operator autograd is switched off, but `torch.func` is not.
    inputs = {name: getattr(call.operands, name) for name, grad in grads._asdict().items() if grad is not None}
    for name, grad in torch.func.grad(product)(inputs).items():
        getattr(grads, name).copy_(grad)
