"""What the ledger knows of each row-level rule, by day. A repeated validation takes the place of the earlier one.

The counts stay where they are, in the index's mapped files. Only which of them stand, and their days, are worked out.
"""

import threading
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import TYPE_CHECKING, Any, TypeAlias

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

Array: TypeAlias = np.ndarray[Any, Any]

_FACTS = ["suite", "snapshot_id", "validated_at", "partial", "batch"]
_MOST_PIECES = 100
_EPOCH = date(1970, 1, 1)


class _Tally:
    """Of the ledger's first `len(self.owners)` validations. Each array has a value for each of them."""

    def __init__(self, declared: Tables, zone: tzinfo) -> None:
        self.declared, self.zone = declared, zone
        self.last_id: list[str] = []
        self.tables: dict[TableName, int] = {}
        self.owners = self.rule_counts = np.empty(0, np.int32)
        self.stands = self.is_slice = np.empty(0, bool)
        self.pieces: list[pa.Table] = []
        """A row for each rule of each validation, whether it stands or not."""
        self.orphans: list[pa.Table] = []
        """Those of the rows that found orphans, kept apart since they are few."""
        self.orphan_places = np.empty(0, np.int64)

    def take_in(self, ledger: pa.Table) -> None:
        fresh = ledger[len(self.owners) :]
        names, codes = _coded(fresh["table_name"])
        numbers = [self.tables.setdefault(TableName.parse(name), len(self.tables)) for name in names.to_pylist()]
        owners = np.array(numbers, np.int32)[codes]
        self.owners = np.concatenate([self.owners, owners])
        touched = np.isin(self.owners, numbers)
        self.stands, self.is_slice = np.resize(self.stands, len(touched)), np.resize(self.is_slice, len(touched))
        facts = ledger.select(_FACTS).filter(pa.array(touched))
        days, self.stands[touched], self.is_slice[touched] = self._judge(facts, self.owners[touched])
        self._add_rules(fresh["counts"], owners, days[len(days) - len(owners) :])
        self.last_id = ledger["validation_id"][-1:].to_pylist()

    def _judge(self, facts: pa.Table, owners: Array) -> tuple[Array, Array, Array]:
        """Of all these tables' validations: each one's day, whether it stands, and whether it is a period's."""
        (_, suites), (_, snapshots) = _coded(facts["suite"]), _coded(facts["snapshot_id"])
        known, places = np.asarray(facts["suite"].is_valid()), np.arange(len(owners))
        period_days, is_slice = self._periods(facts, owners)
        is_slice &= known
        # The day on which a snapshot was first validated stands for the day of ingestion.
        contents = _groups(owners, snapshots)
        arrivals = _days(facts["validated_at"], self.zone)[np.minimum(_first(contents, known), places)]
        days = np.where(is_slice, period_days, arrivals)
        # Slices take the place of the whole, so that no row counts twice.
        sliced_from = _first(_groups(contents, suites), is_slice)
        is_whole = known & np.asarray(facts["partial"].is_null()) & (places < sliced_from)
        latest = _first(_groups(owners, suites, days)[::-1], (is_whole | is_slice)[::-1])[::-1] == places[::-1]
        return days, latest & (is_slice | (sliced_from == len(places))), is_slice

    def _periods(self, facts: pa.Table, owners: Array) -> tuple[Array, Array]:
        """Each one's first day, and whether it is a period of the length that its table is partitioned by."""
        labels, codes = _coded(pc.if_else(pc.equal(facts["partial"], "batch"), facts["batch"], None))
        periods = [Period.parse(label) if label and not is_name(label) else None for label in labels.to_pylist()]
        partitions = (self.declared.config_of(table).partition for table in self.tables)
        grains = np.array([partition.by if partition else "none" for partition in partitions], str)
        days = np.array([(period.first - _EPOCH).days if period else 0 for period in periods], np.int64)
        return days[codes], np.array([period.by if period else "" for period in periods], str)[codes] == grains[owners]

    def _add_rules(self, counts: pa.ChunkedArray, owners: Array, days: Array) -> None:
        sizes, rules = np.asarray(pc.list_value_length(counts)), pa.Table.from_struct_array(pc.list_flatten(counts))
        self.rule_counts = np.concatenate([self.rule_counts, sizes])
        numbers = pa.array(owners.repeat(sizes))
        # The orphans in a valid table are its source's, and are counted there.
        is_own = np.array([table not in self.declared.split_from for table in self.tables], bool)[owners]
        columns = {
            name: pa.DictionaryArray.from_arrays(numbers, pa.array(map(label, self.tables), pa.string()), safe=False)
            for name, label in (("table_name", str), ("source", self.declared.source_name))
        }
        columns["event_date"] = pa.array(days.astype(np.int32).repeat(sizes)).view(pa.date32())
        columns["is_reference"] = pc.and_(rules["is_key"], _bits(is_own.repeat(sizes)))
        self.pieces.append(piece := pa.table(columns | {name: rules[name] for name in ("rule", "passed", "failed")}))
        found = pc.indices_nonzero(pc.and_(piece["is_reference"], pc.greater(piece["failed"], 0)))
        self.orphans.append(piece.take(found))
        places = sizes.cumsum().searchsorted(np.asarray(found).astype(np.int64), "right")
        self.orphan_places = np.concatenate([self.orphan_places, places + len(self.rule_counts) - len(sizes)])


