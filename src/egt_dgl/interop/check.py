"""`compare` runs a model on a sample before and after its layers are swapped, for the `check` of `convert`."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from egt_dgl.interop.plan import plan, swap

Sample = tuple[Any, ...] | Callable[[Any], Any]
"""A model's arguments, or a function that calls the model that it is given."""


def compare(model: nn.Module, sample: Sample) -> tuple[dict[str, float], dict[str, nn.Module]]:
    """Return by how much swapping changes the outputs and the gradients, and the swapped copies of the layers.

    Raises:
        ArithmeticError: If a difference, relative to the norm, is more than rounding can explain.
    """
    if not isinstance(sample, tuple) and not callable(sample):
        raise TypeError("check must be a tuple of the model's arguments, or a function that calls the model")
    before, after = _copy(model), _copy(model)
    steps = list(plan(after))
    calls: list[None] = []
    swap(steps)
    swapped = [step.layer for step in steps if not step.why_left]
    for layer in swapped:  # so that a small sample reaches the kernels too
        vars(layer).update(egt_least_work=-math.inf, egt_least_fused_work=-math.inf)
    # A hook on a layer inside another would keep the outer one from its kernel.
    inner = {id(module) for layer in swapped for module in layer.modules() if module is not layer}
    for layer in [step.layer for step in steps if id(step.layer) not in inner]:
        layer.register_forward_pre_hook(lambda *_: calls.append(None))
    expected, found = _run(before, sample), _run(after, sample)
    if steps and not calls:
        raise ValueError("check reached no graph layer; as a function, it must call the model that it is given")
    # Rounding grows through a deep model, but a wrong formula shows in the leading digits.
    tolerance = max(torch.finfo(x.dtype).eps for x in expected["outputs"]) ** (1 / 3)
    differences = {name: _difference(found[name], expected[name]) for name in expected if expected[name]}
    for name, difference in differences.items():
        if not difference <= tolerance:
            raise ArithmeticError(
                f"the converted model's {name} differ by {difference:.1e} of their size, so it was left as it was"
            )
    return differences, {step.name: step.layer for step in steps}


def _copy(model: nn.Module) -> nn.Module:
    """Return a copy to run, so that a check leaves no trace in caches, running statistics or lazy sizes."""
    # Pruning and its kin keep a computed weight, which cannot be copied, and which the next call computes again.
    held = [x for module in model.modules() for x in _tensors(vars(module))]
    return deepcopy(model, {id(x): x.detach() for x in held if not x.is_leaf}).eval()


def _run(model: nn.Module, sample: Sample) -> dict[str, list[Tensor]]:
    devices = list({x.device for x in model.parameters() if x.is_cuda})
    # Each version starts from the caller's random state.
    with torch.random.fork_rng(devices), torch.enable_grad(), _without_cudnn():
        result = model(*sample) if isinstance(sample, tuple) else sample(model)
        outputs = [x for x in _tensors(result) if x.is_floating_point() and x.layout == torch.strided]
        if not outputs:
            raise ValueError(
                "check found no floating-point tensor in the model's result; pass a function that gives one"
            )
        learned, parameters = [x for x in outputs if x.requires_grad], [x for x in model.parameters() if _learns(x)]
        if not learned or not parameters:
            return {"outputs": outputs, "gradients": []}
        upstream = [torch.randn(x.shape).to(x) for x in learned]
        grads = torch.autograd.grad(learned, parameters, upstream, retain_graph=True, materialize_grads=True)
    return {"outputs": [x.detach() for x in outputs], "gradients": [grad.to_dense() for grad in grads]}


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """Switch off cuDNN, which refuses a recurrent layer's gradients in evaluation mode.

    `torch.backends.cudnn.flags` would also set the precision, and fails once `fp32_precision` has been set.
    """
    enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = enabled


def _learns(parameter: Tensor) -> bool:
    return parameter.requires_grad and not nn.parameter.is_lazy(parameter)


def _tensors(held: object) -> Iterator[Tensor]:
    if isinstance(held, Tensor):
        yield held
    elif isinstance(held, Mapping | list | tuple):
        for part in held.values() if isinstance(held, Mapping) else held:
            yield from _tensors(part)


def _difference(found: list[Tensor], expected: list[Tensor]) -> float:
    if [(x.shape, x.dtype) for x in found] != [(x.shape, x.dtype) for x in expected]:
        return float("inf")
    ours, theirs = (torch.cat([x.detach().cpu().double().flatten() for x in side]) for side in (found, expected))
    same = (ours == theirs) | (ours.isnan() & theirs.isnan())  # a model may mask its outputs with infinities
    size = theirs[theirs.isfinite()].norm()
    return 0.0 if same.all() else float((ours - theirs)[~same].norm() / size)
