"""Model selection fits each candidate, and chooses among them. Only the validation split decides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np
import torch

from egt_dgl.automl.candidates.base import Candidate, MaskedData, Skipped
from egt_dgl.automl.ensemble import Outputs, Result
from egt_dgl.automl.held_out import HeldOut


@dataclass(eq=False)
class Attempt:
    """An attempt is a candidate at the best value of its grid, or the error that it ended with.

    Attributes:
        candidate: The candidate, fitted unless there is an error.
        outputs: Its raw outputs on the validation split.
        result: Those outputs, calibrated.
        error: Why it has no result.
        seconds: The time that all of its grid took.
    """

    candidate: Candidate
    outputs: Outputs = None
    result: Result | None = None
    error: Exception | None = None
    seconds: float = 0

    @property
    def end(self) -> str:
        """Say how the attempt ended, for the table of all that was tried."""
        kind = "skipped" if isinstance(self.error, Skipped) else "failed"
        return f"{kind}: {str(self.error) or type(self.error).__name__}" if self.error else "finished"


def try_candidate(candidate: Candidate, data: MaskedData, validation: HeldOut) -> Attempt:
    """Fit a candidate with each value of its grid, and keep the best by validation."""
    started, best = perf_counter(), Attempt(candidate)
    try:
        for value in candidate.grid:
            fitted = replace(candidate, hyperparameter=value).fit(data).checked()
            with torch.no_grad():
                result = validation.calibrate(fitted.as_member(), outputs := fitted.predict(data, validation.items))
                if best.result is None or validation.selection_score(result) > validation.selection_score(best.result):
                    best = Attempt(fitted, outputs, result)
    except candidate.recoverable as error:
        best = Attempt(candidate, error=error.with_traceback(None))  # whose frames would keep their memory
    return replace(best, seconds=perf_counter() - started)


@torch.no_grad()
def select(validation: HeldOut, results: Sequence[Result], incumbent: Result | None = None) -> Result:
    """Choose the best single result, or an ensemble of them if that is reliably better.

    Args:
        validation: The split on which the results were calibrated.
        results: One result for each candidate.
        incumbent: An earlier choice. As the best of many tries is lucky, it stays unless this one has the better
            score and is reliably better.
    """
    best = max(results, key=validation.selection_score)
    if results[1:] and _is_reliably_better(validation, ensemble := validation.combine(results), best):
        best = ensemble
    if incumbent is None:
        return best
    is_ahead = validation.selection_score(best) > validation.selection_score(incumbent)
    return best if is_ahead and _is_reliably_better(validation, best, incumbent) else incumbent


def _is_reliably_better(validation: HeldOut, result: Result, than: Result) -> bool:
    """Say whether the loss is lower by a standard error, or the score is higher and the loss no worse.

    Links are only ever ranked, so there the score alone decides.
    """
    is_ahead = validation.selection_score(result)[0] > validation.selection_score(than)[0]
    if validation.data.links:
        return is_ahead
    gains = validation.losses(than) - validation.losses(result)
    return bool(gains.mean() > (0 if is_ahead else gains.std() / np.sqrt(len(gains))))
