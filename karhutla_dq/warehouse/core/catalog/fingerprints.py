"""Takes a table's fingerprint, and keeps it in the write log with the version that it is of."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from karhutla_dq.names import TableName, quote
from karhutla_dq.readers.scratch import literal
from karhutla_dq.rules.quarantine import parts_of, source_of
from karhutla_dq.warehouse.core.catalog.origin_log import SCHEMA, key_of
from karhutla_dq.warehouse.core.catalog.versions import Fingerprint, TableVersion

Run = Callable[[str], list[tuple[Any, ...]]]

# DuckDB hashes these by a one-to-one function of their 64 bits.
_HASHED_WHOLE = re.compile(r"BOOLEAN|U?(TINYINT|SMALLINT|INTEGER|BIGINT)|DATE|TIME|TIMESTAMP[A-Z_ ]*")
_WIDE_NUMBER = re.compile(r"U?HUGEINT|DECIMAL\((\d+),\d+\)")
_NUMBERED = "row_number() OVER () - 1"  # It runs on one thread, so rowids are used where they can be.
_SAMPLE = {
    "BIGINT": "-7",
    "INTEGER": "NULL",
    "DOUBLE": "0.1",
    "DECIMAL(38,2)": "-0.01",
    "VARCHAR": "'a text of over sixteen bytes'",
    "TIMESTAMP": "'2024-01-31 12:00:00'",
    "INTERVAL": "'1 day'",
    "STRUCT(a DOUBLE[])": "{a: [1e30, NULL]}",
}


def take(run: Run, stored: TableVersion) -> Fingerprint:
    """Reads the whole table."""
    source = source_of(stored.table)
    if stored.has_rowid_column or (source and stored.table == parts_of(source).tagged):  # A view has no rowid.
        return _scan(run, stored.columns, stored.table.sql, _NUMBERED)
    [(first, has_gaps)] = run(f"SELECT min(rowid), max(rowid) - min(rowid) >= count(*) FROM {stored.table.sql}")
    place = _NUMBERED if has_gaps else f"rowid - {first or 0}"
    return _scan(run, stored.columns, stored.table.sql, place)


def take_from(run: Run, stored: TableVersion, rowid: int, rows_before: int) -> Fingerprint:
    """The fingerprint of the rows from that rowid on. `rows_before` is the number of rows in front of them."""
    return _scan(run, stored.columns, f"{stored.table.sql} WHERE rowid >= {rowid}", f"rowid - {rowid - rows_before}")


def _scan(run: Run, columns: Mapping[str, str], source: str, place: str) -> Fingerprint:
    values = ", ".join(part for name, kind in columns.items() for part in _telling_apart(quote(name), kind))
    # The second hash keeps values that trade places between rows from cancelling out.
    rows = f"SELECT hash(hash({values})) AS row_hash, {place} AS place FROM {source}"
    [(count, total, order)] = run(
        f"SELECT count(*), sum(row_hash), sum(hash(xor(row_hash, hash(place)))) FROM ({rows})"
    )
    return Fingerprint(count, total or 0, order or 0)


def _telling_apart(column: str, kind: str) -> Iterator[str]:
    """What to hash, so that no two values of the column are taken for one.

    DuckDB's hash is the same for values that compare equal, folds 128 bits into 64, and is weak in every eighth byte of
    a text. So a text is hashed as bytes, and again four bytes further on.
    """
    if kind != "VARCHAR":
        yield column
    if kind in ("FLOAT", "DOUBLE"):
        yield f"signbit({column})"
    elif number := _WIDE_NUMBER.fullmatch(kind):
        yield from [f"{column}::DOUBLE"] if int(number[1] or 38) > 18 else []
    elif not _HASHED_WHOLE.fullmatch(kind):
        text = f"TRY_CAST({column} AS VARCHAR)"
        yield from (f"encode({text})", f"encode('....' || {text})")


def method(run: Run) -> int:
    """The fingerprint of some fixed values. Fingerprints can be compared only while this stays the same."""
    row = ", ".join(f"({value})::{kind} AS c{number}" for number, (kind, value) in enumerate(_SAMPLE.items()))
    return _scan(run, {f"c{number}": kind for number, kind in enumerate(_SAMPLE)}, f"(SELECT {row})", "1").order or 0


def create_table(run: Run, catalog: str) -> None:
    run(f"CREATE TABLE IF NOT EXISTS {_kept(catalog)} (key TEXT, version TEXT, basis TEXT, fingerprint TEXT)")


def basis(stored: TableVersion, method_now: int, *, collated: bool) -> str:
    """A hash of the columns, the collation and the hashing method. A kept fingerprint counts only under the same."""
    return hashlib.sha256(json.dumps([method_now, list(stored.columns.items()), collated]).encode()).hexdigest()[:32]


def keep(run: Run, stored: TableVersion, taken_on: str, fingerprint: Fingerprint) -> None:
    """It only adds a row, so it never conflicts with a write to the table."""
    values = (key_of(stored.table), stored.version, taken_on, json.dumps(fingerprint))
    run(f"INSERT INTO {_kept(stored.table.key[0])} VALUES ({', '.join(map(literal, values))})")


def kept(run: Run, stored: TableVersion, taken_on: str) -> Fingerprint | None:
    where = f"version = {literal(stored.version)} AND basis = {literal(taken_on)}"
    found = run(f"SELECT fingerprint FROM {_kept(stored.table.key[0])} WHERE {where}")
    return Fingerprint(*json.loads(found[0][0])) if found else None


def forgetting_sql(table: TableName) -> str:
    return f"DELETE FROM {_kept(table.key[0])} WHERE key = {literal(key_of(table))}"


def is_collated(run: Run, stored: TableVersion) -> bool:
    """Whether a column may have a collation, which DuckDB shows nowhere but in the table's definition."""
    if stored.collated is None:
        where = f"database_name = {literal(stored.table.catalog)} AND sql ILIKE '% collate %'"
        found = run(f"SELECT schema_name, table_name FROM duckdb_tables() WHERE {where}")
        stored.collated = any(TableName(stored.table.catalog, *parts) == stored.table for parts in found)
    return stored.collated


def running_on(cursor: Any) -> Run:
    return lambda sql: cursor.execute(sql).fetchall()


def _kept(catalog: str) -> str:
    return f"{quote(catalog)}.{SCHEMA}.fingerprints"
