"""A graph6 file has an unlabelled graph on each line, for counting the pairs that a model cannot tell apart."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.io.files import reading
from egt_dgl.errors import InputError


def read_graph6(path: Path) -> Dataset:
    """Read a graph6 file."""
    import networkx as nx

    with reading(path):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    matrices = []
    for number, line in enumerate(lines, 1):
        text = line.strip().removeprefix(">>graph6<<")
        try:
            if not all("?" <= character <= "~" for character in text):
                raise ValueError("it holds a character outside ? to ~")
            if text:
                matrices.append(nx.to_numpy_array(nx.from_graph6_bytes(text.encode()), dtype=bool))
            if text and not len(matrices[-1]):
                raise ValueError("it has no nodes")
        except (ValueError, IndexError, nx.NetworkXError) as error:
            raise InputError(f"{path}, line {number}: not a graph6 graph: {error}") from None
    if len(matrices) < 2:
        raise InputError(f"{path}: holds {len(matrices)} graphs, but a pair needs 2")
    return unlabelled_graphs(path.stem, matrices)


def unlabelled_graphs(name: str, matrices: Sequence[np.ndarray] | np.ndarray) -> Dataset:
    """Return a data set of the graphs with these adjacency matrices, to be scored by pairs."""
    node_ptr = np.cumsum([0, *map(len, matrices)])
    edges = np.hstack([np.argwhere(matrix).T + start for matrix, start in zip(matrices, node_ptr, strict=False)])
    return Dataset.unlabelled(name, edges, Features.constant(node_ptr[-1]), node_ptr).with_targets(metric="pairs")
