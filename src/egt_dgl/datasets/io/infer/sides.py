"""Decide whether the edges join two types of node, such as users and items, each with its own ids."""

import numpy as np

from egt_dgl.datasets.ambiguity import ambiguous
from egt_dgl.datasets.dataset import FEW
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.cells.numbers import is_number
from egt_dgl.datasets.io.columns import locate
from egt_dgl.datasets.io.table import Table

SIDE_COLUMNS = ("side", "bipartite")  # the second is NetworkX's
_ADVICE = "Pass --bipartite if links only ever join two kinds of node, or --no-bipartite if there is one kind"


def infer_bipartite(edges: Table, source: str, target: str, for_links: bool) -> bool:
    """Return true for links between users and items. Stop where the names or the ids merely suggest it."""
    if for_links and (edges.has_two_sides or all(names.user_and_item([source, target]))):
        return True
    may_be_two = edges.has_two_sides or names.may_be_two_kinds(source, target)
    is_plainly_one = not is_number(top := edges[target].sample).any() and edges[source].among(filter(None, top)).any()
    if not may_be_two and (is_plainly_one or not for_links):
        return False
    sources, targets = (edges.ids(end).unique() for end in (source, target))
    shared = np.count_nonzero(locate(sources, targets.drop("", errors="ignore")) >= 0)
    ends = f"{edges.describe(source)} and {edges.describe(target)}"
    if shared and may_be_two:
        advice = _ADVICE if for_links else "Give each kind's ids a prefix, or pass --no-bipartite if there is one kind"
        ambiguous(f"{edges.name}: {ends} look like two kinds of node, but {shared:,} ids stand in both. {advice}")
    elif for_links and len(edges) >= FEW and min(len(sources), len(targets)) > 2:
        if not shared:
            ambiguous(f"{edges.name}: no node is both a source and a target, as with users and items. {_ADVICE}")
        elif _are_counted_apart(edges, source, target):
            ambiguous(
                f"{edges.name}: the sources and the targets seem to be numbered apart, like users and items. {_ADVICE}"
            )
    return False


def _are_counted_apart(edges: Table, source: str, target: str) -> bool:
    """Return whether both ends count up from the start to different maxima, and some rows repeat a number."""
    numbers = [edges.ids(end).drop("", errors="ignore").infer_objects() for end in (source, target)]
    if any(x.dtype.kind != "i" or x.min() > 1 or x.max() > 2 * len(x) for x in numbers):
        return False
    few, many = sorted(x.max() for x in numbers)
    return few <= 0.9 * many and bool(((edges.row_ids(source) == edges.row_ids(target)) & ~edges[source].blank).any())
