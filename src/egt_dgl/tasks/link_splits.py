"""The split of the link task, which holds out links and draws the unlinked pairs that they are scored against."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.edges import keep_edges, without_loops
from egt_dgl.datasets.pairs import PairSpace
from egt_dgl.datasets.ranking import ranking_of
from egt_dgl.datasets.splits import SplitData, random_split
from egt_dgl.datasets.targets import GivenLinks, Links, Split
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings
from egt_dgl.utils.link_matrix import link_matrix

_MOST_RANKED = {True: 5 * 10**7, False: 4 * 10**6}
"""The most links times targets that are ranked in one set, with the ranking decoder and with the slower MLP."""


class LinkParts(NamedTuple):
    """What the data decides of a split, before any non-link is drawn."""

    links: np.ndarray  # [2, links]
    split: Split  # of `links`
    present: np.ndarray  # the keys of all links, also of those in no part
    is_new: np.ndarray  # for each node, whether it has no training link
    non_links: list[np.ndarray]  # for each part, those that the user gave
    notes: list[str]


def pair_space(data: Dataset, settings: Settings) -> PairSpace:
    """Return the pairs that a link could join."""
    return PairSpace(data.num_nodes, len(data.sources) if data.is_bipartite else None, settings.directed_scores)


def has_directed_links(data: Dataset) -> bool:
    """Tell whether the edges were read as directed and some of them run one way."""
    return bool(data.reading.get("directed")) and not data.is_symmetric


def link_parts(data: Dataset, settings: Settings, seed: int, fold: int = 0) -> LinkParts:
    """Split the links, and the non-links that the user gave."""
    space, notes = pair_space(data, settings), list[str]()
    keys = present = np.unique(space.keys(data.edges[:, data.edges[0] != data.edges[1]]))
    row_parts = None
    if given := data.links and data.links.given:
        keys, split, row_parts = _given_parts(data, given, space, settings, notes)
        present = np.union1d(present, keys)
    else:
        split = random_split(np.arange(len(keys)), None, settings, seed, fold, data.name)
    is_new = np.ones(data.num_nodes, bool)
    is_new[space.pairs(np.setdiff1d(present, keys[np.concatenate(split[1:])], assume_unique=True))] = False
    links = space.pairs(keys)
    if data.matches_non_links and space.is_undirected:  # the source is the new end, or else either, by turns
        first, second = is_new[links]
        turned = np.where(first == second, links.sum(0) % 2 == 1, second)
        turned[split.train] = False
        links = np.where(turned, links[::-1], links)
    pairs, part = _given_non_links(data, row_parts, space, present, notes)
    if part is None:
        part = np.zeros(pairs.shape[1], int)
        if len(part) >= max(3, 2 * (settings.folds or 0)):
            for index, items in enumerate(random_split(np.arange(len(part)), None, settings, seed, fold, data.name)):
                part[items] = index
    return LinkParts(links, split, present, is_new, [pairs[:, part == index] for index in range(3)], notes)


def split_links(data: Dataset, settings: Settings, seed: int, fold: int = 0) -> SplitData:
    """Take the held-out links out of the graph, in both directions unless the scores are directed."""
    data, space, parts = without_loops(data), pair_space(data, settings), link_parts(data, settings, seed, fold)
    links, split = parts.links, parts.split
    rng = np.random.default_rng(entropy := [seed if settings.split_seed is None else settings.split_seed, fold])
    non_links = _non_links(data, parts, space, rng)
    ends = np.cumsum([links.shape[1], *(x.shape[1] for x in non_links)])
    scored = Split(*(np.r_[items, start:end] for items, (start, end) in zip(split, pairwise(ends), strict=True)))
    data = keep_edges(data, ~np.isin(space.keys(data.edges), space.keys(links[:, np.concatenate(split[1:])])))
    data = data.with_labels((np.arange(ends[-1]) < ends[0]).astype(np.float32)[:, None])
    known, rankings = link_matrix(data.edges, data.num_nodes, space.ordered), {}
    for index, name in enumerate(Split._fields[1:], 1):
        wanted = link_matrix(links[:, split[index]], data.num_nodes, space.ordered)
        cells, own_rng = _MOST_RANKED[settings.ranking_decoder], np.random.default_rng([*entropy, index])
        rankings[name], known = ranking_of(wanted, known, space.num_sources, cells, own_rng), known + wanted
    return SplitData(data, scored, np.concatenate([links, *non_links], axis=1), rankings)


def _non_links(data: Dataset, parts: LinkParts, space: PairSpace, rng: np.random.Generator) -> list[np.ndarray]:
    """Return each set's non-links. A held-out set for which the user gave none draws as many as it has links."""
    found, (_, validation, test) = list(parts.non_links), parts.split
    wanted = [index for index in (1, 2) if not found[index].size]
    taken = np.concatenate([parts.present, space.keys(found[0])])
    if wanted and not data.matches_non_links:
        drawn = space.absent(taken, len(validation) + len(test), rng, f"{data.name}: link prediction")
        uniform = [found[0], *np.split(drawn, [len(validation)], 1)]
        return [own if own.size else other for own, other in zip(found, uniform, strict=True)]
    for index in reversed(wanted):  # the test part has the first choice of a source's free targets
        taken = np.concatenate([taken, *map(space.keys, found[1:])])
        found[index] = space.matched(taken, parts.links[:, parts.split[index]], rng)
        if not found[index].size:
            raise InputError(
                f"{data.name}: link prediction needs unlinked pairs, but the sources in the {Split._fields[index]} "
                "part have none left"
            )
    return found


