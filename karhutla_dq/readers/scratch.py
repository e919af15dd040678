"""The private DuckDB database in which a file or a frame is validated."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

import duckdb

from karhutla_dq.errors import ConfigError
from karhutla_dq.sql.nodes import Literal

Scratch = tuple[duckdb.DuckDBPyConnection, Path]
"""A connection, and the temporary folder that it spills to."""

_STARTED: ContextVar[Future[Scratch] | None] = ContextVar("started", default=None)


def literal(text: object) -> str:
    """Quotes text for SQL. Bound parameters would make DuckDB's client import pandas."""
    return Literal(str(text)).text


def open_database(spill: Path) -> duckdb.DuckDBPyConnection:
    """Opens a database in memory and in UTC, which stays off the network and within KARHUTLA_MEMORY_LIMIT."""
    settings: dict[str, str | bool | int | float | list[str]] = {
        "temp_directory": str(spill),
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "allow_persistent_secrets": False,
        "python_enable_replacements": False,
    }
    connection = duckdb.connect(config=settings)
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    if limit := os.environ.get("KARHUTLA_MEMORY_LIMIT"):
        try:
            connection.execute(f"SET memory_limit = {literal(limit)}")
        except duckdb.Error:
            connection.close()
            raise ConfigError(f"KARHUTLA_MEMORY_LIMIT is {limit!r}: write a size, as in 512MB or 4GB") from None
    return connection


@contextmanager
def head_start() -> Iterator[None]:
    """Starts the block's first scratch database on another thread. That takes as long as reading a suite does."""
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        token = _STARTED.set(pool.submit(stack.enter_context, _new_database()))
        try:
            yield
        finally:
            _STARTED.reset(token)


def scratch_database() -> AbstractContextManager[Scratch]:
    if started := _STARTED.get():
        _STARTED.set(None)
        return nullcontext(started.result())
    return _new_database()


@contextmanager
def _new_database() -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix="karhutla-") as folder, open_database(Path(folder) / "spill") as connection:
        yield connection, Path(folder)
