"""Keeps what re-performing a report needs, in the report's own transaction."""

import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from karhutla_dq.disk import sha256, unavailable
from karhutla_dq.errors import Refused
from karhutla_dq.formats.controls.control import ControlOverTime
from karhutla_dq.names import TableName, quote
from karhutla_dq.project.reports import Report
from karhutla_dq.protocol import evidence
from karhutla_dq.protocol.actions import Json, encode
from karhutla_dq.protocol.figures import GetFigures
from karhutla_dq.protocol.origins import Write
from karhutla_dq.protocol.reperformance import ReperformedStep, StepKind
from karhutla_dq.rules.custom import CustomCheck
from karhutla_dq.rules.quarantine import digest_of_split, parts_of
from karhutla_dq.rules.results import jsonable
from karhutla_dq.rules.rule import CLOCK_WINDOW, Rule
from karhutla_dq.rules.suite import Suite
from karhutla_dq.sql.volatility import is_random, is_volatile
from karhutla_dq.warehouse.core.access.governor import Governor
from karhutla_dq.warehouse.core.access.masks import breaks_key, read_key
from karhutla_dq.warehouse.core.access.rewrite import TablePath
from karhutla_dq.warehouse.core.catalog.reach import Reach, view_parts
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.catalog.versions import TableVersion, masked_among
from karhutla_dq.warehouse.core.gate.decision import GatedTable
from karhutla_dq.warehouse.core.gate.facts import Decision
from karhutla_dq.warehouse.core.ledger.basis import digest_of_rules
from karhutla_dq.warehouse.core.ledger.validations import Verdict
from karhutla_dq.warehouse.quarantine.split import row_rules
from karhutla_dq.warehouse.reperformance.input_store import InputStore
from karhutla_dq.warehouse.reperformance.pieces import keep_table
from karhutla_dq.warehouse.reperformance.record import KeptBuild, KeptInputs, KeptQuery, KeptRule, KeptSplit, KeptSuite
from karhutla_dq.warehouse.status.figures import FigureStore


def keep_inputs(
    store: InputStore, figures: FigureStore, reading: Reading, report: Report, decision: Decision, manifest: Json
) -> Json:
    """Gives the manifest's `kept_inputs`."""
    until = datetime.fromisoformat(manifest["issued_at"]) + (report.keep_inputs or timedelta())
    plan = _Plan(reading, figures)
    plan.add_chain(decision)
    plan.add_queries(report, manifest)
    declared = reading.access.project.declared
    with unavailable("The report's inputs cannot be kept"), store.in_use():
        for table in sorted(plan.tables):
            partition = declared.config_of(table).partition
            kept = keep_table(store, reading, reading.require(table), partition.column if partition else None)
            plan.record.tables.append(kept)
        content = encode(plan.record)
        store.put_record(manifest["report_id"], until, content)
    return {"sha256": sha256(content), "until": until.isoformat()}


class _CannotPerform(Exception):
    """Its text says why a step cannot be done again. It holds names, and no value."""


class _RecordingGovernor(Governor):
    """Notes the temporary views through which the caller reads."""

    def __init__(self, reading: Reading, key: bytes) -> None:
        super().__init__(reading, {}, key)
        self.statements: list[str] = []

    def _create_view(self, name: str, sql: str, *, columns: str = "", secure: bool = False) -> TablePath:
        self.statements.append(f"CREATE OR REPLACE TEMP {'SECURE ' * secure}VIEW {quote(name)} {columns} AS {sql}")
        return super()._create_view(name, sql, columns=columns, secure=secure)

    def _stored_rows(self, stored: TableVersion, name: str, since: str | None) -> tuple[TablePath, list[str]]:
        place, conditions = super()._stored_rows(stored, name, since)
        if place != stored.table.parts:  # a lake table, which is restored under its own name
            self.statements.append(f"CREATE OR REPLACE TEMP VIEW {quote(place[-1])} AS FROM {stored.table.sql}")
        return place, conditions


