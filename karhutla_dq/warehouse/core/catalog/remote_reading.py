"""A reading in a project that has catalogs on other engines. Each back end gives its tables' versions.

Each source is connected to once in a reading, so on PostgreSQL the gate and the report share one transaction.
"""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property, partial
from operator import methodcaller
from typing import Any, TypeVar

import pyarrow as pa

from karhutla_dq.backends.catalog import Cancelled, Catalog, LastWrite, Unreachable, Version
from karhutla_dq.backends.open import open_catalog
from karhutla_dq.backends.routing import route
from karhutla_dq.backends.source import QueryError
from karhutla_dq.errors import Code, ConfigError, DataError, Refused, Status
from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.project.sources import SourceConfig
from karhutla_dq.sql.remote_select import Mention, Statement
from karhutla_dq.warehouse.core.access.masks import checked_masks
from karhutla_dq.warehouse.core.catalog.polls import Polls, SourceQuestion
from karhutla_dq.warehouse.core.catalog.reach import Reach
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading, Rows, Snapshot
from karhutla_dq.warehouse.core.catalog.transaction import refusing
from karhutla_dq.warehouse.core.catalog.versions import TableVersion

_PATIENCE_SECONDS = 2
"""How long a sensor's reading waits for other engines, in all."""

Answer = TypeVar("Answer")


class Unreadable(Unreachable):
    """One table cannot be opened, as when its grant was revoked. No row was read, so the cause quotes none."""


def _described(table: TableName, is_dbts: bool, source: Catalog) -> TableVersion | None:
    """One of dbt's views counts as a table, so that it has a fingerprint and can have suites."""
    try:
        if not (found := source.find(table.parts)):
            return None
        name, view = TableName(table.key[0], *found.parts[-2:]), None if is_dbts else source.view(found)
    except (QueryError, Cancelled) as error:
        raise Unreadable(f"{table} cannot be read: {error}") from None
    return TableVersion(name, "", {}, (), found.types, view and view.sql)


