"""A weighted skip connection and the LayerNorm after it, as one step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egt_dgl import native


class SkipNorm(nn.Module):
    """`LayerNorm((1 + eps) * x + y)`. With `eps=None` the skip is plain; else eps is learned from that start."""

    eps: Tensor

    def __init__(self, width: int, eps: float | None = None) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        if eps is None:
            self.register_buffer("eps", torch.zeros(()), persistent=False)
        else:
            self.eps = nn.Parameter(torch.tensor(float(eps)))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        inputs = (x, y, self.eps, self.weight, self.bias)
        if native.fits(*inputs) and x.shape == y.shape and x.shape[1] == len(self.weight):
            return _SkipNorm.apply(*(tensor.contiguous() for tensor in inputs))
        return _formula(*inputs)


_EPSILON = 1e-5


def _formula(x: Tensor, y: Tensor, eps: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(((1 + eps) * x + y).to(gain.dtype), gain.shape, gain, bias, _EPSILON)


class _SkipNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, eps: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        out, moments = torch.empty_like(x), x.new_empty(len(x), 2)
        native.call("skip_norm", *x.shape, x, y, eps, gain, bias, _EPSILON, moments, out)
        ctx.save_for_backward(x, y, eps, gain, bias, moments)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, y, eps, gain, bias, moments = ctx.saved_tensors
        if torch.is_grad_enabled():
            return tuple(native.differentiable_grads(_formula, (x, y, eps, gain, bias), grad))
        dx, dy, sums = torch.empty_like(x), torch.empty_like(x), x.new_empty(3, x.shape[1])
        native.call("skip_norm_grad", *x.shape, x, y, eps, gain, moments, grad.contiguous(), dx, dy, sums)
        return dx, dy, sums[2].sum(), sums[0], sums[1]
