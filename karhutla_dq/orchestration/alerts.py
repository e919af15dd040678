"""Finds what each finished Dagster run has for the alerts.

Our own steps store a typed record of each outcome. Of a user's own steps, and of those that crashed, only their
success or the kind of their failure is known.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

import dagster as dg

from karhutla_dq.alerts.findings import Examined, RunFindings
from karhutla_dq.alerts.outbox import RunLog, alert_from_command
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.failures import StepFailure, is_explained
from karhutla_dq.orchestration.keys import report_key
from karhutla_dq.orchestration.outline import Outline
from karhutla_dq.orchestration.recording import read_record
from karhutla_dq.orchestration.tenants import PROJECT_TAG, project_tag
from karhutla_dq.project.checkpoints import CHECKPOINT_TAG, TENANT_TAG, checkpoint_path
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.alerts import Finding

_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
# On PostgreSQL, Dagster stores the time of a run's update by the database's clock, and compares it as UTC.
_WESTMOST = 12 * 3600 + 1
_Event = dg.DagsterEventType
_READ = {_Event.STEP_EXPECTATION_RESULT, _Event.STEP_SUCCESS, _Event.STEP_FAILURE, _Event.RUN_FAILURE}

_Subject = tuple[str, TableName | None]
"""What an alert calls a step, such as "load", and its table."""


def alert_now(project: Project, instance: dg.DagsterInstance) -> None:
    """Sends the alerts of all unread runs. A command calls it, since no daemon may be running."""
    alert_from_command(project, partial(unread_runs, project, instance))


def unread_runs(project: Project, instance: dg.DagsterInstance, outbox: RunLog) -> Iterator[RunFindings]:
    """The finished runs that the outbox has not read, in the order in which they ended."""
    recent = dg.RunsFilter(statuses=_FINISHED, updated_after=datetime.fromtimestamp(outbox.since - _WESTMOST, UTC))
    ended = [(record.end_time or 0, record.dagster_run) for record in instance.get_run_records(recent)]
    outline = None
    for end, run in sorted(ended, key=lambda pair: pair[0]):
        if end >= outbox.since and not outbox.has_read(run.run_id):
            outline = outline or Outline(project)
            yield _read(outline, instance, run, RunFindings(run.run_id, run.tags.get(CHECKPOINT_TAG), end))
    outbox.caught_up()


def look_at_files(project: Project) -> RunFindings:
    """The files that cannot be read now. Such a file may stop the very runs that would tell of it."""
    outline, look = Outline(project), RunFindings(None, None)
    look.tables = set(outline.tables)
    look.examined["files",] = _broken_files(outline)
    look.examined["suites",] = [
        Finding(table_name=name, subject=file.label, summary=file.problem)
        for name, table in outline.tables.items()
        for file in table.suites
        if file.problem
    ]
    return look


def _broken_files(outline: Outline) -> list[Finding]:
    return [Finding(subject=label, summary=problem) for label, problem in outline.broken.items()]


def _read(outline: Outline, instance: dg.DagsterInstance, source: dg.DagsterRun, run: RunFindings) -> RunFindings:
    """Fills `run` with what `source` looked at. It stays empty if `source` is another project's."""
    project, tenant = outline.project, outline.project.settings.tenant
    steps = _subjects_by_step(outline, instance, source)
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
    run.examined["files",] = _broken_files(outline)
    job = f"checkpoint {run.checkpoint}" if run.checkpoint else f"job {source.job_name}"
    # A deleted checkpoint's runs fail for want of their file, or of their job. That is as good as cancelled.
    deleted = bool(run.checkpoint) and not checkpoint_path(project, str(run.checkpoint)).exists()
    cancelled = deleted or source.status is dg.DagsterRunStatus.CANCELED
    if not cancelled:
        run.add(Examined.step(job))

    for record in instance.get_records_for_run(source.run_id, of_type=_READ).records:
        event = record.event_log_entry.get_dagster_event()
        if event.is_expectation_result:
            run.add(*read_record(event))
        elif event.is_step_success:
            run.add(*(Examined.step(*subject) for subject in steps.get(str(event.step_key), ())))
        elif event.is_step_failure and not cancelled and not is_explained(event):
            subjects = steps.get(str(event.step_key), [(job, None)])
            run.add(*(Examined.step(*subject, _public_cause(event)) for subject in subjects))
        elif event.is_job_failure and not deleted and source.tags.get("dagster/failure_reason") != "STEP_FAILURE":
            run.add(Examined.step(job, None, "The run crashed, or could not start."))
    return run


def _subjects_by_step(outline: Outline, instance: dg.DagsterInstance, run: dg.DagsterRun) -> dict[str, list[_Subject]]:
    """For each asset step of a run, which of the project's loads, validations and reports it does."""
    tables = {outline.keys.of(name): name for name in outline.tables}
    making: dict[dg.AssetKey, _Subject] = {key: ("load", name) for key, name in tables.items()}
    making |= {report_key(name, outline.tenant): (f"report {name}", None) for name in outline.reports}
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


def _public_cause(failure: dg.DagsterEvent) -> str:
    """Why a step failed. Of an error that is not ours it gives only the type, since its message may quote a row."""
    error, described = failure.step_failure_data.error, failure.step_failure_data.user_failure_data
    if error and error.cls_name == StepFailure.__name__ and described and described.description:
        return described.description
    return f"It failed with {(error.cause or error).cls_name if error else 'an error'}."
