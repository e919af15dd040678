"""What the ledger knows of each row-level rule, by day. Each validation is read once, and a repeat replaces it."""

import threading
from dataclasses import dataclass, field
from datetime import date, tzinfo
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from karhutla_dq.names import TableName, fold
from karhutla_dq.project.partitions import Period, is_name
from karhutla_dq.project.project import Project
from karhutla_dq.project.tables import Tables
from karhutla_dq.warehouse.archive.index import Index
from karhutla_dq.warehouse.storage.masks import may_be_tagged
from karhutla_dq.warehouse.storage.transaction import Transaction

# DuckDB would spend most of a scan on converting the same few names.
_NAME = pa.dictionary(pa.int32(), pa.string())
_SCHEMA = pa.schema(
    {
        "position": pa.int64(),
        "table_name": _NAME,
        "source": _NAME,
        "event_date": pa.date32(),
        "rule": _NAME,
        "is_reference": pa.bool_(),
        "passed": pa.int64(),
        "failed": pa.int64(),
    }
)
_FACTS = ["table_name", "suite", "snapshot_id", "validated_at", "partial", "batch"]


@dataclass
class _Tally:
    """One table's."""

    rows: pa.Table = field(default_factory=_SCHEMA.empty_table)
    standing: dict[tuple[str, date], int] = field(default_factory=dict)
    """For each suite and day, the place in the ledger of the validation that counts."""
    arrivals: dict[str, date] = field(default_factory=dict)
    """The day on which each snapshot was first validated. It stands for the day of ingestion."""
    whole: dict[tuple[str, str], int] = field(default_factory=dict)
    sliced: set[tuple[str, str]] = field(default_factory=set)
    """By suite and snapshot. Slices take the place of the whole, so that no row counts twice."""

    def note(self, position: int, row: dict[str, Any], grain: str | None, zone: tzinfo) -> None:
        suite, snapshot, batch = row["suite"], row["snapshot_id"], row["batch"]
        arrival = self.arrivals.setdefault(snapshot, row["validated_at"].astimezone(zone).date())
        if row["partial"] is None and (suite, snapshot) not in self.sliced:
            self.standing[suite, arrival] = self.whole[suite, snapshot] = position
        elif row["partial"] == "batch" and batch and not is_name(batch) and (period := Period.parse(batch)).by == grain:
            self.sliced.add((suite, snapshot))
            if self.standing.get((suite, arrival)) == self.whole.pop((suite, snapshot), -1):
                del self.standing[suite, arrival]
            self.standing[suite, period.first] = position


class Tallies:
    def __init__(self, project: Project, index: Index) -> None:
        self._project = project
        self._index = index
        self._lock = threading.Lock()
        self._tables: dict[TableName, _Tally] = {}
        self._read = 0
        self._basis: tuple[Any, ...] = ()

    def rows(self, transaction: Transaction) -> pa.Table:
        declared, zone = self._project.declared, self._project.settings.timezone
        with self._lock:
            ledger = self._index.rows()
            if self._basis != (declared, zone, ledger["validation_id"][: self._read][-1:].to_pylist()):
                self._tables, self._read = {}, 0
            self._basis = ()  # until the whole of it is taken in
            self._take_in(ledger, declared, zone)
            self._basis, self._read = (declared, zone, ledger["validation_id"][-1:].to_pylist()), ledger.num_rows
            tallies = {table: (tally.rows, bool(tally.sliced)) for table, tally in self._tables.items()}
        seen = [
            rows
            for table, (rows, sliced) in tallies.items()
            if transaction.access.sees_whole(table) and not (sliced and _days_masked(transaction, table, declared))
        ]
        return pa.concat_tables([_SCHEMA.empty_table(), *seen])

    def _take_in(self, ledger: pa.Table, declared: Tables, zone: tzinfo) -> None:
        touched: dict[str, TableName] = {}
        for position, row in enumerate(ledger.select(_FACTS)[self._read :].to_pylist(), self._read):
            if row["suite"] is not None:
                table = touched.get(row["table_name"]) or touched.setdefault(
                    row["table_name"], TableName.parse(row["table_name"])
                )
                partition = declared.config_of(table).partition if row["batch"] else None
                if table not in self._tables:
                    self._tables[table] = _Tally()
                self._tables[table].note(position, row, partition.by if partition else None, zone)
        counts = ledger["counts"][self._read :].combine_chunks()
        for table in set(touched.values()):
            tally = self._tables[table]
            days = {position: day for (_, day), position in tally.standing.items() if position >= self._read}
            positions = pa.array(list(days), pa.int64())
            lists = counts.take(pc.subtract(positions, self._read))
            owners, fresh = pc.list_parent_indices(lists), pa.Table.from_struct_array(lists.flatten())
            columns = {
                "position": positions.take(owners),
                "table_name": pa.repeat(str(table), len(owners)),
                "source": pa.repeat(declared.source_name(table), len(owners)),
                "event_date": pa.array(days.values(), pa.date32()).take(owners),
                # The orphans in a valid table are its source's, and are counted there.
                "is_reference": pc.and_(fresh["is_key"], table not in declared.split_from),
                "rule": fresh["rule"].cast(pa.string()),
            } | {name: fresh[name] for name in ("passed", "failed")}
            kept = tally.rows.filter(pc.is_in(tally.rows["position"], pa.array(tally.standing.values(), pa.int64())))
            tally.rows = pa.concat_tables([kept, pa.table(columns, schema=_SCHEMA)]).combine_chunks()


def _days_masked(transaction: Transaction, table: TableName, declared: Tables) -> bool:
    """The days of its slices are the partition column's values."""
    partition = declared.config_of(table).partition
    return partition is not None and may_be_tagged(transaction, table, [fold(partition.column)], masked=True)
