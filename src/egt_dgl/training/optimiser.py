"""Adam and AdamW through torch's functions. Its classes import its compiler, which takes seconds."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.adamw import adamw

from egt_dgl.settings import Settings

_CONSTANTS = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


class Optimiser:
    """`learning_rate` and `state` only ever change in place, as a captured step reads these very tensors."""

    def __init__(self, model: nn.Module, settings: Settings, device: torch.device) -> None:
        self._weights, self._settings = list(model.parameters()), settings
        on_gpu = device.type == "cuda"
        fused = on_gpu or (device.type == "cpu" and torch.__version__ >= "2.4")  # earlier versions fuse on CUDA only
        update: Callable[..., None] = adamw if settings.optimiser == "adamw" else adam
        self._update = partial(update, weight_decay=settings.weight_decay, capturable=on_gpu, fused=fused, **_CONSTANTS)
        scalars = device if on_gpu else "cpu"
        self.learning_rate = torch.full((), settings.learning_rate, dtype=torch.float32, device=scalars)
        self.state: dict[str, list[Tensor]] = {
            "exp_avg": [torch.zeros_like(x) for x in self._weights],
            "exp_avg_sq": [torch.zeros_like(x) for x in self._weights],
            "step": [torch.zeros_like(self.learning_rate) for _ in self._weights],
        }

    def descend(self, loss: Tensor) -> None:
        loss.backward()
        if self._settings.clip_norm:
            nn.utils.clip_grad_norm_(self._weights, self._settings.clip_norm)
        used = [row for row in zip(self._weights, *self.state.values(), strict=True) if row[0].grad is not None]
        weights, means, squares, steps = map(list, zip(*used, strict=True))
        with torch.no_grad():
            self._update(weights, [x.grad for x in weights], means, squares, [], steps, lr=self.learning_rate)
