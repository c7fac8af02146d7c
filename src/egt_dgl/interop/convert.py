"""`convert` swaps a model's PyG and DGL layers for faster ones. `docs/guides/convert.md` is its manual."""

from copy import deepcopy
from typing import TypeVar

import torch
from torch import nn

from egt_dgl.attention.activations import Activation
from egt_dgl.errors import PerformanceWarning, SettingsWarning, warn
from egt_dgl.interop.check import Sample, compare
from egt_dgl.interop.plan import plan, swap
from egt_dgl.interop.replacement import Weighting, set_weighting
from egt_dgl.interop.report import full_report, softmaxes_kept, what_was_left

Model = TypeVar("Model", bound=nn.Module)


def convert(
    model: Model,
    activation: Activation | None = None,
    *,
    clamp: float | None = None,
    degree_power: float | None = None,
    report: bool = False,
    check: Sample | None = None,
) -> Model:
    """Swap the model's PyG and DGL layers for faster ones that compute the same, in place.

    Each layer stays the same object, with the same parameters, hooks and state dict. Only its class changes, to a
    subclass. The layers of `egt_dgl.pyg` and `egt_dgl.dgl` replace their namesakes. In any other `MessagePassing`
    layer, and in a module that gives DGL's `update_all` a function of its own, the message function is compiled at the
    first call on a large graph; if it cannot be, the original runs.

    Args:
        model: Any module. A warning names the graph layers that are left as they were, or says that it has none.
        activation: A name, a function or a module to replace the softmax in the attention layers of `egt_dgl.pyg` and
            `egt_dgl.dgl`. Each layer gets its own copy of a module, so build the optimiser afterwards. A warning
            names the other modules that keep a softmax.
        clamp: Limits those layers' attention scores to [-clamp, clamp].
        degree_power: Divides a node's weights by this power of its in-degree, from 0 to 1. The default is 0.9, or 0
            for an activation that is normalised.
        report: Whether to print a line for each graph layer, in place of the warning about those that are left.
        check: A tuple of the model's arguments, or a function that calls the model it is given. Copies of both
            versions are run on it first, in evaluation mode and with softmax, and use the kernels however small it is.

    Returns:
        The model.

    Raises:
        ArithmeticError: If on the sample the outputs or the parameters' gradients differ by more than rounding can
            explain, which in float32 is 0.5% of their norm. The model then stays as it was.
        ValueError: If no layer can take the activation.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    steps, weighting, kept = list(plan(model)), None, []
    if activation is not None or clamp is not None or degree_power is not None:
        weighting = Weighting("softmax" if activation is None else activation, clamp, degree_power)
        kept = softmaxes_kept(model, steps)
        if not any(step.takes_activation for step in steps):
            raise ValueError("; ".join(["the model has no attention layer that could take the activation", *kept]))
        if kept:  # an attention layer that silently kept its softmax would spoil an experiment
            warn("; ".join(kept), SettingsWarning)
    differences, tried = ({}, {}) if check is None else compare(model, check)
    swap(steps)
    for step in steps:
        if weighting is not None and step.takes_activation:
            set_weighting(step.layer, _copy_for(step.layer, weighting))
    if report:
        print(full_report(steps, tried, kept, differences))
    elif left := what_was_left(steps):
        warn(left, PerformanceWarning)
    return model


def _copy_for(layer: nn.Module, weighting: Weighting) -> Weighting:
    if isinstance(weighting.activation, nn.Module):
        like = next(layer.parameters(), torch.empty(0))  # a quantised layer may have none
        return deepcopy(weighting).to(like.device, like.dtype)
    return Weighting(weighting.activation, weighting.clamp, weighting.degree_power)
