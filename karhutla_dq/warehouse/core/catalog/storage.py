"""The warehouse's tables, reached only as some caller."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from karhutla_dq.errors import DataError, Refused
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.sql.select import parse_select
from karhutla_dq.warehouse.core.access.governor import SharedTable, SystemTables
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.access.masks import read_key
from karhutla_dq.warehouse.core.catalog.catalogs import Catalogs
from karhutla_dq.warehouse.core.catalog.disk_recovery import DiskRecovery
from karhutla_dq.warehouse.core.catalog.lakes import local_folders
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading, Rows, Snapshot
from karhutla_dq.warehouse.core.catalog.space import Space
from karhutla_dq.warehouse.core.catalog.statements import VERBS, holds_write
from karhutla_dq.warehouse.core.catalog.transaction import as_refusal
from karhutla_dq.warehouse.core.catalog.write_transaction import Writing, Written

if TYPE_CHECKING:
    from karhutla_dq.warehouse.core.catalog.polls import Polls

__all__ = ["Reading", "Rows", "SharedTable", "Snapshot", "Storage", "SystemTables", "Writing", "Written"]


class Storage:
    def __init__(self, project: Project, system_tables: SystemTables, built_in_views: Mapping[TableName, str]) -> None:
        self._catalogs = Catalogs(project.state, built_in_views, local_folders(project))
        self._recovery = DiskRecovery(self._catalogs.reopen)
        self._space = Space(self._catalogs, self._recovery.note_fault)
        self._system_tables = system_tables
        self._key = read_key(project.state)
        self._project = project

    @cached_property
    def _polls(self) -> "Polls":
        from karhutla_dq.warehouse.core.catalog.polls import Polls

        return Polls()

    @contextmanager
    def reading(self, access: Access) -> Iterator[Reading]:
        with self._recovery.transaction(), self._space.reading(), self._reading(access) as reading:
            yield reading

    @contextmanager
    def _reading(self, access: Access) -> Iterator[Reading]:
        arguments = self._catalogs, access, self._system_tables, self._key
        if sources := self._project.sources:
            from karhutla_dq.warehouse.core.catalog.remote_reading import RemoteReading

            reading: Reading = RemoteReading(sources, self._polls, *arguments)
        else:
            reading = Reading(*arguments)
        try:
            with reading.refusals():
                reading.run("BEGIN TRANSACTION READ ONLY")
            yield reading
        finally:
            reading.close()

    @contextmanager
    def writing(self, access: Access) -> Iterator[Writing]:
        with self._recovery.transaction():
            self._space.before_write()
            writing = Writing(self._catalogs, access, self._system_tables, self._key, lambda: self._reading(access))
            try:
                yield writing
            finally:
                writing.cursor.close()
            self._space.after_write(writing.wrote_to, writing.replaced_in)

    def existing(self, table: TableName) -> TableName | None:
        """The name as its catalog spells it, whatever the grants. None if that cannot be found."""
        with suppress(Refused, duckdb.Error), self._recovery.transaction(), self._catalogs.cursor() as cursor:
            cursor.execute("BEGIN TRANSACTION READ ONLY")
            stored = self._catalogs.versions.find(cursor, table) if self._catalogs.exists(table.key[0]) else None
            return stored.table if stored else None
        return None

    def is_write(self, sql: str) -> bool:
        """True if the SQL is for `Writing`, and not `Reading`. Each refuses the other's, so a wrong guess is safe."""
        if sql.lstrip()[:8].lower().startswith(VERBS):
            return True
        try:
            parse_select(sql)  # cached, and a query is about to need it
        except DataError:
            return holds_write(sql)
        return False

    def copy_to(self, folder: Path) -> None:
        """Copies each catalog as of one moment, with its write log, to a file that works when put in `.karhutla`."""
        try:
            with self._recovery.transaction():
                self._catalogs.copy_to(Path(folder))
        except (duckdb.Error, OSError) as error:
            raise as_refusal(error) from None

    def memory_limit(self) -> int:
        return self._catalogs.memory_limit()

    def close(self) -> None:
        self._catalogs.close()
