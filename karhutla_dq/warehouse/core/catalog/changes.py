"""Records what one write transaction changes. Every ingest, statement and derived write is logged here."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from karhutla_dq.names import TableName, fold
from karhutla_dq.warehouse.core.access.masks import tag_sources_of, tags_of
from karhutla_dq.warehouse.core.catalog import fingerprints, writelog
from karhutla_dq.warehouse.core.catalog.origin_recorder import OriginRecorder
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import (
    Append,
    CarriedTags,
    SourceColumn,
    TableVersion,
    masked_among,
    without_equality,
)

# DuckDB numbers the rows that a transaction has added, until it commits, from here.
_FIRST_UNCOMMITTED_ROWID = 36028797018960000


class TableChange(NamedTuple):
    """One statement's change to one table or view."""

    table: TableName
    inputs: Mapping[TableName, TableVersion]
    """The base tables that it read, besides the rows that it changed, as the write log had them then."""


class Changes:
    def __init__(self, transaction: Transaction) -> None:
        self.writes: list[TableChange] = []
        self.inputs: Mapping[TableName, TableVersion] = {}
        """What the statement that is now running has read."""
        self.origins = OriginRecorder(transaction, self._settle)
        self._transaction = transaction
        self._appended: dict[TableName, int] = {}
        """The tables that have only grown, and by how many rows. Their new version is logged at the end."""
        self._carried: dict[TableName, CarriedTags] = {}
        self._created: set[TableName] = set()

    def current(self, stored: TableVersion) -> TableVersion:
        """The table with the tags that this transaction's appends brought, which the log does not have yet."""
        return replace(stored, carried=self._carried[stored.table]) if stored.table in self._appended else stored

    def created(self, table: TableName, carried: CarriedTags) -> None:
        existing = writelog.existing(self._transaction.cursor, table.key[0])
        spelled = next(name for name in existing if name == table)
        self._record(spelled, self._with_dbt_tags(spelled, carried), existing[table])
        self._created.add(table)

    def appended(self, stored: TableVersion, rows: int, received: CarriedTags) -> None:
        table, transaction = stored.table, self._transaction
        carried = self._merged_tags(stored, received, appends=True)
        has_only_grown = table in self._appended or table not in self._transaction.changed
        same_tags = tags_of(transaction, replace(stored, carried=carried)) == tags_of(transaction, stored)
        if has_only_grown and same_tags and not stored.has_rowid_column:
            self._appended[table], self._carried[table] = self._appended.get(table, 0) + rows, carried
            self._note_write(table)
        else:
            self._record(table, carried)

    def rewritten(self, stored: TableVersion, received: CarriedTags) -> None:
        """Logs any change to rows but an append. The next snapshot takes the fingerprint, so many cost one scan."""
        self._record(stored.table, self._merged_tags(stored, received))

    def altered(self, stored: TableVersion, renamed: TableName | None, received: CarriedTags) -> None:
        """Logs an ALTER TABLE. A tag follows its column when the column or the table is renamed."""
        stored = replace(stored, carried=self._merged_tags(stored, received))
        before = [fold(name) for name in stored.columns]
        after = [fold(name) for name in self._transaction.cursor.sql(f"FROM {(renamed or stored.table).sql}").columns]
        carried = {column: held for column, held in stored.carried.items() if column in after}
        if len(before) == len(after):
            moved = [(old, new) for old, new in zip(before, after, strict=True) if renamed or old != new]
            carried |= {new: tag_sources_of(self._transaction, stored, old) for old, new in moved}
        if renamed:
            if renamed != stored.table:
                self.dropped(stored)
            self.created(renamed, carried)
        else:
            self._record(stored.table, carried)

    def dropped(self, stored: TableVersion) -> None:
        writelog.erase(self._transaction.cursor, stored.table)
        self._transaction.catalogs.versions.forget(stored.table)
        self._transaction.replaced_in.add(stored.table.key[0])
        self.origins.forget(stored.table)
        self._note_write(stored.table)
        self._appended.pop(stored.table, None)

    def finish(self) -> None:
        """Logs the appends and takes the fingerprints of new tables. Call it just before the commit."""
        self.log_appends()
        for table in self._created:
            if (stored := self._transaction.find(table)) and not stored.view:
                self._transaction.fingerprint(stored)

    def log_appends(self) -> None:
        """Gives each table that has only grown its new version. The transaction must add no more rows to it."""
        for table in list(self._appended):
            self._log_append(self._transaction.require(table), self._appended.pop(table))

    def _with_dbt_tags(self, table: TableName, carried: CarriedTags) -> CarriedTags:
        """Notes where a model's copy has its values from, so that later tags reach it whatever becomes of the model."""
        transaction = self._transaction
        if table not in transaction.access.project.dbt_tables:
            return carried
        columns = {row[0]: row[1] for row in transaction.run(f"DESCRIBE {table.sql}")}
        more = transaction.dbt_tags.inherited(table, columns).carried
        return {**carried, **{name: held | carried.get(name, frozenset()) for name, held in more.items()}}

    def _settle(self) -> None:
        """Gives each table that has been appended to its version now, and not at the end."""
        for table in list(self._appended):
            self._record(table, self._carried[table])

    def _note_write(self, table: TableName) -> None:
        """Every change to a table or a view passes through here, inside its transaction."""
        self.writes.append(TableChange(table, dict(self.inputs)))
        self._transaction.changed.add(table)

    def _log_append(self, before: TableVersion, rows: int) -> None:
        known = self._transaction.kept_fingerprint(before)
        new = fingerprints.take_from(
            self._transaction.run, before, _FIRST_UNCOMMITTED_ROWID, known.rows if known else 0
        )
        step = Append(before.version, new.rows, new.total)
        is_certain = step.rows == rows
        appends = (*before.appends, step) if is_certain else ()
        origin = self.origins.origin_of(before.table)
        writelog.record(self._transaction.cursor, before.table, "TABLE", self._carried[before.table], origin, appends)
        if is_certain and known:
            after = self._transaction.require(before.table)
            after.collated = before.collated
            self._transaction.keep_fingerprint(after, known.plus(new))

    def _record(self, table: TableName, carried: CarriedTags, kind: str = "TABLE") -> None:
        if writelog.record(self._transaction.cursor, table, kind, carried, self.origins.origin_of(table)):
            self._transaction.replaced_in.add(table.key[0])
        self._note_write(table)
        self._appended.pop(table, None)

    def _merged_tags(self, stored: TableVersion, received: CarriedTags, *, appends: bool = False) -> CarriedTags:
        """The tags that the table's columns carry, plus those just received from other columns.

        Stored hashes stay comparable only through an append of more hashes.
        """
        carried = dict(self.current(stored).carried)
        for column in carried.keys() | received.keys():
            old, new = (each.get(column, frozenset()) for each in (carried, received))
            if not appends or not (masked_among(old) and masked_among(new)):
                carried |= {column: without_equality(old)} if old else {}
                received = {**received, column: without_equality(new)}
        own = self._transaction.access.classification.by_table.get(stored.table, {})
        for column, held in received.items():
            if new := held - {own.get(column), SourceColumn.of(stored.table, column)}:
                carried[column] = carried.get(column, frozenset()) | new
        return carried
