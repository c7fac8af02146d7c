"""Hashes of structure and features find the graphs that are the same up to the order of their nodes.

Identical graphs always get one hash. Different ones get two, unless they agree in colour refinement, in their
distances and in their numbers of walks, as strongly regular graphs may.
"""

from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

_ROUNDS = 3
_LARGEST_FOR_DISTANCES = 1000  # nodes in a graph; the memory grows with their square
_PRIME = 65521  # counts below it multiply exactly in float64
_CELLS_AT_ONCE = 2**22

Values: TypeAlias = np.ndarray | sparse.csr_matrix


def first_copies(
    smiles: np.ndarray | None, node_ptr: np.ndarray, edges: np.ndarray, nodes: Values, edge_values: Values | None
) -> np.ndarray | None:
    """Return for each graph the first that equals it, or None if all differ. Molecules go by their `smiles`."""
    codes = pd.factorize(_graph_hashes(node_ptr, edges, nodes, edge_values) if smiles is None else smiles)[0]
    firsts = np.unique(codes, return_index=True)[1]
    return firsts[codes] if len(firsts) < len(codes) else None


def refined(colours: np.ndarray, edges: np.ndarray, edge_values: Values | None) -> np.ndarray:
    """Hash each node's colour together with those around it, by some rounds of colour refinement."""
    source, target = edges
    kinds = np.uint64(0) if edge_values is None else row_hashes(edge_values)
    for _ in range(_ROUNDS):
        before, colours = colours, _mixed(colours)
        np.add.at(colours, target, _mixed(_mixed(before + 1)[source] + kinds))
    return colours


def _graph_hashes(node_ptr: np.ndarray, edges: np.ndarray, nodes: Values, edge_values: Values | None) -> np.ndarray:
    colours, (source, target) = refined(row_hashes(nodes), edges, edge_values), edges
    hashes = _sums(_mixed(colours), node_ptr)
    # Refinement cannot tell a ring of six from two of three, so the graphs that it leaves alike get a closer look.
    alike = pd.Index(hashes).duplicated(keep=False) & (np.diff(node_ptr) <= _LARGEST_FOR_DISTANCES)
    adjacency = sparse.csr_matrix((np.ones(len(source)), (source, target)), (len(colours),) * 2)
    for graph in np.flatnonzero(alike & (np.diff(node_ptr) > 1)):
        own = slice(*node_ptr[graph : graph + 2])
        hashes[graph] = _by_distances(adjacency[own, own], colours[own])
    return hashes


def _by_distances(adjacency: sparse.csr_matrix, colours: np.ndarray) -> np.uint64:
    """Hash a graph by a refinement in which nodes see their distances and their walks of 2, 4 and 8 steps."""
    relations = _mixed(sparse.csgraph.shortest_path(adjacency, unweighted=True).view(np.uint64))
    walks = adjacency.toarray()
    for _ in range(_ROUNDS):
        walks = walks @ walks % _PRIME
        relations = _mixed(relations + walks.astype(np.uint64))
    for _ in range(_ROUNDS):
        colours = _mixed(_mixed(relations + colours).sum(1))
    return colours.sum()


def row_hashes(values: Values) -> np.ndarray:
    """Hash each row, with the same result whether the matrix is stored sparse or dense."""
    hashes = np.zeros(values.shape[0], np.uint64)
    step = max(1, _CELLS_AT_ONCE * len(hashes) // max(1, values.size))
    for start in range(0, len(hashes), step):
        rows = sparse.csr_matrix(values[start : start + step], dtype=np.float32, copy=True)
        rows.eliminate_zeros()
        bits = np.where(np.isnan(rows.data), np.float32(np.inf), rows.data).view(np.uint32)
        hashes[start : start + step] = _sums(_mixed(rows.indices.astype(np.uint64) << 32 | bits), rows.indptr)
    return hashes


def _sums(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Sum each range, modulo 2**64."""
    return np.diff(np.insert(values.cumsum(), 0, 0)[starts])


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Scramble the bits as SplitMix64 does (Steele, Lea and Flood 2014)."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31
