"""The tables of a folder, a workbook, a SQLite or DuckDB file, a dictionary of DataFrames, or a heterograph."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from egt_dgl.datasets.io.files import reading
from egt_dgl.datasets.io.formats.sheets import sheet_names
from egt_dgl.datasets.io.names import key
from egt_dgl.datasets.io.parse import read_table
from egt_dgl.datasets.io.registry import suffix_of
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.relational.heterographs import heterograph_tables, is_heterograph
from egt_dgl.datasets.schema import TableSchema
from egt_dgl.errors import InputError

_WORKBOOKS = (".xlsx", ".xlsm")
_TABLE_FILES = (".csv", ".tsv", ".parquet", ".pq", *_WORKBOOKS)
_TABLE_NAMES = {
    "sqlite": "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite!_%' ESCAPE '!'",
    "duckdb": "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'main'",
}
_FOREIGN_KEYS = {
    "sqlite": 'SELECT min("from"), "table" FROM pragma_foreign_key_list(?) GROUP BY id HAVING count(*) = 1',
    "duckdb": "SELECT constraint_column_names[1], referenced_table FROM duckdb_constraints() WHERE table_name = ? "
    "AND constraint_type = 'FOREIGN KEY' AND len(constraint_column_names) = 1",
}


class Input(NamedTuple):
    """Where one table is.

    Attributes:
        given: A DataFrame, a path or a list of those.
        sheet: The table's name within a workbook or a database.
        declared: The roles that the source itself gives to the columns.
    """

    given: Any
    sheet: str | None = None
    declared: TableSchema = TableSchema()


def list_tables(tables: object, folder: Path) -> dict[str, Input]:
    """Return the tables that `--tables` names, each by its name in lower case.

    Args:
        tables: A folder, a file, a dictionary of DataFrames or paths, or a heterograph.
        folder: The folder at which relative paths start.
    """
    if is_heterograph(tables):
        found = [(name, Input(frame, declared=roles)) for name, frame, roles in heterograph_tables(tables)]
    elif isinstance(tables, Mapping) and all(isinstance(x, pd.DataFrame | str | PathLike) for x in tables.values()):
        found = [(str(name), Input(x if isinstance(x, pd.DataFrame) else folder / x)) for name, x in tables.items()]
    elif not isinstance(tables, Path):
        raise InputError("tables must be a folder, a workbook, a database, a dictionary of DataFrames or a heterograph")
    elif (path := folder / tables).is_dir():
        files = [x for x in sorted(path.iterdir()) if suffix_of(x) in _TABLE_FILES and x.name[0] not in ".~"]
        found = [table for file in files for table in _in_file(file)]
    elif path.exists():
        found = _in_file(path)
    else:
        raise InputError(f"{path}: no such file or folder")
    if not found:
        where = "tables" if isinstance(tables, Mapping) else tables
        raise InputError(f"{where}: holds no table; the files of a folder are read if they are CSV, Parquet or xlsx")
    names = pd.Index([key(name) for name, _ in found])
    if names.has_duplicates:
        raise InputError(f"--tables: two tables are named {names[names.duplicated()][0]!r}; rename or remove one")
    return {name: x for name, (_, x) in zip(names, found, strict=True)}


def _in_file(path: Path) -> list[tuple[str, Input]]:
    if engine := _engine(path):
        with reading(path), closing(_connect(path, engine)) as connection:
            return [
                (name, Input(path, name)) for (name,) in sorted(connection.execute(_TABLE_NAMES[engine]).fetchall())
            ]
    if suffix_of(path) in _WORKBOOKS and len(sheets := sheet_names(path)) > 1:
        return [(name, Input(path, name)) for name in sheets]
    return [(path.name[: path.name.lower().rfind(suffix_of(path))] or path.name, Input(path))]


def _engine(path: Path) -> str | None:
    """Tell a database by its first bytes, as such files go by many suffixes."""
    with reading(path), path.open("rb") as file:
        start = file.read(16)
    return "sqlite" if start == b"SQLite format 3\0" else "duckdb" if start[8:12] == b"DUCK" else None


def _connect(path: Path, engine: str) -> Any:
    if engine == "sqlite":
        return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
    import duckdb

    return duckdb.connect(path, read_only=True, config={"enable_external_access": False})


def open_input(name: str, source: Input, stated: TableSchema, trained: TableSchema | None) -> Table:
    """Parse one table. The foreign keys that a database declares count as stated.

    Args:
        name: The table's name.
        source: Where the table is.
        stated: What the user states of it.
        trained: Its schema in a saved model.
    """
    path = source.given[0] if isinstance(source.given, list) and len(source.given) == 1 else source.given
    engine = _engine(path) if isinstance(path, Path) else None
    if engine is None:
        columns = stated.columns if trained else source.declared.columns | stated.columns
        stated = stated.model_copy(update={"sheet": source.sheet or stated.sheet, "columns": columns})
        return read_table(name, path, stated, trained)
    inside = source.sheet or name
    query = 'SELECT * FROM "{}"'.format(inside.replace('"', '""'))
    with reading(path), closing(_connect(path, engine)) as connection:
        if engine == "sqlite":
            frame = pd.read_sql_query(query, connection, dtype_backend="numpy_nullable")
        else:
            frame = connection.sql(query).df()
        declared = [] if trained else connection.execute(_FOREIGN_KEYS[engine], [inside]).fetchall()
    table = read_table(name, frame, stated.model_copy(update={"sheet": None}), trained)
    table.name, table.schema.path, table.schema.sheet = f"{path}:{inside}", [str(path)], inside
    for column, parent in declared:
        if key(column) in table.unassigned:
            table.schema.assign("reference", key(column), references=key(parent))
    return table
