"""Conformal prediction gives each numeric prediction an interval."""

import numpy as np

COVERAGE = 0.9
"""This share of new values should lie within their prediction intervals."""


def fit_margins(outputs: np.ndarray, labels: np.ndarray) -> list[float]:
    """Find for each target the error that `COVERAGE` of new items stay within, from outputs on held-out items."""
    return [_margin(np.sort(errors[~np.isnan(errors)])) for errors in np.abs(outputs - labels).T]


def _margin(errors: np.ndarray) -> float:
    """Take the conformal quantile of sorted errors. Fewer than nine have none, and are then taken to be normal."""
    place = int(np.ceil(COVERAGE * (len(errors) + 1) - 1e-9))
    if place <= len(errors):
        return float(errors[place - 1])
    from scipy.stats import t

    spread = np.sqrt(np.mean(errors**2)) if len(errors) else 1  # The labels are standardised.
    return float(max(errors.max(initial=0), spread * t.ppf((1 + COVERAGE) / 2, max(len(errors), 1))))
