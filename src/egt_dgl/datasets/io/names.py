"""Recognise the usual names of columns, as pandas, R, Gephi, Neo4j, DGL, SNAP and Cytoscape write them."""

import re
import unicodedata
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple


class Confidence(IntEnum):
    """The confidence with which two column names are taken for an edge's ends."""

    ALIKE = 0  # they merely belong together, as do protein1 and protein2, or start_time and end_time
    LIKELY = 1  # u and v; start and end
    SURE = 2  # source and target


class Ends(NamedTuple):
    """Two columns that may be an edge's ends."""

    source: str
    target: str
    confidence: Confidence


# The words for a source, those for a target, what they show on their own, and whether they show the direction.
_END_WORDS = [
    ("source src from origin", "target dst dest destination tgt trg to", Confidence.SURE, True),
    ("start", "end", Confidence.LIKELY, True),
    ("head", "tail", Confidence.LIKELY, False),  # graph theory has them the other way round, so only triples show it
    ("subject subj", "object obj", Confidence.LIKELY, True),
    ("u", "v", Confidence.LIKELY, False),
    ("1", "2", Confidence.ALIKE, False),
    ("a", "b", Confidence.ALIKE, False),
]
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
UNIX_TIME = r"1\d{9}(\d{3})*(\.0)?"  # in seconds or finer, from 2001 to 2033
OTHER_TIME = r"[3-9]\d{8}(\d{3})*(\.0)?|[34]\d{4}(\.\d+)?"  # a Unix time before 2001, or a spreadsheet's day number
_NODE = re.compile(r"(node|vertex)?(id|name|index|idx)?")
_ID = re.compile(r"(node|vertex)(id|name|index|idx)?|id|nid")
_GRAPH_ID = re.compile(r"graph(id)?|id")
_NEO4J = re.compile(r".*:(id|start_id|end_id)(\(.*\))?(\{.*\})?")
_NEVER_AN_END = re.compile(r"(edge|link|rel|relationship)(id|type)|eid|weights?|interaction|")
_TYPE = re.compile(r"(?<=.):(token|float|int|long|double|string|boolean|date|datetime)(_seq|\[\])?$")
_LINK_LABEL = re.compile(r"(is|has)?(labels?|link|linked|edge|exists|connected|click|clicked|interacts?|interaction)|y")
_STRENGTH = re.compile(r"labels?|weights?|counts?|ratings?|value|strength|relevance|clicks|plays")
_SIGNED = re.compile(r".*(sign|trust|score|sentiment|vote|polarity|stance|rating|weight)s?")
_RELATION = re.compile(r"(rel|relation|relationship|predicate|property)(type|name|id)?|(edge|link)type|etype")
_TIME = re.compile(r"(.* )?(time|timestamp|ts|date|datetime|created|joined)( at| on| utc)?")
_BIRTH = re.compile(r"(.* )?(birth\w*|born|dob)( .*)?")
_CONDITION = re.compile(
    r"((smiles|assay|reaction) )?((co ?)?solvent\d?|temperature|temp|ph|pressure)"
    r"( (smiles|name|\w{1,3}|kelvin|celsius))*|t [kc]"
)
_CODE = re.compile(
    r"(.* )?(id|uuid|key|code|zip|tel|mobile|fax|ssn|iban|isbn|ean|sku|serial|account)|.*(zipcode|postcode|phone)"
)
_SERIAL = re.compile(r"(.* )?(no|nr|num|nbr|#)|.*(number|nummer|numero)")
_RARELY_AN_END = re.compile(r"value|score|count|type|kind|label|relation|predicate|time|timestamp|date")
_ITEMS = "item product movie book song track artist article business place venue course game video tag sku asin isbn"
_USERS = "user customer client member buyer visitor reviewer player"
_OTHER_KINDS = (
    "author paper drug compound protein gene disease actor film student playlist session order basket group company "
    "patient doctor word document page store shop restaurant hotel recipe ingredient skill job event anime news post"
)


def key(name: str) -> str:
    """Return the form in which column names are compared: lower case, with single spaces."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def untyped(name: str) -> str:
    """Remove the type that RecBole and Neo4j write after a name, as in user_id:token."""
    return _TYPE.sub("", name)


def squashed(name: str) -> str:
    """Keep only letters and digits, so that src_id and SrcId are one name. Neo4j's :ID(Person) becomes id."""
    name = untyped(name.casefold())
    if neo4j := _NEO4J.fullmatch(name):
        name = neo4j.group(1)
    return re.sub(r"[\W_]", "", name)


def named_ends(columns: Sequence[str]) -> list[Ends]:
    """Return the pairs of columns whose names differ only by a word for a source and one for a target."""
    by_name = {squashed(column): column for column in reversed(columns)}
    found = []
    place = {column: index for index, column in reversed(list(enumerate(columns)))}
    for column in columns:
        name = squashed(column)
        for sources, targets, confidence, is_ordered in _END_WORDS:
            for word in sources.split():
                before, after = name.removesuffix(word), name.removeprefix(word)
                others = [(before, before + x) for x in targets.split() if before != name]
                others += [(after, x + after) for x in targets.split() if after not in (name, "")]
                for rest, other in (x for x in others if x[1] in by_name):
                    pair = [column, by_name[other]]
                    if not is_ordered and not (word == "head" and any(map(is_relation, columns))):
                        pair.sort(key=place.__getitem__)
                    found.append(Ends(pair[0], pair[1], _confidence(confidence, rest)))
    return found + [Ends(x, x + ".1", Confidence.LIKELY) for x in columns if x + ".1" in place]  # one name twice


