"""Compares a table's origin with config/tables.yaml, to find whether it is stale, edited or incomplete."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial

from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.names import TableName
from karhutla_dq.project.due_days import due_days
from karhutla_dq.project.partitions import Period
from karhutla_dq.project.tables import TableConfig, Tables
from karhutla_dq.protocol.gate import Reason
from karhutla_dq.protocol.origins import LoadFault
from karhutla_dq.rules.quarantine import digest_of_split
from karhutla_dq.warehouse.core.catalog import origin_log
from karhutla_dq.warehouse.core.catalog.held_days import rows_by_day
from karhutla_dq.warehouse.core.catalog.origins import Entries, Origin
from karhutla_dq.warehouse.core.catalog.reach import Reach, reach_of
from karhutla_dq.warehouse.core.catalog.transaction import Transaction

_UNDECLARED = TableConfig.model_construct()


class LoadFaults:
    """For one transaction. `state` gives a table's snapshot id or a view's id, as it is now."""

    def __init__(self, transaction: Transaction, state: Callable[[TableName], str | None]) -> None:
        self._transaction = transaction
        self._project = project = transaction.access.project
        self.state = cache(state)
        self.suites = project.suites
        self.declared, self._is_readable = Tables(), False
        with suppress(ConfigError):  # The gate is then closed for every table, and says why.
            self.declared, self._is_readable = project.declared, True
        self._unfinished = cache(partial(origin_log.unfinished_loads, transaction.cursor))
        self.of = cache(self._of)

    def config(self, table: TableName) -> TableConfig:
        return self.declared.tables.get(table, _UNDECLARED)

    def is_declared(self, table: TableName) -> bool:
        """True if config/tables.yaml says how to load it, or makes it by a split."""
        return not self.config(table).external or table in self.declared.split_from

    def ended_days(self, table: TableName) -> frozenset[str]:
        """The days that have ended and need a file, whether or not the schedule expects it yet."""
        due, coming = due_days(self.config(table), self._project.settings.timezone, datetime.now(UTC))
        return due | coming

    def origin(self, table: TableName) -> Origin | None:
        """None for a view, a table on another engine, and one that does not exist."""
        stored = self._transaction.find(table)
        return stored.origin if stored else None

    def entries(self, table: TableName, origin: Origin) -> Entries:
        return self._transaction.catalogs.series.read(self._transaction.cursor, table.key[0], origin.series)

    def declared_inputs(self, table: TableName) -> Reach:
        """What config/tables.yaml builds the table from. For a split that is its source alone."""
        config, source = self.config(table), self.declared.split_from.get(table)
        reach = Reach(set(), {}, set())
        for name in (*config.built_from, *filter(None, [source])):
            reach = reach.joined(self._transaction.reach_of_table(name))
        with suppress(DataError):  # It cannot be built, and so is stale or missing.
            reach = reach.joined(reach_of(config.sql, self._transaction.find)) if config.sql else reach
        return reach

    def upstream(self, table: TableName) -> list[LoadFault]:
        """The faults of the table, and of each table that it was built from, as far as those snapshots are current.

        It stops at an `as_built` copy, whose own origin tells how its inputs were when it read them.
        """
        if not self._is_readable:
            cause = "config/tables.yaml could not be read, so it is not known whether it was up to date"
            return [LoadFault(table=table, snapshot_id=self.state(table) or "", reason=Reason.STALE, cause=cause)]
        found, seen, waiting = [], {table}, [table]
        while waiting:
            name = waiting.pop()
            found += self.of(name)
            origin = None if self.config(name).as_built else self.origin(name)
            for each in self.entries(name, origin).inputs if origin else ():
                if each.table not in seen and self.state(each.table) == each.snapshot_id:
                    seen.add(each.table)
                    waiting.append(each.table)
        return found

    def edit(self, table: TableName, snapshot_id: str, origin: Origin) -> LoadFault | None:
        """An edit is known from the origin alone, so this also serves for a snapshot that is no longer current."""
        if not origin.writes or not self.is_declared(table):
            return None
        last, count = origin.writes[-1], origin.write_count
        what = "a write" if count == 1 else f"{count:,} writes"
        when = f"{last.kind} by {last.by} at {last.at:%Y-%m-%d %H:%M:%S} UTC"
        cause = f"It holds {what} that its declared load did not make ({'' if count == 1 else 'the last: '}{when})"
        return LoadFault(table=table, snapshot_id=snapshot_id, reason=Reason.EDITED, cause=cause)

    def _of(self, table: TableName) -> list[LoadFault]:
        """The faults of the table as it is now."""
        origin, snapshot_id = self.origin(table), self.state(table)
        if origin is None or snapshot_id is None or not self._is_readable:
            return []
        fault = partial(LoadFault, table=table, snapshot_id=snapshot_id)
        found = list(filter(None, [self.edit(table, snapshot_id, origin)]))
        entries = self.entries(table, origin)
        if self._is_abandoned(table, origin, entries):
            abandoned = "config/tables.yaml once loaded it and no longer has it, so nothing keeps it current"
            return [fault(reason=Reason.STALE, cause=abandoned, undeclared=True)]
        if cause := self._changed_declaration(table, origin) or self._changed_input(table, origin, entries):
            found.append(fault(reason=Reason.STALE, cause=cause))
        return found + list(self._incomplete(table, origin, entries, partial(fault, reason=Reason.INCOMPLETE)))

    def _is_abandoned(self, table: TableName, origin: Origin, entries: Entries) -> bool:
        was_declared = bool(entries.days) or (origin.load is not None and origin.load.kind != "unknown")
        is_split = origin.load is not None and origin.load.kind == "split"
        is_declared = table in self.declared.split_from or (table in self.declared.tables and not is_split)
        return was_declared and not is_declared

    def _changed_declaration(self, table: TableName, origin: Origin) -> str | None:
        config, load, source = self.config(table), origin.load, self.declared.split_from.get(table)
        if load is None:  # It is edited or empty.
            return "It was never built" if (config.sql or source) and not origin.writes else None
        if load.kind == "unknown":
            derived = config.sql or config.built_from or source
            return "It was built before origins were recorded" if derived and not origin.writes else None
        if source and load.options.get("rules") != digest_of_split(self.suites.of(source)):
            return f"The row-level rules of {source} have changed since it was split"
        if config.sql and load.sql != config.sql:
            return "Its SQL in config/tables.yaml has changed since it was built"
        if (config.duckdb or (config.file and not config.dated_files)) and load.options != config.load_options:
            return "config/tables.yaml now says to load it in another way"
        return None

    def _changed_input(self, table: TableName, origin: Origin, entries: Entries) -> str | None:
        config, read = self.config(table), entries.newest_inputs()
        named = self.declared_inputs(table).tables if config.built_from else set()
        for missing in sorted(named - read.keys()):
            return f"It was not built from {missing}, which its built_from names"
        if config.as_built:
            return None
        follows_all = bool(config.sql) or table in self.declared.split_from
        for name, each in sorted(read.items()):
            if (follows_all or name in named or each.known_by == "writer") and self.state(name) != each.snapshot_id:
                return f"It was built before {name} changed"
        build = origin.load if follows_all else origin.writes[-1] if named and origin.writes else None
        for view, definition in build.views.items() if build else ():
            if self.state(view) != definition:
                return f"It was built before the view {view} was redefined"
        return None

    def _incomplete(
        self, table: TableName, origin: Origin, entries: Entries, fault: Callable[..., LoadFault]
    ) -> Iterator[LoadFault]:
        config = self.config(table)
        if config.external:
            return
        unfinished = self._unfinished(table.key[0]).get(origin_log.key_of(table), set())
        if origin_log.WHOLE_TABLE in unfinished:
            yield fault(cause="The latest attempt to load it failed, or has not ended")
        elif not (config.dated_files or config.sql or origin.load or origin.writes):
            yield fault(cause="It has never been loaded")
        if not config.dated_files:
            return
        if failed := unfinished - {origin_log.WHOLE_TABLE}:
            yield fault(cause="The latest attempt failed, or has not ended, to load", days=tuple(sorted(failed)))
        loaded = self._days_with_rows(table) if origin.load else entries.days
        due, coming = due_days(config, self._project.settings.timezone, datetime.now(UTC))
        for days, not_due in ((due, False), (coming, True)):
            if missing := days.difference(loaded, failed):
                yield fault(cause="No file was loaded for", days=tuple(sorted(missing)), not_due=not_due)

    def _days_with_rows(self, table: TableName) -> list[str]:
        """For contents from before their days were recorded. Each day that has a row counts as loaded."""
        stored, partition = self._transaction.require(table), self.config(table).partition
        assert partition
        return [Period.of(day, partition.by).label for day in rows_by_day(self._transaction, stored, partition)]
