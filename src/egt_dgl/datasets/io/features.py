"""A table's columns as features: numbers, vectors, dates, categories and free text, in wide or in long form."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.dataset import SPARSE_BELOW, Features, Matrix, by_density
from egt_dgl.datasets.doubts import doubt
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.columns import Column, inverse, matches, text_order
from egt_dgl.datasets.io.dates import looks_like_dates, seconds
from egt_dgl.datasets.io.numbers import is_missing, looks_numeric, numbers
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.io.vectors import vectors
from egt_dgl.datasets.limits import MAX_FEATURES, check_limit
from egt_dgl.datasets.schema import FeatureRole, TableSchema
from egt_dgl.errors import InputError

_HASHED_WORDS = 1024
_SIGN = "[\u3040-\u30ff\u4e00-\u9fff]"  # of Chinese and Japanese, which put no spaces between words
_FEW_VALUES = 20  # which are categories, even if each stands once
_LONG_NUMBER = 10**6
_SECONDS_PER_DAY = 86_400


def in_order(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, sorted, and every row's index into them."""
    order = text_order(column.distinct)
    return column.values[order], inverse(order)[column.codes]


def categories(table: Table, column: str) -> tuple[Column, str]:
    """With Red, red and "Red." as one, in the commoner spelling; and a remark if there were such."""
    cells = table.merged(column)
    if cells.is_whole or table.options.exact_case:
        return cells, ""
    folded = [unicodedata.normalize("NFKC", x).casefold().removesuffix(".") or x for x in cells.values]
    if len(set(folded)) == len(folded):
        return cells, ""
    usual: dict[str, str] = {}
    for index in np.lexsort((inverse(text_order(cells.values)), -cells.counts)):
        usual.setdefault(folded[index], cells.values[index])
    twins = [(value, usual[x]) for value, x in zip(cells.values, folded, strict=True) if usual[x] != value]
    example = "{!r} and {!r}".format(*twins[0])
    if table.options.exact_case is None and all(len(x) < 3 and x.lower() != "no" for x, _ in twins):  # as CO and Co
        doubt(f"{table.about(column)}: {example} may be one value or two; pass --no-exact-case or --exact-case")
    return cells.renamed([usual[x] for x in folded]), f" ({example} count as one; see --exact-case)"


def infer_features(table: Table, schema: TableSchema, columns: Iterable[str], named: Mapping[str, FeatureRole]) -> None:
    """Give each of `columns` its role in `schema`. Those that are not `named` are told apart by their cells."""
    for column in sorted(columns):
        role = named.get(column)
        if role in (None, "numeric") and (matrix := vectors(table, column, role == "numeric")) is not None:
            role, table.vectors[column] = "numeric", matrix
        if role := role or _role(table, schema, column):
            schema.assign(role, column)


def _role(table: Table, schema: TableSchema, column: str) -> FeatureRole | None:
    """None for a column that is left out, with a remark that says why."""
    cells, title, is_plain = table[column], table.title(column), table.options.plain_columns
    is_typed = not is_plain and title.endswith((":token", ":token_seq"))
    if not is_plain and not names.is_code(title) and looks_like_dates(table, column):
        return "dates"
    if not is_typed and looks_numeric(table, column) and (is_plain or not _are_identifiers(table, column)):
        return "numeric"
    known = ~is_missing(cells.values) if not cells.is_whole else np.ones(len(cells.distinct), bool)
    if cells.blank.all():
        schema.remarks[column] = "ignored, being empty"
        return None
    rows, distinct = len(table) if is_plain else cells.counts[known].sum(), len(table.merged(column).distinct)
    if not is_plain and (title.endswith(":token_seq") or _is_free_text(cells, distinct / max(rows, 1))):
        return "text"
    if distinct <= max(_FEW_VALUES, 0.9 * rows):
        return "categorical"
    option = "--numeric" if looks_numeric(table, column) else "--categorical or --text"
    schema.remarks[column] = f"left out as an identifier, since nearly every value differs ({option} takes it in)"
    return None


def _are_identifiers(table: Table, column: str) -> bool:
    """Whole numbers that are titled so, or that are long, of one length and all different, but no times since 1970."""
    cells, title = table[column], table.title(column)
    top = cells.sample[~is_missing(cells.sample)]
    if not matches(top, r"\+?\d+(\.0)?|\+?\d+( \d+)+").all():
        return False
    if names.is_code(title):
        return True
    digits = {len(x.removesuffix(".0")) for x in top}
    is_long = min(digits, default=0) >= len(str(_LONG_NUMBER))
    if not names.is_serial(title) and (not is_long or len(digits) > 1 or matches(top, r"1\d{9}(\d{3})*(\.0)?").all()):
        return False
    do_all_differ = len(cells.distinct) > max(_FEW_VALUES, 0.9 * np.count_nonzero(~cells.blank))
    return do_all_differ or (is_long and names.is_serial(title))


