"""Keeps the write log, and the fingerprints that are cheap to have, in step with one write transaction."""

from karhutla_dq.names import TableName, fold
from karhutla_dq.warehouse.storage import writelog
from karhutla_dq.warehouse.storage.masks import tags_of
from karhutla_dq.warehouse.storage.transaction import Transaction, has_rowid_column
from karhutla_dq.warehouse.storage.writelog import Append, Fingerprint, Stored, Tags

# DuckDB numbers the rows that a transaction has added, until it commits, from here.
_FIRST_UNCOMMITTED_ROWID = 36028797018960000


class Changes:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._appended: dict[TableName, int] = {}
        """The tables that have only grown, and by how many rows. Their new version is logged at the end."""
        self._created: set[TableName] = set()

    def created(self, table: TableName, tags: Tags) -> None:
        existing = writelog.existing(self._transaction.cursor, table.key[0])
        spelled = next(name for name in existing if name == table)
        self._record(spelled, tags, existing[table])
        self._created.add(table)

    def appended(self, stored: Stored, rows: int, tags: Tags) -> None:
        table = stored.table
        has_only_grown = table in self._appended or table not in self._transaction.changed
        if has_only_grown and not has_rowid_column(stored) and self._with(stored, tags) == stored.carried_tags:
            self._appended[table] = self._appended.get(table, 0) + rows
            self._transaction.changed.add(table)
        else:
            self.rewritten(stored, tags)

    def rewritten(self, stored: Stored, tags: Tags) -> None:
        """Its fingerprint waits for the next snapshot, so that a run of small updates costs one scan."""
        self._record(stored.table, self._with(stored, tags))

    def altered(self, stored: Stored, renamed: TableName | None, carried: Tags) -> None:
        """A tag follows its column to a new name, or to its table's new name."""
        before = [fold(name) for name in stored.columns]
        after = [fold(name) for name in self._transaction.cursor.sql(f"FROM {(renamed or stored.table).sql}").columns]
        every_tag = tags_of(self._transaction.access, stored)
        tags = {column: held for column, held in carried.items() if held and column in after}
        if len(before) == len(after):
            moved = [(old, new) for old, new in zip(before, after, strict=True) if renamed or old != new]
            tags |= {new: every_tag[old] for old, new in moved if old in every_tag}
        if renamed:
            self.dropped(stored)
            self.created(renamed, tags)
        else:
            self._record(stored.table, tags)

    def dropped(self, stored: Stored) -> None:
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

    def _log_append(self, before: Stored, rows: int) -> None:
        [new] = self._transaction.run(writelog.fingerprint_sql(before.table, _FIRST_UNCOMMITTED_ROWID))
        step = Append(before.version, *new)
        is_certain = step.rows == rows
        appends = (*before.appends, step) if is_certain else ()
        writelog.record(self._transaction.cursor, before.table, "TABLE", before.carried_tags, appends)
        if is_certain and (known := before.fingerprint):
            after = self._transaction.require(before.table)
            after.fingerprint = Fingerprint(known.rows + step.rows, known.total + step.total)

    def _record(self, table: TableName, tags: Tags, kind: str = "TABLE") -> None:
        writelog.record(self._transaction.cursor, table, kind, tags)
        self._transaction.changed.add(table)
        self._appended.pop(table, None)

    def _with(self, stored: Stored, received: Tags) -> Tags:
        """The carried tags, and those received that the column does not have yet."""
        tags, present = dict(stored.carried_tags), tags_of(self._transaction.access, stored)
        for column, held in received.items():
            if new := held - present.get(column, frozenset()):
                tags[column] = tags.get(column, frozenset()) | new
        return tags
