"""Former names, until their callers have moved."""

from egt_dgl.tasks import find_task
from egt_dgl.tasks.scalings import Scalings  # noqa: F401
from egt_dgl.training.preparation import PreparedData as Problem
from egt_dgl.training.preparation import check_fit, prepare  # noqa: F401

Problem.prepare = staticmethod(prepare)


def make_feed(data, _, *rest):
    return find_task(data.task).loader(data, *rest)
