"""Decide what counts as one link, by its direction, its time and its relation, and which links are known."""

from dataclasses import replace

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.edges import coalesce, keep_edges
from egt_dgl.datasets.pairs import PairSpace
from egt_dgl.datasets.targets import GivenLinks, Links, Relations
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings

_OFTEN = 0.05  # the share of all rows, from which repeated links are predicted


def pair_space(data: Dataset, settings: Settings) -> PairSpace:
    """Return the pairs that a link could join."""
    sources = len(data.sources) if data.is_bipartite else None
    return PairSpace(data.num_nodes, sources, settings.directed_scores, len(settings.relations))


def has_directed_links(data: Dataset) -> bool:
    """Say whether the edges were read as directed, and either have relations or sometimes run one way."""
    return bool(data.reading.get("directed")) and (bool(data.links and data.links.relations) or not data.is_symmetric)


def has_repeated_links(data: Dataset) -> bool:
    """Say whether pairs are often listed again at a later time. With non-links, each pair has one label for good."""
    given = data.links and data.links.non_links is None and data.links.given
    if not given or given.time is None:
        return False
    rows = pd.DataFrame(given.pairs.T).assign(time=given.time)[given.pairs[0] != given.pairs[1]].drop_duplicates()
    return bool(rows.drop(columns="time").duplicated().mean() >= _OFTEN)


def known_links(data: Dataset, space: PairSpace) -> np.ndarray:
    """Return the graph's links as `[2, links]` pairs of the space. Some may be listed more than once."""
    relations = data.links and data.links.relations
    return space.without_loops(space.numbered(relations.triples) if relations and space.num_relations else data.edges)


def link_table(data: Dataset, settings: Settings, pairs: np.ndarray) -> pd.DataFrame:
    """Return the pairs in the user's ids, in the columns `source`, `target` and, if links have types, `relation`."""
    source, target = data.item_ids[pairs % data.num_nodes]
    kinds = {"relation": np.array(settings.relations, object)[pairs[0] // data.num_nodes]} if settings.relations else {}
    return pd.DataFrame({"source": source, **kinds, "target": target})


def as_modelled(data: Dataset, settings: Settings) -> Dataset:
    """Return the data with only the relations of the settings, numbered in their order."""
    links = data.links or Links()
    if settings.relations and not links.relations:
        raise InputError(f"the model predicts relations, but the edges of {data.name} have none; see --relation")
    if not links.relations:
        return data.with_targets(links=links)
    codes = np.append(relation_codes(data, settings), -1)

    def kept(rows: np.ndarray) -> np.ndarray:
        return codes[rows[2]] >= 0 if settings.relations else np.ones(rows.shape[1], bool)

    def renumbered(rows: np.ndarray) -> np.ndarray:
        return np.vstack([rows[:2], codes[rows[2]]])[:, kept(rows)] if settings.relations else rows[:2]

    given = links.given and _rows(links.given, kept(links.given.pairs))._replace(pairs=renumbered(links.given.pairs))
    relations = Relations(settings.relations, renumbered(links.relations.triples)) if settings.relations else None
    non_links = None if links.non_links is None else renumbered(links.non_links)
    return data.with_targets(links=replace(links, given=given, non_links=non_links, relations=relations))


def relation_codes(data: Dataset, settings: Settings) -> np.ndarray:
    """Return the place of each of the data's relations among those of the settings, or -1."""
    names = data.links.relations.names if data.links and data.links.relations else ()
    return pd.Index(settings.relations, dtype=object).get_indexer(pd.Index(names, dtype=object))


def for_prediction(data: Dataset, settings: Settings) -> Dataset:
    """Return the data as a model with these settings was shown its training graph."""
    return _with_history(as_modelled(data, settings), settings)


def keep_links(
    data: Dataset, settings: Settings, hidden: np.ndarray, rows: np.ndarray | None, non_links: np.ndarray
) -> Dataset:
    """Return what a model may know of the data.

    Args:
        data: The whole data set, with its edge types as they were read.
        settings: Say what counts as one link.
        hidden: The keys of the links that are removed. Self-loops are removed too.
        rows: A mask of the rows of `links.given` that are kept.
        non_links: The pairs that are known not to be links.
    """
    space, edges = pair_space(data, settings), data.edges
    if settings.relations:  # An edge of a relation that is not predicted gets a negative key, and so it stays.
        names, sizes = zip(*((x.name, len(x)) for x in data.graph.edge_types), strict=True)
        assert {*settings.relations} <= {*names}
        codes = pd.Index(settings.relations).get_indexer(pd.Index(names)).repeat(sizes)
        edges = space.numbered(np.vstack([edges, codes]))
    data = as_modelled(keep_edges(data, ~np.isin(space.keys(edges), hidden) & np.not_equal(*data.edges)), settings)
    links = data.links or Links()
    if relations := links.relations:
        is_hidden = np.isin(space.keys(space.numbered(relations.triples)), hidden)
        relations = relations._replace(triples=relations.triples[:, ~is_hidden])
        non_links = np.vstack([non_links % data.num_nodes, non_links[0] // data.num_nodes])
    given = links.given if links.given is None or rows is None else _rows(links.given, rows)
    links = replace(links, given=given, relations=relations, non_links=None if links.non_links is None else non_links)
    return _with_history(data.with_targets(links=links), settings)


def _with_history(data: Dataset, settings: Settings) -> Dataset:
    """Cut the rows with times down to the links, and unless links repeat to the first row of each.

    Where links do repeat, parallel edges are merged, as their number would tell of the rows that are held out.
    """
    links = data.links or Links()
    if settings.repeated_links and data.reading.get("keep_repeats"):
        data = coalesce(data, directed=True)
    if (given := links.given) is None or given.time is None:
        return data
    rows = np.argsort(np.nan_to_num(given.time, nan=-np.inf), kind="stable")
    rows = rows if given.linked is None else rows[given.linked[rows]]
    if not settings.repeated_links:
        space = pair_space(data, settings)
        rows = rows[~pd.Index(space.keys(space.numbered(given.pairs[:, rows]))).duplicated()]
    return data.with_targets(links=replace(links, given=_rows(given, rows)))


def _rows(given: GivenLinks, index: np.ndarray) -> GivenLinks:
    return GivenLinks(*(None if x is None else x[..., index] for x in given))  # type: ignore[arg-type]
