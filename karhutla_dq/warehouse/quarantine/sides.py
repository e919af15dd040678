"""Writes the valid and the quarantined rows, each in the source's order, which rules on rising values judge."""

import numpy as np

from karhutla_dq.rules.quarantine import FAILED_RULES, INGESTED_AT, parts_of
from karhutla_dq.warehouse.core.catalog.split_union import can_be_union, is_union
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion
from karhutla_dq.warehouse.quarantine.failing_rows import ROW, numbered
from karhutla_dq.warehouse.quarantine.pairing import Array, Pairs, count_rows, pair_rows, register_arrays

# DuckDB copies a constant for each 2,048 rows, so a longer string of bits would cost more than it saves.
_MOST_BITS = 2**25


def write_sides(transaction: Transaction, source: TableVersion) -> tuple[int, int]:
    """Writes both tables by temp.verdicts. Returns the number of rows in all, and the number set aside."""
    parts, pairs = parts_of(source.table), pair_rows(transaction, source)
    aside = np.zeros(count_rows(transaction, source) + 1, bool)  # positions start at 1
    aside[transaction.cursor.execute("SELECT position FROM temp.verdicts WHERE aside").fetchnumpy()["position"]] = True
    valid = ~aside
    valid[0] = False
    stays = _staying(valid, pairs) if _can_update_in_place(transaction, source) else np.empty(0, np.int64)
    if 2 * len(stays) > valid.sum():
        gone = np.ones(stays[-1], bool)
        gone[stays[:-1]] = False
        register_arrays(transaction, "gone", place=np.flatnonzero(gone))
        transaction.run(f"DELETE FROM {parts.valid.sql} WHERE rowid > {stays[-1]} OR rowid IN (FROM temp.gone)")
        valid[np.flatnonzero(valid)[: len(stays)]] = False
        write = f"INSERT INTO {parts.valid.sql}"
    else:
        write = f"CREATE OR REPLACE TABLE {parts.valid.sql} AS"
    transaction.run(f"{write} {_select(transaction, source, valid, pairs, 'NOT aside')}")
    rows = _select(transaction, source, aside, pairs, "aside")
    transaction.run(f"CREATE OR REPLACE TABLE {parts.quarantine.sql} AS {rows}")
    return len(aside) - 1, int(aside.sum())


def _can_update_in_place(transaction: Transaction, source: TableVersion) -> bool:
    """Whether nothing but a split has written the valid table, and it has the definition that it would get now."""
    tagged = parts_of(source.table).tagged
    if not is_union(transaction, tagged) or not can_be_union(transaction, source):
        return False
    return list(transaction.require(tagged).columns)[:-2] == list(source.columns)


def _staying(valid: Array, pairs: Pairs) -> Array:
    """The rowids of the earlier valid rows with which the new valid table begins."""
    places = np.full(len(valid), -1)
    places[pairs.position] = np.where(pairs.same_tags, pairs.place, -1)
    places = places[valid]
    out_of_step = np.diff(places, prepend=-1) <= 0
    return places[: out_of_step.argmax()] if out_of_step.any() else places


def _select(transaction: Transaction, source: TableVersion, wanted: Array, pairs: Pairs, side: str) -> str:
    """The `wanted` rows with the two added columns. A join loses their order, so there is none unless it is needed."""
    rows, tags, since, joins = f"{numbered(source.table.sql)} AS source", "[]::VARCHAR[]", "now()", []
    if transaction.run(f"SELECT 1 FROM temp.verdicts WHERE {side} LIMIT 1"):
        tags = "coalesce(verdicts.names, [])"
        joins.append(f"LEFT JOIN temp.verdicts ON source.{ROW} = verdicts.position")
    if (known := wanted[pairs.position]).any():
        register_arrays(transaction, "times", position=pairs.position[known], since=pairs.since[known])
        since = "coalesce(make_timestamptz(times.since), now())"
        joins.append(f"LEFT JOIN temp.times ON source.{ROW} = times.position")
    if len(wanted) <= _MOST_BITS:
        transaction.run("SET VARIABLE wanted = CAST(? AS BIT)", [np.packbits(wanted).tobytes()])
        rows = f"(FROM {rows} WHERE get_bit(getvariable('wanted'), source.{ROW}::INTEGER) = 1) AS source"
    else:
        few = 2 * wanted.sum() < len(wanted)
        register_arrays(transaction, "listed", position=np.flatnonzero(wanted == few))
        joins.insert(0, f"{'SEMI' if few else 'ANTI'} JOIN temp.listed ON source.{ROW} = listed.position")
    ordered = f"{' '.join(joins)} ORDER BY source.{ROW}" if joins else ""
    return f"SELECT source.* EXCLUDE ({ROW}), {tags} AS {FAILED_RULES}, {since} AS {INGESTED_AT} FROM {rows} {ordered}"