class RemoteReading(Reading):
    def __init__(self, sources: dict[str, SourceConfig], polls: Polls, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._configs = sources
        self._polls = polls
        self._began = time.monotonic()
        self._sources: dict[str, Catalog | Unreachable] = {}
        self._answers: dict[SourceQuestion, Any] = {}

    def close(self) -> None:
        super().close()
        for source in self._connected():
            source.close()

    def interrupt(self) -> None:
        super().interrupt()
        for source in self._connected():
            source.interrupt()

    @contextmanager
    def refusals(self) -> Iterator[None]:
        with super().refusals():
            try:
                yield
            except Unreachable as error:
                self.check_interrupt()
                raise Refused(Status.UNAVAILABLE, error.public, error.code) from None
            except ConfigError as error:
                raise Refused(Status.UNAVAILABLE, str(error)) from None
            except QueryError as error:
                self.check_interrupt()
                raise DataError(str(error)) from None

    @cached_property
    def _dbt_tables(self) -> Collection[TableName]:
        return self.access.project.dbt_tables

    def _under_dbt_views(self, source: Catalog, tables: Collection[TableName]) -> dict[TableName, TableName]:
        """All that lies behind those of the tables that are dbt's views, each with a view that leads to it."""
        found: dict[TableName, TableName] = {}
        waiting = [(name, name) for name in tables if name in self._dbt_tables and self.find(name)]
        for view, name in waiting:  # It grows meanwhile.
            behind = [each for each in source.tables_in_view(name) if each not in found]
            found |= dict.fromkeys(behind, view)
            waiting += ((view, each) for each in behind)
        return found

    def binding(self, table: TableName) -> str:
        config = self._configs.get(table.key[0])
        return (config and config.binding) or super().binding(table)

    def find(self, table: TableName) -> TableVersion | None:
        if table.key[0] not in self._configs:
            return super().find(table)
        if table not in self._found:
            describe = partial(_described, table, table in self._dbt_tables)
            self._found[table] = self._ask(SourceQuestion(table.key[0], "table", table), describe)
        return self._found[table]

    @refusing
    def last_write(self, table: TableName) -> LastWrite:
        """For a base table on another engine."""
        return self._ask(SourceQuestion(table.key[0], "last write", table), lambda source: source.last_write(table))

    def last_unreadable(self, table: TableName) -> datetime | None:
        failures = (
            self._polls.last_failure(SourceQuestion(table.key[0], kind, table)) for kind in ("table", "version")
        )
        return max(filter(None, failures), default=super().last_unreadable(table))

    def views_among(self, names: Collection[TableName]) -> set[TableName]:
        """Leaves out a name that cannot be read, so that it does not keep other tables from being validated."""
        readable = []
        for name in names:
            with suppress(Unreadable):
                readable += [name] if name.key[0] not in self._configs or self.find(name) else []
        return super().views_among(readable)

    @refusing
    def snapshot(self, table: TableName) -> Snapshot:
        if table.key[0] not in self._configs:
            return super().snapshot(table)
        stored = self._base_table(table)
        return Snapshot(stored.table, *self._version(stored.table), self.new_governor().columns(stored))

    @refusing
    def snapshot_id(self, table: TableName) -> str | None:
        if table.key[0] not in self._configs:
            return super().snapshot_id(table)
        stored = self.find(table)
        return None if stored is None or stored.view else self._version(stored.table).snapshot_id

    def appended_since(self, table: TableName, snapshot_id: str) -> bool:
        return table.key[0] not in self._configs and super().appended_since(table, snapshot_id)

    @refusing
    def query(self, sql: str, parameters: pa.Table | None = None) -> Rows:
        self._require_local(sql)
        return super().query(sql, parameters)

    @refusing
    def describe(self, sql: str, parameters: pa.Table | None = None) -> tuple[pa.Schema, int]:
        self._require_local(sql)
        return super().describe(sql, parameters)

    @refusing
    def report_query(self, sql: str, parameters: pa.Table | None = None) -> Rows:
        if not (routed := route(self._configs, sql)):
            return super().query(sql, parameters)
        source, reach = self._source(routed[0]), self._reach(sql)
        statement = source.checked(sql)
        hidden = {name: self._masked_columns(name) for name in sorted({*reach.tables, *reach.views})}
        for view in reach.views:
            for name in (view, *self._reach(f"FROM {view.sql}").tables):
                if hidden[name]:
                    raise self._unhonoured(f"masks on {name}, which the report reads through the view {view}")
        for name, view in self._under_dbt_views(source, reach.tables).items():
            if self._masked_columns(name):
                raise self._unhonoured(f"masks on {name}, which the report reads through the view {view}")
        values = parameters.flatten().to_pylist()[0] if parameters else {}
        placed = statement.with_tables(
            lambda at: self._without_masked(source, statement, at, hidden[TableName(*at.parts)]),
            {fold(name): source.literal(value) for name, value in values.items()},
        )
        reader = source.stream(placed)
        return Rows(pa.RecordBatchReader.from_batches(reader.schema, self._batches(reader)), frozenset(reach.tables))

    @refusing
    def confirm_unchanged(self) -> None:
        super().confirm_unchanged()
        for catalog in {name.key[0] for name in self._found} & self._configs.keys():
            source = self._source(catalog)
            if unnamed := source.unnamed_tables():
                raise Refused(
                    Status.FAILED_PRECONDITION,
                    f"The report read {min(unnamed)}, which the gate did not see. If it was attached or renamed while"
                    " the report ran, validate again. If a function reads it, list it under the report's `requires`.",
                )
            seen = [stored for name, stored in self._found.items() if stored and name.key[0] == catalog]
            if not (unpinned := [stored for stored in seen if not source.is_pinned(stored.table)]):
                continue
            # On a new connection, since Spark's sessions remember which files a table had.
            with open_catalog(catalog, self._configs[catalog]) as again:
                for stored in unpinned:
                    if self._has_changed(again, stored):
                        reason = f"{stored.table} changed while the report ran. Validate it, and run the report again."
                        raise Refused(Status.FAILED_PRECONDITION, reason, Code.SNAPSHOT_CHANGED)

    def _has_changed(self, again: Catalog, stored: TableVersion) -> bool:
        table, was = (
            again.find(stored.table.parts),
            self._answers.get(SourceQuestion(stored.table.key[0], "version", stored.table)),
        )
        view = again.view(table) if table and stored.table not in self._dbt_tables else None
        if table is None or (view and view.sql) != stored.view:
            return True
        return was is not None and again.version(stored.table) != was

    def _connected(self) -> list[Catalog]:
        return [source for source in list(self._sources.values()) if isinstance(source, Catalog)]

    def _source(self, catalog: str) -> Catalog:
        self.check_interrupt()
        if self.catalogs.exists(catalog):
            raise ConfigError(
                f"config/sources.yaml: the warehouse has a catalog {catalog} of its own. Rename the source"
            )
        if catalog not in self._sources:
            try:
                self._sources[catalog] = open_catalog(catalog, self._configs[catalog])
            except Unreachable as error:
                self._sources[catalog] = error  # so that it is waited for only once
        if isinstance(source := self._sources[catalog], Unreachable):
            raise source
        return source

    def _ask(self, question: SourceQuestion, ask: Callable[[Catalog], Answer]) -> Answer:
        """The source's answer, once in a reading. A sensor gets a recent one, and never connects by itself."""
        if question not in self._answers:
            if self.polling:
                config, patience = self._configs[question.catalog], self._began + _PATIENCE_SECONDS
                self._answers[question] = self._polls.recent(question, config, ask, patience)
            else:
                self._answers[question] = ask(self._source(question.catalog))
                self._polls.note(question, self._began, self._answers[question])
        answer: Answer = self._answers[question]
        return answer

    def _version(self, table: TableName) -> Version:
        return self._ask(SourceQuestion(table.key[0], "version", table), lambda source: source.version(table))

    def _reach(self, sql: str) -> Reach:
        if not (routed := route(self._configs, sql)):
            return super()._reach(sql)
        catalog, reach = routed[0], Reach(set(), {}, set())
        mentions = self._ask(SourceQuestion(catalog, "query", sql), lambda source: source.checked(sql).mentions)
        pending = [TableName.qualify(*at.parts) for at in mentions]
        while pending:
            stored = self.find(name := pending.pop())
            if stored is None or stored.view is None:
                reach.tables.add(stored.table if stored else name)
            elif name not in reach.views:
                reach.views[stored.table] = stored.view
                pending += self._ask(
                    SourceQuestion(catalog, "view", name), methodcaller("tables_in_view", stored.table)
                )
        return reach

    def _require_local(self, sql: str) -> None:
        """Refuses a query of another engine. Grants cannot be checked against any SQL there, so only reports run."""
        if routed := route(self._configs, sql):
            reason = f"{routed[0]} is a catalog on another engine, where the warehouse runs only reports"
            raise Refused(Status.PERMISSION_DENIED, f"{reason}. Query it on that engine")

    def _masked_columns(self, table: TableName) -> set[str]:
        """The folded names of its masked columns."""
        stored = self.new_governor().readable(table)
        if self.access.row_filtered(table):
            raise self._unhonoured(f"a row filter on {table}")
        return set(checked_masks(self, stored))

    def _without_masked(self, source: Catalog, statement: Statement, at: Mention, hidden: set[str]) -> str:
        """SQL for the table with its masked columns left out, so that the query cannot read them."""
        table = source.require(at.parts)
        if not hidden:
            return table.sql
        if statement.takes_all_columns or hidden & statement.words:
            columns = ", ".join(sorted(hidden & statement.words or hidden))
            raise self._unhonoured(f"a mask on {columns} of {'.'.join(at.parts)}, which the report reads")
        shown = ", ".join(quote(name) for name in table.columns if fold(name) not in hidden)
        return f"(SELECT {shown or 1} FROM {table.sql})" + ("" if at.aliased else f" AS {quote(table.parts[-1])}")

    def _unhonoured(self, what: str) -> Refused:
        reason = f"{self.access.caller.identity} has {what}, and that cannot be honoured on another engine"
        return Refused(Status.PERMISSION_DENIED, f"{reason}. Change the report, or run it as one who sees all of it")
