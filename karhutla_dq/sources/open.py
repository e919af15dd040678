"""Turns what a user hands over (a path, a connection, a frame) into a Dataset."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from karhutla_dq.errors import DataError
from karhutla_dq.names import quote, split_name
from karhutla_dq.project.reading import ReadOptions
from karhutla_dq.sources.duckdb import DuckDBSource
from karhutla_dq.sources.source import Dataset


@contextmanager
def open_dataset(
    data: Any, table: str | None = None, read: ReadOptions = ReadOptions(), columns: Collection[str] | None = None
) -> Iterator[Dataset]:
    name = ".".join(map(quote, split_name(table or "data")))
    if isinstance(data, duckdb.DuckDBPyConnection):
        yield Dataset(DuckDBSource(data), name, table or "data")
        return
    is_path = isinstance(data, str | Path)
    database = is_path and Path(data).suffix in (".duckdb", ".db")
    with duckdb.connect(data if database else ":memory:", read_only=database) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        try:
            if not is_path:
                connection.register("data", data)
            elif not database:
                connection.execute("CREATE TABLE data AS FROM '" + str(data).replace("'", "''") + "'")
        except duckdb.Error as error:
            raise DataError(str(error)) from None
        yield Dataset(DuckDBSource(connection), name if database else "data", str(data) if is_path else "frame")