class _Plan:
    """Lists each step of the work, with the tables that it needs, or why it cannot be done again."""

    def __init__(self, reading: Reading, figures: FigureStore) -> None:
        self._reading, self._figures = reading, figures
        self._key = read_key(reading.access.project.state)
        [(microseconds,)] = reading.run("SELECT epoch_us(now())")
        now = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)
        self.record = KeptInputs(salt=secrets.token_hex(16), at=now)
        self.tables: set[TableName] = set()
        self._split_sources: set[TableName] = set()

    def add_chain(self, decision: Decision) -> None:
        if not decision.max_age:
            self._leave_out("table", "(all)", "the gate was turned off, so the report cites no validation or build")
        for gated in decision.chain.values():
            if not gated.current:
                snapshot = (gated.snapshot.snapshot_id or "")[:12]
                cause = f"its earlier snapshot {snapshot} was gone when the report was issued"
                self._leave_out("table", str(gated.table), cause)
            elif not self._is_here(gated.table):
                self._leave_out("table", str(gated.table), "it is on another engine, so its suites cannot run here")
            else:
                self.tables.add(gated.table)
                self._add_origin(gated)
                for suite in (file.suite for file in gated.files if file.suite and file.suite.name in gated.latest):
                    self._add_suite(gated.table, suite, gated.latest[suite.name])

    def add_queries(self, report: Report, manifest: Json) -> None:
        self._add_query("query", manifest["name"], report.sql, evidence.RESULT)
        for sheet in manifest["sheets"]:
            self._add_query("sheet", sheet["name"], sheet["sql"], sheet["file"])
        for check in report.asserts:
            self._add_query("assert", check.name, check.sql, None)
        hashes = any("getvariable('inner_key')" in view for each in self.record.queries for view in each.views)
        types = {name: parameter.type for name, parameter in report.parameters.items()}
        more = {"parameter_types": types, "mask_key": self._key.hex() if hashes else None}
        self.record = self.record.model_copy(update=more)

    def _add_query(self, kind: StepKind, name: str, sql: str, file: str | None) -> None:
        reading = self._reading
        reach = reading.reach(sql)
        reach = reach.joined(reading.reach_of_filters(reach.tables))
        try:
            self._need(reach)
        except _CannotPerform as cause:
            self._leave_out(kind, name, str(cause))
            return
        governor = _RecordingGovernor(reading, self._key)
        with reading.refusals():
            governed = governor.select(sql)
        query = KeptQuery.model_validate(
            {"kind": kind, "name": name, "file": file, "views": governor.statements, "reads": sorted(reach.tables)}
            | {"sql": governed.sql, "parameters": governed.parameters}
            | {"random": any(map(is_random, (sql, *reach.views.values())))}
        )
        self.record.queries.append(query)

    def _add_origin(self, gated: GatedTable) -> None:
        load = gated.origin.load if gated.origin else None
        if gated.split_from and gated.split_from not in self._split_sources:
            self._split_sources.add(gated.split_from)
            try:
                self._add_split(gated, gated.split_from, load)
            except _CannotPerform as cause:
                self._leave_out("split", str(gated.split_from), str(cause))
        elif gated.config.sql or (load and load.kind == "sql"):
            try:
                self._add_build(gated, load)
            except _CannotPerform as cause:
                self._leave_out("build", str(gated.table), str(cause))

    def _add_build(self, gated: GatedTable, load: Write | None) -> None:
        if not (load and load.sql and load.at):
            raise _CannotPerform("the warehouse has no record of its build")
        self._require_unedited(gated.table)
        reach = self._as_it_was_read(gated, load, [load.sql])
        carried = self._reading.require(gated.table).carried
        masked = sorted(column for column, held in carried.items() if masked_among(held))
        if masked:
            self._leave_out("build", str(gated.table), f"its builder stored these columns masked: {', '.join(masked)}")
        volatile = any(map(is_volatile, (load.sql, *reach.views.values())))
        self.record.builds.append(
            KeptBuild(
                table=gated.table,
                sql=load.sql,
                at=load.at,
                reads=sorted(reach.tables),
                volatile=volatile,
                masked=masked,
            )
        )

    def _add_split(self, gated: GatedTable, source: TableName, load: Write | None) -> None:
        files = self._reading.access.project.suites.of(source)
        if not (load and load.at and load.options.get("rules") == digest_of_split(files)):
            raise _CannotPerform("the rules that it was split by are not known")
        sides = parts_of(source)[1:]
        self._need(Reach(set(sides), {}, set()))
        for side in sides:
            self._require_unedited(side)
        now, earliest = (row_rules(files, at) for at in (load.at, load.at - CLOCK_WINDOW))
        pairs = [pair for pair in zip(now, earliest, strict=True) if pair[0].critical]
        queries = [sql for rule, _ in pairs for sql in rule.queries(source)]
        reads = sorted(self._as_it_was_read(gated, load, [f"FROM {source.sql}", *queries]).tables)
        rules = [_kept(*pair) for pair in pairs]
        self.record.splits.append(KeptSplit(source=source, at=load.at, rules=rules, reads=reads))

    def _require_unedited(self, table: TableName) -> None:
        if (origin := self._reading.require(table).origin) and origin.write_count:
            raise _CannotPerform(f"{table} was edited afterwards, and the SQL of an edit is not kept")

    def _as_it_was_read(self, gated: GatedTable, load: Write, queries: Iterable[str]) -> Reach:
        """What the queries of a build or a split read, if all of it is still as it was then."""
        assert gated.origin
        reading = self._reading
        reach = self._reach(queries)
        inputs = reading.catalogs.series.read(reading.cursor, gated.table.key[0], gated.origin.series).newest_inputs()
        then = {table: each.snapshot_id for table, each in inputs.items()} | load.views
        for name in sorted({*reach.tables, *reach.views}):
            if name not in then or then[name] != reading.state(name):
                raise _CannotPerform(f"{name} has changed since it was read")
        self._need(reach)
        return reach

    def _add_suite(self, table: TableName, suite: Suite, verdict: Verdict) -> None:
        rules, left_out, figures = [], [], {}
        now, earliest = (suite.at(at).rules for at in (verdict.validated_at, verdict.validated_at - CLOCK_WINDOW))
        warnings_as_run = verdict.basis is not None and verdict.basis.rules == digest_of_rules(suite)
        for rule, early in zip(now, earliest, strict=True):
            try:
                if isinstance(rule.check, CustomCheck):
                    raise _CannotPerform("it is the project's own Python code, which the warehouse does not run")
                if not (rule.critical or warnings_as_run):
                    raise _CannotPerform("it is a warning, and the validation was not of the suite as it then stood")
                reads = self._add_reads(table, rule, verdict)
            except _CannotPerform as cause:
                left_out.append(rule.name)
                self._leave_out("rule", f"{table} {suite.name} {rule.name}", str(cause))
                continue
            rules.append(_kept(rule, early, reads))
            if isinstance(rule.check, ControlOverTime):
                asked = GetFigures(table=table, snapshot_id=verdict.snapshots[table] or "", series=rule.check.series)
                figures[asked.series] = self._figures.before(asked)
        self.record.suites.append(
            KeptSuite(
                table=table,
                name=suite.name,
                validation_id=verdict.validation_id,
                at=verdict.validated_at,
                ignored=suite.ignored,
                rules=rules,
                left_out=left_out,
                figures=figures,
                breaks_key=breaks_key(self._reading.access.project.state).hex(),
            )
        )

    def _add_reads(self, table: TableName, rule: Rule, verdict: Verdict) -> set[TableName]:
        """The other tables that a rule reads must be as they were at its validation."""
        reach = self._reach(rule.queries(table))
        then = {TableName.parse(name): seen for name, seen in verdict.basis.tables.items()} if verdict.basis else {}
        then |= verdict.snapshots
        for name in sorted({*reach.tables, *reach.views}):
            if then.get(name) != self._reading.state(name):
                raise _CannotPerform(f"{name} has changed since the validation")
        self._need(reach)
        return reach.tables

    def _reach(self, queries: Iterable[str]) -> Reach:
        try:
            return self._reading.reach(*queries)
        except Refused:
            self._reading.check_interrupt()
            raise _CannotPerform("the tables that its SQL reads cannot be told") from None

    def _need(self, reach: Reach) -> None:
        """Has these tables and views kept, if all of them can be."""
        for name in sorted(reach.system_tables):
            raise _CannotPerform(f"it reads the system table {name}, which is not kept")
        for name in map(str, sorted(filter(lambda each: not self._is_here(each), {*reach.tables, *reach.views}))):
            raise _CannotPerform(f"it reads {name}, which is on another engine")
        for name in map(str, sorted(filter(lambda each: not self._reading.find(each), reach.tables))):
            raise _CannotPerform(f"it reads {name}, which does not exist")
        self.tables |= reach.tables
        for view in map(self._reading.require, reach.views):
            columns, body = view_parts(view)
            self.record.views[view.table] = f"CREATE VIEW {view.table.sql} {columns} WITH (defer_binding) AS {body}"

    def _is_here(self, table: TableName) -> bool:
        return table.key[0] not in self._reading.access.project.sources

    def _leave_out(self, kind: StepKind, name: str, cause: str) -> None:
        self.record.not_performed.append(ReperformedStep(kind=kind, name=name, outcome="not_performed", detail=cause))


def _kept(rule: Rule, earliest: Rule, reads: Iterable[TableName] = ()) -> KeptRule:
    early = jsonable(earliest.config, finite=False) if rule.uses_clock else None
    config = jsonable(rule.config, finite=False)
    return KeptRule(name=rule.name, config=config, earliest_config=early, reads=sorted(reads))
