"""Compute a molecule's descriptors and fingerprints, to the same values under every version of RDKit."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from egt_dgl.errors import import_extra

BITS = 2048
_PROPERTIES = (
    *("amw", "lipinskiHBA", "lipinskiHBD", "NumRotatableBonds", "NumHBD", "NumHBA", "NumHeteroatoms", "NumAmideBonds"),
    *("FractionCSP3", "NumRings", "NumAromaticRings", "NumAliphaticRings", "NumSaturatedRings", "NumHeterocycles"),
    *("labuteASA", "tpsa", "CrippenClogP", "CrippenMR", "chi0v", "chi1v", "hallKierAlpha", "kappa1", "kappa2"),
)
# RDKit has changed how it counts acceptors, rotatable bonds and rings, so these patterns define them here.
_PATTERNS = {
    "acceptors": "[$([O,S;v2;!$([*;H1]*=[O,N,P,S])]),$([O,S;-]),$([N;v3;!$(N*=!@[O,N,P,S])]),$([nH0X2,o,s;+0])]",
    "rotatable": "[!D1;!$(*#*)]-&!@[!D1;!$(*#*)]",
    "ring": "*@*",
    "aromatic": "*:*",
    "single": "*-&@*",
    "carbon": "[#6]@[#6]",
}


@lru_cache(1)
def molecule_descriptors(smiles: tuple[str, ...], rdkit_counts: bool = False) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Return each molecule's numeric descriptors, and the counts of its Morgan fingerprint and MACCS keys.

    Args:
        smiles: The molecules, as RDKit wrote them.
        rdkit_counts: Take RDKit's own counts, which a saved model may have been trained on.
    """
    names = "Chem", "Chem.rdMolDescriptors", "Chem.rdFingerprintGenerator", "rdBase"
    chem, rd, generators, logs = (import_extra(f"rdkit.{name}", "molecules") for name in names)
    properties, morgan = rd.Properties(list(_PROPERTIES)), generators.GetMorganGenerator(radius=2, fpSize=BITS)
    patterns = {name: chem.MolFromSmarts(text) for name, text in _PATTERNS.items()}
    numbers, rows, bits, counts = [], [], [], []
    with logs.BlockLogs():
        for row, text in enumerate(smiles):
            if (molecule := chem.MolFromSmiles(text)) is None:
                # RDKit cannot find double bonds for a few aromatic systems that it wrote itself. They stay as written.
                molecule, steps = chem.MolFromSmiles(text, sanitize=False), chem.SanitizeFlags
                molecule.UpdatePropertyCache(strict=False)
                chem.SanitizeMol(
                    molecule, steps.SANITIZE_SYMMRINGS | steps.SANITIZE_SETCONJUGATION | steps.SANITIZE_SETHYBRIDIZATION
                )
            values = dict(zip(_PROPERTIES, properties.ComputeProperties(molecule), strict=True))
            values |= {} if rdkit_counts else _stable_counts(molecule, patterns)
            surfaces = [*rd.SlogP_VSA_(molecule), *rd.SMR_VSA_(molecule), *rd.PEOE_VSA_(molecule)]
            numbers.append(np.array([*values.values(), *surfaces], np.float32))
            found = morgan.GetCountFingerprint(molecule).GetNonzeroElements()
            found |= {BITS + key: 1 for key in rd.GetMACCSKeysFingerprint(molecule).GetOnBits()}
            rows += [row] * len(found)
            bits += found
            counts += found.values()
    matrix = sparse.csr_matrix((counts, (rows, bits)), (len(smiles), BITS + 167), np.float32)
    return np.nan_to_num(np.stack(numbers), posinf=0, neginf=0), matrix


def _stable_counts(molecule: Any, patterns: dict[str, Any]) -> dict[str, int]:
    """Count by `_PATTERNS`. Rings are independent cycles, whose number depends on no choice among equal rings."""
    found = {name: molecule.GetSubstructMatches(pattern, maxMatches=10**6) for name, pattern in patterns.items()}
    rings, aromatic, saturated, carbon = (_cycles(found[name]) for name in ("ring", "aromatic", "single", "carbon"))
    return {
        "NumHBA": len(found["acceptors"]),
        "NumRotatableBonds": len(found["rotatable"]),
        "NumRings": rings,
        "NumAromaticRings": aromatic,
        "NumAliphaticRings": rings - aromatic,
        "NumSaturatedRings": saturated,
        "NumHeterocycles": rings - carbon,
    }


def _cycles(bonds: tuple[tuple[int, int], ...]) -> int:
    """Count the bonds that close a cycle."""
    component: dict[int, set[int]] = {}
    count = 0
    for first, second in bonds:
        one, other = component.setdefault(first, {first}), component.setdefault(second, {second})
        if one is other:
            count += 1
        else:
            one |= other
            component |= dict.fromkeys(other, one)
    return count
