"""The `dgl` backend: DGL's built-in message functions, through `apply_edges` and `update_all`. The reference."""

import torch
from torch import Tensor
from torch.nn import functional as F

from egt_dgl.attention.backends.plain import activate, with_factors
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import DGLGraph, to_dgl
from egt_dgl.attention.scores import DOT, GAT, GATV2
from egt_dgl.attention.spec import Attended, Operands, Variant
from egt_dgl.errors import import_dgl


def attend(graph: Adjacency, x: Operands, variant: Variant, seed: Tensor | None) -> Attended:
    """Compute a member of the family on a DGL graph of our own."""
    formula = variant.score.formula
    with torch.autocast(x.v.device.type, enabled=False):
        g, weight = to_dgl(graph), None
        if formula is not None:
            # dgl.ops.edge_softmax gives wrong second derivatives, so a softmax is composed.
            reductions = (lambda e: _reduce(g, "max", e=e)), (lambda e: _reduce(g, "sum", e=e))
            scores = _by_built_ins(g, x, variant)
            scores = variant.score.on_graph(graph, x, variant) if scores is None else scores
            weight = activate(graph, scores, variant, reductions)
        weight = with_factors(weight, graph, x, variant, seed)
        weights = weight if variant.gives_weights else None
        if not variant.gives_sums:
            return Attended(x.v.new_empty((graph.num_dst, x.v.shape[1], 0)), None, weights)

        if x.edge_feat is not None and variant.score.adds_to_message:
            message = _on_edges(g, "u_add_e", x.v, x.edge_feat)
            message = message.relu() if formula is None else message
            out = _reduce(g, "sum", e=message if weight is None else weight * message)
        else:
            out = _reduce(g, "sum", u=x.v, e=weight)
        if x.edge_attr is None or weight is None:
            return Attended(out, None, weights)
        return Attended(out, _reduce(g, "sum", e=weight * x.edge_attr[:, None]), weights)


def _by_built_ins(g: DGLGraph, x: Operands, variant: Variant) -> Tensor | None:
    """Return the scores as DGL's own layers compute them, or None for a score that those do not have."""
    if x.q is None or x.k is None:
        return None
    if variant.score is GAT:
        score = _on_edges(g, "u_add_v", x.k, x.q)
        return F.leaky_relu(score if x.bias is None else score + x.bias, variant.negative_slope)
    if variant.score is GATV2 and x.att is not None:
        hidden = _on_edges(g, "u_add_v", x.k, x.q)
        hidden = hidden if x.edge_feat is None else hidden + x.edge_feat
        score = (F.leaky_relu(hidden, variant.negative_slope) * x.att).sum(-1)
    elif variant.score is DOT:
        score = _on_edges(g, "u_dot_v", x.k, x.q)
        if x.edge_feat is not None:
            score = score + _on_edges(g, "e_dot_v", x.edge_feat, x.q)
        if x.edge_attr is not None and x.q_edge is not None:
            score = score + _on_edges(g, "e_mul_v", x.edge_attr[:, None], x.q_edge).sum(-1, keepdim=True)
        score = score[..., 0] * variant.scale
    else:
        return None
    return score if x.bias is None else score + x.bias


def _on_edges(g: DGLGraph, function: str, left: Tensor, right: Tensor) -> Tensor:
    """Apply a built-in such as "u_dot_v", whose name says where each operand lives: source (u), destination or edge."""
    g = g.local_var()
    homes = {"u": g.srcdata, "v": g.dstdata, "e": g.edata}
    homes[function[0]]["left"], homes[function[-1]]["right"] = left, right
    g.apply_edges(getattr(import_dgl().function, function)("left", "right", "result"))
    return g.edata["result"]


def _reduce(g: DGLGraph, how: str, *, u: Tensor | None = None, e: Tensor | None = None) -> Tensor:
    """Take the "sum" or "max" over in-edges of the source data `u`, the edge data `e`, or their product."""
    fn, g = import_dgl().function, g.local_var()
    if u is not None:
        g.srcdata["u"] = u
    if e is not None:
        g.edata["e"] = e
    if u is not None and e is not None:
        message = fn.u_mul_e("u", "e", "m")
    else:
        message = fn.copy_e("e", "m") if u is None else fn.copy_u("u", "m")
    g.update_all(message, getattr(fn, how)("m", "result"))
    return g.dstdata["result"]
