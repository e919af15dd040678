"""Walks from the tables that a report names to every snapshot behind them. It reads no row."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache

from karhutla_dq.formats.controls.config import SUITE as CONTROLS
from karhutla_dq.names import TableName
from karhutla_dq.project.partitions import Period
from karhutla_dq.protocol.gate import Reason
from karhutla_dq.protocol.lineage import ChainLink, LinkKind
from karhutla_dq.protocol.origins import LoadFault
from karhutla_dq.rules.suite import Suite, SuiteFile
from karhutla_dq.warehouse.core.catalog.load_faults import LoadFaults
from karhutla_dq.warehouse.core.catalog.origins import Input, Origin
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.catalog.versions import view_id
from karhutla_dq.warehouse.core.gate.decision import GatedTable, TableSnapshot
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.core.ledger.remote_builds import faults_of_build, is_built_elsewhere
from karhutla_dq.warehouse.core.ledger.validations import Verdict


def is_undone_by_view(table: TableName, under_view: set[TableName]) -> bool:
    """True if redefining a view undoes this table's validations: the view reads this table, or reads none."""
    return table in under_view or not under_view


class ChainWalk:
    def __init__(self, reading: Reading, ledger: Ledger, views: Mapping[TableName, str]) -> None:
        """`views` are the definitions of those that the report reads through."""
        self.loads = LoadFaults(reading, reading.state)
        self.views = dict(views)
        """Those, and the views that the current tables behind it were built through."""
        self._reading = reading
        self._ledger = ledger
        self._inputs: dict[TableSnapshot, Input] = {}
        self._faults_then: dict[TableSnapshot, dict[LoadFault, None]] = {}

    def walk(self, tables: Iterable[TableName]) -> dict[TableSnapshot, GatedTable]:
        """Each snapshot once, these tables' own first."""
        chain: dict[TableSnapshot, GatedTable] = {}
        followed = [TableSnapshot(table, self._reading.snapshot_id(table)) for table in tables]
        frozen: list[TableSnapshot] = []
        for waiting in (followed, frozen):  # Each grows meanwhile.
            for snapshot in (snapshot for snapshot in waiting if snapshot not in chain):
                is_current = self._reading.snapshot_id(snapshot.table) == snapshot.snapshot_id
                gated = chain[snapshot] = (
                    self._current(snapshot, waiting is frozen) if is_current else self._past(snapshot)
                )
                for link in gated.links:
                    may_move_on = link.kind == "copied" or gated.config.as_built
                    is_frozen = gated.frozen or (link.kind != "rule" and may_move_on and not _is_stale(gated.faults))
                    (frozen if is_frozen else followed).append(TableSnapshot(link.table, link.snapshot_id))
        under = cache(lambda view: self._reading.reach_of_table(view).tables)
        for snapshot, gated in chain.items():
            if gated.current:
                gated.views = {
                    v: view_id(text) for v, text in self.views.items() if is_undone_by_view(snapshot.table, under(v))
                }
            if gated.frozen:
                gated.faults += filter(
                    None, (_still_missing(each, gated) for each in self._faults_then.get(snapshot, ()))
                )
                if gated.config.dated_files and gated.origin and gated.origin.load is None:
                    gated.later_days = self.loads.ended_days(snapshot.table).difference(gated.days)
        return chain

    def current(self, table: TableName) -> GatedTable:
        """One table as it is now, without what is behind it."""
        return self._current(TableSnapshot(table, self._reading.snapshot_id(table)), frozen=False)

    def _current(self, snapshot: TableSnapshot, frozen: bool) -> GatedTable:
        table, loads = snapshot.table, self.loads
        origin = loads.origin(table)
        faults = [fault for fault in loads.of(table) if not frozen or fault.reason is Reason.EDITED]
        latest = self._ledger.latest(table) if snapshot.snapshot_id else {}
        build = None
        if latest and is_built_elsewhere(self._reading, loads, table):  # With no validation it is refused anyway.
            build = self._ledger.build(table)
            faults += () if frozen else faults_of_build(self._reading, loads, table, build)
        gated = self._gated(snapshot, origin, latest, faults, current=True, frozen=frozen)
        declared = loads.declared_inputs(table)
        if not (frozen or gated.config.as_built):
            self.views |= declared.views
        if build and not faults and all(build.inputs.values()):
            read = ((name, seen) for name, seen in build.inputs.items() if name in declared.tables)
            gated.links += (ChainLink(table=name, snapshot_id=seen, kind="built", proved=False) for name, seen in read)
        elif origin is None or _is_stale(faults):
            # What it will be built from, so that a fault there is named before this table is built again.
            kind: LinkKind = "split" if gated.split_from else "built"
            gated.links += (self._link_to_current(name, kind, proved=False) for name in sorted(declared.tables))
        else:
            gated.links += self._links_of(gated, origin)
        rules_read = {name for verdict in gated.verdicts.values() for name in verdict.snapshots} - {table}
        tables = sorted(name for name in rules_read if not self._reading.definition(name))
        gated.links += (self._link_to_current(name, "rule", proved=True) for name in tables)
        return gated

    def _past(self, snapshot: TableSnapshot) -> GatedTable:
        """A snapshot that was read, of a table that has changed since."""
        assert snapshot.snapshot_id
        past, read = self._ledger.past, self._inputs.get(snapshot)
        latest = past.latest(snapshot.snapshot_id)
        origins = (read.origin if read else None, *(past.read(verdict.link)[1] for verdict in latest.values()))
        origin = next(filter(None, origins), None)
        edit = origin and self.loads.edit(snapshot.table, snapshot.snapshot_id, origin)
        gated = self._gated(snapshot, origin, latest, [edit] if edit else [], current=False, frozen=True)
        gated.lake_as_read = read.lake if read else None
        gated.files = _suites_then(gated.files, latest, read.suites if read else ())
        gated.links += self._links_of(gated, origin) if origin else ()
        for verdict in gated.verdicts.values():
            for name, seen in sorted(verdict.snapshots.items()):
                if seen and name != snapshot.table and (past.find("snapshot_id", seen) or not self._is_view(name)):
                    gated.links.append(ChainLink(table=name, snapshot_id=seen, kind="rule", proved=True))
        return gated

    def _gated(
        self,
        snapshot: TableSnapshot,
        origin: Origin | None,
        latest: Mapping[str | None, Verdict],
        faults: list[LoadFault],
        *,
        current: bool,
        frozen: bool,
    ) -> GatedTable:
        config, files = self.loads.config(snapshot.table), self.loads.suites.of(snapshot.table)
        split_from = self.loads.declared.split_from.get(snapshot.table)
        days = self.loads.entries(snapshot.table, origin).days if origin else {}
        waivers = self._ledger.waivers.of(snapshot.table)
        return GatedTable(snapshot, current, frozen, config, split_from, origin, files, latest, faults, days, waivers)

    def _links_of(self, gated: GatedTable, origin: Origin) -> Iterator[ChainLink]:
        """To the snapshots that its contents were made from."""
        load, named = origin.load, self.loads.declared_inputs(gated.table).tables if gated.config.built_from else set()
        for each in self.loads.entries(gated.table, origin).inputs:
            self._inputs.setdefault(TableSnapshot(each.table, each.snapshot_id), each)
            for fault in each.faults:
                self._faults_then.setdefault(TableSnapshot(fault.table, fault.snapshot_id), {})[fault] = None
            kind: LinkKind = "copied"
            if load and load.kind == "split":
                if each.table != gated.split_from:
                    continue  # The parent of a critical key is linked by that rule. A warning's sets no row aside.
                kind = "split"
            elif (load and load.kind == "sql") or each.table in named or each.known_by == "writer":
                kind = "built"
            proved = each.known_by == "warehouse"
            yield ChainLink(table=each.table, snapshot_id=each.snapshot_id, kind=kind, proved=proved)

    def _link_to_current(self, table: TableName, kind: LinkKind, *, proved: bool) -> ChainLink:
        return ChainLink(table=table, snapshot_id=self._reading.snapshot_id(table), kind=kind, proved=proved)

    def _is_view(self, name: TableName) -> bool:
        return self._reading.definition(name) is not None


