"""What reading several tables learns in training, besides the schema and the encoders."""

from pydantic import BaseModel

from egt_dgl.datasets.relational.scaling import TableScaling


class Fitted(BaseModel):
    """The state that a model saves, so that new tables and targets are read as those of its training were.

    Attributes:
        scalings: The features of each table.
        cutoff: The time up to which rows were used for fitting, or None if all were.
        horizon: How long after its date a label becomes known.
        period: The length of time of which the aggregates' windows are multiples.
        span: The time from the first target to the cut-off.
        label_names: The classes, or the label columns.
        labels_follow_tables: Whether the tables have rows from the time that the labels are about.
        remembered: The training file's labels, since a file of new targets usually has none.
    """

    scalings: dict[str, TableScaling] = {}
    cutoff: float | None = None
    horizon: float = 0
    period: float = 1
    span: float = 0
    label_names: list[str] = []
    labels_follow_tables: bool = False
    remembered: str | None = None
