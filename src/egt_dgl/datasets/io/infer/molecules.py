"""A table of molecules gets its schema: the SMILES, the id, the labels, and the conditions of each measurement."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.cells.molecules import Molecule, are_smiles, molecules
from egt_dgl.datasets.io.cells.numbers import looks_numeric
from egt_dgl.datasets.io.encode import infer_types
from egt_dgl.datasets.io.encode.features import FEW_VALUES
from egt_dgl.datasets.io.encode.labels import BINARY, label_words
from egt_dgl.datasets.io.infer.labels import infer_label_types
from egt_dgl.datasets.io.infer.splits import infer_split, own_split
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import Schema, listed
from egt_dgl.errors import warn


def infer_molecule_schema(table: Table, schema: Schema, excluded_labels: Collection[str] = ()) -> None:
    """Complete the table's schema, and blank the labels of the rows that have no molecule.

    Args:
        table: The table of molecules.
        schema: The schema, whose `split` may name columns of the table.
        excluded_labels: The types of label that the user has ruled out.
    """
    if smiles_column(table) is None:
        purpose = "the molecules (--smiles); graphs that are not molecules need --edges and --nodes"
        table.schema.assign("smiles", table.column("smiles", purpose))
    if not table.schema.having("id"):
        free = table.unassigned + table.schema.having("ignore") * table.is_for_model
        free = [x for x in free if not table.type_of(x) and names.is_like_an_id(x)]
        whole = [x for x in free if len(table[x].distinct) == len(table) and not table[x].blank.any()]
        table.schema.assign("id", *sorted(whole, key=lambda x: not names.is_id(x))[:1])
    if labels := table.schema.having("label"):
        infer_split(table, schema, is_feature=False)
    found = row_molecules(table, schema)
    skipped = np.array([isinstance(x, str) for x in found], bool)
    _report_skipped(table, found, skipped)
    for label in labels:  # the skipped rows' labels must not become classes
        table[label] = table[label].blanked(skipped)
    infer_label_types(table, excluded_labels)
    if not table.is_for_model:
        _infer_conditions(table, pd.factorize(np.array([getattr(x, "smiles", None) for x in found], object))[0])
    infer_types(table, table.schema.features)


def smiles_column(table: Table) -> str | None:
    """Return the column of the molecules, which may be their id too."""
    ids = [x for x in table.schema.having("id") if table.schema.columns[x].type == "smiles"]
    return table.schema.first("smiles") or next(iter(ids), None)


def splits_by_scaffold(table: Table, schema: Schema) -> bool:
    """Return whether the molecules are split by scaffold, as they are unless another split is stated or found."""
    is_default = str(schema.split or "scaffold").lower() == "scaffold" and not table.schema.having("split", "time")
    return is_default and bool(table.schema.having("label")) and not table.is_for_model


def row_molecules(table: Table, schema: Schema) -> list[Molecule | str]:
    """Return each row's molecule, or why it has none."""
    column = str(smiles_column(table))
    distinct = molecules(table, column, splits_by_scaffold(table, schema))
    return [distinct[code] for code in table[column].codes]


def _report_skipped(table: Table, found: list[Molecule | str], skipped: np.ndarray) -> None:
    """Warn of rows without a molecule. Training on a few of the rows is refused, as the column is likely wrong."""
    if not skipped.any():
        return
    column, row = str(smiles_column(table)), int(skipped.argmax())
    faulty, is_training = skipped & ~table[column].blank, table.schema.having("label") and not table.is_for_model
    if skipped.all() or (is_training and faulty.sum() > np.count_nonzero(~skipped)):
        row = int(faulty.argmax())
        table.fail(row, column, f"is not a molecule: {found[row]}. Is this the column of SMILES? (See --smiles.)")
    warn(
        f"{table.name}, {table.unit} {listed(table.lines[skipped], 50)}: {skipped.sum():,} rows have no molecule, and "
        f"are left out. The first is {table[column].cell(row)[:60]!r}: {found[row]}"
    )


def _infer_conditions(table: Table, molecule: np.ndarray) -> None:
    """Make features of the columns that are named by the user, or that hold the conditions of each measurement.

    Other columns are often further measurements, which would give the label away and are unknown for a new molecule.
    So a column counts only if it is named like a condition, or if molecules are repeated with other settings in it.
    `molecule` numbers each row's molecule.
    """
    repeats, unwanted = len(table) - len(np.unique(molecule)), {*own_split(table), *table.row_indices}
    for name in table.unassigned:
        cells = table[name]
        if table.type_of(name):
            table.schema.assign("feature", name)
            continue
        if name in unwanted or len(cells.distinct) < 2:
            continue
        is_named = names.is_condition(table.title(name))
        if not is_named and 3 * repeats >= len(table):
            settings = len(np.unique(molecule.astype(np.int64) * len(cells.distinct) + cells.codes))
            is_setting = 2 * (settings - len(table) + repeats) >= repeats  # it tells most repeats apart
        else:
            is_setting = False
        if (is_named or is_setting) and not cells.is_whole and are_smiles(cells.values):
            table.schema.assign("feature", name, type="smiles")
        elif is_named or (is_setting and _has_few_levels(table, name)):
            table.schema.assign("feature", name)
        else:
            table.schema.assign("ignore", name, note="ignored (--numeric, --categorical or --smiles includes it)")


def _has_few_levels(table: Table, column: str) -> bool:
    """Return whether a column holds settings that were chosen, and not values or outcomes that were measured."""
    count = len(table[column].distinct)
    if {*label_words(table, column)} <= {*BINARY} or 4 * count > len(table):
        return False
    return count <= FEW_VALUES or not looks_numeric(table, column)
