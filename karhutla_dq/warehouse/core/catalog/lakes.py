"""The lake tables that one transaction meets. Each stays at the version at which it was first met.

DuckDB itself reads plain files in the lakes' local folders. All else comes to it as Arrow streams from this process.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from karhutla_dq.backends.lake.store import StoreError
from karhutla_dq.config_files import expand_variables
from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName, is_url, quote
from karhutla_dq.project.project import Project
from karhutla_dq.project.sources import SourceConfig
from karhutla_dq.protocol.origins import LakeVersion
from karhutla_dq.warehouse.core.catalog.versions import Fingerprint, TableVersion

if TYPE_CHECKING:
    from karhutla_dq.backends.lake.table import Contents, DataFile, LakeTable
    from karhutla_dq.warehouse.core.catalog.transaction import Transaction

_STAND_IN = ".columns"
_SILENCE_SECONDS = 5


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


def _all_of(temporary: str) -> str:
    return f"FROM temp.main.{quote(temporary)}"


def local_folders(project: Project) -> tuple[str, ...]:
    """The folders that config/sources.yaml gives for lakes on this machine. Each ends in a slash."""
    folders = []
    with suppress(ConfigError):  # Their tables are then streamed, once the file is mended.
        for config in project.lakes.values():
            written = expand_variables(config.delta or (config.iceberg or {}).get("warehouse", ""), "")
            if (folder := written.removeprefix("file://")) and not is_url(folder):
                folders.append(f"{(project.root / Path(folder).expanduser()).resolve()}/")
    return tuple(folders)


def table_planned_as(catalog: str, schema: str, table: str) -> TableName:
    """The table that a scan in a query's plan stands for."""
    if catalog == "temp" and table.endswith(_STAND_IN):
        return TableName.parse(table.removesuffix(_STAND_IN))
    return TableName(catalog, schema, table)


class Lakes:
    def __init__(self, transaction: "Transaction") -> None:
        self._transaction = transaction
        self._pinned: dict[TableName, PinnedTable | Refused | None] = {}
        self._silent: dict[str, Refused] = {}
        """The lakes that gave no answer, so that each is waited for only once, however many tables it has."""
        self._views: dict[str, tuple[PinnedTable, str]] = {}
        """The table and the SQL of each temporary view."""
        self._failures: list[StoreError] = []

    @cached_property
    def _configs(self) -> dict[str, SourceConfig]:
        return self._transaction.access.project.lakes

    def has(self, table: TableName) -> bool:
        """True if the name's catalog is a lake."""
        return table.key[0] in self._configs

    def find(self, table: TableName) -> PinnedTable | None:
        if table not in self._pinned:
            catalog, began = table.key[0], time.monotonic()
            try:
                self._pinned[table] = self._silent.get(catalog) or self._open(table)
            except (StoreError, ConfigError) as error:
                self._pinned[table] = refusal = Refused(Status.UNAVAILABLE, f"{table}: {error.public}", error.code)
                if time.monotonic() - began > _SILENCE_SECONDS:
                    self._silent[catalog] = refusal
        if isinstance(found := self._pinned[table], Refused):
            self._transaction.catalogs.lake_failures[table] = datetime.now(UTC)
            raise found
        return found

    def view_of(self, stored: PinnedTable, label: str, files: "Sequence[DataFile] | None" = None) -> str:
        """Makes a temporary view of the table's rows, or of some files' rows, with no mask or filter. Gives its name.

        No statement can name it, since it is in no catalog.
        """
        from karhutla_dq.backends.lake.in_place import select_in_place
        from karhutla_dq.backends.lake.scan import Scannable

        view, lake, cursor = f"{label}.rows", stored.lake, self._transaction.cursor
        chosen, folders = lake.files if files is None else files, self._transaction.catalogs.lake_folders
        if not (select := select_in_place(cursor, lake, stored.columns, chosen, folders)):
            cursor.register(f"{view}.stream", Scannable(lake, files, self._failures.append))
            select = _all_of(f"{view}.stream")
        self._views[view] = stored, select
        self._point(view, select)
        return view

    def stand_in(self, stored: PinnedTable) -> str:
        """Makes an empty temporary table with the same columns, to plan queries on. Gives its name."""
        columns = ", ".join(f"{quote(name)} {kind}" for name, kind in stored.columns.items())
        name = stored.table.sql + _STAND_IN
        self._transaction.run(f"CREATE TEMP TABLE IF NOT EXISTS {quote(name)} ({columns})")
        return name

    @contextmanager
    def planning(self) -> Iterator[None]:
        """Points the views at their stand-ins meanwhile. A plan names no table for them, so its tags would be lost."""
        for view, (stored, _) in self._views.items():
            self._point(view, _all_of(self.stand_in(stored)))
        try:
            yield
        finally:
            for view, (_, select) in self._views.items():
                self._point(view, select)

    def forget_views(self) -> None:
        """For when the transaction that made them has been rolled back."""
        self._views.clear()

    def require_same_files(self) -> None:
        for stored in {each.table: each for each, _ in self._views.values()}.values():
            stored.lake.require_same_files()

    def cause_of(self, error: Exception) -> StoreError | None:
        """The fault of a lake behind an error of DuckDB, whose own text may name a partition's value."""
        if ".parquet" in str(error) and any(folder in str(error) for folder in self._transaction.catalogs.lake_folders):
            return StoreError("A data file of a lake table cannot be read: it is damaged, or was vacuumed meanwhile")
        return next(iter(self._failures), None)

    def _point(self, view: str, select: str) -> None:
        self._transaction.run(f"CREATE OR REPLACE TEMP VIEW {quote(view)} AS {select}")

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
