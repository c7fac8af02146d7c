"""A linear map of sparse input features, which are never made dense."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from egt_dgl import native


@dataclass(frozen=True)
class SparseRows:
    """Some rows of a CSR matrix. Selecting rows copies no entries."""

    start: Tensor
    column: Tensor
    value: Tensor
    pick: Tensor
    columns: int

    @classmethod
    def from_scipy(cls, matrix: Any) -> "SparseRows":
        matrix = matrix.tocsr()
        matrix.check_format(full_check=True)
        return cls(
            torch.as_tensor(matrix.indptr, dtype=torch.int64),
            torch.as_tensor(matrix.indices, dtype=torch.int32),
            torch.as_tensor(matrix.data, dtype=torch.float32),
            torch.arange(matrix.shape[0]),
            matrix.shape[1],
        )

    def __len__(self) -> int:
        return len(self.pick)

    def __getitem__(self, rows: Tensor) -> "SparseRows":
        return replace(self, pick=self.pick[rows])

    def to(self, device: torch.device | str) -> "SparseRows":
        start, column, value, pick = (x.to(device) for x in (self.start, self.column, self.value, self.pick))
        return SparseRows(start, column, value, pick, self.columns)


def sparse_linear(rows: SparseRows, table: Tensor, bias: Tensor) -> Tensor:
    """`rows @ table + bias`, with `table` of shape `[columns, width]`."""
    if rows.columns != len(table):
        raise ValueError(f"the features have {rows.columns} columns, but the model takes {len(table)}")
    if native.fits(table, bias, rows.value):
        return _SparseLinear.apply(rows, table.contiguous(), bias.contiguous())
    return _formula(rows, table, bias)


def _formula(rows: SparseRows, table: Tensor, bias: Tensor) -> Tensor:
    first = rows.start[rows.pick]
    sizes = rows.start[rows.pick + 1] - first
    offsets = sizes.cumsum(0) - sizes
    entries = (first - offsets).repeat_interleave(sizes)
    entries += torch.arange(len(entries), device=entries.device)
    values = rows.value[entries].to(table.dtype)
    return F.embedding_bag(rows.column[entries].long(), table, offsets, mode="sum", per_sample_weights=values) + bias


class _SparseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: SparseRows, table: Tensor, bias: Tensor) -> Tensor:
        ctx.matrix = (len(rows), table.shape[1], rows.pick.contiguous(), rows.start, rows.column, rows.value)
        ctx.columns = rows.columns
        out = table.new_empty(len(rows), table.shape[1])
        native.call("sparse_linear", *ctx.matrix, table, bias, out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        d_table = grad.new_empty(ctx.columns, grad.shape[1])
        native.call("sparse_linear_grad", *ctx.matrix, grad.contiguous(), ctx.columns, d_table)
        return None, d_table, grad.sum(0)
