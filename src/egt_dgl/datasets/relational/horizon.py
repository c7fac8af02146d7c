"""The horizon of the labels, which is how long after its date a label becomes known."""

from contextlib import suppress

import numpy as np
import pandas as pd

from egt_dgl.datasets.relational.database import DAY
from egt_dgl.datasets.relational.paths import Timeline
from egt_dgl.errors import InputError

_LONGEST_OVERLAP = 60  # dates
_OVERLAP, _LEVEL = 0.4, 1 / 6  # the rises, as shares of the first, above which windows overlap and still overlap
_SHARPLY = 10  # how many times as many labels a window gets wrong, once it is a step too long


def parse_horizon(text: str, is_calendar: bool) -> float:
    """Return a horizon such as "30 days" in seconds. A plain number counts days, or the unit of the user's times."""
    found = np.nan
    with suppress(ValueError):
        found = float(text) * (DAY if is_calendar else 1)
    with suppress(ValueError, OverflowError):
        if np.isnan(found) and is_calendar:
            found = pd.Timedelta(text.upper() if text[-1:] in "dw" else text).total_seconds()
    if not 0 <= found < np.inf:
        example = 'a length of time, such as "30 days" or 12h' if is_calendar else "a number, as the times are"
        raise InputError(f"--horizon {text}: must be {example}")
    return found


def format_horizon(horizon: float, is_calendar: bool) -> str:
    """Write a horizon as `parse_horizon` reads it."""
    if not is_calendar:
        return repr(horizon).removesuffix(".0")
    return f"{horizon // DAY:.0f} days" if horizon % DAY == 0 else f"{horizon:f} seconds"


def estimate_horizon(entities: np.ndarray, times: np.ndarray, labels: np.ndarray) -> tuple[float, int]:
    """Estimate the step between the dates at which an entity is asked about, and how many steps a label covers.

    Usually a label covers the time up to the entity's next date. If the windows overlap, as with weekly dates and a
    monthly label, then the difference between two labels grows with their distance until the windows part, and levels
    off there. Labels that merely change slowly look alike, and so the estimate errs on the long and safe side.

    Args:
        entities: `[targets]`, a number for each target's entity.
        times: `[targets]`, the dates.
        labels: `[targets, columns]`, the labels as numbers.
    """
    order = np.lexsort((times, entities))
    entities, times, labels = entities[order], times[order], labels[order]
    gaps = np.diff(times)[np.diff(entities) == 0]
    gaps = gaps[gaps > 0] if gaps.any() else np.diff(np.unique(times))
    if not len(gaps):
        return 0, 1
    step, differences = float(np.quantile(gaps, 0.25, method="lower")), [0.0]
    for lag in range(1, min(_LONGEST_OVERLAP, len(times))):
        is_pair = (entities[lag:] == entities[:-lag]) & (times[lag:] - times[:-lag] < (lag + 0.5) * 1.1 * step)
        if not is_pair.any():
            break
        differences.append(float(np.nanmean(np.square(labels[lag:] - labels[:-lag])[is_pair])))
        if differences[-1] - differences[-2] <= (_OVERLAP if lag == 2 else _LEVEL) * differences[1]:
            return step, max(lag - 1, 1)
    return step, max(len(differences) - 1, 1)


def steps_of_activity(
    events: Timeline, entities: np.ndarray, times: np.ndarray, labels: np.ndarray, step: float, most: int
) -> int:
    """Return the length of the window whose lack of events the labels show, as churn and a spend of 0 do.

    Such labels change slowly, so `estimate_horizon` alone takes them for overlapping ones.

    Args:
        events: The rows of one table, by the entity that they refer to. None after the last of `times` is read.
        entities: `[targets]`, each target's entity.
        times: `[targets]`, the dates.
        labels: `[targets]`, one column of the labels.
        step: The time between an entity's dates.
        most: The number of steps that is returned if no shorter window fits.
    """
    first, are_extreme = events.position(entities, times), [labels == f(labels) for f in (np.nanmin, np.nanmax)]
    for steps in range(1, most):
        is_closed = times + (steps + 1) * step <= times.max()
        are_quiet = (events.position(entities, times + x * step) == first for x in (steps, steps + 1))
        own, longer = (min(np.sum(is_closed & (is_quiet != x)) for x in are_extreme) for is_quiet in are_quiet)
        if _SHARPLY * own + 2 < longer:
            return steps
    return most
