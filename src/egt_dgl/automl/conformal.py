"""Conformal prediction gives each numeric prediction an interval."""

import numpy as np

COVERAGE = 0.9
"""This share of new values should lie within their prediction intervals."""


def fit_margins(outputs: np.ndarray, labels: np.ndarray) -> list[float]:
    """Find for each target the error that `COVERAGE` of new items stay within, by split conformal prediction."""
    margins = []
    for errors in np.abs(outputs - labels).T:
        errors = np.sort(errors[~np.isnan(errors)])
        place = min(len(errors), int(np.ceil(COVERAGE * (len(errors) + 1)))) - 1
        margins.append(float(errors[place]) if len(errors) else 1.645)  # else that of the labels' own spread
    return margins
