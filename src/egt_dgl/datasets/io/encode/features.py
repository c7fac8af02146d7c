"""An encoder turns one column into features. A new type of column is one class here, listed in `ENCODERS`."""

import re
import unicodedata
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, FiniteFloat, PositiveInt
from scipy import sparse

from egt_dgl.datasets.ambiguity import ambiguous
from egt_dgl.datasets.features import SPARSE_BELOW, Features
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.cells.dates import durations, looks_like_dates, looks_like_durations, seconds
from egt_dgl.datasets.io.cells.molecules import DESCRIPTORS, substructures
from egt_dgl.datasets.io.cells.numbers import LARGEST, is_missing, looks_numeric, numbers
from egt_dgl.datasets.io.cells.vectors import vectors
from egt_dgl.datasets.io.columns import Column, inverse, matches, text_order
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.limits import MAX_FEATURES, check_limit
from egt_dgl.datasets.targets import canonical_id
from egt_dgl.errors import InputError, warn

FEW_VALUES = 20
"""A column with no more values than this holds categories, even if each stands once."""

_ADVICE = "correct it, or name the column in --categorical or --ignore"
_HASHED_WORDS, _SUBSTRUCTURES, _LONG_DIGITS, _SECONDS_PER_DAY = 1024, 512, 7, 86_400
_FIRST_ROWS = 1000  # a quick look at these spares most columns a second parsing
_SIGN = "[\u3040-\u30ff\u4e00-\u9fff]"  # of Chinese and Japanese, which put no spaces between words


class Encoder(BaseModel):
    """An encoder is fitted to one column once, and then transforms that column of any table in the same way.

    Its fields are all that it learned, and are saved with a model as JSON.

    Attributes:
        type: The name by which a schema asks for this encoder.
        rank: Features are ordered by this, and then by their column's name.
    """

    model_config = ConfigDict(extra="forbid")

    type: ClassVar[str]
    rank: ClassVar[int] = 4

    @classmethod
    def detect(cls, table: Table, column: str) -> bool:
        """Return whether the column is of this type, when no type is stated."""
        return False

    @classmethod
    def fit(cls, table: Table, column: str) -> Self:
        """Return an encoder that is fitted to the column."""
        return cls()

    def transform(self, table: Table, column: str) -> Features:
        """Return a row of features for each row of the table. Either all of them are numeric, or none is."""
        raise NotImplementedError

    def describe(self, table: Table, column: str) -> str:
        """Say what the column was read as, for the printed schema."""
        return self.type


class Date(Encoder):
    """A date, with or without a time, becomes the number of days since 1970."""

    type = "date"
    rank = 1

    @classmethod
    def detect(cls, table: Table, column: str) -> bool:
        """Detect dates, unless the title says that the column holds codes."""
        return not names.is_code(table.title(column)) and looks_like_dates(table, column)

    def transform(self, table: Table, column: str) -> Features:
        """Return the days since 1970, with NaN for a blank."""
        return _numeric([column], seconds(table, column, _ADVICE)[:, None] / _SECONDS_PER_DAY)

    def describe(self, table: Table, column: str) -> str:
        """Name the order of day and month, if it mattered."""
        return "numeric, from dates" + (f" in the order {order}" if (order := table.formats.get(column)) else "")


class Duration(Encoder):
    """A duration becomes a number of seconds."""

    type = "duration"

    @classmethod
    def detect(cls, table: Table, column: str) -> bool:
        """Detect a column in which every cell is a duration."""
        return looks_like_durations(table, column)

    def transform(self, table: Table, column: str) -> Features:
        """Return the seconds, with NaN for a blank."""
        return _numeric([column], durations(table, column, _ADVICE)[:, None])

    def describe(self, table: Table, column: str) -> str:
        """Name the unit."""
        return "numeric, from durations in seconds"


class Numeric(Encoder):
    """Each cell holds a number, or a vector of numbers. A run standardises them on its training set.

    Attributes:
        length: The length of the vectors, or None for single numbers.
        origin: What is subtracted from numbers that differ too little for float32, such as times within one hour.
            It is part of the feature's name, so that data which was read with another origin is never taken for it.
    """

    type = "numeric"
    rank = 0

    length: PositiveInt | None = None
    origin: FiniteFloat = 0

    @classmethod
    def detect(cls, table: Table, column: str) -> bool:
        """Detect vectors, and numbers that are not identifiers."""
        if vectors(table, column, asked=False) is not None:
            return True
        is_typed = table.title(column).endswith((":token", ":token_seq"))
        return not is_typed and looks_numeric(table, column) and not _are_identifiers(table, column)

    @classmethod
    def fit(cls, table: Table, column: str) -> Self:
        """Learn the length of the vectors, or the origin of the numbers."""
        if (found := vectors(table, column, asked=True)) is not None:
            return cls(length=found.shape[1])
        return cls(origin=_origin(table[column].rows(slice(_FIRST_ROWS))) and _origin(table[column]))

    def transform(self, table: Table, column: str) -> Features:
        """Return the numbers unscaled, and refuse vectors of another length."""
        if self.length is None:
            name = f"{column} - {self.origin:.15g}" if self.origin else column
            return _numeric([name], numbers(table, column, _ADVICE)[:, None] - self.origin)
        found = vectors(table, column, asked=True)
        if found is None and is_missing(table[column].values).all():
            found = np.full((len(table), self.length), np.nan)
        if found is None or found.shape[1] != self.length:
            raise InputError(f"{table.about(column)}: must hold vectors of {self.length:,} numbers, as in training")
        return _numeric([f"{column}[{index}]" for index in range(self.length)], found)

    def describe(self, table: Table, column: str) -> str:
        """Name the length of the vectors, or a decimal comma."""
        if self.length:
            return f"numeric, a vector of {self.length:,}"
        return "numeric" + " with decimal commas" * (table.formats.get(column) == ",")


