"""`all_pairs_attention`, and `attend_pairs` for models that know their offsets."""

import torch
from torch import Tensor

from egt_dgl.attention.activations import Activation
from egt_dgl.attention.all_pairs import plain
from egt_dgl.attention.all_pairs.call import Call, all_pairs, check_bias
from egt_dgl.attention.all_pairs.pairs import Pairs, as_pairs
from egt_dgl.attention.backends.choice import check_options
from egt_dgl.attention.backends.operator import backend_for
from egt_dgl.attention.dropout import draw_seed
from egt_dgl.attention.functional import check_dense, check_dropout, check_features, edge_attention
from egt_dgl.attention.scores import DOT
from egt_dgl.attention.spec import Variant, as_type, sum_type
from egt_dgl.native import dispatch

WIDEST_TRITON_HEAD, WIDEST_ON_TURING = 256, 128  # the tiles of a wider head outgrow the shared memory


def all_pairs_attention(
    ptr: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    activation: Activation = "sigmoid",
    scale: float | None = None,
    bias: Tensor | None = None,
    dropout: float = 0.0,
    backend: str = "auto",
) -> Tensor:
    """Sum `act(scale * q[i] · k[j]) * v[j]` over all nodes j of the graph of each node i, for each head.

    It reads `ptr` on the host. On a GPU, heads wider than 256 (on Turing, 128) take the plain formula, which breaks a
    compiled graph and cannot be traced or exported to ONNX.

    Args:
        ptr: Where each graph starts, `[graphs + 1]`, as in a PyG batch. It may stay on the CPU.
        q: The queries, `[nodes, heads, width]`.
        k: The keys, of the same shape.
        v: The values, of the same shape.
        activation: As for `edge_attention`. A function or module is given the pairs as edges, which is slower.
        scale: The factor of the dot products; by default 1 / sqrt(head width).
        bias: A term of the scores after `scale`, `[heads, pairs]`. Each head's row holds the graphs' `[i, j]`
            matrices, flattened and laid end to end. A bias of -inf masks its pair under every activation.
        dropout: The share of weights to set to zero, with the rest scaled up to match. Pass 0 when evaluating.
        backend: "cpu" or "triton" (fused), "torch" (batched products), or "auto" for the fastest that fits.

    Returns:
        The sums, `[nodes, heads, width]`.
    """
    check_options(activation, backend, scale)
    check_dropout("dropout", dropout)
    if not torch.jit.is_tracing():
        check_features(q, k, v)
        if q.shape != k.shape:
            raise ValueError(f"q and k must have one shape, not {list(q.shape)} and {list(k.shape)}")
        if bias is not None:
            check_dense("bias", bias)
            check_bias(bias, q)
    pairs, scale = as_pairs(ptr, k, bias), int(q.shape[2]) ** -0.5 if scale is None else float(scale)
    if isinstance(activation, str):
        return attend_pairs(pairs, q, k, v, bias, Variant(DOT, activation, scale, dropout=float(dropout)), backend)
    options = {"activation": activation, "scale": scale, "dropout": dropout, "backend": backend}
    return edge_attention(pairs.edges(), q, k, v, edge_bias=None if bias is None else bias.T, **options)


def _is_too_wide(q: Tensor) -> bool:
    width = q.shape[2]
    if WIDEST_ON_TURING < width <= WIDEST_TRITON_HEAD:
        return q.is_cuda and torch.cuda.get_device_capability(q.device) < (8, 0)
    return width > WIDEST_TRITON_HEAD


def attend_pairs(
    pairs: Pairs, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, variant: Variant, backend: str = "auto"
) -> Tensor:
    """Attend with a named activation. A graph may have other numbers of queries and of keys."""
    seed, chosen = draw_seed(q.device) if variant.dropout else None, backend_for(backend, q)
    if chosen == "torch" or (chosen == "triton" and _is_too_wide(q)):
        return as_type(dispatch.uncompiled(plain.attend)(pairs, variant, seed, q, k, v, bias), q.dtype)
    dtype = q.dtype if chosen == "triton" else sum_type(q.dtype)  # Triton reads half precision itself
    call = Call(
        as_type(q, dtype),
        as_type(k, dtype),
        as_type(v, dtype),
        None if bias is None else as_type(bias, sum_type(dtype)),
        seed,
        pairs.q_ptr,
        pairs.ptr,
        str(variant.activation),
        variant.scale,
        variant.dropout,
        backend if chosen == "triton" else chosen,
    )
    if not dispatch.is_traced():
        call.check()
    (out,) = all_pairs(call)
    assert out is not None
    return as_type(out, q.dtype)
