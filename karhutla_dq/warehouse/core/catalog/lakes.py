"""The lake tables that one transaction meets. Each stays at the version at which it was first met.

DuckDB reads them as Arrow streams from this process, and so needs no access to files or to the network.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from karhutla_dq.backends.lake.store import StoreError
from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName, quote
from karhutla_dq.project.sources import SourceConfig
from karhutla_dq.protocol.origins import LakeVersion
from karhutla_dq.warehouse.core.catalog.versions import Fingerprint, TableVersion

if TYPE_CHECKING:
    from karhutla_dq.backends.lake.table import Contents, DataFile, LakeTable
    from karhutla_dq.warehouse.core.catalog.transaction import Transaction

_STAND_IN = ".columns"


@dataclass
class PinnedTable(TableVersion):
    lake: "LakeTable" = field(kw_only=True)

    @property
    def exact_version(self) -> LakeVersion:
        lake = self.lake
        return LakeVersion(format=lake.format, table_id=lake.id, version=lake.version, columns=self.columns)

    def files_appended_since(self, snapshot_id: str) -> "list[DataFile] | None":
        """None unless appending them is all that has happened since that snapshot."""
        return self.lake.appended_since(lambda then: self._snapshot_id_of(then.id) == snapshot_id)


def _fingerprint(contents: "Contents") -> Fingerprint:
    """It comes from the table's metadata, and no row is read for it."""
    return Fingerprint(contents.rows, int(contents.id, 16))


def table_planned_as(catalog: str, schema: str, table: str) -> TableName:
    """The table that a scan in a query's plan stands for."""
    if catalog == "temp" and table.endswith(_STAND_IN):
        return TableName.parse(table.removesuffix(_STAND_IN))
    return TableName(catalog, schema, table)


class Lakes:
    def __init__(self, transaction: "Transaction") -> None:
        self._transaction = transaction
        self._pinned: dict[TableName, PinnedTable | Refused | None] = {}
        self._views: dict[str, PinnedTable] = {}
        self.failures: list[StoreError] = []
        """What stopped a scan. DuckDB passes on only its text."""

    @cached_property
    def _configs(self) -> dict[str, SourceConfig]:
        return self._transaction.access.project.lakes

    def has(self, table: TableName) -> bool:
        """True if the name's catalog is a lake."""
        return table.key[0] in self._configs

    def find(self, table: TableName) -> PinnedTable | None:
        if table not in self._pinned:
            try:
                self._pinned[table] = self._open(table)
            except (StoreError, ConfigError) as error:  # kept, so that it is waited for only once
                self._pinned[table] = Refused(Status.UNAVAILABLE, f"{table}: {error.public}", error.code)
        if isinstance(found := self._pinned[table], Refused):
            raise found
        return found

    def view_of(self, stored: PinnedTable, label: str, files: "Sequence[DataFile] | None" = None) -> str:
        """Makes a temporary view of the table's rows, or of some files' rows, with no mask or filter. Gives its name.

        No statement can name it, since it is in no catalog.
        """
        from karhutla_dq.backends.lake.scan import Scannable

        view = f"{label}.rows"
        self._transaction.cursor.register(f"{view}.stream", Scannable(stored.lake, files, self.failures.append))
        self._views[view] = stored
        self._point(view, f"{view}.stream")
        return view

    def stand_in(self, stored: PinnedTable) -> str:
        """Makes an empty temporary table with the same columns, to plan queries on. Gives its name."""
        columns = ", ".join(f"{quote(name)} {kind}" for name, kind in stored.columns.items())
        name = stored.table.sql + _STAND_IN
        self._transaction.run(f"CREATE TEMP TABLE IF NOT EXISTS {quote(name)} ({columns})")
        return name

    @contextmanager
    def planning(self) -> Iterator[None]:
        """Points the views at their stand-ins meanwhile. A plan does not name a stream, so its tags would be lost."""
        for view, stored in self._views.items():
            self._point(view, self.stand_in(stored))
        try:
            yield
        finally:
            for view in self._views:
                self._point(view, f"{view}.stream")

    def forget_views(self) -> None:
        """For when the transaction's connection, which holds them, has been replaced."""
        self._views.clear()

    def require_same_files(self) -> None:
        for stored in {each.table: each for each in self._views.values()}.values():
            stored.lake.require_same_files()

    def _point(self, view: str, source: str) -> None:
        self._transaction.run(f"CREATE OR REPLACE TEMP VIEW {quote(view)} AS FROM temp.main.{quote(source)}")

    def _open(self, table: TableName) -> PinnedTable | None:
        from karhutla_dq.backends.lake.open import open_named
        from karhutla_dq.backends.lake.scan import column_types

        transaction, catalog = self._transaction, table.key[0]
        transaction.check_interrupt()
        if transaction.catalogs.exists(catalog):
            raise ConfigError(f"config/sources.yaml: the warehouse has a catalog {catalog} of its own. Rename the lake")
        if not (found := open_named(transaction.access.project.root, self._configs[catalog], table)):
            return None
        name, lake = found
        with transaction.catalogs.cursor() as cursor:  # The transaction's own may be in the middle of a result.
            columns = column_types(cursor, lake)
        contents = lake.contents
        return PinnedTable(name, contents.id, {}, (), columns, None, None, _fingerprint(contents), False, lake=lake)
