"""Opens the DuckDB file that a table is copied from."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

import duckdb

from karhutla_dq.errors import ConfigError
from karhutla_dq.readers.load import NOTES


def open_staging(path: Path) -> AbstractContextManager[duckdb.DuckDBPyConnection]:
    """Opens the file read-only, and waits if another program is writing to it."""
    try:
        return closing(duckdb.connect(path, read_only=True))
    except duckdb.IOException as error:
        # DuckDBResource waits 100 seconds for a writer to finish, and as long for a file that is no database.
        if "lock" not in str(error).lower().replace(str(path).lower(), ""):
            raise ConfigError(f"{path} is not a DuckDB database that can be opened") from None
    return _once_unlocked(path)


@contextmanager
def _once_unlocked(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    import dagster as dg
    from dagster_duckdb import DuckDBResource

    for log in (dg.get_dagster_logger(), NOTES):  # for the UI, and for a terminal
        log.warning(f"Waiting for another program to close {path}, for up to 100 seconds. Close that program.")
    staging = DuckDBResource(database=str(path), connection_config={"access_mode": "READ_ONLY"})
    # The resource leaves its connection open, and the file locked, after an error.
    with staging.get_connection() as connection, closing(connection):
        yield connection
