"""The private DuckDB database in which a file or a frame is validated."""

import atexit
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

import duckdb

from karhutla_dq.errors import ConfigError
from karhutla_dq.sql.nodes import Literal

Scratch = tuple[duckdb.DuckDBPyConnection, Path]
"""A connection, and the temporary folder that it spills to."""

_STARTED: ContextVar[Future[Scratch] | None] = ContextVar("started", default=None)
_MOST_IDLE = 2  # for readings on several threads
_idle: list[duckdb.DuckDBPyConnection] = []
"""The last readings' databases, emptied. Starting a new one takes longer than validating a short table."""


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
    try:
        _limit_memory(connection)
    except ConfigError:
        connection.close()
        raise
    return connection


def _limit_memory(connection: duckdb.DuckDBPyConnection) -> None:
    if limit := os.environ.get("KARHUTLA_MEMORY_LIMIT"):
        try:
            connection.execute(f"SET memory_limit = {literal(limit)}")
        except duckdb.Error:
            raise ConfigError(f"KARHUTLA_MEMORY_LIMIT is {limit!r}: write a size, as in 512MB or 4GB") from None


@contextmanager
def scratch_database() -> Iterator[Scratch]:
    """A new database, for SQL that may change anything in it."""
    with tempfile.TemporaryDirectory(prefix="karhutla-") as folder, open_database(Path(folder) / "spill") as connection:
        yield connection, Path(folder)


@contextmanager
def head_start() -> Iterator[None]:
    """Starts the block's first reading database on another thread. That takes as long as reading a suite does."""
    if _idle:
        yield
        return
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        token = _STARTED.set(pool.submit(stack.enter_context, _empty_database()))
        try:
            yield
        finally:
            _STARTED.reset(token)


def reading_database() -> AbstractContextManager[Scratch]:
    """An empty database for this block alone. It is then emptied, and kept for the next reading."""
    if started := _STARTED.get():
        _STARTED.set(None)
        return nullcontext(started.result())
    return _empty_database()


@contextmanager
def _empty_database() -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix="karhutla-") as folder, ExitStack() as closing:
        spill = Path(folder) / "spill"
        try:
            database = closing.enter_context(_idle.pop())
        except IndexError:
            database = closing.enter_context(open_database(spill))
        # Closing this cursor closes those made from it, so nothing of this reading can see the next.
        with database.cursor() as connection:
            connection.execute(f"SET temp_directory = {literal(spill)}")
            _limit_memory(connection)
            yield connection, Path(folder)
        if len(_idle) < _MOST_IDLE and _emptied(database):
            closing.pop_all()
            _idle.append(database)


def _emptied(database: duckdb.DuckDBPyConnection) -> bool:
    """Drops all that a reading left. False if it attached a file, cached what it knows of one, or spilled to disk."""
    left = "SELECT count(*), current_setting('parquet_metadata_cache') FROM duckdb_databases() WHERE NOT internal"
    try:
        if database.execute(left).fetchall() != [(1, False)]:
            return False
        # DuckDB detaches no catalog that is in use.
        database.execute(
            "ATTACH ':memory:' AS spare; USE spare; DETACH memory; ATTACH ':memory:' AS memory; USE memory; "
            "DETACH spare; SET temp_directory = ''; RESET memory_limit"
        )
    except duckdb.Error:
        return False
    return True


@atexit.register
def _close_idle() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().close()


os.register_at_fork(before=_close_idle)  # a child would have the database without its threads