class Text(Encoder):
    """The words of free text are hashed. A cell's features depend on that cell alone, so nothing is fitted."""

    type = "text"
    rank = 3

    @classmethod
    def detect(cls, table: Table, column: str) -> bool:
        """Detect sentences that mostly differ, and lists of tags."""
        cells = table[column]
        if table.title(column).endswith(":token_seq"):
            return True
        if cells.is_whole or len(cells.distinct) <= FEW_VALUES:
            return False
        words = np.mean([len(x.split()) + len(re.findall(_SIGN, x)) / 3 for x in cells.sample if x] or [0])
        are_sentences = words >= 3 and distinct_share(table, column) > 0.5
        are_lists = matches(cells.sample, r".+[|;].+|\[.*\]").mean() > 0.5
        return bool((are_sentences or are_lists) and matches(cells.sample, r".*\pL\pL.*").mean() > 0.5)

    def transform(self, table: Table, column: str) -> Features:
        """Return a sparse row of hashed words for each cell, with unit length."""
        from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

        words = HashingVectorizer(
            n_features=_HASHED_WORDS,
            token_pattern=rf"{_SIGN}|(?:(?!{_SIGN})\w)+",
            alternate_sign=False,
            binary=True,
            dtype=np.float32,
        )
        cells = table[column]
        matrix = words.transform([*np.where(is_missing(cells.values), "", cells.values), ""])[cells.codes]
        return Features(matrix, [f"{column}~{index}" for index in range(_HASHED_WORDS)], numeric=0)

    def describe(self, table: Table, column: str) -> str:
        """Name the number of hashed features."""
        return f"free text, whose words are hashed into {_HASHED_WORDS:,} features"


class Categorical(Encoder):
    """Each of the `categories` gets a one-hot column. One that was not seen in fitting gets none."""

    type = "categorical"
    rank = 2

    categories: list[str]

    @classmethod
    def detect(cls, table: Table, column: str) -> bool:
        """Detect a column that has few values, or whose values repeat."""
        return len(table.merged(column).distinct) <= FEW_VALUES or distinct_share(table, column) <= 0.9

    @classmethod
    def fit(cls, table: Table, column: str) -> Self:
        """Learn the categories."""
        return cls(categories=find_categories(table, column))

    def transform(self, table: Table, column: str) -> Features:
        """Return a sparse one-hot row for each cell."""
        codes = self.codes(table, column)
        parts = (
            np.ones(np.count_nonzero(codes >= 0), np.float32),
            codes[codes >= 0],
            np.cumsum(np.append(0, codes >= 0)),
        )
        matrix = sparse.csr_matrix(parts, shape=(len(codes), len(self.categories)))
        return Features(matrix, [f"{column}={category}" for category in self.categories], categorical=True)

    def codes(self, table: Table, column: str) -> np.ndarray:
        """Return each row's index into `categories`, and warn of the rows that have none, which get -1."""
        cells, found = table[column], category_codes(table, column, self.categories)
        if len(new := cells.values[found < 0]):
            warn(f"{table.about(column)}: {len(new):,} categories unseen in training are ignored, such as {new[0]!r}")
        return found[cells.codes]

    def describe(self, table: Table, column: str) -> str:
        """Count the categories, and name two spellings that were merged."""
        return f"categorical, {len(self.categories):,} values{describe_spellings(table, column, self.categories)}"


class Smiles(Encoder):
    """A further molecule, such as a solvent, is described by its size, its polarity and its substructures.

    Attributes:
        keys: The hashes of the commonest circular substructures, which are counted.
    """

    type = "smiles"

    keys: list[int]

    @classmethod
    def fit(cls, table: Table, column: str) -> Self:
        """Learn which substructures are commonest among the distinct molecules."""
        keys = pd.Series([key for found in substructures(table, column) if found for key in found[1]], dtype=np.int64)
        return cls(keys=sorted(keys.value_counts().sort_index().nlargest(_SUBSTRUCTURES).index.tolist()))

    def transform(self, table: Table, column: str) -> Features:
        """Return the descriptors and the counts of the substructures, with NaN for a blank."""
        titles = [f"{column}:{name}" for name in (*DESCRIPTORS, *self.keys)]
        rows = [
            [*found[0], *(found[1].get(key, 0) for key in self.keys)] if found else [np.nan] * len(titles)
            for found in substructures(table, column)
        ]
        return _numeric(titles, np.array(rows, np.float32).reshape(-1, len(titles))[table[column].codes])

    def describe(self, table: Table, column: str) -> str:
        """Count the features."""
        return f"a further molecule, described by {len(DESCRIPTORS) + len(self.keys):,} numbers"


