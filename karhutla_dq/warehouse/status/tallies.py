"""What the ledger knows of each row-level rule, by day. A repeated validation takes the place of the earlier one.

The counts stay in the index's mapped files. Only which validations count, and for which day, is worked out and kept.
"""

import threading
from datetime import tzinfo
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from karhutla_dq.names import TableName, fold
from karhutla_dq.project.partitions import Period, is_name
from karhutla_dq.project.project import Project
from karhutla_dq.project.tables import Tables
from karhutla_dq.warehouse.core.access.masks import may_be_tagged
from karhutla_dq.warehouse.core.archive.index import Index
from karhutla_dq.warehouse.core.catalog.transaction import Transaction

if TYPE_CHECKING:
    from pyarrow.dataset import Dataset

RULE_COLUMNS = """table_name, source, event_date, unnest(counts).is_key AND counts_orphans AS is_reference,
    unnest(counts).rule AS rule, unnest(counts).passed AS passed, unnest(counts).failed AS failed"""
"""A SELECT list that turns `Tallies.rows` into a row for each rule."""

# One row for each of the ledger's, in its order. It is all NULL for a validation that does not count.
_COUNTED = """
WITH dated AS (
    SELECT place, table_name, source, counts_orphans, suite, partial, first_day IS NOT NULL AS is_slice,
           counts_orphans AND broke_a_key AS has_orphans,
           -- The day on which a snapshot was first validated stands for the day of ingestion.
           coalesce(first_day, timezone($zone, arg_min(validated_at, place) OVER snapshot)::DATE) AS event_date,
           min(place) FILTER (first_day IS NOT NULL) OVER (PARTITION BY table_name, snapshot_id, suite) AS first_slice
    FROM temp.ledger
    JOIN temp.tables USING (spelling)
    LEFT JOIN temp.periods ON partial = 'batch' AND batch = label AND period = partitioned_by
    WHERE suite IS NOT NULL
    WINDOW snapshot AS (PARTITION BY table_name, snapshot_id)
), counted AS (
    SELECT *, bool_or(is_slice) OVER (PARTITION BY table_name) AS has_slices
    FROM dated
    WHERE is_slice OR (partial IS NULL AND (first_slice IS NULL OR place < first_slice))
    QUALIFY place = max(place) OVER (PARTITION BY table_name, suite, event_date)
        AND (is_slice OR first_slice IS NULL)  -- Slices take the place of the whole, so that no row counts twice.
)
SELECT table_name, source, event_date, counts_orphans, has_orphans, has_slices
FROM temp.ledger LEFT JOIN counted USING (place) ORDER BY place
"""
_FACTS = ["suite", "snapshot_id", "validated_at", "partial", "batch"]
_TABLES = pa.schema(
    dict.fromkeys(("spelling", "table_name", "source", "partitioned_by"), pa.string()) | {"counts_orphans": pa.bool_()}
)
_PERIODS = pa.schema({"label": pa.string(), "period": pa.string(), "first_day": pa.date32()})


class Tallies:
    def __init__(self, project: Project, index: Index) -> None:
        self._project = project
        self._index = index
        self._lock = threading.Lock()
        self._cached: tuple[object, pa.Table] | None = None
        """What `_counted` gave last, and all that it went by."""

    def rows(self, transaction: Transaction, *, orphans: bool = False) -> "Dataset":
        """The validations that count, of tables that the caller sees whole. With `orphans`, those that found any."""
        from pyarrow.dataset import dataset

        declared, zone = self._project.declared, self._project.settings.timezone
        with self._lock:
            ledger = self._index.rows()

            def basis(rows: int) -> object:
                return ledger["validation_id"][:rows][-1:].to_pylist(), declared, zone

            was, counted = self._cached or (None, None)
            if counted is None or not 0 < counted.num_rows <= ledger.num_rows or was != basis(counted.num_rows):
                counted = _counted(transaction, ledger, _tables(ledger, declared), zone)
            elif counted.num_rows < ledger.num_rows:
                counted = _extended(transaction, ledger, _tables(ledger, declared), zone, counted)
            self._cached = basis(ledger.num_rows), counted
        names = pc.unique(counted["table_name"]).drop_null().to_pylist()
        sliced = set(pc.unique(counted["table_name"].filter(counted["has_slices"])).to_pylist())
        seen = [name for name in names if _may_see(transaction, TableName.parse(name), declared, name in sliced)]
        shown = pc.field("table_name").isin(pa.array(seen, pa.string()))
        rows = dataset(counted.append_column("counts", ledger["counts"]))
        return rows.filter(shown & pc.field("has_orphans") if orphans else shown)


