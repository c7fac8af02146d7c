"""Data sets: the paper's by name, and a user's own from files or DGL graphs."""

from egt_dgl.datasets.catalogue import load_dataset
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.encodings import laplacian_encoding

__all__ = ["Dataset", "laplacian_encoding", "load_dataset"]
