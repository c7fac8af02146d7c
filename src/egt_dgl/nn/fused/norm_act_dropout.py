"""BatchNorm, ReLU and dropout as one step. The kernels are in `csrc/activate.h`."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import Structure, c_double, c_int64, c_void_p
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egt_dgl import native
from egt_dgl.native import address, dispatch
from egt_dgl.nn.fused import Context, OptTensor, structure
from egt_dgl.nn.stock import is_plain


class NormActDropout(nn.Module):
    """`Dropout(ReLU(BatchNorm(x)))`, each part optional. `norm_width` switches the BatchNorm on.

    A batch of one row has no variance, so it is normalised by the running moments, in training too.
    The BatchNorm is torch's own module, so `convert_sync_batchnorm` finds it; whatever replaces it is called as it is.
    """

    counted: "_CountedRows | None" = None  # set by `counting_only`

    def __init__(self, *, norm_width: int | None = None, relu: bool = True, dropout: float = 0.0) -> None:
        super().__init__()
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must lie between 0 and 1, not {dropout}")
        self.norm_width, self.relu, self.dropout = norm_width, relu, dropout
        self.norm = nn.BatchNorm1d(norm_width) if norm_width else None

    def reset_parameters(self) -> None:
        """Initialise the batch norm again, if there is one."""
        if self.norm is not None:
            self.norm.reset_parameters()

    def extra_repr(self) -> str:
        """Describe the options when the module is printed."""
        return f"relu={self.relu}, dropout={self.dropout}"

    def forward(self, x: Tensor) -> Tensor:
        """Normalise, activate and drop out `x`, which keeps its shape."""
        rate = float(self.dropout) if self.training else 0.0
        if self.norm is not None and self.counted is not None and self.norm.training:
            x = _normalise_counted(x, self.norm, self.counted)
        elif self.norm is not None:
            if _is_usual(self.norm) and rate < 1 and dispatch.fits_dense_kernels(x, self.norm.weight):
                return _fused_with_norm(x.contiguous(), self.norm, self.relu, rate)
            x = _normalise(x, self.norm)
        if 0 < rate < 1 and dispatch.fits_dense_kernels(x):
            return _Activate.apply(x.contiguous(), None, None, None, _Steps(False, self.relu, rate))
        if self.relu:
            x = x.relu()
        return F.dropout(x, rate) if rate else x

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        # Checkpoints of release 0.1.0 hold the BatchNorm's tensors on this module itself.
        for key in ("weight", "bias", "running_mean", "running_var"):
            if self.norm is not None and prefix + key in state_dict:
                state_dict[f"{prefix}norm.{key}"] = state_dict.pop(prefix + key)
        super()._load_from_state_dict(state_dict, prefix, *arguments)


class _CountedRows(NamedTuple):
    is_counted: Tensor  # [rows, 1], one or zero
    share: Tensor  # the same over the count
    unbiasing: Tensor  # the count over the count less one


@contextmanager
def counting_only(is_counted: Tensor, *modules: nn.Module) -> Iterator[None]:
    """Let the BatchNorms in `modules` train on the two or more rows where `is_counted`, `[rows, 1]`, is one."""
    count = is_counted.sum()
    rows = _CountedRows(is_counted, is_counted / count, count / (count - 1))
    steps = [step for module in modules for step in module.modules() if isinstance(step, NormActDropout)]
    try:
        for step in steps:
            step.counted = rows
        yield
    finally:
        for step in steps:
            step.counted = None


def _normalise_counted(x: Tensor, norm: Any, rows: _CountedRows) -> Tensor:
    """Do what a BatchNorm does in training on the counted rows, and return zeros for the others."""
    mean = (x * rows.share).sum(0)
    centred = (x - mean) * rows.is_counted
    variance = (centred.square() * rows.share).sum(0)
    with torch.no_grad():
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * rows.unbiasing, norm.momentum)
        norm.num_batches_tracked.add_(1)
    return torch.addcmul(norm.bias * rows.is_counted, centred, norm.weight * (variance + norm.eps).rsqrt()).to(x.dtype)


def _is_usual(norm: Any) -> bool:
    """Return whether the BatchNorm is as we built it and has no hooks, so that the kernel computes the same."""
    return is_plain(norm, nn.BatchNorm1d) and norm.affine and norm.momentum is not None and norm.track_running_stats


def _normalise(x: Tensor, norm: nn.BatchNorm1d) -> Tensor:
    shared = isinstance(norm, nn.SyncBatchNorm) and torch.distributed.is_initialized()
    has_moments = isinstance(norm, nn.modules.batchnorm._BatchNorm) and norm.track_running_stats
    if norm.training and has_moments and not shared and x.shape[0] <= 1:
        return F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, False, eps=norm.eps)
    return norm(x)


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
    return _Activate.apply(x, norm.weight, norm.bias, moments, _Steps(from_batch, relu, rate))


class _Steps(NamedTuple):
    from_batch: bool  # the moments are this batch's own, so they have gradients
    relu: bool
    rate: float


class _Activate(torch.autograd.Function):
    """The fused step. `moments`, if there is a norm, is `[2, width]`: each column's mean, and 1 / its deviation."""

    @staticmethod
    def forward(ctx: Context, x: Tensor, gain: OptTensor, bias: OptTensor, moments: OptTensor, steps: _Steps) -> Tensor:
        ctx.from_batch, relu, ctx.rate = steps
        seed = torch.randint(2**62, (), device="cpu") if steps.rate else None
        out = activate(x, gain, bias, moments, relu, steps.rate, seed)
        ctx.save_for_backward(None if moments is None else x, gain, bias, moments, out if relu else None, seed)
        return out

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[OptTensor, ...]:
        x, gain, bias, moments, out, seed = ctx.saved_tensors
        if not dispatch.backward_needs_formula(grad):
            dx, sums = activate_backward(grad, x, gain, moments, ctx.from_batch, out, ctx.rate, seed)
            d_bias, d_gain = (None, None) if moments is None else sums
            return dx, d_gain, d_bias, None, None

        # ReLU and dropout multiply by a constant mask, which the kernel gives as the gradient of ones.
        with torch.no_grad():
            ones = torch.ones(grad.shape, dtype=grad.dtype, device=grad.device)
            mask, _ = activate_backward(ones, None, None, None, False, out, ctx.rate, seed)
        if moments is None:
            return grad * mask, None, None, None, None

        def norm(x: Tensor, gain: Tensor, bias: Tensor) -> list[Tensor]:
            mean, inverse = moments
            if ctx.from_batch:  # the same values, now as functions of x
                variance, mean = torch.var_mean(x, 0, correction=0)
                inverse = (inverse**-2 + (variance - variance.detach())).rsqrt()
            return [(x - mean) * inverse * gain + bias]

        return *dispatch.formula_grads(norm, (x, gain, bias), [grad * mask]), None, None