def _extended(transaction: Transaction, ledger: pa.Table, tables: pa.Table, zone: tzinfo, known: pa.Table) -> pa.Table:
    """Counts again only the tables that have been validated since `known`, which is of the ledger's first rows."""
    since = tables.filter(pc.is_in(tables["spelling"], ledger["table_name"][known.num_rows :]))
    spellings = tables["spelling"].filter(pc.is_in(tables["table_name"], since["table_name"]))
    again = pc.is_in(ledger["table_name"], spellings).to_numpy()
    fresh = _counted(transaction, ledger.select([*_FACTS, "table_name", "counts"]).filter(again), tables, zone)
    places = np.arange(ledger.num_rows)
    places[again] = known.num_rows + np.arange(fresh.num_rows)
    return pa.concat_tables([known, fresh]).take(places)


def _counted(transaction: Transaction, ledger: pa.Table, tables: pa.Table, zone: tzinfo) -> pa.Table:
    places = pa.array(np.arange(ledger.num_rows))
    facts = ledger.select(_FACTS).append_column("spelling", ledger["table_name"]).append_column("place", places)
    facts = facts.append_column("broke_a_key", pc.is_in(places, _with_broken_keys(ledger["counts"])))
    with transaction.catalogs.cursor() as cursor:  # Not the caller's own, since it holds every table's validations.
        cursor.register("ledger", facts)
        cursor.register("tables", tables)
        cursor.register("periods", _periods(ledger))
        return cursor.sql(_COUNTED, params={"zone": str(zone)}).to_arrow_table()


def _with_broken_keys(counts: pa.ChunkedArray) -> pa.ChunkedArray:
    """The places of the validations in which a foreign key failed. DuckDB would copy each rule's name to find them."""
    rules = pa.Table.from_struct_array(pc.list_flatten(counts))
    return pc.list_parent_indices(counts).filter(pc.and_(rules["is_key"], pc.greater(rules["failed"], 0)))


def _tables(ledger: pa.Table, declared: Tables) -> pa.Table:
    """A row for each spelling of a table's name in the ledger. The first spelling is the one shown."""
    first: dict[TableName, TableName] = {}
    rows = []
    for spelling in pc.unique(ledger["table_name"]).to_pylist():
        table = first.setdefault(name := TableName.parse(spelling), name)
        partition = declared.config_of(table).partition
        rows.append(
            {
                "spelling": spelling,
                "table_name": str(table),
                "source": declared.source_name(table),
                "partitioned_by": partition.by if partition else None,
                "counts_orphans": table not in declared.split_from,  # A valid table's are counted with its source.
            }
        )
    return pa.Table.from_pylist(rows, _TABLES)


def _periods(ledger: pa.Table) -> pa.Table:
    """A row for each label of a batch that is a day or a month."""
    labels = pc.unique(ledger["batch"].filter(pc.equal(ledger["partial"], "batch"))).to_pylist()
    periods = {label: Period.parse(label) for label in labels if label and not is_name(label)}
    rows = [{"label": label, "period": each.by, "first_day": each.first} for label, each in periods.items() if each]
    return pa.Table.from_pylist(rows, _PERIODS)


def _may_see(transaction: Transaction, table: TableName, declared: Tables, has_slices: bool) -> bool:
    """The days of a table's slices are values of its partition column, so that column must not be masked."""
    partition = declared.config_of(table).partition
    columns = [fold(partition.column)] if partition and has_slices else []
    return transaction.access.sees_whole(table) and not may_be_tagged(transaction, table, columns, masked=True)
