"""Where the reports and tables stand, for people. It is the gate's own decision, and costs the same on any ledger."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from typing import Any

from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.files import Table
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import Report
from karhutla_dq.project.suites import SuiteFile
from karhutla_dq.rules.quarantine import parts_of
from karhutla_dq.strict import Strict
from karhutla_dq.warehouse.access import Access
from karhutla_dq.warehouse.record.gate import Reason
from karhutla_dq.warehouse.record.gating import decide
from karhutla_dq.warehouse.record.ledger import Ledger
from karhutla_dq.warehouse.record.payload import read_body
from karhutla_dq.warehouse.storage.storage import Reading

HISTORY = 40


class _Overview(Strict):
    report: str | None = None


class _History(Strict):
    table: Table


class Standing:
    def __init__(self, project: Project, ledger: Ledger, max_age: Callable[[], timedelta]) -> None:
        self._project = project
        self._ledger = ledger
        self._max_age = max_age
        self._decide = partial(decide, project, ledger)

    def overview(self, reading: Reading, access: Access, body: dict[str, Any]) -> dict[str, Any]:
        """Each report's gate, and each table that the caller may read. With `report`, that one and its tables."""
        only = read_body("dq_overview", _Overview, body).report
        reading.polling = True
        reports, broken = {}, []
        try:
            reports = {name: report for name, report in self._project.reports.items() if only in (None, name)}
        except ConfigError as error:
            broken.append(str(error))
        gates = [{"name": name} | self._gate(reading, access, report) for name, report in reports.items()]
        known = {TableName.parse(table) for gate in gates for table in gate["tables"]}
        if only is None:
            suites = self._project.suites
            broken += [str(file.problem) for file in suites.misnamed()]
            known |= set(suites.tables())
            try:
                known |= set(self._project.tables)
            except ConfigError as error:
                broken.append(str(error))
        tables = self._tables(reading, access, sorted(filter(access.may_read, known)))
        return {"reports": gates, "tables": tables, "broken": broken, "enabled": bool(self._max_age())}

    def history(self, reading: Reading, access: Access, body: dict[str, Any]) -> dict[str, Any]:
        """One table: its suites' rules as the files have them now, and each suite's latest whole-table validations."""
        table = read_body("dq_history", _History, body).table
        access.require_read(table)
        reading.polling = True
        files = self._project.suites.of(table)
        if not files and table not in self._project.tables and reading.snapshot_id(table) is None:
            raise Refused(Status.NOT_FOUND, f"The project has no table {table}")
        (standing,) = self._tables(reading, access, [table])
        return standing | {"suites": [self._suite(reading, table, file) for file in files if file.suite]}

    def _suite(self, reading: Reading, table: TableName, file: SuiteFile) -> dict[str, Any]:
        assert file.suite
        validations = self._ledger.recent(table, file.suite.name, reading, HISTORY)
        results = [{entry["name"]: entry for entry in each.pop("results")} for each in validations]
        rules = [
            {key: getattr(rule, key) for key in ("name", "severity", "description")}
            | {"latest": results[-1].get(rule.name) if results else None}
            | {"trend": [_point(each.get(rule.name)) for each in results]}
            for rule in file.suite.rules
        ]
        return {"name": file.suite.name, "file": file.label, "rules": rules, "validations": validations}

    def _gate(self, reading: Reading, access: Access, report: Report) -> dict[str, Any]:
        about: dict[str, Any] = {"description": report.description, "roles": report.roles, "tables": [], "problems": []}
        try:
            decision = self._decide(reading, access, report.queries, report.requires, self._max_age())
        except Refused as refusal:
            return about | {"refusal": {"status": refusal.status, "reason": refusal.reason}}
        # Having validated a table matters only to someone who could issue the report.
        issuer = bool(set(report.roles) & access.roles)
        problems = [asdict(each) for each in decision.problems if issuer or each.reason != Reason.SAME_IDENTITY]
        return about | {"tables": [*map(str, decision.snapshots)], "problems": problems, "refusal": None}

    def _tables(self, reading: Reading, access: Access, tables: list[TableName]) -> list[dict[str, Any]]:
        try:
            # With the gate off, a table that failed must still not look verified.
            found = self._decide(reading, access, (), tables, self._max_age() or timedelta.max).problems
            problems = [asdict(each) for each in found if each.reason != Reason.SAME_IDENTITY]
        except Refused as refusal:
            if len(tables) > 1:  # One source that is down must not hide the other tables.
                return [each for table in tables for each in self._tables(reading, access, [table])]
            problems = [{"table": str(each), "reason": "unknown", "message": refusal.reason} for each in tables]
        by_table: dict[str, list[dict[str, Any]]] = {}
        for problem in problems:
            by_table.setdefault(problem["table"].lower(), []).append(problem)
        suites, standings, split = self._project.suites, [], set()
        with suppress(ConfigError):  # It is among each table's problems.
            split = set(self._project.declared.split_from.values())
        for table in tables:
            names = {file.suite.name for file in suites.of(table) if file.suite}
            latest = [each for each in self._ledger.failing(table) if each["suite"] in names]
            standings.append(
                {
                    "table": str(table),
                    "valid": str(parts_of(table).valid) if table in split else None,
                    "problems": by_table.get(str(table).lower(), []),
                    "validated_at": min((each["validated_at"] for each in latest), default=None),
                    "failing": [rule | {"suite": each["suite"]} for each in latest for rule in each["failing"]],
                }
            )
        return standings


def _point(entry: dict[str, Any] | None) -> tuple[bool, float | None] | None:
    """Whether a rule passed, and its share of failing rows or else its observed value."""
    if entry is None:
        return None
    result = entry["result"]
    return entry["success"], result.get(
        "unexpected_percent", result.get("unexpected_count", result.get("observed_value"))
    )
