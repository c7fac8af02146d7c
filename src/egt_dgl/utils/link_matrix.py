"""This module turns links into a sparse matrix."""

import numpy as np
from scipy import sparse


def link_matrix(pairs: np.ndarray, num_nodes: int, directed: bool) -> sparse.csr_matrix:
    """Return the boolean adjacency matrix of the pairs, without self-loops, and symmetric unless `directed`."""
    pairs = pairs[:, pairs[0] != pairs[1]]
    linked = sparse.csr_matrix((np.ones(pairs.shape[1], bool), tuple(pairs)), (num_nodes, num_nodes))
    return linked if directed else linked + linked.T
