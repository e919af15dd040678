"""What the ops of checkpoints and sensors do, as Dagster events. All that they record comes from sanitized results."""

import shlex
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.errors import DagsterAssetCheckFailedError

from karhutla_dq.errors import KarhutlaError
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.asset_checks import check_result, named_checks
from karhutla_dq.orchestration.assets import materialization, report_result
from karhutla_dq.orchestration.failures import StepFailure, without_row_values
from karhutla_dq.orchestration.keys import report_key, table_key
from karhutla_dq.orchestration.loads import split_if_due
from karhutla_dq.orchestration.markdown import as_text
from karhutla_dq.orchestration.resources import Loader, Reporter, Verifier
from karhutla_dq.project.project import Project

if TYPE_CHECKING:
    from karhutla_dq.client.checkpoints import Step, StepResult, Verdict
    from karhutla_dq.protocol.reports import IssuedReport

Observer = Callable[["StepResult | tuple[str, IssuedReport | Exception]"], None]
"""Told the whole story of each validation and report, for whoever started the run in this process."""

_MOST_NAMED = 20


def unobserved(_: object) -> None:
    pass


def validate_all(
    context: dg.OpExecutionContext,
    verifier: Verifier,
    steps: Sequence["Step"],
    observe: Observer = unobserved,
    loader: Loader | None = None,
) -> Iterator[dg.AssetCheckEvaluation | dg.ExpectationResult]:
    """Runs every step, in order, and only then fails if any did. The `loader` renews a stale split."""
    from karhutla_dq.client.checkpoints import StepResult, run_step
    from karhutla_dq.client.client import Client

    def split(source: TableName) -> None:
        assert loader
        for event in split_if_due(loader, source):
            context.log_event(event)

    client, problems, failed = Client(verifier.project), [], []
    for step in steps:
        command = f"validate {shlex.quote(str(step.table))}"
        try:
            with without_row_values(f"Validating {step.table}", command):
                result = run_step(client, verifier.connection, step, split if loader else None)
        except StepFailure as failure:
            problems.append(("validation", step.table, str(failure.description)))
            observe(StepResult(step, problems=[str(failure.error or failure.description)]))
            continue
        observe(result)
        problems += [("validation", step.table, problem) for problem in result.problems]
        for note in result.notes:
            context.log.warning(note)
        failed += [f"{step.table} {each.batch or ''}".strip() for each in result.verdicts if not each.passed]
        if step.batches:
            yield from (_slice_event(step, verdict) for verdict in result.verdicts)
        else:
            yield from _check_events(context.instance, client.project, result)
    if problems:
        raise StepFailure.of(problems)
    if failed := list(dict.fromkeys(failed)):
        more = f" and {len(failed) - _MOST_NAMED:,} more" if len(failed) > _MOST_NAMED else ""
        raise DagsterAssetCheckFailedError(f"Critical rules failed on {', '.join(failed[:_MOST_NAMED])}{more}")


def issue_all(
    context: dg.OpExecutionContext, reporter: Reporter, names: Sequence[str], observe: Observer = unobserved
) -> Iterator[dg.AssetMaterialization | dg.AssetObservation]:
    """Tries every report, and only then fails if any was refused."""
    problems, project = [], reporter.project
    for name in names:
        try:
            new, issued = reporter.issue_if_due(name)
        except StepFailure as failure:
            problems.append((f"report {name}", None, str(failure.description)))
            observe((name, failure.error or KarhutlaError(failure.description)))
            continue
        observe((name, issued))
        key = report_key(name, project.settings.tenant)
        result = report_result(key, issued)
        if new:
            yield materialization(result)
        else:
            context.log.info(f"{name} was issued on these snapshots already, as {issued.report_id}.")
            yield dg.AssetObservation(key, metadata=result.metadata)  # It ends the alert of an earlier refusal.
    if problems:
        raise StepFailure.of(problems)


def _check_events(
    instance: dg.DagsterInstance, project: Project, result: "StepResult"
) -> Iterator[dg.AssetCheckEvaluation]:
    """The same as the table's own checks give, so that its history and its alerts are one."""
    key = table_key(result.step.table, project.settings.tenant)
    rule_of, _ = named_checks(project.suites.of(result.step.table))
    names = {rule: name for name, rule in rule_of.items()}
    loads = instance.fetch_materializations(key, limit=1).records
    target = next((Target(storage_id=e.storage_id, run_id=e.run_id, timestamp=e.timestamp) for e in loads), None)
    for verdict in result.verdicts:
        evidence = {"validation_id": verdict.validation_id, "snapshot_id": verdict.snapshot_id}
        for entry in verdict.results:
            # A rule that has just left its file has no check. It still counts towards the run's verdict.
            if name := names.get((verdict.suite, entry["name"])):
                shown = check_result(name, entry, evidence)
                yield dg.AssetCheckEvaluation(
                    key, name, shown.passed, shown.metadata, target, shown.severity, shown.description
                )


def _slice_event(step: "Step", verdict: "Verdict") -> dg.ExpectationResult:
    """Not an asset check's evaluation, which would show as the state of the whole table."""
    failed: list[Any] = verdict.failed
    facts: dict[str, Any] = {
        "table": str(step.table),
        "suite": verdict.suite,
        "batch": verdict.batch,
        "rows": verdict.rows,
    }
    names = f" Failed: {', '.join(entry['name'] for entry in failed[:_MOST_NAMED])}." if failed else ""
    words = f"{step.table} {verdict.batch}: {verdict.evaluated - len(failed)} of {verdict.evaluated} pass.{names}"
    evidence: dict[str, Any] = {"validation_id": verdict.validation_id, "failed": dg.MetadataValue.json(failed)}
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return dg.ExpectationResult(verdict.passed, verdict.batch, as_text(words), facts | evidence)
