"""The former home of the split's summary, until its last users have moved."""

from egt_dgl.tasks import SplitSummary, find_task, summarise_split  # noqa: F401


def summary_of(data, settings, seed):  # type: ignore
    return find_task(data.task).summarise_split(data, settings, seed)
