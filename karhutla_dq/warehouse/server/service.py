"""The warehouse behind the wire: each call is identified, admitted, governed and recorded here."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar, cast

import pyarrow as pa
from pydantic import BaseModel

from karhutla_dq.errors import Code, KarhutlaError, Refused, Status, log_fault
from karhutla_dq.names import TableName, did_you_mean, fold
from karhutla_dq.project.policy import AUDITOR, local_users
from karhutla_dq.project.project import Project
from karhutla_dq.protocol import limits
from karhutla_dq.protocol.actions import Action, Done, Json, Reply, read_request
from karhutla_dq.protocol.figures import GetFigures, KeepFigures
from karhutla_dq.protocol.flight.messages import IngestMode
from karhutla_dq.protocol.gate import AskGate
from karhutla_dq.protocol.lineage import GetLineage
from karhutla_dq.protocol.operations import RecordAlert, RecordOperation, TakeBackup
from karhutla_dq.protocol.origins import BeginLoad, BuildTable, Built, DescribeLoads, LoadClaim
from karhutla_dq.protocol.publishing import Publish, PublishSlices
from karhutla_dq.protocol.release import (
    ApproveReport,
    DeliverReports,
    ListDeliveries,
    ListUnreleased,
    ListWaitingDrafts,
    RejectReport,
    ReviewReport,
)
from karhutla_dq.protocol.reperformance import Reperform, Reperformance
from karhutla_dq.protocol.report_diff import DiffReports
from karhutla_dq.protocol.reports import FetchReport, IssuedReport, IssueOnce, IssueReport, ListReports, ReportRow
from karhutla_dq.protocol.status import (
    GetHistory,
    GetMonitored,
    GetOverview,
    Identity,
    ListDueReports,
    ListDueSplits,
    ListDueTables,
    ListReadable,
    WhoAmI,
)
from karhutla_dq.protocol.tables import DescribeTable, SplitDone, SplitTable, TakeSnapshot
from karhutla_dq.protocol.upkeep import GetKeptVerdicts, ListDueBuilds, ListHiddenInputs
from karhutla_dq.protocol.waivers import ListOpenFaults, ListWaivers, PreviewWaiver, RevokeWaiver, Waive
from karhutla_dq.sql.select import parse_select
from karhutla_dq.warehouse.core.access.grants import Access, Denied
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import open_archive
from karhutla_dq.warehouse.core.catalog.storage import Reading, SharedTable, Storage, Writing, Written
from karhutla_dq.warehouse.core.gate import waiving
from karhutla_dq.warehouse.core.gate.facts import Gate
from karhutla_dq.warehouse.core.ledger import history
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.core.ledger.publishing import Publishing, describe_table
from karhutla_dq.warehouse.core.ledger.releases import DELIVERIES, SIGN_OFFS, as_events
from karhutla_dq.warehouse.core.reports.fetch import fetch
from karhutla_dq.warehouse.core.reports.issue import Issuer
from karhutla_dq.warehouse.core.reports.sign_off import SignOffs
from karhutla_dq.warehouse.delivery.schedule import Deliverer
from karhutla_dq.warehouse.quarantine.split import Split, split
from karhutla_dq.warehouse.reperformance.requests import Reperformer
from karhutla_dq.warehouse.restatement.diff import diff_reports
from karhutla_dq.warehouse.server import backup
from karhutla_dq.warehouse.server.admission import Admission
from karhutla_dq.warehouse.server.calls import Call, Calls
from karhutla_dq.warehouse.server.flight.sessions import BoundValues, OpenTransactions
from karhutla_dq.warehouse.server.identity import Authenticator
from karhutla_dq.warehouse.server.report_call import calls_report, read_call
from karhutla_dq.warehouse.status import alerts, builds, due, monitoring, overview, standing, visibility
from karhutla_dq.warehouse.status.auto_reports import AutoReports
from karhutla_dq.warehouse.status.figures import FigureStore
from karhutla_dq.warehouse.status.loads import describe_loads, lineage
from karhutla_dq.warehouse.status.open_faults import open_faults
from karhutla_dq.warehouse.status.rehearsal import Rehearser
from karhutla_dq.warehouse.status.review import review
from karhutla_dq.warehouse.status.waivers import list_waivers

Found = TypeVar("Found")
AnyWritten = TypeVar("AnyWritten", bound=Written)

WRITE_SCHEMA = pa.schema([("Count", pa.int64())])


REPORT_SCHEMA = pa.schema({name: pa.int64() if name == "rows" else pa.string() for name in ReportRow.model_fields})

Handler = Callable[[Call, Callable[[Access], Any]], Reply]
"""Answers one action. Its second argument checks the caller's role, and only then reads the request."""


