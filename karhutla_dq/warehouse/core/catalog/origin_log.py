"""The write log's two tables for origins: the entries of each series, and the loads that have not succeeded."""

import json
import secrets
import threading
from collections.abc import Iterable, Sequence

import duckdb

from karhutla_dq.names import TableName, quote
from karhutla_dq.protocol.actions import encode
from karhutla_dq.protocol.origins import Write
from karhutla_dq.readers.scratch import literal
from karhutla_dq.warehouse.core.catalog.origins import Entries, Input, Series

SCHEMA = "_karhutla"
WHOLE_TABLE = ""
"""In place of a day's label, for a load that replaces the table whole."""

_CACHED_SERIES = 4096

Cursor = duckdb.DuckDBPyConnection


def create_tables(cursor: Cursor, catalog: str) -> None:
    cursor.execute(
        f"CREATE TABLE IF NOT EXISTS {_entries(catalog)} (series BIGINT, place INTEGER, day TEXT, details TEXT); "
        f"CREATE TABLE IF NOT EXISTS {_unfinished(catalog)} (key TEXT, day TEXT)"
    )


def key_of(table: TableName) -> str:
    """How the write log of the table's own catalog names it."""
    return ".".join(map(quote, table.key[1:]))


def extend(cursor: Cursor, catalog: str, series: Series, entries: Sequence[Input | Write]) -> Series:
    if not entries:
        return series
    days = (literal(entry.day) if isinstance(entry, Write) else "NULL" for entry in entries)
    rows = (
        f"({series.id}, {place}, {day}, {literal(stored(entry))})"
        for place, (day, entry) in enumerate(zip(days, entries, strict=True), series.length)
    )
    cursor.execute(f"INSERT INTO {_entries(catalog)} VALUES {', '.join(rows)}")
    return Series(series.id, series.length + len(entries), secrets.token_hex(4))


def stored(model: object) -> str:
    return encode(model, exclude_defaults=True).decode()


class SeriesCache:
    """Reads series. One of a given length never changes, so each entry is parsed once, for all transactions."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[int, tuple[Series, Entries]] = {}

    def read(self, cursor: Cursor, catalog: str, series: Series) -> Entries:
        if not series.length:
            return Entries((), {})
        was, known = self._known.get(series.id, (None, Entries((), {})))
        if was == series:
            return known
        where = f"series = {series.id} AND place < {series.length}"
        rows = sorted(cursor.execute(f"SELECT place, day, details FROM {_entries(catalog)} WHERE {where}").fetchall())
        if len(rows) != series.length:
            raise duckdb.IOException(f"IO Error: The write log of {catalog} is damaged. Restore a backup")
        found = Entries(
            tuple(Input(**json.loads(text)) for _, day, text in rows if day is None),
            {day: (place, Write(**json.loads(text))) for place, day, text in rows if day is not None},
        )
        with self._lock:
            if len(self._known) >= _CACHED_SERIES:
                del self._known[next(iter(self._known))]
            self._known[series.id] = series, found
        return found


def all_series(cursor: Cursor, catalog: str) -> list[tuple[int, str]]:
    """The id of each series, and the text of its inputs."""
    inputs = "coalesce(string_agg(details, ' ') FILTER (day IS NULL), '')"
    return cursor.execute(f"SELECT series, {inputs} FROM {_entries(catalog)} GROUP BY series").fetchall()


def remove_series(cursor: Cursor, catalog: str, ids: list[int]) -> None:
    cursor.execute(f"DELETE FROM {_entries(catalog)} WHERE series IN (SELECT unnest(?::BIGINT[]))", [ids])


def unfinished_loads(cursor: Cursor, catalog: str) -> dict[str, set[str]]:
    """By each table's key, the days whose latest load began and has not succeeded."""
    found: dict[str, set[str]] = {}
    for key, day in cursor.execute(f"SELECT key, day FROM {_unfinished(catalog)}").fetchall():
        found.setdefault(key, set()).add(day)
    return found


def begin_loads(cursor: Cursor, table: TableName, days: Iterable[str]) -> None:
    if new := set(days) - unfinished_loads(cursor, table.key[0]).get(key_of(table), set()):
        rows = ", ".join(f"({literal(key_of(table))}, {literal(day)})" for day in new)
        cursor.execute(f"INSERT INTO {_unfinished(table.key[0])} VALUES {rows}")


def finish_load(cursor: Cursor, table: TableName, day: str) -> None:
    """A load of the whole table finishes those of its days too."""
    which = "" if day == WHOLE_TABLE else f" AND day IN ({literal(day)}, '')"
    cursor.execute(f"DELETE FROM {_unfinished(table.key[0])} WHERE key = {literal(key_of(table))}{which}")


def _entries(catalog: str) -> str:
    return f"{quote(catalog)}.{SCHEMA}.origin_entries"


def _unfinished(catalog: str) -> str:
    return f"{quote(catalog)}.{SCHEMA}.unfinished_loads"
