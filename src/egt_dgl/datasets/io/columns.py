"""A column holds cells as text. Each distinct cell is parsed once, and numbers become text only if they must."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from egt_dgl.datasets.targets import canonical_id

_DIGITS = 17  # longer whole numbers stay text
_SAMPLE, _LONG = 1000, 100_000  # rows
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def objects(values: Sequence[object]) -> np.ndarray:
    """Return a one-dimensional array of objects, even if they are tuples or lists."""
    return np.fromiter(values, object, len(values))


def matches(values: np.ndarray, pattern: str) -> np.ndarray:
    """Return which texts match as a whole, in any letter case. The syntax is RE2's, which takes linear time."""
    found = pc.match_substring_regex(pa.array(values, pa.large_string()), f"(?is)^(?:{pattern})$")
    return found.to_numpy(zero_copy_only=False)


def in_parallel(work: Callable[[_Item], _Result], columns: Sequence[_Item], rows: int) -> list[_Result]:
    """Apply a function to long columns on several threads, as Arrow and NumPy let others run meanwhile."""
    if rows < _LONG:
        return list(map(work, columns))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(work, columns))


class Column:
    """A column stores each distinct cell once, and every row's index into those."""

    stored: pd.Series | None = None
    """The cells in their own type, if they were never text."""

    def __init__(self, distinct: np.ndarray, codes: np.ndarray) -> None:
        self._encoded = distinct, codes

    @staticmethod
    def of(cells: Sequence[str] | np.ndarray) -> "Column":
        """Return a column of these texts."""
        return TextColumn(pa.chunked_array([pa.array(cells, pa.large_string())]))

    @property
    def distinct(self) -> np.ndarray:
        """The distinct cells: stripped text, or int64 if all are whole, with no sign or leading zero."""
        return self._encoded[0]

    @property
    def codes(self) -> np.ndarray:
        """Each row's index into `distinct`."""
        return self._encoded[1]

    @property
    def is_whole(self) -> bool:
        """Whether `distinct` holds integers."""
        return self.distinct.dtype != object

    @cached_property
    def values(self) -> np.ndarray:
        """The distinct cells as text."""
        return as_text(self.distinct)

    @cached_property
    def keys(self) -> pd.Index:
        """The keys by which the distinct cells are compared as ids."""
        return pd.Index(self.distinct) if self.is_whole else id_keys(self.distinct)

    @property
    def cells(self) -> np.ndarray:
        """All rows' cells as text."""
        return self.values[self.codes]

    @property
    def counts(self) -> np.ndarray:
        """The number of rows that hold each distinct cell."""
        return np.bincount(self.codes, minlength=len(self.distinct))

    @property
    def first_rows(self) -> np.ndarray:
        """The row in which each distinct cell first stands."""
        first = np.full(len(self.distinct), len(self.codes), _index_type(len(self.codes)))
        np.minimum.at(first, self.codes, np.arange(len(self.codes), dtype=first.dtype))
        return first

    @property
    def blank(self) -> np.ndarray:
        """A mask of the rows that are empty."""
        return self.among([""])

    @cached_property
    def sample(self) -> np.ndarray:
        """The distinct cells among the first rows, as text, for a quick first look."""
        return self.rows(slice(_SAMPLE)).values

    def all_differ(self) -> bool:
        """Return whether no two rows hold the same cell."""
        return len(self.sample) == min(len(self.codes), _SAMPLE) and len(self.distinct) == len(self.codes)

    def among(self, texts: Iterable[str]) -> np.ndarray:
        """Return a mask of the rows that hold one of these texts."""
        found = pd.Index(self.distinct, dtype=self.distinct.dtype).isin(
            id_keys(texts, exact=True) if self.is_whole else list(texts)
        )
        return found[self.codes] if found.any() else np.zeros(len(self.codes), bool)

    def cell(self, row: int) -> str:
        """Return one row's cell as text."""
        return str(self.rows(slice(row, row + 1)).distinct[0])

    def plain_numbers(self) -> np.ndarray | None:
        """Return each row as float64, with NaN for a blank, or None if that needs a look at single cells."""
        return self.distinct.astype(np.float64)[self.codes] if self.is_whole else None

    def renamed(self, names: Sequence[str] | np.ndarray) -> "Column":
        """Return the column with a name in place of each value. Values that get the same name become one."""
        if list(names) == self.values.tolist():
            return self
        new = Column.of(names)
        return Column(new.distinct, new.codes[self.codes])

    def rows(self, index: np.ndarray | slice) -> "Column":
        """Return the rows that a mask, a slice or indices select."""
        used, codes = encode(self.codes[index])
        return Column(self.distinct[used], codes)

    def blanked(self, rows: np.ndarray) -> "Column":
        """Return the column with the rows of a mask made blank."""
        return Column.of(np.where(rows, "", self.cells)) if rows.any() else self

    def below(self, cell: str) -> "Column":
        """Return the column with a further row on top."""
        top = Column.of([cell])
        parts = (top.distinct, self.distinct) if top.is_whole and self.is_whole else (top.values, self.values)
        distinct, codes = encode(np.concatenate(parts))
        return Column(distinct, np.append(codes[0], codes[1:][self.codes]))

    def merged(self) -> "Column":
        """Return the column with one value for each id. One that never spells an id in two ways stays as typed."""
        if self.is_whole or not matches(self.distinct, r"-?\d+\.0").any() or self.keys.is_unique:
            return self
        return self.renamed([canonical_id(value) for value in self.values])