def _is_free_text(cells: Column, distinct_share: float) -> bool:
    """Sentences that mostly differ, or lists of tags."""
    if cells.is_whole or len(cells.distinct) <= _FEW_VALUES:
        return False
    are_sentences = (
        distinct_share > 0.5
        and np.mean([len(x.split()) + len(re.findall(_SIGN, x)) / 3 for x in cells.sample if x] or [0]) >= 3
    )
    return (are_sentences or matches(cells.sample, r".+[|;].+|\[.*\]").mean() > 0.5) and (
        matches(cells.sample, r".*\pL\pL.*").mean() > 0.5
    )


def read_features(table: Table, schema: TableSchema, prefix: str = "") -> list[Features]:
    """The columns that have a feature's role. What they turn out to hold is remarked in `schema`."""
    titles: list[str] = []
    measured, parts = [], []
    for column in schema.having("categorical"):
        cells, twins = categories(table, column)
        check_limit(table.about(column), len(cells.distinct), MAX_FEATURES, "categories")
        parts.append(Features.of_codes(column, *in_order(cells)))
        schema.remarks[column] = f"categorical, {len(cells.distinct):,} values{twins}"
    for column in schema.having("text"):
        parts.append(_hashed_words(table[column], column))
        schema.remarks[column] = f"free text, whose words are hashed into {_HASHED_WORDS:,} features"
    advice = "correct it, or name the column in --categorical or --ignore"
    dates = set(schema.having("dates"))
    for column in schema.having("numeric", "dates"):
        if (values := table.vectors.get(column)) is not None:
            titles += [f"{prefix}{column}[{index}]" for index in range(values.shape[1])]
            remark = f"numeric, a vector of {values.shape[1]:,}"
        elif column in dates:
            titles.append(prefix + column)
            values = seconds(table, column, advice)[:, None] / _SECONDS_PER_DAY
            remark = "numeric, from dates" + (f" in the order {x}" if (x := table.formats.get(column)) else "")
        else:
            titles.append(prefix + column)
            values = numbers(table, column, advice)[:, None]
            remark = "numeric" + " with decimal commas" * (table.formats.get(column) == ",")
        gaps = np.isnan(values).sum()
        schema.remarks[column] = remark + (f", with {gaps:,} missing values set to the training mean" if gaps else "")
        measured.append(_compact(values))
    if any(map(sparse.issparse, measured)):
        matrix = by_density(sparse.hstack([sparse.csc_matrix(block) for block in measured], format="csc"))
        parts.append(Features(matrix, titles, numeric=len(titles)))
    elif measured:
        parts.append(Features(np.hstack(measured), titles, numeric=len(titles)))
    check_limit(table.name, sum(part.width for part in parts), MAX_FEATURES, "features")
    return parts


def _hashed_words(cells: Column, column: str) -> Features:
    """A cell's features depend on that cell alone, so nothing is fitted, and nothing leaks."""
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

    words = HashingVectorizer(
        n_features=_HASHED_WORDS,
        token_pattern=rf"{_SIGN}|(?:(?!{_SIGN})\w)+",
        alternate_sign=False,
        binary=True,
        dtype=np.float32,
    )
    matrix = words.transform([*np.where(is_missing(cells.values), "", cells.values), ""])[cells.codes]
    return Features(matrix, [f"{column}~{index}" for index in range(_HASHED_WORDS)], numeric=0)


def _compact(values: np.ndarray) -> Matrix:
    """So that many columns of mostly zeros never stand side by side in full."""
    values = values.astype(np.float32)
    return sparse.csc_matrix(values) if np.count_nonzero(values) < SPARSE_BELOW * values.size else values


def read_long(table: Table, schema: TableSchema, rows: np.ndarray, count: int) -> Features:
    """A table with a row for each node and feature. `rows` are its nodes' indices, of `count` nodes."""
    (feature,), value = schema.having("feature"), schema.first("value")
    table.refuse_blanks(feature, "every row needs a feature")
    titles, columns = in_order(table.merged(feature))
    values = np.ones(len(table))
    if value is not None:
        values = numbers(table, value)
        table.refuse(np.isnan(values), value, "is not a number; leave out the rows of absent features")
    entries = pd.DataFrame({"row": rows, "column": columns, "value": values})
    repeated = entries.duplicated().to_numpy()
    clash = entries.duplicated(["row", "column"]).to_numpy() & ~repeated
    table.refuse(clash, feature, "was given another value for this node earlier")
    if not len(titles):
        raise InputError(f"{table.name}: has no rows")
    check_limit(table.name, len(titles), MAX_FEATURES, "features")
    schema.remarks[feature] = f"feature, {len(titles):,} values, {repeated.sum():,} repeated rows removed"
    entries = entries[~repeated]
    matrix = sparse.csr_matrix(
        (entries["value"], (entries["row"], entries["column"])), (count, len(titles)), np.float32
    )
    return Features(matrix, [f"feature:{name}" for name in titles], numeric=0)
