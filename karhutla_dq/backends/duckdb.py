"""A DuckDB connection in this process."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import duckdb

from karhutla_dq.backends.source import LANES, LongRows, QueryError, duckdb_error
from karhutla_dq.errors import DataError
from karhutla_dq.names import fold, quote
from karhutla_dq.sql.nodes import BATCH, Sql

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_ROWS = 122_880  # one of DuckDB's row groups
_BATCH_LONG_ROWS = 2048  # one of its vectors


class DuckDBSource:
    is_duckdb = True
    is_near = True

    def __init__(self, connection: duckdb.DuckDBPyConnection, *, private: bool = False, home: str = "") -> None:
        """Only a `private` database takes several queries at once: cursors do not see a user's temporary tables.

        Nor do they inherit USE. `home` names the catalog in use, if it is not the default one.
        """
        self._home = home
        self.connection = connection
        self.lanes = LANES if private else 1
        self._cursors = {threading.get_ident(): connection}

    def _cursor(self) -> duckdb.DuckDBPyConnection:
        thread = threading.get_ident()
        if self.lanes > 1 and thread not in self._cursors:
            self._cursors[thread] = cursor = self.connection.cursor()
            if self._home:
                cursor.execute(f"USE {quote(self._home)}")
        return self._cursors.get(thread, self.connection)

    def interrupt(self) -> bool:
        for cursor in list(self._cursors.values()):
            cursor.interrupt()
        return True

    def canceller(self) -> Callable[[], object]:
        return self._cursor().interrupt

    def spell(self, select: Sql) -> str:
        return select.text

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        try:
            return self._cursor().execute(sql).fetchall()
        except duckdb.Error as error:
            raise duckdb_error(error) from None

    def stream(self, sql: str) -> "pa.RecordBatchReader":
        try:
            return (
                self._cursor().sql(sql).to_arrow_reader(_BATCH_LONG_ROWS if isinstance(sql, LongRows) else _BATCH_ROWS)
            )
        except duckdb.Error as error:
            raise duckdb_error(error) from None

    def columns(self, relation: str) -> dict[str, str]:
        return {row[0]: row[1] for row in self.fetch(f"DESCRIBE SELECT * FROM {relation}")}

    def admit(self, sql: str) -> None:
        from karhutla_dq.sql.select import parse_select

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
