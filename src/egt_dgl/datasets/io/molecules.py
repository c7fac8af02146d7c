"""A table of molecules as SMILES, with OGB's atom and bond features and its scaffold split."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egt_dgl.datasets.dataset import Dataset, Split
from egt_dgl.datasets.io.formats.ogb import coded_features, import_ogb
from egt_dgl.datasets.io.labels import with_labels
from egt_dgl.datasets.io.options import ReadOptions
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import TableSchema, listed
from egt_dgl.errors import import_extra, warn

_TRAIN, _VALIDATION = 0.8, 0.1


class _Molecule(NamedTuple):
    atoms: np.ndarray  # [atoms, 9]
    bonds: np.ndarray  # [bonds, 5]: the two atoms, then the features
    smiles: str  # canonical
    scaffold: str


def assemble_molecules(table: Table, schema: TableSchema, options: ReadOptions) -> Dataset:
    """A molecule that RDKit cannot read is left out, with a warning that names its line."""
    column, id_column = schema.having("SMILES", "id")
    is_default = options.split is None or (options.split_is("scaffold") and not schema.having("split"))
    by_scaffold = bool(options.label) and is_default
    distinct = _parse(table[column].values.tolist(), by_scaffold)
    readable = np.array([x is not None for x in distinct], bool)[table[column].codes]
    _report_unreadable(table, column, readable)
    rows = np.flatnonzero(readable)
    molecules = [x for code in table[column].codes if (x := distinct[code]) is not None]
    ids = table.as_given(id_column)
    data = _joined(Path(table.name).name.partition(".")[0], molecules)
    data = replace(data, graph_ids=ids[rows], skipped={int(row): ids[row] for row in np.flatnonzero(~readable)})
    blank = table[column].cells == ""
    reasons = {row: "the SMILES is blank" if blank[row] else "RDKit cannot read the SMILES" for row in data.skipped}
    data = replace(data, skip_reasons=reasons, smiles=np.array([x.smiles for x in molecules], object))
    if options.label:
        data = with_labels(data, table, schema, rows, options)
    if not by_scaffold:
        return data
    note = "split 80/10/10 by scaffold, so that the test molecules are of unseen kinds (see --split)"
    return replace(data, split=scaffold_split([x.scaffold for x in molecules], data.labelled), notes=[note])


def _parse(texts: list[str], scaffolds: bool) -> list[_Molecule | None]:
    chem, logs = import_extra("rdkit.Chem", "molecules"), import_extra("rdkit.rdBase", "molecules")
    murcko = import_extra("rdkit.Chem.Scaffolds.MurckoScaffold", "molecules")
    ogb = import_ogb("ogb.utils.features", "molecules")
    strict = chem.SmilesParserParams()
    strict.parseName = False  # or "CC O" would be ethane, named O

    def molecule(text: str) -> _Molecule | None:
        parsed = chem.MolFromSmiles(text, strict)
        if parsed is None or not parsed.GetNumAtoms():
            return None
        try:
            atoms = [ogb.atom_to_feature_vector(atom) for atom in parsed.GetAtoms()]
            bonds = [
                [x.GetBeginAtomIdx(), x.GetEndAtomIdx(), *ogb.bond_to_feature_vector(x)] for x in parsed.GetBonds()
            ]
            smiles = chem.MolToSmiles(parsed)
            scaffold = murcko.MurckoScaffoldSmiles(mol=parsed, includeChirality=True) if scaffolds else ""
        except (ValueError, RuntimeError):  # a kind of bond that OGB has no code for, or no valid scaffold
            return None
        return _Molecule(np.array(atoms, np.int16), np.array(bonds, np.int32).reshape(-1, 5), smiles, scaffold)

    with logs.BlockLogs():
        return [molecule(text) for text in texts]


def _report_unreadable(table: Table, column: str, readable: np.ndarray) -> None:
    if 2 * readable.sum() < len(table):
        table.refuse(~readable, column, "is no molecule that RDKit can read", "is this the column of SMILES?")
    if not readable.all():
        rows = np.flatnonzero(~readable)
        warn(
            f"{table.name}, {table.unit} {listed(table.lines[rows].tolist(), 50)}: RDKit cannot read {len(rows):,} "
            f"molecules, such as {table[column].cells[rows[0]][:60]!r}; they are left out"
        )


def _joined(name: str, molecules: list[_Molecule]) -> Dataset:
    node_ptr = np.cumsum([0, *(len(x.atoms) for x in molecules)])
    bonds = np.concatenate([x.bonds for x in molecules])
    edges = bonds[:, :2].T + node_ptr[:-1].repeat([len(x.bonds) for x in molecules])
    features = coded_features("node", np.concatenate([x.atoms for x in molecules]))
    return Dataset.unlabelled(name, edges, features, node_ptr, coded_features("edge", bonds[:, 2:]))


def scaffold_split(scaffolds: list[str], labelled: np.ndarray) -> Split:
    """MoleculeNet's rule, which OGB follows: whole scaffolds fill the parts in turn, the commonest first."""
    groups = defaultdict(list)
    for index, scaffold in enumerate(scaffolds):
        groups[scaffold].append(index)
    train, validation, test = parts = [list[int]() for _ in range(3)]
    for group in sorted(groups.values(), key=lambda group: (len(group), group[0]), reverse=True):
        if len(train) + len(group) <= _TRAIN * len(scaffolds):
            train += group
        elif len(train) + len(validation) + len(group) <= (_TRAIN + _VALIDATION) * len(scaffolds):
            validation += group
        else:
            test += group
    return Split(*(np.intersect1d(np.array(part, np.int64), np.flatnonzero(labelled)) for part in parts))
