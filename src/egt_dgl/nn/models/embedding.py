"""The nodes' features in their forms, and the linear embedding that every model starts with."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from egt_dgl.attention.family import neighbour_sum
from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.nn.fused.norm_act_dropout import NormActDropout
from egt_dgl.nn.fused.sparse_linear import SparseRows, sparse_linear
from egt_dgl.utils.indexing import join_ranges

NARROW = 256
"""Up to this many columns, sparse storage saves too little to be worth it on a GPU, or for edges."""

_DENSE_ON_GPU = 0.05  # the share of filled entries from which a GPU is given the dense matrix


@dataclass(frozen=True)
class SparseEntries:
    """A sparse matrix as weighted edges from its columns to its rows, so that a product is a sum over neighbours."""

    edges: Adjacency
    values: Tensor

    @classmethod
    def from_rows(cls, start: Tensor, row: Tensor, column: Tensor, values: Tensor, columns: int) -> "SparseEntries":
        """Index the entries of a matrix that are sorted by row, where `start` points to each row's first."""
        by_dst = CSR(start, column.int(), torch.arange(len(column), dtype=torch.int32, device=column.device))
        return cls(Adjacency(column, row, columns, len(start) - 1, by_dst=by_dst), values)

    def __len__(self) -> int:
        return self.edges.num_dst

    def select(self, rows: Tensor, entries: int | None) -> "SparseEntries":
        """Select some rows. Unless `entries` says how many these rows hold, the host waits to learn it."""
        lengths = self.edges.in_degrees.index_select(0, rows)
        first = self.edges.rows("dst").indptr.index_select(0, rows)
        start, row, position = join_ranges(first, lengths, int(lengths.sum()) if entries is None else entries)
        column, values = self.edges.src.index_select(0, position), self.values.index_select(0, position)
        return self.from_rows(start, row, column, values, self.edges.num_src)


NodeFeatures = Tensor | SparseRows | SparseEntries
Matrix: TypeAlias = np.ndarray | sparse.csr_matrix


def for_cpu(values: Matrix) -> Tensor | SparseRows:
    """Return the matrix in the form that the CPU multiplies fastest."""
    return SparseRows.from_scipy(values) if sparse.issparse(values) else torch.from_numpy(values)


def for_gpu(values: Matrix, device: torch.device) -> Tensor | SparseEntries:
    """Return the matrix on `device`, in a form whose product needs no size from there."""
    if isinstance(values, np.ndarray):
        return torch.from_numpy(values).to(device)
    rows, columns = values.shape
    if columns <= NARROW or values.nnz >= _DENSE_ON_GPU * rows * columns:
        return torch.from_numpy(values.toarray()).to(device)
    values.check_format(full_check=True)
    indices = values.indptr, np.arange(rows).repeat(np.diff(values.indptr)), values.indices
    start, row, column = (torch.from_numpy(x).to(device, torch.int64) for x in indices)
    return SparseEntries.from_rows(start, row, column, torch.from_numpy(values.data).to(device), columns)


@dataclass(frozen=True)
class Nodes:
    """The inputs of each node: the features `feat - offset`, and perhaps its positional encoding."""

    feat: NodeFeatures
    positions: Tensor | None = None
    offset: Tensor | None = None  # for each column; it lets centred features stay sparse
    extra: Tensor | None = None  # its degree profile, then its label if that may be seen

    def select(self, rows: Tensor, entries: int | None = None) -> "Nodes":
        """Select some nodes, whose sparse features have that many `entries`, if this is known."""
        feat: NodeFeatures
        if isinstance(self.feat, SparseEntries):
            feat = self.feat.select(rows, entries)
        else:
            feat = self.feat.index_select(0, rows) if isinstance(self.feat, Tensor) else self.feat[rows]
        positions, extra = (None if x is None else x.index_select(0, rows) for x in (self.positions, self.extra))
        return replace(self, feat=feat, positions=positions, extra=extra)


class Embedding(nn.Module):
    """The first layer, `feat @ weight + bias`, plus linear maps of any `positions` and `extra` columns.

    The columns of `positions` are that many `positions` eigenvectors, then `walks` random-walk encodings. The latter
    pass through a BatchNorm, as their sizes differ widely.

    With `table`, for one-hot inputs, the weight is drawn from N(0, 1) as an embedding table's is;
    under `nn.Linear`'s small weights the attention scores start near zero, and the model underfits.
    """

    def __init__(
        self, in_feats: int, width: int, *, table: bool = False, positions: int = 0, walks: int = 0, extra: int = 0
    ) -> None:
        super().__init__()
        linear = nn.Linear(in_feats, width)
        weight = torch.randn(in_feats, width) if table else linear.weight.detach().T.contiguous()
        self.weight, self.bias = nn.Parameter(weight), linear.bias
        self.position_map = nn.Linear(positions + walks, width, bias=False) if positions + walks else None
        self.extra_map = nn.Linear(extra, width, bias=False) if extra else None
        self.walks = walks
        if walks:
            self.walk_norm = NormActDropout(norm_width=walks, relu=False)

    def forward(self, feat: NodeFeatures, positions: Tensor | None = None, offset: Tensor | None = None) -> Tensor:
        """Map dense or sparse features, less `offset`, and any positional encodings to the model's width."""
        bias = self.bias if offset is None else self.bias - (offset[:, None] * self.weight).sum(0)
        if isinstance(feat, SparseRows):
            out = sparse_linear(feat, self.weight, bias)
        elif isinstance(feat, SparseEntries):
            out = neighbour_sum(feat.edges, self.weight, edge_weight=feat.values) + bias
        elif feat.dim() != 2 or feat.shape[1] != len(self.weight):
            raise ValueError(f"feat must have shape [nodes, {len(self.weight)}], not {list(feat.shape)}")
        else:
            out = torch.addmm(bias, feat, self.weight)
        if self.position_map is None:
            return out
        if positions is None or positions.shape != (len(out), self.position_map.in_features):
            raise ValueError(
                f"this model needs positions of shape [{len(out)}, {self.position_map.in_features}]; "
                "laplacian_encoding and random_walk_encoding, in egt_dgl.datasets, compute them"
            )
        if self.walks:
            walks = self.walk_norm(positions[:, -self.walks :].contiguous())
            positions = torch.cat([positions[:, : -self.walks], walks], 1)
        return out + self.position_map(positions)

    def of(self, nodes: Nodes) -> Tensor:
        """Embed a batch's nodes, with their known labels and degree profiles if the model reads those."""
        out = self(nodes.feat, nodes.positions, nodes.offset)
        if self.extra_map is None:
            return out
        if nodes.extra is None:
            raise ValueError("label_inputs and degree_profile need the data set; call the trained model's predict")
        return out + self.extra_map(nodes.extra)
