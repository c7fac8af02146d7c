"""`train` selects among these candidates. `base.Candidate` says what one must do."""

from collections.abc import Mapping, Sequence

from egt_dgl.automl.candidates import entities, graphs, links, nodes
from egt_dgl.automl.candidates.base import Candidate

CANDIDATES: Mapping[str, Sequence[Candidate]] = {
    "node": nodes.CANDIDATES,
    "graph": graphs.CANDIDATES,
    "link": links.CANDIDATES,
    "entity": entities.CANDIDATES,
}
"""These quick candidates are tried, in this order and before the network, for a task with that `unit`."""
