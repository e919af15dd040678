"""Finds each of a source's rows in its earlier split. Rows pair one to one, by equal values."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from karhutla_dq.rules.quarantine import ADDED_TYPES, FAILED_RULES, INGESTED_AT, likeness, parts_of
from karhutla_dq.sql.nodes import joined
from karhutla_dq.warehouse.core.catalog.split_union import is_union
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion
from karhutla_dq.warehouse.quarantine.failing_rows import ROW, numbered

Array: TypeAlias = np.ndarray[Any, Any]


class Pairs(NamedTuple):
    position: Array
    """The row's number in the source, from 1."""
    place: Array
    """Its rowid in the earlier valid table. Negative if it stood elsewhere."""
    since: Array
    """Its `_ingested_at`, in microseconds."""
    same_tags: Array
    """True if it fails the same rules as before."""

    def where(self, chosen: Array) -> "Pairs":
        return Pairs(*(column[chosen] for column in self))


_NO_PAIRS = Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, bool))


def pair_rows(transaction: Transaction, source: TableVersion) -> Pairs:
    """Pairs the source's rows with those of its earlier split. It needs temp.verdicts, to compare failed rules."""
    parts = parts_of(source.table)
    union = is_union(transaction, parts.tagged)
    holders = parts[1:] if union or not transaction.find(parts.tagged) else parts[:1]
    earlier = [each for each in map(transaction.find, holders) if each and each.columns == source.columns | ADDED_TYPES]
    if not earlier:
        return _NO_PAIRS
    values, labels = likeness(source.columns, collated=any(map(transaction.collated, [source, *earlier])))
    together = " UNION ALL BY NAME ".join(f"FROM {each.table.sql}" for each in earlier)
    held = [(f"-{ROW}", numbered(f"({together})"))]
    if union and len(earlier) == len(holders):
        # Until a transaction has begun to delete, a checkpoint may close gaps among the rowids that it has read.
        transaction.run(f"DELETE FROM {parts.valid.sql} WHERE false")
        held = [("rowid", parts.valid.sql), ("-1 - rowid", parts.quarantine.sql)]
    new = f"SELECT {values.text}, {ROW} AS position FROM {numbered(source.table.sql)}"
    old = " UNION ALL ".join(
        f"SELECT {values.text}, {place} AS place, epoch_us({INGESTED_AT}) AS since, {FAILED_RULES} AS tags"
        f" FROM {rows} WHERE isfinite({INGESTED_AT})"
        for place, rows in held
    )

    def fetch(paired: str) -> Pairs:
        transaction.check_interrupt()
        same_tags = "tags IS NOT DISTINCT FROM coalesce(names, [])"
        select = f"SELECT position, place, since, {same_tags} FROM ({paired}) LEFT JOIN temp.verdicts USING (position)"
        return Pairs(*map(np.asarray, transaction.cursor.execute(select).fetchnumpy().values()))

    # A join is three times as quick as a grouping, but gives each copy of a repeated row with every other.
    same = " AND ".join(f"new.{label.text} IS NOT DISTINCT FROM old.{label.text}" for label in labels)
    most = sum(count_rows(transaction, each) for each in (source, *earlier))
    found = fetch(f"SELECT position, place, since, tags FROM ({new}) AS new JOIN ({old}) AS old ON {same} LIMIT {most}")
    single, copies = _NO_PAIRS, f"SELECT *, NULL AS place FROM ({new}) UNION ALL BY NAME FROM ({old})"
    if len(found.position) < most:
        repeated = _repeats(found.position) | _repeats(found.place)
        if not repeated.any():
            return found
        single = found.where(~repeated)
        register_arrays(transaction, "copies", position=found.position[repeated], place=found.place[repeated])
        copies = f"""FROM ({new}) SEMI JOIN temp.copies USING (position)
                     UNION ALL BY NAME FROM ({old}) SEMI JOIN temp.copies USING (place)"""
    # The oldest copies go to the first, so that a further copy counts as new.
    grouped = fetch(f"""
        SELECT position, earlier.* FROM (
            SELECT unnest(list_sort(list(position) FILTER (place IS NULL))) AS position,
                   unnest(list_sort(list(struct_pack(since, place, tags)) FILTER (place IS NOT NULL))) AS earlier
            FROM ({copies}) GROUP BY {joined(", ", labels).text}
        ) WHERE position IS NOT NULL AND earlier IS NOT NULL""")
    return Pairs(*map(np.concatenate, zip(single, grouped, strict=True)))


def count_rows(transaction: Transaction, stored: TableVersion) -> int:
    return int(transaction.run(f"SELECT count(*) FROM {stored.table.sql}")[0][0])


def register_arrays(transaction: Transaction, name: str, **columns: Array) -> None:
    """Lets SQL read the arrays as the columns of temp.<name>."""
    transaction.cursor.register(name, pa.table(columns))


def _repeats(numbers: Array) -> Array:
    slots = numbers - numbers.min(initial=0)
    repeats: Array = np.bincount(slots)[slots] > 1
    return repeats
