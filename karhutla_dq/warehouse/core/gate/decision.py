"""May a report be built on these tables? A pure function. Whatever it cannot establish closes the gate."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from shlex import quote

from karhutla_dq.names import TableName
from karhutla_dq.protocol.gate import GateProblem, Reason
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.rules.quarantine import SplitIsExact
from karhutla_dq.rules.suite import Suite, SuiteFile
from karhutla_dq.warehouse.core.ledger.validations import Verdict

_CLOCK_SKEW = timedelta(minutes=5)


@dataclass(frozen=True)
class GatedTable:
    """A base table behind the report."""

    table: TableName
    files: Sequence[SuiteFile]
    latest: Mapping[str | None, Verdict]
    """Each suite's latest whole-table validation. Under None, the latest critical failure of no known suite."""
    views: Mapping[TableName, str]
    """The id of each view that the report reads, and whose redefinition undoes this table's validations."""


@dataclass(frozen=True)
class Facts:
    tables: Sequence[GatedTable]
    snapshots: Mapping[TableName, str | None]
    """Now, of those tables and of all that their validations read. None for what does not exist."""
    remedies: Mapping[TableName, str]
    """The next step for each of those tables that does not exist."""
    system_tables: Collection[str]
    views_with_suites: Collection[TableName]
    caller: str
    now: datetime
    max_age: timedelta


def problems(facts: Facts) -> list[GateProblem]:
    """Every reason to refuse."""
    found = [GateProblem.of(each.table, *problem) for each in facts.tables for problem in _of_table(each, facts)]
    for name in sorted(facts.system_tables):
        cause = "It is a system table, which no suite can verify"
        found.append(GateProblem.of(name, Reason.NOT_VALIDATED, cause, "Copy it into a table, and validate that."))
    if not facts.tables and not found:
        cause = "The report reads no table, so nothing in it was verified"
        found.append(GateProblem.of("(no table)", Reason.NOT_VALIDATED, cause, "Name its sources under `requires`."))
    # Or a loader could escape a table's suite, by putting a view in the table's place.
    for view in sorted(facts.views_with_suites):
        cause = "It has a suite, and is a view, which cannot be validated"
        found.append(GateProblem.of(view, Reason.NOT_VALIDATED, cause, "Load it as a table, or remove the suite."))
    return found


def stray_failures(gated: GatedTable) -> list[Verdict]:
    """Critical failures of no suite that the table has now. Only a later result of one that it has lifts them."""
    names = {file.suite.name for file in gated.files if file.suite}
    known = max((verdict.link.position for name, verdict in gated.latest.items() if name in names), default=0)
    return [verdict for verdict in gated.latest.values() if verdict.link.position > known and verdict.failed_critical]


def _of_table(gated: GatedTable, facts: Facts) -> Iterator[tuple[Reason, str, str, str | None]]:
    """Each reason, its cause, the next step, and the suite at fault."""
    command = f"`karhutla-dq validate {quote(str(gated.table))}`"
    again = f"run {command}"
    if facts.snapshots[gated.table] is None:
        yield Reason.NOT_VALIDATED, "It does not exist", f"{facts.remedies[gated.table]}, then {again}.", None
        return
    if not gated.files:
        yield Reason.NOT_VALIDATED, "It has no suite", f"Write suites/{gated.table}.json, then {again}.", None
    for file in gated.files:
        if file.suite is None:
            yield Reason.SUITE_CHANGED, str(file.problem).rstrip("."), f"Mend the file, then {again}.", None
        elif (verdict := gated.latest.get(file.suite.name)) is None:
            cause = f"Suite {file.suite.name!r} has no validation of the whole table"
            yield Reason.NOT_VALIDATED, cause, f"Run {command}.", file.suite.name
        else:
            for reason, what, step in _of_suite(file.suite, verdict, gated, facts):
                yield reason, f"Suite {file.suite.name!r} {what}", f"{step} {again}.", file.suite.name
    for verdict in stray_failures(gated):
        failed = f"Its latest validation, of a suite that is not in suites/, failed {_failures(verdict)}"
        yield Reason.FAILED_CRITICAL, failed, f"Look into that, then {again}.", None


def _of_suite(suite: Suite, verdict: Verdict, gated: GatedTable, facts: Facts) -> Iterator[tuple[Reason, str, str]]:
    """Each reason, what the suite's validation did, and the next step."""
    # Validating a stale split again would only fail.
    exact = next((rule.check for rule in suite.rules if isinstance(rule.check, SplitIsExact)), None)
    for table, snapshot_id in verdict.snapshots.items():
        if snapshot_id is None:
            yield Reason.DATA_CHANGED, f"reads {table}, and no snapshot of it was published", "Send it in `reads`, or"
        elif snapshot_id != facts.snapshots[table]:
            step = _split_again(exact) if exact and table == exact.tables[0] else "To check the new data,"
            yield Reason.DATA_CHANGED, f"was validated before {table} changed", step
    for view, definition in gated.views.items():
        if view not in verdict.snapshots and verdict.views.get(view, definition) != definition:
            yield Reason.DATA_CHANGED, f"was validated before the view {view} was redefined", "Review the view, then"
    if verdict.failed_critical:
        inexact = "split_is_exact" in map(_failure, verdict.failed_critical)
        explain = f"`karhutla-dq explain {quote(str(gated.table))}` tells why. Mend that, then"
        step = _split_again(exact) if exact and inexact else explain
        yield Reason.FAILED_CRITICAL, f"failed {_failures(verdict)}", step
    if not -_CLOCK_SKEW <= facts.now - verdict.validated_at <= facts.max_age:
        when = f"was validated at {verdict.validated_at:%Y-%m-%d %H:%M:%S} UTC"
        yield Reason.TOO_OLD, f"{when}, not within the last {facts.max_age} (dq_max_age)", "To renew it,"
    if verdict.run_by == facts.caller:
        yield Reason.SAME_IDENTITY, f"was validated by you ({facts.caller})", "Someone else must issue the report, or"
    if missed := [rule.name for rule in suite.critical if rule.digest not in verdict.covered]:
        yield Reason.SUITE_CHANGED, f"has {_some(missed)}, which its validation did not cover", "To cover the file,"


def _split_again(check: SplitIsExact) -> str:
    return f"Split the source again with `karhutla-dq run --only {quote(str(check.tables[1]))}`, or send dq_split and"


def _failures(verdict: Verdict) -> str:
    return _some([_failure(entry) for entry in verdict.failed_critical])


def _failure(entry: SanitizedResult) -> str:
    if entry.tag:
        return f"{entry.name} (the verifier's role needs `unmask` of {entry.tag})"
    return f"{entry.name} (error: {entry.error})" if entry.error else entry.name


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return f"the critical rule{'s' * (len(names) > 1)} {', '.join(names[:5])}{more}"
