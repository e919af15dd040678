"""The write log: one row for each table and view, in its catalog's file, changed by the transaction that changes it.

Beside it, each of a table's latest appends has a small row. DuckDB keeps deleted rows for as long as transactions
overlap, so a write must replace few bytes.
"""

import json
import secrets
import threading
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import duckdb

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName, quote
from karhutla_dq.protocol.origins import AdHocKind, Write
from karhutla_dq.readers.scratch import literal
from karhutla_dq.warehouse.core.catalog import fingerprints, origin_log
from karhutla_dq.warehouse.core.catalog.origin_log import SCHEMA
from karhutla_dq.warehouse.core.catalog.origins import UNKNOWN, Origin
from karhutla_dq.warehouse.core.catalog.versions import Append, CarriedTags, MaskedValue, SourceColumn, TableVersion

FORMAT = 3
"""Format 1 had no origins, and neither it nor format 2 kept fingerprints."""
REMEMBERED_APPENDS = 256
_CACHED_VERSIONS = 4
_IS_UNION = """comment LIKE '{"format": %'"""  # a split's tagged table: see split_union.py
_VERSIONS, _APPENDS = "write_log", "appends"

Cursor = duckdb.DuckDBPyConnection


class Versions:
    """Finds the version that a transaction sees. A version never changes, so what is known of it is shared."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[TableName, dict[str, TableVersion]] = {}

    def find(self, cursor: Cursor, table: TableName) -> TableVersion | None:
        for (version,) in cursor.execute(f"SELECT version FROM {_row(table)}").fetchall():
            return self.at(cursor, table, version)
        return None

    def at(self, cursor: Cursor, table: TableName, version: str) -> TableVersion:
        """`version` must be the one that the cursor's transaction sees."""
        if known := self._known.get(table, {}).get(version):
            return known
        loaded = load(cursor, table)
        with self._lock:
            versions = self._known.setdefault(table, {})
            if version not in versions and len(versions) >= _CACHED_VERSIONS:
                del versions[next(iter(versions))]
            return versions.setdefault(version, loaded)

    def forget(self, table: TableName) -> None:
        with self._lock:
            self._known.pop(table, None)


def record(
    cursor: Cursor, table: TableName, kind: str, carried: CarriedTags, origin: Origin, appends: tuple[Append, ...] = ()
) -> bool:
    """Gives the table a new version, and says whether it had one.

    `table` is spelled as the catalog spells it. Of `appends`, the last is new.
    """
    tags = {column: sorted(held, key=str) for column, held in carried.items()}
    version, details = (
        secrets.token_hex(16),
        json.dumps({"tags": tags, "appended": bool(appends), "origin": origin_log.stored(origin)}, default=asdict),
    )
    values = (origin_log.key_of(table), table.schema, table.table, kind, version, details)
    [(had_version,)] = cursor.execute(f"{fingerprints.forgetting_sql(table)}; DELETE FROM {_row(table)}").fetchall()
    cursor.execute(f"INSERT INTO {_log(table.catalog)} VALUES ({FORMAT}, {', '.join(map(literal, values))})")
    if len(appends) == 1:  # those of an earlier run lead to no version that stands
        cursor.execute(f"DELETE FROM {_row(table, _APPENDS)}")
    elif len(appends) > REMEMBERED_APPENDS:
        cursor.execute(f"DELETE FROM {_row(table, _APPENDS)} AND previous = {literal(appends[0].previous_version)}")
    if appends:
        step = ", ".join(map(literal, (origin_log.key_of(table), version, *appends[-1])))
        cursor.execute(f"INSERT INTO {_log(table.catalog, _APPENDS)} VALUES ({step})")
    return bool(had_version)


def erase(cursor: Cursor, table: TableName) -> None:
    cursor.execute(
        f"DELETE FROM {_row(table)}; DELETE FROM {_row(table, _APPENDS)}; {fingerprints.forgetting_sql(table)}"
    )
    origin_log.finish_load(cursor, table, origin_log.WHOLE_TABLE)


def logged(cursor: Cursor, catalog: str) -> dict[TableName, str]:
    """The catalog's tables and views by the write log, each with its kind: TABLE or VIEW."""
    rows = cursor.execute(f"SELECT schema_name, table_name, kind FROM {_log(catalog)}").fetchall()
    return {TableName(catalog, schema, name): kind for schema, name, kind in rows}


def logged_views(cursor: Cursor, catalog: str) -> set[TableName]:
    rows = cursor.execute(f"SELECT schema_name, table_name FROM {_log(catalog)} WHERE kind = 'VIEW'").fetchall()
    return {TableName(catalog, *parts) for parts in rows}


def current_versions(cursor: Cursor, catalog: str) -> dict[str, str]:
    """The version of each of the catalog's tables and views, by its key."""
    return dict(cursor.execute(f"SELECT key, version FROM {_log(catalog)}").fetchall())


def existing(cursor: Cursor, catalog: str) -> dict[TableName, str]:
    """The catalog's tables and views as DuckDB lists them, each with its kind. A split's union counts as a TABLE."""
    where = f"WHERE database_name = {literal(catalog)} AND schema_name <> '{SCHEMA}' AND NOT internal"
    rows = cursor.execute(
        f"SELECT schema_name, table_name, 'TABLE' FROM duckdb_tables() {where} "
        f"UNION ALL SELECT schema_name, view_name, if({_IS_UNION}, 'TABLE', 'VIEW') FROM duckdb_views() {where}"
    ).fetchall()
    return {TableName(catalog, schema, name): kind for schema, name, kind in rows}


