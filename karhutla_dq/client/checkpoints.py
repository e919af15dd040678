"""Runs a checkpoint: its splits and validations, then its reports. The command, Dagster and Airflow all use this.

An outcome holds each error whole, and that may quote a row. A log must keep only its `public_message`.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from karhutla_dq.client.client import Client
from karhutla_dq.client.loading import split_table
from karhutla_dq.client.reports import run_report, run_report_once
from karhutla_dq.client.steps import Step, step_notes, step_slices, step_suites, steps_of, whole_steps
from karhutla_dq.client.validation import Published, validate_slices, validate_table
from karhutla_dq.client.waivers import list_waivers, waivers_of_results, waivers_of_slice
from karhutla_dq.errors import ConfigError, KarhutlaError, SuiteError
from karhutla_dq.names import TableName
from karhutla_dq.project.checkpoints import Checkpoint
from karhutla_dq.protocol.origins import BuildTable
from karhutla_dq.protocol.reports import IssuedReport
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.status import ListDueSplits
from karhutla_dq.protocol.tables import TableState
from karhutla_dq.protocol.upkeep import GetKeptVerdicts, ListDueBuilds
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.rules.quarantine import parts_of
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.rule import Rule


@dataclass(frozen=True)
class SuiteVerdict:
    """One suite's results on one table or slice, as the warehouse recorded them."""

    suite: str
    batch: str | None
    rows: int
    evaluated: int
    results: tuple[SanitizedResult, ...]
    """For a slice, only those that failed."""
    validation_id: str
    snapshot_id: str
    """Both ids are empty if the results were never published."""
    set_aside: frozenset[str] = frozenset()
    """The names of the rules whose failing rows go into quarantine. These fail no run."""
    expected: Mapping[str, str] = field(default_factory=dict)
    """What each failed rule asks for, limits included, by its name."""
    waivers: Mapping[str, Waiver] = field(default_factory=dict)
    """The waiver of each failed rule that has one, by the rule's name. These fail no run."""

    @property
    def failed(self) -> list[SanitizedResult]:
        return [result for result in self.results if not result.success]

    @property
    def blocking(self) -> list[SanitizedResult]:
        """The failures that fail the run."""
        excused = {*self.set_aside, *self.waivers}
        return [result for result in self.failed if result.blocks and result.name not in excused]

    @property
    def has_rows_set_aside(self) -> bool:
        return any(result.name in self.set_aside for result in self.failed)

    @property
    def passed(self) -> bool:
        return not self.blocking

    def to_json_dict(self) -> dict[str, Any]:
        facts = {name: value for name, value in vars(self).items() if name not in ("set_aside", "expected", "waivers")}
        results = [
            result.model_dump(mode="json")
            | ({"set_aside": True} if result.name in self.set_aside else {})
            | ({"waiver": self.waivers[result.name].model_dump(mode="json")} if result.name in self.waivers else {})
            for result in self.results
        ]
        ids = {"validation_id": self.validation_id or None, "snapshot_id": self.snapshot_id or None}
        return facts | ids | {"results": results}


@dataclass(frozen=True)
class Note:
    """Something worth telling that is no failure. It quotes no row."""

    text: str


@dataclass(frozen=True)
class SplitRenewed:
    source: TableName


@dataclass(frozen=True)
class TableRebuilt:
    """A stale table was built again from its SQL."""

    table: TableName


@dataclass(frozen=True)
class StepOutcome:
    step: Step
    verdicts: tuple[SuiteVerdict, ...] = ()
    errors: tuple[Exception, ...] = ()
    """Why the step, or some of its suites, could not run."""

    @property
    def passed(self) -> bool:
        return not self.errors and all(verdict.passed for verdict in self.verdicts)


@dataclass(frozen=True)
class ReportIssued:
    name: str
    report: IssuedReport
    new: bool
    """False for an `auto` report that had been issued on these snapshots, or one whose approvers have these figures."""


@dataclass(frozen=True)
class ReportFailed:
    """The warehouse refused the report, or it could not run."""

    name: str
    error: Exception


@dataclass(frozen=True)
class ReportBlocked:
    """The report was not tried, because a step did not pass."""

    name: str


StepEvent = Note | SplitRenewed | TableRebuilt | StepOutcome
CheckpointOutcome = StepEvent | ReportIssued | ReportFailed | ReportBlocked


