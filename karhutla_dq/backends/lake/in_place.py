"""Lets DuckDB read a lake table's data files itself. That is faster than the table's library, but not always right."""

import glob
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from karhutla_dq.backends.lake.store import Entry, LocalStore
from karhutla_dq.backends.lake.table import DataFile, LakeTable
from karhutla_dq.names import fold, quote
from karhutla_dq.sql.nodes import Literal

_FILE_NUMBER = "file_index"  # a column that DuckDB adds, unless a file has one of that name
_SAME_IN_PARQUET = {
    "large_string": "string",
    "string_view": "string",
    "large_binary": "binary",
    "binary_view": "binary",
}
_MOST_FOOTERS = 100_000


class _Footer(NamedTuple):
    path: str
    """With no link in it."""
    rows: int
    unlike: frozenset[str]
    """The table's columns that the file does not hold under their present names and types."""


_footers: dict[tuple[str, Entry, str], _Footer] = {}


def select_in_place(
    connection: duckdb.DuckDBPyConnection,
    table: LakeTable,
    types: Mapping[str, str],
    files: Sequence[DataFile],
    below: tuple[str, ...] = ("/",),
) -> str | None:
    """SQL for these columns of the files' rows. None unless they lie below those folders, and need no translation."""
    if not (files and table.reads_single_files and isinstance(table.store, LocalStore)):
        return None
    constant = [name for name in types if name in files[0].constants]
    stored, paths = {name: kind for name, kind in types.items() if name not in constant}, []
    for file in files:
        if file.has_deletes or not file.location.endswith(".parquet"):
            return None
        footer = _footer(table, file)
        if footer.rows != file.rows or footer.unlike & stored.keys() or not footer.path.startswith(below):
            return None
        paths.append(Literal(glob.escape(footer.path)).text)
    # Statistics leave NaN out, so a filter that trusted them would miss it.
    scan = "read_parquet([{}], can_have_nan = true, hive_partitioning = false)".format
    found = {row[0]: row[1] for row in connection.execute(f"DESCRIBE FROM {scan(paths[0])}").fetchall()}
    if not stored.items() <= found.items() or _FILE_NUMBER in map(fold, table.schema.names):
        return None
    values = {name: _by_file(connection, table, name, types[name], files) for name in constant}
    columns = (f"{values.get(name, quote(name))} AS {quote(name)}" for name in types)
    return f"SELECT {', '.join(columns)} FROM {scan(', '.join(paths))}"


def _by_file(
    connection: duckdb.DuckDBPyConnection, table: LakeTable, column: str, kind: str, files: Sequence[DataFile]
) -> str:
    """SQL for a partition's column, whose values are in the table's log."""
    values = pa.array(file.constants[column] for file in files).cast(table.schema.field(column).type)
    texts = connection.from_arrow(pa.table({"v": values})).select("CAST(v AS VARCHAR)").fetchall()
    listed = ", ".join("NULL" if text is None else Literal(text).text for (text,) in texts)
    return f"CAST([{listed}] AS {kind}[])[CAST({_FILE_NUMBER} AS BIGINT) + 1]"


def _footer(table: LakeTable, file: DataFile) -> _Footer:
    key = file.location, table.entries[file.location], table.schema_id
    if (footer := _footers.get(key)) is None:
        with table.errors(), pq.ParquetFile(file.location) as parquet:
            schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
        is_ambiguous = len({_FILE_NUMBER, *map(fold, schema.names)}) <= len(schema)
        fields = {} if is_ambiguous else {field.name: field for field in schema}
        unlike = frozenset(field.name for field in table.schema if not _is_plain(table, field, fields.get(field.name)))
        if len(_footers) >= _MOST_FOOTERS:
            _footers.clear()
        footer = _footers[key] = _Footer(os.path.realpath(file.location), rows, unlike)
    return footer


def _is_plain(table: LakeTable, wanted: pa.Field, stored: pa.Field | None) -> bool:
    if stored is None or pa.types.is_nested(stored.type):
        return False
    one, other = (_SAME_IN_PARQUET.get(str(field.type), str(field.type)) for field in (wanted, stored))
    return one == other and table.stores_plainly(wanted.name, stored)
