"""The layers share these functions, which check and project their inputs and scale by degree."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from egt_dgl.attention.functional import is_graph
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import DGLGraph, Graph, as_adjacency, is_dgl_graph
from egt_dgl.native.dispatch import autocast_enabled, is_traced
from egt_dgl.nn.fused.sparse_linear import SparseRows, sparse_linear
from egt_dgl.nn.stock import plain_weight

Features = Tensor | tuple[Tensor, Tensor]
EdgeFeatures = Tensor | SparseRows
Output = Tensor | tuple[Tensor, Tensor]  # with `get_attention`, the weights come second

_FEW_FEATURES = 48


def degree_scales(graph: Adjacency, dtype: torch.dtype) -> list[Tensor]:
    """Return 1 / sqrt(degree) as a column for the sources, and then as one for the destinations."""
    return [degree_scale(degrees, 0.5, dtype)[:, None] for degrees in graph.whole_degrees()]


def degree_scale(degrees: Tensor, power: float, dtype: torch.dtype) -> Tensor:
    """Return 1 / degree ** power, and 1 for a node without edges."""
    exact = torch.promote_types(dtype, torch.float32)  # half precision cannot hold a large degree
    return degrees.clamp(min=1).to(exact).pow(-power).to(dtype)


def head_scores(x: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
    """Return `(x * vector).sum(-1)` for each vector `[1, heads, width]`, where `x` is `[nodes, ..., heads, width]`."""
    if x.is_cpu and x.dim() == 3 and x.dtype == vectors[0].dtype and not autocast_enabled(x):
        # One batched product makes no temporary of the size of x, and takes half the time on the CPU.
        return (torch.cat(vectors).transpose(0, 1) @ x.permute(1, 2, 0)).permute(1, 2, 0).unbind()
    return tuple((x * vector).sum(-1) for vector in vectors)


def projection(in_feats: int, out_feats: int, linear: type[nn.Module] = nn.Linear) -> nn.Module:
    """Return a linear layer between the two widths, or the identity if they are equal."""
    return nn.Identity() if in_feats == out_feats else linear(in_feats, out_feats)


def project_sides(of_src: nn.Module, of_dst: nn.Module | None, src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
    """Return the projected features of the sources and of the destinations, both dense.

    Without `of_dst` the sides share a projection, and one tensor that stands for both is projected once.
    """
    projected = _project(of_src, src)
    return projected, projected if dst is src and of_dst is None else _project(of_dst or of_src, dst)


def _project(module: nn.Module, x: Tensor) -> Tensor:
    stays_sparse = (
        x.layout in (torch.sparse_coo, torch.sparse_csr)
        and plain_weight(module) is not None
        and not autocast_enabled(x)
    )
    return module(x if stays_sparse else as_dense(x))


def as_dense(x: Any) -> Any:
    """Return a sparse tensor in dense form, and anything else as it is."""
    return x.to_dense() if isinstance(x, Tensor) and x.layout != torch.strided else x


def reset_children(module: nn.Module) -> None:
    """Call the outermost `reset_parameters` that each of the module's parts has."""
    for child in module.children():
        if callable(reset := getattr(child, "reset_parameters", None)):
            reset()
        else:
            reset_children(child)


def read_inputs(
    graph: Graph, feat: Features, widths: tuple[int, ...], parameter: Tensor | None
) -> tuple[Adjacency, Tensor, Tensor]:
    """Return the checked graph, on the features' device, and its source and destination features.

    One tensor on a block stands for the sources, of which the destinations come first, as in DGL.
    """
    pair = isinstance(feat, tuple | list)
    graph_is_features = isinstance(graph, tuple) or (isinstance(graph, Tensor) and graph.is_floating_point())
    if graph_is_features and is_graph(feat):
        raise TypeError("the graph comes first: call layer(graph, feat). egt_dgl.pyg.EGTConv takes (x, edge_index)")
    sides = tuple(feat) if pair else (feat, feat)
    if len(sides) != 2 or not all(isinstance(x, Tensor) for x in sides):
        raise TypeError("feat must be a tensor, or a (source, destination) pair of tensors")
    src, dst = sides
    assert isinstance(src, Tensor) and isinstance(dst, Tensor)
    for x, width in zip((src, dst), widths, strict=True):
        if not torch.jit.is_tracing() and (x.dim() != 2 or x.shape[1] != width):
            raise ValueError(f"feat must have shape [nodes, {width}], not {list(x.shape)}")
        _check_like("feat", x, parameter)
    if not pair and not isinstance(graph, Tensor):
        dst = _destinations(graph, src)
    return as_adjacency(graph, src.shape[0], dst.shape[0], src.device), src, dst


