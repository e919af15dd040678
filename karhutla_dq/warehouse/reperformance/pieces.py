"""Keeps a table as pieces, and puts it together again.

A later snapshot is cut where the last one was, wherever it holds the same rows. Those pieces then come out byte for
byte the same, and only the new rows take up room.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from karhutla_dq.errors import DataError, Refused, Status
from karhutla_dq.names import fold, quote
from karhutla_dq.readers.scratch import literal
from karhutla_dq.sql.nodes import Literal, Sql
from karhutla_dq.sql.tokens import find, split, tokenize
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.catalog.versions import TableVersion
from karhutla_dq.warehouse.reperformance import parquet_values
from karhutla_dq.warehouse.reperformance.input_store import InputStore
from karhutla_dq.warehouse.reperformance.record import KeptTable, Piece

_MOST_ROWS, _MOST_BYTES = 131_072, 32 * 2**20
_FEWEST_ROWS = 8192
"""A piece ends with a day only once it has this many rows, since smaller ones compress badly."""
_BATCH_ROWS = 8192
_WRAP = 2**64


def keep_table(store: InputStore, reading: Reading, stored: TableVersion, day_column: str | None) -> KeptTable:
    """The real values of every row, in order, whatever the caller's masks and filters."""
    if lake := reading.lake_version(stored.table):
        return KeptTable(
            table=stored.table,
            snapshot_id=stored.snapshot_id,
            columns=lake.columns,
            collations={},
            pieces=[],
            lake=lake,
        )
    snapshot_id, latest = reading.snapshot_id(stored.table) or "", store.latest(stored.table)
    if latest and latest.snapshot_id == snapshot_id and all(store.is_sound(each.sha256) for each in latest.pieces):
        return latest
    collations = _collations(reading, stored)
    try:
        with reading.refusals():
            rows = reading.cursor.sql(_select(reading, stored, day_column)).to_arrow_reader(_BATCH_ROWS)
            pieces = [_put(store, reading, run) for run in cut(rows, latest.pieces if latest else ())]
    except Refused as refusal:
        if parquet_values.INEXACT not in refusal.reason:
            raise
        raise _cannot_keep(stored, parquet_values.INEXACT) from None
    kept = KeptTable(
        table=stored.table, snapshot_id=snapshot_id, columns=stored.columns, collations=collations, pieces=pieces
    )
    store.note_latest(kept)
    return kept


def restore_table(store: InputStore, connection: duckdb.DuckDBPyConnection, kept: KeptTable) -> None:
    """Creates the table under its own name, in a catalog and a schema that exist."""
    columns = (
        f"{quote(name)} {kind}" + (f" COLLATE {kept.collations[name]}" if name in kept.collations else "")
        for name, kind in kept.columns.items()
    )
    connection.execute(f"CREATE TABLE {kept.table.sql} ({', '.join(columns)})")
    kinds = connection.sql(f"FROM {kept.table.sql}").types
    selected = ", ".join(parquet_values.restored(f"c{place}", kind) for place, kind in enumerate(kinds))
    if files := ", ".join(literal(store.piece_path(piece.sha256)) for piece in kept.pieces):
        source = f"read_parquet([{files}], hive_partitioning = false)"
        connection.execute(f"INSERT INTO {kept.table.sql} SELECT {selected} FROM {source}")


def cut(batches: Iterable[pa.RecordBatch], earlier: Sequence[Piece]) -> Iterator[pa.Table]:
    """Runs of rows, which have the columns `hash` and `day`. Each earlier piece is matched at most once."""
    unmatched: dict[int, list[Piece]] = defaultdict(list)
    for piece in earlier:
        unmatched[piece.first_hash].append(piece)
    firsts = np.array(list(unmatched), np.uint64)
    source, pending = iter(batches), list[pa.RecordBatch]()
    while True:
        # Twice a piece's size, so that any earlier piece that starts within the next one is seen whole.
        rows, size = sum(map(len, pending)), sum(batch.nbytes for batch in pending)
        while rows < 2 * _MOST_ROWS and size < 3 * _MOST_BYTES and (batch := next(source, None)) is not None:
            pending.append(batch)
            rows, size = rows + len(batch), size + batch.nbytes
        if not rows:
            return
        table = pa.Table.from_batches(pending)
        hashes, length = table["hash"].to_numpy(), _new_length(table, size)
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashes)])
        for start in np.flatnonzero(np.isin(hashes[:length], firsts)).tolist():
            candidates = unmatched[int(hashes[start])]
            if found := next((piece for piece in candidates if _lies_at(piece, sums, start)), None):
                length = start or found.rows
                if not start:
                    candidates.remove(found)
                break
        yield table.slice(0, length)
        pending = table.slice(length).to_batches()


