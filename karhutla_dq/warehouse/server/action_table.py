"""Which function answers each action."""

from collections.abc import Callable
from functools import partial
from typing import Any

from karhutla_dq.names import fold
from karhutla_dq.protocol.actions import Action, Done, Reply
from karhutla_dq.protocol.figures import GetFigures, KeepFigures
from karhutla_dq.protocol.gate import AskGate
from karhutla_dq.protocol.lineage import GetLineage
from karhutla_dq.protocol.operations import RecordAlert, RecordOperation, TakeBackup
from karhutla_dq.protocol.origins import BeginLoad, BuildTable, Built, DescribeLoads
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
from karhutla_dq.protocol.reports import FetchReport, IssuedReport, IssueOnce, IssueReport, ListReports
from karhutla_dq.protocol.status import (
    CallerIdentity,
    GetHistory,
    GetMonitored,
    GetOverview,
    ListDueReports,
    ListDueSplits,
    ListDueTables,
    ListReadable,
    WhoAmI,
)
from karhutla_dq.protocol.tables import DescribeTable, SplitDone, SplitTable, TakeSnapshot
from karhutla_dq.protocol.upkeep import GetKeptVerdicts, ListDueBuilds, ListHiddenInputs
from karhutla_dq.protocol.waivers import ListOpenFaults, ListWaivers, PreviewWaiver, RevokeWaiver, Waive
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.catalog.storage import Reading, Writing
from karhutla_dq.warehouse.core.gate import waiving
from karhutla_dq.warehouse.core.ledger.publishing import Publishing, describe_table
from karhutla_dq.warehouse.core.reports.fetch import fetch
from karhutla_dq.warehouse.quarantine.split import Split, split
from karhutla_dq.warehouse.restatement.diff import diff_reports
from karhutla_dq.warehouse.server import backup
from karhutla_dq.warehouse.server.assembly import Warehouse
from karhutla_dq.warehouse.server.calls import Call
from karhutla_dq.warehouse.server.transactions import Transactions
from karhutla_dq.warehouse.status import alerts, due, due_builds, overview, standing, visibility
from karhutla_dq.warehouse.status.auto_reports import AutoReports
from karhutla_dq.warehouse.status.loads import describe_loads, lineage
from karhutla_dq.warehouse.status.open_faults import open_faults, shown_preview
from karhutla_dq.warehouse.status.rehearsal import Rehearser
from karhutla_dq.warehouse.status.review import review
from karhutla_dq.warehouse.status.waivers import list_waivers

Handler = Callable[[Call, Callable[[Access], Any]], Reply]
"""Answers one action. Its second argument checks the caller's role, and only then reads the request."""


