"""Lets DuckDB query a lake table with no access to files. Each scan reads only its own columns, as a stream."""

from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from karhutla_dq.backends.lake.store import StoreError
from karhutla_dq.backends.lake.table import DataFile, LakeTable
from karhutla_dq.names import fold, quote


class Scannable(ds.Dataset):  # type: ignore[misc]
    """DuckDB tells only a pyarrow Dataset which columns it needs, and uses nothing of it but these two members."""

    def __init__(
        self, table: LakeTable, files: Sequence[DataFile] | None = None, failed: Callable[[StoreError], object] = bool
    ) -> None:
        """`failed` is told of an error in mid-stream, which DuckDB would pass on as mere text."""
        self._table, self._files, self._failed = table, files, failed

    @property
    def schema(self) -> pa.Schema:
        return self._table.schema

    def scanner(self, columns: Sequence[str] | None = None, filter: Any = None) -> Any:
        names = self.schema.names
        shown = list(columns or names)
        # An expression does not list its columns. One too many costs only time, and one too few is an error.
        tested = "" if filter is None else str(filter)
        read = [name for name in names if name in shown or name in tested]

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                for batch in self._table.read(read, self._files):
                    kept = [batch] if filter is None else pa.table(batch).filter(filter).to_batches()
                    yield from (each.select(shown) for each in kept)
            except StoreError as error:
                self._failed(error)
                raise

        schema = pa.schema(self.schema.field(name) for name in shown)
        return SimpleNamespace(to_reader=lambda: pa.RecordBatchReader.from_batches(schema, batches()))


def copy_rows(connection: duckdb.DuckDBPyConnection, table: LakeTable, statement: str) -> None:
    """Runs a statement that lacks only its FROM clause, on the table's rows."""
    failures: list[StoreError] = []
    table.contents  # noqa: B018 (it raises if a data file is missing)
    connection.register(name := "karhutla.stream", Scannable(table, failed=failures.append))
    try:
        connection.execute(f"{statement} FROM {quote(name)}")
    except duckdb.Error as error:
        raise next(iter(failures), error) from None
    finally:
        connection.unregister(name)


def column_types(connection: duckdb.DuckDBPyConnection, table: LakeTable) -> dict[str, str]:
    """Each column's name and DuckDB type."""
    names = table.schema.names
    if len(set(map(fold, names))) < len(names):
        raise StoreError(f"{table.location} has columns whose names differ only in case, which SQL cannot tell apart")
    connection.register(name := "karhutla.columns", Scannable(table))
    try:
        return {row[0]: row[1] for row in connection.execute(f"DESCRIBE {quote(name)}").fetchall()}
    finally:
        connection.unregister(name)
