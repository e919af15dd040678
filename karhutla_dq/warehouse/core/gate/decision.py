"""May a report be built on this chain of tables? A pure function. Whatever it cannot establish closes the gate."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import NamedTuple

from karhutla_dq.names import TableName
from karhutla_dq.project.partitions import Period
from karhutla_dq.project.tables import TableConfig
from karhutla_dq.protocol.gate import GateProblem, Reason
from karhutla_dq.protocol.lineage import ChainLink
from karhutla_dq.protocol.origins import LakeVersion, LoadFault, Write
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.suite import Suite, SuiteFile
from karhutla_dq.warehouse.core.catalog.origins import Origin
from karhutla_dq.warehouse.core.gate import wording
from karhutla_dq.warehouse.core.gate.coverage import Coverage, FaultName, coverage, names_of, unwaived, waivable
from karhutla_dq.warehouse.core.ledger.validations import Verdict
from karhutla_dq.warehouse.core.ledger.waivers import WaiverRecord

_CLOCK_SKEW = timedelta(minutes=5)


class TableSnapshot(NamedTuple):
    """One snapshot of one table."""

    table: TableName
    snapshot_id: str | None
    """None if the table does not exist."""


class ReportPeriod(NamedTuple):
    first_day: date
    last_day: date
    has_ended: bool


@dataclass
class GatedTable:
    """A snapshot that is behind the report."""

    snapshot: TableSnapshot
    current: bool
    frozen: bool
    """True if it is no longer current, or is reached only through copies whose inputs may move on.

    Whether it was stale or incomplete is then judged as of the time when it was read.
    """
    config: TableConfig
    split_from: TableName | None
    origin: Origin | None
    files: Sequence[SuiteFile]
    """The suites that it must have passed."""
    latest: Mapping[str | None, Verdict]
    """Each suite's latest whole-table validation. Under None, the latest critical failure of no known suite."""
    faults: list[LoadFault]
    days: Mapping[str, tuple[int, Write]]
    """The load of each day that it holds."""
    waivers: Sequence[WaiverRecord]
    """All that the table ever had, newest first."""
    links: list[ChainLink] = field(default_factory=list)
    lake_as_read: LakeVersion | None = None
    """For an earlier snapshot of a lake table: the version that was read."""
    views: Mapping[TableName, str] = field(default_factory=dict)
    """The id of each view on the chain whose redefinition undoes this table's validations."""
    later_days: frozenset[str] = frozenset()
    """For a frozen snapshot of a table with daily files: the days that it lacks by now."""

    @property
    def table(self) -> TableName:
        return self.snapshot.table

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """The latest validations of the suites in `files`."""
        names = (file.suite.name for file in self.files if file.suite)
        return {name: self.latest[name] for name in names if name in self.latest}


@dataclass(frozen=True)
class Facts:
    chain: Mapping[TableSnapshot, GatedTable]
    direct: Collection[TableName]
    """The tables that the report itself reads or requires."""
    states: Mapping[TableName, str | None]
    """The snapshot or id, now, of all that the current tables' validations read. None for what does not exist."""
    spelling_hints: Mapping[TableName, str]
    """For each table that does not exist, a sentence on a name like it, or nothing."""
    system_tables: Collection[str]
    views_with_suites: Collection[TableName]
    views_for_tables: Collection[TableName]
    """The views that bear the name of a table which config/tables.yaml loads."""
    period: ReportPeriod | None
    caller: str
    now: datetime
    max_age: timedelta
    only_upstream: Collection[TableName] = ()
    """For an overview: those of `direct` that no report reads directly, and whose `sql` so stands in for a suite."""


class _Demands(NamedTuple):
    """What is required of a snapshot, by how the report depends on it."""

    needs_suite: bool
    rows_may_fail: bool
    """True if it is reached only as the source of a split, whose failing rows are set aside."""
    read_by: GatedTable | None
    """For a frozen snapshot, the table that holds it and can be built again."""


class _Finding(NamedTuple):
    reason: Reason
    cause: str
    step: str
    suite: str | None = None
    """The suite at fault."""
    faults: Sequence[FaultName] = ()
    """What a waiver would have to name."""


