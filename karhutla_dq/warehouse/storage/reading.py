"""One READ ONLY transaction as the caller."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from karhutla_dq.errors import DataError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.warehouse.access import Access
from karhutla_dq.warehouse.storage.catalogs import Catalogs
from karhutla_dq.warehouse.storage.filters import row_filter
from karhutla_dq.warehouse.storage.governor import Governed, Governor, Reach, SystemTables
from karhutla_dq.warehouse.storage.masks import masks_of, tags_of
from karhutla_dq.warehouse.storage.transaction import Transaction, refusing
from karhutla_dq.warehouse.storage.writelog import Stored

_BATCH_ROWS = 32_768


@dataclass(frozen=True)
class Snapshot:
    table: TableName
    snapshot_id: str
    rows: int
    """Of the whole table, whatever the caller's row filter."""
    columns: dict[str, str]
    """With the types that the caller's queries meet: most masks give VARCHAR."""


@dataclass(frozen=True)
class Rows:
    reader: pa.RecordBatchReader
    """Good until the next call on its Reading."""
    tables: frozenset[TableName]


class Reading(Transaction):
    def __init__(self, catalogs: Catalogs, access: Access, system_tables: SystemTables, key: bytes) -> None:
        super().__init__(catalogs, access)
        self._governor = partial(Governor, self, system_tables, key)
        self._found: dict[TableName, Stored | None] = {}
        self.polling = False
        """Set by a question that opens no gate, so that a recent snapshot id will do where a new one is costly."""

    def close(self) -> None:
        self.cursor.close()

    def find(self, table: TableName) -> Stored | None:
        if table not in self._found:
            self._found[table] = super().find(table)
        return self._found[table]

    @refusing
    def query(self, sql: str, parameters: pa.Table | None = None) -> Rows:
        governor = self._governor()
        governed = governor.select(sql)
        reader = self._relation(governed, _one_row(governed, parameters)).to_arrow_reader(_BATCH_ROWS)
        return Rows(pa.RecordBatchReader.from_batches(reader.schema, self._batches(reader)), frozenset(governor.read))

    def report_query(self, sql: str, parameters: pa.Table | None = None) -> Rows:
        """For SQL from the project's reviewed files, which may also run on another engine."""
        return self.query(sql, parameters)

    def binding(self, table: TableName) -> str:
        """What ties the table's snapshot id to its rows."""
        return "write_log"

    def confirm_unchanged(self) -> None:
        """Refuses if a table has changed since this reading first met it. In one transaction, none can."""

    @refusing
    def describe(self, sql: str, parameters: pa.Table | None = None) -> tuple[pa.Schema, int]:
        """Parameters that are not given are taken as NULL, so a column that is just one has no certain type yet."""
        governed = self._governor().select(sql)
        count = len(governed.parameters)
        if parameters is None and count:
            parameters = pa.table({name: pa.nulls(1) for name in governed.parameters})
        relation = self._relation(governed, _one_row(governed, parameters))
        schema = relation.limit(0).to_arrow_table().schema
        # LIMIT makes repeated names unique, and the real result does not.
        return pa.schema(field.with_name(name) for field, name in zip(schema, relation.columns, strict=True)), count

    @refusing
    def tables_read(self, sql: str) -> frozenset[TableName]:
        """Base tables, through CTEs, subqueries and views. It checks no grant, and includes those that do not exist."""
        return frozenset(self._reach(sql).tables)

    @refusing
    def views_read(self, sql: str) -> dict[TableName, str]:
        """Each view on the way to those tables, and its definition."""
        return self._reach(sql).views

    @refusing
    def system_tables_read(self, sql: str) -> frozenset[str]:
        """The `karhutla_` table functions and the listings that a query reads."""
        return frozenset(self._reach(sql).system_tables)

    @refusing
    def snapshot(self, table: TableName) -> Snapshot:
        stored = self._base_table(table)
        columns = self._governor().columns(stored)
        fingerprint = self.fingerprint(stored)
        return Snapshot(stored.table, stored.snapshot_id(stored.version, fingerprint), fingerprint.rows, columns)

    @refusing
    def snapshot_id(self, table: TableName) -> str | None:
        """For the gate: it checks no grant. None if there is no such base table."""
        stored = self.find(table)
        return None if stored is None or stored.view else stored.snapshot_id(stored.version, self.fingerprint(stored))

    @refusing
    def appended_since(self, table: TableName, snapshot_id: str) -> bool:
        """Whether the caller now sees the rows of that snapshot, and those of `karhutla_appended`, and no other."""
        stored = self._base_table(table)
        shown = row_filter(self.access, table)
        reads_other_tables = shown is not None and shown.can_fail
        return not reads_other_tables and self.first_appended_row(stored, snapshot_id) is not None

    @refusing
    def tags(self, table: TableName) -> dict[str, str]:
        stored = self.find(table)
        if stored is None:
            return dict(self.access.classification.by_table.get(table, {}))
        return {column: min(tags) for column, tags in tags_of(self.access, stored).items()}

    @refusing
    def masks(self, table: TableName) -> dict[str, tuple[str, str]]:
        stored = self.find(table)
        masks = masks_of(self.access, stored) if stored else {}
        return {column: (name, tag.mask) for column, (name, tag) in masks.items()}

    def sees_whole(self, table: TableName) -> bool:
        return self.access.may_read(table) and not self.access.row_filtered(table)

    @refusing
    def list_tables(self) -> list[tuple[TableName, str]]:
        return list(self.visible_tables().items())

    def _reach(self, sql: str) -> Reach:
        return self._governor().reach(sql)

    def _base_table(self, table: TableName) -> Stored:
        stored = self._governor().readable(table)
        if stored.view:
            raise Refused(Status.INVALID_ARGUMENT, f"{stored.table} is a view. Use the tables that it reads")
        return stored

    def _relation(self, governed: Governed, values: Any) -> Any:
        self.check_interrupt()
        return self.cursor.sql(governed.sql, params=values)

    def _batches(self, reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        with self.refusals():
            for batch in reader:
                self.check_interrupt()
                yield batch


def _one_row(governed: Governed, parameters: pa.Table | None) -> Any:
    if parameters is None or not parameters.num_columns:
        return None
    if parameters.num_rows != 1:
        raise DataError(f"A query takes one row of parameters, and this one was given {parameters.num_rows}")
    return next(governed.values(parameters))