def _given_parts(
    data: Dataset, given: GivenLinks, space: PairSpace, settings: Settings, notes: list[str]
) -> tuple[np.ndarray, Split, np.ndarray]:
    """Return the links' keys, their split, and each given row's set. A link counts at its earliest set or time."""
    rows = given.pairs[0] != given.pairs[1]
    if given.linked is not None:
        rows &= given.linked
    values = given.part if given.time is None else given.time
    assert values is not None
    by_link = pd.Series(values[rows]).groupby(space.keys(given.pairs[:, rows]))
    earliest = by_link.min()
    part = earliest.to_numpy()
    if given.time is not None and len(part):
        ends = np.quantile(part, [1 - settings.validation - settings.test, 1 - settings.test], method="higher")
        part, values = (np.searchsorted(ends, times, side="right") for times in (part, values))
    elif twice := int((by_link.max() > earliest).sum()):
        notes.append(f"{twice:,} links stand in several parts of the split; each counts in the earliest")
    split = Split(*(np.flatnonzero(part == index) for index in range(3)))
    for name, items in split._asdict().items():
        if not len(items):
            cause = "" if given.time is None else ", as too many links share a time; see --set validation=X"
            raise InputError(f"{data.name}: its {name} part has no link{cause}")
    return earliest.index.to_numpy(), split, values


def _given_non_links(
    data: Dataset, row_parts: np.ndarray | None, space: PairSpace, present: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the user's distinct non-links, with the earliest set of each if the user's split has them."""
    links = data.links or Links()
    given, part = links.given, None
    pairs = np.zeros((2, 0), np.int64) if links.non_links is None else links.non_links
    if given and row_parts is not None and given.linked is not None and not given.linked.all():
        rows = np.flatnonzero(~given.linked)
        rows = rows[np.argsort(row_parts[rows], kind="stable")]
        pairs, part = given.pairs[:, rows], row_parts[rows]
    keys = space.keys(pairs)
    kept, is_link = ~pd.Index(keys).duplicated() & (pairs[0] != pairs[1]), np.isin(keys, present)
    if both := int((kept & is_link).sum()):
        if links.non_links is None:
            raise InputError(f"{data.name}: the split gives {both:,} pairs as non-links, but an edge joins them")
        notes.append(f"{both:,} pairs are listed both as a link and as a non-link; each counts as a link")
    kept &= ~is_link
    if part is None:  # in an order that does not depend on that of the rows
        return space.pairs(np.sort(keys[kept])), None
    return pairs[:, kept], part[kept]