class TextColumn(Column):
    """A column of the text that a parser gave. Its distinct cells are found only if they are needed."""

    def __init__(self, text: pa.ChunkedArray, *, padded: bool = True) -> None:
        self.text = pc.utf8_trim_whitespace(text) if padded else text
        self._found: tuple[np.ndarray, np.ndarray] | None = None
        if _are_whole(self.text):
            self._found, self.text = encode(self.text.cast(pa.int64()).to_numpy()), None

    @property
    def _encoded(self) -> tuple[np.ndarray, np.ndarray]:  # type: ignore[override]
        if self._found is None:  # not a `cached_property`, whose lock all columns would share before Python 3.12
            found = self.text.dictionary_encode().combine_chunks()
            codes = found.indices.to_numpy().astype(_index_type(len(found.dictionary)), copy=False)
            self._found = found.dictionary.to_numpy(zero_copy_only=False), codes
        return self._found

    def among(self, texts: Iterable[str]) -> np.ndarray:
        """Return a mask of the rows that hold one of these texts, without finding the distinct cells."""
        if self._found is not None:
            return super().among(texts)
        return pc.is_in(self.text, pa.array(list(texts), self.text.type)).to_numpy()

    @property
    def is_whole(self) -> bool:
        """Whether the text was replaced by integers."""
        return self.text is None

    @property
    def blank(self) -> np.ndarray:
        """A mask of the rows that are empty."""
        return np.zeros(len(self.codes), bool) if self.is_whole else pc.equal(self.text, "").to_numpy()

    def plain_numbers(self) -> np.ndarray | None:
        """Return each row as float64, or None if Arrow cannot parse every cell."""
        if self.is_whole:
            return super().plain_numbers()
        try:
            blank = pc.equal(self.text, "")
            return (pc.if_else(blank, None, self.text) if pc.any(blank).as_py() else self.text).cast("f8").to_numpy()
        except pa.ArrowInvalid:
            return None

    def below(self, cell: str) -> Column:
        """Return the column with a further row on top."""
        if self.is_whole:
            return super().below(cell)
        return TextColumn(pa.chunked_array([[cell], *self.text.chunks], self.text.type), padded=False)

    def rows(self, index: np.ndarray | slice) -> Column:
        """Return the selected rows, still as unparsed text."""
        if self.is_whole:
            return super().rows(index)
        if isinstance(index, slice):
            return TextColumn(self.text[index], padded=False)
        return TextColumn(self.text.filter(index) if index.dtype == bool else self.text.take(index), padded=False)


