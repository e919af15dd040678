"""The sensors that keep a project going. The warehouse says what is due, so a tick is one call, whatever the size."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from karhutla_dq.client.checkpoints import Step
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.checkpoints import cancel_deleted
from karhutla_dq.orchestration.failures import StepFailure, without_row_values
from karhutla_dq.orchestration.loads import split_if_due
from karhutla_dq.orchestration.resources import Loader, Reporter, Verifier
from karhutla_dq.orchestration.steps import Users, issue_all, validate_all
from karhutla_dq.orchestration.tenants import project_tags, require_sole_tenant
from karhutla_dq.project.checkpoints import read_checkpoints, tenant_name
from karhutla_dq.project.project import Project
from karhutla_dq.rules.quarantine import parts_of
from karhutla_dq.rules.rule import digest_of

FIRST_RETRY_SECONDS = 300
LONGEST_RETRY_SECONDS = 6 * 3600
# A run whose process was killed stays STARTED for ever, unless Dagster's run monitoring is on.
PATIENCE_SECONDS = 1800

_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]


class Chosen(dg.Config):
    names: list[str] | None = None
    """By default, all that are due."""


def split_sensor(project: Project, users: Users) -> dg.SensorDefinition:
    @dg.op(name="split_due", out={})
    def split(context: dg.OpExecutionContext, config: Chosen, loader: Loader) -> Iterator[Any]:
        problems = []
        for source in map(TableName.parse, _still(config, _splits_due(loader))):
            try:
                yield from split_if_due(context, loader, source)
            except StepFailure as failure:
                problems.append(("load", parts_of(source).valid, str(failure.description)))
        if problems:
            raise StepFailure.of(problems)

    job = _job(project, users, "split_sources", split, "Splits each quarantined table whose rows or rules changed.")

    @dg.sensor(**always_on(project, "split_when_changed"), job=job, description=job.description)
    def sensor(context: dg.SensorEvaluationContext, loader: Loader) -> dg.RunRequest | dg.SkipReason:
        return _request(context, job, _splits_due(loader))

    return sensor


def revalidation_sensor(project: Project, users: Users) -> dg.SensorDefinition:
    @dg.op(name="validate_due", out={})
    def validate(context: dg.OpExecutionContext, config: Chosen, verifier: Verifier) -> Iterator[Any]:
        # Asked again, since the run that loaded a table may have checked it meanwhile.
        due = _still(config, _tables_due(verifier))
        yield from validate_all(context, verifier, [Step(TableName.parse(name)) for name in due])

    job = _job(project, users, "revalidate", validate, "Validates the tables that changed, or will soon be too old.")

    @dg.sensor(**always_on(project, "revalidate_when_due"), job=job, description=job.description)
    def sensor(context: dg.SensorEvaluationContext, verifier: Verifier) -> dg.RunRequest | dg.SkipReason:
        require_sole_tenant(context)
        return _request(context, job, _tables_due(verifier))

    return sensor


def report_sensor(project: Project, users: Users) -> dg.SensorDefinition:
    @dg.op(name="issue_due", out={})
    def issue(context: dg.OpExecutionContext, config: Chosen, reporter: Reporter) -> Iterator[Any]:
        yield from issue_all(context, reporter, _still(config, _reports_due(reporter)))

    job = _job(
        project, users, "issue_reports", issue, "Issues each `auto` report when its gate opens on new snapshots."
    )

    @dg.sensor(**always_on(project, "issue_when_open"), job=job, description=job.description)
    def sensor(context: dg.SensorEvaluationContext, reporter: Reporter) -> dg.RunRequest | dg.SkipReason:
        return _request(context, job, _reports_due(reporter))

    return sensor


def files_sensor(project: Project, jobs: Mapping[str, dg.JobDefinition]) -> dg.SensorDefinition:
    """`jobs` are the checkpoints', by their names."""

    @dg.sensor(
        **always_on(project, "watch_checkpoint_files"),
        jobs=list(jobs.values()) or None,
        description="Cancels a deleted checkpoint's queued runs. Fails one run for a file that cannot be read.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
        cancel_deleted(context.instance, project)
        # A broken file has lost its schedule, which nobody would notice. A failed run alerts.
        files = read_checkpoints(project).values()
        broken = {file.name: digest_of(file.problem)[:16] for file in files if file.problem and file.name in jobs}
        told = json.loads(context.cursor or "{}")
        yield from (dg.RunRequest(job_name=jobs[name].name) for name in broken if told.get(name) != broken[name])
        context.update_cursor(json.dumps(broken))

    return sensor


def always_on(project: Project, name: str) -> dict[str, Any]:
    return {
        "name": tenant_name(project, name),
        "minimum_interval_seconds": max(round(project.settings.sensor_interval.total_seconds()), 1),
        "default_status": dg.DefaultSensorStatus.RUNNING,
    }


def _job(project: Project, users: Users, name: str, op: dg.OpDefinition, description: str) -> dg.JobDefinition:
    @dg.job(
        name=tenant_name(project, name),
        description=description,
        # Ahead of a backfill's many runs, behind which a verdict could grow too old.
        tags=project_tags(project, project.settings.tenant) | {"dagster/priority": "1"},
        resource_defs=users,
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        op()

    return job


def _splits_due(loader: Loader) -> dict[str, str]:
    with without_row_values("Asking which splits are due"):
        if not loader.project.declared.split_from:  # Such a project may have no token for a loader.
            return {}
        return {each["table"]: each["key"] for each in loader.connection.action("dq_splits_due", {})["tables"]}


def _tables_due(verifier: Verifier) -> dict[str, str]:
    with without_row_values("Asking which tables are due"):
        return {each["table"]: each["key"] for each in verifier.connection.action("dq_tables_due", {})["tables"]}


def _reports_due(reporter: Reporter) -> dict[str, str]:
    with without_row_values("Asking which reports are due"):
        return {each["name"]: each["key"] for each in reporter.connection.action("dq_reports_due", {})["reports"]}


def _still(chosen: Chosen, due: Mapping[str, str]) -> Sequence[str]:
    return list(due) if chosen.names is None else [name for name in chosen.names if name in due]


def _request(
    context: dg.SensorEvaluationContext, job: dg.JobDefinition, due: Mapping[str, str]
) -> dg.RunRequest | dg.SkipReason:
    """One run for all that is due. What a run left due, for the same cause, waits longer each time.

    The cursor holds only those waits: losing it costs an early retry, and repeats nothing that was done.
    """
    now, (op,) = time.time(), job.graph.node_names()
    saved = json.loads(context.cursor or "{}").get("waits", {})
    waits = {name: wait for name, wait in saved.items() if due.get(name) == wait["key"]}
    if ready := [name for name in due if name not in waits or waits[name]["until"] <= now]:
        for run in _in_progress(context.instance, job, now):
            taken = set(run.run_config.get("ops", {}).get(op, {}).get("config", {}).get("names") or ready)
            ready = [name for name in ready if name not in taken]
    for name in ready:
        pause = min(4 * waits[name]["pause"], LONGEST_RETRY_SECONDS) if name in waits else FIRST_RETRY_SECONDS
        waits[name] = {"key": due[name], "pause": pause, "until": now + pause}
    context.update_cursor(json.dumps({"format": 1, "waits": waits}))
    if not ready:
        return dg.SkipReason(
            f"Running, or waiting to try again: {', '.join(list(due)[:20])}" if due else "None is due."
        )
    return dg.RunRequest(run_config=dg.RunConfig({op: Chosen(names=ready)}))


def _in_progress(instance: dg.DagsterInstance, job: dg.JobDefinition, now: float) -> Iterator[Any]:
    for record in instance.get_run_records(dg.RunsFilter(job_name=job.name, statuses=_UNFINISHED, tags=job.tags)):
        age = now - (record.start_time or record.create_timestamp.timestamp())
        if record.dagster_run.status is dg.DagsterRunStatus.QUEUED or age < PATIENCE_SECONDS:
            yield record.dagster_run
