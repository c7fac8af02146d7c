"""The columns that a user or a saved model names are matched with those of a parsed table."""

from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import INDEX, CellFormat, TableSchema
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
    """Give each column of the model its role, its type and its cell format, unless the user states another."""
    for name, found in _find_trained(table, trained).items():
        column, settings = trained.columns[name], {}
        for setting in CellFormat.model_fields:
            own, before = table.setting(found, setting), getattr(column, setting)
            before = getattr(trained, setting) if before is None else before
            if setting not in ("decimal", "date_order"):
                own = before if own is None else own
            elif before and (setting == "date_order") == (column.type == "date"):
                table.formats[found] = before  # a new file may show another, so this only settles what it leaves open
            settings[setting] = own
        role = "ignore" if column.role == "split" else column.role
        table.schema.columns[found] = column.model_copy(update={**settings, "role": role, "note": ""})
        table.saved_as[found] = name
    if table.schema.missing_ids is None:
        table.schema.missing_ids = trained.missing_ids


def _find_trained(table: Table, trained: TableSchema) -> dict[str, str]:
    """Return this table's name for each of the model's columns. A key that is not found is inferred anew."""
    found = {name: table.column(name, "a feature") for name in (*trained.features, *trained.having("relation"))}
    labels, own_labels = trained.having("label"), table.schema.having("label")
    if labels and own_labels and not {*own_labels} <= {*labels}:
        if len(own_labels) != len(labels):
            raise InputError(f"{table.name}: the model has {len(labels)} label columns; see --label")
        found |= dict(zip(labels, own_labels, strict=True))
    stated_roles = {column.role for column in table.schema.columns.values()} - {"ignore", "reference"}
    if not all(map(table.has, trained.having("source", "target"))):  # one end alone says nothing
        stated_roles |= {"source", "target"}
    has_same_columns = {*table.columns} <= {*trained.columns}  # else a column without a title may be another one
    for name, column in trained.columns.items():
        own = table.find(name)
        if own is not None and (has_same_columns or own not in table.unnamed):
            role = table.schema.role(own)
            if role == column.role or (role is None and column.role not in stated_roles):
                found.setdefault(name, own)
    return {name: found[name] for name in trained.columns if name in found}
