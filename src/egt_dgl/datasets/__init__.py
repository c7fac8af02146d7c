"""Data sets: the paper's by name, and a user's own from files or DGL graphs."""

from egt_dgl.datasets.catalogue import load_dataset
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.dgl_graphs import from_dgl
from egt_dgl.datasets.encodings import laplacian_encoding
from egt_dgl.datasets.sources import read_dataset

__all__ = ["Dataset", "from_dgl", "laplacian_encoding", "load_dataset", "read_dataset"]
