"""A schema is kept as a TOML file, which `egt inspect --write` writes and `--data` reads."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from egt_dgl.datasets.io.encode import ENCODERS, LABEL_ENCODERS
from egt_dgl.datasets.io.files import read_text, reading
from egt_dgl.datasets.io.registry import split_file
from egt_dgl.datasets.schema import CellFormat, ColumnSchema, Dialect, Schema, TableSchema
from egt_dgl.errors import InputError
from egt_dgl.settings import check_keys
from egt_dgl.utils.files import write_text

_HEADING = """\
# This file says how egt reads your tables. Edit it, and give it to: egt train --data {name}
# Paths start at this file's folder. Whatever you delete is inferred again; to leave a column out, ignore it.
#
# role: feature, label, ignore, time, split, id, reference, source, target, relation, graph, side or smiles
# type of a feature: {features}
# type of a label: {labels}
# A table or a column also takes: decimal, date_order, exact_case, censored and missing
"""
_FAULTS = {"extra_forbidden": "is not a setting of a schema", "model_type": 'must be like { role = "feature" }'}
_TABLE_KEYS = ("path", *Dialect.model_fields, *CellFormat.model_fields, "missing_ids")
_COLUMN_KEYS = ("role", "type", "references", "feature", *CellFormat.model_fields)


def read_schema(path: Path) -> Schema:
    """Read a schema file.

    Args:
        path: The TOML file.

    Returns:
        The schema, whose paths are absolute.
    """
    with reading(path):
        content = tomllib.loads(read_text(path, None)[0])
    check_keys(content, Schema.model_fields, str(path))
    try:
        schema = Schema.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = _FAULTS.get(fault["type"], fault["msg"])
        raise InputError(f"{path}: {'.'.join(map(str, fault['loc']))}: {cause}") from None
    folder = path.parent.absolute()
    for table in schema.tables.values():
        table.path = [str(folder / name) for name in table.path]
    if file := split_file(schema.split):
        schema.split = str(folder / file)
    return schema


def write_schema(schema: Schema, path: Path) -> None:
    """Write a schema file, with a line for each column and the notes as comments.

    Args:
        schema: A schema whose paths are absolute or start at the working folder.
        path: The TOML file.
    """

    def from_here(name: str) -> str:
        file, folder = Path(name).resolve(), path.parent.resolve()
        return Path(os.path.relpath(file, folder) if file.drive == folder.drive else file).as_posix()

    top = schema.model_dump(exclude={"tables"}, exclude_none=True)
    if split_file(schema.split):
        top["split"] = from_here(top["split"])
    heading = _HEADING.format(name=path.name, features=", ".join(ENCODERS), labels=", ".join(LABEL_ENCODERS))
    lines = [heading, *(f"{key} = {_toml(value)}" for key, value in top.items())]
    for name, table in schema.tables.items():
        settings, paths = _stated(table, _TABLE_KEYS), [from_here(x) for x in table.path]
        if paths:
            settings["path"] = paths[0] if len(paths) == 1 else paths
        lines += [
            "",
            f"[tables.{_key(name)}]{_comment('; '.join([*[f'{table.rows:,} rows'] * bool(table.rows), *table.notes]))}",
        ]
        lines += [f"{key} = {_toml(value)}" for key, value in settings.items()]
        lines += ["", f"[tables.{_key(name)}.columns]"]
        for title, column in table.columns.items():
            pairs = ", ".join(f"{key} = {_toml(value)}" for key, value in _stated(column, _COLUMN_KEYS).items())
            lines.append(
                f"{_key(title)} = {{{pairs and f' {pairs} '}}}{_comment(column.note * (column.note != column.type))}"
            )
    write_text(path, "\n".join(lines) + "\n")


def _stated(part: TableSchema | ColumnSchema, keys: tuple[str, ...]) -> dict[str, Any]:
    found = part.model_dump(include={*keys}, exclude_defaults=True)
    return {key: found[key] for key in keys if key in found}


def _toml(value: object) -> str:
    """Write a value on one line, which tomli-w does not do for lists. JSON's strings are TOML's, but for DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _comment(text: str) -> str:
    return text and "  # " + "".join(x if x.isprintable() else " " for x in text)
