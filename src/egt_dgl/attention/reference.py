"""The `dgl` backend: DGL's built-in message functions. It defines the answer."""

import torch
from torch import Tensor

from egt_dgl.attention.adjacency import Adjacency
from egt_dgl.errors import import_dgl


def attend(
    graph: Adjacency,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    edge_weight: Tensor | None,
    activation: str,
    scale: float,
) -> Tensor:
    fn = import_dgl().function
    g = graph.dgl.local_var()
    g.srcdata.update(k=k, v=v)
    g.dstdata["q"] = q
    g.apply_edges(fn.u_dot_v("k", "q", "score"))
    score = g.edata["score"] * scale
    if activation == "softmax":
        # dgl.ops.edge_softmax gives wrong second derivatives, so it is composed here.
        g.edata["score"] = score.detach()
        g.update_all(fn.copy_e("score", "m"), fn.max("m", "peak"))
        g.edata["w"] = (score - g.dstdata["peak"][graph.dst]).exp()
        g.update_all(fn.copy_e("w", "m"), fn.sum("m", "mass"))
        weight = g.edata["w"] / g.dstdata["mass"].index_select(0, graph.dst)
    else:
        weight = getattr(torch, activation)(score)
    g.edata["w"] = weight if edge_weight is None else weight * edge_weight[..., None]
    g.update_all(fn.u_mul_e("v", "w", "m"), fn.sum("m", "out"))
    return g.dstdata["out"]
