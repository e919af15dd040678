"""Which tables are waiting to be split or validated, and which verdicts still stand. Each is one cheap call."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any

from karhutla_dq.errors import Code, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.protocol.gate import Reason
from karhutla_dq.protocol.status import DueTable, DueTables, ListDueSplits, ListDueTables
from karhutla_dq.protocol.upkeep import GetKeptVerdicts, KeptVerdict, KeptVerdicts
from karhutla_dq.rules.quarantine import parts_of
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.rules.suite import Suite
from karhutla_dq.sql.volatility import is_volatile
from karhutla_dq.warehouse.core.catalog.load_faults import LoadFaults
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.chain_walk import is_undone_by_view
from karhutla_dq.warehouse.core.gate.decision import stray_failures
from karhutla_dq.warehouse.core.gate.facts import Gate
from karhutla_dq.warehouse.core.ledger.basis import digest_of_rules
from karhutla_dq.warehouse.core.ledger.history import recent
from karhutla_dq.warehouse.core.ledger.remote_builds import is_built_elsewhere, is_unseen, last_write
from karhutla_dq.warehouse.core.ledger.validations import Verdict
from karhutla_dq.warehouse.quarantine.notes import splits_due
from karhutla_dq.warehouse.status.due_builds import stale_tables

_RENEWAL_MARGIN = timedelta(hours=1)


def sources_due(gate: Gate, reading: Reading, _: ListDueSplits) -> DueTables:
    due = splits_due(gate.project, reading)
    return DueTables(
        tables=[DueTable(table=source, reason=Reason.DATA_CHANGED, key=basis[:16]) for source, basis in due.items()]
    )


def tables_due(gate: Gate, reading: Reading, _: ListDueTables) -> DueTables:
    """The tables with a suite whose validation is missing or out of date. One that failed is not due again."""
    reading.polling = True
    state, due = cache(partial(_polled, reading)), []
    stale = {parts_of(source).valid for source in splits_due(gate.project, reading)}
    stale.update(stale_tables(LoadFaults(reading, state)))
    for table in filter(reading.access.may_read, gate.project.suites.tables()):
        try:
            with reading.refusals():
                due += _if_due(gate, reading, table, is_stale=table in stale)
        except Refused as refusal:
            if refusal.status is Status.CANCELLED:
                raise
            if refusal.code is not Code.NOT_YET_KNOWN:  # Due, so that a run fails on it and someone hears.
                due.append(DueTable(table=table, reason=Reason.NOT_VALIDATED, key=str(refusal.status)))
    return DueTables(tables=due)


def _if_due(gate: Gate, reading: Reading, table: TableName, *, is_stale: bool) -> list[DueTable]:
    """Refuses if the table, or one that its rules read, cannot be read."""
    if reading.snapshot_id(table) is None:
        return []
    latest = gate.ledger.latest(table).values()
    # A stale table would raise a false alarm, or pass without rows that are now good. But its loader may not come.
    if is_stale and not (latest and all(_is_aged(gate, each) for each in latest)):
        return []
    if causes := _causes(gate, reading, table, cache(reading.state)):
        return [DueTable(table=table, reason=next(iter(causes.values()))[0], key=digest_of(causes)[:16])]
    return []


def kept_verdicts(gate: Gate, reading: Reading, request: GetKeptVerdicts) -> KeptVerdicts:
    table, state, caller = request.table, cache(reading.state), reading.access.caller.identity
    reading.access.require_read(table)
    files, latest = gate.project.suites.of(table), gate.ledger.latest(table)
    kept = partial(KeptVerdicts, snapshot_id=reading.snapshot_id(table))
    suites = [file.suite for file in files if file.suite and not file.problem]
    if len(suites) < len(files) or not reading.access.sees_whole(table) or stray_failures(files, latest):
        return kept(verdicts=[])
    if _causes(gate, reading, table, state) or any(_is_volatile(reading, table, suite) for suite in suites):
        return kept(verdicts=[])
    origin, verdicts = LoadFaults(reading, state).origin(table), []
    for suite in suites:
        verdict = latest[suite.name]
        is_own = verdict.run_by == caller and not (origin and caller in origin.writers)
        is_whole = all(rule.digest in verdict.covered for rule in suite.critical)
        is_current = all(seen and state(name) == seen for name, seen in verdict.snapshots.items())
        past = recent(gate.ledger, reading, table, suite.name, 1)
        if not (is_own and is_whole and is_current and past and verdict.validated_at <= datetime.now(UTC)):
            return kept(verdicts=[])
        verdicts.append(KeptVerdict(suite=suite.name, validation_id=past[0][0].validation_id, results=past[0][1]))
    return kept(verdicts=verdicts)


def _is_volatile(reading: Reading, table: TableName, suite: Suite) -> bool:
    """True if a rule may give another verdict on the same rows, as one on their freshness does."""
    queries = [sql for rule in suite.rules for sql in rule.queries(table)]
    try:
        read = reading.reach(*queries)
    except Refused:
        return True
    timed = any(rule.uses_clock for rule in suite.rules)
    return timed or bool(read.system_tables) or any(map(is_volatile, [*queries, *read.views.values()]))


def _is_aged(gate: Gate, verdict: Verdict) -> bool:
    """True if the verdict is too old for the gate, or soon will be."""
    max_age = gate.max_age
    return bool(max_age) and datetime.now(UTC) - verdict.validated_at > max_age - min(max_age / 2, _RENEWAL_MARGIN)


def _causes(
    gate: Gate, reading: Reading, table: TableName, state: Callable[[TableName], str | None]
) -> dict[str, list[Any]]:
    """For each suite whose validation is missing or out of date: the reason, and then all that led to it."""
    latest, causes = gate.ledger.latest(table), {}
    is_rebuilt = is_built_elsewhere(reading, LoadFaults(reading, state), table) and is_unseen(
        reading, table, gate.ledger.build(table)
    )
    for suite in (file.suite for file in gate.project.suites.of(table) if file.suite):
        verdict, rules = latest.get(suite.name), digest_of_rules(suite)
        seen, since = {table: None} | (_seen(reading, table, verdict, state) if verdict else {}), None
        if verdict is None:
            reason = Reason.NOT_VALIDATED
        elif verdict.basis is None or verdict.basis.rules != rules:
            reason = Reason.SUITE_CHANGED
        elif any(state(other) != was for other, was in seen.items()):
            reason = Reason.DATA_CHANGED
        elif _is_aged(gate, verdict):
            reason, since = Reason.TOO_OLD, str(verdict.validated_at)
        elif is_rebuilt:
            reason, since = Reason.DATA_CHANGED, last_write(reading, table).mark
        elif any((failed := reading.last_unreadable(name)) and failed > verdict.validated_at for name in seen):
            reason, since = Reason.NOT_VALIDATED, str(verdict.validated_at)  # A run that passes ends the alert.
        else:
            continue
        causes[suite.name] = [reason, since, rules, *map(state, sorted(seen))]
    return causes


def _seen(
    reading: Reading, table: TableName, verdict: Verdict, state: Callable[[TableName], str | None]
) -> dict[TableName, str | None]:
    """The state, at the time of a validation, of what its rules read and of each view that was redefined since."""
    seen = {TableName.parse(name): was for name, was in (verdict.basis.tables if verdict.basis else {}).items()}
    for view, was in verdict.views.items():
        if state(view) not in (was, None) and is_undone_by_view(table, reading.reach(f"FROM {view.sql}").tables):
            seen[view] = was
    return seen


def _polled(reading: Reading, table: TableName) -> str | None:
    """One table that cannot be read must not keep the other tables from being validated."""
    try:
        return reading.state(table)
    except Refused as refusal:
        if refusal.status is Status.CANCELLED:
            raise
        return None
