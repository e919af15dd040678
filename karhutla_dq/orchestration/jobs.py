"""What the jobs of checkpoints, daily loads and sensors have in common: tags, calendars and schedules."""

from collections.abc import Callable, Mapping, Sequence

import dagster as dg

from karhutla_dq.orchestration.markdown import as_text
from karhutla_dq.orchestration.resources import Users
from karhutla_dq.orchestration.tenants import project_tag
from karhutla_dq.project.checkpoints import TENANT_TAG
from karhutla_dq.project.cron import Schedule
from karhutla_dq.project.partitions import Partition, Period
from karhutla_dq.project.project import Project


def project_job(
    project: Project,
    users: Users,
    name: str,
    description: str,
    *,
    tags: Mapping[str, str] | None = None,
    partitions: Sequence[Partition] = (),
) -> Callable[[Callable[[], None]], dg.JobDefinition]:
    """Like `dg.job`, with the project's tags. Its backfills offer the days or months that all `partitions` share."""
    tenant = project.settings.tenant
    return dg.job(
        name=name,
        description=as_text(description),
        # Not run_tags, which a backfill's runs do not get.
        tags={**(tags or {}), **project_tag(project), **({TENANT_TAG: tenant} if tenant else {})},
        partitions_def=_calendar(project, partitions) if partitions else None,
        resource_defs=users,
        executor_def=dg.in_process_executor,
    )


def _calendar(project: Project, partitions: Sequence[Partition]) -> dg.PartitionsDefinition | None:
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


def job_schedule(
    project: Project,
    job: dg.JobDefinition,
    schedule: Schedule,
    launch: Callable[[dg.ScheduleEvaluationContext], dg.RunRequest | dg.SkipReason],
) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        name=f"{job.name}_schedule",
        job=job,
        cron_schedule=schedule.cron,
        execution_timezone=str(schedule.timezone or project.settings.timezone),
        execution_fn=launch,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
