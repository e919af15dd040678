"""May a report be built on these tables? A pure function. Whatever it cannot establish closes the gate."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from shlex import quote

from karhutla_dq.names import TableName
from karhutla_dq.project.suites import SuiteFile
from karhutla_dq.rules.quarantine import SplitIsExact
from karhutla_dq.rules.suite import Suite

_CLOCK_SKEW = timedelta(minutes=5)


class Reason(StrEnum):
    NOT_VALIDATED = "not_validated"
    DATA_CHANGED = "data_changed"
    FAILED_CRITICAL = "failed_critical"
    TOO_OLD = "too_old"
    SAME_IDENTITY = "same_identity"
    SUITE_CHANGED = "suite_changed"


@dataclass(frozen=True)
class Verdict:
    """A whole-table validation, as far as the gate needs it."""

    position: int
    """In the server's order."""
    suite: str | None
    snapshots: Mapping[TableName, str | None]
    """Of its table, and of those that its critical rules read. None where the runner did not say."""
    failed_critical: Sequence[str]
    covered: Collection[str]
    """The digests of the suite file's critical rules that it evaluated."""
    validated_at: datetime
    run_by: str
    views: Mapping[TableName, str] = field(default_factory=dict)
    """The id of each view that a report then read."""


@dataclass(frozen=True)
class Source:
    table: TableName
    files: Sequence[SuiteFile]
    latest: Mapping[str | None, Verdict]
    """By suite. Under None, the latest critical failure of no known suite."""
    views: Mapping[TableName, str] = field(default_factory=dict)
    """The id of each view through which the report reads it."""


@dataclass(frozen=True)
class Problem:
    table: str
    reason: Reason
    message: str


def problems(
    sources: Sequence[Source],
    snapshots: Mapping[TableName, str | None],
    system_tables: Collection[str],
    caller: str,
    now: datetime,
    max_age: timedelta,
) -> list[Problem]:
    """Every reason to refuse. `snapshots` has None for a table that does not exist."""
    found = [
        Problem(str(source.table), reason, message)
        for source in sources
        for reason, message in _of_table(source, snapshots, caller, now, max_age)
    ]
    for name in sorted(system_tables):
        message = "It is a system table, which no suite can verify. Copy it into a table, and validate that."
        found.append(Problem(name, Reason.NOT_VALIDATED, message))
    if not sources and not found:
        message = "The report reads no table, so nothing in it was verified. Name its sources under `requires`."
        found.append(Problem("(no table)", Reason.NOT_VALIDATED, message))
    return found


def suite_of_a_view(view: TableName) -> Problem:
    """Or a loader could escape a table's suite, by putting a view in the table's place."""
    message = "It has a suite, and is a view, which cannot be validated. Load it as a table, or remove the suite."
    return Problem(str(view), Reason.NOT_VALIDATED, message)


def stray_failures(source: Source) -> list[Verdict]:
    """Critical failures of no suite that the table has now. Only a later result of one that it has lifts them."""
    names = {file.suite.name for file in source.files if file.suite}
    known = max((verdict.position for name, verdict in source.latest.items() if name in names), default=0)
    return [verdict for verdict in source.latest.values() if verdict.position > known and verdict.failed_critical]


def _of_table(
    source: Source, snapshots: Mapping[TableName, str | None], caller: str, now: datetime, max_age: timedelta
) -> Iterator[tuple[Reason, str]]:
    table = source.table
    again = f"run `karhutla-dq validate {quote(str(table))}`"
    if snapshots[table] is None:
        yield Reason.NOT_VALIDATED, f"It does not exist. Load it, then {again}."
        return
    if not source.files:
        yield Reason.NOT_VALIDATED, f"It has no suite. Write suites/{table}.json, then {again}."
    for file in source.files:
        if file.suite is None:
            yield Reason.SUITE_CHANGED, f"{str(file.problem).rstrip('.')}. Mend the file, then {again}."
        elif (verdict := source.latest.get(file.suite.name)) is None:
            yield Reason.NOT_VALIDATED, f"Suite {file.suite.name!r} has no validation of the whole table: {again}."
        else:
            for reason, what, step in _of_suite(file.suite, verdict, snapshots, source.views, caller, now, max_age):
                yield reason, f"Suite {file.suite.name!r} {what}. {step} {again}."
    for verdict in stray_failures(source):
        failed = f"Its latest validation, of a suite that is not in suites/, failed {_some(verdict.failed_critical)}"
        yield Reason.FAILED_CRITICAL, f"{failed}. Look into that, then {again}."


def _of_suite(
    suite: Suite,
    verdict: Verdict,
    snapshots: Mapping[TableName, str | None],
    views: Mapping[TableName, str],
    caller: str,
    now: datetime,
    max_age: timedelta,
) -> Iterator[tuple[Reason, str, str]]:
    # Validating a stale split again would only fail.
    exact = next((rule.check for rule in suite.rules if isinstance(rule.check, SplitIsExact)), None)
    for table, snapshot_id in verdict.snapshots.items():
        if snapshot_id is None:
            yield Reason.DATA_CHANGED, f"reads {table}, and no snapshot of it was published", "Send it in `reads`, or"
        elif snapshot_id != snapshots[table]:
            step = _split_again(exact) if exact and table == exact.tables[0] else "To check the new data,"
            yield Reason.DATA_CHANGED, f"was validated before {table} changed", step
    for view, definition in views.items():
        if view not in verdict.snapshots and verdict.views.get(view, definition) != definition:
            yield Reason.DATA_CHANGED, f"was validated before the view {view} was redefined", "Review the view, then"
    if verdict.failed_critical:
        step = (
            _split_again(exact)
            if exact and "split_is_exact" in verdict.failed_critical
            else "`explain` tells why. Mend that, then"
        )
        yield Reason.FAILED_CRITICAL, f"failed {_some(verdict.failed_critical)}", step
    if not -_CLOCK_SKEW <= now - verdict.validated_at <= max_age:
        when = f"was validated at {verdict.validated_at:%Y-%m-%d %H:%M:%S} UTC"
        yield Reason.TOO_OLD, f"{when}, not within the last {max_age} (dq_max_age)", "To renew it,"
    if verdict.run_by == caller:
        yield Reason.SAME_IDENTITY, f"was validated by you ({caller})", "Someone else must issue the report, or"
    if missed := [rule.name for rule in suite.critical if rule.digest not in verdict.covered]:
        yield Reason.SUITE_CHANGED, f"has {_some(missed)}, which its validation did not cover", "To cover the file,"


def _split_again(check: SplitIsExact) -> str:
    return f"Split the source again with `karhutla-dq run --only {quote(str(check.tables[1]))}`, or send dq_split and"


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return f"the critical rule{'s' * (len(names) > 1)} {', '.join(names[:5])}{more}"
