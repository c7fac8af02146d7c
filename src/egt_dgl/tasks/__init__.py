"""A task is a kind of prediction, and each has a module here. `task.py` says what a task decides.

The tasks and their splits need no torch, so `egt inspect` answers in seconds. Only the loaders import it.
"""

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.splits import with_plain_split
from egt_dgl.errors import match_name
from egt_dgl.settings import LinkSettings, Settings, SplitSettings, Values, check_keys
from egt_dgl.tasks.entity import EntityTask
from egt_dgl.tasks.graph import GraphTask
from egt_dgl.tasks.link import LinkTask
from egt_dgl.tasks.node import NodeTask
from egt_dgl.tasks.split_summary import SplitSummary
from egt_dgl.tasks.task import Task

TASKS = {task.name: task for task in (NodeTask(), GraphTask(), LinkTask(), EntityTask())}


def find_task(name: str) -> Task:
    """Return the task of this name, or raise an error that lists the names."""
    return TASKS[match_name("task", name, TASKS)]


def summarise_split(data: Dataset, changes: Values, seed: int = 0) -> SplitSummary:
    """Describe the split that `train` makes with these settings, or the first of several."""
    check_keys(changes, Settings.model_fields, "settings")
    task = find_task(data.task)
    own = {key: x for key, x in changes.items() if key in SplitSettings.model_fields | LinkSettings.model_fields}
    settings = Settings().updated({**task.split_defaults(data, own), **own})
    return task.summarise_split(with_plain_split(data, False), settings, seed)
