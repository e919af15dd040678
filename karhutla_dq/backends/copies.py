"""Validates a database that rules cannot be pushed down to, on a copy of the columns that they read.

The copy is a temporary Parquet file, written a batch at a time, so a longer table needs no more memory.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.remote import of_one_rule
from karhutla_dq.backends.source import Dataset
from karhutla_dq.errors import DataError
from karhutla_dq.names import DEFAULT_CATALOG, DEFAULT_SCHEMA, quote
from karhutla_dq.readers.load import LOADED, Load, file_list
from karhutla_dq.sql.dialects import require_no_order
from karhutla_dq.sql.nodes import BATCH, Sql

_MEMORY = "1GB"  # DuckDB spills what is over it to disk


class Copy(NamedTuple):
    names: list[str]
    """Of all the table's columns."""
    types: Mapping[str, str] = {}
    """Those that the database declares, where the file holds a column in a wider one."""
    typed: bool = True


CopyTable = Callable[[tuple[str, ...], Callable[[str], bool], Path], Copy]
"""Writes the wanted columns of the table of that name to a file."""


def write_parquet(rows: pa.RecordBatchReader, path: Path) -> None:
    with pq.ParquetWriter(path, rows.schema, use_dictionary=False) as writer:
        for batch in rows:
            writer.write_batch(batch)


def read_copy(load: Load, copy_table: CopyTable, parts: tuple[str, ...]) -> Dataset:
    if not os.environ.get("KARHUTLA_MEMORY_LIMIT"):
        load.run(f"SET memory_limit = '{_MEMORY}'")
    copy = copy_table(parts, load.wants, path := load.temporary_file())
    load.run(f"CREATE VIEW {LOADED} AS FROM read_parquet({file_list([path])})")
    local = load.dataset(load.distinct_names(copy.names), typed=copy.typed)
    types = local.source.columns(local.relation) | dict(copy.types)
    return Dataset(_Copies(load, copy_table), local.relation, load.label, copy.typed, types)


class _Copies(DuckDBSource):
    """Custom SQL is DuckDB's here, and each other table that it names is copied whole."""

    def __init__(self, load: Load, copy_table: CopyTable) -> None:
        super().__init__(load.connection)
        self._load = load
        self._copy_table = copy_table
        self._copied: set[tuple[str, ...]] = set()

    def spell(self, select: Sql) -> str:
        with of_one_rule():
            require_no_order(select, "A database")
        return super().spell(select)

    def admit(self, sql: str) -> None:
        from karhutla_dq.sql.select import parse_select

        with of_one_rule():
            for table in parse_select(sql).tables:
                if table.table != BATCH and table.key not in self._copied:
                    self._copy(table.catalog, table.schema, table.table)
                    self._copied.add(table.key)
        super().admit(sql)

    def _copy(self, catalog: str, schema: str, table: str) -> None:
        if catalog != DEFAULT_CATALOG:
            raise DataError(f"name {table} as table or schema.table")
        parts = (table,) if schema == DEFAULT_SCHEMA else (schema, table)
        self._copy_table(parts, lambda _: True, path := self._load.temporary_file())
        self.fetch(f"CREATE SCHEMA IF NOT EXISTS {quote(schema)}")
        self.fetch(f"CREATE VIEW {quote(schema)}.{quote(table)} AS FROM read_parquet({file_list([path])})")
