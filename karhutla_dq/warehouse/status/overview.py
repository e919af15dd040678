"""Where the reports and tables stand, for people. Each state is the gate's own decision, so no page derives one."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.reports import Report
from karhutla_dq.protocol.gate import Rehearsal
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.status import GateRefusal, GetOverview, Overview, ReportReadiness, ReportStanding
from karhutla_dq.warehouse.core.access.grants import NotGranted
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.decision import stray_failures
from karhutla_dq.warehouse.core.gate.facts import Decision, Gate
from karhutla_dq.warehouse.status.rehearsal import Rehearser, Stopwatch
from karhutla_dq.warehouse.status.standing import table_standings
from karhutla_dq.warehouse.status.visibility import HiddenTables, waiver_for


def overview(gate: Gate, rehearser: Rehearser, reading: Reading, request: GetOverview) -> Overview:
    reading.polling = True
    reports, broken = {}, []
    try:
        reports = {name: report for name, report in gate.project.reports.items() if request.report in (None, name)}
    except ConfigError as error:
        broken.append(str(error))
    hidden = HiddenTables(reading.access)
    standing_of = partial(_report, gate, rehearser, reading, hidden, Stopwatch())
    gates = [standing_of(name, report) for name, report in reports.items()]
    known = {table for each in gates for table in each.tables}
    if request.report is None:
        suites = gate.project.suites
        broken += [str(file.problem) for file in suites.misnamed()]
        known |= set(suites.tables())
        try:
            known |= set(gate.project.tables)
            # The rows that a split sets aside need no verdict, and would always seem to lack one.
            known -= {part for part in gate.project.declared.split_from if not suites.of(part)}
        except ConfigError as error:
            broken.append(str(error))
    tables = table_standings(gate, reading, sorted(filter(reading.access.may_read, known)))
    return Overview(reports=gates, tables=tables, broken=list(map(hidden.out_of, broken)), enabled=bool(gate.max_age))


def health(gate: Gate) -> Iterator[tuple[TableName, list[SanitizedResult], datetime | None]]:
    """Each table, the failed rules of the validations that the gate goes by, and its last pass."""
    suites = gate.project.suites
    for table, last_success in gate.ledger.last_successes().items():
        files, latest = suites.of(table), gate.ledger.latest(table)
        names = {file.suite.name for file in files if file.suite}
        counted = [verdict for name, verdict in latest.items() if name in names] + stray_failures(files, latest)
        yield table, [entry for verdict in counted for entry in verdict.failed], last_success


def _report(
    gate: Gate,
    rehearser: Rehearser,
    reading: Reading,
    hidden: HiddenTables,
    stopwatch: Stopwatch,
    name: str,
    report: Report,
) -> ReportStanding:
    standing = partial(ReportStanding, name=name, description=report.description, roles=report.roles)
    try:
        decision = gate.decide_for_display(reading, name, report, gate.values(report, {}))
    except NotGranted:
        reason = "It reads a table that you may not read."
        return standing(state="no_access", refusal=GateRefusal(status=Status.PERMISSION_DENIED, reason=reason))
    except Refused as refusal:
        return standing(
            state="blocked", refusal=GateRefusal(status=refusal.status, reason=hidden.out_of(refusal.reason))
        )
    tables = dict.fromkeys([*decision.snapshots, *(table for table, _ in decision.chain)])
    hidden.add(tables)
    rehearsal = rehearser.rehearse(reading, name, report, {}, decision, stopwatch)
    return standing(
        state=_state(decision, rehearsal),
        tables=tuple(filter(reading.access.may_read, tables)),
        problems=tuple(hidden.problems(decision.problems)),
        waivers=tuple(waiver_for(reading.access, at) for at in decision.waivers if reading.access.may_read(at.table)),
        rehearsal=rehearsal,
    )


def _state(decision: Decision, rehearsal: Rehearsal) -> ReportReadiness:
    if decision.problems or rehearsal.obstacles:
        return "blocked"
    if not decision.max_age:
        return "unchecked"
    if rehearsal.missing_parameters:
        return "needs_parameters"
    return "untried" if rehearsal.untried else "waived" if decision.waivers else "ready"