def judge(
    facts: Facts,
) -> tuple[
    dict[TableSnapshot, list[GateProblem]], dict[TableSnapshot, list[Waiver]], dict[TableSnapshot, list[FaultName]]
]:
    """For each snapshot: every reason to refuse, the waivers without which there would be more, and what to waive."""
    found = {
        snapshot: list(_of_table(facts.chain[snapshot], asked, facts)) for snapshot, asked in _demands(facts).items()
    }
    return (
        {snapshot: [each for each in mixed if isinstance(each, GateProblem)] for snapshot, mixed in found.items()},
        {snapshot: [each for each in mixed if isinstance(each, Waiver)] for snapshot, mixed in found.items()},
        {snapshot: [each for each in mixed if isinstance(each, FaultName)] for snapshot, mixed in found.items()},
    )


def problems_of_report(facts: Facts) -> Iterator[GateProblem]:
    """Every reason to refuse that lies with no one snapshot."""
    for name in sorted(facts.system_tables):
        cause = "It is a system table, which no suite can verify"
        yield GateProblem.of(name, Reason.NOT_VALIDATED, cause, "Copy it into a table, and validate that.")
    if not facts.chain and not facts.system_tables:
        cause = "The report reads no table, so nothing in it was verified"
        yield GateProblem.of("(no table)", Reason.NOT_VALIDATED, cause, "Name its sources under `requires`.")
    # Or a loader could escape a table's suite, by putting a view in the table's place.
    for view in sorted(facts.views_with_suites):
        cause = "It has a suite, and is a view, which cannot be validated"
        yield GateProblem.of(view, Reason.NOT_VALIDATED, cause, "Load it as a table, or remove the suite.")
    for view in sorted({*facts.views_for_tables} - {*facts.views_with_suites}):
        cause = "It is a view, in the place of the table that config/tables.yaml declares"
        yield GateProblem.of(view, Reason.EDITED, cause, wording.replace_view(view))


def first_broken(chain: Mapping[TableSnapshot, GatedTable], broken: Collection[TableSnapshot]) -> list[TableSnapshot]:
    """Those of the broken snapshots that were not made from another broken one. It is empty only if `broken` is."""
    made_from: dict[TableSnapshot, list[TableSnapshot]] = {}
    for snapshot, gated in chain.items():
        for link in (link for link in gated.links if link.kind != "rule"):
            made_from.setdefault(TableSnapshot(link.table, link.snapshot_id), []).append(snapshot)
    downstream, waiting = set(), list(broken)
    while waiting:
        for snapshot in made_from.get(waiting.pop(), ()):
            if snapshot not in downstream:
                downstream.add(snapshot)
                waiting.append(snapshot)
    first = [snapshot for snapshot in broken if snapshot not in downstream] or list(broken)
    # A split's tables are made by one step, so the first of them speaks for the others.
    splits = [chain[snapshot].split_from for snapshot in first]
    return [snapshot for at, snapshot in enumerate(first) if splits[at] is None or splits[at] not in splits[:at]]


def stray_failures(files: Sequence[SuiteFile], latest: Mapping[str | None, Verdict]) -> list[Verdict]:
    """Critical failures of suites that the table does not have now. A later result of one that it has lifts them."""
    names = {file.suite.name for file in files if file.suite}
    known = max((verdict.link.position for name, verdict in latest.items() if name in names), default=0)
    return [verdict for verdict in latest.values() if verdict.link.position > known and verdict.failed_critical]


def _demands(facts: Facts) -> dict[TableSnapshot, _Demands]:
    found = {}
    for snapshot, gated in facts.chain.items():
        direct = gated.current and snapshot.table in facts.direct
        exempt = snapshot.table in facts.only_upstream and _is_reviewed_sql(gated)
        found[snapshot] = _Demands(direct and not exempt, not direct, None)
    for snapshot, gated in facts.chain.items():  # In the order of the walk, so a reader comes before what it read.
        for link in gated.links:
            target = facts.chain[TableSnapshot(link.table, link.snapshot_id)]
            within_split = gated.split_from is not None and gated.split_from in (target.table, target.split_from)
            exempt = link.kind == "copied" or _is_reviewed_sql(target) or (within_split and bool(target.split_from))
            before = found[target.snapshot]
            found[target.snapshot] = _Demands(
                before.needs_suite or not exempt,
                before.rows_may_fail and within_split and target.split_from is None,
                before.read_by or (found[snapshot].read_by if gated.frozen else gated),
            )
    return found


def _is_reviewed_sql(gated: GatedTable) -> bool:
    """True if it holds what its `sql` gave, or else is refused as stale or edited. It then needs no suite."""
    origin, has_sql = gated.origin, bool(gated.config.sql)
    if origin is None or origin.load is None or origin.load.kind == "unknown":
        return has_sql
    is_followed = has_sql or not (gated.current or origin.writes)
    return origin.load.kind == "sql" and not origin.load.reads_system_table and is_followed


