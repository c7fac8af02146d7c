"""Warnings about a graph that was read without fault, but whose shape suggests that it is the wrong one."""

import re
from collections.abc import Sequence

import numpy as np

from egt_dgl.datasets.dataset import Dataset, canonical_id
from egt_dgl.errors import warn

_FEW = 10  # below this many nodes, any shape is plausible
_ROUNDED = re.compile(r"\d(\.\d+)?[eE]\+\d\d")


def warn_of_odd_shape(data: Dataset) -> None:
    count, edges = data.num_nodes, data.edges[:, data.edges[0] != data.edges[1]]
    if count < _FEW:
        return
    degrees = np.bincount(edges.ravel(), minlength=count)
    isolated = count - np.count_nonzero(degrees)
    if 2 * isolated > count:
        warn(
            f"{data.name}: {isolated:,} of the {count:,} nodes have no edge; "
            "check that the right columns were read as the ids and the ends"
        )
    if data.node_ids is None or data.node_ptr is not None:
        return
    hub = int(degrees.argmax())
    name = str(data.node_ids[hub])
    if edges.shape[1] >= _FEW and degrees[hub] >= 0.9 * edges.shape[1] and re.search(r"[^\W\d]", name):
        warn(
            f"{data.name}: nearly every edge meets the one node {name!r}. If that is a kind of edge and not a node, "
            'name the ends with --source and --target; without a header they are "column 1", "column 2" and so on'
        )


def warn_if_bipartite(where: str, edges: np.ndarray) -> None:
    """For the edges of a link task, as they were listed."""
    if min(len(np.unique(ends)) for ends in edges) > 2 and edges.shape[1] >= _FEW and not np.isin(*edges).any():
        warn(
            f"{where}: no node is both a source and a target, as with users and items. If links only ever join the two "
            "kinds, pass --bipartite (bipartite=True); otherwise pairs of one kind flatter the score, and are suggested"
        )


def warn_of_odd_ids(where: str, ids: Sequence[str]) -> None:
    words = [x for x in ids if not (x.isascii() and canonical_id(x).lstrip("-").isdecimal())]
    if rounded := next((x for x in words if "+" in x and _ROUNDED.fullmatch(x)), None):
        warn(
            f"{where}: ids such as {rounded!r} look rounded, as by a spreadsheet, which may have split or merged nodes"
        )
    elif 0 < len(words) <= len(ids) // _FEW:
        warn(f"{where}: most ids are whole numbers, but {len(words):,} are not, such as {words[0]!r}; each is a node")
