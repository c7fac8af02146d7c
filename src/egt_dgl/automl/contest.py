"""The candidates on one split, and the choice among them. Only the validation part decides."""

from dataclasses import dataclass, field
from time import perf_counter

import numpy as np
import torch

from egt_dgl.automl.held_out import HeldOut, ManyClasses, Result
from egt_dgl.automl.held_out_links import HeldOutLinks
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.methods.blend import Member
from egt_dgl.methods.method import Arrays, Evidence, Method, Skipped
from egt_dgl.tasks import find_task
from egt_dgl.training.memory import has_many_classes
from egt_dgl.training.preparation import PreparedData


@dataclass(eq=False)
class Attempt:
    """A method at its best option."""

    method: Method
    result: Result | None = None
    arrays: Arrays = field(default_factory=dict)
    seconds: float = 0
    skipped: str | None = None


class Contest:
    """It fits the cheap methods as it is made."""

    def __init__(self, prepared: PreparedData, as_read: Dataset) -> None:
        data, task = prepared.unscaled, find_task(as_read.task)
        is_large = has_many_classes(data.objective, int(data.labelled.sum()), len(data.label_names))
        self.held_out = (ManyClasses if is_large else HeldOut if task.has_labels else HeldOutLinks)(prepared, as_read)
        evidence = self.held_out.evidence(prepared.split.train)
        self.attempts = [self._attempt(method, evidence) for method in task.methods]
        self.known, self.shared = evidence.known, evidence.shared

    @torch.no_grad()
    def _attempt(self, method: Method, evidence: Evidence) -> Attempt:
        started, held_out, attempt = perf_counter(), self.held_out, Attempt(method)
        try:
            if not held_out.takes_methods:
                raise Skipped("too many classes for its memory")
            for option in method.options:
                arrays = method.fit(evidence, option)
                outputs = method.outputs(arrays, option, evidence, held_out.items)
                result = held_out.alone(Member(name=method.name, option=option), outputs)
                if attempt.result is None or held_out.merit(result) > held_out.merit(attempt.result):
                    attempt.result, attempt.arrays = result, arrays
        except (Skipped, MemoryError) as error:
            attempt = Attempt(method, skipped=str(error) if isinstance(error, Skipped) else "out of memory")
        attempt.seconds = perf_counter() - started
        return attempt

    @torch.no_grad()
    def choose(self, network: Result, with_labels: bool = True) -> Result:
        """The blend, if it is reliably better than the best candidate; else that.

        Without labels, only the methods that need none take part.
        """
        others = [x.result for x in self.attempts if x.result and (with_labels or not x.method.uses_labels)]
        if not others:
            return network
        results = [network, *others]
        best, blend = max(results, key=self.held_out.merit), self.held_out.blended(results)
        return blend if is_reliably_better(self.held_out, blend, best) else best


def is_reliably_better(held_out: HeldOut, result: Result, than: Result) -> bool:
    """Its validation loss is lower by a standard error, or its score is higher and its loss no worse."""
    gains = held_out.losses(than) - held_out.losses(result)
    is_ahead = held_out.merit(result)[0] > held_out.merit(than)[0]
    return bool(gains.mean() > (0 if is_ahead else gains.std() / np.sqrt(len(gains))))
