"""Where the reports and tables stand, for people. It is the gate's own decision, and costs the same on any ledger."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial

from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.reports import Report
from karhutla_dq.protocol.gate import GateProblem, Reason
from karhutla_dq.protocol.limits import HISTORY
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.status import (
    FailingRule,
    GetHistory,
    GetOverview,
    Overview,
    Refusal,
    ReportStanding,
    RuleHistory,
    SuiteHistory,
    TableHistory,
    TableStanding,
    TrendPoint,
)
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.rules.quarantine import parts_of
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.suite import Suite
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.decision import stray_failures
from karhutla_dq.warehouse.core.gate.facts import Gate
from karhutla_dq.warehouse.core.ledger.history import recent


def overview(gate: Gate, reading: Reading, request: GetOverview) -> Overview:
    reading.polling = True
    reports, broken = {}, []
    try:
        reports = {name: report for name, report in gate.project.reports.items() if request.report in (None, name)}
    except ConfigError as error:
        broken.append(str(error))
    gates = [_report(gate, reading, name, report) for name, report in reports.items()]
    known = {table for each in gates for table in each.tables}
    if request.report is None:
        suites = gate.project.suites
        broken += [str(file.problem) for file in suites.misnamed()]
        known |= set(suites.tables())
        try:
            known |= set(gate.project.tables)
        except ConfigError as error:
            broken.append(str(error))
    tables = _tables(gate, reading, sorted(filter(reading.access.may_read, known)))
    return Overview(reports=gates, tables=tables, broken=broken, enabled=bool(gate.max_age))


def table_history(gate: Gate, reading: Reading, request: GetHistory) -> TableHistory:
    """One table: its suites' rules as the files have them now, and each suite's latest whole-table validations."""
    table = request.table
    reading.access.require_read(table)
    reading.polling = True
    files = gate.project.suites.of(table)
    if not files and table not in gate.project.tables and reading.snapshot_id(table) is None:
        raise Refused(Status.NOT_FOUND, f"The project has no table {table}")
    (standing,) = _tables(gate, reading, [table])
    suites = [_suite(gate, reading, table, file.suite, file.label) for file in files if file.suite]
    return TableHistory(**dict(standing), suites=suites)


def health(gate: Gate) -> Iterator[tuple[TableName, list[SanitizedResult], datetime | None]]:
    """Each table, the failed rules of the validations that the gate goes by, and its last pass."""
    suites = gate.project.suites
    for table, last_success in gate.ledger.last_successes().items():
        files, latest = suites.of(table), gate.ledger.latest(table)
        names = {file.suite.name for file in files if file.suite}
        counted = [verdict for name, verdict in latest.items() if name in names] + stray_failures(files, latest)
        yield table, [entry for verdict in counted for entry in verdict.failed], last_success


def _suite(gate: Gate, reading: Reading, table: TableName, suite: Suite, file: str) -> SuiteHistory:
    past = recent(gate.ledger, reading, table, suite.name, HISTORY)
    whole = reading.access.sees_whole(table)
    results = [{entry.name: _shown(entry, whole) for entry in entries} for _, entries in past]
    rules = [
        RuleHistory(
            name=rule.name,
            severity=rule.severity,
            description=rule.description,
            latest=results[-1].get(rule.name) if results else None,
            trend=[_point(each[rule.name]) if rule.name in each else None for each in results],
        )
        for rule in suite.rules
    ]
    return SuiteHistory(name=suite.name, file=file, rules=rules, validations=[each for each, _ in past])


def _report(gate: Gate, reading: Reading, name: str, report: Report) -> ReportStanding:
    standing = partial(ReportStanding, name=name, description=report.description, roles=report.roles)
    try:
        decision = gate.decide_report(reading, name, report, gate.values(report, {}))
    except Refused as refusal:
        return standing(refusal=Refusal(status=refusal.status, reason=refusal.reason))
    # Having validated a table matters only to someone who could issue the report.
    issuer = bool(set(report.roles) & reading.access.roles)
    problems = tuple(decision.first_problems(ignoring=() if issuer else [Reason.SAME_IDENTITY]))
    return standing(
        tables=tuple(dict.fromkeys([*decision.snapshots, *(table for table, _ in decision.chain)])),
        problems=problems,
        waivers=tuple(decision.waivers),
    )


def _tables(gate: Gate, reading: Reading, tables: list[TableName]) -> list[TableStanding]:
    try:
        # With the gate off, a table that failed must still not look verified.
        decision = gate.decide(reading, (), tables, even_if_off=True)
        by_table = {table: decision.problems_of(table, ignoring=[Reason.SAME_IDENTITY]) for table in tables}
        waived = {place.table: each for place, each in decision.waived.items() if decision.chain[place].current}
    except Refused as refusal:
        if len(tables) > 1:  # One source that is down must not hide the other tables.
            return [each for table in tables for each in _tables(gate, reading, [table])]
        waived = {}
        by_table = {
            each: [GateProblem(table=str(each), reason=Reason.UNKNOWN, message=refusal.reason)] for each in tables
        }
    split = set()
    with suppress(ConfigError):  # It is among each table's problems.
        split = set(gate.project.declared.split_from.values())
    return [_table(gate, reading, table, table in split, by_table[table], waived.get(table, [])) for table in tables]


def _table(
    gate: Gate, reading: Reading, table: TableName, is_split: bool, problems: list[GateProblem], waivers: list[Waiver]
) -> TableStanding:
    suites = {file.suite.name: file.suite for file in gate.project.suites.of(table) if file.suite}
    latest = {name: verdict for name, verdict in gate.ledger.latest(table).items() if name and name in suites}
    failing, whole = [], reading.access.sees_whole(table)
    for name, verdict in latest.items():
        splitting = {rule.name for rule in suites[name].critical if is_split and isinstance(rule.check, RowCheck)}
        for entry in verdict.failed:
            set_aside, since = entry.name in splitting and not entry.error, verdict.failing_since[entry.name]
            waiver = next((each for each in waivers if (each.suite, each.what) == (name, entry.name)), None)
            failing.append(
                FailingRule(**dict(_shown(entry, whole)), suite=name, since=since, set_aside=set_aside, waiver=waiver)
            )
    return TableStanding(
        table=table,
        valid=parts_of(table).valid if is_split else None,
        problems=problems,
        validated_at=min((each.validated_at for each in latest.values()), default=None),
        failing=failing,
        waivers=tuple(waivers),
    )


def _shown(entry: SanitizedResult, sees_whole: bool) -> SanitizedResult:
    """Its counts are of the whole table, so a caller under a row filter learns only whether the rule passed."""
    return entry if sees_whole else entry.model_copy(update={"result": {}})


def _point(entry: SanitizedResult) -> TrendPoint:
    numbers = (entry.result.get(key) for key in ("unexpected_percent", "unexpected_count", "observed_value"))
    return TrendPoint(entry.success, next((number for number in numbers if number is not None), None))
