"""Where the reports and tables stand, for people. It is the gate's own decision, and costs the same on any ledger."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime

from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.reports import Report
from karhutla_dq.protocol.bodies import Json, OneTable, read_body
from karhutla_dq.rules.quarantine import parts_of
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.suite import SuiteFile
from karhutla_dq.strict import Strict
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.decision import Behind, Reason, stray_failures
from karhutla_dq.warehouse.core.gate.facts import Gate
from karhutla_dq.warehouse.core.ledger.history import recent

HISTORY = 40


class _Overview(Strict):
    report: str | None = None


def overview(gate: Gate, reading: Reading, body: Json) -> Json:
    """Each report's gate, and each table that the caller may read. With `report`, that one and its tables."""
    only = read_body("dq_overview", _Overview, body).report
    reading.polling = True
    reports, broken = {}, []
    try:
        reports = {name: report for name, report in gate.project.reports.items() if only in (None, name)}
    except ConfigError as error:
        broken.append(str(error))
    gates = [{"name": name} | _report(gate, reading, report) for name, report in reports.items()]
    known = {TableName.parse(table) for each in gates for table in each["tables"]}
    if only is None:
        suites = gate.project.suites
        broken += [str(file.problem) for file in suites.misnamed()]
        known |= set(suites.tables())
        try:
            known |= set(gate.project.tables)
        except ConfigError as error:
            broken.append(str(error))
    tables = _tables(gate, reading, sorted(filter(reading.access.may_read, known)))
    return {"reports": gates, "tables": tables, "broken": broken, "enabled": bool(gate.max_age)}


def table_history(gate: Gate, reading: Reading, body: Json) -> Json:
    """One table: its suites' rules as the files have them now, and each suite's latest whole-table validations."""
    table = read_body("dq_history", OneTable, body).table
    reading.access.require_read(table)
    reading.polling = True
    files = gate.project.suites.of(table)
    if not files and table not in gate.project.tables and reading.snapshot_id(table) is None:
        raise Refused(Status.NOT_FOUND, f"The project has no table {table}")
    (standing,) = _tables(gate, reading, [table])
    return standing | {"suites": [_suite(gate, reading, table, file) for file in files if file.suite]}


def health(gate: Gate) -> Iterator[tuple[TableName, list[Json], datetime | None]]:
    """Each table, the failed rules of the validations that the gate goes by, and its last pass."""
    suites = gate.project.suites
    for table, last_success in gate.ledger.last_successes().items():
        behind = Behind(table, suites.of(table), gate.ledger.latest(table), {})
        names = {file.suite.name for file in behind.files if file.suite}
        counted = [verdict for name, verdict in behind.latest.items() if name in names] + stray_failures(behind)
        yield table, [entry for verdict in counted for entry in verdict.failed], last_success


def _suite(gate: Gate, reading: Reading, table: TableName, file: SuiteFile) -> Json:
    assert file.suite
    validations = recent(gate.ledger, reading, table, file.suite.name, HISTORY)
    results = [{entry["name"]: _shown(reading, table, entry) for entry in each.pop("results")} for each in validations]
    rules = [
        {key: getattr(rule, key) for key in ("name", "severity", "description")}
        | {"latest": results[-1].get(rule.name) if results else None}
        | {"trend": [_point(each.get(rule.name)) for each in results]}
        for rule in file.suite.rules
    ]
    return {"name": file.suite.name, "file": file.label, "rules": rules, "validations": validations}


def _report(gate: Gate, reading: Reading, report: Report) -> Json:
    about: Json = {"description": report.description, "roles": report.roles, "tables": [], "problems": []}
    try:
        decision = gate.decide(reading, report.queries, report.requires)
    except Refused as refusal:
        return about | {"refusal": {"status": refusal.status, "reason": refusal.reason}}
    # Having validated a table matters only to someone who could issue the report.
    issuer = bool(set(report.roles) & reading.access.roles)
    problems = [asdict(each) for each in decision.problems if issuer or each.reason != Reason.SAME_IDENTITY]
    return about | {"tables": [*map(str, decision.snapshots)], "problems": problems, "refusal": None}


def _tables(gate: Gate, reading: Reading, tables: list[TableName]) -> list[Json]:
    try:
        # With the gate off, a table that failed must still not look verified.
        found = gate.decide(reading, (), tables, even_if_off=True).problems
        problems = [asdict(each) for each in found if each.reason != Reason.SAME_IDENTITY]
    except Refused as refusal:
        if len(tables) > 1:  # One source that is down must not hide the other tables.
            return [each for table in tables for each in _tables(gate, reading, [table])]
        problems = [{"table": str(each), "reason": "unknown", "message": refusal.reason} for each in tables]
    by_table: dict[str, list[Json]] = {}
    for problem in problems:
        by_table.setdefault(problem["table"].lower(), []).append(problem)
    suites, standings, split = gate.project.suites, [], set()
    with suppress(ConfigError):  # It is among each table's problems.
        split = set(gate.project.declared.split_from.values())
    for table in tables:
        own = {file.suite.name: file.suite for file in suites.of(table) if file.suite}
        latest = {name: verdict for name, verdict in gate.ledger.latest(table).items() if name in own}
        splitting = {
            (name, rule.name)
            for name in (own if table in split else ())
            for rule in own[name].rules
            if rule.critical and isinstance(rule.check, RowCheck)
        }
        failing = [
            _shown(reading, table, entry)
            | {"suite": name, "set_aside": (name, entry["name"]) in splitting and not entry["error"]}
            for name, each in latest.items()
            for entry in each.failed
        ]
        standings.append(
            {
                "table": str(table),
                "valid": str(parts_of(table).valid) if table in split else None,
                "problems": by_table.get(str(table).lower(), []),
                "validated_at": min((each.validated_at.isoformat() for each in latest.values()), default=None),
                "failing": failing,
            }
        )
    return standings


def _shown(reading: Reading, table: TableName, entry: Json) -> Json:
    """Its counts are of the whole table, so a caller under a row filter learns only whether the rule passed."""
    return entry if reading.access.sees_whole(table) else entry | {"result": {}}


def _point(entry: Json | None) -> tuple[bool, float | None] | None:
    """Whether a rule passed, and its share of failing rows or else its observed value."""
    if entry is None:
        return None
    result = entry["result"]
    return entry["success"], result.get(
        "unexpected_percent", result.get("unexpected_count", result.get("observed_value"))
    )
