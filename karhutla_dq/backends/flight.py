"""Another Flight SQL server. The protocol names no dialect, so rules are pushed down only to one that runs DuckDB."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar
from urllib.parse import parse_qsl

import pyarrow as pa
from adbc_driver_flightsql import dbapi
from adbc_driver_manager import AdbcStatusCode

from karhutla_dq.backends.copies import Copy, write_parquet
from karhutla_dq.backends.remote import RemoteSource
from karhutla_dq.backends.source import QueryError
from karhutla_dq.errors import DataError
from karhutla_dq.names import quote
from karhutla_dq.sql.dialects import Dialect, RemoteColumn, RemoteTable, as_in_duckdb
from karhutla_dq.sql.nodes import Op, Sql

if TYPE_CHECKING:
    from karhutla_dq.sql.remote_select import Statement


class DuckDBDialect(Dialect):
    name = "A Flight SQL server"
    inline = "NOT MATERIALIZED "
    spellings: ClassVar = {
        **as_in_duckdb(*Op),
        Op.PREVIOUS: None,
        Op.OVER_BATCH: Dialect.over_batch,
        Op.DESCRIBE: Dialect.describe,
    }

    def translate(self, node: Sql) -> str:
        if node.op is not None:
            return super().translate(node)
        return node.template.format(*map(self.spell, node.parts)) if node.parts else node.text


class FlightSource(RemoteSource):
    """The protocol does not give a view's SQL, so a view is validated and gated as a table is."""

    dialect = DuckDBDialect

    def _connect(self) -> None:
        """`grpc://:TOKEN@host` sends a bearer token, and `grpc://user:password@host` logs in."""
        options = dict(parse_qsl(self.url.options[1:]))
        if self.url.user:
            options |= {"username": self.url.user, "password": self.url.password}
        elif self.url.password:
            options["adbc.flight.sql.authorization_header"] = f"Bearer {self.url.password}"
        self._connection = dbapi.connect(str(self.url).rstrip("/"), db_kwargs=options, autocommit=True)
        self._cursor = self._connection.cursor()
        try:
            self._recover()
            self.pushes_down = self._runs_duckdb_in_utc()
        except Exception:
            self.close()
            raise

    def _runs_duckdb_in_utc(self) -> bool:
        in_utc = (f"TIMESTAMPTZ '2000-{month}-01 00:00:00+00' = DATE '2000-{month}-01'" for month in ("01", "07"))
        with suppress(QueryError):
            found = self.fetch(f"SELECT typeof(hash(1)), typeof(1::HUGEINT), {' AND '.join(in_utc)}")
            return found == [("UBIGINT", "HUGEINT", True)]
        return False

    def _run(self, sql: str) -> pa.RecordBatchReader:
        self._cursor.execute(sql)
        return self._cursor.fetch_record_batch()

    def _recover(self) -> None:
        self._run("SELECT 1").read_all()

    def _was_cancelled(self, error: Exception) -> bool:
        return getattr(error, "status_code", None) in (AdbcStatusCode.CANCELLED, AdbcStatusCode.TIMEOUT)

    def _find(self, parts: tuple[str, ...]) -> RemoteTable | None:
        with self._driver_errors():
            try:
                described = self._run(f"DESCRIBE SELECT * FROM {'.'.join(map(quote, parts))}").read_all().to_pylist()
            except dbapi.Error as error:
                # Some servers pass on DuckDB's own message under another status.
                if error.status_code == AdbcStatusCode.NOT_FOUND or "does not exist" in str(error):
                    return None
                raise
        types = {row["column_name"]: row["column_type"] for row in described}
        return RemoteTable(parts, {name: _column(name, kind) for name, kind in types.items()})

    def table_names(self) -> list[str]:
        with suppress(QueryError):
            return [
                ".".join(row) for row in self.fetch("SELECT table_schema, table_name FROM information_schema.tables")
            ]
        return []

    def copy(self, parts: tuple[str, ...], wants: Callable[[str], bool], path: Path) -> Copy:
        """Copies a table from a server of unknown dialect, in SQL that every one has."""
        relation = ".".join(map(quote, parts))
        try:
            empty: pa.Table = self.stream(f"SELECT * FROM {relation} WHERE 1 = 0").read_all()
            wanted = [name for name in empty.column_names if wants(name)] or empty.column_names[:1]
            write_parquet(self.stream(f"SELECT {', '.join(map(quote, wanted))} FROM {relation}"), path)
        except QueryError as error:
            raise DataError(f"{'.'.join(parts)} in {self.url} cannot be read: {error}") from None
        return Copy(empty.column_names)

    def _fingerprint_sql(self, table: RemoteTable) -> str:
        # DuckDB's own hash takes some different values for equal, 16-digit ids among them.
        texts = f"SELECT COLUMNS(*)::VARCHAR FROM {table.sql}"
        return f"SELECT count(*), sum(md5_number_lower(to_json([*COLUMNS(*)]))) FROM ({texts})"

    def _denied(self, functions: Collection[str]) -> Collection[str]:
        return ()

    def checked(self, sql: str) -> "Statement":
        from karhutla_dq.sql.select import parse_select

        parse_select(sql)
        return super().checked(sql)

    def interrupt(self) -> None:
        with suppress(Exception):  # it may have just ended
            self._cursor.adbc_cancel()

    def close(self) -> None:
        for closable in (self._cursor, self._connection):
            with suppress(dbapi.Error):  # the server may be gone
                closable.close()


def _column(name: str, kind: str) -> RemoteColumn:
    return RemoteColumn(kind, kind, quote(name) + (' COLLATE "binary"' if kind == "VARCHAR" else ""))
