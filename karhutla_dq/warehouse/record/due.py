"""What is waiting to be done: tables to split or validate, and reports to issue. Each is one cheap call."""

import json
import threading
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import ReportName
from karhutla_dq.rules.quarantine import parts_of
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.rules.suite import Suite
from karhutla_dq.strict import Strict
from karhutla_dq.warehouse.access import Access
from karhutla_dq.warehouse.record import shelf
from karhutla_dq.warehouse.record.archive import Archive
from karhutla_dq.warehouse.record.evidence import MANIFEST
from karhutla_dq.warehouse.record.gating import Decision, view_id
from karhutla_dq.warehouse.record.ledger import Ledger
from karhutla_dq.warehouse.record.payload import read_body
from karhutla_dq.warehouse.record.reports import as_recorded, one_snapshot
from karhutla_dq.warehouse.storage.splitnotes import splits_due
from karhutla_dq.warehouse.storage.storage import Reading

_RENEWAL_MARGIN = timedelta(hours=1)


def basis_of(reading: Reading, table: TableName, suite: Suite, views: Iterable[TableName]) -> dict[str, Any]:
    """All that a suite's verdict depends on, the clock aside. Unlike the gate, it minds warnings too."""
    tables = {table, *(view for view in views if table in reading.tables_read(f"FROM {view.sql}"))}
    for sql in (sql for rule in suite.rules for sql in rule.queries(table)):
        try:
            tables |= {*reading.tables_read(sql), *reading.views_read(sql)}
        except Refused:
            continue  # The rule fails whatever the data.
    return {"rules": _rules(suite), "tables": {str(each): _state(reading, each) for each in tables}}


def _rules(suite: Suite) -> str:
    return digest_of([(rule.name, rule.severity, rule.digest) for rule in suite.rules])


def _state(reading: Reading, table: TableName) -> str | None:
    return reading.snapshot_id(table) or view_id(reading, table)


def _polled(reading: Reading, table: TableName) -> str | None:
    """One source that is down must not keep the other tables from being validated."""
    try:
        return _state(reading, table)
    except Refused as refusal:
        if refusal.status != Status.UNAVAILABLE:
            raise
        return None


def sources_due(project: Project, reading: Reading) -> list[Any]:
    return [{"table": str(source), "key": basis[:16]} for source, basis in splits_due(project, reading).items()]


def tables_due(project: Project, ledger: Ledger, reading: Reading, access: Access, max_age: timedelta) -> list[Any]:
    """A failed validation is as current as a passed one. `key` stays the same for as long as the cause does."""
    reading.polling = True
    state, folder, due = cache(lambda table: _polled(reading, table)), project.suites, []
    aged = datetime.now(UTC) - max_age + min(max_age / 2, _RENEWAL_MARGIN)
    stale = {parts_of(source).valid for source in splits_due(project, reading)}
    for table in folder.tables():
        if not access.may_read(table) or state(table) is None or reading.snapshot_id(table) is None:
            continue
        bases, causes = ledger.bases(table), {}
        # A stale split would raise a false alarm, or pass without rows that are now good. But its loader may not come.
        if table in stale and not (max_age and bases and max(at for _, at in bases.values()) < aged):
            continue
        for suite in (file.suite for file in folder.of(table) if file.suite):
            basis, validated_at = bases.get(suite.name, (None, None))
            seen = {table: None} | {TableName.parse(name): was for name, was in (basis or {}).get("tables", {}).items()}
            if validated_at is None:
                reason = "not_validated"
            elif basis is None or basis["rules"] != _rules(suite):
                reason = "suite_changed"
            elif any(state(other) != was for other, was in seen.items()):
                reason = "data_changed"
            elif max_age and validated_at < aged:
                reason = "too_old"
            else:
                continue
            since = str(validated_at) if reason == "too_old" else None
            causes[suite.name] = [reason, since, _rules(suite), *map(state, sorted(seen))]
        if causes:
            due.append({"table": str(table), "reason": next(iter(causes.values()))[0], "key": digest_of(causes)[:16]})
    return due


class _Once(Strict):
    name: ReportName


class AutoReports:
    """The archive says what was issued, so nothing is repeated whatever restarts, or loses its memory."""

    def __init__(
        self,
        project: Project,
        archive: Archive,
        decide: Callable[[Reading, Access, str], Decision],
        issue: Callable[[Reading, Access, str], dict[str, Any]],
    ) -> None:
        self._project = project
        self._archive = archive
        self._decide = decide
        self._issue = issue
        self._locks: dict[tuple[str, str], threading.Lock] = {}
        self._found: dict[tuple[str, str], dict[str, Any]] = {}

    def due(self, reading: Reading, access: Access, _: dict[str, Any]) -> dict[str, Any]:
        reading.polling, due = True, []
        for name, report in self._project.reports.items():
            if not report.auto:
                continue
            try:
                decision = self._decide(reading, access, name)
            except Refused as refusal:
                # Due, so that a run fails on it and someone hears.
                due.append({"name": name, "key": str(refusal.status)})
                continue
            if not decision.problems and not self._issued(access, name, decision):
                due.append({"name": name, "key": one_snapshot(decision.snapshots)[:16]})
        return {"reports": due}

    def once(self, reading: Reading, access: Access, body: dict[str, Any]) -> dict[str, Any]:
        """Issues a report, unless the caller has one on the same snapshots. A closed gate refuses either way."""
        name = read_body("dq_report_once", _Once, body).name
        decision = self._decide(reading, access, name)
        with self._locks.setdefault((name, access.caller.identity), threading.Lock()):
            earlier = None if decision.problems else self._issued(access, name, decision)
            return {"new": earlier is None, "report": earlier or self._issue(reading, access, name)}

    def _issued(self, access: Access, name: str, decision: Decision) -> dict[str, Any] | None:
        identity, snapshot_id = access.caller.identity, one_snapshot(decision.snapshots)
        if self._found.get((name, identity), {}).get("snapshot_id") != snapshot_id:
            # A snapshot never comes back, so only the newest reports can be of this one.
            newest = shelf.list_reports(self._archive, access, {"name": name})["reports"]
            same = (each for each in newest if (each["run_by"], each["snapshot_id"]) == (identity, snapshot_id))
            self._found[name, identity] = next(filter(self._has_defaults, same), {})
        return self._found[name, identity] or None

    def _has_defaults(self, issued: dict[str, Any]) -> bool:
        """One that somebody asked for with other values, such as an earlier period, is another report."""
        then = datetime.fromisoformat(issued["issued_at"]).astimezone(self._project.settings.timezone)
        report = self._project.report(issued["name"])
        if any(each.default is None for each in report.parameters.values()):
            return False
        manifest = json.loads(self._archive.read(issued["location"] + MANIFEST) or b"{}")
        return bool(manifest.get("parameters") == as_recorded(report.values({}, then)))
