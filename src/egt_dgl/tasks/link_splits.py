"""The split of the link task holds out links, and draws the unlinked pairs that they are scored against."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.pairs import PairSpace
from egt_dgl.datasets.ranking import ranking_of
from egt_dgl.datasets.splits import SplitData, random_split
from egt_dgl.datasets.targets import GivenLinks, Links, Split
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings
from egt_dgl.tasks.known_links import as_modelled, keep_links, known_links, pair_space, relation_codes

_MOST_RANKED = {True: 5 * 10**7, False: 4 * 10**6}
"""At most this many links times targets are ranked in one split, with the ranking decoder and with the slower MLP."""


class LinkParts(NamedTuple):
    """The data decides these parts of a split, before any non-link is drawn."""

    links: np.ndarray  # [2, links]
    split: Split  # of `links`
    present: np.ndarray  # the keys of all links, also of those in no part
    is_new: np.ndarray  # for each node, whether it has no link in the graph from which the test links are predicted
    non_links: list[np.ndarray]  # for each part, those that the user gave
    row_parts: np.ndarray | None  # the part of each row of the user's own split
    notes: list[str]


def link_parts(data: Dataset, settings: Settings, seed: int, fold: int = 0) -> LinkParts:
    """Split the links, and the non-links that the user gave."""
    if settings.repeated_links and not is_by_time(data):
        raise InputError(f"repeated_links needs the time of each link, which {data.name} lacks; see --time")
    if (codes := relation_codes(data, settings)).size and (codes >= 0).sum() < len(settings.relations):
        absent = np.delete(settings.relations, codes[codes >= 0])[0]
        raise InputError(f"{data.name} has no relation {str(absent)!r}")
    space, notes, data = pair_space(data, settings), list[str](), as_modelled(data, settings)
    keys = present = np.unique(space.keys(known_links(data, space)))
    row_parts = None
    if given := data.links and data.links.given:
        keys, split, row_parts = _given_parts(data, given, space, settings, notes)
        present = np.union1d(present, keys)
    else:
        split = random_split(np.arange(len(keys)), None, settings, seed, fold, data.name)
    links, is_new = space.pairs(keys), np.ones(data.num_nodes, bool)
    is_new[space.pairs(np.setdiff1d(present, _hidden(keys, split, 1))) % data.num_nodes] = False
    newness = is_new.astype(int)
    if is_by_time(data):
        is_new[links[:, split.validation] % data.num_nodes] = False
    if data.matches_non_links and space.is_undirected:  # the source is the newer end, or else either, by turns
        first, second = (newness + is_new)[links % data.num_nodes]
        turned = np.where(first == second, links.sum(0) % 2 == 1, first < second)
        turned[split.train] = False
        links = np.where(turned, space.reversed(links), links)
    pairs, part = _given_non_links(data, row_parts, space, present, notes)
    if part is None:
        part = np.zeros(pairs.shape[1], int)
        if len(part) >= max(3, 2 * (settings.folds or 0)):
            for index, items in enumerate(random_split(np.arange(len(part)), None, settings, seed, fold, data.name)):
                part[items] = index
    return LinkParts(links, split, present, is_new, [pairs[:, part == index] for index in range(3)], row_parts, notes)


def split_links(data: Dataset, settings: Settings, seed: int, fold: int = 0) -> SplitData:
    """Take the held-out links out of the graph, in both directions unless the scores are directed."""
    if settings.relations and not settings.ranking_decoder:
        raise InputError("only the ranking decoder tells relations apart; leave out ranking_decoder=false")
    space, parts = pair_space(data, settings), link_parts(data, settings, seed, fold)
    links, split = parts.links, parts.split
    rng = np.random.default_rng(entropy := [seed if settings.split_seed is None else settings.split_seed, fold])
    non_links = _non_links(data, parts, space, settings.repeated_links, rng)
    ends = np.cumsum([links.shape[1], *(x.shape[1] for x in non_links)])
    scored = Split(*(np.r_[items, start:end] for items, (start, end) in zip(split, pairwise(ends), strict=True)))
    graph, rankings = _graph_before(data, settings, parts, 1), {}
    known = earlier = known_links(graph, space)
    for index, name in enumerate(Split._fields[1:], 1):
        cells, own_rng = _MOST_RANKED[settings.ranking_decoder], np.random.default_rng([*entropy, index])
        wanted, taken = links[:, split[index]], earlier[:, : 0 if settings.repeated_links else None]
        rankings[name] = ranking_of(space, wanted, earlier if is_by_time(data) else known, taken, cells, own_rng)
        earlier = np.hstack([earlier, wanted])
    graph = graph.with_labels((np.arange(ends[-1]) < ends[0]).astype(np.float32)[:, None])
    return SplitData(graph, scored, np.concatenate([links, *non_links], axis=1), rankings)


def graph_for_test(whole: Dataset, settings: Settings) -> Dataset | None:
    """Return all that came before the test links if the split is by time, as a model in use is given all up to then.

    Under any other split this is None, and the test links are predicted from the graph of training.
    """
    return _graph_before(whole, settings, link_parts(whole, settings, 0), 2) if is_by_time(whole) else None


def is_by_time(data: Dataset) -> bool:
    """Say whether the links have times, by which they are then split."""
    return bool(data.links and data.links.given and data.links.given.time is not None)


def _hidden(keys: np.ndarray, split: Split, part: int) -> np.ndarray:
    """Return the keys of the links that first appear in this part of the split or in a later one."""
    return np.setdiff1d(keys[np.concatenate(split[part:])], keys[np.concatenate(split[:part])])


def _graph_before(data: Dataset, settings: Settings, parts: LinkParts, part: int) -> Dataset:
    """Return the data without anything that belongs to this part of the split or to a later one."""
    hidden = _hidden(pair_space(data, settings).keys(parts.links), parts.split, part)
    rows = None if parts.row_parts is None else parts.row_parts < part
    return keep_links(data, settings, hidden, rows, np.hstack(parts.non_links[:part]))


def _non_links(
    data: Dataset, parts: LinkParts, space: PairSpace, repeats: bool, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return each part's non-links. A held-out part for which the user gave none draws as many as it has links."""
    found, (_, validation, test) = list(parts.non_links), parts.split
    wanted = [index for index in (1, 2) if not found[index].size]
    taken = np.concatenate([parts.present, space.keys(found[0])])
    if wanted and not (data.matches_non_links or space.num_relations):
        drawn = space.absent(taken, len(validation) + len(test), rng, f"{data.name}: link prediction")
        uniform = [found[0], *np.split(drawn, [len(validation)], 1)]
        return [own if own.size else other for own, other in zip(found, uniform, strict=True)]
    for index in reversed(wanted):  # the test part has the first choice of a source's free targets
        links = parts.links[:, parts.split[index]]  # Where links repeat, a pair may be linked at any other time.
        taken = space.keys(links) if repeats else np.concatenate([taken, *map(space.keys, found[1:])])
        found[index] = space.matched(taken, links, rng)
        if not found[index].size:
            raise InputError(
                f"{data.name}: link prediction needs unlinked pairs, but the sources in the {Split._fields[index]} "
                "set have none left"
            )
    return found