class ActionTable:
    def __init__(self, warehouse: Warehouse, transactions: Transactions) -> None:
        self._warehouse = warehouse
        self._transactions = transactions

    def handlers(self) -> dict[type[Action[Any]], Handler]:
        warehouse, reading, without_tables = self._warehouse, self._while_reading, self._without_tables
        project, archive, ledger, audit = warehouse.project, warehouse.archive, warehouse.ledger, warehouse.audit
        gate, sign_offs, figures, deliverer = (
            warehouse.gate,
            warehouse.sign_offs,
            warehouse.figures,
            warehouse.deliverer,
        )
        publishing, auto = Publishing(project, ledger), AutoReports(project, archive, audit, warehouse.issuer)
        rehearser = Rehearser(gate, audit, sign_offs)
        return {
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
            PreviewWaiver: reading(partial(shown_preview, ledger)),
            Waive: reading(partial(waiving.waive, ledger)),
            RevokeWaiver: reading(partial(waiving.revoke_waiver, ledger)),
            ListWaivers: reading(partial(list_waivers, ledger)),
            ListOpenFaults: reading(partial(open_faults, gate)),
            GetOverview: reading(partial(overview.overview, gate, rehearser)),
            GetHistory: reading(partial(standing.table_history, gate)),
            GetMonitored: reading(partial(standing.monitored, gate)),
            ListReadable: without_tables(visibility.readable),
            ListDueTables: reading(partial(due.tables_due, gate)),
            ListDueBuilds: reading(partial(due_builds.builds_due, gate)),
            ListHiddenInputs: reading(due_builds.hidden_inputs),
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
            ListDeliveries: without_tables(deliverer.deliveries),
            DeliverReports: without_tables(deliverer.deliver),
            DiffReports: self._diff_reports,
            ListUnreleased: without_tables(deliverer.unreleased),
            Reperform: self._reperform,
            RecordOperation: reading(self._record_operation),
            RecordAlert: reading(self._record_alert),
            TakeBackup: self._take_backup,
        }

    def _while_reading(self, answer: Callable[[Reading, Any], Reply]) -> Handler:
        """The handler of an action that runs in one read-only transaction."""

        def handler(call: Call, request: Callable[[Access], Any]) -> Reply:
            with self._transactions.reading(call) as reading:
                return answer(reading, request(reading.access))

        return handler

    def _without_tables(self, answer: Callable[[Access, Any], Reply]) -> Handler:
        """The handler of an action that needs no transaction."""

        def handler(call: Call, request: Callable[[Access], Any]) -> Reply:
            with self._transactions.admitted(call) as access:
                return answer(access, request(access))

        return handler

    def _diff_reports(self, call: Call, request: Callable[[Access], DiffReports]) -> Reply:
        with self._transactions.admitted(call) as access:
            archive, audit, sign_offs = self._warehouse.archive, self._warehouse.audit, self._warehouse.sign_offs
            return diff_reports(archive, audit, sign_offs, access, request(access), call.interruptible)

    def _issue(self, reading: Reading, request: IssueReport) -> IssuedReport:
        given = {fold(name): value for name, value in request.parameters.items()}
        issued = self._warehouse.issuer.issue(reading, request.name, given, request.reason)
        return IssuedReport.model_validate(dict(issued))

    def _who_am_i(self, call: Call, request: Callable[[Access], WhoAmI]) -> CallerIdentity:
        access = self._transactions.access(call)
        request(access)
        return CallerIdentity(identity=access.caller.identity, roles=sorted(access.roles))

    def _take_backup(self, call: Call, request: Callable[[Access], TakeBackup]) -> Done:
        warehouse = self._warehouse
        with self._transactions.admitted(call) as access:
            backup.take(warehouse.project, warehouse.storage, warehouse.ledger, warehouse.audit, request(access))
        warehouse.audit.add("backup", call.caller)
        return Done()

    def _reperform(self, call: Call, request: Callable[[Access], Reperform]) -> Reperformance:
        with self._transactions.admitted(call) as access:
            return self._warehouse.reperformer.reperform(access.caller, request(access), call.check)

    def _split(self, call: Call, request: Callable[[Access], SplitTable]) -> SplitDone:
        def write(writing: Writing) -> Split:
            asked = request(writing.access)
            return split(self._warehouse.project, writing, asked.table, if_due=asked.if_due)

        done = self._transactions.write(call, write)
        return SplitDone(
            new=bool(done.tables), rows=done.rows, quarantined=done.quarantined, skipped=dict(done.skipped)
        )

    def _build(self, call: Call, request: Callable[[Access], BuildTable]) -> Built:
        return Built(
            rows=self._transactions.write(call, lambda writing: writing.build(request(writing.access).table)).rows
        )

    def _begin_load(self, call: Call, request: Callable[[Access], BeginLoad]) -> Done:
        with self._transactions.admitted(call) as access, self._warehouse.storage.writing(access) as writing:
            asked = request(access)
            with call.interruptible(writing.interrupt):
                writing.begin_load(asked.table, asked.days)
        return Done()

    def _record_operation(self, reading: Reading, request: RecordOperation) -> Done:
        if request.change:
            self._warehouse.audit.add("checkpoint", reading.access.caller, facts=request.model_dump(exclude_none=True))
        return Done()

    def _record_alert(self, reading: Reading, request: RecordAlert) -> Done:
        self._warehouse.audit.add(alerts.EVENT, reading.access.caller, facts=request.on_record())
        return Done()
