"""Sparse input features are mapped linearly without being made dense, in the kernels of `csrc/sparse_linear.h`."""

from ctypes import Structure, c_int64, c_void_p
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from egt_dgl import native
from egt_dgl.native import address, dispatch
from egt_dgl.nn.fused import Context, structure
from egt_dgl.utils.indexing import join_ranges

if TYPE_CHECKING:
    from scipy.sparse import spmatrix


@dataclass(frozen=True)
class SparseRows:
    """This is a selection of rows from a CSR matrix, which copies no entries.

    With an `offset` for each column, the matrix stores one more column: how many times a row has the offset subtracted.
    """

    start: Tensor
    column: Tensor
    value: Tensor
    pick: Tensor
    columns: int
    offset: Tensor | None = None

    @classmethod
    def from_scipy(cls, matrix: "spmatrix") -> "SparseRows":
        """Take all rows of a sparse matrix of SciPy."""
        matrix = matrix.tocsr()
        matrix.check_format(full_check=True)
        return cls(
            torch.as_tensor(matrix.indptr, dtype=torch.int64),
            torch.as_tensor(matrix.indices, dtype=torch.int32),
            torch.as_tensor(matrix.data, dtype=torch.float32),
            torch.arange(matrix.shape[0]),
            matrix.shape[1],
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows that are picked, and the number of columns."""
        return self.pick.shape[0], self.columns

    def __len__(self) -> int:
        return len(self.pick)

    def __getitem__(self, rows: Tensor) -> "SparseRows":
        return replace(self, pick=self.pick[rows])

    def to(self, device: torch.device | str) -> "SparseRows":
        """Return the rows on a device."""
        start, column, value, pick = (x.to(device) for x in (self.start, self.column, self.value, self.pick))
        offset = None if self.offset is None else self.offset.to(device)
        return SparseRows(start, column, value, pick, self.columns, offset)


def sparse_linear(rows: SparseRows, table: Tensor, bias: Tensor) -> Tensor:
    """Return `rows @ table + bias`, with `table` of shape `[columns, width]`."""
    if rows.columns != len(table):
        raise ValueError(f"the features have {rows.columns} columns, but the model takes {len(table)}")
    if table.is_cpu and dispatch.autocast_enabled(table):  # a sum of few terms gains nothing from half precision
        with torch.autocast("cpu", enabled=False):
            return sparse_linear(rows, table, bias)
    if rows.offset is not None:
        table = torch.cat([table, -(rows.offset[:, None] * table).sum(0, keepdim=True)])
        rows = replace(rows, columns=len(table), offset=None)
    if dispatch.fits_dense_kernels(table, bias, rows.value):
        return _SparseLinear.apply(rows, table.contiguous(), bias.contiguous())
    columns, values, first, owner = _entries(rows)
    return bag_sums(table, columns, first, owner, values.to(table.dtype)) + bias


def bag_sums(table: Tensor, index: Tensor, first: Tensor, bag: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return each bag's sum of `weights * table[index]`. The bags begin at `first`, and `bag` names each entry's."""
    if table.is_cpu or table.is_cuda:
        return F.embedding_bag(index, table, first, mode="sum", per_sample_weights=weights)
    terms = table[index] if weights is None else table[index] * weights[:, None]  # mps may lack `embedding_bag`
    return table.new_zeros(len(first), table.shape[1]).index_add(0, bag, terms)


def _entries(rows: SparseRows) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the columns and values of the picked rows' entries, where each row begins, and each entry's row."""
    first = rows.start[rows.pick]
    sizes = rows.start[rows.pick + 1] - first
    start, owner, position = join_ranges(first, sizes, int(sizes.sum()))
    return rows.column[position].long(), rows.value[position], start[:-1], owner


class _SparseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, rows: SparseRows, table: Tensor, bias: Tensor) -> Tensor:
        ctx.rows = rows
        return multiply(rows.start, rows.column, rows.value, rows.pick, table, bias)

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        rows = ctx.rows
        if dispatch.backward_needs_formula(grad):
            columns, values, _, owner = _entries(rows)
            d_table = grad.new_zeros(rows.columns, grad.shape[1]).index_add(0, columns, grad[owner] * values[:, None])
        else:
            d_table = multiply_backward(rows.start, rows.column, rows.value, rows.pick, grad, rows.columns)
        return None, d_table, grad.sum(0)


_Arguments = structure(
    (c_int64, "stored_rows entries rows columns width"), (c_void_p, "start column value pick table bias out")
)


def _arguments(start: Tensor, column: Tensor, value: Tensor, pick: Tensor, table: Tensor, out: Tensor) -> Structure:
    """Return the kernels' arguments. Going backward, `table` and `out` are the gradients of those two."""
    columns, width = table.shape
    return _Arguments(
        stored_rows=len(start) - 1,
        entries=len(column),
        rows=len(pick),
        columns=columns,
        width=width,
        start=address(start, len(start), dtype=torch.int64),
        column=address(column, len(column), dtype=torch.int32),
        value=address(value, len(column)),
        pick=address(pick, len(pick), dtype=torch.int64),
        table=address(table, columns, width),
        out=address(out, len(pick), width),
    )


def _multiply(start: Tensor, column: Tensor, value: Tensor, pick: Tensor, table: Tensor, bias: Tensor) -> Tensor:
    pick, out = pick.contiguous(), table.new_empty(len(pick), table.shape[1])
    arguments = _arguments(start, column, value, pick, table, out)
    arguments.bias = address(bias, table.shape[1])
    native.call("sparse_linear", arguments)
    return out


def _multiply_backward(
    start: Tensor, column: Tensor, value: Tensor, pick: Tensor, grad: Tensor, columns: int
) -> Tensor:
    pick, grad, d_table = pick.contiguous(), grad.contiguous(), grad.new_empty(columns, grad.shape[1])
    native.call("sparse_linear_backward", _arguments(start, column, value, pick, d_table, grad))
    return d_table


_MATRIX = "Tensor start, Tensor column, Tensor value, Tensor pick"
multiply = dispatch.register(
    f"sparse_linear({_MATRIX}, Tensor table, Tensor bias) -> Tensor",
    _multiply,
    fake=lambda start, column, value, pick, table, bias: table.new_empty(pick.shape[0], table.shape[1]),
)
multiply_backward = dispatch.register(
    f"sparse_linear_backward({_MATRIX}, Tensor grad, int columns) -> Tensor",
    _multiply_backward,
    fake=lambda start, column, value, pick, grad, columns: grad.new_empty(columns, grad.shape[1]),
)