def _copied_too_early(gated: GatedTable, asked: _Demands, facts: Facts) -> list[LoadFault]:
    """For an `as_built` copy that was made during the report's period: the days of it that the whole chain lacks."""
    period = facts.period
    if not (period and gated.later_days and asked.read_by and asked.read_by.config.as_built):
        return []
    if all(Period.parse(day).first < period.first_day for day in gated.days):
        return []  # It is of an earlier period, as an opening balance is.
    lacking = (each.later_days for each in facts.chain.values() if each.table == gated.table)
    days = tuple(sorted(gated.later_days.intersection(*lacking)))
    where = {"table": gated.table, "snapshot_id": gated.snapshot.snapshot_id, "days": days}
    fault = LoadFault.model_validate(where | {"reason": Reason.INCOMPLETE, "cause": "No file was loaded yet for"})
    return list(filter(None, [_within(fault, period)])) if days else []


def _of_table(gated: GatedTable, asked: _Demands, facts: Facts) -> Iterator[GateProblem | Waiver | FaultName]:
    table, steps = gated.table, wording.NextSteps(gated.table, gated.config, gated.split_from is not None)
    if gated.snapshot.snapshot_id is None:
        yield GateProblem.of(
            table, Reason.NOT_VALIDATED, "It does not exist", steps.create(facts.spelling_hints[table])
        )
        return
    covered = coverage(gated, facts.now, facts.caller)
    faults, waivers = unwaived(filter(None, (_within(fault, facts.period) for fault in gated.faults)), covered)
    if not faults:
        faults, more = unwaived(_copied_too_early(gated, asked, facts), covered)
        waivers += [waiver for waiver in more if waiver not in waivers]
    failures = (FaultName("rule", entry.name, suite) for suite, entry in _blocking(gated, asked))
    for waiver in (*waivers, *(covered.waivers[name] for name in failures if name in covered.waivers)):
        yield waiver
        if waiver.approved_by == facts.caller:
            cause = f"You ({facts.caller}) approved waiver {waiver.waiver_id}, of {waiver.subject}"
            yield GateProblem.of(table, Reason.SAME_IDENTITY, cause, "Someone else must issue the report, or waive it.")
    # Loading comes first: validating contents that must be replaced mends nothing.
    only_step = steps.mend(faults) if faults else None
    held_as_it_was = not gated.current or (gated.frozen and bool(faults))
    if held_as_it_was and (reader := asked.read_by):
        only_step = wording.NextSteps(reader.table, reader.config, reader.split_from is not None).rebuild(table)
    findings = [_Finding(fault.reason, wording.cause_of(fault), "", None, names_of(fault)) for fault in faults]
    for reason, cause, step, suite, names in (*findings, *_of_validations(gated, asked, facts, steps, covered)):
        when = f"When {asked.read_by.table} read it: " if held_as_it_was and asked.read_by else ""
        objection = next((f". {covered.objections[name]}" for name in names if name in covered.objections), "")
        can_waive = waivable(gated) if names else {}
        name = next((name for name in names if name in can_waive), None)
        advice = f" {steps.waive(name, None if gated.current else gated.snapshot.snapshot_id)}" if name else ""
        yield GateProblem.of(table, reason, when + cause + objection, (only_step or step) + advice, suite)
        yield from (name for name in names if name in can_waive)


def _within(fault: LoadFault, period: ReportPeriod | None) -> LoadFault | None:
    """The fault as it bears on a report. Days after its period do not count. Once that has ended, all its days do."""
    if fault.not_due and not (period and period.has_ended):
        return None
    if not fault.days or period is None:
        return fault
    days = tuple(day for day in fault.days if Period.parse(day).first <= period.last_day)
    return fault.model_copy(update={"days": days}) if days else None