def adopt(cursor: Cursor, catalog: str) -> set[TableName]:
    """Starts the log, and brings it in line with tables that were dropped or created while the server was down.

    Gives those that were created.
    """
    cursor.execute(
        f"BEGIN; CREATE SCHEMA IF NOT EXISTS {quote(catalog)}.{SCHEMA}; CREATE TABLE IF NOT EXISTS {_log(catalog)} "
        "(format INTEGER, key TEXT, schema_name TEXT, table_name TEXT, kind TEXT, version TEXT, details TEXT); "
        f"CREATE TABLE IF NOT EXISTS {_log(catalog, _APPENDS)} "
        "(key TEXT, version TEXT, previous TEXT, row_count BIGINT, total HUGEINT)"
    )
    if cursor.execute(f"SELECT 1 FROM {_log(catalog)} WHERE format > {FORMAT} LIMIT 1").fetchall():
        raise Refused(Status.UNAVAILABLE, f"The catalog {catalog} was written by a newer karhutla-dq. Upgrade this one")
    origin_log.create_tables(cursor, catalog)
    fingerprints.create_table(fingerprints.running_on(cursor), catalog)
    _drop_broken_unions(cursor, catalog)
    known, found = logged(cursor, catalog), existing(cursor, catalog)
    for table in known.keys() - found.keys():
        erase(cursor, table)
    for table, kind in found.items() - known.items():
        record(cursor, table, kind, {}, Origin().after(unknown_write("create")))
    cursor.execute("COMMIT")
    return {table for table, _ in found.items() - known.items()}


def unknown_write(kind: AdHocKind) -> Write:
    """One that was made while the server was down, and so by no declared load."""
    return Write(id=secrets.token_hex(8), kind=kind, by="someone unknown", at=datetime.now(UTC))


def in_older_formats(cursor: Cursor, catalog: str) -> set[TableName]:
    rows = cursor.execute(f"SELECT schema_name, table_name FROM {_log(catalog)} WHERE format < {FORMAT}").fetchall()
    return {TableName(catalog, *parts) for parts in rows}


def bring_to_this_format(cursor: Cursor, stored: TableVersion) -> None:
    change = f"SET format = {FORMAT}, version = {literal(stored.version)}"
    where = f"key = {literal(origin_log.key_of(stored.table))}"
    cursor.execute(f"UPDATE {_log(stored.table.catalog)} {change} WHERE {where}")


def _drop_broken_unions(cursor: Cursor, catalog: str) -> None:
    """Drops each union whose sides were dropped or altered while the server was down. The next split remakes it."""
    where = f"database_name = {literal(catalog)} AND {_IS_UNION}"
    for parts in cursor.execute(f"SELECT schema_name, view_name FROM duckdb_views() WHERE {where}").fetchall():
        try:
            cursor.execute(f"DESCRIBE FROM {TableName(catalog, *parts).sql}")
        except (duckdb.BinderException, duckdb.CatalogException):
            cursor.execute(f"DROP VIEW {TableName(catalog, *parts).sql}")


def _log(catalog: str, part: str = _VERSIONS) -> str:
    return f"{quote(catalog)}.{SCHEMA}.{part}"


def _row(table: TableName, part: str = _VERSIONS) -> str:
    return f"{_log(table.catalog, part)} WHERE key = {literal(origin_log.key_of(table))}"


def load(cursor: Cursor, table: TableName) -> TableVersion:
    query = f"SELECT schema_name, table_name, kind, version, details FROM {_row(table)}"
    [(schema, name, kind, version, text)] = cursor.execute(query).fetchall()
    table, details = TableName(table.key[0], schema, name), json.loads(text)
    columns, view = {}, None
    if kind == "VIEW":
        query = "SELECT schema_name, view_name, sql FROM duckdb_views() WHERE database_name = ?"
        views = cursor.execute(query, [table.catalog]).fetchall()
        view = next(sql for *parts, sql in views if TableName(table.catalog, *parts) == table)
    else:
        columns = {row[0]: row[1] for row in cursor.execute(f"DESCRIBE SELECT * FROM {table.sql}").fetchall()}
    carried = {column: frozenset(map(_read_mark, held)) for column, held in details["tags"].items()}
    appends = _appends_before(cursor, table, version) if details.get("appended") else ()
    origin = Origin(**json.loads(details["origin"])) if "origin" in details else Origin(load=UNKNOWN)
    return TableVersion(table, version, carried, appends, columns, view, None if view else origin)


def _read_mark(mark: Any) -> str | SourceColumn | MaskedValue:
    return mark if isinstance(mark, str) else MaskedValue(**mark) if isinstance(mark, dict) else SourceColumn(*mark)


def _appends_before(cursor: Cursor, table: TableName, version: str) -> tuple[Append, ...]:
    rows = cursor.execute(f"SELECT version, previous, row_count, total FROM {_row(table, _APPENDS)}").fetchall()
    steps, run = {row[0]: Append(*row[1:]) for row in rows}, []
    while step := steps.pop(version, None):
        run.append(step)
        version = step.previous_version
    return tuple(reversed(run))
