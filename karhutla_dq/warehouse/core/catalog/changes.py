"""Keeps the write log, and the fingerprints that are cheap to have, in step with one write transaction."""

from dataclasses import replace

from karhutla_dq.names import TableName, fold
from karhutla_dq.warehouse.core.access.masks import tag_sources_of, tags_of
from karhutla_dq.warehouse.core.catalog import writelog
from karhutla_dq.warehouse.core.catalog.transaction import Transaction, has_rowid_column
from karhutla_dq.warehouse.core.catalog.versions import Append, CarriedTags, Fingerprint, SourceColumn, TableVersion

# DuckDB numbers the rows that a transaction has added, until it commits, from here.
_FIRST_UNCOMMITTED_ROWID = 36028797018960000


class Changes:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._appended: dict[TableName, int] = {}
        """The tables that have only grown, and by how many rows. Their new version is logged at the end."""
        self._carried: dict[TableName, CarriedTags] = {}
        self._created: set[TableName] = set()

    def current(self, stored: TableVersion) -> TableVersion:
        """With the origins of the rows that this transaction has appended, which the log does not have yet."""
        return replace(stored, carried=self._carried[stored.table]) if stored.table in self._appended else stored

    def created(self, table: TableName, carried: CarriedTags) -> None:
        existing = writelog.existing(self._transaction.cursor, table.key[0])
        spelled = next(name for name in existing if name == table)
        self._record(spelled, carried, existing[table])
        self._created.add(table)

    def appended(self, stored: TableVersion, rows: int, received: CarriedTags) -> None:
        table, access, carried = stored.table, self._transaction.access, self._with(stored, received)
        has_only_grown = table in self._appended or table not in self._transaction.changed
        same_tags = tags_of(access, replace(stored, carried=carried)) == tags_of(access, stored)
        if has_only_grown and same_tags and not has_rowid_column(stored):
            self._appended[table], self._carried[table] = self._appended.get(table, 0) + rows, carried
            self._transaction.changed.add(table)
        else:
            self._record(table, carried)

    def rewritten(self, stored: TableVersion, received: CarriedTags) -> None:
        """Its fingerprint waits for the next snapshot, so that a run of small updates costs one scan."""
        self._record(stored.table, self._with(stored, received))

    def altered(self, stored: TableVersion, renamed: TableName | None, received: CarriedTags) -> None:
        """A tag follows its column to a new name, or to its table's new name."""
        stored = replace(stored, carried=self._with(stored, received))
        before = [fold(name) for name in stored.columns]
        after = [fold(name) for name in self._transaction.cursor.sql(f"FROM {(renamed or stored.table).sql}").columns]
        carried = {column: held for column, held in stored.carried.items() if column in after}
        if len(before) == len(after):
            moved = [(old, new) for old, new in zip(before, after, strict=True) if renamed or old != new]
            carried |= {new: tag_sources_of(self._transaction.access, stored, old) for old, new in moved}
        if renamed:
            self.dropped(stored)
            self.created(renamed, carried)
        else:
            self._record(stored.table, carried)

    def dropped(self, stored: TableVersion) -> None:
        writelog.erase(self._transaction.cursor, stored.table)
        self._transaction.catalogs.versions.forget(stored.table)
        self._transaction.changed.add(stored.table)
        self._appended.pop(stored.table, None)

    def finish(self) -> None:
        """Just before the commit."""
        for table, rows in self._appended.items():
            self._log_append(self._transaction.require(table), rows)
        for table in self._created:
            if (stored := self._transaction.find(table)) and not stored.view:
                self._transaction.fingerprint(stored)

    def _log_append(self, before: TableVersion, rows: int) -> None:
        [new] = self._transaction.run(writelog.fingerprint_sql(before.table, _FIRST_UNCOMMITTED_ROWID))
        step = Append(before.version, *new)
        is_certain = step.rows == rows
        appends = (*before.appends, step) if is_certain else ()
        writelog.record(self._transaction.cursor, before.table, "TABLE", self._carried[before.table], appends)
        if is_certain and (known := before.fingerprint):
            after = self._transaction.require(before.table)
            after.fingerprint = Fingerprint(known.rows + step.rows, known.total + step.total)

    def _record(self, table: TableName, carried: CarriedTags, kind: str = "TABLE") -> None:
        writelog.record(self._transaction.cursor, table, kind, carried)
        self._transaction.changed.add(table)
        self._appended.pop(table, None)

    def _with(self, stored: TableVersion, received: CarriedTags) -> CarriedTags:
        """What its columns carry, and what they received that is not their own."""
        carried = dict(self.current(stored).carried)
        own = self._transaction.access.classification.by_table.get(stored.table, {})
        for column, held in received.items():
            if new := held - {own.get(column), SourceColumn.of(stored.table, column)}:
                carried[column] = carried.get(column, frozenset()) | new
        return carried