def _of_validations(
    gated: GatedTable, asked: _Demands, facts: Facts, steps: wording.NextSteps, covered: Coverage
) -> Iterator[_Finding]:
    unwaived_failures = [
        (name, entry)
        for suite, entry in _blocking(gated, asked)
        if (name := FaultName("rule", entry.name, suite)) not in covered.waivers
    ]
    if all(file.advisory for file in gated.files) and asked.needs_suite:
        yield _Finding(
            Reason.NOT_VALIDATED, "It has no suite", steps.catch_up(f"Write suites/{gated.table}.json, then")
        )
    for file in gated.files:
        if file.suite is None:
            yield _Finding(Reason.SUITE_CHANGED, str(file.problem).rstrip("."), steps.catch_up("Mend the file, then"))
        elif (verdict := gated.latest.get(suite := file.suite.name)) is None:
            cause = f"Suite {suite!r} has no validation of the whole table"
            yield _Finding(Reason.NOT_VALIDATED, cause, steps.catch_up(), suite)
        else:
            failed = [(name, entry) for name, entry in unwaived_failures if name.suite == suite]
            for reason, what, step in _of_suite(file.suite, verdict, gated, [each for _, each in failed], facts, steps):
                names = [name for name, _ in failed] if reason is Reason.FAILED_CRITICAL else []
                yield _Finding(reason, f"Suite {suite!r} {what}", step, suite, names)
    for verdict in stray_failures(gated.files, gated.latest):
        # Where a table may do without a suite, no validation can lift a failure. Only an unknown suite's counts.
        of_unknown_suite = (
            verdict is gated.latest.get(None) and verdict.snapshots[gated.table] == gated.snapshot.snapshot_id
        )
        if gated.files or asked.needs_suite or of_unknown_suite:
            cause = (
                f"Its latest validation, of a suite that is not in suites/, {wording.failed(verdict.failed_critical)}"
            )
            yield _Finding(Reason.FAILED_CRITICAL, cause, steps.validate("Look into that, then"))


def _of_suite(
    suite: Suite,
    verdict: Verdict,
    gated: GatedTable,
    failed: Sequence[SanitizedResult],
    facts: Facts,
    steps: wording.NextSteps,
) -> Iterator[tuple[Reason, str, str]]:
    """Each reason, what the suite's validation did, and the next step."""
    for table, snapshot_id in verdict.snapshots.items():
        if snapshot_id is None:
            cause = f"reads {table}, and no snapshot of it was published"
            yield Reason.DATA_CHANGED, cause, steps.validate("Send it in `reads`, or")
        elif gated.current and snapshot_id != facts.states[table]:
            yield Reason.DATA_CHANGED, f"was validated before {table} changed", steps.catch_up("To check the new data,")
    for view, definition in gated.views.items():
        if view not in verdict.snapshots and verdict.views.get(view, definition) != definition:
            cause = f"was validated before the view {view} was redefined"
            yield Reason.DATA_CHANGED, cause, steps.catch_up("Review the view, then")
    if failed:
        yield Reason.FAILED_CRITICAL, wording.failed(failed), steps.repair(failed, suite)
    if verdict.run_by == facts.caller:
        cause = f"was validated by you ({facts.caller})"
        yield Reason.SAME_IDENTITY, cause, steps.validate("Someone else must issue the report, or")
    if gated.origin and verdict.run_by in gated.origin.writers:
        cause = f"was validated by {verdict.run_by}, who wrote these contents"
        yield Reason.SAME_IDENTITY, cause, steps.validate("As someone else,")
    if not gated.current:  # Its age, and later changes to its suite, do not count.
        if not verdict.covers_suite:
            yield Reason.SUITE_CHANGED, "had critical rules that its validation did not cover", ""
        return
    if not -_CLOCK_SKEW <= facts.now - verdict.validated_at <= facts.max_age:
        when = f"was validated at {verdict.validated_at:%Y-%m-%d %H:%M:%S} UTC"
        yield (
            Reason.TOO_OLD,
            f"{when}, not within the last {facts.max_age} (dq_max_age)",
            steps.validate("To renew it,"),
        )
    if missed := [rule.name for rule in suite.critical if rule.digest not in verdict.covered]:
        cause = f"has {wording.critical_rules(missed)}, which its validation did not cover"
        yield Reason.SUITE_CHANGED, cause, steps.catch_up("To cover the file,")


def _blocking(gated: GatedTable, asked: _Demands) -> Iterator[tuple[str, SanitizedResult]]:
    """The critical failures that count, with their suites. Those whose rows a split has set aside do not."""
    for suite in (file.suite for file in gated.files if file.suite and file.suite.name in gated.latest):
        by_row = {rule.name for rule in suite.critical if asked.rows_may_fail and isinstance(rule.check, RowCheck)}
        failed = gated.latest[suite.name].failed_critical
        if asked.rows_may_fail and not gated.current:  # A rule that has gone since is known by its counts of rows.
            gone = (entry for entry in failed if all(rule.name != entry.name for rule in suite.critical))
            by_row |= {entry.name for entry in gone if {"element_count", "unexpected_count"} <= entry.result.keys()}
        yield from ((suite.name, entry) for entry in failed if entry.error or entry.name not in by_row)
