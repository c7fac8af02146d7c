"""This module holds a control that leaks on purpose: one model trains through the folds in turn, without a reset."""

from collections.abc import Callable
from copy import deepcopy

from torch import Tensor
from torch.nn import Module

from egt_dgl.records.runs import Curves
from egt_dgl.training.loop import fit
from egt_dgl.training.preparation import PreparedData

_reached: dict[str, tuple[int, dict[str, Tensor]]] = {}
"""This holds the number of folds done and the weights after them, for the last chain that this process worked on."""


def fit_with_leak(
    chain: str, prepare: Callable[[int], PreparedData], fold: int, backend: str, on_epoch: Callable
) -> Curves:
    """Return the curves of `fold`, which starts from the last weights of the fold before it, with a new optimiser.

    `chain` names the folds that belong together. Earlier folds are trained again unless this process has just done
    them, so a run's result does not depend on which runs came before it.
    """
    done, weights = _reached.get(chain, (0, {}))
    if done > fold:
        done, weights = 0, {}
    for current in range(done, fold + 1):
        prepared = prepare(current)
        model = prepared.new_model(backend)
        model.load_state_dict(weights or model.state_dict())

        def keep_weights(_: Curves, model: Module = model, counts: bool = current == fold) -> None:
            nonlocal weights
            weights = deepcopy(model.state_dict())  # `fit` ends on the best epoch's
            if counts:
                on_epoch()

        curves = fit(model, prepared, keep_weights)
    _reached.clear()
    _reached[chain] = fold + 1, weights
    return curves
