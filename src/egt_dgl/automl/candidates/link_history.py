"""These scorers of links read when and how often each pair was linked.

Age is counted in links, and not in seconds: a link is as old as the number of those that came after it. So a
half-life means the same in busy and in quiet times, and in any unit of time.
"""

import numpy as np

from egt_dgl.automl.candidates.base import MaskedData, cached_without_labels
from egt_dgl.automl.candidates.link_scorers import of_degrees, of_matrix, space_of
from egt_dgl.tasks.known_links import known_links
from egt_dgl.tasks.scorer import Scorer


@cached_without_labels
def history(data: MaskedData) -> tuple[np.ndarray, np.ndarray]:
    """Return each occurrence of a link as a `[2, rows]` pair, the oldest first, and its age.

    A link without a time counts as the oldest, and where there are no times all are equally new.
    """
    given, space = data.unscaled.links and data.unscaled.links.given, space_of(data)
    if not given or given.time is None:
        pairs = space.pairs(np.unique(space.keys(known_links(data.unscaled, space))))
        return pairs, np.zeros(pairs.shape[1], np.float32)
    times = np.nan_to_num(given.time, nan=-np.inf)
    return space.numbered(given.pairs), (len(times) - np.searchsorted(times, times, "right")).astype(np.float32)


def recent_popularity(data: MaskedData, half_life: float) -> Scorer:
    """Score a pair by the product of its ends' degrees, in which a link's weight halves with each `half_life`."""
    pairs, ages = history(data)
    return of_degrees(data, space_of(data).matrix(pairs, 0.5 ** (ages / half_life)))


def most_frequent(data: MaskedData, _: float) -> Scorer:
    """Score a pair by how often it was linked."""
    pairs, ages = history(data)
    return of_matrix(data, space_of(data).matrix(pairs, np.ones_like(ages)), 0.5)


def most_recent(data: MaskedData, span: float) -> Scorer:
    """Score a pair by how few links came after its last one, as a share of `span` links."""
    (pairs, ages), space = history(data), space_of(data)
    last = len(ages) - 1 - np.unique(space.keys(pairs)[::-1], return_index=True)[1]
    return of_matrix(data, space.matrix(pairs[:, last], span / (1 + ages[last])), 0.5)


def frequent_and_recent(data: MaskedData, half_life: float, reverse: bool = False) -> Scorer:
    """Count a pair's links, or those of its `reverse`, with a weight that falls as the inverse of their age."""
    (pairs, ages), space = history(data), space_of(data)
    return of_matrix(data, space.matrix(space.reversed(pairs) if reverse else pairs, 1 / (1 + ages / half_life)), 0.05)