def run_checkpoint(client: Client, checkpoint: Checkpoint, batches: Sequence[str] = ()) -> Iterator[CheckpointOutcome]:
    """Runs every step, and then the reports if all passed. Raises only if the batches fit none of the steps."""
    steps, notes = steps_of(client.project, checkpoint, batches)
    yield from map(Note, notes)
    passed = True
    for outcome in run_steps(client, steps, reports=() if batches else checkpoint.reports):
        if isinstance(outcome, StepOutcome) and not outcome.passed:
            passed = False
        yield outcome
    if not batches:  # Slices never open the gate, so a backfill issues nothing.
        yield from issue_reports(client, checkpoint.reports) if passed else map(ReportBlocked, checkpoint.reports)


def run_steps(
    client: Client, steps: Sequence[Step], *, may_split: bool = True, reports: Sequence[str] = ()
) -> Iterator[StepEvent]:
    """Validates as the verifier, whatever the earlier steps found.

    Unless `may_split` is false, the loader first renews a step's split if that is stale. It also rebuilds each stale
    table behind `reports` once its inputs have passed, and that table is then validated too.
    """
    waiting, rebuilt = list(steps), set[TableName]()
    rebuilds = may_split and bool(reports) and _has_derived_tables(client)
    while True:
        if rebuilds:
            yield from _rebuild_stale(client, reports, waiting, rebuilt)
        if not waiting:
            return
        yield from _run_step(client, waiting.pop(0), may_split)


def kept_outcome(client: Client, step: Step, state: TableState) -> StepOutcome | None:
    """The step's outcome from the table's latest validations, if these passed and still stand. Otherwise None."""
    kept = client.connection("verifier").call(GetKeptVerdicts(table=step.table))
    suites = {suite.name: suite for suite in step_suites(client.project, step)[0]}
    if kept.snapshot_id != state.snapshot_id or suites.keys() != {each.suite for each in kept.verdicts}:
        return None
    verdicts = []
    for each in kept.verdicts:
        rules, results = suites[each.suite].rules, tuple(each.results)
        if [rule.name for rule in rules] != [result.name for result in results] or any(r.error for r in results):
            return None
        ids, set_aside = (each.validation_id, state.snapshot_id), _set_aside(step, rules, results)
        verdicts.append(SuiteVerdict(each.suite, None, state.rows or 0, len(results), results, *ids, set_aside))
    outcome = StepOutcome(step, _with_waivers(client, step, verdicts))
    return outcome if outcome.passed else None


def _run_step(client: Client, step: Step, may_split: bool) -> Iterator[StepEvent]:
    try:
        if step.split_from and _renew_split(client, step.split_from, may_split):
            yield SplitRenewed(step.split_from)
        outcome, notes = _validate(client, step)
    except Exception as error:
        outcome, notes = StepOutcome(step, errors=(error,)), []
    yield outcome
    yield from map(Note, notes)


def _has_derived_tables(client: Client) -> bool:
    try:
        return any(config.sql or config.quarantine for config in client.project.tables.values())
    except ConfigError:  # Every gate is closed, and says why.
        return False


def _rebuild_stale(
    client: Client, reports: Sequence[str], waiting: list[Step], rebuilt: set[TableName]
) -> Iterator[StepEvent]:
    """Rebuilds what is due behind the reports, each table once, and adds to `waiting` the steps that check it."""
    project = client.project
    for table in _due_builds(client, reports, rebuilt):
        rebuilt.add(table)
        try:
            if source := project.declared.split_from.get(table):
                split_table(client.connection("loader"), source, if_due=True)
            else:
                client.connection("loader").call(BuildTable(table=table))
        except Exception as error:
            yield StepOutcome(Step(table), errors=(error,))
            continue
        yield SplitRenewed(source) if source else TableRebuilt(table)
        waiting += [step for step in whole_steps(project, table) if step not in waiting]


def _due_builds(client: Client, reports: Sequence[str], rebuilt: set[TableName]) -> Iterator[TableName]:
    """Asks again after each round, since what is built on a table with no suite is due at once."""
    request = ListDueBuilds(reports=list(reports))
    with suppress(KarhutlaError):  # The next step or report meets the same trouble, and tells of it.
        while due := [each for each in client.connection("verifier").call(request).tables if each.table not in rebuilt]:
            yield from (each.table for each in due)


