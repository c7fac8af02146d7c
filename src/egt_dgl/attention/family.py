"""Runs any member of the family in `operands.py` on any backend. The layers call this."""

from typing import NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.backends import fused, plain, reference
from egt_dgl.attention.backends.choice import FUSED_BACKENDS, choose_backend, triton_backend
from egt_dgl.attention.dropout import draw_seed
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import Operands, Variant, check_operands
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
        check_operands(operands, variant.score, graph.num_dst, graph.num_edges)
    seed = draw_seed(v.device) if variant.dropout else None
    out, edge_out = run(graph, operands, variant, seed, _backend_for(backend, operands, variant))
    if not get_attention:
        return Attended(out, edge_out, None)
    exact = torch.promote_types(v.dtype, torch.float32)
    weights = plain.weights(graph, _cast(operands, variant, exact, exact), variant, seed)
    return Attended(out, edge_out, None if weights is None else _as_type(weights[..., None], v.dtype))


def run(
    graph: Adjacency, operands: Operands, variant: Variant, seed: Tensor | None, backend: str
) -> tuple[Tensor, Tensor | None]:
    """`out` and `edge_out` for checked operands, on a backend that takes them."""
    dtype = operands.v.dtype
    exact = torch.promote_types(dtype, torch.float32)
    # Triton reads the large operands in half precision itself.
    operands = _cast(operands, variant, dtype if backend == "triton" else exact, exact)
    if backend in FUSED_BACKENDS:
        out, edge_out = fused.attend(graph, operands, variant, seed, backend)
    elif backend == "dgl" and graph.num_edges > 0:
        on_dgl = torch.compiler.disable(reference.attend) if torch.compiler.is_dynamo_compiling() else reference.attend
        out, edge_out = on_dgl(graph, operands, variant, seed)
    else:
        out, edge_out = plain.attend(graph, operands, variant, seed)
    return _as_type(out, dtype), None if edge_out is None else _as_type(edge_out, dtype)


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


def _backend_for(asked: str, operands: Operands, variant: Variant) -> str:
    """Transforms and ONNX know the plain formula only, as does a GPU on which the kernel fails its check."""
    device, dtype = operands.v.device, operands.v.dtype
    if dispatch.is_transformed() or dispatch.is_exporting_to_onnx():
        return "torch"
    backend = choose_backend(asked, device, dtype)
    if asked == "auto" and backend in FUSED_BACKENDS and device.type != "cpu":
        present = tuple(name for name, x in zip(Operands._fields, operands, strict=True) if x is not None)
        if not _passes_check(device, dtype, variant.score, variant.activation, variant.dropout > 0, present):
            return "torch"
    return backend


@dispatch.constant_when_compiled
def _passes_check(
    device: torch.device, dtype: torch.dtype, score: str, activation: str, dropout: bool, present: tuple[str, ...]
) -> bool:
    return triton_backend().passes_check(device, dtype, score, activation, dropout, present)


def _as_matrix(weight: Tensor, edges: int, heads: int) -> Tensor:
    """Edge weights as `[edges, 1]` or `[edges, heads]`."""
    if not isinstance(weight, Tensor) or weight.is_complex():
        raise TypeError(f"edge_weight must be a real tensor, not {getattr(weight, 'dtype', type(weight).__name__)}")
    if not torch.jit.is_tracing():
        per_edge = tuple(weight.shape[1:])
        if weight.dim() == 0 or weight.shape[0] != edges or per_edge not in ((), (1,), (heads,), (1, 1), (heads, 1)):
            raise ValueError(f"edge_weight must have shape [{edges}] or [{edges}, {heads}], not {list(weight.shape)}")
    return weight[:, None] if weight.dim() == 1 else weight.flatten(1)


def _cast(operands: Operands, variant: Variant, large: torch.dtype, small: torch.dtype) -> Operands:
    """The operands that have a head's whole width for each node or edge as `large`, and the others as `small`."""
    wide = ("v", "edge_feat") if variant.score == "gat" else ("v", "q", "k", "edge_feat")
    cast = [
        None if x is None else _as_type(x, large if name in wide else small)
        for name, x in zip(Operands._fields, operands, strict=True)
    ]
    return Operands(*cast)  # type: ignore[arg-type]


def _as_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)