class Tallies:
    def __init__(self, project: Project, index: Index) -> None:
        self._project = project
        self._index = index
        self._lock = threading.Lock()
        self._tally: _Tally | None = None

    def rows(self, transaction: Transaction, *, orphans: bool = False) -> "Dataset":
        """Those that stand, of the tables that the caller sees whole. The column `shown` is true in all."""
        from pyarrow.dataset import dataset

        declared, zone = self._project.declared, self._project.settings.timezone
        with self._lock:
            ledger, tally, self._tally = self._index.rows(), self._tally, None  # until the whole of it is taken in
            if (
                not tally
                or (tally.declared, tally.zone) != (declared, zone)
                or tally.last_id != ledger["validation_id"][: len(tally.owners)][-1:].to_pylist()
                or len(tally.pieces) > _MOST_PIECES
            ):
                tally = _Tally(declared, zone)
            if not tally.pieces or ledger.num_rows > len(tally.owners):
                tally.take_in(ledger)
            self._tally, sliced = tally, set(np.unique(tally.owners[tally.is_slice]))
            seen = [
                transaction.access.sees_whole(table)
                and not (number in sliced and _days_masked(transaction, table, declared))
                for table, number in tally.tables.items()
            ]
            counted = tally.stands & np.array(seen, bool)[tally.owners]
            shown = _bits(counted[tally.orphan_places] if orphans else counted.repeat(tally.rule_counts))
            table = pa.concat_tables(tally.orphans if orphans else tally.pieces)
            return dataset(table.append_column("shown", shown)).filter(pc.field("shown"))


def _days_masked(transaction: Transaction, table: TableName, declared: Tables) -> bool:
    """The days of its slices are the partition column's values."""
    partition = declared.config_of(table).partition
    return partition is not None and may_be_tagged(transaction, table, [fold(partition.column)], masked=True)


def _coded(column: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """Its distinct values, and each value's place among them."""
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return encoded.dictionary, np.asarray(encoded.indices)


def _groups(*keys: Array) -> Array:
    """A small number for each distinct combination."""
    groups = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        groups = groups * (int(key.max(initial=0)) - int(key.min(initial=0)) + 1) + key
    return np.asarray(pa.array(groups).dictionary_encode().indices)


def _first(groups: Array, eligible: Array) -> Array:
    """For each, the place of the first eligible one in its group, or else the place after the last."""
    firsts = np.full(len(groups), len(groups))
    np.minimum.at(firsts, groups[eligible], np.flatnonzero(eligible))
    found: Array = firsts[groups]
    return found


def _days(moments: pa.ChunkedArray, zone: tzinfo) -> Array:
    """Since 1970, by Python's time zones: Arrow's own need files that a machine may lack."""
    ends = [each.as_py() or datetime.now(UTC) for each in pc.min_max(moments).values()]
    first, last = (moment.astimezone(zone).date() for moment in ends)
    midnights = [datetime.combine(first + timedelta(n + 1), time(), zone) for n in range((last - first).days)]
    starts = np.array([round(midnight.timestamp()) * 10**6 for midnight in midnights], np.int64)
    days: Array = (first - _EPOCH).days + starts.searchsorted(np.asarray(moments.cast(pa.int64())), "right")
    return days


def _bits(flags: Array) -> pa.Array:
    return pa.BooleanArray.from_buffers(
        pa.bool_(), len(flags), [None, pa.py_buffer(np.packbits(flags, None, "little"))]
    )
