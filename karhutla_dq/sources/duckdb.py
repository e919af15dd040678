"""A DuckDB connection in this process."""

from typing import TYPE_CHECKING, Any

import duckdb

from karhutla_dq.errors import DataError
from karhutla_dq.names import fold
from karhutla_dq.rules.sql import Sql
from karhutla_dq.rules.types.queries import BATCH
from karhutla_dq.sources.source import QueryError

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_ROWS = 122_880  # one of DuckDB's row groups


class DuckDBSource:
    is_duckdb = True

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    def spell(self, select: Sql) -> str:
        return select.text

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        try:
            return self.connection.execute(sql).fetchall()
        except duckdb.Error as error:
            raise QueryError(str(error)) from None

    def stream(self, sql: str) -> "pa.RecordBatchReader":
        try:
            return self.connection.sql(sql).to_arrow_reader(_BATCH_ROWS)
        except duckdb.Error as error:
            raise QueryError(str(error)) from None

    def columns(self, relation: str) -> dict[str, str]:
        return {row[0]: row[1] for row in self.fetch(f"DESCRIBE SELECT * FROM {relation}")}

    def admit(self, sql: str) -> None:
        from karhutla_dq.sources.select import parse_select

        try:
            select = parse_select(sql)
        except DataError as error:
            raise QueryError(str(error)) from None
        # DuckDB would take an unknown name for a file or a Python variable.
        stored = self.fetch("SELECT table_name FROM duckdb_tables() UNION ALL SELECT view_name FROM duckdb_views()")
        known = {BATCH, *(fold(name) for (name,) in stored)}
        for table in select.tables:
            if fold(table.table) not in known:
                raise QueryError(f"there is no table {table.table!r}; write {{batch}} for the rows being validated")