def _given_parts(
    data: Dataset, given: GivenLinks, space: PairSpace, settings: Settings, notes: list[str]
) -> tuple[np.ndarray, Split, np.ndarray]:
    """Return the links' keys, their split, and each given row's part.

    A link counts at its earliest part or time, or with `repeated_links` once in each part in which it occurs.
    """
    rows = given.pairs[0] != given.pairs[1]
    if given.linked is not None:
        rows &= given.linked
    values = given.part if given.time is None else given.time
    assert values is not None
    keys = space.keys(space.numbered(given.pairs[:, rows]))
    by_link = pd.Series(values[rows]).groupby(keys)
    earliest = by_link.min()
    counted, part = (keys, values[rows]) if settings.repeated_links else (earliest.index, earliest.to_numpy())
    if given.time is not None and len(part):
        ends = np.quantile(part, [1 - settings.validation - settings.test, 1 - settings.test], method="higher")
        part, values = (np.searchsorted(ends, times, side="right") for times in (part, values))
    elif twice := int((by_link.max() > earliest).sum()):
        notes.append(f"{twice:,} links stand in several sets of the split; each counts in the earliest")
    links = pd.DataFrame({"key": counted, "part": part}).drop_duplicates().sort_values(["key", "part"])
    split = Split(*(np.flatnonzero(links["part"] == index) for index in range(3)))
    for name, items in split._asdict().items():
        if not len(items):
            cause = "" if given.time is None else ", as too many links share a time; see --set validation=X"
            raise InputError(f"{data.name}: its {name} set has no link{cause}")
    return links["key"].to_numpy(), split, values


def _given_non_links(
    data: Dataset, row_parts: np.ndarray | None, space: PairSpace, present: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the user's distinct non-links, with the earliest part of each if the user's split has them."""
    links = data.links or Links()
    given, part = links.given, None
    pairs = np.zeros((2, 0), np.int64) if links.non_links is None else space.numbered(links.non_links)
    if given and row_parts is not None and given.linked is not None and not given.linked.all():
        rows = np.flatnonzero(~given.linked)
        rows = rows[np.argsort(row_parts[rows], kind="stable")]
        pairs, part = space.numbered(given.pairs[:, rows]), row_parts[rows]
    keys = space.keys(pairs)
    kept, is_link = ~pd.Index(keys).duplicated() & (pairs[0] % data.num_nodes != pairs[1]), np.isin(keys, present)
    if both := int((kept & is_link).sum()):
        if links.non_links is None:
            raise InputError(f"{data.name}: the split gives {both:,} pairs as non-links, but an edge joins them")
        notes.append(f"{both:,} pairs are listed both as a link and as a non-link; each counts as a link")
    kept &= ~is_link
    if part is None:  # in an order that does not depend on that of the rows
        return space.pairs(np.sort(keys[kept])), None
    return pairs[:, kept], part[kept]
