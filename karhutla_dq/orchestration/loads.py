"""The job and the schedule of a table that has a file for each day.

The table's asset has no partitions: its checks and its reports are about all of it, and one run may hold tables whose
calendars differ. So the days are on this job, where Dagster's backfill page finds them.
"""

from collections.abc import Iterator

import dagster as dg

from karhutla_dq.client.loading import TableState
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.assets import batches_asked, table_metadata
from karhutla_dq.orchestration.checkpoints import calendar_of
from karhutla_dq.orchestration.failures import StepFailure
from karhutla_dq.orchestration.keys import op_name, table_key
from karhutla_dq.orchestration.markdown import as_text
from karhutla_dq.orchestration.outline import TableOutline
from karhutla_dq.orchestration.resources import Loader
from karhutla_dq.orchestration.steps import Users
from karhutla_dq.orchestration.tenants import project_tags
from karhutla_dq.project.checkpoints import tenant_name
from karhutla_dq.project.partitions import Period
from karhutla_dq.project.project import Project
from karhutla_dq.rules.quarantine import parts_of


def split_if_due(
    context: dg.OpExecutionContext, loader: Loader, source: TableName
) -> Iterator[dg.AssetMaterialization]:
    done = loader.split(source, if_due=True)
    for rule, why in done["skipped"].items():
        context.log.warning(f"No row of {source} is tagged with the warning {rule}. {why}")
    if done["new"]:
        yield from (_materialized(loader, part, loader.state(part)) for part in parts_of(source))


def _materialized(loader: Loader, table: TableName, state: TableState) -> dg.AssetMaterialization:
    key, version = table_key(table, loader.project.settings.tenant), {"dagster/data_version": state.snapshot_id}
    return dg.AssetMaterialization(key, metadata=table_metadata(state), tags=version)


def load_job(project: Project, table: TableOutline, users: Users) -> dg.JobDefinition:
    assert table.config.partition
    name, tenant = tenant_name(project, op_name("files", table_key(table.name))), project.settings.tenant

    @dg.op(name=f"load__{name}", out={})
    def load(context: dg.OpExecutionContext, loader: Loader) -> Iterator[dg.AssetMaterialization]:
        try:
            yield _materialized(loader, table.name, loader.load(table.name, batches_asked(context), context.log_event))
            if table.config.quarantine:  # Nobody attends this job, and a stale split keeps the gate closed.
                yield from split_if_due(context, loader, table.name)
        except StepFailure as failure:
            raise StepFailure.of([("load", table.name, str(failure.description))]) from None

    @dg.job(
        name=name,
        description=as_text(f"Loads {table.config.file} into {table.name}."),
        tags=project_tags(project, tenant),
        partitions_def=calendar_of(project, [table.config.partition]),
        resource_defs={"loader": users["loader"]},
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        load()

    return job


def load_schedule(project: Project, table: TableOutline, job: dg.JobDefinition) -> dg.ScheduleDefinition | None:
    schedule, partition, zone = table.config.schedule, table.config.partition, project.settings.timezone
    if not schedule or not partition:
        return None

    def launch(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        # By the tick's own time, so that a run that waits in the queue past midnight still loads its day.
        due = Period.of(context.scheduled_execution_time.astimezone(zone).date(), partition.by).previous
        if not any(partition.parts_of(due)):
            return dg.SkipReason(f"{due.label} is outside the partition of {table.name}.")
        return dg.RunRequest(partition_key=due.label)

    return dg.ScheduleDefinition(
        name=f"{job.name}_schedule",
        job=job,
        cron_schedule=schedule.cron,
        execution_timezone=str(schedule.timezone or zone),
        execution_fn=launch,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
