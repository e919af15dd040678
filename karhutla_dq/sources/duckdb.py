"""A DuckDB connection in this process."""

from typing import TYPE_CHECKING, Any

import duckdb

from karhutla_dq.sources.source import QueryError

if TYPE_CHECKING:
    import pyarrow as pa


class DuckDBSource:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        try:
            return self.connection.execute(sql).fetchall()
        except duckdb.Error as error:
            raise QueryError(str(error)) from None

    def stream(self, sql: str) -> "pa.RecordBatchReader":
        try:
            return self.connection.sql(sql).to_arrow_reader()
        except duckdb.Error as error:
            raise QueryError(str(error)) from None

    def columns(self, relation: str) -> dict[str, str]:
        return {row[0]: row[1] for row in self.fetch(f"DESCRIBE SELECT * FROM {relation}")}