_Arguments = structure(
    (c_int64, "rows width"),
    (c_void_p, "x gain bias moments"),
    (c_int64, "from_batch relu"),
    (c_double, "rate"),
    (c_int64, "seed"),
    (c_void_p, "out grad dx sums"),
)


def _arguments(
    shape: torch.Size, x: OptTensor, gain: OptTensor, moments: OptTensor, rate: float = 0.0, seed: OptTensor = None
) -> Structure:
    """Return the arguments that all three kernels read."""
    rows, width = shape
    arguments = _Arguments(rows=rows, width=width, rate=rate, seed=0 if seed is None else int(seed))
    arguments.x, arguments.gain = address(x, rows, width), address(gain, width)
    arguments.moments = address(moments, 2, width)
    return arguments


def _column_moments(x: Tensor) -> Tensor:
    moments = x.new_empty(2, x.shape[1])
    native.call("column_moments", _arguments(x.shape, x, None, moments))
    return moments


def _activate(
    x: Tensor, gain: OptTensor, bias: OptTensor, moments: OptTensor, relu: bool, rate: float, seed: OptTensor
) -> Tensor:
    out, arguments = x.new_empty(x.shape), _arguments(x.shape, x, gain, moments, rate, seed)
    arguments.bias, arguments.relu, arguments.out = address(bias, x.shape[1]), relu, out.data_ptr()
    native.call("activate", arguments)
    return out


def _empty_grads(grad: Tensor, x: OptTensor, gain: OptTensor, moments: OptTensor, *_: object) -> tuple[Tensor, Tensor]:
    """Make room for the gradient of x, and with a norm for those of bias and gain."""
    return grad.new_empty(grad.shape), grad.new_empty(0 if moments is None else 2, grad.shape[1])


def _activate_backward(
    grad: Tensor,
    x: OptTensor,
    gain: OptTensor,
    moments: OptTensor,
    from_batch: bool,
    out: OptTensor,
    rate: float,
    seed: OptTensor,
) -> tuple[Tensor, Tensor]:
    grad, arguments = grad.contiguous(), _arguments(grad.shape, x, gain, moments, rate, seed)
    dx, sums = _empty_grads(grad, x, gain, moments)
    arguments.out, arguments.grad = address(out, *grad.shape), address(grad, *grad.shape)
    arguments.from_batch, arguments.dx, arguments.sums = from_batch, dx.data_ptr(), sums.data_ptr()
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
    fake=_empty_grads,
)
