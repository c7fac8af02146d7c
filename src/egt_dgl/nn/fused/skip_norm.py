"""A weighted skip connection and the LayerNorm after it run as one step, in the kernels of `csrc/skip_norm.h`."""

from ctypes import Structure, c_double, c_int64, c_void_p

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egt_dgl import native
from egt_dgl.native import address, dispatch
from egt_dgl.nn.fused import Context, structure

_EPSILON = 1e-5


class SkipNorm(nn.Module):
    """This computes `LayerNorm((1 + eps) * x + y)`. `eps` is learned from the given start, or is absent if None."""

    def __init__(self, width: int, eps: float | None = None) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.empty(width)), nn.Parameter(torch.empty(width))
        self.eps = None if eps is None else nn.Parameter(torch.empty(()))
        self.initial_eps = float(eps or 0)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Give the norm's weight and bias, and the skip connection's ε, their initial values."""
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)
        if self.eps is not None:
            nn.init.constant_(self.eps, self.initial_eps)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return `LayerNorm((1 + ε) x + y)`."""
        inputs = (x, y, self.eps, self.weight, self.bias)
        if dispatch.fits_dense_kernels(*inputs) and x.shape == y.shape and x.shape[1:] == self.weight.shape:
            return _SkipNorm.apply(*(tensor if tensor is None else tensor.contiguous() for tensor in inputs))
        return _formula(*inputs)


def _formula(x: Tensor, y: Tensor, eps: Tensor | None, gain: Tensor, bias: Tensor) -> Tensor:
    total = x + y if eps is None else torch.addcmul(y, x, 1 + eps)
    return F.layer_norm(total.to(gain.dtype), gain.shape, gain, bias, _EPSILON)


class _SkipNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, x: Tensor, y: Tensor, eps: Tensor | None, gain: Tensor, bias: Tensor) -> Tensor:
        out, moments = skip_norm(x, y, eps, gain, bias)
        ctx.save_for_backward(x, y, eps, gain, bias, moments)
        return out

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, y, eps, gain, bias, moments = ctx.saved_tensors
        if dispatch.backward_needs_formula(grad):
            return tuple(dispatch.formula_grads(lambda *inputs: [_formula(*inputs)], (x, y, eps, gain, bias), [grad]))
        dx, dy, (d_gain, d_bias, d_eps_by_column) = skip_norm_backward(grad, x, y, eps, gain, moments)
        if eps is None:
            return dy, dy, None, d_gain, d_bias
        return dx, dy, d_eps_by_column.sum(), d_gain, d_bias


_Arguments = structure(
    (c_int64, "rows width"),
    (c_void_p, "x y eps gain bias"),
    (c_double, "epsilon"),
    (c_void_p, "moments out grad dx dy sums"),
)


def _arguments(x: Tensor, y: Tensor, eps: Tensor | None, gain: Tensor, moments: Tensor) -> Structure:
    """Return the arguments that both directions read."""
    rows, width = x.shape
    arguments = _Arguments(rows=rows, width=width, epsilon=_EPSILON, moments=address(moments, rows, 2))
    arguments.x, arguments.y = address(x, rows, width), address(y, rows, width)
    arguments.eps, arguments.gain = address(eps), address(gain, width)
    return arguments


def _empty_results(x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    """Return empty tensors for the result, and for each row's mean and 1 / deviation."""
    return x.new_empty(x.shape), x.new_empty(x.shape[0], 2)


def _skip_norm(x: Tensor, y: Tensor, eps: Tensor | None, gain: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    out, moments = _empty_results(x)
    arguments = _arguments(x, y, eps, gain, moments)
    arguments.bias, arguments.out = address(bias, x.shape[1]), out.data_ptr()
    native.call("skip_norm", arguments)
    return out, moments


def _empty_grads(grad: Tensor, x: Tensor, y: Tensor, eps: Tensor | None, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    """Return empty gradients of x (none without eps, where it is y's), of y, and of gain, bias and eps by column."""
    return x.new_empty(0 if eps is None else x.shape), x.new_empty(x.shape), x.new_empty(3, x.shape[1])


def _skip_norm_backward(
    grad: Tensor, x: Tensor, y: Tensor, eps: Tensor | None, gain: Tensor, moments: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    grad = grad.contiguous()
    dx, dy, sums = _empty_grads(grad, x, y, eps)
    arguments = _arguments(x, y, eps, gain, moments)
    arguments.grad = address(grad, *x.shape)
    arguments.dx, arguments.dy, arguments.sums = dx.data_ptr(), dy.data_ptr(), sums.data_ptr()
    native.call("skip_norm_backward", arguments)
    return dx, dy, sums


skip_norm = dispatch.register(
    "skip_norm(Tensor x, Tensor y, Tensor? eps, Tensor gain, Tensor bias) -> (Tensor, Tensor)",
    _skip_norm,
    fake=_empty_results,
)
skip_norm_backward = dispatch.register(
    "skip_norm_backward(Tensor grad, Tensor x, Tensor y, Tensor? eps, Tensor gain, Tensor moments) "
    "-> (Tensor, Tensor, Tensor)",
    _skip_norm_backward,
    fake=_empty_grads,
)
