"""Features, labels and masks as users hold them in memory: arrays, tensors, sparse matrices, frames or lists."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.io.files import check_finite
from egt_dgl.datasets.limits import check_classes
from egt_dgl.datasets.masks import splits_of
from egt_dgl.datasets.targets import canonical_id, class_labels, known_classes
from egt_dgl.errors import InputError

Values = Any
"""A NumPy array, tensor, SciPy matrix, pandas object or list."""


def with_masks(data: Dataset, masks: Sequence[Values], where: str) -> Dataset:
    """Give the data the splits of its labelled items that the training, validation and test masks hold."""
    if not data.labelled.any():
        return data
    return data.with_splits(splits_of([None if x is None else as_numpy(x) for x in masks], data.labelled, where))


def with_times(data: Dataset, given: Values) -> Dataset:
    """Give each node or graph its time, from numbers or dates. With None the data stays as it is."""
    if given is None:
        return data
    if data.links or np.shape(given) != (len(data.labels),):
        raise InputError(f"time must hold a number or a date for each of {len(data.labels):,} nodes or graphs")
    times = pd.Series(as_numpy(given)).infer_objects()
    if pd.api.types.is_datetime64_any_dtype(times):
        times = (pd.to_datetime(times, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    if not pd.api.types.is_numeric_dtype(times):
        raise InputError("time must hold numbers or dates, and not text; see pandas.to_datetime")
    return data.with_targets(times=times.to_numpy(np.float64))


def _is_tensor(values: Values) -> bool:
    """Tell whether this is a tensor, without importing torch, which reading data does not need."""
    return "torch" in sys.modules and sys.modules["torch"].is_tensor(values)


def as_numpy(values: Values) -> np.ndarray:
    """Convert anything dense, or a list of tensors, to a NumPy array."""
    if isinstance(values, list | tuple) and len(values) and _is_tensor(values[0]):
        return np.array([as_numpy(value) for value in values])
    if not _is_tensor(values):
        return np.asarray(values)
    return (values.float() if str(values.dtype) == "torch.bfloat16" else values).detach().cpu().numpy()


def as_features(values: Values, where: str) -> Features | None:
    """Check a matrix of features, which `where` names in errors. One without columns gives None."""
    if values is None:
        return None
    if _is_tensor(values) and str(values.layout) != "torch.strided":
        entries = values.detach().cpu().float().to_sparse_coo().coalesce()
        values = sparse.csr_matrix((entries.values().numpy(), tuple(entries.indices().numpy())), entries.shape)
    if not sparse.issparse(values):
        values = as_numpy(values)
        if values.dtype.kind not in "biuf" or not values.ndim:
            raise InputError(f"{where} must be an array of numbers; read_dataset takes tables with text")
        values = values.reshape(len(values), int(np.prod(values.shape[1:])))
    if not values.shape[1]:
        return None
    features = Features.stored(sparse.csr_matrix(values) if sparse.issparse(values) else values)
    check_finite(where, features.values)
    return features


def with_given_labels(data: Dataset, given: Values, regression: bool | None) -> Dataset:
    """Give the data these labels, read as `from_arrays` describes."""
    count, labels, titles = len(data.labels), as_numpy(given), None
    is_regression = labels.dtype.kind == "f" if regression is None else regression
    if labels.shape[:1] != (count,):
        raise InputError(f"labels have shape {list(labels.shape)}, but there are {count} {data.task}s")
    if isinstance(given, pd.DataFrame) and labels.size != count:
        titles = [str(column) for column in given.columns]
        if all(map(pd.api.types.is_numeric_dtype, given.dtypes)):  # pandas' integers with gaps come as objects
            labels = given.to_numpy(np.float64, na_value=np.nan)
            is_regression = any(dtype.kind == "f" for dtype in given.dtypes) if regression is None else regression
    if is_regression or labels.size != count:
        if labels.dtype.kind not in "biuf" or np.isinf(labels).any():
            raise InputError("labels hold an infinite value, or one that is not a number")
        targets = labels.reshape(count, -1).astype(np.float64)
        titles = titles or [f"target{i}" for i in range(targets.shape[1])]
        values = set(np.unique(targets[~np.isnan(targets)]).tolist())
        if not is_regression:
            if not values <= {0, 1} and values != {-1, 0, 1}:  # -1 and 1 alone would mean 0 and 1
                raise InputError(
                    "labels in several columns must be 1, 0, or NaN or -1 if unknown; for numbers, pass regression=True"
                )
            return data.with_labels(np.where(targets < 0, np.nan, targets), titles, "binary")
        if regression is None and values == {0, 1}:
            return with_given_labels(data, given, regression=False)
        is_binary = [regression is None and set(np.unique(x[~np.isnan(x)])) == {0, 1} for x in targets.T]
        if any(is_binary) and not all(is_binary):
            return data.with_labels(targets, titles, "mixed", is_binary)
        return data.with_labels(targets, titles, "regression")
    labels, codes = labels.ravel(), np.full(count, -1)
    known = ~pd.isna(labels)
    if labels.dtype.kind in "if" and not data.graph.collection:
        known &= known_classes(labels)
    codes[known], names = class_labels(labels[known])
    check_classes("labels", len(names), count)
    if labels.dtype.kind == "f":
        names = [canonical_id(name) for name in names]
    return data.with_labels(codes, names)
