"""The `torch` backend: gather and scatter. It runs anywhere, and can be differentiated any number of times."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from egt_dgl.attention.activations import ELEMENTWISE, call_custom
from egt_dgl.attention.backends.call import Call
from egt_dgl.attention.dropout import dropout_factors
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import NAMED as ACTIVATIONS
from egt_dgl.attention.spec import SCORES, Attended, Operands, Variant, as_type, check_known, sum_type

_Reduction = Callable[[Tensor], Tensor]  # from [edges, heads] to [destinations, heads]


def attend(graph: Adjacency, x: Operands, variant: Variant, seed: Tensor | None) -> Attended:
    check_known(variant, "backend 'torch'", SCORES, ACTIVATIONS)
    weight = None
    if variant.score != "none":
        weight = activate(graph, _scores(graph, x, variant), variant)
    weight = with_factors(weight, graph, x, variant, seed)
    weights = weight if variant.gives_weights else None
    if not variant.gives_sums:
        return Attended(x.v.new_empty((graph.num_dst, x.v.shape[1], 0)), None, weights)

    message = x.v.index_select(0, graph.src)
    if x.edge_feat is not None and variant.score != "gatv2":
        message = (message + x.edge_feat).relu() if variant.score == "none" else message + x.edge_feat
    if weight is None:
        return Attended(graph.sum(message), None, None)
    edge_out = None if x.edge_attr is None else graph.sum(weight * x.edge_attr[:, None])
    return Attended(graph.sum(weight * message), edge_out, weights)


def activate(
    graph: Adjacency, score: Tensor, variant: Variant, reductions: tuple[_Reduction, _Reduction] | None = None
) -> Tensor:
    """From scores to weights. `reductions` take the place of the graph's `max` and `sum`."""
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
    """Activated weights times `edge_weight` and dropout, `[edges, heads, 1]`. It may be None if all are one."""
    if weight is None and variant.gives_weights:
        weight = x.v.new_ones((graph.num_edges, x.v.shape[1]))
    if x.edge_weight is not None:
        weight = x.edge_weight if weight is None else weight * x.edge_weight
    if seed is not None:
        kept = dropout_factors(seed, variant.dropout, graph.num_edges, x.v.shape[1], x.v.dtype)
        weight = kept if weight is None else weight * kept
    return None if weight is None else weight[..., None]


def _scores(graph: Adjacency, x: Operands, variant: Variant) -> Tensor:
    if variant.score == "given" and x.bias is not None:
        return x.bias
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


def formula(call: Call) -> Callable[..., Attended]:
    """What a fused backend computes for this call, as a function of the operands."""
    graph = call.graph()

    def of_operands(*operands: Tensor | None) -> Attended:
        widened = Operands._make(x if x is None else x.to(sum_type(x.dtype)) for x in operands)
        return attend(graph, widened, call.variant, call.seed)

    return of_operands


def forward(call: Call, outputs: Attended) -> None:
    """With `backward`, it stands in for a fused backend."""
    for output, value in zip(outputs, formula(call)(*call.operands), strict=True):
        if output is not None and value is not None:
            output.copy_(value)


def backward(call: Call, upstream: Attended, grads: Operands) -> None:
    def product(inputs: dict[str, Tensor]) -> Tensor:
        pairs = zip(formula(call)(*call.operands._replace(**inputs)), upstream, strict=True)
        return torch.stack([(y * grad).sum() for y, grad in pairs if y is not None and grad is not None]).sum()

    # Inside an operator autograd is switched off, but `torch.func` is not.
    inputs = {name: getattr(call.operands, name) for name, grad in grads._asdict().items() if grad is not None}
    for name, grad in torch.func.grad(product)(inputs).items():
        getattr(grads, name).copy_(grad)