class Service:
    def __init__(self, project: Project, authenticator: Authenticator, max_age: timedelta | None) -> None:
        self._authenticator = authenticator
        self._project = project
        self.calls = Calls()
        self.bound_values = BoundValues()
        self.open_transactions = OpenTransactions()
        self.admission = Admission()
        self._archive = archive = open_archive(project)
        archive.clear_drafts()
        self._ledger = ledger = Ledger(archive, project.state)
        self._audit = audit = Audit(archive, project.state, alerts.keep_recent)
        self.gate = gate = Gate(project, ledger, max_age)
        sign_offs = SignOffs(project, archive, audit, ledger)
        self._deliverer = deliverer = Deliverer(project, archive, audit, ledger, sign_offs)
        figures = FigureStore(project, ledger)
        self._reperformer = Reperformer(project, archive, audit, figures)
        self._issuer = Issuer(project, archive, gate, audit, sign_offs, self._reperformer.keep)
        publishing, auto = Publishing(project, ledger), AutoReports(project, archive, audit, self._issuer)
        rehearser, reading = Rehearser(gate, audit, sign_offs), self._while_reading
        handlers: dict[type[Action[Any]], Handler] = {
            WhoAmI: self._who_am_i,
            DescribeTable: reading(describe_table),
            TakeSnapshot: reading(publishing.snapshot),
            Publish: reading(publishing.publish),
            PublishSlices: reading(publishing.publish_slices),
            GetFigures: reading(figures.earlier),
            KeepFigures: reading(figures.keep),
            SplitTable: self._split,
            BuildTable: self._build,
            BeginLoad: self._begin_load,
            DescribeLoads: reading(partial(describe_loads, gate)),
            GetLineage: reading(partial(lineage, gate)),
            AskGate: reading(rehearser.answer),
            PreviewWaiver: reading(partial(waiving.preview_waiver, ledger)),
            Waive: reading(partial(waiving.waive, ledger)),
            RevokeWaiver: reading(partial(waiving.revoke_waiver, ledger)),
            ListWaivers: reading(partial(list_waivers, ledger)),
            ListOpenFaults: reading(partial(open_faults, gate)),
            GetOverview: reading(partial(overview.overview, gate, rehearser)),
            GetHistory: reading(partial(standing.table_history, gate)),
            GetMonitored: reading(partial(standing.monitored, gate)),
            ListReadable: self._without_tables(visibility.readable),
            ListDueTables: reading(partial(due.tables_due, gate)),
            ListDueBuilds: reading(partial(builds.builds_due, gate)),
            ListHiddenInputs: reading(builds.hidden_inputs),
            GetKeptVerdicts: reading(partial(due.kept_verdicts, gate)),
            ListDueSplits: reading(partial(due.sources_due, gate)),
            ListDueReports: reading(auto.due),
            IssueOnce: reading(auto.once),
            ListReports: reading(sign_offs.list_reports),
            FetchReport: reading(partial(fetch, archive, audit, sign_offs.files)),
            IssueReport: reading(self._issue),
            ApproveReport: reading(sign_offs.approve),
            RejectReport: reading(sign_offs.reject),
            ReviewReport: reading(partial(review, archive, audit, sign_offs)),
            ListWaitingDrafts: reading(sign_offs.waiting),
            ListDeliveries: self._without_tables(deliverer.deliveries),
            DeliverReports: self._without_tables(deliverer.deliver),
            DiffReports: self._diff_reports,
            ListUnreleased: self._without_tables(deliverer.unreleased),
            Reperform: self._reperform,
            RecordOperation: reading(self._record_operation),
            RecordAlert: reading(self._record_alert),
            TakeBackup: self._take_backup,
        }
        self.actions = {kind.action: (kind, handler) for kind, handler in handlers.items()}
        system_tables: dict[str, Callable[[Access], pa.Table | SharedTable]] = {
            "karhutla_dq_results": lambda _: history.as_table(ledger, history.RESULT_COLUMNS),
            "karhutla_dq_ledger": lambda _: history.as_table(ledger, history.LEDGER_COLUMNS),
            **monitoring.system_tables(project, ledger.index),
            "karhutla_audit": self._audit_trail,
            "karhutla_alerts": lambda access: alerts.alert_rows(alerts.recorded_in(audit.events()), access),
            "karhutla_recent_alerts": lambda access: alerts.alert_rows(audit.recent_alerts(), access),
        }
        self._storage = Storage(project, system_tables, monitoring.VIEWS)
        deliverer.start()

    def close(self) -> None:
        self._deliverer.close()
        self._reperformer.close()
        self._storage.close()
        self._audit.close()
        self._ledger.close()

    def memory_limit(self) -> int:
        return self._storage.memory_limit()

    def trouble(self) -> str | None:
        """Why the warehouse is not healthy, in words fit for a stranger."""
        try:
            self._archive.check()
        except KarhutlaError:
            return "the archive cannot be written"
        try:
            local_users(self._project)
        except KarhutlaError:
            return "the policy cannot be read"
        return None

    @contextmanager
    def serving(self, call: Call, authorization: str) -> Iterator[None]:
        """Surrounds every call. Whatever goes wrong inside leaves as `Refused`."""
        status = "OK"
        try:
            self.calls.begin(call)
            call.caller = self._authenticator.caller(authorization)
            yield
        except GeneratorExit:  # gRPC dropped the replies, for their reader has left
            status = call.stopped.status if call.stopped else Status.CANCELLED
            raise
        except Exception as error:
            # An interrupted statement fails in many ways. The caller needs to know why it was interrupted.
            took_effect_perhaps = isinstance(error, Refused) and error.status == Status.UNAVAILABLE
            refusal = call.stopped if call.stopped and not took_effect_perhaps else _as_refusal(error, call)
            status = refusal.status
            if status != Status.CANCELLED:
                self._record_refusal(call, error, refusal.status)
            raise Refused(refusal.status, refusal.reason, refusal.code) from None
        finally:
            self.calls.end(call, str(status))

    def has_effect(self, sql: str) -> bool:
        """Whether running it twice would differ from running it once."""
        limits.require_size(len(sql.encode()), limits.SQL_BYTES, "The SQL", "Send long lists of values with an ingest")
        return calls_report(sql) or self._storage.is_write(sql)

    def describe(self, call: Call, sql: str) -> pa.Schema | None:
        """The result's schema, with nothing run. None for a write."""
        if self.has_effect(sql):
            return REPORT_SCHEMA if calls_report(sql) else None
        with self._reading(call) as reading:
            described, _ = reading.describe(sql)
            if parse_select(sql).has_open_pivot:  # its columns are named after values that it has read
                self._audit.add("read", call.caller, call.reached)
            return described

    @contextmanager
    def query(self, call: Call, sql: str, parameters: pa.Table | None) -> Iterator[pa.RecordBatchReader]:
        """Any statement's rows. The transaction and the place in the resource group last as long as the block."""
        if self.has_effect(sql):
            yield self.run(call, sql, parameters).to_reader()
            return
        with self._reading(call) as reading:
            rows = reading.query(sql, parameters)
            # Before the first row, so that nothing is read off the record.
            self._audit.add("read", call.caller, rows.tables)
            yield rows.reader

    def run(self, call: Call, sql: str, parameters: pa.Table | None) -> pa.Table:
        """A statement that has an effect, and its one row."""
        if calls_report(sql):
            name, given = read_call(sql, parameters)
            asked = read_request(
                "karhutla_report_run", IssueReport, {"name": name, "reason": given.pop("_reason", None)}
            )
            with self._reading(call) as reading:
                return pa.Table.from_pylist(
                    [dict(self._issuer.issue(reading, name, given, asked.reason))], REPORT_SCHEMA
                )
        rows = self._write(call, lambda writing: writing.execute(sql, parameters)).rows
        return pa.table([[rows]], schema=WRITE_SCHEMA)

    def update(self, call: Call, sql: str, parameters: pa.Table | None) -> int:
        """Any statement, for a client that wants only the number of rows written: -1 if it is not a write."""
        if self.is_write(sql):
            return self._write(call, lambda writing: writing.execute(sql, parameters)).rows
        with self.query(call, sql, parameters) as reader:
            for _ in reader:
                call.check()
        return -1

    def ingest(
        self,
        call: Call,
        table: TableName,
        reader: pa.RecordBatchReader,
        mode: IngestMode,
        replacing: str | None,
        claim: LoadClaim | None,
        *,
        may_stall: bool,
    ) -> int:
        broken: list[Refused] = []

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                yield from reader
            except Refused as refusal:
                broken.append(refusal)
                raise

        rows = pa.RecordBatchReader.from_batches(reader.schema, batches())
        ingest = Writing.ingest_when_complete if may_stall else Writing.ingest
        try:
            return self._write(call, lambda writing: ingest(writing, table, rows, mode, replacing, claim)).rows
        except Refused as refusal:
            # DuckDB passes on only the text of its source's error.
            raise (broken[0] if broken else refusal) from None

    def action(self, call: Call, name: str, body: Callable[[], Json]) -> Reply:
        """`body` is parsed only once the call is admitted."""
        if name not in self.actions:
            raise Refused(Status.UNIMPLEMENTED, f"There is no action {name[:80]!r}.{did_you_mean(name, self.actions)}")
        call.action = name
        kind, handler = self.actions[name]

        def request(access: Access) -> Any:
            if kind.role:
                access.require_role(kind.role)
            return read_request(name, cast(type[BaseModel], kind), body())

        return handler(call, request)

    def tables(self, call: Call) -> list[tuple[TableName, str]]:
        with self._reading(call) as reading:
            return list(reading.list_tables())

    def inspect(self, call: Call, look: Callable[[Reading], Found]) -> Found:
        """For a question about the tables that reads no row."""
        with self._reading(call) as reading:
            return look(reading)

    def is_write(self, sql: str) -> bool:
        return self.has_effect(sql) and not calls_report(sql)

    def _while_reading(self, answer: Callable[[Reading, Any], Reply]) -> Handler:
        """The handler of an action that runs in one read-only transaction."""

        def handler(call: Call, request: Callable[[Access], Any]) -> Reply:
            with self._reading(call) as reading:
                return answer(reading, request(reading.access))

        return handler

    def _without_tables(self, answer: Callable[[Access, Any], Reply]) -> Handler:
        """The handler of an action that needs no transaction."""

        def handler(call: Call, request: Callable[[Access], Any]) -> Reply:
            with self._admitted(call) as access:
                return answer(access, request(access))

        return handler

    def _diff_reports(self, call: Call, request: Callable[[Access], DiffReports]) -> Reply:
        with self._admitted(call) as access:
            sign_offs = self._issuer.sign_offs
            return diff_reports(self._archive, self._audit, sign_offs, access, request(access), call.interruptible)

    def _issue(self, reading: Reading, request: IssueReport) -> IssuedReport:
        given = {fold(name): value for name, value in request.parameters.items()}
        return IssuedReport.model_validate(dict(self._issuer.issue(reading, request.name, given, request.reason)))

    def _who_am_i(self, call: Call, request: Callable[[Access], WhoAmI]) -> Identity:
        access = self._access(call)
        request(access)
        return Identity(identity=access.caller.identity, roles=sorted(access.roles))

    def _take_backup(self, call: Call, request: Callable[[Access], TakeBackup]) -> Done:
        with self._admitted(call) as access:
            backup.take(self._project, self._storage, self._ledger, self._audit, request(access))
        self._audit.add("backup", call.caller)
        return Done()

    def _reperform(self, call: Call, request: Callable[[Access], Reperform]) -> Reperformance:
        with self._admitted(call) as access:
            return self._reperformer.reperform(access.caller, request(access), call.check)

    def _split(self, call: Call, request: Callable[[Access], SplitTable]) -> SplitDone:
        def write(writing: Writing) -> Split:
            asked = request(writing.access)
            return split(self._project, writing, asked.table, if_due=asked.if_due)

        done = self._write(call, write)
        return SplitDone(
            new=bool(done.tables), rows=done.rows, quarantined=done.quarantined, skipped=dict(done.skipped)
        )

    def _build(self, call: Call, request: Callable[[Access], BuildTable]) -> Built:
        return Built(rows=self._write(call, lambda writing: writing.build(request(writing.access).table)).rows)

    def _begin_load(self, call: Call, request: Callable[[Access], BeginLoad]) -> Done:
        with self._admitted(call) as access, self._storage.writing(access) as writing:
            asked = request(access)
            with call.interruptible(writing.interrupt):
                writing.begin_load(asked.table, asked.days)
        return Done()

    def _record_operation(self, reading: Reading, request: RecordOperation) -> Done:
        if request.change:
            self._audit.add("checkpoint", reading.access.caller, facts=request.model_dump(exclude_none=True))
        return Done()

    def _record_alert(self, reading: Reading, request: RecordAlert) -> Done:
        self._audit.add(alerts.EVENT, reading.access.caller, facts=request.on_record())
        return Done()

    def _audit_trail(self, access: Access) -> pa.Table:
        access.require_role(AUDITOR)
        events = self._audit.rows(self._ledger.index.rows())
        recorded = (as_events(self._ledger.indexes[kind], events.schema) for kind in (SIGN_OFFS, DELIVERIES))
        return pa.concat_tables([events, self._ledger.waivers.events(), *recorded])

    def _record_refusal(self, call: Call, error: Exception, status: Status) -> None:
        tables = call.reached
        if isinstance(error, Denied) and error.table:
            # A name that matches no table is the client's own text, which the trail must not hold.
            tables = [table] if (table := self._storage.existing(error.table)) else []
        self._audit.add("refused", call.caller, tables, {"call": call.action or call.method}, str(status))

    def _write(self, call: Call, write: Callable[[Writing], AnyWritten]) -> AnyWritten:
        with (
            self._admitted(call) as access,
            self._storage.writing(access) as writing,
            call.interruptible(writing.interrupt),
        ):
            written = write(writing)
        self._audit.add("write", call.caller, written.tables, {"rows": written.rows})
        if written.read:
            with suppress(Refused):  # the write is on the record, and must not look as if it had failed
                self._audit.add("read", call.caller, written.read)
        return written

    def _access(self, call: Call) -> Access:
        assert call.caller is not None  # `serving` has refused the call otherwise
        access = Access(self._project, call.caller)
        call.reached = access.reached
        return access

    @contextmanager
    def _admitted(self, call: Call) -> Iterator[Access]:
        access = self._access(call)
        with self.admission.admit(call, *access.resource_group) if access.resource_group else nullcontext() as waited:
            # A grant may have been taken away while the call stood in the queue.
            yield self._access(call) if waited else access

    @contextmanager
    def _reading(self, call: Call) -> Iterator[Reading]:
        with (
            self._admitted(call) as access,
            self._storage.reading(access) as reading,
            call.interruptible(reading.interrupt),
        ):
            yield reading


def _as_refusal(error: Exception, call: Call) -> Refused:
    if isinstance(error, Refused):
        return error
    if isinstance(error, KarhutlaError):  # one of the project's files is wrong
        return Refused(Status.FAILED_PRECONDITION, str(error), error.code)
    if isinstance(error, MemoryError):
        return Refused(Status.RESOURCE_EXHAUSTED, "The warehouse ran out of memory", Code.OUT_OF_MEMORY)
    incident = secrets.token_hex(4)
    log_fault(f"incident {incident} in {call.action or call.method}", error)
    return Refused(Status.INTERNAL, f"The warehouse failed. Its log has the place, under incident {incident}")
