"""BatchNorm, ReLU and dropout as one step. The kernels are in `csrc/activate.h`."""

import ctypes
from ctypes import c_double, c_int64, c_void_p
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egt_dgl import native
from egt_dgl.native import address, dispatch

_NORM_KEYS = ("weight", "bias", "running_mean", "running_var")


class NormActDropout(nn.Module):
    """`Dropout(ReLU(BatchNorm(x)))`, each part optional. `norm_width` switches the BatchNorm on.

    A batch of one row has no variance, so it is normalised by the running moments, in training too.
    The BatchNorm is torch's own module, so `convert_sync_batchnorm` finds it; whatever replaces it is called as it is.
    """

    def __init__(self, *, norm_width: int | None = None, relu: bool = True, dropout: float = 0.0) -> None:
        super().__init__()
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must lie between 0 and 1, not {dropout}")
        self.norm_width, self.relu, self.dropout = norm_width, relu, dropout
        self.norm = nn.BatchNorm1d(norm_width) if norm_width else None

    def reset_parameters(self) -> None:
        if self.norm is not None:
            self.norm.reset_parameters()

    def extra_repr(self) -> str:
        return f"relu={self.relu}, dropout={self.dropout}"

    def forward(self, x: Tensor) -> Tensor:
        rate = float(self.dropout) if self.training else 0.0
        if self.norm is not None:
            if _is_usual(self.norm) and rate < 1 and dispatch.fits_dense_kernels(x, self.norm.weight):
                return _fused_with_norm(x.contiguous(), self.norm, self.relu, rate)
            x = _normalise(x, self.norm)
        if 0 < rate < 1 and dispatch.fits_dense_kernels(x):
            return _Activate.apply(x.contiguous(), None, None, None, False, self.relu, rate, _seed(rate))
        if self.relu:
            x = x.relu()
        return F.dropout(x, rate) if rate else x

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        # Checkpoints of release 0.1.0 hold the BatchNorm's tensors on this module itself.
        for key in _NORM_KEYS:
            if self.norm is not None and prefix + key in state_dict:
                state_dict[f"{prefix}norm.{key}"] = state_dict.pop(prefix + key)
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # So do its pickled modules.
        super().__setstate__(state)
        if not hasattr(self, "norm"):
            self.norm = nn.BatchNorm1d(self.norm_width).train(self.training) if self.norm_width else None
            for key in _NORM_KEYS if self.norm is not None else ():
                setattr(self.norm, key, getattr(self, key))
                delattr(self, key)


def _is_usual(norm: nn.Module) -> bool:
    """Whether the BatchNorm is as we built it, so that the kernel computes the same."""
    return type(norm) is nn.BatchNorm1d and norm.momentum is not None and norm.track_running_stats


def _normalise(x: Tensor, norm: nn.BatchNorm1d) -> Tensor:
    shared = isinstance(norm, nn.SyncBatchNorm) and torch.distributed.is_initialized()
    if norm.training and norm.track_running_stats and not shared and x.shape[0] <= 1:
        return F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, False, eps=norm.eps)
    return norm(x)


def _seed(rate: float) -> Tensor | None:
    return torch.randint(2**62, (), device="cpu") if rate else None


def _fused_with_norm(x: Tensor, norm: Any, relu: bool, rate: float) -> Tensor:
    rows = x.shape[0]
    from_batch = norm.training and rows > 1
    if from_batch:
        mean, variance = column_moments(x.detach())
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (rows / (rows - 1)), norm.momentum)
        norm.num_batches_tracked.add_(1)
    else:
        mean, variance = norm.running_mean, norm.running_var
    moments = torch.stack([mean, (variance + norm.eps).rsqrt()])
    return _Activate.apply(x, norm.weight, norm.bias, moments, from_batch, relu, rate, _seed(rate))


