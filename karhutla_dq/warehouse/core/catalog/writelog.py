"""The write log: one row for each table and view, in its catalog's file, changed by the transaction that changes it.

Beside it, each of a table's latest appends has a small row. DuckDB keeps deleted rows for as long as transactions
overlap, so a write must replace few bytes.
"""

import hashlib
import json
import secrets
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import duckdb

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.readers.scratch import literal

FORMAT = 1
SCHEMA = "_karhutla"
REMEMBERED_APPENDS = 256
_CACHED_VERSIONS = 4
_IS_UNION = """comment LIKE '{"format": %'"""  # a split's tagged table: see tagged.py
_VERSIONS, _APPENDS = "write_log", "appends"

Cursor = duckdb.DuckDBPyConnection
Tags = Mapping[str, frozenset[str]]
"""By folded column."""


class Origin(NamedTuple):
    """A column whose values were copied, in folded names. A tag that it is given later covers the copy too."""

    catalog: str
    schema: str
    table: str
    column: str

    @classmethod
    def of(cls, table: TableName, column: str) -> "Origin":
        return cls(*map(fold, (*table.parts, column)))


Taint = frozenset[str | Origin]
"""What values bring along: the tags that they had, and the columns that they came from."""
Carried = Mapping[str, Taint]
"""By folded column."""


class Fingerprint(NamedTuple):
    rows: int
    total: int
    """The sum of the rows' hashes, so that an append adds to it."""


class Append(NamedTuple):
    previous_version: str
    rows: int
    total: int


@dataclass
class Stored:
    """One version of a table or a view."""

    table: TableName
    version: str
    carried: Carried
    appends: tuple[Append, ...]
    """The unbroken run of appends that led to this version, oldest first."""
    columns: dict[str, str]
    view: str | None
    """A view's CREATE statement."""
    fingerprint: Fingerprint | None = None
    """In memory only, so that it is taken again after each start."""
    collated: bool | None = None
    """None until it is first asked."""
    lock: threading.Lock = field(default_factory=threading.Lock)

    @cached_property
    def carries_tags(self) -> bool:
        return any(isinstance(mark, str) for taint in self.carried.values() for mark in taint)

    def snapshot_id(self, version: str, fingerprint: Fingerprint) -> str:
        facts = [duckdb.__version__, self.table.parts, list(self.columns.items()), fingerprint, version]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def growth_since(self, snapshot_id: str, now: Fingerprint) -> Fingerprint | None:
        """What was appended after that snapshot. None unless undoing the logged appends leads back to it."""
        rows = total = 0
        for step in (Append(self.version, 0, 0), *reversed(self.appends)):
            rows, total = rows + step.rows, total + step.total
            if self.snapshot_id(step.previous_version, Fingerprint(now.rows - rows, now.total - total)) == snapshot_id:
                return Fingerprint(rows, total)
        return None


class Versions:
    """Finds the version that a transaction sees. A version never changes, so what is known of it is shared."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[TableName, dict[str, Stored]] = {}

    def find(self, cursor: Cursor, table: TableName) -> Stored | None:
        for (version,) in cursor.execute(f"SELECT version FROM {_row(table)}").fetchall():
            if known := self._known.get(table, {}).get(version):
                return known
            loaded = _load(cursor, table)
            with self._lock:
                versions = self._known.setdefault(table, {})
                if version not in versions and len(versions) >= _CACHED_VERSIONS:
                    del versions[next(iter(versions))]
                return versions.setdefault(version, loaded)
        return None

    def forget(self, table: TableName) -> None:
        with self._lock:
            self._known.pop(table, None)


def fingerprint_sql(table: TableName, first_rowid: int | None = None) -> str:
    # The second hash keeps values that trade places between rows from cancelling out.
    where = "" if first_rowid is None else f" WHERE rowid >= {first_rowid}"
    return f"SELECT count(*), coalesce(sum(hash(hash(*COLUMNS(*)))), 0) FROM {table.sql}{where}"


def record(cursor: Cursor, table: TableName, kind: str, carried: Carried, appends: tuple[Append, ...] = ()) -> None:
    """Gives the table a new version. `table` is spelled as the catalog spells it. Of `appends`, the last is new."""
    tags = {column: sorted(held, key=str) for column, held in carried.items()}
    version, details = secrets.token_hex(16), json.dumps({"tags": tags, "appended": bool(appends)})
    values = (_key(table), table.schema, table.table, kind, version, details)
    cursor.execute(f"DELETE FROM {_row(table)}")
    cursor.execute(f"INSERT INTO {_log(table.catalog)} VALUES ({FORMAT}, {', '.join(map(literal, values))})")
    if len(appends) == 1:  # those of an earlier run lead to no version that stands
        cursor.execute(f"DELETE FROM {_row(table, _APPENDS)}")
    elif len(appends) > REMEMBERED_APPENDS:
        cursor.execute(f"DELETE FROM {_row(table, _APPENDS)} AND previous = {literal(appends[0].previous_version)}")
    if appends:
        step = ", ".join(map(literal, (_key(table), version, *appends[-1])))
        cursor.execute(f"INSERT INTO {_log(table.catalog, _APPENDS)} VALUES ({step})")


def erase(cursor: Cursor, table: TableName) -> None:
    cursor.execute(f"DELETE FROM {_row(table)}; DELETE FROM {_row(table, _APPENDS)}")


def logged(cursor: Cursor, catalog: str) -> dict[TableName, str]:
    """Each table's kind: TABLE or VIEW."""
    rows = cursor.execute(f"SELECT schema_name, table_name, kind FROM {_log(catalog)}").fetchall()
    return {TableName(catalog, schema, name): kind for schema, name, kind in rows}


