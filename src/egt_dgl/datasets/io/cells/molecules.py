"""Read cells of SMILES as molecules, through RDKit, with OGB's atom and bond features."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from egt_dgl.datasets.io.cells.numbers import is_missing
from egt_dgl.datasets.io.formats import chemistry
from egt_dgl.datasets.io.formats.ogb import import_ogb
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.limits import MAX_ATOMS
from egt_dgl.errors import import_extra

DESCRIPTORS = ("weight", "logp", "polar area")
_BLANK, _UNREADABLE = "the SMILES is blank", "RDKit cannot read the molecule"
_TOO_LARGE = f"the molecule has more than {MAX_ATOMS:,} atoms, which is the limit"
_CHARACTERS_PER_ATOM = 10  # no real SMILES needs more
_CHIRAL_TAG = 1  # the place of that feature among an atom's


class Molecule(NamedTuple):
    """A molecule holds its atoms and bonds in the order in which its SMILES lists them.

    Attributes:
        atoms: `[atoms, 9]` OGB's codes.
        bonds: `[bonds, 5]` the two atoms, and then OGB's codes.
        smiles: The canonical SMILES.
        scaffold: The Murcko scaffold, if it was asked for.
        order: The atoms in the order of the canonical SMILES.
        chirality: Each atom's code by its CIP label: 1 for R, 2 for S, 3 for another centre and 0 for none.
    """

    atoms: np.ndarray
    bonds: np.ndarray
    smiles: str
    scaffold: str
    order: np.ndarray
    chirality: np.ndarray

    def canonical(self) -> "Molecule":
        """Return the same molecule in a form that does not depend on how its SMILES was written.

        OGB's chiral tag says whether an atom's neighbours run clockwise in the order in which they were written, so
        the CIP label takes its place.
        """
        atoms, bonds = self.atoms.copy(), self.bonds.copy()
        atoms[:, _CHIRAL_TAG], bonds[:, :2] = self.chirality, np.argsort(self.order)[bonds[:, :2]]
        return self._replace(atoms=atoms[self.order], bonds=bonds)


def molecules(table: Table, column: str, scaffolds: bool) -> list[Molecule | str]:
    """Return the molecule of each of the column's distinct cells, or why there is none."""
    chem, ogb = import_extra("rdkit.Chem", "molecules"), import_ogb("ogb.utils.features", "molecules")
    murcko = import_extra("rdkit.Chem.Scaffolds.MurckoScaffold", "molecules")

    def molecule(parsed: Any) -> Molecule:
        atoms = [ogb.atom_to_feature_vector(atom) for atom in parsed.GetAtoms()]
        bonds = [[x.GetBeginAtomIdx(), x.GetEndAtomIdx(), *ogb.bond_to_feature_vector(x)] for x in parsed.GetBonds()]
        smiles, order = chem.MolToSmiles(parsed), parsed.GetPropsAsDict(True, True)["_smilesAtomOutputOrder"]
        scaffold = murcko.MurckoScaffoldSmiles(mol=parsed, includeChirality=True) if scaffolds else ""
        chirality = np.zeros(len(atoms), np.int8)
        for index in (index for index, codes in enumerate(atoms) if codes[_CHIRAL_TAG]):
            label = parsed.GetAtomWithIdx(index).GetPropsAsDict(True, True).get("_CIPCode")
            chirality[index] = {"R": 1, "S": 2}.get(label, 3)
        arrays = np.array(atoms, np.int16), np.array(bonds, np.int32).reshape(-1, 5)
        return Molecule(*arrays, smiles, scaffold, np.array(list(order), np.int32), chirality)

    if column not in table.parsed:
        table.parsed[column] = _each_molecule(table[column].values, molecule)
    return table.parsed[column]


def substructures(table: Table, column: str) -> list[tuple[list[float], dict[int, int]] | None]:
    """Return the `DESCRIPTORS` and the counts of circular substructures for each distinct cell, or None for a blank."""
    of = import_extra("rdkit.Chem.rdMolDescriptors", "molecules")
    morgan = import_extra("rdkit.Chem.rdFingerprintGenerator", "molecules").GetMorganGenerator(radius=2)

    def describe(parsed: Any) -> tuple[list[float], dict[int, int]]:
        values = [of.CalcExactMolWt(parsed), of.CalcCrippenDescriptors(parsed)[0], of.CalcTPSA(parsed)]
        return np.round(values, 6).tolist(), morgan.GetSparseCountFingerprint(parsed).GetNonzeroElements()

    cells = table[column]
    found = _each_molecule(cells.values, describe)
    wrong = np.array([isinstance(x, str) for x in found], bool) & ~is_missing(cells.values)
    table.refuse(wrong[cells.codes], column, "is not a SMILES", "correct it, or name the column in --categorical")
    return [None if isinstance(x, str) else x for x in found]


def are_smiles(values: np.ndarray) -> bool:
    """Return whether RDKit reads each of the cells that are not missing."""
    values = values[~is_missing(values)]
    return len(values) > 0 and all(x is True for x in _each_molecule(values, lambda _: True))


def _each_molecule(texts: np.ndarray, describe: Callable[[Any], Any]) -> list[Any]:
    """Apply a function to each text's RDKit molecule. Where there is none, give the reason as a string."""
    chem, logs = import_extra("rdkit.Chem", "molecules"), import_extra("rdkit.rdBase", "molecules")
    strict = chem.SmilesParserParams()
    strict.parseName = False  # or "CC O" would be ethane, named O

    def one(text: str) -> Any:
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
        if ":" in text:  # atom maps only number the atoms, but would change the canonical SMILES
            for atom in parsed.GetAtoms():
                atom.SetAtomMapNum(0)
            chem.AssignStereochemistry(parsed, cleanIt=True, force=True)
        try:
            return describe(parsed)
        except (ValueError, RuntimeError):  # a kind of bond that OGB has no code for, or no valid scaffold
            return _UNREADABLE

    # RDKit's newer perception, which an environment variable or a later version turns on, gives no R, S, E or Z.
    was_legacy = chem.GetUseLegacyStereoPerception()
    chem.SetUseLegacyStereoPerception(True)
    try:
        with logs.BlockLogs():
            return [one(text) for text in texts]
    finally:
        chem.SetUseLegacyStereoPerception(was_legacy)
