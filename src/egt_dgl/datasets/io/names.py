"""The usual names of an edge's ends and a node's id: those of pandas, R, Gephi, Neo4j, DGL, SNAP and Cytoscape."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple


class Evidence(IntEnum):
    """How surely two names mean an edge's ends."""

    ALIKE = 0  # they merely belong together, as do protein1 and protein2, or start_time and end_time
    LIKELY = 1  # u and v; start and end
    SURE = 2  # source and target


class Ends(NamedTuple):
    source: str
    target: str
    evidence: Evidence


# The words for a source, those for a target, what they show on their own, and whether they show the direction.
_END_WORDS = [
    ("source src from origin", "target dst dest destination tgt trg to", Evidence.SURE, True),
    ("start", "end", Evidence.LIKELY, True),
    ("head", "tail", Evidence.LIKELY, False),  # graph theory and knowledge graphs disagree on which is which
    ("u", "v", Evidence.LIKELY, False),
    ("1", "2", Evidence.ALIKE, False),
    ("a", "b", Evidence.ALIKE, False),
]
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NODE = re.compile(r"(node|vertex)?(id|name|index|idx)?")
_ID = re.compile(r"(node|vertex)(id|name|index|idx)?|id|nid")
_GRAPH_ID = re.compile(r"graph(id)?|id")
_NEO4J = re.compile(r".*:(id|start_id|end_id)(\(.*\))?(\{.*\})?")
_NEVER_AN_END = re.compile(r"(edge|link|rel|relationship)(id|type)|eid|weights?|interaction|")
_TYPE = re.compile(r"(?<=.):(token|float|int|long|double|string|boolean|date|datetime)(_seq|\[\])?$")
_LINK_LABEL = re.compile(r"(is|has)?(labels?|link|linked|edge|exists|connected|click|clicked|interacts?|interaction)|y")
_STRENGTH = re.compile(r"labels?|weights?|counts?|ratings?|value|strength|relevance|clicks|plays")
_CODE = re.compile(
    r"(.* )?(id|uuid|key|code|zip|tel|mobile|fax|ssn|iban|isbn|ean|sku|serial|account)|.*(zipcode|postcode|phone)"
)
_SERIAL = re.compile(r"(.* )?(no|nr|num|nbr|#)|.*(number|nummer|numero)")
_RARELY_AN_END = re.compile(r"value|score|count|type|kind|label|relation|time|timestamp|date")
_ITEMS = "item product movie book song track artist article business place venue course game video tag sku asin isbn"
_USERS = "user customer client member buyer visitor reviewer player"
_OTHER_KINDS = (
    "author paper drug compound protein gene disease actor film student playlist session order basket group company "
    "patient doctor word document page store shop restaurant hotel recipe ingredient skill job event anime news post"
)


def untyped(name: str) -> str:
    """Without the type that RecBole and Neo4j write after a name, as in user_id:token."""
    return _TYPE.sub("", name)


def squashed(name: str) -> str:
    """Letters and digits alone, so that src_id, SrcId and "src id" are one name. Neo4j's :ID(Person) is id."""
    name = untyped(name.casefold())
    if neo4j := _NEO4J.fullmatch(name):
        name = neo4j.group(1)
    return re.sub(r"[\W_]", "", name)


def named_ends(columns: Sequence[str]) -> list[Ends]:
    """The pairs of columns whose names differ only by a word for a source and one for a target."""
    by_name = {squashed(column): column for column in reversed(columns)}
    found = []
    place = {column: index for index, column in reversed(list(enumerate(columns)))}
    for column in columns:
        name = squashed(column)
        for sources, targets, evidence, is_ordered in _END_WORDS:
            for word in sources.split():
                before, after = name.removesuffix(word), name.removeprefix(word)
                others = [(before, before + x) for x in targets.split() if before != name]
                others += [(after, x + after) for x in targets.split() if after not in (name, "")]
                for rest, other in (x for x in others if x[1] in by_name):
                    pair = [column, by_name[other]]
                    if not is_ordered:
                        pair.sort(key=place.__getitem__)
                    found.append(Ends(pair[0], pair[1], _evidence(evidence, rest)))
    return found


def _evidence(of_words: Evidence, rest: str) -> Evidence:
    """`rest` is what both names share: "nodeid" in FromNodeId and ToNodeId."""
    if not rest:
        return of_words
    return Evidence(min(of_words + 1, Evidence.SURE)) if _NODE.fullmatch(rest) else Evidence.ALIKE


def side(name: str) -> str | None:
    """Which end of an edge the name means by itself, if any: "source" or "target"."""
    for role, words in zip(("source", "target"), _END_WORDS[0][:2], strict=True):
        if re.fullmatch(f"({words.replace(' ', '|')}){_NODE.pattern}", squashed(name)):
            return role
    return None


def is_never_an_end(name: str) -> bool:
    return bool(_NEVER_AN_END.fullmatch(squashed(name)))


def is_rarely_an_end(name: str) -> bool:
    return bool(_RARELY_AN_END.fullmatch(squashed(name)))


def is_id(name: str, of_graphs: bool = False) -> bool:
    return bool((_GRAPH_ID if of_graphs else _ID).fullmatch(squashed(name)))


def is_like_an_id(name: str) -> bool:
    return squashed(name).endswith(("id", "name", "key"))


def is_link_label(name: str) -> bool:
    return bool(_LINK_LABEL.fullmatch(squashed(name)))


def is_strength(name: str) -> bool:
    """Whether a 0 in such a column may mean that there is no link."""
    return bool(_STRENGTH.fullmatch(squashed(name)))


def is_code(title: str) -> bool:
    """Whether the digits under such a title name something, as those under zip_code or StoreId do."""
    return bool(_CODE.fullmatch(_words(title)))


def is_serial(title: str) -> bool:
    """Whether they may do so: account_number, but also copy_number."""
    return bool(_SERIAL.fullmatch(_words(title)))


def _words(title: str) -> str:
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", untyped(title)))).casefold()


def may_be_two_kinds(source: str, target: str) -> bool:
    """Whether the names are such as author_id and paper_id."""
    spaces = [found[2] for name in (source, target) if (found := _NEO4J.fullmatch(name)) and found[2]]
    if len(spaces) == 2:  # :START_ID(User) and :END_ID(Movie)
        return spaces[0] != spaces[1]
    first, second = kind(source), kind(target)
    are_kinds = all(_is_among(name, f"{_USERS} {_OTHER_KINDS}") for name in (source, target))
    return (are_kinds or _is_among(source, _ITEMS) or _is_among(target, _ITEMS)) and not (
        first in second or second in first
    )


def user_and_item(columns: Sequence[str]) -> list[str | None]:
    """The column that is named like users, and the one named like items; None where there is not exactly one."""
    found = ([x for x in columns if _is_among(x, words)] for words in (_USERS, _ITEMS))
    return [named[0] if len(named) == 1 else None for named in found]


def kind(name: str) -> str:
    """So that "users" and "user_id" are one kind of node."""
    return squashed(name).removesuffix("id").removesuffix("s")


def _is_among(name: str, words: str) -> bool:
    return kind(name) in _kinds(words)


@cache
def _kinds(words: str) -> frozenset[str]:
    return frozenset(map(kind, words.split()))
