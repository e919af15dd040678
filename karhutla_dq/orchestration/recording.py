"""Records a step's outcomes: whole for the command that started the run, and sanitized for Dagster and the alerts."""

import shlex
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import dagster as dg

# An op that is no asset check has no public way to say which materialization it checked.
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)

from karhutla_dq.alerts.findings import Examined, examined_slices
from karhutla_dq.client.checkpoints import Note, ReportFailed, ReportIssued, StepOutcome, SuiteVerdict
from karhutla_dq.names import TableName, first_few
from karhutla_dq.orchestration.asset_checks import check_result
from karhutla_dq.orchestration.assets import report_result, table_metadata, table_result
from karhutla_dq.orchestration.failures import RecordedFailure, stored_message
from karhutla_dq.orchestration.keys import TableKeys, file_key, report_key
from karhutla_dq.orchestration.markdown import as_text
from karhutla_dq.orchestration.outcomes import (
    Blocked,
    Days,
    FileBroken,
    RunOutcome,
    TableChecked,
    TableFailed,
    TableObserved,
    TableWritten,
)
from karhutla_dq.orchestration.shown import Shown
from karhutla_dq.orchestration.steps import load_command
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.tables import TableState

Listener = Callable[[RunOutcome], None]

_RECORD = "karhutla_outcome"
_MOST_NAMED = 20
_STORE_SECONDS = 5
_listener: ContextVar[Listener] = ContextVar("listener", default=lambda _: None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Tells `listener` each outcome of the steps that run in this thread during the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def recorded(context: dg.OpExecutionContext, outcomes: Iterable[RunOutcome]) -> Iterator[RunOutcome]:
    """Records each outcome and hands it on. After the last one, it fails the step if any holds an error."""
    messages, examined, last_stored = [], list[Examined](), time.monotonic()
    try:
        for outcome in outcomes:
            _listener.get()(outcome)
            if isinstance(outcome, Note):
                context.log.warning(outcome.text)
            if isinstance(outcome, StepOutcome) and not outcome.step.batches and (rules := _blocking_rules(outcome)):
                # Of a report that it then leaves out, Dagster itself names only the steps.
                context.log.error(f"{outcome.step.table} blocks the reports that are built on it. {rules}")
            if message := _error_message(outcome):
                messages.append(message)
            latest = list(_examined(outcome, message))
            examined += latest
            # An event costs as much as a small validation, so passes share one. A failure is stored at once.
            if any(each.findings for each in latest) or time.monotonic() - last_stored > _STORE_SECONDS:
                _store(context, examined)
                examined, last_stored = [], time.monotonic()
            yield outcome
    finally:
        _store(context, examined)
    if messages:
        raise RecordedFailure("\n".join(dict.fromkeys(messages)))


def _blocking_rules(outcome: StepOutcome) -> str:
    failed = [result for verdict in outcome.verdicts for result in verdict.blocking]
    return " ".join(f"The rule {each.name} fails: {each.summary}" for each in failed[:_MOST_NAMED])


def _store(context: dg.OpExecutionContext, examined: Sequence[Examined]) -> None:
    if examined:
        record = dg.MetadataValue.json([each.model_dump(mode="json", exclude_defaults=True) for each in examined])
        passed = not any(finding.severity == "critical" for each in examined for finding in each.findings)
        context.log_event(_expectation(passed, _RECORD, None, {_RECORD: record}))


def read_record(event: dg.DagsterEvent) -> list[Examined]:
    """What `recorded` stored in an expectation event. Any other expectation event holds nothing."""
    data: Any = event.event_specific_data
    stored = data.expectation_result.metadata.get(_RECORD)
    return [Examined.model_validate(each) for each in stored.value] if stored else []


def as_events(
    context: dg.OpExecutionContext, project: Project, outcomes: Iterable[RunOutcome], shown: Shown | None = None
) -> Iterator[Any]:
    """Records the outcomes of an op that is no asset, and yields the events that the assets themselves would.

    It yields none for what is `shown` already. After the last outcome, it fails the step if there was an error or a
    critical rule failed.
    """
    tenant, failed = project.settings.tenant, []
    keys = TableKeys(project, tenant)
    for outcome in recorded(context, outcomes):
        match outcome:
            case _ if shown and shown.has(outcome):
                continue
            case TableWritten(table, state) | TableFailed(table, state=state) if state:
                yield _materialization(table_result(keys.of(table), state))
            case TableObserved():
                yield _observation(keys.of(outcome.table), outcome.state)
            case Blocked():
                context.log.warning(f"{outcome.subject} was not tried: {outcome.reason}.")
            case FileBroken():
                yield dg.AssetCheckEvaluation(file_key(outcome.label, tenant), "can_be_read", passed=False)
            case ReportIssued(new=True):
                yield _materialization(report_result(report_key(outcome.name, tenant), outcome.report))
            case ReportIssued():
                context.log.info(f"{outcome.name} has not changed since it was issued: {outcome.report.report_id}")
            case TableChecked():
                yield from _check_events(context.instance, keys.of(outcome.step.table), outcome)
            case StepOutcome():
                yield from (_slice_event(outcome.step.table, verdict) for verdict in outcome.verdicts)
        if shown:
            shown.add(outcome)
        if isinstance(outcome, StepOutcome):
            table = outcome.step.table
            failed += [f"{table} {each.batch or ''}".strip() for each in outcome.verdicts if not each.passed]
    if failed := list(dict.fromkeys(failed)):
        raise RecordedFailure(f"Critical rules failed on {first_few(failed, _MOST_NAMED)}")


def _error_message(outcome: RunOutcome) -> str:
    """What may be stored of the outcome's errors. It is empty if there are none."""
    match outcome:
        case TableFailed():
            return stored_message(outcome.error, f"Loading {outcome.table}", outcome.command)
        case StepOutcome():
            what, command = f"Validating {outcome.step.table}", f"validate {shlex.quote(str(outcome.step.table))}"
            return "\n".join(stored_message(error, what, command) for error in outcome.errors)
        case ReportFailed():
            return stored_message(outcome.error, f"The report {outcome.name}", f"report run {outcome.name}")
        case FileBroken():
            return stored_message(outcome.error, f"Reading {outcome.label}")
    return ""


def _examined(outcome: RunOutcome, error_message: str) -> Iterator[Examined]:
    match outcome:
        case TableWritten() | TableFailed():
            yield from _examined_days(outcome.table, outcome.days)
            if not any(outcome.days.values()):  # A day that failed stays failed until that very day is loaded.
                yield Examined.step("load", outcome.table, error_message)
            yield from map(Examined.waived, outcome.waivers if isinstance(outcome, TableWritten) else ())
        case TableObserved():
            yield Examined.step("load", outcome.table)
        case TableChecked():
            yield Examined.step("validation", outcome.step.table, error_message)
            for each in outcome.checks:
                yield Examined.rules(outcome.step.table, each.check_name, each.verdict, [each.result])
        case StepOutcome():
            yield from examined_slices(outcome, error_message)
        case ReportIssued() | ReportFailed():
            yield Examined.step(f"report {outcome.name}", None, error_message)


def _examined_days(table: TableName, days: Days) -> Iterator[Examined]:
    for day, error in days.items():
        again = f"To try again: karhutla-dq {load_command(table, day)}"
        yield Examined.day(table, day, f"{stored_message(error, 'Loading it').rstrip('.')}. {again}" if error else "")


def _materialization(result: dg.MaterializeResult[None]) -> dg.AssetMaterialization:
    assert result.asset_key and result.data_version
    version = {"dagster/data_version": result.data_version.value}
    return dg.AssetMaterialization(result.asset_key, metadata=result.metadata, tags=version)


def _observation(key: dg.AssetKey, state: TableState | None) -> dg.AssetObservation:
    if state is None:
        return dg.AssetObservation(key, metadata={"view": True})
    return dg.AssetObservation(key, metadata=table_metadata(state), tags={"dagster/data_version": state.snapshot_id})


def _check_events(
    instance: dg.DagsterInstance, key: dg.AssetKey, outcome: TableChecked
) -> Iterator[dg.AssetCheckEvaluation]:
    """The same evaluations as the table's own checks give, so that the table has one history."""
    loads = instance.fetch_materializations(key, limit=1).records
    target = next((Target(storage_id=e.storage_id, run_id=e.run_id, timestamp=e.timestamp) for e in loads), None)
    for each in outcome.checks:
        shown = check_result(each.check_name, each.result, each.verdict)
        yield dg.AssetCheckEvaluation(
            key, each.check_name, shown.passed, shown.metadata, target, shown.severity, shown.description
        )


def _slice_event(table: TableName, verdict: SuiteVerdict) -> dg.ExpectationResult:
    """A slice's result. As an asset check's evaluation, it would show as the state of the whole table."""
    failed = verdict.failed
    kinds = {
        "Failed": [each.name for each in verdict.blocking],
        "Waived": list(verdict.waivers),
        "Warnings": [each.name for each in failed if not each.blocks],
    }
    names = "".join(f" {kind}: {', '.join(rules[:_MOST_NAMED])}." for kind, rules in kinds.items() if rules)
    words = f"{table} {verdict.batch}: {verdict.evaluated - len(failed)} of {verdict.evaluated} pass.{names}"
    facts = {"table": str(table), "suite": verdict.suite, "batch": verdict.batch, "rows": verdict.rows}
    return _expectation(verdict.passed, verdict.batch, as_text(words), facts | {"validation_id": verdict.validation_id})


def _expectation(passed: bool, label: str | None, words: str | None, facts: dict[str, Any]) -> dg.ExpectationResult:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return dg.ExpectationResult(passed, label, words, facts)
