"""A table of molecules as SMILES, with OGB's atom and bond features."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.io.formats import chemistry
from egt_dgl.datasets.io.formats.ogb import coded_features, import_ogb
from egt_dgl.datasets.io.labels import infer_labels, with_labels
from egt_dgl.datasets.io.options import ReadOptions
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.limits import MAX_ATOMS
from egt_dgl.datasets.schema import Schema, listed
from egt_dgl.datasets.splits import with_scaffolds
from egt_dgl.errors import import_extra, warn

_BLANK, _UNREADABLE = "the SMILES is blank", "RDKit cannot read the molecule"
_TOO_LARGE = f"the molecule has more than {MAX_ATOMS:,} atoms, which is the limit"
_CHARACTERS_PER_ATOM = 10  # no real SMILES needs more


class _Molecule(NamedTuple):
    atoms: np.ndarray  # [atoms, 9]
    bonds: np.ndarray  # [bonds, 5]: the two atoms, then the features
    smiles: str  # canonical
    scaffold: str


def assemble_molecules(table: Table, schema: Schema, options: ReadOptions) -> Dataset:
    """A row without a molecule is skipped, with its reason, and a warning names its line."""
    of_graphs = schema.tables["graphs"]
    column, id_column = of_graphs.having("SMILES", "id")
    is_default = (options.split is None or options.split_is("scaffold")) and not of_graphs.having("split")
    by_scaffold = bool(options.label) and is_default
    distinct = _parse(table[column].values.tolist(), by_scaffold)
    found = [distinct[code] for code in table[column].codes]
    molecules = [x for x in found if isinstance(x, _Molecule)]
    reasons = {row: x for row, x in enumerate(found) if isinstance(x, str)}
    skipped = np.isin(np.arange(len(table)), list(reasons))
    _report_skipped(table, column, skipped, reasons)
    ids = table.as_given(id_column, slice(None))
    data = replace(
        _joined(Path(table.name).name.partition(".")[0], molecules),
        graph_ids=ids[~skipped],
        smiles=np.array([x.smiles for x in molecules], object),
        skipped={row: ids[row] for row in reasons},
        skip_reasons=reasons,
    )
    if options.label:
        for label in of_graphs.having("label"):  # the skipped rows' labels must not become classes
            table[label] = table[label].blanked(skipped)
        infer_labels(table, schema, "graphs")
        data = with_labels(data, table, of_graphs, schema.labels, np.flatnonzero(~skipped))
    return with_scaffolds(data, [x.scaffold for x in molecules]) if by_scaffold else data


def _parse(texts: list[str], scaffolds: bool) -> list[_Molecule | str]:
    """Each molecule, or why there is none."""
    chem, logs = import_extra("rdkit.Chem", "molecules"), import_extra("rdkit.rdBase", "molecules")
    murcko = import_extra("rdkit.Chem.Scaffolds.MurckoScaffold", "molecules")
    ogb = import_ogb("ogb.utils.features", "molecules")
    strict = chem.SmilesParserParams()
    strict.parseName = False  # or "CC O" would be ethane, named O

    def molecule(text: str) -> _Molecule | str:
        if not text:
            return _BLANK
        if text == chemistry.TOO_LARGE or len(text) > _CHARACTERS_PER_ATOM * MAX_ATOMS:
            return _TOO_LARGE
        if len(text) > MAX_ATOMS:  # counted before the search for rings, which is slow
            raw = chem.MolFromSmiles(text, sanitize=False)
            if raw is not None and raw.GetNumHeavyAtoms() > MAX_ATOMS:
                return _TOO_LARGE
        parsed = chem.MolFromSmiles(text, strict)
        if parsed is None or not parsed.GetNumAtoms():
            return _UNREADABLE
        try:
            atoms = [ogb.atom_to_feature_vector(atom) for atom in parsed.GetAtoms()]
            bonds = [
                [x.GetBeginAtomIdx(), x.GetEndAtomIdx(), *ogb.bond_to_feature_vector(x)] for x in parsed.GetBonds()
            ]
            smiles = chem.MolToSmiles(parsed)
            scaffold = murcko.MurckoScaffoldSmiles(mol=parsed, includeChirality=True) if scaffolds else ""
        except (ValueError, RuntimeError):  # a kind of bond that OGB has no code for, or no valid scaffold
            return _UNREADABLE
        return _Molecule(np.array(atoms, np.int16), np.array(bonds, np.int32).reshape(-1, 5), smiles, scaffold)

    with logs.BlockLogs():
        return [molecule(text) for text in texts]


def _report_skipped(table: Table, column: str, skipped: np.ndarray, reasons: dict[int, str]) -> None:
    """Training on a few of the rows is refused, as the column is likely the wrong one. Predicting for a few is not."""
    if not reasons:
        return
    faulty, (row, reason) = skipped & ~table[column].blank, next(iter(reasons.items()))
    if skipped.all() or (table.options.label and faulty.sum() > np.count_nonzero(~skipped)):
        row = int(faulty.argmax())
        table.fail(row, column, f"is no molecule: {reasons[row]}. Is this the column of SMILES? (See --smiles.)")
    warn(
        f"{table.name}, {table.unit} {listed(table.lines[skipped], 50)}: {len(reasons):,} rows have no molecule, and "
        f"are left out. The first is {table[column].cell(row)[:60]!r}: {reason}"
    )


def _joined(name: str, molecules: list[_Molecule]) -> Dataset:
    node_ptr = np.cumsum([0, *(len(x.atoms) for x in molecules)])
    bonds = np.concatenate([x.bonds for x in molecules])
    edges = bonds[:, :2].T + node_ptr[:-1].repeat([len(x.bonds) for x in molecules])
    features = coded_features("node", np.concatenate([x.atoms for x in molecules]))
    return Dataset.unlabelled(name, edges, features, node_ptr, coded_features("edge", bonds[:, 2:]))
