"""`convert`, which swaps a model's PyG and DGL layers for ours. `docs/convert.md` is its manual."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from egt_dgl.attention.activations import Activation
from egt_dgl.errors import SettingsWarning, warn
from egt_dgl.interop.replacement import AttentionReplacement, Replacement, Weighting, set_weighting

Model = TypeVar("Model", bound=nn.Module)
Sample = tuple[Any, ...] | Callable[[Any], Any]
"""A model's arguments, or a function that calls the model that it is given."""

_LIBRARIES = {"torch_geometric": "egt_dgl.pyg", "dgl": "egt_dgl.dgl"}


class Step(NamedTuple):
    """What becomes of one graph layer."""

    name: str
    layer: nn.Module
    replacement: type[Replacement] | None  # of its class, or of a parent
    why_left: str | None = None


def convert(
    model: Model,
    activation: Activation | None = None,
    *,
    clamp: float | None = None,
    degree_power: float | None = None,
    report: bool = False,
    check: Sample | None = None,
) -> Model:
    """Swap the PyG and DGL layers that we know for faster ones, in place, and return the model.

    Each layer stays the same object, with the same parameters, hooks and state dict. Only its class changes.

    Args:
        activation: for every attention layer, in place of softmax: a name, a function or a module. Each layer gets
            its own copy of a module, so build the optimiser afterwards.
        clamp: limit the attention scores to [-clamp, clamp].
        degree_power: divide a node's weights by this power of its in-degree; see `docs/pyg.md` for the default.
        report: print what was swapped, and what was left and why.
        check: a tuple of the model's arguments, or a function that calls the model it is given. Both versions are run
            on it first, with softmax. If outputs or gradients differ, this raises and the model stays as it was.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    steps, weighting = list(_plan(model)), None
    if activation is not None or clamp is not None or degree_power is not None:
        weighting = Weighting("softmax" if activation is None else activation, clamp, degree_power)
        _check_takers(steps)
    differences = None if check is None else _compare(model, check)
    _swap(steps)
    for step in steps:
        if weighting is not None and isinstance(step.layer, AttentionReplacement):
            set_weighting(step.layer, _copy_for(step.layer, weighting))
    if report:
        print(_report(steps, differences))
    return model


def _plan(model: nn.Module) -> Iterator[Step]:
    for name, layer in model.named_modules():
        homes = {kind.__module__.partition(".")[0] for kind in type(layer).__mro__}
        # Our layers for a library are imported only once the model shows that it is there.
        known = [kind for home in homes & _LIBRARIES.keys() for kind in import_module(_LIBRARIES[home]).REPLACEMENTS]
        replacement = next((kind for kind in known if isinstance(layer, kind.egt_original)), None)
        if replacement is None:
            if _is_graph_layer(type(layer)):
                yield Step(name, layer, None, "there is no replacement for it")
        elif isinstance(layer, Replacement):
            yield Step(name, layer, replacement)
        elif type(layer) is not replacement.egt_original:
            parent = f"{replacement.__module__.rpartition('.')[0]}.{replacement.__name__}"
            yield Step(name, layer, replacement, f"it is a subclass; derive it from {parent} instead")
        elif "forward" in layer.__dict__:
            yield Step(name, layer, replacement, "its forward is overridden")
        else:
            yield Step(name, layer, replacement, replacement.egt_why_leave(layer))


def _is_graph_layer(kind: type) -> bool:
    """Whether it derives from a convolution of either library, and is neither ours nor a mere container."""
    derives = any(x.__module__.startswith(("torch_geometric.nn.conv", "dgl.nn.pytorch.conv")) for x in kind.__mro__)
    return derives and not kind.__module__.startswith(("egt_dgl.", "torch_geometric.nn.conv.hetero_conv"))


def _swap(steps: list[Step]) -> None:
    for _, layer, replacement, why_left in steps:
        if replacement is not None and not why_left and not isinstance(layer, Replacement):
            layer.__class__ = replacement


def _check_takers(steps: list[Step]) -> None:
    """An attention layer that silently kept its softmax would spoil an experiment."""
    attending = [step for step in steps if step.replacement and issubclass(step.replacement, AttentionReplacement)]
    left = [f"{step.name or 'the model'} keeps its softmax, as {step.why_left}" for step in attending if step.why_left]
    if len(left) == len(attending):
        raise ValueError("; ".join(["the model has no attention layer that could take the activation", *left]))
    if left:
        warn("; ".join(left), SettingsWarning)


def _copy_for(layer: nn.Module, weighting: Weighting) -> Weighting:
    if isinstance(weighting.activation, nn.Module):
        like = next(layer.parameters(), torch.empty(0))  # a quantised layer may have none
        return deepcopy(weighting).to(like.device, like.dtype)
    return Weighting(weighting.activation, weighting.clamp, weighting.degree_power)


def _compare(model: nn.Module, sample: Sample) -> dict[str, float]:
    """By how much swapping changes the outputs and the gradients, relative to their size. It raises if by too much."""
    if not isinstance(sample, tuple) and not callable(sample):
        raise TypeError("check must be a tuple of the model's arguments, or a function that calls the model")
    before, after = _copy(model), _copy(model)
    steps = list(_plan(after))
    calls: list[None] = []
    _swap(steps)
    for step in steps:
        step.layer.register_forward_pre_hook(lambda *_: calls.append(None))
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
    return differences


def _copy(model: nn.Module) -> nn.Module:
    """So that a check leaves no trace in caches, running statistics or lazy sizes."""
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


def _report(steps: list[Step], differences: dict[str, float] | None) -> str:
    lines = [f"Swapped {sum(not step.why_left for step in steps)} of {len(steps)} graph layers."]
    for name, layer, _, why_left in steps:
        outcome = f"left, as {why_left}" if why_left else "swapped"
        if isinstance(layer, Replacement) and (why_slow := layer.egt_why_slow()):
            outcome += f", but runs the original's code while {why_slow}"
        lines.append(f"  {name or '(the model)'}: {type(layer).__name__}, {outcome}")
    if differences is not None:
        measured = " and ".join(f"{name} differ by {size:.1e}" for name, size in differences.items())
        lines.append(f"On the sample, {measured} of their size.")
    return "\n".join(lines)