ENCODERS: dict[str, type[Encoder]] = {x.type: x for x in (Date, Duration, Numeric, Text, Categorical, Smiles)}
"""The types of a feature column. The first that detects a column is taken."""


def find_categories(table: Table, column: str) -> list[str]:
    """Return the column's distinct values in order. `Red`, `red` and `Red.` are one, in the commonest spelling."""
    cells, exact_case = table.merged(column), table.setting(column, "exact_case")
    check_limit(table.about(column), len(cells.distinct), MAX_FEATURES, "categories")
    order = text_order(cells.distinct)
    folded = [] if cells.is_whole or exact_case else list(map(_folded, cells.values))
    if len(set(folded)) == len(folded):
        return cells.values[order].tolist()
    usual: dict[str, str] = {}
    for index in np.lexsort((inverse(order), -cells.counts)):
        usual.setdefault(folded[index], cells.values[index])
    twins = [(value, usual[x]) for value, x in zip(cells.values, folded, strict=True) if usual[x] != value]
    if exact_case is None and all(len(x) < 3 and x.lower() != "no" for x, _ in twins):  # as CO and Co
        example = "{!r} and {!r}".format(*twins[0])
        ambiguous(f"{table.about(column)}: {example} may be one value or two; pass --no-exact-case or --exact-case")
    return sorted(usual.values())


def category_codes(table: Table, column: str, categories: list[str]) -> np.ndarray:
    """Return the index among `categories` of each distinct cell, in any spelling, or -1 for one that is new."""
    values = table[column].values
    found = pd.Index(categories, dtype=object).get_indexer(pd.Index(values, dtype=object))
    if (found < 0).any():
        fold = str if table.setting(column, "exact_case") else _folded
        known = {fold(str(key)): index for index, key in enumerate(table.keys(map(canonical_id, categories)))}
        found[found < 0] = [known.get(fold(canonical_id(value)), -1) for value in values[found < 0]]
    return found


def describe_spellings(table: Table, column: str, categories: list[str]) -> str:
    """Return a remark on two spellings that count as one category, if the column has such."""
    cells = table[column]
    codes = () if cells.is_whole else category_codes(table, column, categories)
    for value, code in zip(cells.distinct, codes, strict=False):
        if code >= 0 and canonical_id(value) != canonical_id(categories[code]):
            return f" ({value!r} and {categories[code]!r} count as one; see --exact-case)"
    return ""


def distinct_share(table: Table, column: str) -> float:
    """Return the number of distinct values divided by that of the rows that have one."""
    cells = table[column]
    rows = len(table) if cells.is_whole else cells.counts[~is_missing(cells.values)].sum()
    return len(table.merged(column).distinct) / max(rows, 1)


def _folded(value: str) -> str:
    return unicodedata.normalize("NFKC", value).casefold().removesuffix(".") or value


def _numeric(titles: list[str], values: np.ndarray) -> Features:
    """Wrap numbers as features. Mostly zeros are sparse, so that many such columns never stand side by side in full."""
    values = values.astype(np.float32)
    is_sparse = np.count_nonzero(values) < SPARSE_BELOW * values.size
    return Features(sparse.csc_matrix(values) if is_sparse else values, titles, numeric=len(titles))


def _origin(cells: Column) -> float:
    """Return a round number near the values if float32 has under 100 steps for their middle half, and otherwise 0."""
    values = cells.plain_numbers()
    if values is None or not len(known := values[np.abs(values) <= LARGEST]):
        return 0
    low, middle, high = np.quantile(known, [0.25, 0.5, 0.75])
    if not 0 < high - low < 100 * abs(middle) * np.finfo(np.float32).eps:
        return 0
    return round(float(middle), -int(np.log10(high - low)) - 3)


def _are_identifiers(table: Table, column: str) -> bool:
    """Detect whole numbers that are titled as codes, or are long, of one length, all different and no Unix times."""
    cells, title = table[column], table.title(column)
    top = cells.sample[~is_missing(cells.sample)]
    if not matches(top, r"\+?\d+(\.0)?|\+?\d+( \d+)+").all():
        return False
    if names.is_code(title):
        return True
    digits = {len(x.removesuffix(".0")) for x in top}
    is_long = min(digits, default=0) >= _LONG_DIGITS
    if not names.is_serial(title) and (not is_long or len(digits) > 1 or matches(top, names.UNIX_TIME).all()):
        return False
    do_all_differ = len(cells.distinct) > max(FEW_VALUES, 0.9 * np.count_nonzero(~cells.blank))
    return do_all_differ or (is_long and names.is_serial(title))
