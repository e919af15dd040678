"""The record as the server sees it: its actions, its system tables, and running a report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from pydantic import Field, model_validator

from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName, did_you_mean
from karhutla_dq.project.files import Table
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import Report
from karhutla_dq.strict import Strict
from karhutla_dq.warehouse.access import Access
from karhutla_dq.warehouse.alert import Alert
from karhutla_dq.warehouse.caller import Caller
from karhutla_dq.warehouse.record import alerts, backup, due, gating, operations, shelf
from karhutla_dq.warehouse.record.archive import open_archive
from karhutla_dq.warehouse.record.audit import SPOOL, Audit
from karhutla_dq.warehouse.record.disk import unavailable
from karhutla_dq.warehouse.record.gate import Source, stray_failures
from karhutla_dq.warehouse.record.ledger import LEDGER_COLUMNS, RESULT_COLUMNS, Ledger
from karhutla_dq.warehouse.record.payload import read_body
from karhutla_dq.warehouse.record.publishing import RUNNER, Publishing
from karhutla_dq.warehouse.record.reports import Issuer
from karhutla_dq.warehouse.record.standing import Standing
from karhutla_dq.warehouse.record.tallies import Tallies
from karhutla_dq.warehouse.storage.days import SplitDays
from karhutla_dq.warehouse.storage.storage import Reading, Screened, Storage

REPORT_SCHEMA = pa.schema(
    {
        "report_id": pa.string(),
        "name": pa.string(),
        "snapshot_id": pa.string(),
        "rows": pa.int64(),
        "location": pa.string(),
        "result_sha256": pa.string(),
        "manifest_sha256": pa.string(),
    }
)


class _GateRequest(Strict):
    report: str | None = None
    tables: list[Table] = Field(default=[], max_length=10_000)

    @model_validator(mode="after")
    def _one_question(self) -> Self:
        if (self.report is None) == (not self.tables):
            raise ValueError("give either a report or some tables")
        return self


class Record:
    def __init__(self, project: Project, max_age: timedelta | None) -> None:
        """With no `max_age`, the project's setting applies, as it is at each call."""
        self._project = project
        self._max_age = max_age
        self._archive = archive = open_archive(project)
        archive.clear_drafts()
        self._ledger = Ledger(archive, project.state)
        self._issuer = Issuer(archive, self._ledger, project)
        self._audit = Audit(archive, project.state)
        split_days, tallies = SplitDays(project), Tallies(project, self._ledger.index)
        publishing = Publishing(project, self._ledger)
        auto = due.AutoReports(project, archive, self._decide_report, self._issue)
        standing = Standing(project, self._ledger, lambda: self._age_limit)
        self.actions: dict[str, Callable[[Reading, Access, dict[str, Any]], dict[str, Any]]] = {
            "dq_snapshot": publishing.snapshot,
            "dq_publish": publishing.publish,
            "dq_publish_slices": publishing.publish_slices,
            "dq_tables_due": self._tables_due,
            "dq_splits_due": lambda reading, *_: {"tables": due.sources_due(project, reading)},
            "dq_reports_due": auto.due,
            "dq_report_once": auto.once,
            "dq_gate": self._gate,
            "dq_overview": standing.overview,
            "dq_history": standing.history,
            "dq_operate": lambda _, access, body: operations.operate(self._audit, access, body),
            "dq_reports": lambda _, access, body: shelf.list_reports(archive, access, body),
            "dq_report_fetch": self._fetch,
            "dq_alert": self._alert,
        }
        self.system_tables: dict[str, Callable[[Access], pa.Table | Screened]] = {
            "karhutla_dq_results": lambda _: self._ledger.history(RESULT_COLUMNS),
            "karhutla_dq_ledger": lambda _: self._ledger.history(LEDGER_COLUMNS),
            "karhutla_split_days": lambda _: Screened("*", split_days.rows),
            "karhutla_validated_days": lambda _: Screened("* EXCLUDE (position)", tallies.rows),
            "karhutla_audit": self._audit_trail,
            "karhutla_alerts": self._alerts,
        }

    def run_report(self, reading: Reading, access: Access, name: str, given: Mapping[str, Any]) -> pa.Table:
        report, now = self._permitted(access, name), datetime.now(self._project.settings.timezone)
        try:
            values = report.values(given, now)
        except ConfigError as error:
            raise Refused(Status.INVALID_ARGUMENT, str(error)) from None
        decision = self._decide(reading, access, report.queries, report.requires)
        row = self._issuer.issue(reading, access, name, report, values, decision)
        facts = {key: row[key] for key in ("name", "report_id", "location", "manifest_sha256")}
        self.audit("report_run", access.caller, tables=decision.snapshots, **facts)
        return pa.Table.from_pylist([row], REPORT_SCHEMA)

    def audit(
        self,
        event: str,
        caller: Caller | None,
        *,
        tables: Iterable[TableName] = (),
        status: str | None = None,
        **facts: Any,
    ) -> None:
        """Raises UNAVAILABLE if the event cannot be kept, unless that would hide the refusal that it tells of."""
        identity = caller.identity if caller else None
        try:
            self._audit.add(event, identity, map(str, tables), status, facts, durable=event in ("write", "report_run"))
        except Refused as refusal:
            if event in ("write", "report_run"):
                raise Refused(refusal.status, f"The {event} took effect: do not repeat it. {refusal.reason}") from None
            if event != "refused":
                raise

    def table_health(self) -> list[tuple[TableName, int, int, datetime | None]]:
        """Each table's failed critical and warning rules, over the validations that the gate goes by, and last pass."""
        health, suites = [], self._project.suites
        for table, warnings, last_success in self._ledger.health():
            source = Source(table, suites.of(table), {name: v for name, (v, _) in self._ledger.latest(table).items()})
            names = {file.suite.name for file in source.files if file.suite}
            counted = [v for name, v in source.latest.items() if name in names] + stray_failures(source)
            critical = sum(len(verdict.failed_critical) for verdict in counted)
            health.append((table, critical, sum(warnings.get(verdict.suite, 0) for verdict in counted), last_success))
        return health

    def check(self) -> None:
        self._archive.check()

    def backup(self, storage: Storage, folder: Path) -> None:
        """Each part is fixed before what it cites, and the tables last, so that nothing in it dangles."""
        with unavailable("The backup cannot be written"):
            audit_head = self._audit.set_aside(folder / backup.STATE / SPOOL)
            reports = shelf.issued(self._archive)
            with self._ledger.index.current():
                ledger_head = self._ledger.index.head
            (folder / backup.STATE).mkdir(exist_ok=True)
            storage.copy_to(folder / backup.STATE)
            backup.complete(self._project, self._archive, folder, reports, {"audit": audit_head, "dq": ledger_head})

    def backup_requested(self, storage: Storage, access: Access, body: dict[str, Any]) -> dict[str, Any]:
        self.backup(storage, backup.requested_folder(self._project, body))
        self.audit("backup", access.caller)
        return {}

    def close(self) -> None:
        self._audit.close()
        self._ledger.index.close()

    def _report(self, name: str) -> Report:
        reports = self._project.reports
        if name not in reports:
            hint = did_you_mean(name, reports) or f" It has: {', '.join(reports) or 'none'}."
            raise Refused(Status.NOT_FOUND, f"config/reports.yaml has no report {name[:100]!r}.{hint}")
        return reports[name]

    def _permitted(self, access: Access, name: str) -> Report:
        report = self._report(name)
        if not set(report.roles) & set(access.roles):
            reason = f"Report {name!r} needs one of the roles {', '.join(report.roles)}"
            raise Refused(Status.PERMISSION_DENIED, f"{reason}, and {access.caller.identity} has none of them")
        return report

    def _decide_report(self, reading: Reading, access: Access, name: str) -> gating.Decision:
        report = self._permitted(access, name)
        return self._decide(reading, access, report.queries, report.requires)

    def _issue(self, reading: Reading, access: Access, name: str) -> dict[str, Any]:
        return dict(self.run_report(reading, access, name, {}).to_pylist()[0])

    def _tables_due(self, reading: Reading, access: Access, _: dict[str, Any]) -> dict[str, Any]:
        access.require_role(RUNNER)
        return {"tables": due.tables_due(self._project, self._ledger, reading, access, self._age_limit)}

    @property
    def _age_limit(self) -> timedelta:
        return self._project.settings.dq_max_age if self._max_age is None else self._max_age

    def _decide(
        self, reading: Reading, access: Access, queries: Sequence[str], requires: Sequence[TableName] = ()
    ) -> gating.Decision:
        return gating.decide(self._project, self._ledger, reading, access, queries, requires, self._age_limit)

    def _gate(self, reading: Reading, access: Access, body: dict[str, Any]) -> dict[str, Any]:
        request = read_body("dq_gate", _GateRequest, body)
        if request.report is not None:
            report = self._report(request.report)
            decision = self._decide(reading, access, report.queries, report.requires)
        else:
            decision = self._decide(reading, access, [f"FROM {table.sql}" for table in request.tables])
        problems = [asdict(problem) for problem in decision.problems]
        return {"open": not problems, "problems": problems, "enabled": bool(decision.max_age)}

    def _fetch(self, _: Reading, access: Access, body: dict[str, Any]) -> dict[str, Any]:
        reply = shelf.fetch(self._archive, access, body)
        if "content" in reply and not body.get("offset"):
            self.audit("report_fetched", access.caller, **{key: body[key] for key in ("name", "report_id", "file")})
        return reply

    def _alert(self, _: Reading, access: Access, body: dict[str, Any]) -> dict[str, Any]:
        access.require_role(RUNNER)
        facts = read_body("dq_alert", Alert, body).model_dump(mode="json")
        self._audit.add(alerts.EVENT, access.caller.identity, (), None, facts, durable=True)
        return {}

    def _alerts(self, access: Access) -> pa.Table:
        return alerts.alert_rows(self._audit.rows(self._ledger.index.rows()), access)

    def _audit_trail(self, access: Access) -> pa.Table:
        access.require_role(shelf.AUDITOR)
        return self._audit.rows(self._ledger.index.rows())
