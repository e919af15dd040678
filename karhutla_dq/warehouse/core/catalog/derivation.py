"""A write whose SQL is the warehouse's own. `Writing.deriving` starts one.

That SQL runs on real values, with no mask or row filter. So each table that it reads is first declared here, and is
refused unless the caller sees it whole.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.rules.quarantine import Parts
from karhutla_dq.warehouse.core.access.governor import Governor
from karhutla_dq.warehouse.core.access.masks import checked_masks, tag_sources_of
from karhutla_dq.warehouse.core.catalog.changes import Changes
from karhutla_dq.warehouse.core.catalog.reach import reach_of
from karhutla_dq.warehouse.core.catalog.split_union import can_be_union, create_tagged
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion, view_id


class Derivation:
    def __init__(
        self, transaction: Transaction, new_governor: Callable[[], Governor], source: TableName, purpose: str
    ) -> None:
        self._transaction = transaction
        self._new_governor = new_governor
        self._purpose = purpose
        self._union: Parts | None = None
        self._views: dict[TableName, str] = {}
        self.facts: dict[str, Any] = {}
        """What the origin of the new tables says of this write, as fields of `Write`."""
        self.extended: Mapping[TableName, int] = {}
        """The targets to which rows were only added, and how many."""
        self.source = new_governor().readable(source)
        """The table whose columns the new tables copy, under the same names."""
        self._require_whole(self.source, None)
        self._read = {self.source.table: self.source}

    def also_read(self, queries: Iterable[str], columns: Mapping[TableName, frozenset[str]]) -> None:
        """Declares the tables behind these queries. They may choose rows, but their values must not be copied.

        Of a table in `columns`, only those folded columns need to be unmasked.
        """
        governor = self._new_governor()
        for query in queries:
            governor.select(query)
            self._views |= reach_of(query, self._transaction.find).views
        for table, stored in governor.read.items():
            self._require_whole(stored, columns.get(table))
        self._read |= governor.read

    def unite(self, parts: Parts, comment: str) -> None:
        """Replaces the tagged table by the rows of the other two, which must be complete by now."""
        create_tagged(self._transaction, parts, comment, as_view=can_be_union(self._transaction, self.source))
        self._union = parts

    def record(self, changes: Changes, targets: Sequence[TableName]) -> None:
        """Gives each target a new version, whose columns carry the tags of the source's."""
        transaction, columns = self._transaction, map(fold, self.source.columns)
        carried = {column: tag_sources_of(transaction, self.source, column) for column in columns}
        changes.inputs = self._read
        views = {view: view_id(definition) for view, definition in self._views.items()}
        changes.origins.loaded(targets, self._read, views=views, **self.facts)
        for table in targets:
            if table in self.extended:
                changes.appended(transaction.require(table), self.extended[table], carried)
            else:
                changes.created(table, carried)
        changes.log_appends()
        if self._union:  # Adding up the fingerprints of its sides saves a scan.
            tagged, valid, quarantine = map(transaction.require, self._union)
            both = transaction.fingerprint(valid).plus(transaction.fingerprint(quarantine))
            transaction.keep_fingerprint(tagged, both._replace(order=None))

    def _require_whole(self, stored: TableVersion, columns: frozenset[str] | None) -> None:
        """Refuses unless the caller sees every row, and these columns (or else all) unmasked."""
        access, masks = self._transaction.access, checked_masks(self._transaction, stored)
        who = access.caller.identity
        if access.row_filtered(stored.table):
            problem = f"{self._purpose} reads all of {stored.table}, and {who} has a row filter"
            raise Refused(Status.PERMISSION_DENIED, problem)
        for column in sorted(masks.keys() if columns is None else masks.keys() & columns):
            needed = f"a role of {who} must unmask {masks[column][0]}"
            raise Refused(Status.PERMISSION_DENIED, f"{self._purpose} reads {stored.table}.{column}, so {needed}")