def _suites_then(
    files: Sequence[SuiteFile], latest: Mapping[str | None, Verdict], when_read: Collection[str]
) -> list[SuiteFile]:
    """The suites that an earlier snapshot answers to. One that was added later is none of them.

    One whose file has since been renamed, broken or deleted still counts, by its name alone, unless the snapshot was
    then validated with a suite that took its place.
    """
    kept = {file.suite.name: file for file in files if file.suite and file.suite.name in {*latest, *when_read}}
    newest = max((latest[name].link.position for name in kept if name in latest), default=0)
    gone = {name for name, verdict in latest.items() if name and verdict.link.position > newest}
    if all(name in when_read or verdict.link.position < newest for name, verdict in latest.items() if name in kept):
        gone.update(when_read)
    # Controls that only warn are no suite.
    advisory = {CONTROLS} if CONTROLS in latest and not latest[CONTROLS].covered else set()
    names = sorted(gone - kept.keys())
    return [*kept.values(), *(SuiteFile(name, Suite(name, (), ""), advisory=name in advisory) for name in names)]


def _is_stale(faults: Iterable[LoadFault]) -> bool:
    return any(fault.reason is Reason.STALE for fault in faults)


def _still_missing(fault: LoadFault, gated: GatedTable) -> LoadFault | None:
    """A fault from the time of a read, less the days that have since been put under `no_file_on`."""
    partition = gated.config.partition
    if not (fault.days and partition):
        return fault
    excused = {Period.of(day, partition.by).label for day in gated.config.no_file_on}
    days = tuple(day for day in fault.days if day not in excused)
    return fault.model_copy(update={"days": days}) if days else None
