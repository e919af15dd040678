"""One READ ONLY transaction as the caller."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from typing import Any

import duckdb
import pyarrow as pa

from karhutla_dq.errors import Code, DataError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.backends import DUCKDB
from karhutla_dq.sql.select import BadSQL, parse_select
from karhutla_dq.warehouse.core.access.filters import row_filter
from karhutla_dq.warehouse.core.access.governor import Governed, Governor, SystemTables, Unmasked
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.access.masked_use import MaskedColumns
from karhutla_dq.warehouse.core.access.masks import checked_masks, masks_of, tags_of
from karhutla_dq.warehouse.core.access.tag_flow import ASKS_A_TYPE, tag_sources_read, with_values
from karhutla_dq.warehouse.core.catalog import fingerprints, origin_log, writelog
from karhutla_dq.warehouse.core.catalog.catalogs import Catalogs
from karhutla_dq.warehouse.core.catalog.lakes import PinnedTable
from karhutla_dq.warehouse.core.catalog.reach import Reach, reach_of
from karhutla_dq.warehouse.core.catalog.transaction import Transaction, refusing
from karhutla_dq.warehouse.core.catalog.versions import SourceColumn, TableVersion, TagSources

_BATCH_ROWS = 32_768
_FEW_TABLES = 3


@dataclass(frozen=True)
class Snapshot:
    table: TableName
    snapshot_id: str
    rows: int
    """The number of rows in the whole table, whatever the caller's row filter."""
    columns: dict[str, str]
    """Each column's type as the caller sees it: most masks give VARCHAR."""


@dataclass(frozen=True)
class Rows:
    reader: pa.RecordBatchReader
    """It can be read only until the next call on its Reading."""
    tables: frozenset[TableName]


