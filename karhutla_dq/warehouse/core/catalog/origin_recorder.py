"""Works out each written table's new origin, inside the write's transaction."""

import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from karhutla_dq.errors import Code, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.partitions import Period
from karhutla_dq.project.tables import TableConfig
from karhutla_dq.protocol.gate import Reason
from karhutla_dq.protocol.origins import AdHocKind, LoadClaim, Write
from karhutla_dq.warehouse.core.access import permits
from karhutla_dq.warehouse.core.catalog import origin_log
from karhutla_dq.warehouse.core.catalog.held_days import rows_by_day
from karhutla_dq.warehouse.core.catalog.load_faults import LoadFaults
from karhutla_dq.warehouse.core.catalog.origins import Input, Origin, Series
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion

_ADDS_ROWS = ("ingest", "create", "insert", "merge")


class OriginRecorder:
    """Call it after a statement has run, and before `Changes` logs the table's new version with `origin_of`."""

    def __init__(self, transaction: Transaction, settle: Callable[[], None]) -> None:
        """`settle` gives a version to each table that the transaction has appended to, so that it has a snapshot."""
        self._transaction = transaction
        self._settle = settle
        self._origins: dict[TableName, Origin] = {}

    def origin_of(self, table: TableName) -> Origin:
        if table not in self._origins:
            stored = self._transaction.find(table)
            self._origins[table] = (stored and stored.origin) or Origin()
        return self._origins[table]

    def forget(self, table: TableName) -> None:
        """For a table that is dropped, or replaced by rows that owe nothing to its old ones."""
        self._origins[table] = Origin()

    def loaded(self, targets: Collection[TableName], read: Iterable[TableName], **facts: Any) -> None:
        """A declared load has replaced these tables whole. `facts` are fields of `Write`."""
        load = self._write(**facts)
        inputs = self._inputs(self._faults(targets), next(iter(targets)), read, {}, declared=True)
        for table in targets:
            self._store(table, Origin(load=load), inputs)
            origin_log.finish_load(self._transaction.cursor, table, origin_log.WHOLE_TABLE)

    def ingested(self, table: TableName, rows: int, claim: LoadClaim | None, *, whole: bool, by_day: bool) -> None:
        """It is the table's declared load only if the claim, the ingest's mode and config/tables.yaml agree on that."""
        config = self._faults([table]).config(table) if claim else None
        if claim and config and (facts := _declared_load(config, claim, whole=whole, by_day=by_day)):
            if claim.day:
                self._day_loaded(table, self._write(rows=rows, **facts))
            else:
                self.loaded([table], (), rows=rows, **facts)
            return
        if whole:
            self.forget(table)
        self.written(table, "ingest", rows, (), claim, changes_nothing=not (rows or whole or by_day))

    def written(
        self,
        table: TableName,
        kind: AdHocKind,
        rows: int | None,
        read: Iterable[TableName],
        claim: LoadClaim | None = None,
        *,
        changes_nothing: bool = False,
    ) -> None:
        """An ad-hoc write, on top of whatever the table held."""
        faults, origin = self._faults([table]), self.origin_of(table)
        claimed = claim.inputs if claim else {}
        inputs = self._inputs(faults, table, read, claimed, declared=False, adds_rows=kind in _ADDS_ROWS)
        if not changes_nothing:
            if kind in ("delete", "truncate") and not self._transaction.run(f"SELECT 1 FROM {table.sql} LIMIT 1"):
                origin, inputs = Origin(), []  # Nothing is left of what it was made from.
            views = origin.writes[-1].views if origin.writes else {}
            if kind in _ADDS_ROWS and faults.config(table).built_from:
                views = {view: seen for view in faults.declared_inputs(table).views if (seen := faults.state(view))}
            origin = origin.after(self._write(kind=kind, rows=rows, files=claim.files if claim else (), views=views))
        self._store(table, origin, inputs, is_writer=not changes_nothing)

    def renaming(self, stored: TableVersion, renamed: TableName) -> None:
        """Call it before the statement runs. The new table counts as a copy of the old one."""
        if renamed != stored.table:
            self._origins[renamed] = Origin(writers=self.origin_of(stored.table).writers)
            self.written(renamed, "rename", None, [stored.table])

    def before_day(self, stored: TableVersion) -> None:
        """Before a table's first daily load, notes the days that it holds from an earlier load as loaded."""
        origin, config = self.origin_of(stored.table), self._faults([]).config(stored.table)
        if origin.load is None or not (config.dated_files and config.partition):
            return
        partition, zone = config.partition, self._transaction.access.project.settings.timezone
        start, today, days = Period.of(partition.start, partition.by).first, datetime.now(zone).date(), []
        for first, rows in sorted(rows_by_day(self._transaction, stored, partition).items()):
            if start <= first <= today:
                facts = {"day": Period.of(first, partition.by).label, "rows": rows, "files": (), "options": {}}
                days.append(origin.load.model_copy(update=facts))
        series = origin_log.extend(self._transaction.cursor, stored.table.key[0], origin.series, days)
        self._origins[stored.table] = origin.model_copy(
            update={"load": None, "series": series, "edited_at": series.length}
        )

    def _day_loaded(self, table: TableName, load: Write) -> None:
        assert load.day
        self._store(table, self.origin_of(table), [load])
        origin_log.finish_load(self._transaction.cursor, table, load.day)
        origin = self._origins[table]
        if origin.writes:
            days = self._faults([table]).entries(table, origin).days.values()
            all_reloaded = all(place >= origin.edited_at for place, _ in days)
            # The count shows that no edit has left a row outside those days.
            count = f"SELECT count(*) FROM {table.sql}"
            if all_reloaded and self._transaction.run(count) == [(sum(day.rows or 0 for _, day in days),)]:
                fresh = Origin(writers=tuple({day.by: None for _, day in days if day.by}), series=Series.new())
                self._store(table, fresh, [day for _, day in days])

    def _write(self, **facts: Any) -> Write:
        return Write(
            id=secrets.token_hex(8), by=self._transaction.access.caller.identity, at=datetime.now(UTC), **facts
        )

    def _store(self, table: TableName, origin: Origin, entries: list[Any], *, is_writer: bool = True) -> None:
        series = origin_log.extend(self._transaction.cursor, table.key[0], origin.series, entries)
        writers = dict.fromkeys([*origin.writers, *[self._transaction.access.caller.identity] * is_writer])
        self._origins[table] = origin.model_copy(update={"series": series, "writers": tuple(writers)})

    def _faults(self, targets: Collection[TableName]) -> LoadFaults:
        def state(name: TableName) -> str | None:
            # A target's rows have changed, and the log still has its old version: a scan would pair the two wrongly.
            stored = self._transaction.find(name) if name in targets else None
            return None if stored and not stored.fingerprint else self._transaction.state(name)

        return LoadFaults(self._transaction, state)

    def _inputs(
        self,
        faults: LoadFaults,
        table: TableName,
        read: Iterable[TableName],
        claimed: Mapping[TableName, str],
        *,
        declared: bool,
        adds_rows: bool = True,
    ) -> list[Input]:
        """The entries for what a write read, less those that the table's origin has as its newest already."""
        named = faults.declared_inputs(table).tables if adds_rows and faults.config(table).built_from else set()
        known_by = dict.fromkeys(named, "config") | dict.fromkeys(claimed, "writer") | dict.fromkeys(read, "warehouse")
        known_by.pop(table, None)
        if not known_by:
            return []
        permits.require_every_row(self._transaction, table, known_by.keys() & {*named, *claimed})
        self._settle()
        newest = {} if declared else faults.entries(table, self.origin_of(table)).newest_inputs()
        inputs = []
        for name, source in sorted(known_by.items()):
            if source == "writer":
                self._transaction.access.require_read(name)
            current = faults.state(name)
            snapshot_id = claimed[name] if source == "writer" else current
            if snapshot_id is None:
                if source == "config":
                    continue  # The table is stale until it is built from that one too.
                raise Refused(Status.FAILED_PRECONDITION, f"{name} changed as it was read", Code.SNAPSHOT_CHANGED)
            origin = faults.origin(name) if snapshot_id == current else None
            suites = tuple(file.suite.name if file.suite else file.label for file in faults.suites.of(name))
            is_plain = not suites and origin and not origin.series.length and faults.config(name).external
            if name in newest and newest[name].snapshot_id == snapshot_id:
                continue
            if declared or name in named or source == "writer" or not is_plain:
                upstream = faults.upstream(name) if origin else ()
                kept = tuple(fault for fault in upstream if fault.reason is not Reason.EDITED)
                facts = {"known_by": source, "at": datetime.now(UTC), "suites": suites, "faults": kept}
                facts["lake"] = self._transaction.lake_version(name) if snapshot_id == current else None
                inputs.append(
                    Input.model_validate({"table": name, "snapshot_id": snapshot_id, "origin": origin} | facts)
                )
        return inputs


def _declared_load(config: TableConfig, claim: LoadClaim, *, whole: bool, by_day: bool) -> dict[str, Any] | None:
    """The fields of its `Write`, if the ingest is the table's declared load."""
    if config.dated_files:
        fits = bool(claim.files and claim.day and by_day and config.partition)
        fits = fits and config.partition is not None and Period.parse(claim.day or "").by == config.partition.by
    else:
        fits = whole and not claim.day and bool(config.duckdb or (config.file and claim.files))
    facts = {"files": claim.files, "options": claim.options, "day": claim.day, "tied_out": claim.tied_out}
    return {"kind": "file" if config.file else "duckdb", **facts} if fits else None
