"""Holding out links, and the unlinked pairs that they are scored against."""

from dataclasses import replace

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Dataset, GivenLinks, Split
from egt_dgl.datasets.edges import keep_edges, without_loops
from egt_dgl.datasets.pairs import PairSpace
from egt_dgl.datasets.splits import SplitData, random_split
from egt_dgl.errors import InputError, warn
from egt_dgl.metrics import NEGATIVES
from egt_dgl.settings import Settings

MOST_RANKED = 2000
"""The links of a part that are ranked among negatives. Of more, a random sample is."""


def pair_space(data: Dataset, settings: Settings) -> PairSpace:
    return PairSpace(data.num_nodes, data.num_sources, settings.directed_scores)


def split_links(data: Dataset, settings: Settings, seed: int, fold: int = 0) -> SplitData:
    """Unless the scores are directed, a held-out link leaves the graph in both directions."""
    data, space = without_loops(data), pair_space(data, settings)
    edge_keys = space.keys(data.edges)
    if data.given_links:
        links, parts = _given_parts(data, data.given_links, space, settings)
    else:
        links = np.unique(edge_keys)
        parts = random_split(np.arange(len(links)), None, settings, seed, fold, data.name)
    present = np.union1d(edge_keys, links)
    rng = np.random.default_rng([seed if settings.split_seed is None else settings.split_seed, fold])
    blocks, labels = [space.pairs(links)], [np.ones(len(links))]

    def added(pairs: np.ndarray, linked: np.ndarray) -> np.ndarray:
        start = sum(map(len, labels))
        blocks.append(pairs)
        labels.append(linked)
        return start + np.arange(len(linked))

    count = len(parts.validation) + len(parts.test)
    drawn = np.split(space.absent(present, count, rng, f"{data.name}: link prediction"), [len(parts.validation)], 1)
    scored, ranked = [], []
    for index, (items, unlinked) in enumerate(zip(parts[1:], drawn, strict=True), 1):
        own = _given_non_links(data, index, space, present)
        unlinked = own if own.size else unlinked
        scored.append(np.concatenate([items, added(unlinked, np.zeros(unlinked.shape[1]))]))
    for items in parts[1:]:
        sample = space.pairs(links[rng.permutation(items)[:MOST_RANKED]])
        if not space.ordered and space.num_sources is None:  # either end may be the source
            sample = rng.permuted(sample, axis=0)
        negatives = space.negatives(present, sample, NEGATIVES, rng)
        ranked.append(added(negatives, np.arange(negatives.shape[1]) % (1 + NEGATIVES) == 0))
    data = keep_edges(data, ~np.isin(edge_keys, links[np.concatenate(parts[1:])]))
    data = replace(data, labels=np.concatenate(labels).astype(np.float32)[:, None])
    return SplitData(data, Split(parts.train, *scored), np.concatenate(blocks, axis=1), Split(parts.train, *ranked))


def _given_parts(data: Dataset, given: GivenLinks, space: PairSpace, settings: Settings) -> tuple[np.ndarray, Split]:
    """The links' keys and their split. One that is listed several times counts at its earliest part, or time."""
    rows = given.pairs[0] != given.pairs[1]
    if given.linked is not None:
        rows &= given.linked
    values = given.part if given.time is None else given.time
    assert values is not None
    by_link = pd.Series(values[rows]).groupby(space.keys(given.pairs[:, rows]))
    earliest = by_link.min()
    part = earliest.to_numpy()
    if given.time is not None and len(part):
        shares = [1 - settings.validation - settings.test, 1 - settings.test]
        part = np.searchsorted(np.quantile(part, shares, method="higher"), part, side="right")
    elif twice := int((by_link.max() > earliest).sum()):
        warn(f"{data.name}: {twice:,} links stand in several parts of the split; each counts in the earliest")
    split = Split(*(np.flatnonzero(part == index) for index in range(3)))
    for name, items in split._asdict().items():
        if not len(items):
            cause = "" if given.time is None else ", as too many links share a time; see --set validation=X"
            raise InputError(f"{data.name}: its {name} part has no link{cause}")
    return earliest.index.to_numpy(), split


def _given_non_links(data: Dataset, part: int, space: PairSpace, present: np.ndarray) -> np.ndarray:
    given = data.given_links
    if given is None or given.linked is None:
        return np.zeros((2, 0), np.int64)
    pairs = given.pairs[:, ~given.linked & (given.part == part)]
    if wrong := int(np.isin(space.keys(pairs), present).sum()):
        raise InputError(f"{data.name}: the split gives {wrong:,} pairs as non-links, but an edge joins them")
    return pairs
