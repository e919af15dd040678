"""Reads the checks, slices and failures of each finished run into the project's alerts."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import dagster as dg

from karhutla_dq.alerts.findings import Run
from karhutla_dq.alerts.outbox import Outbox, alert, alert_from_command
from karhutla_dq.client.connection import Connection
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.failures import PROBLEMS, StepFailure
from karhutla_dq.orchestration.keys import report_key, table_key
from karhutla_dq.orchestration.outline import Outline
from karhutla_dq.orchestration.resources import Verifier
from karhutla_dq.orchestration.tenants import PROJECT_TAG, project_tag
from karhutla_dq.project.checkpoints import CHECKPOINT_TAG, TENANT_TAG
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.alerts import Finding

_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_Event = dg.DagsterEventType
_READ = {
    *(_Event.ASSET_CHECK_EVALUATION, _Event.STEP_EXPECTATION_RESULT, _Event.ASSET_MATERIALIZATION),
    *(_Event.ASSET_OBSERVATION, _Event.STEP_SUCCESS, _Event.STEP_FAILURE, _Event.RUN_FAILURE),
}


def alert_as(verifier: Verifier, project: Project, instance: dg.DagsterInstance) -> list[str]:
    """For the sensor. Says what still waits, and why."""

    def connect() -> Connection:
        try:
            return verifier.connection
        except StepFailure as failure:
            raise failure.error or failure from None

    return alert(project, lambda outbox: _unread(project, instance, outbox), connect)


def alert_now(project: Project, instance: dg.DagsterInstance) -> None:
    """After a command's run, which cannot count on a daemon."""
    alert_from_command(project, lambda outbox: _unread(project, instance, outbox))


def _unread(project: Project, instance: dg.DagsterInstance, outbox: Outbox) -> Iterator[Run]:
    recent = dg.RunsFilter(statuses=_FINISHED, updated_after=datetime.fromtimestamp(outbox.since - 1, UTC))
    ended = [(record.end_time or 0, record.dagster_run) for record in instance.get_run_records(recent)]
    outline = None
    for end, run in sorted(ended, key=lambda pair: pair[0]):
        if end >= outbox.since and not outbox.has_read(run.run_id):
            outline = outline or Outline(project)
            yield _read(outline, instance, run, Run(run.run_id, run.tags.get(CHECKPOINT_TAG), end))
    outbox.caught_up()


def _read(outline: Outline, instance: dg.DagsterInstance, source: dg.DagsterRun, run: Run) -> Run:
    """Finds nothing in another project's run."""
    project, tenant = outline.project, outline.project.settings.tenant
    tables = {table_key(name, tenant): name for name in outline.tables}
    # What it means when a step that makes this asset fails.
    making: dict[dg.AssetKey, tuple[str, TableName | None]] = {key: ("load", name) for key, name in tables.items()}
    making |= {report_key(name, tenant): (f"report {name}", None) for name in outline.reports}
    steps = _steps(instance, source, making, tables)
    if PROJECT_TAG not in source.tags:
        ours = any(steps.values())
    elif tenant:
        ours = source.tags.get(TENANT_TAG) == tenant
    else:
        ours = source.tags[PROJECT_TAG] == project_tag(project)[PROJECT_TAG]
    if not ours:
        return run

    run.tables = {table for subjects in steps.values() for _, table in subjects if table}
    if (file := outline.checkpoints.get(run.checkpoint or "")) and file.checkpoint:
        run.tables |= {each.table for each in file.checkpoint.validations}
    run.examined["files",] = [Finding(subject=label, summary=problem) for label, problem in outline.broken.items()]
    job = f"checkpoint {run.checkpoint}" if run.checkpoint else f"job {source.job_name}"
    cancelled = source.status is dg.DagsterRunStatus.CANCELED
    if not cancelled:
        run.step(job)

    told_by_day = set()
    for record in instance.get_records_for_run(source.run_id, of_type=_READ).records:
        event = record.event_log_entry.get_dagster_event()
        data: Any = event.event_specific_data
        if event.event_type is _Event.ASSET_CHECK_EVALUATION:
            # A check with no validation stands for a broken file, which its step's failure tells of.
            if data.asset_key in tables and "validation_id" in data.metadata:
                run.rules(tables[data.asset_key], data.check_name, None, [] if data.passed else [_sanitized(data)])
        elif event.event_type is _Event.STEP_EXPECTATION_RESULT:
            facts = _values(data.expectation_result.metadata)
            if {"table", "suite", "batch", "failed"} <= facts.keys():
                run.rules(TableName.parse(facts["table"]), facts["suite"], facts["batch"], facts["failed"])
            elif {"table", "days"} <= facts.keys():
                run.days(TableName.parse(facts["table"]), facts["days"])
                told_by_day |= set() if data.expectation_result.success else {event.step_key}
        elif (event.is_step_materialization or event.is_asset_observation) and event.asset_key in making:
            run.step(*making[event.asset_key])
        elif event.is_step_success:
            for subject, table in steps.get(str(event.step_key), ()):
                run.step(subject, table)
        elif event.is_step_failure and not cancelled and event.step_key not in told_by_day:
            for subject, table, problem in _problems(data, steps.get(str(event.step_key), [(job, None)])):
                run.step(subject, table, problem)
        elif event.is_job_failure and source.tags.get("dagster/failure_reason") != "STEP_FAILURE":
            run.step(job, None, "The run crashed, or could not start.")
    return run


def _steps(
    instance: dg.DagsterInstance,
    run: dg.DagsterRun,
    making: Mapping[dg.AssetKey, tuple[str, TableName | None]],
    tables: Mapping[dg.AssetKey, TableName],
) -> dict[str, list[tuple[str, TableName | None]]]:
    """Which of the project's loads, validations and reports each step of an asset is."""
    plan = run.execution_plan_snapshot_id and instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
    steps = {}
    for step in plan.steps if plan else ():
        outputs = [output.properties for output in step.outputs if output.properties]
        made = [output.asset_key for output in outputs if output.asset_key]
        checked = {output.asset_check_key.asset_key for output in outputs if output.asset_check_key}
        if made:
            steps[step.key] = [making[key] for key in made if key in making]
        elif checked:
            steps[step.key] = [("validation", tables[key]) for key in checked if key in tables]
    return steps


def _sanitized(check: dg.AssetCheckEvaluation) -> dict[str, Any]:
    facts = _values(check.metadata)
    severity = "warning" if check.severity is dg.AssetCheckSeverity.WARN else "critical"
    name = facts.get("rule", check.check_name)
    return {"name": name, "severity": severity, "result": facts, "summary": check.description}


def _problems(failure: Any, subjects: list[tuple[str, TableName | None]]) -> list[tuple[str, TableName | None, str]]:
    kind = failure.error.cls_name if failure.error else "an error"
    if kind == "DagsterAssetCheckFailedError":  # Its checks have said it all.
        return []
    if kind != StepFailure.__name__:
        # Anyone's code may have raised it, and quoted a row.
        kind = failure.error.cause.cls_name if failure.error and failure.error.cause else kind
        return [(*subject, f"It failed with {kind}.") for subject in subjects]
    if listed := _values(failure.user_failure_data.metadata).get(PROBLEMS):
        return [(subject, table and TableName.parse(table), problem) for subject, table, problem in listed]
    return [(*subject, failure.user_failure_data.description) for subject in subjects]


def _values(metadata: Mapping[str, dg.MetadataValue[Any]]) -> dict[str, Any]:
    return {name: value.value for name, value in metadata.items()}
