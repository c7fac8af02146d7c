"""`edge_attention`: checks its arguments, chooses a backend and runs it."""

import math
import warnings
from contextlib import nullcontext
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal, overload

import torch
from torch import Tensor

from egt_dgl import native
from egt_dgl.attention import cpu, plain, reference
from egt_dgl.attention.adjacency import Adjacency, Graph, as_adjacency
from egt_dgl.attention.fused import FusedAttention
from egt_dgl.errors import InputError, MissingPackage, import_dgl

ACTIVATIONS = ("sigmoid", "tanh", "softmax")
BACKENDS = ("auto", "cpu", "triton", "dgl", "torch")
_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


@overload
def edge_attention(
    graph: Graph, q: Tensor, k: Tensor, v: Tensor, *, get_attention: Literal[True], **options: Any
) -> tuple[Tensor, Tensor]: ...
@overload
def edge_attention(graph: Graph, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor: ...
def edge_attention(  # type: ignore[misc]
    graph: Graph,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    activation: str = "sigmoid",
    backend: str = "auto",
    scale: float | None = None,
    edge_weight: Tensor | None = None,
    get_attention: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """For each node u and head, the sum over edges v → u of `act(scale * q[u] · k[v]) * v[v]`.

    A repeated edge counts each time, and a node without in-edges gets zero.

    Args:
        graph: a DGL graph or block with one edge type, or a `[2, edges]` tensor of sources, then
            destinations. It may stay on the CPU when the features are on a GPU.
        activation: "sigmoid", "tanh", or "softmax" over each node's in-edges.
        backend: "cpu" or "triton" (fused), "dgl" (the reference), "torch" (gather and scatter),
            or "auto" for the fastest that fits.
        scale: multiplies the scores; by default 1 / sqrt(head width).
        edge_weight: multiplies each edge's weight after the activation.
        get_attention: also return the weights, times `edge_weight`, in edge-id order.

    Shapes:
        q `[destinations, heads, width]`; k, v `[sources, heads, width]`; edge_weight `[edges]`,
        `[edges, 1]` or `[edges, heads]`; result as q; weights `[edges, heads, 1]`, as in DGL.
    """
    run = torch.compiler.disable(_attend) if torch.compiler.is_compiling() else _attend
    return run(graph, q, k, v, activation, backend, scale, edge_weight, get_attention)


def _attend(
    graph: Graph,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    activation: str,
    backend: str,
    scale: float | None,
    edge_weight: Tensor | None,
    get_attention: bool,
) -> Tensor | tuple[Tensor, Tensor]:
    check_options(activation, backend, scale)
    _check_features(q, k, v)
    adjacency = as_adjacency(graph, len(k), len(q))
    if not adjacency.src.is_cpu and adjacency.src.device != q.device:
        raise ValueError(f"graph is on {adjacency.src.device}, but q is on {q.device}")
    adjacency = adjacency.to(q.device)
    backend = choose_backend(backend, q.device, q.dtype)
    scale = q.shape[2] ** -0.5 if scale is None else float(scale)
    dtype, exact = q.dtype, torch.promote_types(q.dtype, torch.float32)
    if edge_weight is not None:
        edge_weight = _edge_weight(edge_weight, adjacency, q).to(exact).contiguous()
    if dtype != exact and backend != "triton":  # which reads half precision itself, and sums in float32
        q, k, v = q.to(exact), k.to(exact), v.to(exact)

    with torch.autocast(q.device.type, enabled=False) if dtype != exact or _autocast(q) else nullcontext():
        if backend == "torch" or adjacency.num_edges == 0:
            out = plain.attend(adjacency, q, k, v, edge_weight, activation, scale)
        elif backend == "dgl":
            out = reference.attend(adjacency, q, k, v, edge_weight, activation, scale)
        else:
            kernel = cpu if backend == "cpu" else _triton()
            out = FusedAttention.apply(
                kernel,
                adjacency,
                activation,
                scale,
                q.contiguous(),
                k.contiguous(),
                v.contiguous(),
                edge_weight,
            )
        if not get_attention:
            return out.to(dtype)
        weights = plain.weights(adjacency, q.to(exact), k.to(exact), edge_weight, activation, scale)
        return out.to(dtype), weights[..., None].to(dtype)


def _autocast(q: Tensor) -> bool:
    return native.cpu_autocast() if q.is_cpu else torch.is_autocast_enabled()


def check_options(activation: str, backend: str, scale: float | None) -> None:
    if activation not in ACTIVATIONS:
        raise ValueError(f"unknown activation {activation!r}; choose from: {', '.join(ACTIVATIONS)}")
    if backend not in BACKENDS:
        raise ValueError(f"unknown backend {backend!r}; choose from: {', '.join(BACKENDS)}")
    if scale is not None and not (isinstance(scale, int | float) and math.isfinite(scale)):
        raise ValueError(f"scale must be a finite number, not {scale!r}; to learn a scale, multiply q by it")


def _check_features(q: Tensor, k: Tensor, v: Tensor) -> None:
    for name, x in (("q", q), ("k", k), ("v", v)):
        if not isinstance(x, Tensor) or x.layout != torch.strided:
            raise TypeError(f"{name} must be a dense tensor, not {getattr(x, 'layout', type(x).__name__)}")
        if x.dim() != 3 or 0 in x.shape[1:]:
            raise ValueError(f"{name} must have shape [nodes, heads, head width], not {list(x.shape)}")
        if x.dtype not in _DTYPES:
            raise TypeError(f"{name} must be float32, float64, bfloat16 or float16, not {x.dtype}")
        if x.dtype != q.dtype:
            raise TypeError(f"q is {q.dtype}, but {name} is {x.dtype}")
        if x.device != q.device:
            raise ValueError(f"q is on {q.device}, but {name} is on {x.device}")
    if k.shape != v.shape or q.shape[1:] != k.shape[1:]:
        raise ValueError(
            "k and v must have one shape, and q the same heads and width, "
            f"not q {list(q.shape)}, k {list(k.shape)}, v {list(v.shape)}"
        )


def _edge_weight(weight: Tensor, graph: Adjacency, q: Tensor) -> Tensor:
    """As `[edges, 1]` or `[edges, heads]`."""
    if not isinstance(weight, Tensor) or weight.is_complex():
        raise TypeError(f"edge_weight must be a real tensor, not {getattr(weight, 'dtype', type(weight).__name__)}")
    if weight.device != q.device:
        raise ValueError(f"edge_weight is on {weight.device}, but the features are on {q.device}")
    edges, heads = graph.num_edges, q.shape[1]
    if weight.shape not in ((edges,), (edges, 1), (edges, heads), (edges, 1, 1), (edges, heads, 1)):
        raise ValueError(f"edge_weight must have shape [{edges}] or [{edges}, {heads}], not {list(weight.shape)}")
    return weight[:, None] if weight.dim() == 1 else weight.flatten(1)


def choose_backend(backend: str, device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    """What "auto" means for such tensors; any other name is returned if it can take them."""
    if backend == "auto":
        if device.type == "cpu":
            return "cpu" if native.instruction_set() else _without_kernel()
        if device.type == "cuda" and dtype != torch.float64 and _has_triton() and _triton().passes_check(device):
            return "triton"
        return "dgl" if dgl_runs_on(device) else "torch"
    if backend == "cpu" and device.type != "cpu":
        raise InputError(f"backend 'cpu' cannot take tensors on {device}; use backend 'auto'")
    if backend == "cpu" and not native.instruction_set():
        raise InputError("backend 'cpu' was not compiled; install a C++ compiler and reinstall egt_dgl")
    if backend == "triton":
        if not _has_triton():
            raise MissingPackage("backend 'triton' needs Triton: pip install triton")
        _triton().check_fits(device, dtype)
    if backend == "dgl" and import_dgl() and not dgl_runs_on(device):
        raise InputError(f"this build of DGL cannot run on {device}; see environment-cuda.yml")
    return backend


def available_backends() -> list[str]:
    """The backends that can run on this machine."""
    usable = {
        "cpu": native.instruction_set(),
        "triton": torch.cuda.is_available() and _has_triton(),
        "dgl": dgl_runs_on(torch.device("cpu")),
        "torch": True,
    }
    return [name for name, works in usable.items() if works]


@cache
def dgl_runs_on(device: torch.device) -> bool:
    try:
        dgl = import_dgl()
    except MissingPackage:
        return False
    try:
        return device.type in ("cpu", "cuda") and dgl.graph(([0], [0])).to(device) is not None
    except dgl.DGLError:
        return False


@cache
def _without_kernel() -> str:
    backend = "dgl" if dgl_runs_on(torch.device("cpu")) else "torch"
    warnings.warn(
        f"egt_dgl's fused CPU kernel was not compiled, so it uses the slower backend {backend!r}. "
        "Install a C++ compiler and reinstall egt_dgl to get it.",
        stacklevel=5,
    )
    return backend


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


def _triton() -> Any:
    from egt_dgl.attention import triton

    return triton
