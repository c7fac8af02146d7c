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
    "given": ("given", "bias"),
    "given-all": ("given", "bias edge_feat edge_attr edge_weight"),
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


def results(edges, destinations, variant, kept, v, q=None, k=None, att=None, edge_attr=None, q_edge=None, **per_edge):
    """Those of `out`, `edge_out` and the weights that the variant gives."""
    src, dst = edges
    feat, bias = per_edge.get("edge_feat", 0), per_edge.get("bias", 0)
    if variant.score.name == "none":
        weight = v.new_ones(len(src), v.shape[1])
    else:
        if variant.score.name == "given":
            score = bias
        elif variant.score.name == "gat":
            score = leaky_relu(q[dst] + k[src] + bias, variant.negative_slope)
        elif variant.score.name == "gatv2":
            score = torch.einsum("hd,ehd->eh", att, leaky_relu(q[dst] + k[src] + feat, variant.negative_slope)) + bias
        else:
            score = torch.einsum("ehd,ehd->eh", q[dst], k[src] + feat)
            if edge_attr is not None:
                score = score + torch.einsum("ehf,ef->eh", q_edge[dst], edge_attr)
            score = score * variant.scale + bias
        if variant.clamp:
            score = score.clamp(-variant.clamp, variant.clamp)
        weight = ACTIVATIONS[variant.activation](score, dst)
    weight = weight * per_edge.get("edge_weight", 1) * kept
    found = []
    if variant.gives != "weights":
        message = v[src] if variant.score.name == "gatv2" else v[src] + feat
        message = message.relu() if variant.score.name == "none" and "edge_feat" in per_edge else message
        into = (torch.arange(destinations)[:, None] == dst).to(v.dtype)
        found.append(torch.einsum("ue,ehd->uhd", into, weight[..., None] * message))
        if edge_attr is not None:
            found.append(torch.einsum("ue,eh,ef->uhf", into, weight, edge_attr))
    return found if variant.gives == "sums" else [*found, weight]


def softmax(score, dst, zeros=0):
    weight = score * 0 if not len(score) else torch.zeros_like(score)
    for node in dst.unique():
        own = score[dst == node]
        padded = torch.cat([own.clamp(min=-1e300), own.new_zeros(zeros, own.shape[1])])
        weight[dst == node] = padded.softmax(0)[: len(own)] * own.isfinite()
    return weight


ACTIVATIONS = {
    "sigmoid": lambda x, _: x.sigmoid(),
    "tanh": lambda x, _: x.tanh(),
    "relu": lambda x, _: x.relu(),
    "squared_relu": lambda x, _: x.relu() ** 2,
    "softplus": lambda x, _: x.exp().log1p(),
    "softmax": softmax,
    "softmax_plus_one": lambda x, dst: softmax(x, dst, zeros=1),
    "identity": lambda x, _: x,
}
