"""The private DuckDB database in which a file or a frame is validated."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from karhutla_dq.errors import ConfigError


def literal(text: object) -> str:
    """Bound parameters would do, but they make DuckDB's client import pandas."""
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


@contextmanager
def scratch_database() -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """A connection in UTC that stays off the network, and the temporary folder that it spills to."""
    with tempfile.TemporaryDirectory(prefix="karhutla-") as folder:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "temp_directory": str(Path(folder) / "spill"),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
            if limit := os.environ.get("KARHUTLA_MEMORY_LIMIT"):
                try:
                    connection.execute(f"SET memory_limit = {literal(limit)}")
                except duckdb.Error:
                    raise ConfigError(f"KARHUTLA_MEMORY_LIMIT is {limit!r}: write a size, as in 512MB or 4GB") from None
            yield connection, Path(folder)
