"""Linear maps of many rows through small matrices."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egt_dgl import native

# Beyond this the matrix leaves the cache, and a general BLAS does better.
_LARGEST_MATRIX = 128 * 256


class Linear(nn.Linear):
    """`torch.nn.Linear`, on the kernel in `csrc/linear.h` where that is faster."""

    def forward(self, x: Tensor) -> Tensor:
        # Only the AVX2 build has been measured to beat torch's BLAS.
        if (
            native.fits(x, self.weight)
            and native.instruction_set() == "avx2"
            and x.shape[1] == self.weight.shape[1]
            and self.weight.shape[0] % 16 == 0
            and self.weight.numel() <= _LARGEST_MATRIX
        ):
            return _Linear.apply(x.contiguous(), self.weight, self.bias)
        return super().forward(x)


def _product(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    out = x.new_empty(len(x), matrix.shape[1])
    native.call("linear", len(x), *matrix.shape, x, matrix.contiguous(), bias, out)
    return out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight, bias)
        return _product(x, weight.T, bias if bias is None else bias.contiguous())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight, bias = ctx.saved_tensors
        if torch.is_grad_enabled():
            return tuple(native.differentiable_grads(F.linear, (x, weight, bias), grad))
        grad = grad.contiguous()
        outputs, inputs = weight.shape
        sums = x.new_empty(outputs * (inputs + 1))
        native.call("linear_parameter_grad", len(x), inputs, outputs, x, grad, bias is not None, sums)
        dx = _product(grad, weight, None) if ctx.needs_input_grad[0] else None
        return dx, sums[:-outputs].view_as(weight), None if bias is None else sums[-outputs:]
