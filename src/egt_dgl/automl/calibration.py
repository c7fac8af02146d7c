"""Calibration makes a probability come true as often as it says."""

import numpy as np

from egt_dgl.automl.ensemble import losses, scale_logits


def fit_scale(outputs: np.ndarray, labels: np.ndarray, is_binary: np.ndarray | None) -> float:
    """Fit the inverse of a temperature (Guo et al. 2017). A weak prior keeps it finite where every answer is right."""
    from scipy.optimize import minimize_scalar

    def loss(log_scale: float) -> float:
        found = losses(scale_logits(outputs, np.exp(log_scale), is_binary), labels, is_binary)
        return float(found.clip(max=15).sum(dtype=float) + log_scale**2 / 2)

    if is_binary is not None and not is_binary.any():
        return 1
    return float(np.exp(minimize_scalar(loss, bounds=(-4, 4), options={"xatol": 1e-3}).x))
