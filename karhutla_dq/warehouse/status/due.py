"""Which tables are waiting to be split or validated. Sensors ask, so each is one cheap call."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.protocol.gate import Reason
from karhutla_dq.protocol.status import DueTable, DueTables, ListDueSplits, ListDueTables
from karhutla_dq.rules.quarantine import parts_of
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.chain import watches
from karhutla_dq.warehouse.core.gate.facts import Gate
from karhutla_dq.warehouse.core.ledger.basis import digest_of_rules
from karhutla_dq.warehouse.core.ledger.validations import Verdict
from karhutla_dq.warehouse.quarantine.notes import splits_due

_RENEWAL_MARGIN = timedelta(hours=1)


def sources_due(gate: Gate, reading: Reading, _: ListDueSplits) -> DueTables:
    due = splits_due(gate.project, reading)
    return DueTables(
        tables=[DueTable(table=source, reason=Reason.DATA_CHANGED, key=basis[:16]) for source, basis in due.items()]
    )


def tables_due(gate: Gate, reading: Reading, _: ListDueTables) -> DueTables:
    """The tables with a suite whose validation is missing or out of date. One that failed is not due again."""
    reading.polling = True
    state, folder, max_age, due = cache(partial(_polled, reading)), gate.project.suites, gate.max_age, []
    aged = datetime.now(UTC) - max_age + min(max_age / 2, _RENEWAL_MARGIN)
    stale = {parts_of(source).valid for source in splits_due(gate.project, reading)}
    for table in folder.tables():
        if not reading.access.may_read(table) or state(table) is None or reading.snapshot_id(table) is None:
            continue
        latest = gate.ledger.latest(table)
        causes: dict[str, list[Any]] = {}
        # A stale split would raise a false alarm, or pass without rows that are now good. But its loader may not come.
        if table in stale and not (max_age and latest and all(each.validated_at < aged for each in latest.values())):
            continue
        for suite in (file.suite for file in folder.of(table) if file.suite):
            verdict, rules = latest.get(suite.name), digest_of_rules(suite)
            seen, since = {table: None} | (_seen(reading, table, verdict, state) if verdict else {}), None
            if verdict is None:
                reason = Reason.NOT_VALIDATED
            elif verdict.basis is None or verdict.basis.rules != rules:
                reason = Reason.SUITE_CHANGED
            elif any(state(other) != was for other, was in seen.items()):
                reason = Reason.DATA_CHANGED
            elif max_age and verdict.validated_at < aged:
                reason, since = Reason.TOO_OLD, str(verdict.validated_at)
            else:
                continue
            causes[suite.name] = [reason, since, rules, *map(state, sorted(seen))]
        if causes:
            due.append(DueTable(table=table, reason=next(iter(causes.values()))[0], key=digest_of(causes)[:16]))
    return DueTables(tables=due)


def _seen(
    reading: Reading, table: TableName, verdict: Verdict, state: Callable[[TableName], str | None]
) -> dict[TableName, str | None]:
    """The state, at the time of a validation, of what its rules read and of each view that was redefined since."""
    seen = {TableName.parse(name): was for name, was in (verdict.basis.tables if verdict.basis else {}).items()}
    for view, was in verdict.views.items():
        if state(view) not in (was, None) and watches(table, reading.reach(f"FROM {view.sql}").tables):
            seen[view] = was
    return seen


def _polled(reading: Reading, table: TableName) -> str | None:
    """One source that is down must not keep the other tables from being validated."""
    try:
        return reading.state(table)
    except Refused as refusal:
        if refusal.status != Status.UNAVAILABLE:
            raise
        return None
