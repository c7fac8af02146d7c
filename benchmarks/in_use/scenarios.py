"""A scenario is seeded data to train on, and some uses of the model on data that the training never saw."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

Files = dict[str, Any]
"""Files are the arguments of `read_dataset` or of `Predictor.read`, with frames in place of paths."""

CLASSES = 4


class Use(NamedTuple):
    """A use is one occasion on which a model predicts.

    Attributes:
        name: What the user has.
        files: What the user predicts on.
        truth: The true labels of the wanted ids, or for links a frame of the new ones.
        key: The reported score that should hold there. A model that lacks it has `test` alone.
    """

    name: str
    files: Files
    truth: Any
    key: str = "test_with_all_labels"


class Scenario(NamedTuple):
    """A scenario says what a model is trained on, and what it is then used on."""

    training: Files
    uses: list[Use]


def communities(
    rng: np.random.Generator, count: int, prefix: str, numeric: bool, width: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw a graph whose edges mostly stay within a class, and whose nodes' features tell a little of it."""
    ids, group = np.char.add(prefix, np.arange(count).astype(str)), rng.permutation(count) % CLASSES
    source, members = rng.integers(count, size=3 * count), np.argsort(group, kind="stable").reshape(CLASSES, -1)
    fellow = members[group[source], rng.integers(count // CLASSES, size=len(source))]
    target = np.where(rng.random(len(source)) < 0.65, fellow, rng.integers(count, size=len(source)))
    features = 0.6 * np.eye(CLASSES, width)[group] + rng.normal(size=(count, width))
    label = (
        1.5 * group + features[:, -1] + rng.normal(0, 0.5, count) if numeric else np.char.add("c", group.astype(str))
    )
    nodes = pd.DataFrame(features.round(4)).add_prefix("f").assign(id=ids, y=label)
    return pd.DataFrame({"source": ids[source], "target": ids[target]}), nodes


def _files(*graphs: tuple[pd.DataFrame, pd.DataFrame]) -> Files:
    edges, nodes = (pd.concat(tables, ignore_index=True) for tables in zip(*graphs, strict=True))
    return {"edges": edges, "nodes": nodes}


def _truth(nodes: pd.DataFrame) -> pd.Series:
    return nodes.set_index("id")["y"]


def nodes_scenario(rng: np.random.Generator, size: int, numeric: bool = False, width: int = 6) -> Scenario:
    """Train on two regions in which half of the nodes are labelled, and use the model in every way that it may be."""
    (edges, nodes), south, fresh = (
        communities(rng, size, prefix, numeric, width) for prefix in ("north", "south", "new")
    )
    half = np.arange(size) < size // 2

    def half_labelled(edges: pd.DataFrame, nodes: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        return edges, nodes.assign(y=nodes["y"].where(half[: len(nodes)]))

    def unlabelled(edges: pd.DataFrame, nodes: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        return edges, nodes.drop(columns="y")

    early = nodes[: size * 9 // 10]  # The others join the graph after the training.
    trained = (edges[edges.isin(set(early["id"])).all(axis=1)], early), south
    old, grown = [unlabelled(*x) for x in trained], [unlabelled(edges, nodes), unlabelled(*south)]
    blank = _truth(pd.concat([early[size // 2 :], south[1][size // 2 :]]))
    respelt = {name: table.sample(frac=1, random_state=0).iloc[:, ::-1] for name, table in _files(*old).items()}
    respelt["nodes"] = respelt["nodes"].assign(f0=respelt["nodes"]["f0"] + 0.001)
    renamed = [table.replace("^new", "north", regex=True) for table in fresh]
    uses = [
        Use("the blank nodes", _files(*old), blank),
        Use("other row order, a column + 0.001", respelt, blank),
        Use("a part of the graph", _files(old[1]), _truth(south[1][size // 2 :])),
        Use("new nodes in the old graph", _files(*grown), _truth(nodes[len(early) :])),
        Use("a new component beside it", _files(*old, unlabelled(*fresh)), _truth(fresh[1]), "test_without_labels"),
        Use("another graph", _files(unlabelled(*fresh)), _truth(fresh[1]), "test_without_labels"),
        Use("another graph, same ids", _files(unlabelled(*renamed)), _truth(renamed[1]), "test_without_labels"),
        Use("a new component, labelled later", _files(half_labelled(*fresh)), _truth(fresh[1][size // 2 :])),
    ]
    return Scenario(_files(*(half_labelled(*x) for x in trained)) | {"label": "y", "regression": numeric}, uses)


def few_labels_scenario(rng: np.random.Generator, size: int) -> Scenario:
    """Label thirty nodes with numbers."""
    edges, nodes = communities(rng, size // 8 * 4, "n", True, 6)
    blank = Use("the blank nodes", {"edges": edges, "nodes": nodes.drop(columns="y")}, _truth(nodes[30:]))
    return Scenario({"edges": edges, "nodes": nodes.assign(y=nodes["y"][:30]), "label": "y"}, [blank])


def copies_scenario(rng: np.random.Generator, size: int) -> Scenario:
    """List each node four times under other ids, with a label that follows its own features and not its edges."""

    def draw(count: int, prefix: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        edges, nodes = communities(rng, count, prefix, False, 6)
        return edges, nodes.assign(y=np.where(nodes["f5"] + rng.normal(size=count) > 0, "yes", "no"))

    (edges, nodes), new = draw(size // 16 * 4, "n"), draw(size, "new")
    copies = _files(*((edges + x, nodes.assign(id=nodes["id"] + x)) for x in "abcd"))
    files = {"edges": new[0], "nodes": new[1].drop(columns="y")}
    return Scenario(copies | {"label": "y"}, [Use("another graph", files, _truth(new[1]), "test_without_labels")])


def later_scenario(rng: np.random.Generator, size: int) -> Scenario:
    """Draw traders whose date of joining predicts their label in the past, by waves, but not in the future."""
    count = 3 * size // 2
    day = np.sort(rng.integers(1500, size=count))
    source = np.arange(1, count).repeat(2)
    edges = pd.DataFrame({"source": source, "target": (source - rng.geometric(0.02, len(source))).clip(min=0)})
    features = rng.normal(size=(count, 3))
    logits = 1.5 * features[:, 0] + rng.normal(0, 1.5, 100)[day // 15]
    nodes = pd.DataFrame(features.round(4)).add_prefix("f").assign(id=range(count))
    nodes["joined"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")
    nodes["y"] = np.where(rng.logistic(size=count) < logits, "yes", "no")
    training = {"edges": edges[edges["source"] < size], "nodes": nodes[:size], "label": "y"}
    newcomers = Use("later newcomers", {"edges": edges, "nodes": nodes.drop(columns="y")}, _truth(nodes[size:]))
    return Scenario(training, [newcomers])


def graphs_scenario(rng: np.random.Generator, size: int) -> Scenario:
    """Draw random trees whose noisy label says whether many of their edges join like colours."""

    def draw(count: int) -> Files:
        graph, place = np.divmod(np.arange(12 * count), 12)
        child, colour = np.flatnonzero(place), rng.choice(list("abc"), len(graph))
        parent = 12 * graph[child] + rng.integers(place[child])
        alike = np.bincount(graph[child], colour[child] == colour[parent])
        labels = pd.DataFrame({"id": range(count), "y": np.where(alike + rng.normal(size=count) > 3.7, "yes", "no")})
        nodes = pd.DataFrame({"id": range(len(graph)), "graph": graph, "colour": colour})
        return {"edges": pd.DataFrame({"source": child, "target": parent}), "nodes": nodes, "graphs": labels}

    training, new = draw(size // 3), draw(size)
    files = new | {"graphs": new["graphs"].drop(columns="y")}
    return Scenario(training | {"label": "y"}, [Use("new graphs", files, _truth(new["graphs"]))])


def molecules_scenario(rng: np.random.Generator, size: int) -> Scenario:
    """Draw chiral molecules from fragments whose values add up, with a solvent that shifts the sum."""
    from rdkit import Chem

    fragments = np.array(["C", "O", "N", "C(=O)", "[C@H](F)", "[C@@H](Cl)", "c1ccc(cc1)", "C1CCC(CC1)", "c1ncc(s1)"])
    values = rng.normal(size=len(fragments))

    def draw(count: int) -> pd.DataFrame:
        chosen, solvent = rng.integers(len(fragments), size=(count, 5)), rng.integers(3, size=count)
        return pd.DataFrame(
            {
                "id": range(count),
                "smiles": ["C" + "".join(row) + "C" for row in fragments[chosen]],
                "y": values[chosen].sum(1) + solvent + rng.normal(0, 0.5, count),
                "solvent": np.array(["water", "ethanol", "hexane"])[solvent],
            }
        )

    table, new = draw(size // 3), draw(size)
    respelt = [Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(x), 1, randomSeed=1)[0] for x in new["smiles"]]
    uses = [
        Use("new molecules", {"graphs": new.drop(columns="y")}, _truth(new)),
        Use("new molecules, other SMILES", {"graphs": new.drop(columns="y").assign(smiles=respelt)}, _truth(new)),
    ]
    options = {"smiles": "smiles", "label": "y", "regression": True, "split": "random"}
    return Scenario({"graphs": table, **options}, uses)


def links_scenario(rng: np.random.Generator, size: int) -> Scenario:
    """Draw users who each have one taste in items, and hold back a random tenth of their links."""
    user = rng.integers(size // 2, size=6 * size)
    taste = np.where(rng.random(len(user)) < 0.7, user % 10, rng.integers(10, size=len(user)))
    item = 10 * (40 * rng.random(len(user)) ** 2).astype(int) + taste
    links = pd.DataFrame({"user": user, "item": item}).drop_duplicates().sample(frac=1, random_state=rng)
    known, new = links[: len(links) * 9 // 10], links[len(links) * 9 // 10 :]
    new = new[new["user"].isin(known["user"]) & new["item"].isin(known["item"])].set_axis(["source", "target"], axis=1)
    return Scenario({"edges": known, "bipartite": True}, [Use("missing links", {"edges": known}, new)])


def shop(rng: np.random.Generator, customers: int, repeats: float = 1 / 3) -> pd.DataFrame:
    """Draw a year of purchases, in order of time, in which customers join and items come into fashion and fade.

    With the chance `repeats`, a customer buys one of their earlier items again, and more likely a recent one.
    """
    items, joined = customers // 2, rng.integers(-200, 365, customers)
    counts = rng.poisson(rng.gamma(2, 0.04, customers) * (365 - joined.clip(min=0)))
    customer = np.arange(customers).repeat(counts)
    day = rng.integers(joined.clip(min=0)[customer], 365)
    day = day[np.lexsort((day, customer))]
    age = np.arange(365)[:, None] - rng.integers(-300, 365, items)
    appeal = np.log(rng.pareto(2, items) + 0.1) + np.where(age >= 0, -age / 200, -np.inf)
    is_liked = customer[:, None] % 10 == np.arange(items) % 10
    item = (appeal[day] + 2.5 * is_liked + rng.gumbel(size=is_liked.shape)).argmax(1)
    earlier = np.arange(len(item)) - np.searchsorted(customer, customer)
    for row in np.flatnonzero((earlier > 0) & (rng.random(len(item)) < repeats)):
        item[row] = item[row - 1 - int(earlier[row] * rng.random() ** 2)]
    date = pd.Timestamp("2024-01-01") + pd.to_timedelta(day + rng.random(len(day)), "D").round("s")
    return pd.DataFrame({"customer": customer, "item": item, "date": date}).sort_values("date", ignore_index=True)


def shop_scenario(rng: np.random.Generator, size: int, repeats: bool) -> Scenario:
    """Train on a shop's purchases up to a day, and suggest the next ones, also to customers who have none yet."""
    rows = shop(rng, size) if repeats else shop(rng, size, 0).drop_duplicates(["customer", "item"])
    files, ends = {"edges": rows[: len(rows) * 10 // 11]}, ["source", "target"]
    known, later = (x.iloc[:, :2].set_axis(ends, axis=1) for x in (files["edges"], rows[len(files["edges"]) :]))
    later = later.drop_duplicates()
    is_known = later["source"].isin(known["source"])
    uses = [
        Use("the next purchases", files, later),
        Use("those of known customers", files, later[is_known], "test_known"),
        Use("those of new customers", files, later[~is_known], "test_new"),
    ]
    return Scenario(files | {"bipartite": True, "time": "date"}, uses)


def distant_links_scenario(rng: np.random.Generator, size: int) -> Scenario:
    """Draw pairs of groups that are linked only to each other, so that no new link joins nodes two hops apart."""
    source = rng.integers(count := size // 40 * 40, size=4 * count)
    ends = np.sort([source, (source // 20 ^ 1) * 20 + rng.integers(20, size=len(source))], axis=0)
    links = pd.DataFrame(ends.T, columns=["source", "target"]).drop_duplicates()
    known, new = links[: len(links) * 9 // 10], links[len(links) * 9 // 10 :]
    truth = pd.concat([new, new.set_axis(["target", "source"], axis=1)])
    return Scenario(
        {"edges": known, "task": "link", "bipartite": False}, [Use("missing links", {"edges": known}, truth)]
    )


SCENARIOS: dict[str, Callable[[np.random.Generator, int], Scenario]] = {
    "classes": nodes_scenario,
    "many-features": partial(nodes_scenario, width=100),
    "numbers": partial(nodes_scenario, numeric=True),
    "few-labels": few_labels_scenario,
    "copies": copies_scenario,
    "later": later_scenario,
    "graphs": graphs_scenario,
    "molecules": molecules_scenario,
    "links": links_scenario,
    "distant-links": distant_links_scenario,
    "timed-links": partial(shop_scenario, repeats=False),
    "repeated-links": partial(shop_scenario, repeats=True),
}
