"""The warehouse as a source for the engine."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from karhutla_dq.backends.source import (
    OutOfMemory,
    QueryError,
    TimedOut,
    python_values,
    require_no_row_order,
    uncollated,
)
from karhutla_dq.client.connection import Connection
from karhutla_dq.errors import Code, DataError, Refused, Status
from karhutla_dq.protocol.tables import TableState
from karhutla_dq.sql.nodes import Sql

if TYPE_CHECKING:
    import pyarrow as pa

# These are about one query. Any other status is about the connection, and ends the validation.
_OF_ONE_QUERY = (Status.INVALID_ARGUMENT, Status.NOT_FOUND, Status.PERMISSION_DENIED, Status.FAILED_PRECONDITION)


@contextmanager
def _one_query() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if refusal.code is Code.OUT_OF_MEMORY:
            raise OutOfMemory(refusal.reason) from None
        if refusal.status is Status.DEADLINE_EXCEEDED:
            raise TimedOut(refusal.reason) from None
        if refusal.status in _OF_ONE_QUERY:
            raise QueryError(refusal.reason) from None
        raise


class WarehouseSource:
    is_duckdb = True

    def __init__(self, connection: Connection, lanes: int = 1) -> None:
        self._connection = connection
        self.lanes = lanes
        self._cancels: dict[int, Callable[[], object]] = {}
        """What cancels each thread's latest query."""

    @property
    def is_near(self) -> bool:
        return self._connection.is_near

    def interrupt(self) -> None:
        """Closing the connection cancels its queries, and that is up to its owner."""

    def canceller(self) -> Callable[[], object]:
        thread = threading.get_ident()
        return lambda: self._cancels.get(thread, lambda: None)()

    def _query(self, sql: str) -> "pa.RecordBatchReader":
        return self._connection.query(sql, lambda cancel: self._cancels.update({threading.get_ident(): cancel}))

    def spell(self, select: Sql) -> str:
        return select.text

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with _one_query():
            table = self._query(sql).read_all()
        return list(zip(*map(python_values, table.columns), strict=True))

    def stream(self, sql: str) -> "pa.RecordBatchReader":
        import pyarrow as pa

        def batches(reader: "pa.RecordBatchReader") -> Iterator["pa.RecordBatch"]:
            with _one_query():
                yield from reader

        with _one_query():
            reader = self._query(sql)
        return pa.RecordBatchReader.from_batches(reader.schema, batches(reader))

    def columns(self, relation: str) -> dict[str, str]:
        return {row[0]: row[1] for row in self.fetch(f"DESCRIBE SELECT * FROM {relation}")}

    def admit(self, sql: str) -> None:
        """The server guards what it reads. Parsing it alone shows that it cannot break out of its brackets."""
        from karhutla_dq.sql.select import parse_select

        try:
            parse_select(sql)
        except DataError as error:
            raise QueryError(str(error)) from None


class LakeSource(WarehouseSource):
    """The warehouse, for the rules of a lake table."""

    def spell(self, select: Sql) -> str:
        require_no_row_order(select, "A lake table")
        return select.text


def as_stored(relation: str, state: TableState) -> str:
    """The relation with its text compared byte for byte, whatever collation the table's columns have."""
    return uncollated(relation, state.columns) if state.collated else relation