def issue_reports(client: Client, names: Sequence[str]) -> Iterator[ReportIssued | ReportFailed]:
    """Tries each report as the reporter. An `auto` report is issued only once for the same snapshots."""
    for name in names:
        try:
            yield issue_report(client, name, {}, once=client.project.report(name).auto)
        except Exception as error:
            yield ReportFailed(name, error)


def issue_report(client: Client, name: str, parameters: Mapping[str, Any], *, once: bool = False) -> ReportIssued:
    """A report with approvers is not issued again while its figures are those that they have."""
    client.project.require_all_dbt_tests()
    reporter = client.connection("reporter")
    if not (once or client.project.report(name).approvers):
        return ReportIssued(name, run_report(reporter, name, parameters), new=True)
    found = run_report_once(reporter, name, parameters)
    return ReportIssued(name, IssuedReport.model_validate(found.report.model_dump()), found.new)


def _renew_split(client: Client, source: TableName, may_split: bool) -> bool:
    """Splits the source if its split is stale. Returns whether that made a new split."""
    if all(due.table != source for due in client.connection("verifier").call(ListDueSplits()).tables):
        return False
    if not may_split:
        again = f"karhutla-dq run --only {shlex.quote(str(parts_of(source).valid))}"
        raise ConfigError(f"The split of {source} is stale, and this runner has no loader. Run `{again}` first")
    return split_table(client.connection("loader"), source, if_due=True).new


def _validate(client: Client, step: Step) -> tuple[StepOutcome, list[str]]:
    """The step's outcome, and notes on it."""
    project, table = client.project, step.table
    suites, problems = step_suites(project, step)
    if step.batches:
        found = validate_slices(project, client.connection("verifier"), table, suites, step_slices(project, step))
        verdicts = [_verdict(each, one.label) for one, each in found]
        notes = step_notes(project, step)
    else:
        published = validate_table(project, client.connection("verifier"), table, suites).published
        verdicts = [
            _verdict(each, None, _set_aside(step, each.validation.suite.rules, each.results)) for each in published
        ]
        notes = [note for each in published for note in each.receipt.notes]
        if any(verdict.has_rows_set_aside for verdict in verdicts):
            notes.append(f"The rows of {table} that fail are set aside in {parts_of(table).quarantine}.")
    return StepOutcome(step, _with_waivers(client, step, verdicts), tuple(map(SuiteError, problems))), notes


def _with_waivers(client: Client, step: Step, verdicts: Sequence[SuiteVerdict]) -> tuple[SuiteVerdict, ...]:
    if all(verdict.passed for verdict in verdicts):
        return tuple(verdicts)
    listed = list_waivers(client.connection("verifier"), step.table)
    suites = step_suites(client.project, step)[0] if step.batches else ()
    by_name = {suite.name: suite for suite in suites}

    def waivers(verdict: SuiteVerdict) -> dict[str, Waiver]:
        if verdict.batch is None:
            return waivers_of_results(listed, verdict.validation_id)
        return waivers_of_slice(listed, by_name.get(verdict.suite), verdict.snapshot_id, verdict.blocking)

    return tuple(replace(verdict, waivers=waivers(verdict)) for verdict in verdicts)


def _set_aside(step: Step, rules: Sequence[Rule], results: Sequence[SanitizedResult]) -> frozenset[str]:
    """The critical row-level rules of a quarantined source, but for those that could not be evaluated."""
    evaluated = {result.name for result in results if not result.error}
    return frozenset(
        rule.name
        for rule in rules
        if step.sets_aside and rule.critical and isinstance(rule.check, RowCheck) and rule.name in evaluated
    )


def _verdict(published: Published, batch: str | None, set_aside: frozenset[str] = frozenset()) -> SuiteVerdict:
    validation, receipt = published.validation, published.receipt
    failed = {result.name for result in published.results if not result.success}
    return SuiteVerdict(
        suite=validation.suite.name,
        batch=batch,
        rows=validation.rows,
        evaluated=len(validation.results),
        results=tuple(published.results),
        validation_id=receipt.validation_id,
        snapshot_id=receipt.snapshot_id,
        set_aside=set_aside,
        expected={rule.name: rule.check.describe() for rule in validation.suite.rules if rule.name in failed},
    )