def existing(cursor: Cursor, catalog: str) -> dict[TableName, str]:
    """The same, from DuckDB's own catalog."""
    where = f"WHERE database_name = {literal(catalog)} AND schema_name <> '{SCHEMA}' AND NOT internal"
    rows = cursor.execute(
        f"SELECT schema_name, table_name, 'TABLE' FROM duckdb_tables() {where} "
        f"UNION ALL SELECT schema_name, view_name, if({_IS_UNION}, 'TABLE', 'VIEW') FROM duckdb_views() {where}"
    ).fetchall()
    return {TableName(catalog, schema, name): kind for schema, name, kind in rows}


def adopt(cursor: Cursor, catalog: str) -> None:
    """Starts the log, and brings it in line with tables that were created or dropped while the server was down."""
    cursor.execute(
        f"BEGIN; CREATE SCHEMA IF NOT EXISTS {quote(catalog)}.{SCHEMA}; CREATE TABLE IF NOT EXISTS {_log(catalog)} "
        "(format INTEGER, key TEXT, schema_name TEXT, table_name TEXT, kind TEXT, version TEXT, details TEXT); "
        f"CREATE TABLE IF NOT EXISTS {_log(catalog, _APPENDS)} "
        "(key TEXT, version TEXT, previous TEXT, row_count BIGINT, total HUGEINT)"
    )
    if cursor.execute(f"SELECT 1 FROM {_log(catalog)} WHERE format <> {FORMAT} LIMIT 1").fetchall():
        raise Refused(Status.UNAVAILABLE, f"The catalog {catalog} was written by a newer karhutla-dq. Upgrade this one")
    _drop_broken_unions(cursor, catalog)
    known, found = logged(cursor, catalog), existing(cursor, catalog)
    for table in known.keys() - found.keys():
        erase(cursor, table)
    for table, kind in found.items() - known.items():
        record(cursor, table, kind, {})
    cursor.execute("COMMIT")


def _drop_broken_unions(cursor: Cursor, catalog: str) -> None:
    """One of its sides was dropped or altered while the server was down. The next split makes it again."""
    where = f"database_name = {literal(catalog)} AND {_IS_UNION}"
    for parts in cursor.execute(f"SELECT schema_name, view_name FROM duckdb_views() WHERE {where}").fetchall():
        try:
            cursor.execute(f"DESCRIBE FROM {TableName(catalog, *parts).sql}")
        except (duckdb.BinderException, duckdb.CatalogException):
            cursor.execute(f"DROP VIEW {TableName(catalog, *parts).sql}")


def _log(catalog: str, part: str = _VERSIONS) -> str:
    return f"{quote(catalog)}.{SCHEMA}.{part}"


def _key(table: TableName) -> str:
    return ".".join(map(quote, table.key[1:]))


def _row(table: TableName, part: str = _VERSIONS) -> str:
    return f"{_log(table.catalog, part)} WHERE key = {literal(_key(table))}"


def _load(cursor: Cursor, table: TableName) -> Stored:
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
    carried = {
        column: frozenset(mark if isinstance(mark, str) else Origin(*mark) for mark in held)
        for column, held in details["tags"].items()
    }
    appends = _appends_before(cursor, table, version) if details.get("appended") else ()
    return Stored(table, version, carried, appends, columns, view)


def _appends_before(cursor: Cursor, table: TableName, version: str) -> tuple[Append, ...]:
    rows = cursor.execute(f"SELECT version, previous, row_count, total FROM {_row(table, _APPENDS)}").fetchall()
    steps, run = {row[0]: Append(*row[1:]) for row in rows}, []
    while step := steps.pop(version, None):
        run.append(step)
        version = step.previous_version
    return tuple(reversed(run))
