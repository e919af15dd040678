"""A job for each checkpoint, and its schedule. A run reads the checkpoint's file as it is then."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg

from karhutla_dq.errors import ConfigError
from karhutla_dq.orchestration.assets import batches_asked
from karhutla_dq.orchestration.failures import StepFailure, without_row_values
from karhutla_dq.orchestration.jobs import job_schedule, project_job
from karhutla_dq.orchestration.resources import Reporter, Users, Verifier
from karhutla_dq.orchestration.tenants import project_tag
from karhutla_dq.project.checkpoints import CHECKPOINT_TAG, CheckpointFile, checkpoint_path, job_name, read_checkpoint
from karhutla_dq.project.partitions import Partition, split_batches
from karhutla_dq.project.project import Project


def checkpoint_job(project: Project, file: CheckpointFile, users: Users) -> dg.JobDefinition:
    """Builds a checkpoint's job. A file that cannot be read still has one, which fails and says why."""
    name, reports = job_name(project, file.name), "reporter" in users

    @dg.op(
        name=f"validate__{name}",
        out=dg.Out(dg.Nothing, is_required=False),
        required_resource_keys={"verifier", "loader"} & users.keys(),
        description="Validates, in order, and rebuilds the stale tables behind the reports.",
    )
    def validate(context: dg.OpExecutionContext) -> Iterator[Any]:
        from karhutla_dq.client.steps import steps_of
        from karhutla_dq.orchestration.recording import as_events
        from karhutla_dq.orchestration.steps import validate as run_validations

        verifier: Verifier = context.resources.verifier
        with without_row_values(f"Reading {file.label}"):
            checkpoint = read_checkpoint(verifier.project, file.name)
            asked = batches_asked(context)
            steps, notes = steps_of(verifier.project, checkpoint, split_batches(asked) if asked else ())
        for note in notes:
            context.log.info(note)
        loader = {"loader": context.resources.loader} if "loader" in users else {}
        outcomes = run_validations(
            verifier.client(**loader), steps, may_split=bool(loader), reports=() if asked else checkpoint.reports
        )
        yield from as_events(context, project, outcomes)
        # Slices never open the gate, so a backfill issues nothing.
        if checkpoint.reports and not asked:
            yield dg.Output(None)

    @dg.op(
        name=f"report__{name}",
        ins={"passed": dg.In(dg.Nothing)},
        out={},
        required_resource_keys={"reporter"} if reports else set(),
        description="Issues the reports, if every validation passed.",
    )
    def report(context: dg.OpExecutionContext) -> Iterator[Any]:
        from karhutla_dq.client.checkpoints import issue_reports
        from karhutla_dq.orchestration.recording import as_events

        if not reports:
            raise StepFailure(
                f"This code location has no reporter. Take `reports` out of {file.label}, and use `auto`."
            )
        reporter: Reporter = context.resources.reporter
        with without_row_values(f"Reading {file.label}"):
            names = read_checkpoint(reporter.project, file.name).reports
        yield from as_events(context, project, issue_reports(reporter.client(), names))

    description = file.problem or (file.checkpoint and file.checkpoint.description) or file.label
    partitions = _partitions(project, file)

    @project_job(project, users, name, description, tags={CHECKPOINT_TAG: file.name}, partitions=partitions)
    def job() -> None:
        report(validate())

    return job


def _partitions(project: Project, file: CheckpointFile) -> list[Partition]:
    with suppress(ConfigError):  # config/tables.yaml shows as broken, and a run says so too.
        declared, validations = project.declared, file.checkpoint.validations if file.checkpoint else ()
        return [partition for each in validations if (partition := declared.config_of(each.table).partition)]
    return []


def checkpoint_schedule(project: Project, file: CheckpointFile, job: dg.JobDefinition) -> dg.ScheduleDefinition | None:
    if not file.checkpoint or not (schedule := file.checkpoint.schedule):
        return None

    def launch(_: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        # Dagster goes by what it loaded until its code location is reloaded.
        if not checkpoint_path(project, file.name).exists():
            return dg.SkipReason(f"{file.label} was deleted.")
        with suppress(ConfigError):  # The run fails on it, and so someone hears.
            if read_checkpoint(project, file.name).schedule is None:
                return dg.SkipReason(f"{file.label} has no schedule any more.")
        return dg.RunRequest()

    return job_schedule(project, job, schedule, launch)


def cancel_deleted(instance: dg.DagsterInstance, project: Project) -> int:
    """Cancels the queued runs and the backfills of checkpoints that are gone. Their history stays."""
    # Dagster has no public Python call that cancels a backfill.
    from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus

    def deleted(run: dg.DagsterRun) -> bool:
        return CHECKPOINT_TAG in run.tags and not checkpoint_path(project, run.tags[CHECKPOINT_TAG]).exists()

    waiting = dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED], tags=project_tag(project))
    runs = list(filter(deleted, instance.get_runs(waiting)))
    backfills = {run.tags.get("dagster/backfill") for run in runs} - {None}
    for backfill in instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED])):
        if backfill.backfill_id in backfills:
            instance.update_backfill(backfill.with_status(BulkActionStatus.CANCELING))  # type: ignore[no-untyped-call]
    for run in runs:
        instance.report_run_canceled(run, "Its checkpoint was deleted.")
    return len(runs)
