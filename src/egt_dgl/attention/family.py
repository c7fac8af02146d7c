"""The entry through which the layers run any member of the family in `spec.py` on any backend."""

import torch
from torch import Tensor

from egt_dgl.attention.activations import check_activation, custom_weights
from egt_dgl.attention.backends import call, plain, reference
from egt_dgl.attention.backends.choice import choose_backend
from egt_dgl.attention.codegen.named import attend_if_fusable
from egt_dgl.attention.dropout import draw_seed
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.scores import GIVEN, NO_SCORE
from egt_dgl.attention.spec import Attended, Operands, Variant, as_type, cast, check_operands, sum_type
from egt_dgl.native import dispatch


def attend(
    graph: Adjacency, operands: Operands, variant: Variant, *, backend: str = "auto", get_attention: bool = False
) -> Attended:
    """Compute a member of the family. The results have the type of `operands.v`."""
    v = operands.v
    if variant.activation != "identity":
        check_activation(variant.activation)
    if get_attention:
        variant = variant._replace(gives="both")
    if operands.edge_weight is not None:
        operands = operands._replace(edge_weight=as_matrix("edge_weight", operands.edge_weight, graph, v.shape[1]))
    if not torch.jit.is_tracing():
        check_operands(operands, variant, graph.num_dst, graph.num_edges)
        graph.check_device(v.device)
    if not isinstance(variant.activation, str):
        if (fused := attend_if_fusable(graph, operands, variant, backend)) is not None:
            return fused
        operands, variant = _with_custom_weights(graph, operands, variant, backend)
    seed = draw_seed(v.device) if variant.dropout else None
    out, edge_out, weights = run(graph, operands, variant, seed, backend)
    return Attended(
        as_type(out, v.dtype),
        None if edge_out is None else as_type(edge_out, v.dtype),
        None if weights is None else as_type(weights, v.dtype),
    )


def run(graph: Adjacency, operands: Operands, variant: Variant, seed: Tensor | None, asked: str) -> Attended:
    """Run checked operands with a named activation. The results may be more precise than the operands."""
    dtype, backend = operands.v.dtype, "torch"
    # Transforms and ONNX know the plain formula only.
    if not dispatch.is_transformed() and not dispatch.is_exporting_to_onnx():
        backend = choose_backend(asked, operands.v.device, dtype)
    if backend in ("cpu", "triton") and variant.score.kernel is None:
        if asked != "auto":
            raise ValueError(f"backend {asked!r} has no kernel for the score {variant.score.name!r}")
        backend = "torch"
    # Triton reads the large operands in half precision itself.
    operands = cast(operands, variant.score, dtype if backend == "triton" else sum_type(dtype), sum_type(dtype))
    if backend in ("cpu", "triton"):
        return call.attend(graph, operands, variant, seed, asked if backend == "triton" else backend)
    if backend == "dgl" and graph.num_edges > 0:
        return dispatch.uncompiled(reference.attend)(graph, operands, variant, seed)
    return plain.attend(graph, operands, variant, seed)


def without_columns(x: Tensor, sources: int) -> Tensor:
    """Return the `v` of a member that gives weights alone, with the heads, type and device of `x`."""
    return x.new_empty((sources, x.shape[1], 0))


def _with_custom_weights(graph: Adjacency, x: Operands, variant: Variant, backend: str) -> tuple[Operands, Variant]:
    """Run a function or module on the scores, and return the member of the family that is then left to run."""
    assert callable(variant.activation)
    rest = variant._replace(activation="identity", clamp=None)
    if variant.score.formula is None:
        return x, rest
    scoring = variant._replace(activation="identity", dropout=0.0, gives="weights")
    scored = x._replace(v=without_columns(x.v, x.v.shape[0]), edge_weight=None)
    scores = run(graph, scored, scoring, None, backend).weights
    assert scores is not None
    weights = custom_weights(variant.activation, scores.squeeze(2), graph, x.v.dtype, may_be_masked=x.bias is not None)
    edge_feat = x.edge_feat if variant.score.adds_to_message else None
    operands = Operands(x.v, edge_feat=edge_feat, edge_attr=x.edge_attr, bias=weights, edge_weight=x.edge_weight)
    return operands, rest._replace(score=GIVEN)


def neighbour_sum(
    graph: Adjacency,
    x: Tensor,
    *,
    edge_weight: Tensor | None = None,
    edge_feat: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """Sum `edge_weight * x[source]` over each destination's in-edges, for `x` of shape `[sources, width]`.

    With `edge_feat`, `[edges, width]`, it sums GINE's messages `ReLU(x[source] + edge_feat)` instead.
    """
    operands = Operands(
        v=x.unsqueeze(1), edge_feat=None if edge_feat is None else edge_feat.unsqueeze(1), edge_weight=edge_weight
    )
    return attend(graph, operands, Variant(NO_SCORE), backend=backend).out.squeeze(1)


def as_matrix(name: str, weight: Tensor, graph: Adjacency, heads: int) -> Tensor:
    """Return the weights for each edge, as `[edges, 1]` or `[edges, heads]`."""
    if not isinstance(weight, Tensor) or weight.is_complex():
        raise TypeError(f"{name} must be a real tensor, not {getattr(weight, 'dtype', type(weight).__name__)}")
    if not torch.jit.is_tracing():
        edges, shape = graph.num_edges, (*weight.shape, 1, 1)
        if not 1 <= weight.dim() <= 3 or shape[0] != edges or (shape[1] != heads and shape[1] != 1) or shape[2] != 1:
            raise ValueError(f"{name} must have shape [{edges}] or [{edges}, {heads}], not {list(weight.shape)}")
    return weight[:, None] if weight.dim() == 1 else weight.flatten(1)
