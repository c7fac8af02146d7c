"""Load the paper's data sets by name, or read a user's own from files, frames, arrays or graphs."""

from egt_dgl.datasets.catalogue import load_dataset
from egt_dgl.datasets.convert import from_arrays, from_dgl, from_pyg
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.encodings import laplacian_encoding, random_walk_encoding
from egt_dgl.datasets.sources import from_networkx, read_dataset

__all__ = [
    "Dataset",
    "from_arrays",
    "from_dgl",
    "from_networkx",
    "from_pyg",
    "laplacian_encoding",
    "load_dataset",
    "random_walk_encoding",
    "read_dataset",
]
