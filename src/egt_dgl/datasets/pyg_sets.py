"""Read ZINC and the Peptides sets through PyG's own loaders, which also download them."""

from pathlib import Path
from typing import Any

import numpy as np

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.targets import Objective, Split
from egt_dgl.errors import InputError, import_extra

_SPLITS = ("train", "val", "test")


def read_zinc(first: Path) -> Dataset:
    """Read the usual subset of 12,000 molecules, given the path of `raw/train.pickle` under PyG's root folder."""
    raw = [first.with_name(f"{split}.{kind}") for kind in ("pickle", "index") for split in _SPLITS]
    return _molecules(_load("ZINC", raw, root=str(first.parents[1]), subset=True), "regression", "mae")


def read_peptides(first: Path) -> Dataset:
    """Read Peptides-func or Peptides-struct, given the path of `NAME/raw/train.pt` under PyG's root folder."""
    name, raw = first.parents[1].name, [first.with_name(f"{split}.pt") for split in _SPLITS]
    splits = _load("LRGBDataset", raw, root=str(first.parents[2]), name=name)
    return _molecules(splits, "binary", "ap") if name == "peptides-func" else _molecules(splits, "regression", "mae")


def _load(loader: str, raw: list[Path], **options: Any) -> list[Any]:
    """Return PyG's data set for each split, which PyG downloads if none of the `raw` files is there."""
    absent = [path.name for path in raw if not path.exists()]
    if 0 < len(absent) < len(raw):  # PyG would delete the folder, and then download everything.
        raise InputError(f"{raw[0].parent} lacks {', '.join(absent)}")
    dataset = getattr(import_extra("torch_geometric.datasets", "pyg"), loader)
    try:
        return [dataset(split=split, **options) for split in _SPLITS]
    except Exception as error:  # A failed download or a damaged file raises errors of many kinds.
        raise InputError(f"PyG's {loader} could not load it ({type(error).__name__}: {error})") from error


def _molecules(splits: list[Any], objective: Objective, metric: str) -> Dataset:
    """Join the three splits into one data set, in which the codes of atoms and bonds are one-hot."""
    batch = import_extra("torch_geometric.data", "pyg").Batch.from_data_list([x for split in splits for x in split])
    atoms, bonds = _one_hot("atom", batch.x.numpy()), _one_hot("bond", batch.edge_attr.numpy())
    labels = batch.y.reshape(batch.num_graphs, -1).numpy()
    rows = np.split(np.arange(batch.num_graphs), np.cumsum([len(split) for split in splits[:-1]]))
    data = Dataset.unlabelled("molecules", batch.edge_index.numpy(), atoms, batch.ptr.numpy(), bonds)
    data = data.with_labels(labels, [f"task{index}" for index in range(labels.shape[1])], objective)
    return coalesce(data.with_targets(metric=metric).with_splits([Split(*rows)]))


def _one_hot(kind: str, codes: np.ndarray) -> Features:
    columns = codes.reshape(len(codes), -1).astype(np.int64).T
    return Features.join([Features.one_hot(f"{kind}{index}", column) for index, column in enumerate(columns)])
