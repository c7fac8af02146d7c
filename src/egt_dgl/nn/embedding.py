"""The linear embedding that every model starts with."""

from typing import Any

import torch
from scipy import sparse
from torch import Tensor, nn

from egt_dgl.native.sparse_linear import SparseRows, sparse_linear

Inputs = Tensor | SparseRows


def as_inputs(values: Any) -> Inputs:
    """A NumPy or SciPy matrix in the form that `Embedding` takes."""
    return SparseRows.from_scipy(values) if sparse.issparse(values) else torch.from_numpy(values)


class Embedding(nn.Module):
    """`feat @ weight + bias`, plus a linear map of `positions` if there are any.

    With `table`, for one-hot inputs, the weight is drawn from N(0, 1) as an embedding table's is;
    under `nn.Linear`'s small weights the attention scores start near zero, and the model underfits.
    """

    def __init__(self, in_feats: int, width: int, *, table: bool = False, positions: int = 0) -> None:
        super().__init__()
        linear = nn.Linear(in_feats, width)
        weight = torch.randn(in_feats, width) if table else linear.weight.detach().T.contiguous()
        self.weight, self.bias = nn.Parameter(weight), linear.bias
        self.position_map = nn.Linear(positions, width, bias=False) if positions else None

    def forward(self, feat: Inputs, positions: Tensor | None = None) -> Tensor:
        if isinstance(feat, SparseRows):
            out = sparse_linear(feat, self.weight, self.bias)
        elif feat.dim() != 2 or feat.shape[1] != len(self.weight):
            raise ValueError(f"feat must have shape [nodes, {len(self.weight)}], not {list(feat.shape)}")
        else:
            out = torch.addmm(self.bias, feat, self.weight)
        if self.position_map is None:
            return out
        if positions is None or positions.shape != (len(out), self.position_map.in_features):
            raise ValueError(
                f"this model needs positions of shape [{len(out)}, {self.position_map.in_features}]; "
                "egt_dgl.datasets.laplacian_encoding computes them"
            )
        return out + self.position_map(positions)