class Reading(Transaction):
    def __init__(self, catalogs: Catalogs, access: Access, system_tables: SystemTables, key: bytes) -> None:
        super().__init__(catalogs, access)
        self.new_governor = partial(Governor, self, system_tables, key)
        """Gives what checks one statement against the caller's grants, and rewrites it for their masks and filters."""
        self._unmasked = partial(Unmasked, self, system_tables, key)
        self._found: dict[TableName, TableVersion | None] = {}
        # What a read-only transaction sees never changes, so each catalog is asked these once.
        self._versions_in = cache(partial(writelog.current_versions, self.cursor))
        self._run_once = cache(self.run)
        self.polling = False
        """If True, a recent snapshot id may stand in for a costly new one. Never set it when issuing a report."""

    def close(self) -> None:
        self.cursor.close()

    @refusing
    def begin_again(self) -> None:
        """A query that fails on a row ends DuckDB's transaction. This starts another, on the tables as they are now."""
        self.run("ROLLBACK")
        self.run("BEGIN TRANSACTION READ ONLY")
        self.lakes.forget_views()
        self._found.clear()
        self._versions_in.cache_clear()
        self._run_once.cache_clear()

    def find(self, table: TableName) -> TableVersion | None:
        if table not in self._found:
            self._found[table] = super().find(table)
        return self._found[table]

    def _find_logged(self, table: TableName) -> TableVersion | None:
        if len(self._found) < _FEW_TABLES:
            return super()._find_logged(table)
        version = self._versions_in(table.key[0]).get(origin_log.key_of(table))
        return self.catalogs.versions.at(self.cursor, table, version) if version else None

    def collated(self, stored: TableVersion) -> bool:
        return fingerprints.is_collated(self._run_once, stored)

    @refusing
    def query(self, sql: str, parameters: pa.Table | None = None) -> Rows:
        governor = self.new_governor()
        governed = governor.select(sql)
        reader = self._relation(governed, _one_row(governed, parameters)).to_arrow_reader(_BATCH_ROWS)
        return Rows(pa.RecordBatchReader.from_batches(reader.schema, self._batches(reader)), frozenset(governor.read))

    def report_query(self, sql: str, parameters: pa.Table | None = None) -> Rows:
        """Like `query`, for SQL from the project's reviewed files, which may also run on another engine."""
        return self.query(sql, parameters)

    def binding(self, table: TableName) -> str:
        """What ties the table's snapshot id to its rows."""
        return "version" if self.lakes.has(table) else str(DUCKDB.binding)

    def last_unreadable(self, table: TableName) -> datetime | None:
        """When a sensor last found that a table on another engine could not be read, since this server started."""
        return self.catalogs.lake_failures.get(table)

    @refusing
    def confirm_unchanged(self) -> None:
        """Refuses if rows that this reading met have changed since. In one transaction, the warehouse's own cannot."""
        self.lakes.require_same_files()

    @refusing
    def describe(self, sql: str, parameters: pa.Table | None = None) -> tuple[pa.Schema, int]:
        """A query's schema and its number of parameters. Parameters that are not given are taken as NULL."""
        governed = self.new_governor().select(sql)
        count = len(governed.parameters)
        if parameters is None and count:
            parameters = pa.table({name: pa.nulls(1) for name in governed.parameters})
        relation = self._relation(governed, _one_row(governed, parameters))
        schema = relation.limit(0).to_arrow_table().schema
        # LIMIT makes repeated names unique, and the real result does not.
        return pa.schema(field.with_name(name) for field, name in zip(schema, relation.columns, strict=True)), count

    @refusing
    def reach(self, *queries: str) -> Reach:
        """The tables and views that the queries read, through CTEs, subqueries and views. It checks no grant."""
        return Reach(set(), {}, set()).joined(*map(self._reach, queries))

    @refusing
    def reach_of_filters(self, tables: Iterable[TableName]) -> Reach:
        """The tables and views that the caller's row filters on these tables read."""
        filters = (row_filter(self.access, table) for table in tables)
        return self.reach(*(f"SELECT {shown.sql}" for shown in filters if shown and shown.can_fail))

    @refusing
    def columns_read(self, sql: str) -> dict[TableName, frozenset[str]]:
        """The folded columns that can affect a query's result, masks aside. If not certain, all of its tables'."""
        reach = self._reach(sql)
        behind = {table: stored for table in reach.tables if (stored := self.find(table))}
        origins = {t: [SourceColumn.of(t, name) for name in stored.columns] for t, stored in behind.items()}
        sources: dict[TableName, list[TagSources]] = {
            t: [frozenset({one}) for one in each] for t, each in origins.items()
        }
        read = None
        are_here = all(map(self.is_queried_here, behind))
        if (
            are_here
            and not parse_select(sql).has_open_pivot
            and not ASKS_A_TYPE.search(" ".join([sql, *reach.views.values()]))
        ):
            with suppress(DataError, Refused, duckdb.Error):  # whose text would be of the real columns
                read = tag_sources_read(self, self._unmasked().select(sql).sql, sources)
        return {t: frozenset(one.column for one in each if read is None or one in read) for t, each in origins.items()}

    @refusing
    def require_no_misuse(self, masked: MaskedColumns, sql: str, parameters: pa.Table | None) -> None:
        """Raises Misuse if those masks could change the query's figures. It reads no row."""
        texts = [sql, *self._reach(sql).views.values()]
        masked.follow(self, texts, lambda: with_values(self, self._unmasked().select(sql), parameters))

    def to_plan(self, sql: str, parameters: pa.Table | None) -> str:
        """A query that was just run, with names, parameters and PIVOTs filled in. It has no masks: never run it."""
        return with_values(self, self._unmasked().select_as_run(sql), parameters)

    @refusing
    def snapshot(self, table: TableName) -> Snapshot:
        stored = self._base_table(table)
        columns = self.new_governor().columns(stored)
        return Snapshot(stored.table, stored.snapshot_id, self.fingerprint(stored).rows, columns)

    @refusing
    def require_readable(self, table: TableName) -> None:
        """Refuses as a query of it would, for want of a grant or for a misplaced tag. It need not exist."""
        self.require_read(table)
        if stored := self.find(table):
            checked_masks(self, stored)

    @refusing
    def appended_since(self, table: TableName, snapshot_id: str) -> bool:
        """Whether the caller now sees the rows of that snapshot, and those of `karhutla_appended`, and no other."""
        stored = self._base_table(table)
        shown = row_filter(self.access, table)
        reads_other_tables = shown is not None and shown.can_fail
        if isinstance(stored, PinnedTable):
            return not reads_other_tables and stored.files_appended_since(snapshot_id) is not None
        return not reads_other_tables and self.first_appended_row(stored, snapshot_id) is not None

    @refusing
    def is_collated(self, table: TableName) -> bool:
        stored = self.find(table)
        return stored is not None and self.collated(stored)

    @refusing
    def tags(self, table: TableName) -> dict[str, str]:
        stored = self.find(table)
        if stored is None:
            return dict(self.access.classification.by_table.get(table, {}))
        return {column: min(tags) for column, tags in tags_of(self, stored).items()}

    @refusing
    def masks(self, table: TableName) -> dict[str, tuple[str, str]]:
        stored = self.find(table)
        masks = masks_of(self, stored) if stored else {}
        return {column: (name, tag.mask) for column, (name, tag) in masks.items()}

    @refusing
    def list_tables(self) -> list[tuple[TableName, str]]:
        return list(self.visible_tables().items())

    @refusing
    def views_among(self, names: Collection[TableName]) -> set[TableName]:
        """Those of the names that are views. It checks no grant, and runs one query for each local catalog."""
        views = {view for catalog in self.catalogs.attached for view in writelog.logged_views(self.cursor, catalog)}
        others = (name for name in names if not (self.catalogs.exists(name.key[0]) or self.lakes.has(name)))
        elsewhere = filter(None, map(self.find, others))
        return {name for name in names if name in views} | {each.table for each in elsewhere if each.view}

    def reach_of_table(self, name: TableName) -> Reach:
        return self.reach(f"FROM {name.sql}")

    def _reach(self, sql: str) -> Reach:
        return reach_of(sql, self.find)

    def _base_table(self, table: TableName) -> TableVersion:
        stored = self.new_governor().readable(table)
        if stored.view:
            raise Refused(
                Status.INVALID_ARGUMENT, f"{stored.table} is a view. Use the tables that it reads", Code.IS_A_VIEW
            )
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
        raise BadSQL(f"A query takes one row of parameters, and this one was given {parameters.num_rows}")
    return next(governed.values(parameters))
