"""The family of `attention/spec.py`, written node by node."""

import torch
from torch.nn.functional import leaky_relu

CASES = {  # the score, and the operands beside v
    "dot": ("dot", "q k"),
    "dot-feat": ("dot", "q k edge_feat bias edge_weight"),
    "dot-attr": ("dot", "q k edge_attr q_edge shared_weight"),
    "dot-attr-only": ("dot", "q k edge_attr q_edge"),
    "gat": ("gat", "q k"),
    "gat-all": ("gat", "q k bias edge_weight"),
    "gatv2": ("gatv2", "q k att"),
    "gatv2-all": ("gatv2", "q k att edge_feat bias shared_weight"),
    "sum": ("none", ""),
    "weighted-sum": ("none", "shared_weight"),
    "gine": ("none", "edge_feat edge_weight"),
}


def make_operands(score, names, sources, destinations, edges, heads, width):
    scored = (heads,) if score == "gat" else (heads, width)
    shapes = {
        "v": (sources, heads, width),
        "q": (destinations, *scored),
        "k": (sources, *scored),
        "att": (heads, width),
        "edge_feat": (edges, heads, width),
        "edge_attr": (edges, 3),
        "q_edge": (destinations, heads, 3),
        "bias": (edges, heads),
        "edge_weight": (edges, heads),
        "shared_weight": (edges, 1),
    }
    return {name.replace("shared", "edge"): torch.randn(shapes[name]) for name in ["v", *names.split()]}


def formula(edges, destinations, variant, kept, v, q=None, k=None, att=None, edge_attr=None, q_edge=None, **per_edge):
    """`out`, with `edge_out` as further columns."""
    src, dst = edges
    feat, bias = per_edge.get("edge_feat"), per_edge.get("bias", 0)
    message = v[src]
    if variant.score == "none":
        message = message if feat is None else (message + feat).relu()
        weight = v.new_ones(message.shape[:2])
    else:
        key = k[src] if feat is None else k[src] + feat
        if variant.score == "gat":
            score = leaky_relu(q[dst] + key + bias, variant.negative_slope)
        elif variant.score == "gatv2":
            score = torch.einsum("hd,ehd->eh", att, leaky_relu(q[dst] + key, variant.negative_slope)) + bias
        else:
            score = torch.einsum("ehd,ehd->eh", q[dst], key)
            message = message if feat is None else message + feat
            if edge_attr is not None:
                score = score + torch.einsum("ehf,ef->eh", q_edge[dst], edge_attr)
                message = torch.cat([message, edge_attr[:, None].expand(-1, v.shape[1], -1)], 2)
            score = score * variant.scale + bias
        weight = softmax(score, dst) if variant.activation == "softmax" else getattr(torch, variant.activation)(score)
    weighted = (weight * per_edge.get("edge_weight", 1) * kept)[..., None] * message
    into = (torch.arange(destinations)[:, None] == dst).to(v.dtype)
    return torch.einsum("ue,ehd->uhd", into, weighted)


def softmax(score, dst):
    weight = score * 0 if not len(score) else torch.zeros_like(score)
    for node in dst.unique():
        own = score[dst == node]
        weight[dst == node] = own.clamp(min=-1e300).softmax(0) * own.isfinite()
    return weight
