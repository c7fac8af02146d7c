"""A table of molecules becomes a collection of graphs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from egt_dgl.datasets.dataset import Dataset, FileRows
from egt_dgl.datasets.graph import Collection, Graph
from egt_dgl.datasets.io.build.targets import build_targets
from egt_dgl.datasets.io.cells.molecules import Molecule
from egt_dgl.datasets.io.encode import Encoders, transform_features
from egt_dgl.datasets.io.formats.ogb import coded_features
from egt_dgl.datasets.io.infer.molecules import row_molecules, smiles_column, splits_by_scaffold
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import Schema
from egt_dgl.datasets.splits import with_scaffolds


def build_molecules(
    table: Table, schema: Schema, encoders: Encoders, arrange: Callable[[Molecule], Molecule] = Molecule.canonical
) -> Dataset:
    """Build the data set. A row without a molecule is skipped, and keeps its id and the reason.

    Args:
        table: The table of molecules, with its complete schema.
        schema: The schema of the data set.
        encoders: The table's fitted encoders.
        arrange: Puts a molecule's atoms in order. Their ids still count them as the file writes them.
    """
    found = row_molecules(table, schema)
    molecules = [arrange(x) for x in found if isinstance(x, Molecule)]
    reasons = {row: x for row, x in enumerate(found) if isinstance(x, str)}
    rows = np.delete(np.arange(len(table)), list(reasons))
    ids = table.as_given(table.schema.first("id") or str(smiles_column(table)), slice(None))
    node_ptr, conditions = np.cumsum([0, *(len(x.atoms) for x in molecules)]), transform_features(table, encoders)
    smiles = np.array([x.smiles for x in molecules], object)
    bonds = np.concatenate([x.bonds for x in molecules])
    graph = Graph.plain(
        bonds[:, :2].T + node_ptr[:-1].repeat([len(x.bonds) for x in molecules]),
        coded_features("node", np.concatenate([x.atoms for x in molecules])),
        coded_features("edge", bonds[:, 2:]),
        np.concatenate([x.order for x in molecules]) + node_ptr[:-1].repeat(np.diff(node_ptr)),
        Collection(node_ptr, ids[rows], conditions and conditions.rows(rows), smiles),
    )
    data = Dataset.of(table.stem, graph, build_targets(table, encoders, rows))
    data = replace(data, file_rows=FileRows(skipped={row: ids[row] for row in reasons}, skip_reasons=reasons))
    return with_scaffolds(data, [x.scaffold for x in molecules]) if splits_by_scaffold(table, schema) else data
