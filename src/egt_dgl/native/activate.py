"""BatchNorm, ReLU and dropout as one step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egt_dgl import native

_EPSILON, _MOMENTUM = 1e-5, 0.1  # torch.nn.BatchNorm1d's defaults


class Activate(nn.Module):
    """`Dropout(ReLU(BatchNorm(x)))`, each part optional. `norm_width` switches the BatchNorm on.

    A batch of one row has no variance, so it is normalised by the running moments, in training too.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, *, norm_width: int | None = None, relu: bool = True, dropout: float = 0.0) -> None:
        super().__init__()
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must lie between 0 and 1, not {dropout}")
        self.norm_width, self.relu, self.dropout = norm_width, relu, dropout
        if norm_width:
            self.weight = nn.Parameter(torch.ones(norm_width))
            self.bias = nn.Parameter(torch.zeros(norm_width))
            self.register_buffer("running_mean", torch.zeros(norm_width))
            self.register_buffer("running_var", torch.ones(norm_width))

    def extra_repr(self) -> str:
        return f"norm_width={self.norm_width}, relu={self.relu}, dropout={self.dropout}"

    def forward(self, x: Tensor) -> Tensor:
        rate = float(self.dropout) if self.training else 0.0
        if not (self.norm_width or self.relu or rate):
            return x
        from_batch = self.training and len(x) > 1
        norm = (self.weight, self.bias, self.running_mean, self.running_var) if self.norm_width else ()
        if not (native.fits(x, *norm) and rate < 1 and self.norm_width in (None, x.shape[1])):
            if norm:
                x = F.batch_norm(x, *norm[2:], *norm[:2], from_batch, _MOMENTUM, _EPSILON)
            return F.dropout(x.relu() if self.relu else x, rate)
        x = x.contiguous()
        seed = int(torch.randint(2**62, (), device="cpu")) if rate else 0
        if not norm:
            return _Activate.apply(x, None, None, None, None, False, self.relu, rate, seed)
        mean, variance = self._moments(x.detach()) if from_batch else (self.running_mean.clone(), self.running_var)
        inverse = (variance + _EPSILON).rsqrt()
        return _Activate.apply(x, self.weight, self.bias, mean, inverse, from_batch, self.relu, rate, seed)

    def _moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        moments = x.new_empty(2, x.shape[1])
        native.call("column_moments", *x.shape, x, moments)
        mean, variance = moments
        self.running_mean.lerp_(mean, _MOMENTUM)
        self.running_var.lerp_(variance * (len(x) / (len(x) - 1)), _MOMENTUM)
        return mean, variance


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gain: Tensor | None,
        bias: Tensor | None,
        mean: Tensor | None,
        inverse: Tensor | None,
        from_batch: bool,
        relu: bool,
        rate: float,
        seed: int,
    ) -> Tensor:
        out = torch.empty_like(x)
        native.call("activate", *x.shape, x, mean, inverse, gain, bias, relu, rate, seed, out)
        ctx.save_for_backward(None if mean is None else x, gain, bias, mean, inverse, out if relu else None)
        ctx.options = from_batch, rate, seed
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, gain, bias, mean, inverse, out = ctx.saved_tensors
        from_batch, rate, seed = ctx.options
        unused = (None,) * 6
        grad = grad.contiguous()
        dx, sums = torch.empty_like(grad), grad.new_empty(2, grad.shape[1])
        if not torch.is_grad_enabled():
            arguments = (x, mean, inverse, gain, from_batch, out, rate, seed, grad, dx, sums)
            native.call("activate_grad", *grad.shape, *arguments)
            return (dx, None, None, *unused) if x is None else (dx, sums[1], sums[0], *unused)

        mask = dx
        arguments = (None, None, None, None, False, out, rate, seed, torch.ones_like(grad), mask, sums)
        native.call("activate_grad", *grad.shape, *arguments)
        if x is None:
            return grad * mask, None, None, *unused

        def norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
            if from_batch:
                return F.batch_norm(x, None, None, gain, bias, True, eps=_EPSILON)
            return (x - mean) * inverse * gain + bias

        return *native.differentiable_grads(norm, (x, gain, bias), grad * mask), *unused
