"""The tables are opened, and their schema is completed: which holds the labels, and the keys and times of all."""

from pathlib import Path

from egt_dgl.datasets.ambiguity import AmbiguousInput
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.cells.dates import looks_like_dates
from egt_dgl.datasets.io.infer import keys as ends
from egt_dgl.datasets.io.infer.labels import infer_label_types
from egt_dgl.datasets.io.infer.splits import own_split, take_split_columns
from egt_dgl.datasets.io.options import TABLES
from egt_dgl.datasets.io.stated import StatedSource
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.relational.database import LABELS, TARGETS
from egt_dgl.datasets.relational.keys import HOW_TO_STATE, check_keys, infer_keys
from egt_dgl.datasets.relational.sources import Input, list_tables, open_input
from egt_dgl.datasets.relational.times import infer_times, is_calendar_time, reserve_times
from egt_dgl.datasets.schema import Schema, TableSchema, listed
from egt_dgl.errors import InputError, warn

_TYPE_OPTIONS = {"text": "text", "dates": "date", "categorical": "categorical", "numeric": "numeric"}


def find_inputs(source: StatedSource, folder: Path) -> tuple[Schema, dict[str, Input]]:
    """Return what the user states, and where each table is."""
    schema, stated = source.stated_schema(folder)
    inputs = {}
    if source.tables is not None and not str(getattr(source.tables, "name", "")).lower().endswith(".toml"):
        inputs = list_tables(source.tables, folder)
    if source.targets is not None:
        own = (folder / source.targets).resolve() if isinstance(source.targets, Path) else None
        inputs = {name: x for name, x in inputs.items() if not (isinstance(x.given, Path) and x.given.resolve() == own)}
        if TARGETS in inputs and source.trained is None:
            raise InputError(f"--tables has a table named {TARGETS}, which --targets would replace; give one of them")
        stated[TARGETS] = source.targets
    for name, given in stated.items():
        items = [folder / x if isinstance(x, Path) else x for x in (given if isinstance(given, tuple) else [given])]
        inputs[name] = Input(items, schema.tables.get(name, TableSchema()).sheet)
    if LABELS in inputs:
        raise InputError(f"--tables: the name {LABELS!r} is taken by the labels' own table; rename yours")
    if (trained := source.trained) is not None:
        if missing := [name for name in trained.tables if name not in inputs]:
            option = "--targets" if missing == [TARGETS] else f"the table {missing[0]}"
            raise InputError(f"the model was trained with {option}; give that too")
        inputs = {name: inputs[name] for name in trained.tables}
    return source.apply_to(schema, [name for name in inputs if name not in TABLES]), inputs


def open_tables(source: StatedSource, folder: Path) -> tuple[Schema, dict[str, Table], str | None]:
    """Return the schema, the tables with the role of every key and time, and the name of the table of targets."""
    schema, inputs = find_inputs(source, folder)
    trained, tables = source.trained, {}
    schema.task = "entity"
    for name, given in sorted(inputs.items(), key=lambda x: (x[0] == TARGETS, x[0])):
        stated = schema.tables.get(name, TableSchema())
        if name in TABLES and source.label:  # the options were stated for a graph's nodes, and are stated anew below
            stated.columns = {key: x for key, x in stated.columns.items() if x.role not in ("label", "time")}
        tables[name] = open_input(name, given, stated, trained.tables[name] if trained else None)
    asked = _table_of_targets(source, tables)
    if trained is not None:
        _check_as_trained(tables, trained)
        check_keys(tables)
    else:
        _state_options(source, tables, asked)
        if asked:
            _infer_split(tables[asked], schema)
        if source.edges is not None:
            _take_ends(tables, schema)
        reserve_times(tables, time := source.time or (asked and tables[asked].schema.first("time")))
        infer_keys(tables)
        _ignore_copies_of_the_label(tables)
        check_keys(tables)
        infer_times(tables, time)
    if asked:
        for name in tables[asked].schema.having("label"):
            tables[asked].schema.assign(None, name, **source.label_settings())
        infer_label_types(tables[asked], source.excluded_label_types)
        _check_targets(tables, asked, schema)
    return schema, tables, asked


def _table_of_targets(source: StatedSource, tables: dict[str, Table]) -> str | None:
    """Find the table whose rows are predicted, and give its label columns their role."""
    if source.trained is not None:
        found = [name for name, x in source.trained.tables.items() if x.having("label")]
    else:
        found = [TARGETS] if TARGETS in tables else [name for name, x in tables.items() if x.schema.having("label")]
    if source.label is None:
        return next(iter(found), None)
    labels = source.label
    if isinstance(labels, str) and names.key(labels.partition(":")[0]) in tables and ":" in labels:
        found, labels = [names.key(labels.partition(":")[0])], labels.partition(":")[2]
    found = found or [name for name, x in tables.items() if all(map(x.has, x.several(labels)))]
    if not found:
        raise InputError(
            f"none of the tables {listed(list(tables))} has a column {labels!r} for --label; see --targets"
        )
    if len(found) > 1:
        raise AmbiguousInput(
            f"the tables {listed(found)} all have a column {labels!r}; pass --label {found[0]}:{labels}"
        )
    table = tables[found[0]]
    columns = [table.column(x, "the label") for x in table.several(labels)]
    old = [x for x in table.schema.having("label") if x not in columns]
    table.schema.assign("ignore", *old, type=None, note="")
    for name in (x for x in columns if table.schema.role(x) != "label"):
        table.schema.assign("label", name, type=None, note="")
    return found[0]


