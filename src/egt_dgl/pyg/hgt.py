"""PyG's `HGTConv` runs on the fused kernels here."""

import torch
import torch_geometric
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.nn import HeteroLinear
from torch_geometric.typing import Adj, EdgeType, NodeType, OptTensor
from torch_geometric.utils.hetero import construct_bipartite_edge_index

from egt_dgl.attention.graph.convert import as_adjacency
from egt_dgl.attention.scores import DOT
from egt_dgl.attention.spec import Operands
from egt_dgl.interop.replacement import attend_as, weighting_of
from egt_dgl.nn.stock import is_plain
from egt_dgl.pyg.attention import AttentionDropIn, OptInt, in_pygs_type, weigh
from egt_dgl.pyg.base import STEPS, is_matrix


class HGTConv(AttentionDropIn, torch_geometric.nn.HGTConv, skips=(*STEPS, "_construct_src_node_feat")):
    """Apply PyG's `HGTConv` on a fused kernel, with the same arguments, call and state dict.

    Args:
        activation: "softmax", or another name, a function or a module, as for `edge_attention`. A module is
            saved with the layer, under `egt_weighting.activation`.
        clamp: Limits the scores to [-clamp, clamp] before the activation.
        degree_power: Divides a node's weights, returned ones too, by this power of its in-degree, self-loops included.
            It lies from 0 to 1, and is by default 0.9, or 0 for an activation that is normalised.
    """

    def forward(
        self, x_dict: dict[NodeType, Tensor], edge_index_dict: dict[EdgeType, Adj]
    ) -> dict[NodeType, Tensor | None]:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        usual = all(map(is_matrix, x_dict.values())) and all(isinstance(e, Tensor) for e in edge_index_dict.values())
        if not (usual and edge_index_dict) or self.egt_why_slow():
            return super().forward(x_dict, edge_index_dict)
        heads, width = self.heads, self.out_channels // self.heads
        keys, queries, values = {}, {}, {}
        for kind, projected in self.kqv_lin(x_dict).items():
            keys[kind], queries[kind], values[kind] = projected.unflatten(1, (3, heads, width)).unbind(1)

        # One bipartite graph: its destinations are all nodes, and its sources those of each relation in turn.
        q, dst_offsets = self._cat(queries)
        k, v, src_offsets = _sources(self, keys, values, edge_index_dict)
        edge_index, _ = construct_bipartite_edge_index(edge_index_dict, src_offsets, dst_offsets)
        priors = [self.p_rel["__".join(relation)].expand(len(keys[relation[0]]), -1) for relation in src_offsets]
        operands = in_pygs_type(Operands(q=q, k=k * torch.cat(priors)[..., None], v=v))
        graph = as_adjacency(edge_index, k.shape[0], q.shape[0], q.device)
        out = attend_as(self, graph, operands, DOT, scale=width**-0.5).out.flatten(1)

        sums = zip(queries, out.split([x.shape[0] for x in queries.values()]), strict=True)
        hidden = {kind: F.gelu(total) for kind, total in sums if kind in self.dst_node_types}
        projected, results = self.out_lin(hidden), {}
        for kind in hidden:
            results[kind] = projected[kind]
            if results[kind].shape[-1] == x_dict[kind].shape[-1]:
                gate = self.skip[kind].sigmoid()
                results[kind] = gate * results[kind] + (1 - gate) * x_dict[kind]
        return results

    def message(
        self, k_j: Tensor, q_i: Tensor, v_j: Tensor, edge_attr: Tensor, index: Tensor, ptr: OptTensor, size_i: OptInt
    ) -> Tensor:
        """Return each edge's message under the layer's activation, for calls that run PyG's message passing."""
        weighting = weighting_of(self)
        if weighting is None:
            return super().message(k_j, q_i, v_j, edge_attr, index, ptr, size_i)
        scores = (q_i * k_j).sum(2) * edge_attr * q_i.shape[2] ** -0.5
        return (v_j * weigh(self, weighting, scores, index, size_i)[..., None]).flatten(1)


def _sources(
    conv: HGTConv, keys: dict[NodeType, Tensor], values: dict[NodeType, Tensor], edges: dict[EdgeType, Adj]
) -> tuple[Tensor, Tensor, dict[EdgeType, int]]:
    """Return all relations' keys and values, joined, and where each relation starts. One product serves all heads."""
    numbers = [conv.edge_types_map[relation] for relation in edges]
    plain = all(is_plain(linear, HeteroLinear) and linear.bias is None for linear in (conv.k_rel, conv.v_rel))
    if not plain or numbers != sorted(numbers):  # PyG's result depends on that order
        return conv._construct_src_node_feat(keys, values, edges)

    def project(features: dict[NodeType, Tensor], linear: HeteroLinear) -> tuple[Tensor, dict[EdgeType, int]]:
        weights = linear.weight.unflatten(0, (conv.heads, -1)).unbind(1)
        pairs = zip(edges, numbers, strict=True)
        return conv._cat({r: torch.einsum("nhd,hde->nhe", features[r[0]], weights[number]) for r, number in pairs})

    (k, offsets), (v, _) = project(keys, conv.k_rel), project(values, conv.v_rel)
    return k, v, offsets