def _confidence(of_words: Confidence, rest: str) -> Confidence:
    """Weigh a pair of words by the `rest` that both names share, such as "nodeid" in FromNodeId and ToNodeId."""
    if not rest:
        return of_words
    return Confidence(min(of_words + 1, Confidence.SURE)) if _NODE.fullmatch(rest) else Confidence.ALIKE


def side(name: str) -> str | None:
    """Return "source" or "target" if the name by itself means that end of an edge."""
    for role, words in zip(("source", "target"), _END_WORDS[0][:2], strict=True):
        if re.fullmatch(f"({words.replace(' ', '|')}){_NODE.pattern}", squashed(name)):
            return role
    return None


def is_never_an_end(name: str) -> bool:
    """Return whether the name means something else, such as an edge's id or weight."""
    return bool(_NEVER_AN_END.fullmatch(squashed(name)))


def is_rarely_an_end(name: str) -> bool:
    """Return whether the name usually means something else, such as a score or a date."""
    return bool(_RARELY_AN_END.fullmatch(squashed(name)))


def is_id(name: str, of_graphs: bool = False) -> bool:
    """Return whether the name plainly means the id of a node, or of a graph."""
    return bool((_GRAPH_ID if of_graphs else _ID).fullmatch(squashed(name)))


def is_like_an_id(name: str) -> bool:
    """Return whether the name ends as that of an id does."""
    return squashed(name).endswith(("id", "name", "key"))


def is_link_label(name: str) -> bool:
    """Return whether the name means that a pair is linked."""
    return bool(_LINK_LABEL.fullmatch(squashed(name)))


def is_strength(name: str) -> bool:
    """Return whether a 0 in such a column may mean that there is no link."""
    return bool(_STRENGTH.fullmatch(squashed(name)))


def may_be_signed(name: str) -> bool:
    """Return whether a negative number in such a column may mean distrust or dislike, and so no link."""
    return is_strength(name) or bool(_SIGNED.fullmatch(squashed(name)))


def is_relation(name: str) -> bool:
    """Return whether the name means the type of an edge, as `predicate` and Neo4j's `:TYPE` do."""
    return name == ":type" or bool(_RELATION.fullmatch(squashed(name)))


def is_time(title: str) -> bool:
    """Return whether numbers under this title may be Unix times."""
    return bool(_TIME.fullmatch(_words(title)))


def is_timestamp(title: str) -> bool:
    """Return whether any numbers under this title are times."""
    return squashed(title) in ("timestamp", "ts")


def is_year(title: str) -> bool:
    """Return whether the title names the year in which a row was recorded or published."""
    return squashed(title) in ("year", "pubyear", "publicationyear")


def is_birthday(title: str) -> bool:
    """Return whether dates under this title are birthdays, which do not say when a row was recorded."""
    return bool(_BIRTH.fullmatch(_words(title)))


def is_condition(title: str) -> bool:
    """Return whether the title names a condition of a measurement, such as its solvent or temperature."""
    return bool(_CONDITION.fullmatch(_words(title)))


def is_code(title: str) -> bool:
    """Return whether the digits under such a title name something, as those under zip_code or StoreId do."""
    return bool(_CODE.fullmatch(_words(title)))


def is_serial(title: str) -> bool:
    """Return whether digits under such a title may name something: account_number does, but copy_number not."""
    return bool(_SERIAL.fullmatch(_words(title)))


def _words(title: str) -> str:
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", untyped(title)))).casefold()


def may_be_two_kinds(source: str, target: str) -> bool:
    """Return whether the names suggest two types of node, as author_id and paper_id do."""
    spaces = [found[2] for name in (source, target) if (found := _NEO4J.fullmatch(name)) and found[2]]
    if len(spaces) == 2:  # :START_ID(User) and :END_ID(Movie)
        return spaces[0] != spaces[1]
    first, second = kind(source), kind(target)
    are_kinds = all(_is_among(name, f"{_USERS} {_OTHER_KINDS}") for name in (source, target))
    return (are_kinds or _is_among(source, _ITEMS) or _is_among(target, _ITEMS)) and not (
        first in second or second in first
    )


def user_and_item(columns: Sequence[str]) -> list[str | None]:
    """Return the column named like users and the one named like items, each None unless there is just one."""
    found = ([x for x in columns if _is_among(x, words)] for words in (_USERS, _ITEMS))
    return [named[0] if len(named) == 1 else None for named in found]


def kind(name: str) -> str:
    """Return the type of node that a name means, so that "users" and "user_id" are the same."""
    return squashed(name).removesuffix("id").removesuffix("s")


def _is_among(name: str, words: str) -> bool:
    return kind(name) in _kinds(words)


@cache
def _kinds(words: str) -> frozenset[str]:
    return frozenset(map(kind, words.split()))