def check_edge_feat(
    edge_feat: EdgeFeatures | None, width: int | None, graph: Adjacency, parameter: Tensor | None
) -> None:
    """Raise unless the edge features fit the graph and the layer, whose `edge_feats` is `width`, or -1 for any."""
    if not width:
        if edge_feat is not None:
            raise ValueError("edge_feat was given to a layer built without edge_feats")
        return
    if edge_feat is None:
        raise ValueError(
            f"edge_feat must have shape [{graph.num_edges}, {width}], not None; pass it by name, as edge_feat=..."
        )
    if not isinstance(edge_feat, Tensor | SparseRows):
        raise TypeError(f"edge_feat must be a tensor, not {type(edge_feat).__name__}")
    width = edge_feat.shape[-1] if width == -1 else width
    if not torch.jit.is_tracing() and tuple(edge_feat.shape) != (graph.num_edges, width):
        raise ValueError(f"edge_feat must have shape [{graph.num_edges}, {width}], not {list(edge_feat.shape)}")
    if isinstance(edge_feat, Tensor):
        _check_like("edge_feat", edge_feat, parameter)


def call_linear(linear: nn.Module, x: Tensor) -> Tensor:
    """Return `linear(x)`, by the quicker way of `project_edges` if there are few features."""
    is_narrow = x.is_cpu and x.layout == torch.strided and not is_traced() and x.shape[-1] <= _FEW_FEATURES
    return call_on_edges(linear, x) if is_narrow else linear(x)


def call_on_edges(linear: nn.Module, edge_feat: EdgeFeatures) -> Tensor:
    """Return `linear(edge_feat)`, where the features may be sparse rows."""
    weight = plain_weight(linear)
    if weight is not None:
        return project_edges(edge_feat, weight, cast(nn.Linear, linear).bias)
    if isinstance(edge_feat, SparseRows):
        edge_feat = project_edges(edge_feat, torch.eye(edge_feat.columns, device=edge_feat.value.device))
    return linear(edge_feat)


def project_edges(edge_feat: EdgeFeatures, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply `torch.nn.functional.linear`, to sparse rows too."""
    if isinstance(edge_feat, SparseRows):
        return sparse_linear(edge_feat, weight.T, weight.new_zeros(weight.shape[0]) if bias is None else bias)
    # With the weight stored by columns, MKL takes a sixth of the time for its gradient when there are few features.
    return nn.functional.linear(edge_feat, weight.T.contiguous().T, bias)


def _check_like(name: str, x: Tensor, parameter: Tensor | None) -> None:
    if parameter is None:
        return
    if x.device != parameter.device:
        raise ValueError(f"{name} is on {x.device}, but the layer is on {parameter.device}")
    if x.dtype != parameter.dtype and not (x.is_floating_point() and x.dtype != torch.float64 and autocast_enabled(x)):
        raise TypeError(f"{name} is {x.dtype}, but the layer is {parameter.dtype}")


def _destinations(graph: Adjacency | DGLGraph, feat: Tensor) -> Tensor:
    count = feat.shape[0]
    if isinstance(graph, Adjacency):
        count = graph.num_dst
    elif is_dgl_graph(graph) and graph.is_block:
        count = graph.num_dst_nodes()
    elif is_dgl_graph(graph) and len(graph.etypes) == 1 and graph.is_unibipartite:
        raise ValueError("graph is bipartite, so feat must be a (source, destination) pair")
    if count == feat.shape[0]:
        return feat
    return (
        feat[:count]
        if feat.layout == torch.strided
        else feat.to_sparse_coo().index_select(0, torch.arange(min(count, feat.shape[0]), device=feat.device))
    )
