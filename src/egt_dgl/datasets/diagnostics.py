"""These checks find graphs that were read without fault, but whose shape suggests that they are the wrong ones."""

import numpy as np

from egt_dgl.datasets.ambiguity import ambiguous
from egt_dgl.datasets.dataset import FEW, Dataset
from egt_dgl.errors import warn


def warn_of_isolated_nodes(data: Dataset) -> None:
    """Warn if most nodes have no edge."""
    isolated = count_isolated(data.edges, data.num_nodes)
    if data.num_nodes >= FEW and 2 * isolated > data.num_nodes:
        warn(
            f"{data.name}: {isolated:,} of the {data.num_nodes:,} nodes have no edge; "
            "check that the right columns were read as the ids and the ends"
        )


def count_isolated(edges: np.ndarray, count: int) -> int:
    """Count the nodes that have no edge but self-loops."""
    loops, is_linked = edges[0] == edges[1], np.zeros(count, bool)
    for ends in edges:
        is_linked[ends[~loops] if loops.any() else ends] = True
    return count - int(np.count_nonzero(is_linked))


def check_one_node_type(edges: np.ndarray) -> None:
    """Stop if the listed edges of a link task may join two types of node, such as users and items."""
    if min(len(np.unique(ends)) for ends in edges) > 2 and edges.shape[1] >= FEW and not np.isin(*edges).any():
        ambiguous(
            "edges: no node is both a source and a target, as with users and items. If links only ever join two kinds "
            "of node, number each kind from 0 and pass bipartite=True; if there is one kind, pass bipartite=False"
        )
