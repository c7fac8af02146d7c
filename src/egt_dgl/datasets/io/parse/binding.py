"""The columns that a user or a saved model names are matched with those of a parsed table."""

from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import INDEX, CellFormat, ColumnSchema, TableSchema
from egt_dgl.errors import InputError

_PURPOSES = {
    None: "a feature",
    "feature": "a feature",
    "ignore": "--ignore",
    "source": "an edge's end",
    "target": "an edge's end",
    "smiles": "the molecules (--smiles)",
    "graph": "the node's graph (--graph)",
}


def bind_columns(table: Table, stated: TableSchema, trained: TableSchema | None) -> None:
    """Write what is known of each column into `table.schema`, under the name that the column has in this table.

    Args:
        table: The parsed table.
        stated: What the user states. The table must have each of its columns.
        trained: The table's schema in a saved model. Only its features must be there.
    """
    for name, column in stated.columns.items():
        if (name == INDEX or not (column.role or column.type)) and not table.has(name):  # an index is added later
            continue
        purpose = _PURPOSES.get(column.role, f"the {column.role}")
        for part in table.several(name) if column.role == "label" else [name]:
            found = table.column(part, purpose)
            table.schema.assign(column.role, found, **column.model_dump(exclude={"role"}, exclude_defaults=True))
    if trained is not None:
        table.is_for_model = True
        _bind_trained(table, trained)
    for name in table.columns:
        words = table.setting(name, "missing")
        if words and table.schema.role(name) != "label":
            table[name] = table[name].blanked(table.row_ids(name).isin(table.keys(words)))


def _bind_trained(table: Table, trained: TableSchema) -> None:
    schema, named = table.schema, {column.role for column in table.schema.columns.values()}
    labels = schema.having("label")
    if (
        labels and trained.having("label") and not {*labels} <= {*trained.having("label")}
    ):  # the user names other columns in place of the model's
        if len(labels) != len(trained.having("label")):
            raise InputError(f"{table.name}: the model has {len(trained.having('label'))} label columns; see --label")
        renamed = dict(zip(trained.having("label"), labels, strict=True))
    else:
        renamed = {name: name for name in labels}
    is_alike = {*table.columns} <= {*trained.columns}  # else a column without a title may be another one
    has_ends = all(map(table.has, trained.having("source", "target")))
    for name, column in trained.columns.items():
        is_feature = column.role in ("feature", "relation") or column.feature
        found = table.column(name, "a feature") if is_feature else renamed.get(name) or table.find(name)
        own = schema.columns.get(str(found)) or ColumnSchema()
        is_replaced = column.role in named and column.role not in ("reference", own.role)
        is_misplaced = found in table.unnamed and not is_alike
        is_half = column.role in ("source", "target") and not has_ends
        if found is None or (not is_feature and (is_replaced or is_misplaced or is_half)):
            continue
        if not is_feature and own.role not in (None, column.role):
            continue
        if (
            mark := column.decimal
            or column.date_order
            or (trained.date_order if column.type == "date" else trained.decimal)
        ):
            table.formats[found] = mark
        settings = {x: getattr(own, x) for x in CellFormat.model_fields}
        for x in ("exact_case", "censored", "missing"):
            if table.setting(found, x) is None:
                settings[x] = getattr(trained, x) if getattr(column, x) is None else getattr(column, x)
        role = "ignore" if column.role == "split" else column.role
        table.saved_as[found] = name
        schema.columns[found] = column.model_copy(update={**settings, "role": role, "note": ""})
    if schema.missing_ids is None:
        schema.missing_ids = trained.missing_ids