class _Activate(torch.autograd.Function):
    """`moments` is `[2, width]`: each column's mean, and 1 / its deviation. Without it there is no norm."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gain: Tensor | None,
        bias: Tensor | None,
        moments: Tensor | None,
        from_batch: bool,
        relu: bool,
        rate: float,
        seed: Tensor | None,
    ) -> Tensor:
        out = activate(x, gain, bias, moments, relu, rate, seed)
        ctx.save_for_backward(None if moments is None else x, gain, bias, moments, out if relu else None, seed)
        ctx.from_batch, ctx.rate = from_batch, rate
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, gain, bias, moments, out, seed = ctx.saved_tensors
        no_gradient = [None] * (len(ctx.needs_input_grad) - 3)
        if not dispatch.backward_needs_formula(grad):
            dx, sums = activate_backward(grad, x, gain, moments, ctx.from_batch, out, ctx.rate, seed)
            d_bias, d_gain = (None, None) if moments is None else sums
            return dx, d_gain, d_bias, *no_gradient

        # ReLU and dropout multiply by a constant mask, which the kernel gives as the gradient of ones.
        with torch.no_grad():
            ones = torch.ones(grad.shape, dtype=grad.dtype, device=grad.device)
            mask, _ = activate_backward(ones, None, None, None, False, out, ctx.rate, seed)
        if moments is None:
            return grad * mask, None, None, *no_gradient

        def norm(x: Tensor, gain: Tensor, bias: Tensor) -> list[Tensor]:
            mean, inverse = moments
            if ctx.from_batch:  # the same values, now as functions of x
                variance, mean = torch.var_mean(x, 0, correction=0)
                inverse = (inverse**-2 + (variance - variance.detach())).rsqrt()
            return [(x - mean) * inverse * gain + bias]

        return *dispatch.formula_grads(norm, (x, gain, bias), [grad * mask]), *no_gradient


class _Arguments(ctypes.Structure):
    _fields_ = (
        ("rows", c_int64),
        ("width", c_int64),
        ("x", c_void_p),
        ("gain", c_void_p),
        ("bias", c_void_p),
        ("moments", c_void_p),
        ("from_batch", c_int64),
        ("relu", c_int64),
        ("rate", c_double),
        ("seed", c_int64),
        ("out", c_void_p),
        ("grad", c_void_p),
        ("dx", c_void_p),
        ("sums", c_void_p),
    )


def _column_moments(x: Tensor) -> Tensor:
    rows, width = x.shape
    moments = x.new_empty(2, width)
    arguments = _Arguments(rows=rows, width=width, x=address(x, rows, width), moments=address(moments, 2, width))
    native.call("column_moments", arguments)
    return moments


def _activate(
    x: Tensor,
    gain: Tensor | None,
    bias: Tensor | None,
    moments: Tensor | None,
    relu: bool,
    rate: float,
    seed: Tensor | None,
) -> Tensor:
    rows, width = x.shape
    out = x.new_empty(rows, width)
    arguments = _Arguments(
        rows=rows,
        width=width,
        x=address(x, rows, width),
        gain=address(gain, width),
        bias=address(bias, width),
        moments=address(moments, 2, width),
        relu=relu,
        rate=rate,
        seed=0 if seed is None else int(seed),
        out=out.data_ptr(),
    )
    native.call("activate", arguments)
    return out


def _activate_backward(
    grad: Tensor,
    x: Tensor | None,
    gain: Tensor | None,
    moments: Tensor | None,
    from_batch: bool,
    out: Tensor | None,
    rate: float,
    seed: Tensor | None,
) -> tuple[Tensor, Tensor]:
    rows, width = grad.shape
    grad = grad.contiguous()
    dx, sums = grad.new_empty(rows, width), grad.new_empty(0 if moments is None else 2, width)
    arguments = _Arguments(
        rows=rows,
        width=width,
        x=address(x, rows, width),
        gain=address(gain, width),
        moments=address(moments, 2, width),
        from_batch=from_batch,
        rate=rate,
        seed=0 if seed is None else int(seed),
        out=address(out, rows, width),
        grad=address(grad, rows, width),
        dx=dx.data_ptr(),
        sums=sums.data_ptr(),
    )
    native.call("activate_backward", arguments)
    return dx, sums


column_moments = dispatch.register(
    "column_moments(Tensor x) -> Tensor", _column_moments, fake=lambda x: x.new_empty(2, x.shape[1])
)
activate = dispatch.register(
    "activate(Tensor x, Tensor? gain, Tensor? bias, Tensor? moments, bool relu, float rate, Tensor? seed) -> Tensor",
    _activate,
    fake=lambda x, *_: x.new_empty(x.shape),
)
activate_backward = dispatch.register(
    "activate_backward(Tensor grad, Tensor? x, Tensor? gain, Tensor? moments, bool from_batch, Tensor? out, "
    "float rate, Tensor? seed) -> (Tensor, Tensor)",
    _activate_backward,
    fake=lambda grad, x, gain, moments, *_: (
        grad.new_empty(grad.shape),
        grad.new_empty(0 if moments is None else 2, grad.shape[1]),
    ),
)
