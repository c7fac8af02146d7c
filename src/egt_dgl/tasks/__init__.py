"""What can be predicted: a module for each task. `task.py` says what a task decides."""

from egt_dgl.errors import match_name
from egt_dgl.tasks.graph import GraphTask
from egt_dgl.tasks.link import LinkTask
from egt_dgl.tasks.node import NodeTask
from egt_dgl.tasks.task import Task

TASKS = {task.name: task for task in (NodeTask(), GraphTask(), LinkTask())}


def find_task(name: str) -> Task:
    return TASKS[match_name("task", name, TASKS)]