def _state_options(source: StatedSource, tables: dict[str, Table], asked: str | None) -> None:
    """Write the options that name columns into the schema. A column is named alone, or as `table:column`."""

    def places(name: str, option: str) -> list[tuple[Table, str]]:
        owner, colon, rest = name.partition(":")
        if colon and names.key(owner) in tables:
            return [(tables[names.key(owner)], tables[names.key(owner)].column(rest, option))]
        found = [(x, str(x.find(name))) for x in tables.values() if x.has(name)]
        if not found:
            raise InputError(f"none of the tables {listed(list(tables))} has a column {name!r} for {option}")
        return [(x, column) for x, column in found if x.schema.role(column) != "label"]

    for option, kind in _TYPE_OPTIONS.items():
        for table, column in (x for name in getattr(source, option) for x in places(name, f"--{option}")):
            table.schema.assign(None, column, type=kind)
    for table, column in (x for name in source.ignore for x in places(name, "--ignore")):
        table.schema.assign("ignore", column, type=None, note="")
    if asked is None:
        return
    table = tables[asked]
    if source.time:
        column = table.column(source.time, "the time (--time)")
        table.schema.assign("ignore", *(x for x in table.schema.having("time") if x != column), note="")
        table.schema.assign("time", column, note="")
    for name, other in list(tables.items()) if asked == TARGETS else ():
        is_stated = bool(other.schema.columns)
        if (
            other is not table
            and not is_stated
            and {*table.columns} ^ {*other.columns} <= {*table.unnamed, *other.unnamed}
        ):
            table.notes.append(f"{name} is left out, as it is another table of targets")
            del tables[name]
    if source.id and asked == TARGETS:
        keys = [table.column(x, "the key (--id)") for x in table.several(source.id)]
        others = [x for x in table.unassigned if x not in (*keys, *own_split(table)) and x != table.find(source.split)]
        table.schema.assign("ignore", *(x for x in others if source.time or not looks_like_dates(table, x)))


def _infer_split(table: Table, schema: Schema) -> None:
    take_split_columns(table, schema)
    if schema.split is None and not table.schema.having("split"):
        table.schema.assign("split", *own_split(table), note="split (--split random ignores it)")
    elif schema.split and schema.split.lower() != "random":
        raise InputError(f"--split {schema.split}: targets are split by a column of their table, by time, or at random")


def _take_ends(tables: dict[str, Table], schema: Schema) -> None:
    """Make the two ends of `--edges` references, to the table of nodes or each to a table of its own values."""
    edges, nodes = tables["edges"], tables.get("nodes")
    stated = edges.schema.first("source"), edges.schema.first("target")
    if not any(stated) and all(named := names.user_and_item(edges.columns)):
        stated = named[0], named[1]
    pair = ends.choose_ends(edges, *stated, None, [x for x in edges.schema.columns if x not in stated])
    is_two_sided = names.may_be_two_kinds(*pair) if schema.bipartite is None else schema.bipartite
    if is_two_sided:
        edges.schema.assign("reference", pair[0], references=pair[0])
        edges.schema.assign("reference", pair[1], references=pair[1])
    for end in [x for x in pair if not is_two_sided or (nodes is not None and nodes.has(x))]:
        edges.schema.assign("reference", end, references="nodes")
        if nodes is not None and not nodes.schema.having("id"):
            wanted = edges.ids(pair[0]).append(edges.ids(pair[1])).unique()
            nodes.schema.assign("id", nodes.find(end) or ends.choose_id(nodes, wanted, list(nodes.schema.columns)))


def _ignore_copies_of_the_label(tables: dict[str, Table]) -> None:
    """Leave out a column of the entity's own row that is named like the label, as it holds the label's last value."""
    schema = tables[TARGETS].schema if TARGETS in tables else TableSchema()
    for parent in (tables.get(str(schema.columns[x].references)) for x in schema.having("reference")):
        for column in (x for x in schema.having("label") if parent is not None and x in parent.unassigned):
            assert parent is not None
            parent.schema.assign("ignore", column, note="ignored, as it is named like the label")


def _check_as_trained(tables: dict[str, Table], trained: Schema) -> None:
    for name, table in tables.items():
        if name != TARGETS and not len(table) and trained.tables[name].rows:
            warn(f"{table.name}: has no rows, but had {trained.tables[name].rows:,} in training; give the whole table")
        for role in ("id", "reference", "time"):
            for column in trained.tables[name].having(role):
                stated = trained.tables[name].columns[column]
                table.schema.assign(role, table.column(column, f"the {role}"), references=stated.references)


def _check_targets(tables: dict[str, Table], asked: str, schema: Schema) -> None:
    """Refuse targets that name no entity, or whose times cannot be compared with those of the tables."""
    table, time = tables[asked], tables[asked].schema.first("time")
    if not len(table):
        raise InputError(f"{table.name}: has no rows")
    if asked == TARGETS and not table.schema.having("reference"):
        raise InputError(
            f"{table.name}: none of its columns refers to a table. Name the key as the tables do, or state it as "
            f'[tables.targets.columns] KEY = {{ role = "reference", references = "TABLE" }}, {HOW_TO_STATE}'
        )
    dated = {name: (x, column) for name, x in tables.items() if (column := x.schema.first("time"))}
    if asked == TARGETS and time is None and dated and not table.is_for_model and schema.split is None:
        raise AmbiguousInput(
            f"{table.name}: has no column of dates, so each target would see all of {listed(list(dated))}. Name one in "
            "--time, or pass --split random if the labels are not about the time that the tables cover"
        )
    for other, column in dated.values() if time else ():
        if is_calendar_time(other, column) != is_calendar_time(table, str(time)):
            raise InputError(f"{other.about(column)} and {table.about(str(time))}: only one of them holds dates")
