"""Adam and AdamW, set up so that a CUDA graph can replay their step and a snapshot can hold their state."""

import torch
from torch import Tensor, nn

from egt_dgl.settings import Settings


class Optimiser:
    """An optimiser of `torch.optim` with gradient clipping, whose tensors all exist from the start.

    `learning_rate` and `state` only ever change in place, as a captured step reads these very tensors.
    """

    def __init__(self, model: nn.Module, settings: Settings, device: torch.device) -> None:
        """Set up the optimiser that the settings name, for all parameters of the model."""
        self._weights, self._clip_norm = list(model.parameters()), settings.clip_norm
        on_gpu = device.type == "cuda"
        fused = on_gpu or (device.type == "cpu" and torch.__version__ >= "2.4")  # earlier versions fuse on CUDA only
        self.learning_rate = torch.full(
            (), settings.learning_rate, dtype=torch.float32, device=device if on_gpu else "cpu"
        )
        kind = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
        self._optimiser = kind(
            self._weights, self.learning_rate, weight_decay=settings.weight_decay, capturable=on_gpu, fused=fused
        )
        self._optimiser._warned_capturable_if_run_uncaptured = True
        self.state: dict[str, list[Tensor]] = {
            "exp_avg": [torch.zeros_like(x) for x in self._weights],
            "exp_avg_sq": [torch.zeros_like(x) for x in self._weights],
            "step": [torch.zeros_like(self.learning_rate) for _ in self._weights],
        }
        for index, weight in enumerate(self._weights):
            self._optimiser.state[weight] = {key: group[index] for key, group in self.state.items()}

    def descend(self, loss: Tensor) -> None:
        """Take one step down the gradient of the loss."""
        loss.backward()
        if self._clip_norm:
            nn.utils.clip_grad_norm_(self._weights, self._clip_norm)
        self._optimiser.step()
