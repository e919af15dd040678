"""A job for each checkpoint, and its schedule. A run reads the checkpoint's file as it is then."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import dagster as dg
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus

from karhutla_dq.client.checkpoints import steps_of
from karhutla_dq.errors import ConfigError
from karhutla_dq.orchestration.assets import batches_asked
from karhutla_dq.orchestration.failures import StepFailure, without_row_values
from karhutla_dq.orchestration.markdown import as_text
from karhutla_dq.orchestration.resources import Reporter, Verifier
from karhutla_dq.orchestration.steps import Observer, Users, issue_all, unobserved, validate_all
from karhutla_dq.orchestration.tenants import project_tags
from karhutla_dq.project.checkpoints import (
    CHECKPOINT_TAG,
    Checkpoint,
    CheckpointFile,
    checkpoint_path,
    job_name,
    read_checkpoint,
)
from karhutla_dq.project.partitions import Partition, Period, split_batches
from karhutla_dq.project.project import Project


def checkpoint_job(
    project: Project, file: CheckpointFile, users: Users, observe: Observer = unobserved
) -> dg.JobDefinition:
    """A file that cannot be read still has its job, which fails and says why."""
    name, reports = job_name(project, file.name), "reporter" in users

    @dg.op(name=f"validate__{name}", out=dg.Out(dg.Nothing, is_required=False), description="Validates, in order.")
    def validate(context: dg.OpExecutionContext, verifier: Verifier) -> Iterator[Any]:
        with without_row_values(f"Reading {file.label}"):
            checkpoint = read_checkpoint(verifier.project, file.name)
            asked = batches_asked(context)
            steps, notes = steps_of(verifier.project, checkpoint, split_batches(asked) if asked else ())
        for note in notes:
            context.log.info(note)
        yield from validate_all(context, verifier, steps, observe)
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
        if not reports:
            raise StepFailure(
                f"This code location has no reporter. Take `reports` out of {file.label}, and use `auto`."
            )
        reporter: Reporter = context.resources.reporter
        with without_row_values(f"Reading {file.label}"):
            names = read_checkpoint(reporter.project, file.name).reports
        yield from issue_all(context, reporter, names, observe)

    @dg.job(
        name=name,
        description=as_text(file.problem or (file.checkpoint and file.checkpoint.description) or file.label),
        # Not run_tags, which a backfill's runs do not get.
        tags={CHECKPOINT_TAG: file.name} | project_tags(project, project.settings.tenant),
        partitions_def=_calendar(project, file.checkpoint) if file.checkpoint else None,
        resource_defs=users,
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        report(validate())

    return job


def _calendar(project: Project, checkpoint: Checkpoint) -> dg.PartitionsDefinition | None:
    """What the backfill page offers: the days, or else the months, that all its partitioned tables have."""
    partitions = []
    with suppress(ConfigError):  # The file shows as broken, and a run says so too.
        declared = project.declared
        partitions = [p for v in checkpoint.validations if (p := declared.config_of(v.table).partition)]
    return calendar_of(project, partitions) if partitions else None


def calendar_of(project: Project, partitions: Sequence[Partition]) -> dg.PartitionsDefinition | None:
    by_day = any(each.by == "day" for each in partitions)
    first = Period.of(max(each.start for each in partitions), "day" if by_day else "month")
    last = min((Period.of(each.end, first.by) for each in partitions if each.end), default=None)
    if last and last < first:
        return None
    return dg.TimeWindowPartitionsDefinition(
        start=first.label,
        end=last.next.label if last else None,
        fmt="%Y-%m-%d" if by_day else "%Y-%m",
        cron_schedule="0 0 * * *" if by_day else "0 0 1 * *",
        timezone=str(project.settings.timezone),
    )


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

    return dg.ScheduleDefinition(
        name=f"{job.name}_schedule",
        job=job,
        cron_schedule=schedule.cron,
        execution_timezone=str(schedule.timezone or project.settings.timezone),
        execution_fn=launch,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


def cancel_deleted(instance: dg.DagsterInstance, project: Project) -> int:
    """Cancels the queued runs and the backfills of checkpoints that are gone. Their history stays."""

    def deleted(run: dg.DagsterRun) -> bool:
        return CHECKPOINT_TAG in run.tags and not checkpoint_path(project, run.tags[CHECKPOINT_TAG]).exists()

    waiting = dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED], tags=project_tags(project, None))
    runs = list(filter(deleted, instance.get_runs(waiting)))
    backfills = {run.tags.get("dagster/backfill") for run in runs} - {None}
    for backfill in instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED])):
        if backfill.backfill_id in backfills:
            instance.update_backfill(backfill.with_status(BulkActionStatus.CANCELING))  # type: ignore[no-untyped-call]
    for run in runs:
        instance.report_run_canceled(run, "Its checkpoint was deleted.")
    return len(runs)
