"""Reports that are issued once for each state of their tables. The archive says which were, whatever restarts."""

import json
import threading
from pathlib import Path

from karhutla_dq.errors import Code, Refused
from karhutla_dq.names import fold
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.actions import Json
from karhutla_dq.protocol.evidence import MANIFEST
from karhutla_dq.protocol.reports import IssuedOnce, IssueOnce, ListedReport
from karhutla_dq.protocol.status import DueReport, DueReports, ListDueReports
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import Archive
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.facts import Decision
from karhutla_dq.warehouse.core.reports.fetch import newest
from karhutla_dq.warehouse.core.reports.issue import Issuer, as_recorded, one_snapshot
from karhutla_dq.warehouse.restatement.diff import has_same_figures

_SEARCHED = 50  # A snapshot never comes back, so only the newest reports can be of this one.


class AutoReports:
    def __init__(self, project: Project, archive: Archive, audit: Audit, issuer: Issuer) -> None:
        self._project = project
        self._archive = archive
        self._audit = audit
        self._issuer = issuer
        self._locks: dict[tuple[str, str], threading.Lock] = {}
        self._found: dict[tuple[str, str], ListedReport | None] = {}

    def due(self, reading: Reading, _: ListDueReports) -> DueReports:
        reading.polling, due = True, []
        for name in (name for name, report in self._project.reports.items() if report.auto):
            try:
                decision = self._issuer.decide(reading, name)
            except Refused as refusal:
                if refusal.code is not Code.NOT_YET_KNOWN:  # Due, so that a run fails on it and someone hears.
                    due.append(DueReport(name=name, key=str(refusal.status)))
                continue
            if not decision.problems and not self._issued(reading.access, name, decision):
                due.append(DueReport(name=name, key=one_snapshot(decision.snapshots)[:16]))
        return DueReports(reports=due)

    def once(self, reading: Reading, request: IssueOnce) -> IssuedOnce:
        """Issues a report, unless an earlier one stands for it. A closed gate refuses either way."""
        name, access, sign_offs = request.name, reading.access, self._issuer.sign_offs
        with self._locks.setdefault((name, access.caller.identity), threading.Lock()):
            earlier = self._on_same_snapshots(reading, request)

            def with_same_figures(manifest: Json, folder: Path) -> ListedReport | None:
                """A new draft would undo the approvals given so far, and an approved report needs none."""
                nonlocal earlier
                found = sign_offs.in_force(manifest, self._project.report(name))
                earlier = found if found and has_same_figures(self._archive, access, found, manifest, folder) else None
                return earlier

            given = {fold(key): value for key, value in request.parameters.items()}
            report = earlier or self._issuer.issue(reading, name, given, instead=with_same_figures)
            return IssuedOnce(new=earlier is None, report=sign_offs.current(report) if earlier else report)

    def _on_same_snapshots(self, reading: Reading, request: IssueOnce) -> ListedReport | None:
        """The caller's earlier run of it. A report with approvers goes by its figures instead, unless it is `auto`."""
        report = self._project.reports.get(request.name)
        if request.parameters or (report and report.approvers and not report.auto):
            return None
        decision = self._issuer.decide(reading, request.name)
        return None if decision.problems else self._issued(reading.access, request.name, decision)

    def _issued(self, access: Access, name: str, decision: Decision) -> ListedReport | None:
        identity, snapshot_id = access.caller.identity, one_snapshot(decision.snapshots)
        if (known := self._found.get((name, identity))) is None or known.snapshot_id != snapshot_id:
            listed = newest(self._archive, self._audit, access, name, _SEARCHED)
            issued = (each for each in listed if isinstance(each, ListedReport))
            same = (each for each in issued if (each.run_by, each.snapshot_id) == (identity, snapshot_id))
            self._found[name, identity] = next(filter(self._has_defaults, same), None)
        return self._found[name, identity]

    def _has_defaults(self, issued: ListedReport) -> bool:
        """One that somebody asked for with other values, such as an earlier period, is another report."""
        then = issued.issued_at.astimezone(self._project.settings.timezone)
        report = self._project.report(issued.name)
        if any(each.default is None for each in report.parameters.values()):
            return False
        manifest = json.loads(self._archive.read(issued.location + MANIFEST) or b"{}")
        return bool(manifest.get("parameters") == as_recorded(report.values({}, then)))