class StoredColumn(Column):
    """A column of a DataFrame, which becomes text only if that is needed."""

    stored: pd.Series

    def __init__(self, stored: pd.Series) -> None:
        self.stored = stored

    @cached_property
    def is_whole(self) -> bool:
        """Whether the cells are integers without gaps that are neither negative nor too long."""
        cells = self.stored
        return (
            cells.dtype.kind in "iu"
            and len(cells) > 0
            and not cells.hasnans
            and cells.between(0, 10**_DIGITS - 1).all()
        )

    @cached_property
    def _encoded(self) -> tuple[np.ndarray, np.ndarray]:  # type: ignore[override]
        cells = self.stored
        if self.is_whole:
            return encode(cells.to_numpy(np.int64))
        if cells.dtype == object:  # which may hold lists, and those have no hash
            cells = cells.map(_stored_text, na_action="ignore")
        codes, values = pd.factorize(cells)
        names = [_stored_text(value) for value in np.asarray(values, None if values.dtype.kind == "f" else object)]
        if (codes < 0).any():
            codes, names = np.where(codes < 0, len(names), codes), [*names, ""]
        distinct, joined = encode(objects(names))
        return distinct, joined[codes]

    @property
    def blank(self) -> np.ndarray:
        """A mask of the rows that are null or empty."""
        return super().blank if self.stored.dtype.kind == "O" else self.stored.isna().to_numpy()

    def plain_numbers(self) -> np.ndarray | None:
        """Return each row as float64, or None if the dtype is not numeric."""
        return self.stored.to_numpy(np.float64, na_value=np.nan) if self.stored.dtype.kind in "iuf" else None

    def rows(self, index: np.ndarray | slice) -> Column:
        """Return the selected rows, still in their own dtype."""
        return StoredColumn(self.stored.iloc[index])


def _stored_text(value: object) -> str:
    if isinstance(value, float | np.floating):
        return canonical_id(str(value))
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return unicodedata.normalize("NFC", str(value).strip())


def _are_whole(text: pa.ChunkedArray) -> bool:
    if not all(pc.all(pc.ascii_is_decimal(part)).as_py() for part in (text[:_SAMPLE], text)):
        return False
    padded = pc.any(pc.not_equal(text.filter(pc.starts_with(text, "0")), "0")).as_py()
    return not padded and pc.max(pc.binary_length(text)).as_py() <= _DIGITS


def _index_type(count: int) -> np.dtype:
    return np.min_scalar_type(-count - 1)


def _fit_a_table(numbers: np.ndarray) -> bool:
    """Return whether numbers are small enough to index a lookup table, which is much faster than hashing."""
    return numbers.dtype.kind == "i" and len(numbers) > 0 and 0 <= numbers.min() <= numbers.max() <= 4 * len(numbers)


def encode(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct cells, in no particular order, and every cell's index into them."""
    if not _fit_a_table(cells):
        codes, distinct = pd.factorize(cells)
        return distinct, codes.astype(_index_type(len(distinct)))
    present = np.zeros(int(cells.max()) + 1, bool)
    present[cells] = True
    distinct = np.flatnonzero(present)
    return distinct, (present.cumsum(dtype=_index_type(len(distinct))) - 1)[cells]


def locate(keys: pd.Index, wanted: pd.Index) -> np.ndarray:
    """Return where each wanted key stands among the distinct `keys`, or -1 where it does not."""
    if wanted.dtype.kind != "i" or wanted.hasnans or not _fit_a_table(keys.to_numpy()):
        return keys.get_indexer(wanted).astype(np.int64, copy=False)
    places = np.full(keys.max() + 2, -1)
    places[keys] = np.arange(len(keys))
    return places[np.clip(wanted.to_numpy(), -1, len(places) - 1)]


def id_keys(values: Iterable[str], exact: bool = False) -> pd.Index:
    """Return whole numbers as integers, and other ids as text. Unless they are `exact`, 1.0 is 1."""

    def key(text: str) -> str | int:
        text = text if exact else canonical_id(text)
        is_whole = text.isascii() and text.isdecimal() and len(text) <= _DIGITS and (text[0] != "0" or text == "0")
        return int(text) if is_whole else text

    return pd.Index(objects([key(x) if x < ":" else x for x in values]), dtype=object)  # letters sort after ":"


def as_text(distinct: np.ndarray) -> np.ndarray:
    """Return distinct cells as text."""
    if distinct.dtype == object:
        return distinct
    return pa.array(distinct).cast(pa.large_string()).to_numpy(zero_copy_only=False)


def text_order(distinct: np.ndarray) -> np.ndarray:
    """Return the order that sorts distinct cells as text: 1, 10, 2."""
    if distinct.dtype == object:
        return pc.sort_indices(pa.array(distinct, pa.large_string())).to_numpy().astype(np.int64)
    powers = 10 ** np.arange(_DIGITS, dtype=np.int64)
    digits = np.searchsorted(powers[1:], distinct, side="right")
    return np.argsort(distinct * powers[::-1][digits] * _DIGITS + digits, kind="stable")


def inverse(order: np.ndarray) -> np.ndarray:
    """Return the inverse of a permutation."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places
