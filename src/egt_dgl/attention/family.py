"""Runs any member of the family in `spec.py` on any backend. The layers call this."""

from typing import NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.backends import fused, plain, reference
from egt_dgl.attention.backends.choice import choose_backend
from egt_dgl.attention.dropout import draw_seed
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import Operands, Variant, as_type, cast, check_operands, sum_type
from egt_dgl.native import dispatch


class Attended(NamedTuple):
    out: Tensor  # [destinations, heads, width]
    edge_out: Tensor | None  # [destinations, heads, features], if there is edge_attr
    weights: Tensor | None  # [edges, heads, 1], if they were asked for


def attend(
    graph: Adjacency, operands: Operands, variant: Variant, *, backend: str = "auto", get_attention: bool = False
) -> Attended:
    """The results have the type of `operands.v`. Half precision is summed in float32."""
    v = operands.v
    if operands.edge_weight is not None:
        operands = operands._replace(edge_weight=_as_matrix(operands.edge_weight, graph.num_edges, v.shape[1]))
    if not torch.jit.is_tracing():
        check_operands(operands, variant, graph.num_dst, graph.num_edges)
    seed = draw_seed(v.device) if variant.dropout else None
    out, edge_out = run(graph, operands, variant, seed, backend)
    if not get_attention:
        return Attended(out, edge_out, None)
    weights = plain.weights(graph, cast(operands, variant.score, sum_type(v.dtype), sum_type(v.dtype)), variant, seed)
    return Attended(out, edge_out, None if weights is None else as_type(weights[..., None], v.dtype))


def run(
    graph: Adjacency, operands: Operands, variant: Variant, seed: Tensor | None, asked: str
) -> tuple[Tensor, Tensor | None]:
    """`out` and `edge_out` for checked operands. Transforms and ONNX know the plain formula only."""
    dtype, backend = operands.v.dtype, "torch"
    is_fused = variant.activation in ("sigmoid", "tanh", "softmax") and variant.clamp is None
    if is_fused and not dispatch.is_transformed() and not dispatch.is_exporting_to_onnx():
        backend = choose_backend(asked, operands.v.device, dtype, variant.score, variant.activation)
    # Triton reads the large operands in half precision itself.
    operands = cast(operands, variant.score, dtype if backend == "triton" else sum_type(dtype), sum_type(dtype))
    if backend in ("cpu", "triton"):
        out, edge_out = fused.attend(graph, operands, variant, seed, asked if backend == "triton" else backend)
    elif backend == "dgl" and graph.num_edges > 0:
        out, edge_out = dispatch.uncompiled(reference.attend)(graph, operands, variant, seed)
    else:
        out, edge_out = plain.attend(graph, operands, variant, seed)
    return as_type(out, dtype), None if edge_out is None else as_type(edge_out, dtype)


def neighbour_sum(
    graph: Adjacency,
    x: Tensor,
    *,
    edge_weight: Tensor | None = None,
    edge_feat: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """For `x` of shape `[sources, width]`, each destination's sum over its in-edges of `edge_weight * x[source]`.

    With `edge_feat`, `[edges, width]`, it sums GINE's messages `ReLU(x[source] + edge_feat)` instead.
    """
    operands = Operands(
        v=x.unsqueeze(1), edge_feat=None if edge_feat is None else edge_feat.unsqueeze(1), edge_weight=edge_weight
    )
    return attend(graph, operands, Variant("none"), backend=backend).out.squeeze(1)


def _as_matrix(weight: Tensor, edges: int, heads: int) -> Tensor:
    """Edge weights as `[edges, 1]` or `[edges, heads]`."""
    if not isinstance(weight, Tensor) or weight.is_complex():
        raise TypeError(f"edge_weight must be a real tensor, not {getattr(weight, 'dtype', type(weight).__name__)}")
    if not torch.jit.is_tracing():
        per_edge = tuple(weight.shape[1:])
        if weight.dim() == 0 or weight.shape[0] != edges or per_edge not in ((), (1,), (heads,), (1, 1), (heads, 1)):
            raise ValueError(f"edge_weight must have shape [{edges}] or [{edges}, {heads}], not {list(weight.shape)}")
    return weight[:, None] if weight.dim() == 1 else weight.flatten(1)
