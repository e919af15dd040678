"""Reads a table of a DuckDB file, or of a connection that the user holds."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.source import Dataset, QueryError, uncollated
from karhutla_dq.environment import MEMORY_LIMIT
from karhutla_dq.errors import DataError
from karhutla_dq.names import TableName, did_you_mean, fold, quote, split_name
from karhutla_dq.readers.load import Load
from karhutla_dq.readers.scratch import literal

if TYPE_CHECKING:
    import pyarrow as pa

# In the order in which DuckDB resolves a bare name.
_TABLES = """
FROM (
    SELECT database_name, schema_name, table_name FROM duckdb_tables()
    UNION ALL SELECT database_name, schema_name, view_name FROM duckdb_views() WHERE NOT internal
)
ORDER BY database_name <> 'temp', database_name <> current_database(), schema_name <> current_schema(), 1, 2, 3
"""
# DuckDB shows a collation nowhere but in the statement that made the table or view.
_COLLATIONS = """
SELECT count(*) > 0, current_setting('default_collation') <> ''
FROM (SELECT sql FROM duckdb_tables() UNION ALL SELECT sql FROM duckdb_views() WHERE NOT internal)
WHERE sql ILIKE '%collate%'
"""


def read_database(load: Load, path: Path, table: str | None) -> Dataset:
    # The name that DuckDB itself would give it, so that views and custom SQL which spell the catalog still work.
    name = path.name.lstrip(".").partition(".")[0]
    catalog = quote(f"{name}_db" if fold(name) in ("memory", "main", "temp", "system", "") else name)
    # Mapping spares a copy of each block, but the mapped pages would escape a memory limit.
    mapped = "" if MEMORY_LIMIT.value else ", IO_MODE 'MMAP'"
    try:
        load.run(f"ATTACH {literal(path.absolute())} AS {catalog} (TYPE duckdb, READ_ONLY{mapped}); USE {catalog}")
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        if "Unique file handle conflict" in cause:
            cause = "this process has it open already. Validate that connection instead of the path."
        elif "lock" in cause:
            cause = "it is locked by a program that has it open for writing. Close that program, or validate a copy."
        raise DataError(f"{path} cannot be opened: {cause}") from None
    return _dataset(load.connection, _find(_tables(load.connection), table, load.label), load.label)


def read_connection(load: Load, connection: duckdb.DuckDBPyConnection, table: str | None) -> Dataset:
    tables = _tables(connection)
    found = _find(tables, table, "The connection")
    if connection.execute("SELECT txid_current()").fetchall() != connection.execute("SELECT txid_current()").fetchall():
        return _dataset(connection, found)
    source = _TransactionCopy(load, connection, tables)
    source.copy(found)
    return Dataset(source, found.sql, found.table)


def _tables(connection: duckdb.DuckDBPyConnection) -> list[TableName]:
    return [TableName(*row) for row in connection.execute(_TABLES).fetchall()]


def _find(tables: list[TableName], wanted: str | None, holder: str) -> TableName:
    names = [table.table if table.schema == "main" else f"{table.schema}.{table.table}" for table in tables]
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    if not tables:
        raise DataError(f"{holder} has no tables")
    if wanted is None:
        if len(tables) > 1:
            raise DataError(f"{holder} has several tables: {listed}. Name one with --table (in Python, table=).")
        return tables[0]
    parts = tuple(map(fold, split_name(wanted)))
    for table in tables:
        catalog, _, name = table.key
        if parts in (table.key[-len(parts) :], (catalog, name)) or fold(wanted) == name:
            return table
    raise DataError(f"{holder} has no table {wanted!r}.{did_you_mean(wanted, names) or f' It has: {listed}.'}")


def _dataset(connection: duckdb.DuckDBPyConnection, table: TableName, file: str | None = None) -> Dataset:
    source = DuckDBSource(connection, private=file is not None, home=table.catalog)
    try:
        types = source.columns(table.sql)
    except QueryError as error:
        raise DataError(f"{table.table} cannot be read: {error.cause}") from None
    [(named, has_default)] = connection.execute(_COLLATIONS).fetchall()
    relation = uncollated(table.sql, types, has_default=has_default) if named or has_default else table.sql
    return Dataset(source, relation, f"{table.table} in {file}" if file else table.table, types=types)


class _TransactionCopy(DuckDBSource):
    """Runs queries on copies of the tables that they name.

    Any error aborts DuckDB's open transaction, so a rule that cannot be evaluated would cost the user the work that
    they have not committed. On their connection only `SELECT *` ever runs.
    """

    def __init__(self, load: Load, original: duckdb.DuckDBPyConnection, tables: list[TableName]) -> None:
        super().__init__(load.connection)
        self._original = original
        self._uncopied = list(tables)
        [(catalog, schema, zone)] = original.execute(
            "SELECT current_database(), current_schema(), current_setting('TimeZone')"
        ).fetchall()
        self._make_schema(catalog, schema)
        load.run(f"USE {quote(catalog)}.{quote(schema)}; SET TimeZone = {literal(zone)}")

    def _make_schema(self, catalog: str, schema: str) -> None:
        if catalog != "temp":
            self.connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {quote(catalog)}")
            self.connection.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(catalog)}.{quote(schema)}")

    def copy(self, table: TableName) -> None:
        self._uncopied.remove(table)
        self._make_schema(table.catalog, table.schema)
        original = DuckDBSource(self._original)
        columns = ", ".join(f"{quote(name)} {kind}" for name, kind in original.columns(table.sql).items())
        self.connection.execute(f"CREATE {'TEMP' if table.catalog == 'temp' else ''} TABLE {table.sql} ({columns})")
        self.connection.register("karhutla_stream", original.stream(f"FROM {table.sql}"))
        self.connection.execute(f"INSERT INTO {table.sql} FROM karhutla_stream")

    def _copy_for(self, sql: str) -> None:
        if self._uncopied:
            named = _words(sql)
            for table in [table for table in self._uncopied if fold(table.table) in named]:
                self.copy(table)

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        self._copy_for(sql)
        return super().fetch(sql)

    def stream(self, sql: str) -> "pa.RecordBatchReader":
        self._copy_for(sql)
        return super().stream(sql)


def _words(sql: str) -> set[str]:
    """Every word that could be a table's name."""
    return {fold(bare or quoted.replace('""', '"')) for quoted, bare in re.findall(r'"((?:[^"]|"")*)"|(\w+)', sql)}