def _lies_at(piece: Piece, sums: np.ndarray, start: int) -> bool:
    end = start + piece.rows
    return end < len(sums) and (int(sums[end]) - int(sums[start])) % _WRAP == piece.hash_sum


def _new_length(table: pa.Table, size: int) -> int:
    """The number of rows for a new piece. It ends with a day if it can, so that reloading a day changes few pieces."""
    most = max(min(len(table), _MOST_ROWS, len(table) * _MOST_BYTES // size), 1)
    days = table["day"].slice(0, most).to_numpy()
    ends = np.flatnonzero(days[1:] != days[:-1]) + 1
    if len(ends) * _FEWEST_ROWS > most * 1024:  # The days are mixed, so their ends mean nothing.
        return most
    return int(next(iter(ends[ends >= _FEWEST_ROWS]), most))


def _put(store: InputStore, reading: Reading, run: pa.Table) -> Piece:
    reading.check_interrupt()
    hashes, sink = run["hash"].to_numpy(), pa.BufferOutputStream()
    rows = run.drop_columns(["hash", "day"]).combine_chunks()
    pq.write_table(
        rows, sink, compression="zstd", write_statistics=False, store_schema=False, use_dictionary=_repetitive(rows)
    )
    digest = store.put_piece(sink.getvalue().to_pybytes())
    return Piece(sha256=digest, rows=len(run), first_hash=int(hashes[0]), hash_sum=int(hashes.sum()))


def _repetitive(rows: pa.Table) -> list[str]:
    """The columns that a dictionary makes smaller."""
    flat = (field.name for field in rows.schema if not pa.types.is_nested(field.type))
    return [name for name in flat if 4 * len(rows[name].unique()) <= len(rows)]


def _select(reading: Reading, stored: TableVersion, day_column: str | None) -> str:
    columns: list[str] = []
    day = "0"
    for name, kind in zip(stored.columns, reading.cursor.sql(f"FROM {stored.table.sql}").types, strict=True):
        try:
            columns.append(f"{parquet_values.stored(f'kept.{quote(name)}', kind)} AS c{len(columns)}")
        except DataError as error:
            raise _cannot_keep(stored, f"of the column {name!r}, {error}") from None
        if fold(name) == fold(day_column or ""):
            day = f"hash(TRY_CAST(kept.{quote(name)} AS DATE))"
    row = ", ".join(f"kept.{quote(name)}" for name in stored.columns)
    return f"SELECT {', '.join(columns)}, hash({row}) AS hash, {day} AS day FROM {stored.table.sql} AS kept"


def _cannot_keep(stored: TableVersion, cause: str) -> Refused:
    advice = "Give the column another type, or remove keep_inputs from the report"
    return Refused(Status.FAILED_PRECONDITION, f"{stored.table} cannot be kept: {cause}. {advice}")


def _collations(reading: Reading, stored: TableVersion) -> dict[str, str]:
    """By column. DuckDB shows them nowhere but in the table's definition."""
    if not reading.collated(stored):
        return {}
    listing = "SELECT sql FROM duckdb_tables() WHERE database_name = {} AND schema_name = {} AND table_name = {}"
    [(definition,)] = reading.run(Sql(listing, *map(Literal, stored.table.parts)).text)
    words, found = tokenize(definition), {}
    for name, column in zip(stored.columns, split(words[find(words, "(") + 1 :], ",", depth=1), strict=False):
        if (start := find(column, "collate", depth=1) + 1) < len(column):
            end = start + 1
            while end < len(column) and column[end].word == ".":
                end += 2
            found[name] = "".join(token.text for token in column[start:end])
    return found
